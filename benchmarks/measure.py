"""Run a command as a user would, and take its time and peak memory."""

import os
import subprocess
import sys
import tempfile
import time

TRIAL_STEPS = 24
"""Each side of a benchmark takes this many before any is timed."""


class Failed(Exception):
    def __init__(self, output: str, status: int, seconds: float) -> None:
        super().__init__(output)
        self.status = status
        self.seconds = seconds


def measure(module: str, *arguments: object, **flags: object) -> tuple[float, float]:
    """Seconds, start-up included, and peak resident megabytes."""
    words = [*map(str, arguments), *(f"--{name}={value}" for name, value in flags.items())]
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen([sys.executable, "-m", module, *words], stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            output.seek(0)
            said = f"{module} {' '.join(words)} failed:\n{output.read()[-2000:]}"
            raise Failed(said, os.waitstatus_to_exitcode(status), seconds)
    return seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
