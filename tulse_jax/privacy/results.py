"""What an audit finds, under the keys of `audit.json`. Shares are fractions."""

from typing import Any, NotRequired, TypedDict


class Rate(TypedDict):
    share: float
    interval: list[float]
    attempts: int
    median_trips: NotRequired[float]
    """For people: how many trips the attacker pooled for each."""


class Exposure(TypedDict):
    """How many people are linked 9 times in 10, among those with enough tested trips."""

    among: int
    observed: int
    allowing_for_luck: int


class RateBySize(TypedDict):
    size: str
    trips: int
    share: float


# `from`, the month in which the past-only attacker's knowledge ends, cannot be written in a class.
_Period = TypedDict("_Period", {"from": NotRequired[str]})


class AttackResult(_Period):
    people: int
    chance: float
    pooled: Rate
    """People identified from all their held-out trips together."""
    single: Rate
    """Trips linked one at a time."""
    exposed: Exposure
    hpl: list[float]
    hpl_equal_risk: list[float]
    by_length: NotRequired[list[RateBySize]]
    by_knowledge: NotRequired[list[RateBySize]]


class DummyResult(TypedDict):
    promised: int
    anonymity: float
    real_found: dict[str, float]
    """By each way of telling the real track from its dummies."""
    sampled: bool


class TrialResult(TypedDict):
    """What one protection leaves, and what it costs."""

    name: str
    settings: dict[str, Any]
    pooled: Rate
    single: Rate
    past_only: dict[str, float] | None
    top_place_error_meters: float | None
    meters_moved: float
    map_change: float
    points_removed: float
    dummies: NotRequired[DummyResult]


class Findings(TypedDict):
    """An attack is None where the data is too small for it."""

    chosen: dict[str, Any]
    unicity: dict[str, float]
    same_period: AttackResult | None
    past_only: AttackResult | None
    protections: list[TrialResult]
