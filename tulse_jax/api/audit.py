"""The job of `launch.audit` and of `tulse_jax.audit`: it reads the data, has it audited, and writes the files."""

import datetime
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from tulse_jax.api import advice
from tulse_jax.api.audit_inputs import CountsInput, RawInput, RecordsInput, Traced, release_input
from tulse_jax.api.methods import Choice, ModelLike
from tulse_jax.api.options import Options, PresetLike
from tulse_jax.api.prepare import Folder, source_of
from tulse_jax.api.run import invocation
from tulse_jax.api.settings import DATA_GROUPS, JudgedFiles
from tulse_jax.core import storage, tables
from tulse_jax.core.console import say, silenced
from tulse_jax.core.errors import Diverged, InputError
from tulse_jax.core.lock import locked
from tulse_jax.core.settings import refuse_changed
from tulse_jax.core.steps import Steps
from tulse_jax.core.version import FIRST_RELEASE, code_version
from tulse_jax.data import usage
from tulse_jax.data.reader import sources
from tulse_jax.data.reader.columns import has_coordinates
from tulse_jax.data.reader.sources import Source
from tulse_jax.data.settings import DataSettings, ReadSettings
from tulse_jax.dummies import generators as dummy_generators
from tulse_jax.dummies.settings import listed
from tulse_jax.linking.linker import Context, Linker
from tulse_jax.privacy.attack import Attacker
from tulse_jax.privacy.audit import Auditor, kind_of, purpose_of
from tulse_jax.privacy.protecting.chain import Chain
from tulse_jax.privacy.protecting.records import Surroundings
from tulse_jax.privacy.recommendation import named_chains
from tulse_jax.privacy.sample import Sample
from tulse_jax.privacy.settings import AuditSettings
from tulse_jax.privacy.zones import Polygons
from tulse_jax.reporting import audit_page, audit_summary, audit_words
from tulse_jax.training import hosts
from tulse_jax.training.settings import MachineSettings

AUDIT_VERSION = 1
ALWAYS_SHOWN = ("max_risk", "zone_meters", "period_hours", "folds", "seed")


def _finished_audit(folder: epath.Path, asked: Mapping[str, Any], unused: Mapping[str, str]) -> dict[str, Any]:
    stored = AuditSettings().binding() | storage.read_versioned(folder / "audit_settings.json", AUDIT_VERSION)
    for name in (name for name in ("input", "release", "key", "zones") if stored.get(name) != asked[name]):
        raise InputError(
            f"{folder} was made with another --{name}, or its contents have changed. Choose another --workdir."
        )
    refuse_changed(stored, {name: value for name, value in asked.items() if name not in unused}, folder)
    results = storage.read_versioned(folder / "audit.json", AUDIT_VERSION)
    if (code := results.get("code", FIRST_RELEASE)) != code_version():
        say(f"This audit was made by version {code}, not by {code_version()}. A new --workdir makes it afresh.")
    return results


def _new_audit(
    raw: RawInput,
    judged: RecordsInput | CountsInput | None,
    polygons: Polygons | None,
    options: Options,
    methods: tuple[Choice, Choice],
    steps: Steps,
) -> dict[str, Any]:
    """Writes `user_risk.csv`, and returns the findings."""
    settings = options.pick(AuditSettings)
    attacker, detector = methods
    timezone = raw.reading.timezone
    traced = judged.traced(raw, purpose_of(settings, polygons, timezone)) if judged else Traced(*raw.read(), None, {})
    data = traced.data
    kind = kind_of(data.trajectories)
    preparing = options.with_defaults({"cell_meters": kind.cell_meters}).pick(DataSettings)
    say(
        f"The data looks like {kind.name}. Cells are {preparing.cell_meters:g} m, "
        f"and each trip is held out in one of {settings.folds} folds."
    )
    linker = attacker.method()
    context = Context(
        len(data.users) if data.has_users else 0, preparing.cell_meters, timezone, has_dates=data.timeline.is_linear
    )
    around = Surroundings(timezone, polygons, preparing.box_degrees(), timeline=data.timeline)
    sample = Sample.of(data.trajectories, settings) if data.has_users else None
    if sample:
        say(f"A random {sample.size:,} of the {len(data.users):,} people are tested, against everybody.")
    auditor = Auditor(data, Attacker(linker, detector.method(), context, sample), preparing, settings, around)
    try:
        audited = auditor.audit(traced.release, functools.partial(raw.read_for_noise, data.users), steps)
    except Diverged as error:
        raise Diverged(
            "An attacker's loss or scores became NaN, so no risk is reported. Try another --seed."
        ) from error
    about = {"format_version": AUDIT_VERSION, "code": code_version(), "simulated": preparing.simulated}
    described = {
        "linker": attacker.name,
        "settings": attacker.settings.changed(),
        "adapts": type(linker).adapt is not Linker.adapt,
        "detector": detector.name,
        "is_default": settings.attacker == AuditSettings.attacker,
    }
    results: dict[str, Any] = {**about, "attacker": described, "read": traced.read, **audited.findings}
    if judged:
        results["release"] = (results["release"] or {"exposed": None}) | traced.about
        results["release"] |= audit_words.outcome_of_release(results)
        if results["release"]["verdict"] != "within_limit" or results["release"]["attackers"]["receipt"]["won"]:
            results["release"].pop("flows", None)  # The map might show one person's place.
    tables.write_tables([audited.risk_by_user], raw.folder / "user_risk.csv")
    return results


