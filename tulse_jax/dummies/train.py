"""Train a detector, set its thresholds on validation users, and measure it once on test users."""

from typing import Any

import numpy as np

from tulse_jax.api.run import Run, title
from tulse_jax.core.console import say
from tulse_jax.core.rates import auroc
from tulse_jax.data.shards import Dataset
from tulse_jax.dummies import evaluation, tracks
from tulse_jax.dummies.cnn import PaperDetector, total_softmax
from tulse_jax.dummies.detector import Detector, detector_class
from tulse_jax.dummies.generators import Crowd
from tulse_jax.dummies.settings import GENERATORS, SETTINGS_OF_DETECTORS, DetectorSettings
from tulse_jax.dummies.tracks import Tracks
from tulse_jax.training import hosts
from tulse_jax.training.settings import TrainSettings

WATCHED_TRACKS = 4000
SWEPT_W = np.linspace(0, 1, 11)


def train(
    model: str, dataset: Dataset, run: Run, training: TrainSettings, settings: DetectorSettings
) -> dict[str, Any]:
    detector = detector_class(model)(settings, training)
    if finished := run.begin(model, dataset, training, settings, SETTINGS_OF_DETECTORS[model]):
        return finished
    folder = run.folder / "sections"
    with hosts.led_by_one(lambda _: tracks.write_section_shards(dataset, folder, settings.max_gap_seconds)):
        learned, validation, test = (
            tracks.read_tracks(dataset, folder, part) for part in ("train", "validation", "test")
        )
    say(
        f"Tracks of {tracks.TRACK_POINTS} points: {len(learned):,} train, "
        f"{len(validation):,} validation, {len(test):,} test"
    )

    # The epoch is chosen on the kinds of dummy that the detector trains on, and on no others.
    watched = validation.take(slice(None, None, -(-len(validation) // WATCHED_TRACKS)))
    dummies = watched.windows(
        watched.rewritten(detector.training_dummies(watched, _crowd(validation), np.random.default_rng(0))[0])
    )
    pair = dummies, watched.windows()
    progress = detector.fit(
        learned, lambda: auroc(*(evaluation.scored(detector.score(each).section) for each in pair)), run.checkpoints
    )

    results: dict[str, Any] = {"model": model, "users": len(dataset.users), "roc_rates": evaluation.ROC_RATES.tolist()}
    if isinstance(detector, PaperDetector):
        results["w_sweep"] = _sweep(detector, *pair)
        detector.arrays["w"] = np.array(max(results["w_sweep"], key=lambda row: row["f1"])["w"])
        results["w"] = float(detector.arrays["w"])
    detector.arrays["quantiles"] = evaluation.real_quantiles(detector.score(validation.windows()), validation.user)
    results |= {
        "validation": _measure(detector, watched, _crowd(validation)),
        "test": _measure(detector, test, _crowd(test)),
    }
    if hosts.is_leader():
        from tulse_jax.dummies import pictures

        run.save_arrays(detector.arrays)
        pictures.save_all(results, run.folder, title(model, dataset))
    return run.finish(results, dataset, training, progress)


def _crowd(real: Tracks) -> Crowd:
    return Crowd.of_tracks(real.degrees, real.user)


def _sweep(detector: Detector, dummies: np.ndarray, real: np.ndarray) -> list[dict[str, float]]:
    """The paper's sweep, at even odds, on validation users."""
    logits = [outputs[moving] for outputs, moving in map(detector.outputs, (real, dummies))]
    return [
        {"w": round(w, 1), **evaluation.confusion(total_softmax(logits[0], w), total_softmax(logits[1], w), 0)}
        for w in SWEPT_W.tolist()
    ]


def _measure(detector: Detector, real: Tracks, crowd: Crowd) -> dict[str, Any]:
    section = evaluation.thresholds(detector.arrays["quantiles"], detector.section_false_alarms)[0]
    track = evaluation.thresholds(detector.arrays["quantiles"], evaluation.TRACK_FALSE_ALARMS)[1:]
    of_real = detector.score(real.windows())
    result = {
        "tracks": len(real),
        "users": len(np.unique(real.user)),
        "false_alarms": evaluation.flagged(of_real, section, track),
        "control": evaluation.flagged(detector.score(real.windows(real.rewritten(real.degrees))), section, track),
    }
    by_generator = {}
    for name in GENERATORS:
        if name != "replay" or len(np.unique(crowd.user)) > 1:
            found = detector.score(evaluation.as_received(name, real, crowd))
            by_generator[name] = {
                **evaluation.flagged(found, section, track),
                **evaluation.separation(of_real, found),
                "confusion": evaluation.confusion(of_real.section, found.section, section),
                "privacy": evaluation.privacy(name, real, crowd),
            }
    return result | {"generators": by_generator}


def load_detector(run: Run, dataset: Dataset) -> Detector:
    settings = run.settings_for(dataset)
    return detector_class(settings["model"])(
        DetectorSettings.pick(settings), TrainSettings.pick(settings), run.load_arrays()
    )


def report(results: dict[str, Any]) -> None:
    test, data = results["test"], " of simulated data" if results["simulated"] else ""

    def line(label: str, *values: float | None) -> None:
        say(f"  {label:16}" + "".join(" " * 10 if v is None else f"{100 * v:10.1f}" for v in values))

    say(f"\n{results['model']} on {test['tracks']:,} tracks{data}, from {test['users']} unseen users, in %")
    say(
        " " * 18
        + "".join(f"{h:>10}" for h in ("flagged", "of 5", "AUC", "of 5", "accuracy", "precision", "recall", "F1"))
    )
    for label, name in (("real", "false_alarms"), ("real, rewritten", "control")):
        line(label, test[name]["sections"], test[name]["by_sections"][-1])
    for name, found in test["generators"].items():
        paper = (found["confusion"][key] for key in ("accuracy", "precision", "recall", "f1"))
        line(
            name,
            found["sections"],
            found["by_sections"][-1],
            found.get("auc_sections"),
            found.get("auc_tracks"),
            *paper,
        )
    say('  Columns are for single sections; "of 5" is for five together.')
