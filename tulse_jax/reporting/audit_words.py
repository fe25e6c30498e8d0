"""The audit's findings in plain words, for the terminal and the page alike."""

from collections.abc import Mapping
from typing import Any, NamedTuple

LEAST_AGREEMENT = 0.8
MOSTLY_KNOWN = 0.95


class Attacker(NamedTuple):
    name: str
    knows: str
    wins: str


ATTACKERS = {
    "receipt": Attacker("Receipt", "one trip of the person, exactly", "narrows it to records of fewer than ten people"),
    "acquaintance": Attacker(
        "Acquaintance", "two visits, to 200 m and 30 minutes", "narrows them to records of fewer than ten people"
    ),
    "other_trips": Attacker("Other trips", "other trips from the same period", "puts the right name to a new trip"),
    "past": Attacker("The past", "earlier trips", "puts the right name to a later trip"),
    "stranger": Attacker("Stranger", "only the release", "finds the person's most visited place, to 200 m"),
    "membership": Attacker(
        "Membership", "the person's trips, and some other people's", "tells whether the person is in the release"
    ),
}


def percent(share: float) -> str:
    """Never rounds to all or to none unless that is so."""
    if 0 < share < 0.001:
        return "under 0.1%"
    if 0.99 < share < 1:
        return "over 99%"
    return f"{share:.1%}" if 0 < share < 0.02 else f"{share:.0%}"


def _of_key(key: Mapping[str, Any]) -> list[str]:
    known = percent(key["known_share"])
    lines = []
    if not key["given"]:
        lines.append(
            f"With no key, matching found whose {known} of the records are. "
            f"An estimated {percent(key['wrong_share'])} of its matches are wrong."
        )
    if key["known_share"] < MOSTLY_KNOWN:
        lines.append(f"Only {known} of the records have a known person, so the true exposure may be far higher.")
    if key["agreement"] is not None and key["agreement"] < LEAST_AGREEMENT:
        lines.append(
            f"The key looks wrong: it confirms only {percent(key['agreement'])} of the records that can be matched "
            "with the raw data. The figures follow the key, so audit again without it."
        )
    return lines


def of_release(release: Mapping[str, Any]) -> list[str]:
    """The verdict, and then any doubts about it."""
    exposed = release["exposed"]
    if exposed is None:
        return [
            "The release was not judged: none of its records could be traced to a raw trip.",
            "That does not make it safe. Give a --key that names trips of --input.",
        ]
    low, high = map(percent, exposed["interval"])
    attacker = ATTACKERS[exposed["attacker"]]
    verdict = (
        f"The release exposes {percent(exposed['share'])} of people (95% interval {low} to {high}) "
        f"to an attacker who knows {attacker.knows}."
    )
    return [verdict, *_of_key(release["key"])]
