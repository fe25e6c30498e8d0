"""What an audit finds, under the keys of `audit.json`. Shares are fractions."""

from typing import Any, NotRequired, TypedDict

ATTACKERS = ("receipt", "acquaintance", "other_trips", "past", "stranger", "membership")


class Rate(TypedDict):
    share: float
    interval: list[float]
    control: float
    """The share, had the names been dealt at random."""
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


class PastResult(TypedDict):
    pooled: float
    single: float
    pooled_rate: Rate
    single_rate: Rate


class AttackerResult(TypedDict):
    share: float
    """Of people, `won` less `control`. The interval is of this."""
    interval: list[float]
    won: float
    control: float
    people: int
    method: str
    """The one that did best on the attacker's own known data."""


class Exposed(TypedDict):
    """The largest share of people that one attacker wins, beyond its control."""

    share: float
    interval: list[float]
    attacker: str


class Learned(TypedDict):
    """Of the protection, from trips in both forms."""

    zones: bool
    noise_meters: float
    seconds_moved: float
    jitter_seconds: float
    tried_every_shift: bool
    """False where times were shifted by many amounts, and the release is too large to search whole."""


class Usefulness(TypedDict):
    """At the holder's zones and periods. The middle four are overlaps. None where the raw data has no flows."""

    score: float
    flows: float | None
    places: float
    hours: float
    lengths: float | None
    busiest_order: float
    trips_kept: float


class Judged(TypedDict):
    """What a release gives away, and what it is good for."""

    exposed: Exposed
    attackers: dict[str, AttackerResult]
    usefulness: Usefulness
    flows: NotRequired[list[list[float]]]
    """Its busiest: two latitudes and longitudes, and the trips. Only one that passes keeps them."""


class TableResult(Judged):
    knowing_all_others: AttackerResult
    """Membership, for one who can subtract everybody else. `exposed` leaves it out."""
    rows: int
    is_exact: bool


class ReleaseResult(Judged):
    """Of records. The linking figures are None where the data is too small."""

    pooled: Rate | None
    """Under the release's pseudonyms, or else had each person one. So is the top place."""
    single: Rate | None
    past_only: PastResult | None
    top_place_error_meters: float | None
    track_error_meters: float
    """What is left of `meters_moved` after a rolling mean."""
    meters_moved: float
    map_change: float
    points_removed: float
    trips_removed: float
    learned: Learned


class TrialResult(ReleaseResult):
    name: str
    mechanism: str
    settings: dict[str, Any]
    dummies: NotRequired[DummyResult]


class KeyResult(TypedDict):
    """How each record's origin is known."""

    given: bool
    known_share: float
    """Of the records, those whose person is known."""
    unknown_records: int
    people: int
    """Who are known to be in the release."""
    wrong_share: float | None
    """Of a recovered key's matches, as estimated."""
    agreement: float | None
    """Of the records that can be matched, those whose person a given key confirms."""
    kept_identifiers: list[str]
    """Of `user` and `trajectory`, those that the release has from the raw data unchanged."""


class Recommendation(TypedDict):
    mechanism: str | None
    """What to give `protect`."""
    reason: str
    """found, too_few_people, nothing_qualifies, no_users, no_coordinates or not_tried."""
    max_risk: float
    least_people: int
    """With fewer, no interval can end within `max_risk`."""
    confirmed: dict[str, Any] | None
    """Its `Judged` on a fresh draw."""
    private_mechanism: str | None
    """The most useful that qualifies and has differential privacy."""


class Findings(TypedDict):
    """An attack is None where the data is too small for it."""

    chosen: dict[str, Any]
    sample: dict[str, int] | None
    """How many `people` were tested on records, and how many `for_counts`. None where everybody was."""
    unicity: dict[str, float]
    same_period: AttackResult | None
    past_only: AttackResult | None
    protections: list[TrialResult]
    candidates: list[dict[str, Any]]
    """Further chains: a `Judged` and its `mechanism`, or that and why it was `refused`."""
    recommendation: Recommendation
    release: dict[str, Any] | None
    """Of a file that was given: a `ReleaseResult` if it could be judged, its `KeyResult`, and its size. Its
    `verdict` is within_limit, over_limit, cannot_tell or not_judged, and `doubts` say what stands against a pass."""
