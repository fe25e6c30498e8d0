"""The job of `launch.audit` and of `tulse_jax.audit`: it reads the data, has it audited, and writes the files."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from tulse_jax.api.audit_inputs import RawInput, ReleaseInput, as_the_key_has_it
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
from tulse_jax.data.load import Whole
from tulse_jax.data.reader import sources
from tulse_jax.data.reader.sources import Source
from tulse_jax.data.settings import DataSettings, ReadSettings
from tulse_jax.dummies import generators as dummy_generators
from tulse_jax.dummies.settings import listed
from tulse_jax.linking.linker import Context, Linker
from tulse_jax.privacy.attack import Attacker
from tulse_jax.privacy.audit import Auditor, kind_of
from tulse_jax.privacy.judging import key as keys
from tulse_jax.privacy.judging.published import Published
from tulse_jax.privacy.settings import AuditSettings
from tulse_jax.reporting import audit_page, summaries
from tulse_jax.training import hosts
from tulse_jax.training.settings import MachineSettings

AUDIT_VERSION = 1


def _finished_audit(folder: epath.Path, asked: Mapping[str, Any], unused: Mapping[str, str]) -> dict[str, Any]:
    stored = AuditSettings().binding() | storage.read_versioned(folder / "audit_settings.json", AUDIT_VERSION)
    refuse_changed(stored, {name: value for name, value in asked.items() if name not in unused}, folder)
    results = storage.read_versioned(folder / "audit.json", AUDIT_VERSION)
    if (code := results.get("code", FIRST_RELEASE)) != code_version():
        say(f"This audit was made by version {code}, not by {code_version()}. A new --workdir makes it afresh.")
    return results


def _with_release(
    raw: RawInput, judged: ReleaseInput
) -> tuple[Whole, dict[str, Any], Published | None, dict[str, Any]]:
    """The raw data and what was read of it, and the same of the release. That is None if no record's trip is known."""
    release, release_read = judged.read(raw)
    say("The raw data:")
    data, read, origins = (*raw.read(), None) if judged.key is None else as_the_key_has_it(raw, release, judged.key)
    if not data.trajectories.has_coordinates:
        raise InputError("--release needs coordinates in --input too, which has place identifiers.")
    published, key = keys.published_of(data, release, origins, raw.reading.timezone)
    about = {"read": release_read, "key": key}
    return data, read, published if (published.source >= 0).any() else None, about


def _new_audit(
    raw: RawInput, judged: ReleaseInput | None, options: Options, attacker: Choice, detector: Choice, steps: Steps
) -> dict[str, Any]:
    """Writes all but `audit.json`, and returns what that is to hold."""
    settings = options.pick(AuditSettings)
    data, read, published, of_release = _with_release(raw, judged) if judged else (*raw.read(), None, None)
    kind = kind_of(data.trajectories)
    preparing = options.with_defaults({"cell_meters": kind.cell_meters}).pick(DataSettings)
    say(
        f"The data looks like {kind.name}. Cells are {preparing.cell_meters:g} m, "
        f"and each trip is held out in one of {settings.folds} folds."
    )
    linker = attacker.method()
    context = Context(len(data.users) if data.has_users else 0, preparing.cell_meters, raw.reading.timezone)
    auditor = Auditor(data, Attacker(linker, detector.method(), context), preparing, settings)
    try:
        audited = auditor.audit(published, functools.partial(raw.read_for_noise, data.users), steps)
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
    results: dict[str, Any] = {**about, "attacker": described, "read": read, **audited.findings}
    if of_release:
        results["release"] = (results["release"] or {"exposed": None}) | of_release
    tables.write_tables([audited.risk_by_user], raw.folder / "user_risk.csv")
    with storage.write_whole(raw.folder / "report.html") as file:
        file.write(audit_page.render(results).encode())
    return results


def _judged_files(release: Source | None, key: Source | None, options: Options) -> ReleaseInput | None:
    files = options.pick(JudgedFiles)
    release = files.release if release is None else release
    if release is not None:
        return ReleaseInput.of(release, files.key if key is None else key, options.pick(ReadSettings))
    if key is not None or "key" in options.named:
        raise InputError("--key would be ignored: it belongs to a --release. Give that too.")
    return None


def audit(
    data: Source | None,
    workdir: Folder,
    *,
    release: Source | None = None,
    key: Source | None = None,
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
        release: A file or table that was made from the data for publishing, by any tool, to be judged.
        key: Its `trajectory`, `original_user` and `original_trajectory`. Unset: found by matching.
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
    options = Options.of(settings | own | {"cell_meters": cell_meters, "timezone": timezone}, preset)
    options.only(*DATA_GROUPS, AuditSettings, JudgedFiles)
    judged = _judged_files(release, key, options)
    options = options.with_defaults({"protections": judged is None})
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
    asked |= judged.fingerprints() if judged else {"release": None, "key": None}

    hosts.start(MachineSettings())
    folder = storage.locate(workdir)
    with silenced(quiet), locked(folder):
        steps = Steps(folder / "audit_steps", [asked, code_version(), choice.code(), detector.code()])
        if (folder / "audit.json").exists():
            results = _finished_audit(folder, asked, unused)
        else:
            raw = RawInput(source, reading, options.pick(DataSettings), folder)
            results = _new_audit(raw, judged, options, choice, detector, steps)
            # The settings stand apart, since a bounding box among them may be somebody's street.
            storage.write_json(
                folder / "audit_settings.json",
                {"format_version": AUDIT_VERSION, **asked, "invocation": invocation(wanted, choice.code())},
            )
            storage.write_json(folder / "audit.json", results)  # It comes last, and marks the audit as finished.
        steps.discard()
        summaries.of_audit(results)
        say(f"The report is {folder / 'report.html'}")
    return results
