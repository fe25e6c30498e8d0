"""The audit's findings in plain words, for the terminal and the page alike."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tulse_jax.privacy.judging.published import CROWD
from tulse_jax.privacy.protecting.chain import Chain
from tulse_jax.privacy.protecting.mechanisms import CELL_METERS
from tulse_jax.privacy.settings import Protection

LEAST_AGREEMENT = 0.8
MOSTLY_KNOWN = 0.95
LITTLE_USE = 0.2
TOO_CLOSE = "The limit lies inside that range. Testing more people narrows it, and a stronger protection lowers it."
FAKES = {"adtga": "rotated copies", "mn": "random walks", "replay": "other people's trips"}


class Attacker(NamedTuple):
    name: str
    knows: str
    wins: str


ATTACKERS = {
    "receipt": Attacker(
        "One receipt", "one trip of the person, exactly", "narrows the release to fewer than ten people"
    ),
    "acquaintance": Attacker(
        "An acquaintance", "two visits, to 200 m and 30 minutes", "narrows the release to fewer than ten people"
    ),
    "other_trips": Attacker("Other trips", "other trips from the same period", "puts the right name to a new trip"),
    "past": Attacker("Earlier trips", "earlier trips", "puts the right name to a later trip"),
    "stranger": Attacker("A stranger", "only the release", "finds the person's most visited place, to 200 m"),
    "membership": Attacker(
        "Who is in it", "the person's trips, and some other people's", "tells whether the person is in the release"
    ),
}


def percent(share: float) -> str:
    """Never rounds to all or to none unless that is so."""
    if 0 < share < 0.001:
        return "under 0.1%"
    if 0.99 < share < 1:
        return "over 99%"
    return f"{100 * share:.{int(share < 0.1)}f}".removesuffix(".0") + "%"


def _of_matching(key: Mapping[str, Any]) -> str:
    wrong = f" Of those matches, {percent(key['wrong_share'])} are likely to be wrong." * (key["wrong_share"] > 0)
    return f"With no key, we traced {percent(key['known_share'])} of the records to a person by matching.{wrong}"


def _doubts_of_records(release: Mapping[str, Any], people: int, max_risk: float) -> Iterator[str]:
    key = release["key"]
    exposed = release["exposed"]
    spare_people = max(0, (max_risk - exposed["interval"][1]) * people)
    dropped = sum(release["read"]["dropped"].values())
    untested = key["unknown_records"] + dropped > spare_people  # Each may expose one more person.
    if key["unknown_records"] and untested:
        yield (
            f"{key['unknown_records']:,} records could not be traced to a person, so the true exposure may be "
            f"{'far ' * (key['known_share'] < MOSTLY_KNOWN)}higher."
        )
    if dropped and untested:
        reasons = ", ".join(release["read"]["dropped"])
        yield f"{dropped:,} points of the release could not be read ({reasons}), so they were not tested."
    if key["agreement"] is not None and key["agreement"] < LEAST_AGREEMENT:
        yield (
            f"The key looks wrong: it confirms only {percent(key['agreement'])} of the records that can be matched "
            "with the raw data. The figures follow the key, so mend it, or audit again without it."
        )
    if not release["learned"]["tried_every_shift"]:
        yield (
            "Its times were moved by different amounts, and it is too large to try every shift. The gaps between a "
            "person's points may give more people away. A lower --tested_people leaves more time for each."
        )
    for role in key["kept_identifiers"]:
        yield (
            f"Its column “{release['read']['columns'][role]}” holds the raw data's own identifiers, so whoever knows "
            "one finds its records. Replace them."
        )
    if key["people"] < CROWD or (exposed["share"] <= max_risk and exposed["share"] * people > key["people"] / 2):
        of_all = f" of the {people:,}" if key["people"] < people else ""
        yield f"It holds only {key['people']:,}{of_all} people, and may expose all of those."


def _doubts(results: Mapping[str, Any]) -> list[str]:
    """What stands against a pass, whatever the figure."""
    release = results["release"]
    read = release["read"]
    doubts = [f"Its column “{name}” was not tested, and may expose people." for name in read["unused_columns"]]
    if "key" in release:
        people = results["read"]["people"] or results["read"]["trips"]
        return [*_doubts_of_records(release, people, results["recommendation"]["max_risk"]), *doubts]
    if read["repeated_rows"]:
        doubts.append(
            f"{read['repeated_rows']:,} rows have the zones and the period of another. They were tested added up, "
            "and give more away apart."
        )
    return doubts


def outcome_of_release(results: Mapping[str, Any]) -> dict[str, Any]:
    """Its `verdict` and `doubts`, as `audit.json` holds them."""
    if (exposed := results["release"]["exposed"]) is None:
        return {"verdict": "not_judged", "doubts": []}
    low, high = exposed["interval"]
    max_risk = results["recommendation"]["max_risk"]
    doubts = _doubts(results)
    verdict = "over_limit" if low > max_risk else "cannot_tell" if high > max_risk or doubts else "within_limit"
    return {"verdict": verdict, "doubts": doubts}


class Verdict(NamedTuple):
    is_safe: bool
    """Within the holder's limit, against the attacks that were tried."""
    headline: str
    lines: Sequence[str] = ()
    cautions: Sequence[str] = ()


