"""Time our networks against their PyTorch twins: the same weights, data, precision and threads, interleaved."""

import dataclasses
import importlib
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

from benchmarks.measure import measure
from launch import command
from tulse_jax.settings import Settings, setting

AGREEMENT = 2e-3
SIMULATED: dict[str, dict] = {
    "checkins": {"users": 150, "points_per_user": 380},
    "gps": {"users": 20, "points_per_user": 8000, "sampling": "gps", "cell_meters": 150, "test_per_user": 4},
    "dummies": {"users": 100, "points_per_user": 20_000, "sampling": "gps", "model": "dummy_cnn"},
}


@dataclasses.dataclass(frozen=True)
class Bench(Settings):
    cases: str = setting("checkins,gps,dummies", "What to time, with commas between.")
    checkins: str | None = setting(None, "A prepared work folder to use in place of simulated check-ins.")
    gps: str | None = setting(None, "The same for long GPS trajectories.")
    dummies: str | None = setting(None, "The same for the dummy CNN, prepared with --model=dummy_cnn.")
    repeats: int = setting(3, "Timed epochs of each side. The plain twin gets one.", least=1)
    precision: str = setting("float32", "On both sides.", choices=("float32", "bfloat16"))
    plain: bool = setting(True, "Also time the plain twin, which is slow.")


_side: Any = None


def _serve(method: str, *arguments: Any) -> Any:
    global _side
    if ":" in method:
        module, _, name = method.partition(":")
        _side = getattr(importlib.import_module(module), name)(*arguments)
        return _side.describe()
    if method == "peak_mb":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return getattr(_side, method)(*arguments)


class Side:
    """In a process of its own, so that threads and peak memory stay apart."""

    def __init__(self, name: str, *construction: Any) -> None:
        self.name, self.pool = name, ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.about, self.seconds = self.call(*construction), {"train": [], "infer": []}  # type: ignore[var-annotated]

    def call(self, *arguments: Any) -> Any:
        return self.pool.submit(_serve, *arguments).result()

    def time(self, work: str) -> float:
        started = time.perf_counter()
        self.call(work)
        return time.perf_counter() - started

    def median(self, work: str) -> float:
        return float(np.median(self.seconds[work]))


def arithmetic(path: str) -> tuple[float, float]:
    """Floating-point operations in the products of a training epoch and of inference, with no padding."""
    data = np.load(path)
    size = {name.removeprefix("params/"): data[name].size for name in data if name.startswith("params/")}
    if "lengths" not in data:
        filters = sum(n * (9 - name.startswith("ft") - int(name[-1])) for name, n in size.items() if "kernel_" in name)
        heads = size["ft_logits/kernel"] + size["rt_logits/kernel"]
        return len(data["label"]) * (4 * filters + 6 * heads), int(data["scored"]) * 2 * (filters + heads)
    lengths = data["lengths"].astype(float)
    inputs = 2 * size["encoder/forward_input"] * lengths.sum()
    recurrent = 2 * size["encoder/forward_kernel"] * (lengths - 1).sum()
    attention = size["pooling/scales"] * (lengths[lengths > 1] ** 2).sum()
    head = (size["classifier/hidden/kernel"] + size["classifier/logits/kernel"]) * len(lengths)
    return 4 * (inputs + attention) + 6 * (recurrent + head), 2 * (inputs + recurrent + attention + head)


def compare(model: str, workdir: str, scratch: str, bench: Bench) -> None:
    construction = ("benchmarks.jax_side:JaxSide", model, workdir, bench.precision, f"{scratch}/cache")
    cold = Side("cold", *construction)
    cold.call("export", shared := f"{scratch}/shared.npz")
    cold.pool.shutdown()
    ours = Side("tulse-jax", *construction)
    on_cpu = ours.about["device"] == "cpu"
    tunings: dict[str, dict] = {"PyTorch tuned, eager": {}}
    fast = {"onednn": True} if on_cpu and model == "tulse" and bench.precision == "float32" else {}
    tunings |= {"PyTorch tuned, oneDNN": fast} if fast else {}
    tunings["PyTorch tuned, compiled" + ", oneDNN" * bool(fast)] = fast | {"compiled": True}
    tunings |= {"PyTorch plain": {"plain": True}} if bench.plain else {}
    twins = [
        Side(name, "benchmarks.torch_side:TorchSide", model, shared, bench.precision, t) for name, t in tunings.items()
    ]
    disagreement = max(twin.about["disagreement"] for twin in twins)
    if not disagreement < AGREEMENT:
        raise SystemExit(f"The twins differ from our logits or gradients by {disagreement:.1e}.")

    inference_compile_seconds = ours.time("infer")
    for repeat in range(bench.repeats):
        for side in (ours, *twins):
            if not (repeat and side.name == "PyTorch plain"):
                for work, seconds in side.seconds.items():
                    seconds.append(side.time(work))
    flops, peak = arithmetic(shared), ours.call("peak_flops")
    adam = twins[0].call("adam_seconds") * int(np.load(shared)["steps"])
    print(
        f"JAX {ours.about['version']} and PyTorch {twins[0].about['version']}, "
        f"{bench.precision}, on {ours.about['device']} with {os.cpu_count()} cores."
    )
    print(
        f"Logits and gradients agree to {disagreement:.0e}. "
        f"Steps: {np.load(shared)['steps']} ours, {twins[0].about['steps']} tuned.\n"
    )
    print("| | Epoch, s | Inference, s | Warm-up, s | Peak MB |\n|---|---|---|---|---|")
    for side in (ours, *twins):
        times = " | ".join(f"{np.median(s):.2f} ({min(s):.2f} to {max(s):.2f})" for s in side.seconds.values())
        print(f"| {side.name} | {times} | {side.about['compile_seconds']:.1f} | {side.call('peak_mb'):.0f} |")
        side.pool.shutdown()
    print(f"| Floor, at {peak / 1e9:.0f} GFLOP/s | {flops[0] / peak + adam:.2f} | {flops[1] / peak:.2f} | | |\n")
    ratios = [min(twin.median(work) for twin in twins) / ours.median(work) for work in ("train", "infer")]
    print(f"Against the best twin: training {ratios[0]:.2f}x, inference {ratios[1]:.2f}x.")
    print(
        f"Compiling: {cold.about['compile_seconds']:.1f} s cold and {ours.about['compile_seconds']:.1f} s from the "
        f"cache; inference {inference_compile_seconds - ours.median('infer'):.1f} s cold.",
        flush=True,
    )


def job(values: command.Values) -> None:
    bench = Bench(**values)
    # Neither side may take the whole GPU, and glibc should keep freed memory, as a tuned allocator would.
    os.environ |= {
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "MALLOC_MMAP_MAX_": "0",
        "MALLOC_TRIM_THRESHOLD_": str(2**33),
    }
    for case in bench.cases.split(","):
        with tempfile.TemporaryDirectory() as scratch:
            if (workdir := getattr(bench, case)) is None:
                measure(
                    "launch.prepare", dataset="simulated", workdir=(workdir := f"{scratch}/work"), **SIMULATED[case]
                )
            print(f"\n## {case}: {getattr(bench, case) or 'simulated'}\n", flush=True)
            compare("dummy_cnn" if case == "dummies" else "tulse", workdir, scratch, bench)


if __name__ == "__main__":
    command.run(job, __doc__, (Bench,))
