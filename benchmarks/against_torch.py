"""Time our networks against their PyTorch twins: the same weights, data, precision and threads, interleaved."""

import dataclasses
import importlib
import multiprocessing
import os
import resource
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.measure import TRIAL_STEPS, measure
from launch import command
from tulse_jax.api.options import Options
from tulse_jax.core.errors import InputError
from tulse_jax.core.settings import Settings, setting

AGREEMENT = 2e-3
PRECISIONS = ("float32", "bfloat16")
TUNED_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**33)}
"""For the twins: glibc keeps freed memory, as our side arranges for itself."""
SIMULATED: dict[str, dict] = {
    "checkins": {"users": 150, "points_per_user": 380},
    "gps": {"users": 20, "points_per_user": 8000, "sampling": "gps", "cell_meters": 150, "test_per_user": 4},
    "dummies": {"users": 100, "points_per_user": 20_000, "sampling": "gps", "model": "dummy_cnn"},
}


@dataclasses.dataclass(frozen=True)
class Bench(Settings):
    cases: str = setting("checkins,gps,dummies", "The simulated cases to time, with commas between.")
    gowalla: str | None = setting(None, "Real Gowalla check-ins, to time as well with their preset.")
    geolife: str | None = setting(None, "The GeoLife folder, to time as well with its preset: the long case.")
    checkins: str | None = setting(None, "A prepared work folder to use in place of simulated check-ins.")
    gps: str | None = setting(None, "The same for long GPS trajectories.")
    dummies: str | None = setting(None, "The same for the dummy CNN, prepared with --model=dummy_cnn.")
    repeats: int = setting(3, "Timed epochs of each side. The plain twin gets one.", least=1)
    precision: str = setting("both", "The same on both sides.", choices=("both", *PRECISIONS))
    plain: bool = setting(True, "Also time the plain twin in float32, which is slow.")
    command_epochs: int = setting(3, "Epochs of the whole command that is timed; 0 to leave it out.", least=0)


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
        self.name = name
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.about = self.call(*construction)
        self.seconds = {"train": [], "infer": []}  # type: ignore[var-annotated]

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
    head = (size["classifier/hidden/transposed_kernel"] + size["classifier/logits/kernel"]) * len(lengths)
    return 4 * (inputs + attention) + 6 * (recurrent + head), 2 * (inputs + recurrent + attention + head)


def tunings(model: str, precision: str, on_cpu: bool, plain: bool) -> dict[str, dict]:
    """The twins by name. What pays on the device is tried with and without `torch.compile`."""
    found: dict[str, dict] = {"PyTorch tuned, eager": {}}
    if not on_cpu:
        found["PyTorch tuned, CUDA graphs"] = {"graphs": True}
    elif model == "tulse" and precision == "float32":
        found["PyTorch tuned, oneDNN"] = {"onednn": True}
    name, best = list(found.items())[-1]
    found[name.removesuffix(", eager") + ", compiled"] = best | {"compiled": True}
    if plain and precision == "float32":
        found["PyTorch plain"] = {"plain": True}
    return found


