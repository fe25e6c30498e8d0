"""The most useful release whose exposure, at the top of its interval, is within the holder's limit."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tulse_jax.core import rates
from tulse_jax.privacy.protecting.chain import Chain
from tulse_jax.privacy.results import Recommendation
from tulse_jax.privacy.settings import AuditSettings

COARSER = (2.5, 5, 10)
"""Times the side of the holder's zones."""
GUARDS = (
    *(f"min_people={people}" for people in (10, 20, 50)),
    *(f"min_people={people}:average_below=50" for people in (10, 15, 20)),
    "epsilon=1",
)
HOURS_OF_DAY_PART = 3
LEAST_TRIPS_KEPT = 0.05
"""A table with next to nothing in it is always safe, and is no advice."""

Row = dict[str, Any]


def least_people(max_risk: float) -> int:
    """Among fewer, even an attack that wins nobody leaves an interval that reaches further."""
    return 2 if max_risk >= 1 else math.ceil(math.log(rates.TAIL) / math.log1p(-max_risk))


def named_chains(settings: AuditSettings) -> list[Chain]:
    texts = re.split(r"[;\s]+", re.sub(r"\s*([,:=])\s*", r"\1", settings.chains))
    return list(dict.fromkeys(Chain.parsed(text) for text in texts if text))


def _in_periods(step: str, hours: float | None) -> str:
    if hours is None:
        return step
    return f"{'no_dates,' * (hours < 24)}{step}:hours={hours}"


def _usual_chains(settings: AuditSettings) -> Iterator[str]:
    own = "" if settings.zones else f":meters={settings.zone_meters}"
    period_hours = settings.period_hours
    for size in (own, *(f":meters={factor * settings.zone_meters}" for factor in COARSER)):
        for hours in dict.fromkeys((period_hours, None)):
            yield from (_in_periods(f"flows{size}:{guard}", hours) for guard in GUARDS)
        yield _in_periods(f"flows{size}:{GUARDS[0]}", period_hours or HOURS_OF_DAY_PART)
        yield from (_in_periods(f"visits{size}:{guard}", period_hours) for guard in (GUARDS[0], GUARDS[-1]))
    yield f"ends,cells{own},no_dates,min_people:k=10"


def usual_chains(settings: AuditSettings) -> list[Chain]:
    """Flows and visits at the holder's zones and at coarser ones, and trips that ten people share."""
    return list(dict.fromkeys(map(Chain.parsed, _usual_chains(settings))))


def qualifies(row: Row, max_risk: float) -> bool:
    return bool(row.get("exposed")) and row["exposed"]["interval"][1] <= max_risk


def none(reason: str, max_risk: float) -> Recommendation:
    return Recommendation(
        mechanism=None,
        reason=reason,
        max_risk=max_risk,
        least_people=least_people(max_risk),
        confirmed=None,
        private_mechanism=None,
    )


def chosen(rows: Sequence[Row], max_risk: float, draw_again: Callable[[str], Row]) -> Recommendation:
    """The best of many may have passed by luck, so it must pass a second time."""
    passing = [row for row in rows if qualifies(row, max_risk) and row["usefulness"]["trips_kept"] >= LEAST_TRIPS_KEPT]
    ranked = [row["mechanism"] for row in sorted(passing, key=lambda row: -row["usefulness"]["score"])]
    for mechanism in ranked:
        if qualifies(again := draw_again(mechanism), max_risk):
            private = next((each for each in ranked if "epsilon=" in each), None)
            found = none("found", max_risk)
            found.update({"mechanism": mechanism, "confirmed": again, "private_mechanism": private})
            return found
    return none("nothing_qualifies", max_risk)
