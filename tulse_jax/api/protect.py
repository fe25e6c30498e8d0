"""The job of `launch.protect` and of `tulse_jax.protect`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
from etils import epath

from tulse_jax.api import outputs
from tulse_jax.api.options import Options, PresetLike
from tulse_jax.api.prepare import Folder
from tulse_jax.core import storage
from tulse_jax.core.console import say, silenced
from tulse_jax.core.errors import InputError
from tulse_jax.core.signals import unwinding_on_signals
from tulse_jax.data import usage
from tulse_jax.data.reader import sources
from tulse_jax.data.reader.columns import doubts_trajectories, has_coordinates, names_trajectories, timeline_of
from tulse_jax.data.reader.sources import Source
from tulse_jax.data.settings import DataSettings, ReadSettings
from tulse_jax.privacy.protecting.chain import Chain, unused_strengths
from tulse_jax.privacy.protecting.dummy_sets import DummyScorer
from tulse_jax.privacy.protecting.raw import Raw
from tulse_jax.privacy.protecting.records import Surroundings
from tulse_jax.privacy.protecting.release import Release, opened, release
from tulse_jax.privacy.settings import MECHANISMS, Protection, ReleaseSettings
from tulse_jax.privacy.zones import Polygons
lazy from tulse_jax.api.model import load  # It imports JAX, which other protections do without.
lazy from tulse_jax.dummies.detect import dummy_scorer


def unused_in_protecting(chain: Chain, columns: Mapping[str, str], values: Mapping[str, Any]) -> dict[str, str]:
    """Strengths aside."""
    reading = ReadSettings.pick(values)
    reasons = dict.fromkeys(("thinning_base", "simulated"), "it has no bearing on a release")
    if "dummies" not in chain.names:
        reasons["detector"] = "it chooses among dummies"
    if "detector" not in values or "detector" in reasons:
        reasons["detector_model"] = "it names the class of a --detector"
    if not chain.takes_polygons:
        reasons["zones"] = "it is for cells, rare_places, flows or visits with no meters"
    if chain.counting:
        reasons |= dict.fromkeys(("pseudonyms", "layout"), "counts have no records")
    if chain.counting and (chain.counting.epsilon or {"noise", "trim", "cap"}.isdisjoint(chain.names)):
        reasons["seed"] = "these counts draw nothing, or else noise that nobody may be able to repeat"
    cuts_at_stays = values.get("stay_hours") != 0
    if "noise" in chain.names and cuts_at_stays:
        reasons["stay_hours"] = "under noise, a cut at a stay would give away true positions"
    if (
        "noise" in chain.names
        or not cuts_at_stays
        or (names_trajectories(columns) and not doubts_trajectories(columns, reading))
    ):
        reasons["cell_meters"] = "it serves only to find stays, at which this input is not cut"
    return reasons | usage.unused_without_split(columns, reading)


def _refuse_mistaken_strength(chain: Chain, options: Options) -> None:
    """A flagfile may hold --cell_meters for training. From the user, it may as well mean the strength."""
    is_users_own = "cell_meters" in options.values.keys() - (options.preset.shipped - options.named.keys())
    if is_users_own and chain.takes_polygons and "zones" not in options.values:
        raise InputError(
            f"The strength of --mechanism={','.join(chain.names)} is --meters, not --cell_meters. Give it."
        )


def _chain_of(options: Options) -> Chain:
    text = options.pick(Protection).mechanism
    if not text:
        raise InputError(f"This needs --mechanism: one or more of {', '.join(MECHANISMS)}.")
    chain = Chain.parsed(text, options.without(unused_strengths(text)).values)
    _refuse_mistaken_strength(chain, options)
    if "min_people" in chain.names and options.pick(ReleaseSettings).pseudonyms:
        raise InputError("With --pseudonyms no two people share a record, as min_people needs. Leave one out.")
    return chain


def _filter_detector(settings: ReleaseSettings) -> DummyScorer | None:
    if not settings.detector:
        return None
    model = load(settings.detector, settings.detector_model)
    return dummy_scorer(model.detector(), model.method.max_gap_seconds)


def _release(data: Source, options: Options, scratch_in: epath.Path | None, with_key: bool) -> Release:
    options.only(ReadSettings, DataSettings, Protection, ReleaseSettings)
    chain = _chain_of(options)
    reading = options.pick(ReadSettings)
    columns = sources.columns_of(data, reading)
    if not has_coordinates(columns):
        raise InputError(
            "Protection needs coordinates, and this input has place identifiers. Locate them with --places."
        )
    options = options.without(unused_in_protecting(chain, columns, options.values))
    releasing = options.pick(ReleaseSettings)
    preparing = options.pick(DataSettings)
    polygons = Polygons.read(releasing.zones) if releasing.zones else None
    around = Surroundings(
        reading.timezone, polygons, preparing.box_degrees(), _filter_detector(releasing), timeline_of(columns)
    )

    needs_user = releasing.pseudonyms or chain.needs_users
    with opened(data, reading, preparing, scratch_in, needs_user, for_noise="noise" in chain.names) as found:
        raw = Raw.read(found)
    return release(raw, chain.with_ends() if releasing.layout == "trips" else chain, releasing, around, with_key)


@unwinding_on_signals()
def protect_to_files(data: Source, options: Options, output: str, key: str | None) -> None:
    source = os.fspath(data) if sources.is_path(data) else None
    if key:
        outputs.check_key(key, output, source)
    outputs.check(output, source, options.pick(ReleaseSettings).zones, options.pick(ReadSettings).places)
    if key and _chain_of(options).counting:
        raise InputError("--key would be ignored: counts have no records. Leave it out.")
    made = _release(data, options, storage.locate(output).parent, with_key=bool(key))
    outputs.write_release(made.tables, output, made.key, key)
    records = "" if made.records is None else f" of {made.records:,} trajectories"
    say(f"Wrote {made.rows:,} rows{records} to {output}")
    say(made.statement)


def protect(
    data: Source,
    mechanism: Sequence[str] | str | None = None,
    *,
    output: Folder | None = None,
    key: Folder | None = None,
    meters: float | None = None,
    hours: float | None = None,
    min_users: int | None = None,
    k: int | None = None,
    min_people: int | None = None,
    epsilon: float | None = None,
    zones: Folder | None = None,
    keep: Sequence[str] | str | None = None,
    layout: str | None = None,
    generator: Any = None,
    detector: Any = None,
    pseudonyms: bool | None = None,
    timezone: str | None = None,
    seed: int | None = None,
    preset: PresetLike = None,
    quiet: bool = False,
    **settings: Any,
) -> tuple[pa.Table | Any, pa.Table | None]:  # Any, so that only those who pass `output` need think of None.
    """The table to publish, and the key to its identifiers, which must never be published. Counts have no key.

    Args:
        data: A path, a glob, or a pandas, Polars or Arrow table.
        mechanism: Steps in order, as a list or as in "ends,cells:meters=2000,no_dates,min_people:k=10". `tulse protect
            --help` lists them.
        output: Write the table to this .csv or .parquet file, and return (None, None). It need not fit in memory.
        key: With output, also write the key to this new file.
        meters: A cell's side, the mean distance that noise moves a point, or the mean distance that trim cuts.
        hours: For times, the step (24). For flows and visits, the period.
        min_users: For rare_places, the visitors that a place needs (5).
        k: Dummies for each trajectory (4), or for min_people, how many must share a record (10).
        min_people: For flows and visits, drop the rows that fewer people share.
        epsilon: For flows and visits, differential privacy for a whole person.
        zones: A GeoJSON file of polygons, in place of square cells.
        keep: Further columns to publish.
        layout: "points", or "trips" for one row with the two ends of each.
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
    >>> flows, _ = tulse_jax.protect(tulse_jax.simulate(), "flows", meters=5000, min_people=10, quiet=True)
    >>> flows.column_names[:2], flows.column_names[-1]
    (['origin', 'destination'], 'trips')
    """
    strengths: dict[str, Any] = {"mechanism": mechanism, "meters": meters, "hours": hours, "k": k, "epsilon": epsilon}
    strengths |= {"min_users": min_users, "min_people": min_people, "zones": zones, "keep": keep, "layout": layout}
    others = {"generator": generator, "pseudonyms": pseudonyms, "timezone": timezone, "seed": seed}
    is_model = hasattr(detector, "method")
    others |= (
        {"detector": detector.workdir, "detector_model": type(detector.method)} if is_model else {"detector": detector}
    )
    options = Options.of(settings | strengths | others, preset)
    if key is not None and output is None:
        raise InputError("key names a file, and goes with output. Without both, the key is returned.")
    with silenced(quiet), unwinding_on_signals():
        if output is not None:
            protect_to_files(data, options, os.fspath(output), None if key is None else os.fspath(key))
            return None, None
        made = _release(data, options, None, with_key=True)
        say(made.statement)
        return pa.concat_tables(made.tables), made.key and pa.concat_tables(made.key)
