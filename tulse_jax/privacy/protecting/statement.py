"""What `protect` says that it did, so that nobody takes a release for safer than it is."""

from collections.abc import Sequence

import numpy as np

from tulse_jax.core import ragged
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.privacy.protecting import counts, mechanisms
from tulse_jax.privacy.protecting.chain import Chain
from tulse_jax.privacy.protecting.layouts import COUNT_COLUMNS
from tulse_jax.privacy.protecting.raw import Raw
from tulse_jax.privacy.protecting.records import Surroundings
from tulse_jax.privacy.settings import DELTA, Protection, ReleaseSettings
from tulse_jax.privacy.zones import Cells, Polygons

CHANGED_BY = {"positions": {"cells", "noise", "rare_places"}, "times": {"times", "no_dates"}}
SEE_POSITIONS = ("cells", "rare_places", "trim", "min_people")


def _most_points(real: Trajectories, earlier: Sequence[Protection], has_users: bool) -> int:
    """That one person can have left after some steps."""
    lengths = np.minimum(real.lengths, 2) if any(step.mechanism == "ends" for step in earlier) else real.lengths
    most_trips = min((step.trips for step in earlier if step.trips), default=len(real))
    lengths = lengths * (ragged.rank_within(real.user, -lengths) < most_trips)
    return int((np.bincount(real.user - real.user.min(), lengths) if has_users else lengths).max())


def _budget(most: int, meters: float, has_users: bool) -> str:
    """In ASCII, which every terminal shows."""
    epsilon = 2 / meters
    holder = "person" if has_users else "trajectory"
    return (
        f"Each point has geo-indistinguishability with epsilon = {epsilon:.3g} per metre, and n points cost n times "
        f"that: {most * epsilon:.3g} per metre for the {holder} with the most, {most:,}."
    )


def _zone(step: Protection, around: Surroundings) -> str:
    match mechanisms.zones_of(step, around.polygons):
        case Cells(meters):
            return f"cell of {meters:g} m"
        case Polygons():
            return "polygon"
    return "distinct position"


def _counting(step: Protection, around: Surroundings) -> str:
    zone = _zone(step, around)
    what = f"trips from each {zone} to each other" if step.mechanism == "flows" else f"visits to each {zone}"
    period = f", by periods of {step.hours:g} h in {around.timezone}" if step.hours else ""
    if step.epsilon:
        guarantee = f"epsilon = {step.epsilon:g} and delta = {step.delta or DELTA:g}"
        return f"{what}{period}, with differential privacy for a whole person at {guarantee}"
    averaged = f"; those that fewer than {step.average_below} share show their mean" if step.average_below else ""
    return f"{what}{period}, where at least {step.min_people} people share the row{averaged}"


def _done(step: Protection, around: Surroundings) -> str:
    to_center = f"moved to the centre of its {_zone(step, around)}"
    match step.mechanism:
        case "cells":
            return f"each point {to_center}"
        case "times":
            return f"each time rounded down to {step.hours:g} h, in {around.timezone}"
        case "noise":
            return f"each point moved at random, by {step.meters:g} m on average"
        case "rare_places":
            return f"places with fewer than {step.min_users} visitors dropped, and each other point {to_center}"
        case "dummies":
            chosen = ", chosen to fool the detector" if around.filter_detector else ""
            return f"{step.k} added to each trajectory, by {step.generator}{chosen}"
        case "ends":
            return "only the first and the last point of each trip kept"
        case "trim":
            return f"about {step.meters:g} m cut from both ends of each track"
        case "no_dates":
            return f"only the kind of day and the hour kept, in {around.timezone}"
        case "cap":
            return f"at most {step.trips} trips of each person kept, at random"
        case "min_people":
            return f"records dropped that fewer than {step.k} people share in every published value"
        case "flows" | "visits":
            return _counting(step, around)
    return "identifiers replaced, and nothing else"


def steps_in_words(chain: Chain, around: Surroundings) -> list[str]:
    return [f"{step.mechanism}: {_done(step, around)}." for step in chain.steps]


def _of_noise(chain: Chain, raw: Raw) -> str:
    first = chain.names.index("noise")
    for name in set(SEE_POSITIONS).intersection(chain.names[:first]):
        return f"The noise carries no guarantee, since {name} saw the true positions before it."
    most = max(_most_points(real, chain.steps[:first], raw.has_users) for real in raw.real())
    return _budget(most, chain.steps[first].meters or 0, raw.has_users)


def of_records(
    points: int, trajectories: int, chain: Chain, settings: ReleaseSettings, around: Surroundings, raw: Raw
) -> str:
    """Of a release with so many real points and trajectories."""
    lines = [f"Applied {line}" for line in steps_in_words(chain, around)]
    if "noise" in chain.names:
        lines.append(_of_noise(chain, raw))
    if removed := raw.points - points:
        lines.append(
            f"Removed {removed:,} of {raw.points:,} points, and {raw.trajectories - trajectories:,} whole trajectories."
        )
    if settings.seed is not None:
        lines.append("Whoever learns or guesses --seed can undo all that was drawn at random.")
    values = " and ".join(name for name, steps in CHANGED_BY.items() if steps.isdisjoint(chain.names))
    exact = [f"the {values} of every real trajectory" if values and "dummies" in chain.names else values]
    exact += [f"the column {name}" for name in raw.extra_values]
    grouping = ", and which trajectories are one person's" if settings.pseudonyms else ""
    exact.append(f"which points make up a trajectory, and their order{grouping}")
    if raw.extra_values:
        lines.append("A kept column is not protected: a station's name gives its place away, and a code its person.")
    return "\n".join([*lines, f"Stays exact: {'; '.join(filter(None, exact))}."])


def of_counts(total: int, chain: Chain, around: Surroundings, raw: Raw) -> str:
    last = chain.steps[-1]
    unit = COUNT_COLUMNS[str(last.mechanism)]
    lines = [f"Applied {line}" for line in steps_in_words(chain, around)]
    if last.epsilon:
        lines.append(
            "Nothing stays exact. Each person weighs alike, zones with few people are missing, and the rest is scaled "
            "to a rough estimate of its own total."
        )
        lines.append("Each run draws new noise, and each table that you share spends epsilon again.")
    else:
        shape = counts.shape_of(chain, around)
        events = sum(len(shape.events(real)[1]) for real in raw.real())
        lines.append(f"The rows hold {total / events:.1%} of the {events:,} {unit}.")
        exact = ["the larger counts" if last.average_below else "the counts"]
        exact += [f"the column {name}" for name in raw.extra_values]
        lines.append(
            f"Stays exact: {'; '.join(exact)}. Whoever knows everybody else's trips, or holds a second table that "
            "overlaps this one, can subtract them."
        )
    return "\n".join(lines)
