"""XLA's options for each kind of device, and compiling several shapes at once."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

from tulse_jax.core.console import progress_bar
from tulse_jax.training.allocator import release_freed_memory
from tulse_jax.training.precision import nvidia_generation

CPU_OPTIONS = {
    "xla_cpu_opt_preset": "CPU_OPT_PRESET_FAST_COMPILE",  # The default compiles for longer and gains nothing.
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_copy_insertion_use_region_analysis": True,  # Without it, Adam updates a copy of the largest weight.
}
LARGE_CPU_OPTIONS = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
"""Large products fill the cores one at a time. A small network's must run side by side, as they do by default."""
NVIDIA_OPTIONS = {
    # Scans join the step's CUDA graph, with each of their turns recorded. This list replaces XLA's own.
    "xla_gpu_enable_command_buffer": "FUSION,DYNAMIC_SLICE_FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,WHILE",
    "xla_gpu_command_buffer_unroll_loops": True,
    "xla_gpu_enable_triton_gemm": False,  # cuBLAS is as quick here, and tuning Triton's kernels doubles the compiling.
}


@functools.cache
def is_known(name: str, value: Any) -> bool:
    """XLA's options come and go between releases."""
    try:
        jax.jit(lambda: None, compiler_options={name: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


@functools.cache
def compiler_options(is_large: bool) -> dict[str, Any]:
    """Those that this XLA knows and that the user's `XLA_FLAGS` leaves open."""
    if jax.default_backend() == "cpu":
        wanted = CPU_OPTIONS | LARGE_CPU_OPTIONS if is_large else CPU_OPTIONS
    else:
        wanted = NVIDIA_OPTIONS if nvidia_generation() else {}
    users_flags = os.environ.get("XLA_FLAGS", "")
    return {name: value for name, value in wanted.items() if name not in users_flags and is_known(name, value)}


def jit(function: Callable, is_large: bool = False, **options: Any) -> Any:
    return jax.jit(function, compiler_options=compiler_options(is_large), **options)


def compile_side_by_side(function: Any, calls: Sequence[tuple]) -> None:
    """So that calls with these arguments find their programs. Tracing needs Python, and compiling does not."""
    # Hosts tune their GPU kernels together, and must therefore compile in the same order.
    threads = os.cpu_count() if jax.process_count() == 1 else 1
    with ThreadPoolExecutor(threads) as pool, progress_bar() as bar:
        task = bar.add_task("Compiling", total=len(calls))
        for compiling in [pool.submit(function.lower(*arguments).compile) for arguments in calls]:
            compiling.result()
            bar.advance(task)
    release_freed_memory()
