"""Protecting and auditing, as the commands and the Python functions both do them."""

import os
from typing import Any

import pyarrow as pa

from tulse_jax import storage
from tulse_jax.console import say
from tulse_jax.data.load import loaded
from tulse_jax.data.reader.sources import Source
from tulse_jax.data.settings import DataSettings, ReadSettings
from tulse_jax.errors import InputError
from tulse_jax.lock import locked
from tulse_jax.privacy.release import release
from tulse_jax.privacy.settings import MECHANISMS, SPLIT_SETTINGS, AuditSettings, Protection, ReleaseSettings
from tulse_jax.settings import refuse_unknown


def _refuse_split(settings: dict[str, Any]) -> None:
    if unused := sorted(SPLIT_SETTINGS & set(settings)):
        raise InputError(f"--{unused[0]} does not apply: this job takes every user, and makes no such split.")


def protect(
    data: Source, mechanism: str, scratch_in: os.PathLike | None = None, **settings: Any
) -> tuple[pa.Table, pa.Table]:
    """The protected points, and the key to their identifiers. The settings are the flags of `launch.protect`."""
    refuse_unknown(settings, ReadSettings, DataSettings, Protection, ReleaseSettings)
    _refuse_split(settings)
    protection, releasing = (Protection.pick(settings | {"mechanism": mechanism}), ReleaseSettings.pick(settings))
    # A strength that belongs to another mechanism would be ignored, and the data less protected than meant.
    if stray := sorted(
        {name for names in MECHANISMS.values() for name in names} & set(settings) - set(MECHANISMS[mechanism])
    ):
        raise InputError(f"--{stray[0]} is not a setting of --mechanism={mechanism}.")
    suspicion = None
    if releasing.detector:
        from tulse_jax.dummies.detect import suspicion_of
        from tulse_jax.model import load

        suspicion = suspicion_of(load(releasing.detector).detector)
    folder = scratch_in and storage.locate(scratch_in)
    needs_user = (
        releasing.pseudonyms
        or mechanism == "rare_places"
        or (mechanism == "dummies" and protection.generator == "replay")
    )
    with loaded(
        data, ReadSettings.pick(settings), DataSettings.pick(settings), folder, needs_user, boxed=True
    ) as found:
        if not found.points.located:
            raise InputError("Protection needs coordinates, and this input has place identifiers.")
        whole = found.whole()
    return release(whole, protection, releasing, suspicion)


def audit(data: Source, workdir: os.PathLike | str, **settings: Any) -> dict[str, Any]:
    """Write the report, and return what `audit.json` holds. The settings are the flags of `launch.audit`."""
    refuse_unknown(settings, ReadSettings, DataSettings, AuditSettings)
    _refuse_split(settings)
    folder, groups = (
        storage.locate(workdir),
        (ReadSettings.pick(settings), DataSettings.pick(settings), AuditSettings.pick(settings)),
    )
    from tulse_jax.privacy import audit as auditing
    from tulse_jax.training import hosts
    from tulse_jax.training.settings import MachineSettings

    hosts.start(MachineSettings())
    with locked(folder):
        results = auditing.audit(data, folder, *groups, cell_given="cell_meters" in settings)
    if found := results["same_period"]:
        say(
            f"Identified {found['pooled']['share']:.0%} of people from a pseudonym's trips, "
            f"and linked {found['single']['share']:.0%} of single trips."
        )
    say(f"The report is {folder / 'report.html'}")
    return results