def _provenance(files: Mapping[str, Source], hashes: Mapping[str, str | None], options: Options) -> dict[str, Any]:
    """For the report. A bounding box may be somebody's street, and a path may name its owner."""

    def name_of(source: Source) -> str:
        if source is files["input"] and options.values.get("dataset") == "simulated" and not sources.is_path(source):
            return "a simulated city"
        return storage.locate(source).name if sources.is_path(source) else "a table in memory"

    groups = (AuditSettings, ReadSettings, DataSettings)
    changed = {name: value for group in groups for name, value in options.pick(group).changed().items()}
    withheld = {name: "given" for name in ("bounding_box", "zones", "places") if name in changed}
    settings = options.pick(AuditSettings)
    return {
        "date": datetime.datetime.now(datetime.UTC).date().isoformat(),
        "files": {role: {"name": name_of(files[role]), "sha256": sha256} for role, sha256 in hashes.items() if sha256},
        "settings": {name: getattr(settings, name) for name in ALWAYS_SHOWN} | changed | withheld,
    }


def _refuse_on_columns(columns: Mapping[str, str], chains: list[Chain], has_release: bool) -> None:
    if (chains or has_release) and not has_coordinates(columns):
        raise InputError(
            "--release and --chains need coordinates in --input, which has place identifiers. See --places."
        )
    if chains and "user" not in columns:
        raise InputError("--chains needs a user column (see --user_column).")


def _unused(options: Options, columns: Mapping[str, str], has_release: bool) -> dict[str, str]:
    wanted = options.pick(AuditSettings)
    reasons = usage.unused_without_split(columns, options.pick(ReadSettings))
    if "user" not in columns:
        reasons["tested_people"] = "the data has no user column"
    if not wanted.protections:
        reasons |= dict.fromkeys(("generators", "detector_model"), "no protection is tried")
    if not (wanted.protections or wanted.chains or has_release):
        reasons |= dict.fromkeys(("max_risk", "zone_meters", "zones", "period_hours"), "no release is judged")
    return reasons if has_release or "key" not in options.named else reasons | {"key": "it belongs to a --release"}


