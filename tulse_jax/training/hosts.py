"""Devices and hosts: starting them, and the little that hosts say to each other."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import platformdirs
import pyarrow as pa
from jax.experimental import multihost_utils

from tulse_jax.data.shards import Host
from tulse_jax.errors import InputError
from tulse_jax.training.settings import MachineSettings

WAIT_MILLISECONDS = 24 * 3600 * 1000
_MEETINGS = itertools.count()


def start(settings: MachineSettings) -> None:
    """Before any other use of JAX."""
    if settings.compile_cache and not jax.config.values["jax_compilation_cache_dir"]:
        cache = platformdirs.user_cache_path("tulse-jax") / "compiled"
        with contextlib.suppress(OSError):  # A read-only home costs time, and nothing else.
            cache.mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds executable code.
            jax.config.update("jax_compilation_cache_dir", str(cache))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    if settings.host_index >= settings.hosts or (settings.hosts > 1 and not settings.coordinator):
        raise InputError("--hosts needs --coordinator, and a --host_index below it.")
    if settings.coordinator:
        jax.distributed.initialize(
            settings.coordinator,
            settings.hosts,
            settings.host_index,
            coordinator_bind_address=settings.coordinator,
            cluster_detection_method="deactivate",
        )
    elif settings.multihost:
        jax.distributed.initialize()


def this_host() -> Host:
    return jax.process_index(), jax.process_count()


def is_leader() -> bool:
    return jax.process_index() == 0


def compute_type(precision: str) -> jnp.dtype:
    if precision == "auto":
        device = jax.local_devices()[0]
        ampere_or_later = device.platform == "gpu" and str(getattr(device, "compute_capability", ""))[:1] in "891"
        precision = "bfloat16" if device.platform == "tpu" or ampere_or_later else "float32"
    return jnp.dtype(precision)


def on_any_host(*flags: bool) -> list[bool]:
    if jax.process_count() == 1:
        return list(flags)
    return multihost_utils.process_allgather(np.array(flags)).any(0).tolist()


def gather(table: pa.Table) -> pa.Table:
    """Every host's rows, on every host."""
    if jax.process_count() == 1:
        return table
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    own = np.frombuffer(sink.getvalue(), np.uint8)
    longest = int(multihost_utils.process_allgather(np.array(len(own))).max())
    padded = multihost_utils.process_allgather(np.pad(own, (0, 2 ** longest.bit_length() - len(own))))
    return pa.concat_tables(pa.ipc.open_stream(row.tobytes()).read_all() for row in padded)


@contextlib.contextmanager
def led_by_one(enter: Callable[[contextlib.ExitStack], object]) -> Iterator[None]:
    """The leader runs `enter` while the others wait. If it refuses the job, so do they."""
    with contextlib.ExitStack() as stack:
        if jax.process_count() == 1:
            enter(stack)
            yield
            return
        # A collective would time out while data is prepared; the coordinator's store waits.
        store: Any = jax._src.distributed.global_state.client  # type: ignore[attr-defined]
        key = f"tulse/refusal/{next(_MEETINGS)}"
        if is_leader():
            refusal = "The leading host failed; see its output."
            try:
                enter(stack)
                refusal = ""
            except InputError as error:
                refusal = str(error)
            finally:
                store.key_value_set(key, refusal)
        if refusal := store.blocking_key_value_get(key, WAIT_MILLISECONDS):
            raise InputError(refusal)
        yield