def distance(meters: float) -> str:
    return f"{meters / 1000:.3g} km" if meters >= 1000 else f"{meters:.0f} m"


def _period(hours: float) -> str:
    if hours % 24:
        return "hour" if hours == 1 else f"{hours:g} hours"
    return "day" if hours == 24 else f"{hours / 24:g} days"


def _of_counting(step: Protection, zones: str) -> str:
    what = f"counts of trips between {zones}" if step.mechanism == "flows" else f"counts of visits to {zones}"
    period = f" for each {_period(step.hours)}" if step.hours else ""
    if step.epsilon:
        return f"{what}{period}, with added noise (differential privacy, ε = {step.epsilon:g})"
    averaged = f", and counts of under {step.average_below} people are averaged" if step.average_below else ""
    return f"{what}{period}, where at least {step.min_people} people share a count{averaged}"


def _of_step(step: Protection, has_polygons: bool) -> str:
    length = distance(step.meters or CELL_METERS)
    zones = "your zones" if has_polygons and step.meters is None else f"zones of {length}"
    match step.mechanism:
        case "flows" | "visits":
            return _of_counting(step, zones if step.meters or has_polygons else "the places as they are")
        case "dummies":
            kind = FAKES.get(str(step.generator), str(step.generator))
            return f"{step.k} fake {'trip' if step.k == 1 else 'trips'} beside each real one ({kind})"
    return {
        "none": "only the names removed",
        "cells": f"places blurred to {zones}",
        "times": f"times rounded to {'the ' * (step.hours in (1, 24))}{_period(step.hours or 1)}",
        "noise": f"points moved at random by {length}",
        "rare_places": f"only {zones} that {step.min_users} people visit",
        "ends": "only where trips start and end",
        "trim": f"{length} cut from both ends",
        "no_dates": "no dates",
        "cap": f"at most {step.trips} trips a person",
        "min_people": f"only trips that {step.k} people share",
    }[str(step.mechanism)]


def of_chain(mechanism: str, has_polygons: bool) -> str:
    chain = Chain.parsed(mechanism)
    phrases = [_of_step(step, has_polygons) for step in chain.steps]
    return "; ".join([phrases[-1], *phrases[:-1]] if chain.counting else phrases)


def _exposure(exposed: Mapping[str, Any]) -> str:
    low, high = map(percent, exposed["interval"])
    return f"{percent(exposed['share'])} of people" + f" ({low} to {high}, allowing for chance)" * (low != high)


def _worth(usefulness: Mapping[str, Any]) -> str:
    unit = "places" if usefulness["flows"] is None else "flows"
    return (
        f"It keeps {percent(usefulness['trips_kept'])} of the trips. At the zones that you asked for, its map of "
        f"{unit} agrees {percent(usefulness[unit])} with the true one."
    )


def _of_subtracting(judged: Mapping[str, Any]) -> list[str]:
    if not judged.get("is_exact"):
        return []
    return [
        "Its counts have no noise. Somebody who knew everybody else's trips could subtract them, and so detect "
        f"{percent(judged['knowing_all_others']['share'])} of people. So could the reader of two tables that differ by "
        "one person. Only added noise stops that."
    ]


def _too_few(results: Mapping[str, Any]) -> str:
    advice = results["recommendation"]
    people = results["read"]["people"] or results["read"]["trips"]
    is_sample_short = results["sample"] and people >= advice["least_people"]
    shortage = "fewer were tested. Raise --tested_people" if is_sample_short else f"the data has {people:,}"
    return (
        f"It takes {advice['least_people']:,} people to show that a release exposes at most "
        f"{percent(advice['max_risk'])} of them, and {shortage}."
    )


