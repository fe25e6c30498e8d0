"""Settings of protection and of the audit."""

import dataclasses

from tulse_jax.core.settings import Settings, setting
from tulse_jax.dummies.settings import GENERATORS, check_generator, listed

MECHANISMS = {
    "none": (),
    "cells": ("meters",),
    "times": ("hours",),
    "noise": ("meters",),
    "rare_places": ("meters", "min_users"),
    "dummies": ("k", "generator", "detector", "detector_model"),
}
"""Each one's own settings."""


@dataclasses.dataclass(frozen=True)
class Protection(Settings):
    mechanism: str | None = setting(None, "The protection.", choices=tuple(MECHANISMS))
    meters: float = setting(
        500.0, "cells: their side. noise: the mean distance moved. rare_places: the side of a place.", least=1
    )
    hours: float = setting(24.0, "times: round down to this many hours, in --timezone.", least=1 / 3600, most=1e6)
    min_users: int = setting(5, "rare_places: drop the places that fewer users visit.", least=2)
    k: int = setting(4, "dummies: how many for each trajectory.", least=1, most=100)
    generator: str = setting("adtga", f"dummies: how to make them. One of: {', '.join(GENERATORS)}, or module:Class.")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_generator(self.generator, "generator")


@dataclasses.dataclass(frozen=True)
class ReleaseSettings(Settings):
    pseudonyms: bool = setting(False, "Also give each person one random identifier. It makes linking far easier.")
    detector: str | None = setting(None, "dummies: a detector's work folder. Keeps those that fool it best.")
    detector_model: str | None = setting(None, "dummies: the module:Class of a --detector from your own package.")
    seed: int | None = setting(
        None, "Seed of the noise. Whoever knows it can undo it. Unset: from the system.", least=0
    )


@dataclasses.dataclass(frozen=True)
class AuditSettings(Settings):
    folds: int = setting(4, "Each trip is held out once, in one of this many folds.", least=2, most=20)
    protections: bool = setting(
        True, "Also try the protections, which takes most of the time. Not so with --release, unless given."
    )
    seed: int = setting(0, "Seed of the attack and of the trial protections.", least=0, most=2**31 - 1)
    attacker: str = setting(
        "evidence:candidates=32:training_points=120000",
        "The linker that attacks, by name or as module:Class, with any settings after colons.",
    )
    detector_model: str = setting("dummy_detector", "The detector that it trains on GPS data, named in the same way.")
    generators: str = setting("", "Further dummy generators to try, by name or as module:Class, with commas between.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in listed(self.generators):
            check_generator(name, "generators")
