"""The threat model: what an attacker knows, and whose trajectories it will be asked about."""

import dataclasses
import enum


class Knowledge(enum.Enum):
    SAME_PERIOD = "same period"
    """Other trips from before and after each query."""
    OWN_PAST = "own past"
    """Each user's trips up to a date of their own. That date is an artefact which would give the answer away."""
    PAST = "past"
    """Everybody's trips up to one date."""


@dataclasses.dataclass(frozen=True)
class ThreatModel:
    knowledge: Knowledge = Knowledge.SAME_PERIOD
    users_asked_equally: bool = True
    """Or else each as often as they travel."""


THREAT_OF_SPLIT = {
    "balanced": ThreatModel(),
    "none": ThreatModel(),
    "given": ThreatModel(users_asked_equally=False),
    "chronological": ThreatModel(Knowledge.OWN_PAST),
    "temporal": ThreatModel(Knowledge.PAST, users_asked_equally=False),
}
