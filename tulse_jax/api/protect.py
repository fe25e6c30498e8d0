"""The job of `launch.protect` and of `tulse_jax.protect`."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from tulse_jax.api.options import Options, PresetLike
from tulse_jax.api.prepare import Folder
from tulse_jax.core import storage
from tulse_jax.core.console import say, silenced
from tulse_jax.core.errors import InputError
from tulse_jax.data import usage
from tulse_jax.data.reader import sources
from tulse_jax.data.reader.columns import has_coordinates, names_trajectories
from tulse_jax.data.reader.sources import Source
from tulse_jax.data.settings import DataSettings, ReadSettings
from tulse_jax.privacy.dummy_sets import DummyScorer
from tulse_jax.privacy.release import Release, opened, release
from tulse_jax.privacy.settings import MECHANISMS, Protection, ReleaseSettings


def _unused_in_protecting(mechanism: str, columns: Mapping[str, str], options: Options) -> dict[str, str]:
    own = MECHANISMS[mechanism]
    strengths = {name for names in MECHANISMS.values() for name in names}
    reasons = dict.fromkeys(strengths - set(own), f"it is not a setting of --mechanism={mechanism}")
    reasons |= dict.fromkeys(("thinning_base", "simulated"), "it has no bearing on a release")
    if "detector" not in options.values:
        reasons["detector_model"] = "it names the class of a --detector"
    cuts_at_stays = options.values.get("stay_hours") != 0
    if mechanism == "noise" and cuts_at_stays:
        reasons["stay_hours"] = "under noise, a cut at a stay would give away true positions"
    if "meters" in own:
        reasons["cell_meters"] = f"the strength of --mechanism={mechanism} is --meters"
    elif not cuts_at_stays or names_trajectories(columns):
        reasons["cell_meters"] = "it serves only to find stays, at which this input is not cut"
    return reasons | usage.unused_without_split(columns)


def _refuse_mistaken_strength(mechanism: str, options: Options) -> None:
    """A flagfile may hold --cell_meters for training. In one of the user's own, it may as well mean the strength."""
    is_users_own = "cell_meters" in options.preset.values.keys() - options.preset.shipped
    if mechanism in ("cells", "rare_places") and is_users_own and "meters" not in options.values:
        raise InputError(f"The strength of --mechanism={mechanism} is --meters, not --cell_meters. Give it.")


def _filter_detector(settings: ReleaseSettings) -> DummyScorer | None:
    if not settings.detector:
        return None
    from tulse_jax.api.model import load  # It imports JAX, which other protections do without.
    from tulse_jax.dummies.detect import dummy_scorer

    model = load(settings.detector, settings.detector_model)
    return dummy_scorer(model.detector(), model.method.max_gap_seconds)


def make_release(data: Source, options: Options, scratch_in: Folder | None = None) -> Release:
    options.only(ReadSettings, DataSettings, Protection, ReleaseSettings)
    mechanism = options.pick(Protection).mechanism
    if mechanism is None:
        raise InputError(f"This needs --mechanism: one of {', '.join(MECHANISMS)}.")
    reading = options.pick(ReadSettings)
    columns = sources.columns_of(data, reading)
    if not has_coordinates(columns):
        raise InputError("Protection needs coordinates, and this input has place identifiers.")
    _refuse_mistaken_strength(mechanism, options)
    options = options.without(_unused_in_protecting(mechanism, columns, options))
    protection = options.pick(Protection)
    releasing = options.pick(ReleaseSettings)
    preparing = options.pick(DataSettings)
    filter_detector = _filter_detector(releasing)

    is_noise = mechanism == "noise"
    is_replay = mechanism == "dummies" and protection.generator == "replay"
    needs_user = releasing.pseudonyms or mechanism == "rare_places" or is_replay
    folder = None if scratch_in is None else storage.locate(scratch_in)
    with opened(data, reading, preparing, folder, needs_user, for_noise=is_noise) as found:
        whole = found.whole(ties_in_file_order=True)
    box_degrees = preparing.box_degrees() if is_noise else None
    return release(whole, protection, releasing, reading.timezone, box_degrees, filter_detector)


def protect(
    data: Source,
    mechanism: str | None = None,
    *,
    meters: float | None = None,
    hours: float | None = None,
    min_users: int | None = None,
    k: int | None = None,
    generator: Any = None,
    detector: Any = None,
    pseudonyms: bool | None = None,
    timezone: str | None = None,
    seed: int | None = None,
    preset: PresetLike = None,
    quiet: bool = False,
    **settings: Any,
) -> tuple[pa.Table, pa.Table]:
    """The protected points, and the key to their identifiers, which must never be published.

    Args:
        data: A path, a glob, or a pandas, Polars or Arrow table.
        mechanism: cells, times, noise, rare_places, dummies or none.
        meters: For cells and rare_places, a cell's side. For noise, the mean distance moved (500).
        hours: For times, the step (24).
        min_users: For rare_places, the visitors that a place needs (5).
        k: Dummies for each trajectory (4).
        generator: For dummies, a name ("adtga"), "module:Class", or a class or an instance of your own.
        detector: For dummies, a trained detector or its work folder. Keeps those that fool it best.
        pseudonyms: Also give each person one random identifier. It makes linking far easier.
        timezone: Of times that have none, and of the rounding ("UTC").
        seed: Whoever knows it can undo the noise. Unset: from the system.
        preset: A flagfile or a dict. Keywords override it.
        quiet: Print nothing, not even what stays exact.
        **settings: Any other flag of `tulse protect --help`.

    >>> import tulse_jax
    >>> points, key = tulse_jax.protect(tulse_jax.simulate(users=3), "noise", meters=300, quiet=True)
    >>> points.column_names, len(points)
    (['trajectory', 'time', 'latitude', 'longitude'], 600)
    """
    strengths = {"mechanism": mechanism, "meters": meters, "hours": hours, "min_users": min_users, "k": k}
    others = {"generator": generator, "pseudonyms": pseudonyms, "timezone": timezone, "seed": seed}
    is_model = hasattr(detector, "method")
    others |= (
        {"detector": detector.workdir, "detector_model": type(detector.method)} if is_model else {"detector": detector}
    )
    with silenced(quiet):
        made = make_release(data, Options.of(settings | strengths | others, preset))
        say(made.statement)
    return made.points, made.key