def audit(
    data: Source | None,
    workdir: Folder,
    *,
    release: Source | None = None,
    key: Source | None = None,
    chains: Sequence[str] | str | None = None,
    max_risk: float | None = None,
    zone_meters: float | None = None,
    zones: Folder | None = None,
    period_hours: float | None = None,
    keep: Sequence[str] | str | None = None,
    tested_people: int | None = None,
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
        release: Records or counts that were made from the data for publishing, by any tool, to be judged.
        key: Its `trajectory`, `original_user` and `original_trajectory`. Unset: found by matching.
        chains: Values of `mechanism` to choose the recommendation from, in place of ours.
        max_risk: The share of people that a recommended release may expose (0.05).
        zone_meters: Side of the zones at which a release should be useful (2000).
        zones: A GeoJSON file of polygons, in place of those.
        period_hours: The periods at which it should be useful. Under 24, times of a weekday or a weekend.
        keep: Further columns to publish. Those that a release shares with the data are found.
        tested_people: Test a random sample, against everybody. Unset: all, or 400 in large data.
        folds: Each trip is held out once, in one of this many folds (4).
        protections: Also try the protections, which takes most of the time (True, unless there is a release).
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
    >>> points, key = tulse_jax.protect(city, "noise", meters=2000, quiet=True)
    >>> found = tulse_jax.audit(city, "check", release=points, key=key, folds=2, attacker="naive_bayes", quiet=True)
    >>> found["release"]["attackers"]["receipt"]["won"]
    1.0
    """
    own = {"folds": folds, "protections": protections, "attacker": attacker, "generators": generators, "seed": seed}
    own |= {"max_risk": max_risk, "zone_meters": zone_meters, "zones": zones, "period_hours": period_hours}
    own |= {"tested_people": tested_people}
    own |= {"keep": keep, "chains": chains if chains is None or isinstance(chains, str) else " ".join(chains)}
    options = Options.of(settings | own | {"cell_meters": cell_meters, "timezone": timezone}, preset)
    options.only(*DATA_GROUPS, AuditSettings, JudgedFiles)
    release = options.pick(JudgedFiles).release if release is None else release
    if release is None and key is not None:
        raise InputError("--key would be ignored: it belongs to a --release. Give that too.")
    key = options.pick(JudgedFiles).key if key is None else key
    options = options.with_defaults({"protections": release is None})
    wanted = options.pick(AuditSettings)
    choice = Choice.of(wanted.attacker, {"seed": wanted.seed})
    detector = Choice.of(wanted.detector_model, {"seed": wanted.seed})
    if choice.is_detector or not detector.is_detector:
        raise InputError("--attacker must be a linker, and --detector_model a detector.")
    for name in listed(wanted.generators):
        dummy_generators.named(name)  # Fail before the attacks, and not after them.
    is_simulation = data is None and options.values.get("dataset") == "simulated"
    source, options = source_of(data, options)
    reading = options.pick(ReadSettings)
    columns = sources.columns_of(source, reading)
    _refuse_on_columns(columns, named_chains(wanted), release is not None)
    unused = _unused(options, columns, release is not None)
    options = options.without(unused)
    wanted = options.pick(AuditSettings)
    polygons = Polygons.read(wanted.zones) if wanted.zones else None
    judged, reading = (None, reading) if release is None else release_input(release, key, source, reading)

    hashes = {"release": None, "key": None, "zones": polygons.sha256 if polygons else None} | (
        judged.fingerprints() if judged else {}
    )
    asked = reading.binding() | options.pick(DataSettings).binding() | wanted.binding() | hashes
    asked["input"] = sources.fingerprint(source, reading)
    if "cell_meters" not in options.values:
        asked["cell_meters"] = None

    hosts.start(MachineSettings())
    folder = storage.locate(workdir)
    with silenced(quiet), locked(folder):
        steps = Steps(folder / "audit_steps", [asked, code_version(), choice.code(), detector.code()])
        if (folder / "audit.json").exists():
            results = _finished_audit(folder, asked, unused)
        else:
            raw = RawInput(source, reading, options.pick(DataSettings), folder)
            results = _new_audit(raw, judged, polygons, options, (choice, detector), steps)
            files = {"input": source, "release": release, "key": key, "zones": wanted.zones}
            results |= _provenance(files, {"input": sources.sha256_of(source, reading)} | hashes, options)
            mechanism = results["recommendation"]["mechanism"]
            results["recommendation"]["command"] = mechanism and advice.command(mechanism, raw, options, is_simulation)
            with storage.write_whole(folder / "report.html") as file:
                file.write(audit_page.render(results).encode())
            # The settings stand apart, since a bounding box among them may be somebody's street.
            storage.write_json(
                folder / "audit_settings.json",
                {"format_version": AUDIT_VERSION, **asked, "invocation": invocation(wanted, choice.code())},
            )
            storage.write_json(folder / "audit.json", results)  # It comes last, and marks the audit as finished.
        steps.discard()
        say(f"The report is {folder / 'report.html'}")
        audit_summary.report(results)
    return results