def compare(model: str, workdir: str, scratch: str, precision: str, bench: Bench) -> None:
    construction = ("benchmarks.jax_side:JaxSide", model, workdir, precision, f"{scratch}/cache")
    cold = Side("cold", *construction)
    cold.call("export", shared := f"{scratch}/shared.npz")
    cold.pool.shutdown()
    ours = Side("tulse-jax", *construction)
    with mock.patch.dict(os.environ, TUNED_ALLOCATOR):
        twins = [
            Side(name, "benchmarks.torch_side:TorchSide", model, shared, precision, tuning)
            for name, tuning in tunings(model, precision, ours.about["device"] == "cpu", bench.plain).items()
        ]
    disagreement = max(twin.about["disagreement"] for twin in twins)
    if not disagreement < AGREEMENT:
        raise SystemExit(f"The twins differ from our logits or gradients by {disagreement:.1e}.")

    ours.call("train", TRIAL_STEPS)
    inference_compile_seconds = ours.time("infer")
    for repeat in range(bench.repeats):
        for side in (ours, *twins):
            if not (repeat and side.name == "PyTorch plain"):
                for work, seconds in side.seconds.items():
                    seconds.append(side.time(work))
    flops = arithmetic(shared)
    peak = ours.call("peak_flops")
    adam = twins[0].call("adam_seconds") * int(np.load(shared)["steps"])
    print(
        f"JAX {ours.about['version']} and PyTorch {twins[0].about['version']}, "
        f"{precision}, on {ours.about['device']} with {os.cpu_count()} cores."
    )
    print(
        f"Logits and gradients agree to {disagreement:.0e}. "
        f"Steps: {np.load(shared)['steps']} ours, {twins[0].about['steps']} tuned.\n"
    )
    print("| | Epoch, s | Inference, s | Warm-up, s | Peak MB |\n|---|---|---|---|---|")
    for side in (ours, *twins):
        times = " | ".join(f"{np.median(s):.3g} ({min(s):.3g} to {max(s):.3g})" for s in side.seconds.values())
        print(f"| {side.name} | {times} | {side.about['compile_seconds']:.1f} | {side.call('peak_mb'):.0f} |")
        side.pool.shutdown()
    print(f"| Floor, at {peak / 1e9:.0f} GFLOP/s | {flops[0] / peak + adam:.3g} | {flops[1] / peak:.3g} | | |\n")
    ratios = [min(twin.median(work) for twin in twins) / ours.median(work) for work in ("train", "infer")]
    print(f"Against the best twin: training {ratios[0]:.2f}x, inference {ratios[1]:.2f}x.")
    print(
        f"Compiling: {cold.about['compile_seconds']:.1f} s cold and {ours.about['compile_seconds']:.1f} s from the "
        f"cache; inference {inference_compile_seconds - ours.median('infer'):.1f} s cold.\n",
        flush=True,
    )


def time_whole_command(flags: dict, shards: str | None, scratch: str, epochs: int) -> None:
    """From the start of `launch.train` to its metrics, with no compiled programs and then with them."""
    took = []
    for attempt in ("cold", "cached"):
        if shards:
            shutil.copytree(shards, f"{scratch}/{attempt}/data")
        with mock.patch.dict(os.environ, XDG_CACHE_HOME=f"{scratch}/command-cache"):
            seconds, peak_mb = measure("launch.train", **flags, epochs=epochs, workdir=f"{scratch}/{attempt}")
        took.append(f"{seconds:.1f} s and {peak_mb:.0f} MB {attempt}")
    print(f"The whole command, {epochs} epochs at its default precision: {', '.join(took)}.", flush=True)


def time_case(case: str, flags: dict, prepared: str | None, bench: Bench) -> None:
    model = flags.get("model", "tulse")
    print(f"\n## {case}: {prepared or flags.get('input', 'simulated')}\n", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        workdir = prepared or f"{scratch}/work"
        if not prepared:
            measure("launch.prepare", workdir=workdir, **flags)
        for precision in PRECISIONS if bench.precision == "both" else [bench.precision]:
            compare(model, workdir, scratch, precision, bench)
        if bench.command_epochs and prepared:
            time_whole_command({"model": model}, f"{prepared}/data", scratch, bench.command_epochs)
        elif bench.command_epochs:
            time_whole_command(flags, None, scratch, bench.command_epochs)


def job(options: Options) -> None:
    bench = options.pick(Bench)
    simulated = [case for case in bench.cases.split(",") if case]
    if not set(simulated) <= set(SIMULATED):
        raise InputError(f"--cases takes {', '.join(SIMULATED)}. Real data comes by --gowalla and --geolife.")
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Neither side may take the whole GPU.
    for case, source in {"gowalla": bench.gowalla, "geolife": bench.geolife}.items():
        if source:
            time_case(case, {"flagfile": f"{case}.flags", "input": source}, None, bench)
    for case in simulated:
        time_case(case, {"dataset": "simulated", **SIMULATED[case]}, getattr(bench, case), bench)


if __name__ == "__main__":
    command.Command(__doc__, (Bench,)).run(job)
