"""Joining the other hosts of a job."""

import ipaddress
import os
import re

import jax

from tulse_jax.core.errors import InputError
from tulse_jax.training.settings import MachineSettings


def bind_address(coordinator: str) -> str | None:
    """Where host 0 listens. None leaves it to JAX, which listens on every interface."""
    if not (parts := re.fullmatch(r"\[?(.+?)\]?:\d+", coordinator)):
        raise InputError(f"--coordinator={coordinator} must be host:port.")
    try:
        ipaddress.ip_address(parts[1])
    except ValueError:  # Debian gives a machine's own name a loopback address, which no other host could reach.
        return coordinator if parts[1] == "localhost" else None
    return coordinator


def _has_gpus_to_itself() -> bool:
    """Whether this is a Slurm task that shares the GPUs that it sees with no other."""
    given = os.environ
    if "SLURM_NTASKS" not in given or "JAX_LOCAL_DEVICE_IDS" in given or "OMPI_COMM_WORLD_SIZE" in given:
        return False
    if given["SLURM_NTASKS"] == given.get("SLURM_STEP_NUM_NODES"):
        return True
    visible = given.get("CUDA_VISIBLE_DEVICES") or given.get("ROCR_VISIBLE_DEVICES", "")
    granted = given.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2]  # As in a100:2.
    return granted == str(len(visible.split(",")))  # With --gpu-bind=none, it sees its neighbours' too.


def join(settings: MachineSettings) -> None:
    """If the settings ask for it, and this process has not joined yet."""
    if settings.host_index >= settings.hosts or (settings.hosts > 1 and not settings.coordinator):
        raise InputError("--hosts needs --coordinator, and a --host_index below it.")
    if settings.coordinator and settings.multihost:
        raise InputError("--multihost finds the hosts by itself, and --coordinator names them. Choose one.")
    if not (settings.coordinator or settings.multihost) or jax.distributed.is_initialized():
        return
    # That service takes SIGTERM for itself, and then nothing could end a job that is preparing data.
    jax.config.update("jax_enable_preemption_service", False)
    if settings.coordinator:
        jax.distributed.initialize(
            settings.coordinator,
            settings.hosts,
            settings.host_index,
            coordinator_bind_address=bind_address(settings.coordinator),
            cluster_detection_method="deactivate",
        )
        return
    try:
        # Left to itself, JAX gives a Slurm task one GPU. An empty list restricts nothing.
        jax.distributed.initialize(local_device_ids=[] if _has_gpus_to_itself() else None)
    except ValueError as error:
        raise InputError(
            f"--multihost found no TPU pod and no Slurm step ({error}) Start it with srun, or give --coordinator."
        ) from error
