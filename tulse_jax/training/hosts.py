"""Devices and hosts: starting them, and the little that hosts say to each other."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import platformdirs
import pyarrow as pa
from jax.experimental import multihost_utils

from tulse_jax.core.errors import InputError
from tulse_jax.data.shards import Host
from tulse_jax.training.settings import MachineSettings

WAIT_MILLISECONDS = 24 * 3600 * 1000
_MEETINGS = itertools.count()


def start(settings: MachineSettings) -> None:
    """Before any other use of JAX."""
    # A CPU program then takes its scratch memory from the caller's heap, where `allocator` can keep it.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if settings.compile_cache and not jax.config.values["jax_compilation_cache_dir"]:
        cache = platformdirs.user_cache_path("tulse-jax") / "compiled"
        with contextlib.suppress(OSError):  # A read-only home costs time, and nothing else.
            cache.mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds executable code.
            jax.config.update("jax_compilation_cache_dir", str(cache))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    if settings.host_index >= settings.hosts or (settings.hosts > 1 and not settings.coordinator):
        raise InputError("--hosts needs --coordinator, and a --host_index below it.")
    if settings.coordinator and settings.multihost:
        raise InputError("--multihost finds the hosts by itself, and --coordinator names them. Choose one.")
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


_sum_over_devices = jax.pmap(lambda values: jax.lax.psum(values, "devices"), "devices")


def start_sum(values: np.ndarray) -> jax.Array:
    """Of each host's whole numbers, as [1, values]. Only reading it waits for the others."""
    by_device = np.zeros((jax.local_device_count(), len(values)), np.int32)
    by_device[0] = values
    return _sum_over_devices(by_device).addressable_data(0)


def total(*counts: int) -> list[int]:
    """Over the hosts."""
    if jax.process_count() == 1:
        return list(counts)
    return np.asarray(start_sum(np.array(counts)))[0].tolist()


def on_any_host(*flags: bool) -> list[bool]:
    return [count > 0 for count in total(*flags)]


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
