"""Where the data comes from and where the work goes, for the commands that train."""

import dataclasses
import hashlib
from pathlib import Path
from typing import Any

from launch import command
from launch.groups import DATA_GROUPS, MODEL_GROUPS, Where
from tulse_jax.core.errors import InputError
from tulse_jax.core.settings import in_effect, names_in
from tulse_jax.data.published import PUBLISHED, fetch
from tulse_jax.data.settings import CitySettings


def _refuse_unused(typed: frozenset[str], where: Where) -> None:
    unused = {}
    if where.input:
        unused["dataset"] = "--input names the data"
    if where.input or where.dataset != "simulated":
        unused |= dict.fromkeys(names_in(CitySettings), "it shapes the city of --dataset=simulated")
    in_effect(dict.fromkeys(sorted(typed)), None, unused)


def source_and_workdir(values: command.Values, purpose: str) -> tuple[Any, str]:
    """Removes the flags that it uses. The source is None where the work folder's shards are to serve."""
    where, city = command.take(values, Where), command.take(values, CitySettings)
    if "dataset" in values.typed and "input" not in values.typed:
        where = dataclasses.replace(where, input=None)
    _refuse_unused(values.typed, where)
    free = {f.name for group in (*DATA_GROUPS, *MODEL_GROUPS) for f in dataclasses.fields(group) if f.metadata["free"]}
    identity = repr(
        (where.input or where.dataset, city, sorted(item for item in values.items() if item[0] not in free))
    )
    stem = Path(where.input or where.dataset or "").name.partition(".")[0]
    workdir = where.workdir or f"runs/{stem}-{purpose}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"
    if where.input:
        return where.input, workdir
    if where.dataset == "simulated":
        from tulse_jax.data.simulate import simulated_table

        values["simulated"] = True
        return simulated_table(city), workdir
    from tulse_jax.core import storage

    if where.workdir and (storage.locate(workdir) / "data" / "manifest.json").exists():
        return None, workdir
    if where.dataset:
        return fetch(PUBLISHED[where.dataset]), workdir
    raise InputError("Pass --input, or a preset such as --flagfile=demo.flags.")
