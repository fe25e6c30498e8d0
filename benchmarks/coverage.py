"""How often the audit's 95% intervals hold the truth: the mean share over many simulated cities of one kind."""

import dataclasses
import tempfile
from typing import Any

import numpy as np
import pandas as pd

import tulse_jax
from launch import command
from tulse_jax.api.options import Options
from tulse_jax.core.settings import Settings, setting


@dataclasses.dataclass(frozen=True)
class Study(Settings):
    cities: int = setting(200, "How many to draw.", least=2)
    people: int = setting(60, "In each.", least=2)
    noise_meters: float = setting(400.0, "The release has this noise, and times to 30 days.", least=1)


def rates_of_city(study: Study, seed: int) -> dict[str, Any]:
    city = tulse_jax.simulate(users=study.people, points_per_user=60, days=90, city_seed=seed)
    noisy, key = tulse_jax.protect(city, "noise", meters=study.noise_meters, seed=seed, quiet=True)
    release = noisy.to_pandas().assign(time=lambda points: points["time"].dt.floor("30D"))
    with tempfile.TemporaryDirectory() as workdir:
        settings: dict[str, Any] = {"folds": 2, "attacker": "naive_bayes", "seed": seed, "quiet": True}
        found = tulse_jax.audit(city, workdir, release=release, key=key, **settings)["release"]
    return found["attackers"] | {name: found[name] for name in ("exposed", "pooled", "single")}


def job(options: Options) -> None:
    study, _ = command.take(options, Study)
    cities = pd.DataFrame([rates_of_city(study, seed) for seed in range(study.cities)])
    for name, rates in cities.items():
        truth = np.mean([rate["share"] for rate in rates])
        low, high = np.transpose([rate["interval"] for rate in rates])
        covered = np.mean((low <= truth) & (truth <= high))
        print(f"{name}: truth {truth:.1%}, covered {covered:.0%}, mean width {np.mean(high - low):.1%}")


if __name__ == "__main__":
    command.Command(__doc__, (Study,)).run(job)
