"""A chain, applied to trajectories."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Integer

from tulse_jax.core.errors import TooLittleData
from tulse_jax.data import grid
from tulse_jax.data.clock import Timeline
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.privacy.protecting import dummy_sets, mechanisms
from tulse_jax.privacy.protecting.chain import Chain
from tulse_jax.privacy.settings import Protection
from tulse_jax.privacy.zones import Polygons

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
    def of(cls, real: Trajectories) -> "Protected":
        return cls(real, np.arange(len(real)), np.zeros(len(real), int))


def _after(before: Protected, step: Protection, random: np.random.Generator, around: Surroundings) -> Protected:
    real = before.records
    if step.mechanism == "dummies":
        sets = dummy_sets.with_dummies(real, step, real, random, around.filter_detector)
        row, version = np.divmod(np.arange(len(sets)), len(sets) // len(real))
        return Protected(sets, before.source[row], version)
    records = mechanisms.protect(real, step, random, around.timezone, around.polygons)
    if step.mechanism == "noise" and around.box_degrees:
        records = records.only_points(grid.is_in_box(records.latitude, records.longitude, around.box_degrees))
    is_left = records.lengths > 0
    records = dataclasses.replace(records, user=records.user[is_left], lengths=records.lengths[is_left])
    return Protected(records, before.source[is_left], before.version[is_left])


def _refuse_made_up_times(chain: Chain, timeline: Timeline) -> None:
    """No release may show a date, a kind of day or an hour that the input lacks."""
    has_periods = bool(chain.counting and chain.counting.hours)
    needs_dates = has_periods and "no_dates" not in chain.names
    needs_weekdays = "no_dates" in chain.names and timeline is not Timeline.WEEKDAYS
    needs_hours = "times" in chain.names and timeline is Timeline.ORDER
    if timeline is not Timeline.DATES and (needs_dates or needs_weekdays or needs_hours):
        raise TooLittleData(f"{chain} needs more than the input says of time, which is {timeline.value}.")


def applied(real: Trajectories, chain: Chain, random: np.random.Generator, around: Surroundings) -> Protected:
    """All its steps but one that counts."""
    _refuse_made_up_times(chain, around.timeline)
    protected = Protected.of(real)
    for step in chain.steps[:-1] if chain.counting else chain.steps:
        protected = _after(protected, step, random, around)
        if not len(protected.records):
            raise TooLittleData(f"{step.mechanism} leaves no point to publish. {_MENDS[str(step.mechanism)]}.")
    return protected
