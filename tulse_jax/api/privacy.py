"""Protecting and auditing."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
from etils import epath

from tulse_jax.api.methods import Choice, ModelLike
from tulse_jax.api.options import Options, PresetLike
from tulse_jax.api.prepare import Folder, source_of
from tulse_jax.api.settings import DATA_GROUPS
from tulse_jax.core import storage, tables
from tulse_jax.core.console import say, silenced
from tulse_jax.core.errors import Diverged, InputError
from tulse_jax.core.lock import locked
from tulse_jax.core.settings import refuse_changed
from tulse_jax.core.version import FIRST_RELEASE, code_version
from tulse_jax.data import usage
from tulse_jax.data.load import Whole, loaded
from tulse_jax.data.reader import sources
from tulse_jax.data.reader.columns import has_coordinates, names_trajectories
from tulse_jax.data.reader.sources import Source
from tulse_jax.data.settings import DataSettings, ReadSettings
from tulse_jax.dummies import generators as dummy_generators
from tulse_jax.dummies.settings import listed
from tulse_jax.privacy.dummy_sets import DummyScorer
from tulse_jax.privacy.release import Release, release
from tulse_jax.privacy.settings import MECHANISMS, AuditSettings, Protection, ReleaseSettings

AUDIT_VERSION = 1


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

    # Epsilon holds only if nothing but the noise sees a true position: no cut, no box, and no search for duplicates.
    is_noise = mechanism == "noise"
    if is_noise:
        preparing = dataclasses.replace(preparing, stay_hours=0)
    is_replay = mechanism == "dummies" and protection.generator == "replay"
    needs_user = releasing.pseudonyms or mechanism == "rare_places" or is_replay
    folder = None if scratch_in is None else storage.locate(scratch_in)
    with loaded(data, reading, preparing, folder, needs_user, boxed=not is_noise, keeps_duplicates=is_noise) as found:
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
    with silenced(quiet):
        made = make_release(data, Options.of(settings | strengths | others, preset))
        say(made.statement)
    return made.points, made.key


def _what_was_read(read: Mapping[str, Any], data: Whole) -> dict[str, Any]:
    """Rounded outward, since an extreme coordinate or time is one person's."""
    box = read["bounding_box"]
    return {
        **{name: read[name] for name in ("columns", "rows_read", "dropped")},
        "months": [time[: len("2024-01")] for time in read["time_span"]],
        "bounding_box": box and [math.floor(box[0]), math.floor(box[1]), math.ceil(box[2]), math.ceil(box[3])],
        "trips": len(data.trajectories),
        "people": len(data.users) if data.has_users else None,
        "copied_trips": len(data.copies),
    }


def _finished_audit(folder: epath.Path, asked: Mapping[str, Any], unused: Mapping[str, str]) -> dict[str, Any]:
    stored = AuditSettings().binding() | storage.read_versioned(folder / "audit_settings.json", AUDIT_VERSION)
    refuse_changed(stored, {name: value for name, value in asked.items() if name not in unused}, folder)
    results = storage.read_versioned(folder / "audit.json", AUDIT_VERSION)
    if (code := results.get("code", FIRST_RELEASE)) != code_version():
        say(f"This audit was made by version {code}, not by {code_version()}. A new --workdir makes it afresh.")
    return results


def _new_audit(source: Source, folder: epath.Path, options: Options, attacker: Choice) -> dict[str, Any]:
    """Writes all but `audit.json`, and returns what that is to hold."""
    from tulse_jax.privacy import audit as auditing
    from tulse_jax.reporting import audit_page

    reading = options.pick(ReadSettings)
    settings = options.pick(AuditSettings)
    with loaded(source, reading, options.pick(DataSettings), folder, needs_user=False, boxed=True) as found:
        data = found.whole(with_copies=True)
        read = _what_was_read(found.describe(), data)
    kind = auditing.kind_of(data.trajectories)
    preparing = options.with_defaults({"cell_meters": auditing.CELL_METERS[kind]}).pick(DataSettings)
    say(
        f"The data looks like {kind}. Cells are {preparing.cell_meters:g} m, "
        f"and each trip is held out in one of {settings.folds} turns."
    )
    try:
        audited = auditing.audit(data, attacker.method(), preparing, reading.timezone, settings)
    except Diverged as error:
        raise Diverged(
            "An attacker's loss or scores became NaN, so no risk is reported. Try another --seed."
        ) from error
    about = {"format_version": AUDIT_VERSION, "code": code_version(), "simulated": preparing.simulated}
    results = {**about, "attacker": attacker.name, "read": read, **audited.findings}
    tables.write_tables([audited.risk_by_user], folder / "user_risk.csv")
    with storage.write_whole(folder / "report.html") as file:
        file.write(audit_page.render(results).encode())
    return results


