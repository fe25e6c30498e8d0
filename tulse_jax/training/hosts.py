"""Devices and hosts: starting them, and the little that hosts say to each other."""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import platformdirs
import pyarrow as pa
from jax.experimental import multihost_utils

from tulse_jax.core.errors import InputError
from tulse_jax.data.shards import Host
from tulse_jax.training import cluster
from tulse_jax.training.settings import MachineSettings

ROLL_CALL_SECONDS = 1.0


def start(settings: MachineSettings) -> None:
    """Before any other use of JAX."""
    # A CPU program then takes its scratch memory from the caller's heap, where `allocator` can keep it.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    cluster.join(settings)
    # Only host 0 writes the cache. With a home of its own it would skip a compilation that GPUs must tune together.
    if settings.compile_cache and not jax.distributed.is_initialized():
        _keep_compiled_programs()


def _keep_compiled_programs() -> None:
    if jax.config.values["jax_compilation_cache_dir"]:
        return
    cache = platformdirs.user_cache_path("tulse-jax") / "compiled"
    with contextlib.suppress(OSError):  # A read-only home costs time, and nothing else.
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds executable code.
        jax.config.update("jax_compilation_cache_dir", str(cache))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def devices_in_use() -> str:
    kinds = Counter(device.device_kind for device in jax.devices())
    described = ", ".join(f"{count} x {kind}" for kind, count in kinds.items())
    if jax.process_count() == 1:
        return described
    host, count = this_host()
    return f"{described} on {count} hosts; this is host {host}, with {jax.local_device_count()}"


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


def leaders(value: float) -> float:
    """The leader's value, to the last bit, on every host."""
    halves = np.array([value], np.float64).view(np.int32) * is_leader()
    return np.array(total(*halves), np.int32).view(np.float64).item()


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
def _waiting_for_all() -> Iterator[None]:
    """One long collective would time out, so a thread answers short ones until every host is done."""
    done = threading.Event()

    def answer_roll_calls() -> None:
        while on_any_host(not done.wait(ROLL_CALL_SECONDS))[0]:
            pass

    with ThreadPoolExecutor(1) as pool:
        answering = pool.submit(answer_roll_calls)
        try:
            yield
        finally:
            done.set()
            answering.result()


def _first_failure(own: BaseException | None) -> Exception | None:
    """Of any host. A fault of the machine stays one, so that callers on all hosts treat it alike."""
    if not on_any_host(own is not None)[0]:
        return None
    message = None if own is None else f"Host {jax.process_index()} stopped: {str(own) or type(own).__name__}"
    told = pa.table({"message": pa.array([message], pa.string()), "is_os_error": [isinstance(own, OSError)]})
    first = gather(told).drop_null().to_pylist()[0]
    return (OSError if first["is_os_error"] else InputError)(first["message"])


@contextlib.contextmanager
def meeting() -> Iterator[None]:
    """Around work that hosts do apart, with no collective. They leave together, and if one fails, all do."""
    if jax.process_count() == 1:
        yield
        return
    try:
        with _waiting_for_all():
            yield
    except jax.errors.JaxRuntimeError:  # A host has gone, so nobody can be told.
        raise
    except BaseException as error:
        _first_failure(error)
        raise
    if failure := _first_failure(None):
        raise failure


@contextlib.contextmanager
def led_by_one(enter: Callable[[contextlib.ExitStack], object]) -> Iterator[None]:
    """The leader runs `enter` while the others wait. If it refuses the job, so do they."""
    with contextlib.ExitStack() as stack:
        with meeting():
            if is_leader():
                enter(stack)
        yield
