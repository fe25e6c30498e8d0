"""Resampling, sections, and the paper's two views of a section. Positions are [..., (latitude, longitude)]."""

import dataclasses

import numpy as np
from jaxtyping import Complex, Float

from tulse_jax.core import ragged
from tulse_jax.core.errors import InputError
from tulse_jax.data import grid
from tulse_jax.data.clock import SECOND_US
from tulse_jax.data.trajectories import Trajectories

STEP_SECONDS = 5
SECTION_POINTS = 8
SECTION_SECONDS = (SECTION_POINTS - 1) * STEP_SECONDS
TRACK_SECTIONS = 5
TRACK_POINTS = TRACK_SECTIONS * SECTION_POINTS
CLOCK_JITTER_SECONDS = 0.5
LEAST_STEPS = 1e-4
STILL_METERS = 5.0
"""A section with a shorter path does not move, and is not scored."""


@dataclasses.dataclass(frozen=True)
class Resampled:
    """Runs of points at even steps, end to end. A trajectory has a run between each two gaps."""

    trajectory: np.ndarray
    lengths: np.ndarray
    degrees: np.ndarray
    brackets: np.ndarray
    """[points, 2]: how many steps before and after each point lie the recorded ones that it comes from."""


def _phases(elapsed_us: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The number of points in each resampled run, and the whole seconds by which each point is put off.

    A logger's clock slips. Each stretch of five sections takes the phase that meets most recorded points,
    because interpolating smooths away what a detector looks for.
    """
    seconds = elapsed_us // SECOND_US
    recorded = ragged.run_lengths(starts)
    duration = seconds[np.roll(starts, -1)]
    stretches = np.maximum(1, duration // (TRACK_POINTS * STEP_SECONDS))
    firsts = ragged.offsets_of(stretches)

    def stretch(steps: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return np.minimum(np.repeat(firsts[:-1], counts) + steps // TRACK_POINTS, np.repeat(firsts[1:] - 1, counts))

    votes = stretch(seconds // STEP_SECONDS, recorded) * STEP_SECONDS + seconds % STEP_SECONDS
    phase = np.bincount(votes, minlength=firsts[-1] * STEP_SECONDS).reshape(-1, STEP_SECONDS).argmax(1)
    lengths = (duration - phase[firsts[1:] - 1]) // STEP_SECONDS + 1
    return lengths, phase[stretch(ragged.positions(lengths), lengths)] * SECOND_US


def resample(trajectories: Trajectories, max_gap_seconds: float, is_recorded: bool = False) -> Resampled:
    """With `is_recorded`, each step takes the nearest recorded point, and nothing is interpolated."""
    if not trajectories.has_coordinates:
        raise InputError("A detector needs coordinates, and this input has place identifiers.")
    step_us = STEP_SECONDS * SECOND_US
    # Of points with one timestamp, which came first is unknown, so one stands for all.
    points = np.flatnonzero(ragged.changes(trajectories.trajectory_index, trajectories.time_us))
    time_us = trajectories.time_us[points]
    trajectory_index = trajectories.trajectory_index[points]
    starts = ragged.changes(trajectory_index)
    starts[1:] |= np.diff(time_us) > (max_gap_seconds + CLOCK_JITTER_SECONDS) * SECOND_US
    elapsed_us = time_us - ragged.first_of_run(time_us, starts)
    lengths, shift_us = _phases(elapsed_us, starts)
    # One axis for all runs, with a spare step between each two.
    origin_us = ragged.offsets_of(lengths + 1)[:-1] * step_us
    recorded = np.repeat(origin_us, ragged.run_lengths(starts)) + elapsed_us
    wanted = np.repeat(origin_us, lengths) + ragged.positions(lengths) * step_us + shift_us
    before = np.searchsorted(recorded, wanted, "right") - 1
    after = before + (recorded[before] < wanted)
    brackets = np.stack([wanted - recorded[before], recorded[after] - wanted], -1) / step_us
    degrees = np.stack([trajectories.latitude[points], trajectories.longitude[points]], -1)
    if is_recorded:
        positions = degrees[np.where(delays(brackets) > 0, after, before)]
    else:
        positions = between(degrees[before], degrees[after], brackets)
    return Resampled(trajectory_index[starts], lengths, positions, brackets)


def delays(brackets: Float[np.ndarray, "*points 2"]) -> Float[np.ndarray, "*points"]:
    """By how many steps the nearest recorded point comes after each step. Of two as near, the earlier counts."""
    return np.where(brackets[..., 1] < brackets[..., 0], brackets[..., 1], -brackets[..., 0])


def steps_taken(delay: Float[np.ndarray, "*runs points"]) -> Float[np.ndarray, "*runs points-1"]:
    """From each recorded point to the next. It is zero where a slow logger gives two steps the same one."""
    steps = 1 + np.diff(delay)
    return np.where(steps > LEAST_STEPS, steps, 0)


def between(before: np.ndarray, after: np.ndarray, brackets: np.ndarray) -> np.ndarray:
    change = after - before
    change[..., 1] -= 360 * np.rint(change[..., 1] / 360)
    return before + change * (brackets[..., :1] / np.maximum(brackets[..., :1] + brackets[..., 1:], 1e-9))


def with_timing(degrees: np.ndarray, brackets: np.ndarray, is_recorded: bool) -> np.ndarray:
    """Adds a third number to each point: a recorded one's delay, or else a blur that grows with the interpolation."""
    timing = delays(brackets) if is_recorded else np.sqrt(brackets.prod(-1))
    return np.concatenate([degrees, timing[..., None]], -1)


def cut_sections(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The run and the points of each section. A remainder of half a section or more takes the last points."""
    counts = np.where(lengths < SECTION_POINTS, 0, (lengths + SECTION_POINTS // 2) // SECTION_POINTS)
    run = np.repeat(np.arange(len(lengths)), counts)
    first = np.minimum(ragged.positions(counts) * SECTION_POINTS, lengths[run] - SECTION_POINTS)
    return run, (ragged.offsets_of(lengths)[run] + first)[:, None] + np.arange(SECTION_POINTS)


def segments_of(degrees: Float[np.ndarray, "*sections points _"]) -> Complex[np.ndarray, "*sections points-1"]:
    """East + i north, in metres."""
    meters = np.diff(grid.local_meters(degrees, degrees[..., :1, :]), axis=-2)
    return meters.astype(np.float32).view(np.complex64)[..., 0]


def moves(segments: np.ndarray) -> np.ndarray:
    return np.abs(segments).sum(-1) >= STILL_METERS


def _path_length(segments: np.ndarray) -> np.ndarray:
    return np.maximum(np.abs(segments).sum(-1, keepdims=True), 1e-9)


def held(segments: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """One that is not known keeps the one before it, or else takes the first there is."""
    latest = np.maximum.accumulate(np.arange(segments.shape[-1]) * is_known, -1)
    return np.take_along_axis(segments, np.maximum(latest, is_known.argmax(-1)[..., None]), -1)


def headings(segments: np.ndarray) -> np.ndarray:
    """Of unit length, also for a segment of no length."""
    chosen = held(segments, segments != 0)
    return chosen / np.maximum(np.abs(chosen), 1e-30)


def relative_trajectory(
    segments: Complex[np.ndarray, "*sections segments"],
) -> Float[np.ndarray, "*sections segments+1 2"]:
    """RT: from the origin, the first moving segment along x, over the section's length."""
    aligned = segments * headings(segments)[..., :1].conj() / _path_length(segments)
    points = np.cumsum(np.concatenate([np.zeros_like(aligned[..., :1]), aligned], -1), -1)
    return np.stack([points.real, points.imag], -1)


def feature_trajectory(
    segments: Complex[np.ndarray, "*sections segments"],
) -> Float[np.ndarray, "*sections segments 2"]:
    """FT: each segment's turn from the one before in radians, and its share of the length."""
    heading = headings(segments)
    turn = np.angle(heading * np.concatenate([heading[..., :1], heading[..., :-1]], -1).conj())
    return np.stack([turn, np.abs(segments) / _path_length(segments)], -1)
