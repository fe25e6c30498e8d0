"""What `--precision` means on each kind of device."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from tulse_jax.layers.products import BFLOAT16

MIN_BFLOAT16_UNITS = 128
"""In a narrower network, casting the operands costs as much as the quicker products save."""


@functools.cache
def cpu_has_bfloat16() -> bool:
    features = Path("/proc/cpuinfo")
    return features.exists() and "avx512_bf16" in features.read_text()


def resolve(precision: str, units: int = 0) -> str:
    """`auto` as one of the other two. It follows the hardware and never a timing, so that a run can be repeated."""
    if precision != "auto":
        return precision
    platform = jax.local_devices()[0].platform
    has_bfloat16 = cpu_has_bfloat16() if platform == "cpu" else platform == "tpu" or nvidia_generation() >= 8
    return "bfloat16" if has_bfloat16 and units >= MIN_BFLOAT16_UNITS else "float32"


def nvidia_generation() -> int:
    """8 for Ampere, and 0 for any device that is not NVIDIA's."""
    major = str(getattr(jax.local_devices()[0], "compute_capability", "")).partition(".")[0]
    return int(major) if major.isdigit() else 0


def in_precision(function: Callable, precision: str) -> Callable:
    """Left to itself, JAX multiplies float32 as TF32 on a GPU and as bfloat16 on a TPU."""

    def traced(*arguments: Any) -> Any:
        with jax.default_matmul_precision({"float32": "highest", "bfloat16": BFLOAT16}[precision]):
            return function(*arguments)

    return traced