def audit(
    data: Source | None,
    workdir: Folder,
    *,
    folds: int | None = None,
    protections: bool | None = None,
    attacker: ModelLike | None = None,
    generators: Sequence[Any] | str | None = None,
    cell_meters: float | None = None,
    timezone: str | None = None,
    seed: int | None = None,
    preset: PresetLike = None,
    quiet: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Attack raw data as a release would be attacked, write `report.html`, and return what `audit.json` holds.

    Args:
        data: A path, a glob, or a pandas, Polars or Arrow table. None takes the data that the preset names.
        workdir: A new or empty folder, or a work folder.
        folds: Each trip is held out once, in one of this many turns (4).
        protections: Also try the protections, which takes most of the time (True).
        attacker: A linker's name, "module:Class", or a class or an instance of your own. Unset: the evidence linker.
        generators: Further dummy generators to try.
        cell_meters: Side of the attacker's cells. Unset: 100 for check-ins, and 200 for GPS.
        timezone: Of times that have none, and of the hour of day ("UTC").
        seed: Of the attack and of the trial protections (0).
        preset: A flagfile, a shipped one such as "gowalla", or a dict. Keywords override it.
        quiet: Print nothing.
        **settings: Any other flag of `tulse audit --help`.

    >>> import tulse_jax
    >>> city = tulse_jax.simulate(users=8)
    >>> found = tulse_jax.audit(city, "audit", folds=2, protections=False, attacker="naive_bayes", quiet=True)
    >>> found["same_period"]["pooled"]["share"]
    1.0
    """
    own = {"folds": folds, "protections": protections, "attacker": attacker, "generators": generators, "seed": seed}
    options = Options.of(settings | own | {"cell_meters": cell_meters, "timezone": timezone}, preset)
    options.only(*DATA_GROUPS, AuditSettings)
    wanted = options.pick(AuditSettings)
    choice = Choice.of(wanted.attacker, {"seed": wanted.seed})
    if choice.is_detector:
        raise InputError(f"--attacker={wanted.attacker} detects dummies. The attacker must be a linker.")
    source, options = source_of(data, options)
    reading = options.pick(ReadSettings)
    unused = usage.unused_without_split(sources.columns_of(source, reading))
    options = options.without(unused if wanted.protections else unused | {"generators": "no protection is tried"})
    for name in listed(wanted.generators):
        dummy_generators.named(name)  # Fail before the attacks, and not after them.
    asked = reading.binding() | options.pick(DataSettings).binding() | wanted.binding()
    asked["input"] = sources.fingerprint(source, reading)
    if "cell_meters" not in options.values:
        asked["cell_meters"] = None

    from tulse_jax.training import hosts
    from tulse_jax.training.settings import MachineSettings

    hosts.start(MachineSettings())
    folder = storage.locate(workdir)
    with silenced(quiet), locked(folder):
        if (folder / "audit.json").exists():
            results = _finished_audit(folder, asked, unused)
        else:
            results = _new_audit(source, folder, options, choice)
            # The settings stand apart, since a bounding box among them may be somebody's street.
            storage.write_json(folder / "audit_settings.json", {"format_version": AUDIT_VERSION, **asked})
            storage.write_json(folder / "audit.json", results)  # It comes last, and marks the audit as finished.
        if found := results["same_period"]:
            say(
                f"Identified {found['pooled']['share']:.0%} of people from a pseudonym's trips, "
                f"and linked {found['single']['share']:.0%} of single trips."
            )
        say(f"The report is {folder / 'report.html'}")
    return results
