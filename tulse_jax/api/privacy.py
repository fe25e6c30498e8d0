"""Protecting and auditing, as the commands and the Python functions both do them."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from tulse_jax.core import storage
from tulse_jax.core.console import say
from tulse_jax.core.errors import Diverged, InputError
from tulse_jax.core.lock import locked
from tulse_jax.core.settings import in_effect, refuse_unknown
from tulse_jax.data import usage
from tulse_jax.data.load import loaded
from tulse_jax.data.reader import sources
from tulse_jax.data.reader.columns import names_trajectories
from tulse_jax.data.reader.sources import Source
from tulse_jax.data.settings import DataSettings, ReadSettings
from tulse_jax.privacy.release import Release, release
from tulse_jax.privacy.settings import MECHANISMS, AuditSettings, Protection, ReleaseSettings


def _unused_in_protecting(mechanism: str, columns: Mapping[str, str], stay_hours: float | None) -> dict[str, str]:
    own = MECHANISMS[mechanism]
    strengths = {name for names in MECHANISMS.values() for name in names}
    reasons = dict.fromkeys(strengths - set(own), f"it is not a setting of --mechanism={mechanism}")
    reasons |= dict.fromkeys(("thinning_base", "simulated"), "it has no bearing on a release")
    if mechanism == "noise" and stay_hours != 0:
        reasons["stay_hours"] = "under noise, a cut at a stay would give away true positions"
    if "meters" in own:
        reasons["cell_meters"] = f"the strength of --mechanism={mechanism} is --meters"
    elif stay_hours == 0 or names_trajectories(columns):
        reasons["cell_meters"] = "it serves only to find stays, at which this input is not cut"
    return reasons | usage.unused_without_split(columns)


def make_release(
    data: Source,
    mechanism: str,
    scratch_in: os.PathLike | None = None,
    preset: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Release:
    refuse_unknown(settings, ReadSettings, DataSettings, Protection, ReleaseSettings)
    if mechanism not in MECHANISMS:
        raise InputError(f"--mechanism={mechanism} must be one of {', '.join(MECHANISMS)}.")
    reading = ReadSettings.pick(in_effect(settings, preset))
    columns = sources.columns_of(data, reading)
    if "place" in columns:
        raise InputError("Protection needs coordinates, and this input has place identifiers.")
    values = in_effect(settings, preset, _unused_in_protecting(mechanism, columns, settings.get("stay_hours")))
    protection = Protection.pick(values | {"mechanism": mechanism})
    releasing = ReleaseSettings.pick(values)
    preparing = DataSettings.pick(values)
    suspicion = None
    if releasing.detector:
        from tulse_jax.api.model import load
        from tulse_jax.dummies.detect import suspicion_of

        suspicion = suspicion_of(load(releasing.detector).detector)

    # Epsilon holds only if nothing but the noise sees a true position: no cut, no box, and no search for duplicates.
    is_noise = mechanism == "noise"
    if is_noise:
        preparing = dataclasses.replace(preparing, stay_hours=0)
    is_replay = mechanism == "dummies" and protection.generator == "replay"
    needs_user = releasing.pseudonyms or mechanism == "rare_places" or is_replay
    folder = scratch_in and storage.locate(scratch_in)
    with loaded(data, reading, preparing, folder, needs_user, boxed=not is_noise, keeps_duplicates=is_noise) as found:
        whole = found.whole(ties_in_file_order=True)
    box_degrees = preparing.box_degrees() if is_noise else None
    return release(whole, protection, releasing, reading.timezone, box_degrees, suspicion)


def protect(data: Source, mechanism: str, **settings: Any) -> tuple[pa.Table, pa.Table]:
    """The protected points, and the key to their identifiers. The settings are the flags of `launch.protect`."""
    made = make_release(data, mechanism, **settings)
    say(made.statement)
    return made.points, made.key


def audit(
    data: Source, workdir: os.PathLike | str, preset: Mapping[str, Any] | None = None, **settings: Any
) -> dict[str, Any]:
    """Write the report, and return what `audit.json` holds. The settings are the flags of `launch.audit`."""
    refuse_unknown(settings, ReadSettings, DataSettings, AuditSettings)
    reading = ReadSettings.pick(in_effect(settings, preset))
    unused = usage.unused_without_split(sources.columns_of(data, reading))
    values = in_effect(settings, preset, unused)
    groups = (reading, DataSettings.pick(values), AuditSettings.pick(values))
    folder = storage.locate(workdir)
    from tulse_jax.privacy import audit as auditing
    from tulse_jax.training import hosts
    from tulse_jax.training.settings import MachineSettings

    hosts.start(MachineSettings())
    with locked(folder):
        try:
            results = auditing.audit(data, folder, *groups, cell_given="cell_meters" in values, unused=unused)
        except Diverged as error:
            raise Diverged(
                "An attacker's loss or scores became NaN, so no risk is reported. Try another --seed."
            ) from error
    if found := results["same_period"]:
        say(
            f"Identified {found['pooled']['share']:.0%} of people from a pseudonym's trips, "
            f"and linked {found['single']['share']:.0%} of single trips."
        )
    say(f"The report is {folder / 'report.html'}")
    return results
