"""The job of `launch.audit` and of `tulse_jax.audit`: it reads the data, has it audited, and writes the files."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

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
from tulse_jax.data.reader.sources import Source
from tulse_jax.data.settings import DataSettings, ReadSettings
from tulse_jax.dummies import generators as dummy_generators
from tulse_jax.dummies.settings import listed
from tulse_jax.privacy.settings import AuditSettings

AUDIT_VERSION = 1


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


def _new_audit(
    source: Source, folder: epath.Path, options: Options, attacker: Choice, detector: Choice
) -> dict[str, Any]:
    """Writes all but `audit.json`, and returns what that is to hold."""
    from tulse_jax.linking.linker import Linker
    from tulse_jax.privacy import audit as auditing
    from tulse_jax.reporting import audit_page

    reading = options.pick(ReadSettings)
    settings = options.pick(AuditSettings)
    with loaded(source, reading, options.pick(DataSettings), folder, needs_user=False, boxed=True) as found:
        data = found.whole(with_copies=True)
        read = _what_was_read(found.describe(), data)
    kind = auditing.kind_of(data.trajectories)
    preparing = options.with_defaults({"cell_meters": kind.cell_meters}).pick(DataSettings)
    say(
        f"The data looks like {kind.name}. Cells are {preparing.cell_meters:g} m, "
        f"and each trip is held out in one of {settings.folds} folds."
    )
    linker = attacker.method()
    try:
        audited = auditing.audit(data, linker, detector.method(), preparing, reading.timezone, settings)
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
    results = {**about, "attacker": described, "read": read, **audited.findings}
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
        folds: Each trip is held out once, in one of this many folds (4).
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
    detector = Choice.of(wanted.detector_model, {"seed": wanted.seed})
    if choice.is_detector or not detector.is_detector:
        raise InputError("--attacker must be a linker, and --detector_model a detector.")
    source, options = source_of(data, options)
    reading = options.pick(ReadSettings)
    unused = usage.unused_without_split(sources.columns_of(source, reading))
    options = options.without(
        unused
        if wanted.protections
        else unused | dict.fromkeys(("generators", "detector_model"), "no protection is tried")
    )
    for name in listed(wanted.generators):
        dummy_generators.named(name)  # Fail before the attacks, and not after them.
    asked = reading.binding() | options.pick(DataSettings).binding() | wanted.binding()
    asked["input"] = sources.fingerprint(source, reading)
    if "cell_meters" not in options.values:
        asked["cell_meters"] = None

    from tulse_jax.api.run import invocation
    from tulse_jax.training import hosts
    from tulse_jax.training.settings import MachineSettings

    hosts.start(MachineSettings())
    folder = storage.locate(workdir)
    with silenced(quiet), locked(folder):
        if (folder / "audit.json").exists():
            results = _finished_audit(folder, asked, unused)
        else:
            results = _new_audit(source, folder, options, choice, detector)
            # The settings stand apart, since a bounding box among them may be somebody's street.
            storage.write_json(
                folder / "audit_settings.json",
                {"format_version": AUDIT_VERSION, **asked, "invocation": invocation(wanted, choice.code())},
            )
            storage.write_json(folder / "audit.json", results)  # It comes last, and marks the audit as finished.
        if found := results["same_period"]:
            say(
                f"Identified {found['pooled']['share']:.0%} of people from a pseudonym's trips, "
                f"and linked {found['single']['share']:.0%} of single trips."
            )
        say(f"The report is {folder / 'report.html'}")
    return results