def of_sample(results: Mapping[str, Any]) -> str:
    sample = results["sample"]
    has_counts = any("rows" in row for row in (results["release"] or {}, *results["candidates"]))
    counted = f" Tables of counts were tested on {sample['for_counts']:,}." * has_counts
    return f"A random {sample['people']:,} of the {results['read']['people']:,} people were tested.{counted}"


def _of_release(results: Mapping[str, Any]) -> Verdict:
    release = results["release"]
    if (exposed := release["exposed"]) is None:
        cause = (
            "None of its records could be traced to a raw trip. Give a --key that names trips of --input."
            if "key" in release
            else "Its counts do not match the raw data's. Give the --zones, --timezone and --input that made it."
        )
        return Verdict(False, "The release was not judged, and that does not make it safe.", [cause])
    advice = results["recommendation"]
    attacker = ATTACKERS[exposed["attacker"]]
    at_least = "at least " * (bool(release["doubts"]) and exposed["share"] < 1)
    lines = [
        f"It exposes {at_least}{_exposure(exposed)} to somebody who knows {attacker.knows}, and {attacker.wins}.",
        _worth(release["usefulness"]),
        *([_of_matching(release["key"])] if "key" in release and not release["key"]["given"] else []),
    ]
    cautions = list(release["doubts"])
    if "rows" in release and not release["is_exact"]:
        cautions.append(
            "Its counts differ from the raw data's own, which we took for noise or sampling. If it was made from other "
            "data, these figures do not hold."
        )
    limit = f"your limit of {percent(advice['max_risk'])}"
    if release["verdict"] == "over_limit":
        return Verdict(False, f"Do not publish this release: it exposes more people than {limit}.", lines, cautions)
    cautions += _of_subtracting(release)
    if release["verdict"] == "within_limit":
        return Verdict(True, f"This release is within {limit}, against the attacks that we tried.", lines, cautions)
    if exposed["interval"][1] > advice["max_risk"]:
        has_enough = release["attackers"]["receipt"]["people"] >= advice["least_people"]
        cautions.insert(0, TOO_CLOSE if has_enough else _too_few(results))
    return Verdict(False, f"We cannot tell whether this release is within {limit}.", lines, cautions)


def _of_recommendation(results: Mapping[str, Any]) -> Verdict:
    advice = results["recommendation"]
    limit = percent(advice["max_risk"])
    match advice["reason"]:
        case "too_few_people":
            return Verdict(False, "There are too few people to recommend a release.", [_too_few(results)])
        case "nothing_qualifies":
            mend = "Coarser zones (--zone_meters), fewer kept columns or more people may allow one."
            if results["sample"] and results["sample"]["people"] < advice["least_people"]:
                mend = _too_few(results)
            return Verdict(False, f"No release that we tried is sure to expose at most {limit} of people.", [mend])
        case "no_users":
            return Verdict(False, "No release can be recommended without a user column.", ["Protections count people."])
        case "no_coordinates":
            return Verdict(False, "No release can be recommended without coordinates.", ["Give them with --places."])
        case "not_tried":
            return Verdict(False, "No protection was tried, so no release is recommended.")
    confirmed = advice["confirmed"]
    cautions = _of_subtracting(confirmed)
    if cautions and advice["private_mechanism"]:
        cautions[0] += f" The most useful release with noise is --mechanism={advice['private_mechanism']}."
    if confirmed["usefulness"]["score"] < LITTLE_USE:
        cautions.insert(0, "It is of little use at the zones that you asked for, but nothing more useful was safe.")
    attacker = ATTACKERS[confirmed["exposed"]["attacker"]]
    return Verdict(
        True,
        f"We recommend this release: {of_chain(advice['mechanism'], 'zones' in results['files'])}.",
        [
            f"That exposes {_exposure(confirmed['exposed'])}, within your limit of {limit}.",
            f"The best attacker knows {attacker.knows}, and {attacker.wins}.",
            _worth(confirmed["usefulness"]),
        ],
        cautions,
    )


def verdicts(results: Mapping[str, Any]) -> list[Verdict]:
    """On any release that was given, and then the recommendation, if one was sought."""
    if not results["release"]:
        return [_of_recommendation(results)]
    is_sought = results["recommendation"]["reason"] != "not_tried"
    return [_of_release(results), *[_of_recommendation(results)] * is_sought]
