"""Point a trained detector at GPS tracks."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
from scipy import special

from tulse_jax.core import ragged
from tulse_jax.core.console import say
from tulse_jax.data import clock
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.dummies import sections
from tulse_jax.dummies.detector import FittedDetector
from tulse_jax.dummies.sections import TRACK_SECTIONS
from tulse_jax.dummies.settings import DetectSettings
from tulse_jax.dummies.thresholds import Thresholds
lazy from tulse_jax.data.load import Loaded

SCHEMA = pa.schema(
    {
        "pseudonym": pa.string(),
        "trajectory": pa.string(),
        "start": clock.UTC_TIMESTAMP,
        "sections": pa.int64(),
        "dummy_probability": pa.float64(),
        "is_dummy": pa.bool_(),
    }
)


def score_trajectories(
    detector: FittedDetector, trajectories: Trajectories, max_gap_seconds: float
) -> tuple[np.ndarray, np.ndarray]:
    """The number of sections that could be scored in each, and its score, or NaN where there are none."""
    runs = sections.resample(trajectories, max_gap_seconds, detector.reads_recorded_points)
    run, points = sections.cut_sections(runs.lengths)
    moving = sections.moves(sections.segments_of(runs.degrees[points]))
    points = points[moving]
    trajectory_index = runs.trajectory[run[moving]]
    counts = np.bincount(trajectory_index, minlength=len(trajectories))
    scores = np.full(len(trajectories), np.nan)
    if len(trajectory_index):
        place = ragged.positions(counts) % TRACK_SECTIONS
        window = np.cumsum(place == 0) - 1
        windows = np.zeros((window[-1] + 1, TRACK_SECTIONS, sections.SECTION_POINTS, 3))  # Zeros do not move.
        windows[window, place] = sections.with_timing(
            runs.degrees[points], runs.brackets[points], detector.reads_recorded_points
        )
        of_window = np.cumsum(ragged.changes(trajectory_index[place == 0])) - 1
        scores[counts > 0] = detector.trajectory_scores(detector.score(windows), of_window)
    return counts, scores


def dummy_scorer(detector: FittedDetector, max_gap_seconds: float) -> Callable[[Trajectories], np.ndarray]:
    return lambda trajectories: score_trajectories(detector, trajectories, max_gap_seconds)[1]


def detect(
    detector: FittedDetector, thresholds: Thresholds, source: Loaded, settings: DetectSettings
) -> Iterator[pa.Table]:
    unused = [] if "user" in source.points.columns else ["pseudonym"]
    emptied = source.points.emptied().rename_columns(["pseudonym", "trajectory"])
    total = len(emptied)
    scored = 0
    flagged = 0
    likelier_dummies = 0
    for found in source.partitions():
        trajectories = found.trajectories
        counts, scores = score_trajectories(detector, trajectories, settings.max_gap_seconds)
        verdict = scores > thresholds.for_tracks(counts, settings.false_alarm_rate)
        answers = (pa.array(column, mask=counts == 0) for column in (special.expit(scores), verdict))
        names = found.identifiers(np.arange(len(trajectories))).values()
        yield pa.table([*names, counts, *answers], schema=SCHEMA).drop_columns(unused)
        total += len(counts)
        scored += int((counts > 0).sum())
        flagged += int(verdict.sum())
        likelier_dummies += int(((counts > 0) & (scores > 0) & ~verdict).sum())
    emptied = emptied.append_column("sections", [np.zeros(len(emptied), np.int64)])
    yield pa.concat_tables([SCHEMA.empty_table(), emptied], promote_options="default").drop_columns(unused)
    say(f"Flagged as dummies: {flagged:,} of {scored:,} scored trajectories.")
    if scored < total:
        say(
            f"Not scored: {total - scored:,}. A score needs {sections.SECTION_SECONDS} s of movement with no gap "
            f"of over --max_gap_seconds={settings.max_gap_seconds:g}."
        )
    if likelier_dummies:
        say(
            f"With a dummy_probability over 0.5, but not flagged: {likelier_dummies:,}. "
            f"The threshold is set for --false_alarm_rate={settings.false_alarm_rate}; a higher rate flags more."
        )
