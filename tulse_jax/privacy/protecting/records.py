"""A chain, applied to trajectories: to all at once, or to one piece after another."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from jaxtyping import Integer

from tulse_jax.core import ragged
from tulse_jax.core.errors import TooLittleData
from tulse_jax.core.piles import Piles, Room
from tulse_jax.data import grid
from tulse_jax.data.clock import Timeline
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.privacy.protecting import crowds, dummy_sets, mechanisms
from tulse_jax.privacy.protecting.chain import COMPARE_PEOPLE, Chain
from tulse_jax.privacy.settings import Protection
from tulse_jax.privacy.zones import Polygons

DUMMIED_PIECES = 5
"""A pile of trajectories with all their dummies has as many points as this many pieces."""
_MENDS = {
    "noise": "Widen --bounding_box",
    "cells": "Check that --zones covers the data",
    "rare_places": "Lower min_users, or take larger zones",
    "trim": "It needs tracks with points between their ends, and longer than its meters",
    "min_people": "Coarsen more before it, as with ends,cells:meters=5000,no_dates, or lower its k",
}


@dataclasses.dataclass(frozen=True)
class Surroundings:
    """What the steps need besides their own settings."""

    timezone: str = "UTC"
    polygons: Polygons | None = None
    box_degrees: tuple[float, float, float, float] | None = None
    """Noise applies it to the noisy points."""
    filter_detector: dummy_sets.DummyScorer | None = None
    timeline: Timeline = Timeline.DATES


class Protected(NamedTuple):
    records: Trajectories
    """None is empty."""
    source: Integer[np.ndarray, " records"]
    version: Integer[np.ndarray, " records"]
    """Zero for a real record, and then 1, 2, ... for its dummies."""

    @classmethod
    def of(cls, real: Trajectories, first_source: int = 0) -> Protected:
        return cls(real, first_source + np.arange(len(real)), np.zeros(len(real), int))

    def take(self, rows: np.ndarray) -> Protected:
        return Protected(self.records.take(rows), self.source[rows], self.version[rows])

    def changed_to(self, records: Trajectories) -> Protected:
        """Without those that are now empty."""
        is_left = records.lengths > 0
        left = dataclasses.replace(records, user=records.user[is_left], lengths=records.lengths[is_left])
        return Protected(left, self.source[is_left], self.version[is_left])

    def to_table(self) -> pa.Table:
        numbers = {"user": self.records.user, "source": self.source, "version": self.version}
        return pa.table(numbers | self.records.point_lists())

    @classmethod
    def from_table(cls, table: pa.Table) -> Protected:
        user, source, version = (table[name].to_numpy() for name in ("user", "source", "version"))
        return cls(dataclasses.replace(Trajectories.from_table(table), user=user), source, version)


def _changed(
    pieces: Iterable[Protected], step: Protection, random: np.random.Generator, around: Surroundings
) -> Iterator[Protected]:
    for piece in pieces:
        records = mechanisms.protect(piece.records, step, random, around.timezone, around.polygons)
        if step.mechanism == "noise" and around.box_degrees:
            records = records.only_points(grid.is_in_box(records.latitude, records.longitude, around.box_degrees))
        yield piece.changed_to(records)


def _only_shared(
    pieces: Iterable[Protected], step: Protection, around: Surroundings, room: Room
) -> Iterator[Protected]:
    pieces = room.kept(pieces)
    shared = crowds.shared_by_enough((piece.records for piece in pieces), step, around.polygons, room)
    for piece, keys in zip(pieces, shared, strict=True):
        yield piece.changed_to(crowds.only_shared(piece.records, keys, step, around.polygons))


def _samples(pieces: Iterable[Protected], growth: float, random: np.random.Generator, room: Room) -> Piles:
    """Even, random samples of all the trajectories, each small enough to grow so many times.

    They are dealt round the piles, and each turn starts at a random one.
    """
    pieces = room.kept(pieces)
    trajectories, points = np.sum([(len(piece.records), len(piece.records.cell)) for piece in pieces], 0).tolist()
    piles = Piles(room, min(trajectories, room.holding(round(points * growth)).pieces))
    salt = int(random.integers(2**63))
    dealt = 0
    for piece in pieces:
        turn, place = np.divmod(dealt + np.arange(len(piece.records)), piles.count)
        piles.deal(piece.to_table(), (place + ragged.mix(salt, turn) % piles.count) % piles.count)
        dealt += len(piece.records)
    return piles


def _with_dummies(
    pieces: Iterable[Protected], step: Protection, random: np.random.Generator, around: Surroundings, room: Room
) -> Iterator[Protected]:
    """Dummies borrow from other tracks. If those were of one piece, the release would show who is in it."""
    growth = (dummy_sets.candidates(step, around.filter_detector) + 1) / DUMMIED_PIECES
    samples = _samples(pieces, growth, random, room)
    for real, source, _ in map(Protected.from_table, samples.drained()):
        try:
            sets = dummy_sets.with_dummies(real, step, real, random, around.filter_detector)
        except TooLittleData as error:
            if samples.count == 1:
                raise
            raise TooLittleData(
                f"{error} That is in one of {samples.count:,} samples of the data. Raise --memory_limit_mb for fewer."
            ) from error
        row, version = np.divmod(np.arange(len(sets)), len(sets) // len(real))
        yield Protected(sets, source[row], version)


def _after(
    pieces: Iterable[Protected], step: Protection, random: np.random.Generator, around: Surroundings, room: Room
) -> Iterator[Protected]:
    if step.mechanism == "dummies":
        pieces = _with_dummies(pieces, step, random, around, room)
    elif step.mechanism in COMPARE_PEOPLE:
        pieces = _only_shared(pieces, step, around, room)
    else:
        pieces = _changed(pieces, step, random, around)
    left = (piece for piece in pieces if len(piece.records))
    if (first := next(left, None)) is None:
        raise TooLittleData(f"{step.mechanism} leaves no point to publish. {_MENDS[str(step.mechanism)]}.")
    yield first
    yield from left


def _refuse_made_up_times(chain: Chain, timeline: Timeline) -> None:
    """No release may show a date, a kind of day or an hour that the input lacks."""
    has_periods = bool(chain.counting and chain.counting.hours)
    needs_dates = has_periods and "no_dates" not in chain.names
    needs_weekdays = "no_dates" in chain.names and timeline is not Timeline.WEEKDAYS
    needs_hours = "times" in chain.names and timeline is Timeline.ORDER
    if timeline is not Timeline.DATES and (needs_dates or needs_weekdays or needs_hours):
        raise TooLittleData(f"{chain} needs more than the input says of time, which is {timeline.value}.")


def applied_in_pieces(
    pieces: Iterable[Protected], chain: Chain, random: np.random.Generator, around: Surroundings, room: Room
) -> Iterable[Protected]:
    """All its steps but one that counts. A piece holds whole people, until dummies are added."""
    _refuse_made_up_times(chain, around.timeline)
    steps = chain.steps[:-1] if chain.counting else chain.steps
    for step, own_random in zip(steps, random.spawn(len(steps)), strict=True):
        pieces = _after(pieces, step, own_random, around, room)
    return pieces


def applied(real: Trajectories, chain: Chain, random: np.random.Generator, around: Surroundings) -> Protected:
    [protected] = applied_in_pieces([Protected.of(real)], chain, random, around, Room())
    return protected
