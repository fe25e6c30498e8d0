"""Run a command as a user would, and take its time and peak memory."""

import os
import subprocess
import sys
import tempfile
import time


def measure(module: str, *arguments: object, **flags: object) -> tuple[float, float]:
    """Seconds, start-up included, and peak resident megabytes."""
    words = [*map(str, arguments), *(f"--{name}={value}" for name, value in flags.items())]
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen([sys.executable, "-m", module, *words], stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            output.seek(0)
            raise SystemExit(f"{module} {' '.join(words)} failed:\n{output.read()[-2000:]}")
    return time.perf_counter() - started, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
