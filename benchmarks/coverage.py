"""How often the audit's 95% intervals hold the truth: the mean share over many populations of a simulated city."""

import dataclasses
import itertools
import tempfile
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

import tulse_jax
from launch import command
from tulse_jax.api.options import Options
from tulse_jax.core.settings import Settings, setting
from tulse_jax.data.settings import CitySettings
from tulse_jax.data.simulate import simulate


@dataclasses.dataclass(frozen=True)
class Study(Settings):
    cities: int = setting(3, "How many to draw, each with places of its own.", least=1)
    populations: int = setting(40, "Of each city.", least=2)
    people: int = setting(60, "In each population.", least=2)
    noise_meters: float = setting(400.0, "The release has this noise, and times to 30 days.", least=1)


def rates_of(study: Study, city_seed: int, population: int) -> dict[str, Any]:
    city = pa.concat_tables(simulate(CitySettings(study.people, 60, days=90, city_seed=city_seed), population))
    seed = city_seed * study.populations + population
    noisy, key = tulse_jax.protect(city, "noise", meters=study.noise_meters, seed=seed, quiet=True)
    release = noisy.to_pandas().assign(time=lambda points: points["time"].dt.floor("30D"))
    with tempfile.TemporaryDirectory() as workdir:
        settings: dict[str, Any] = {"folds": 2, "attacker": "naive_bayes", "seed": seed, "quiet": True}
        found = tulse_jax.audit(city, workdir, release=release, key=key, **settings)["release"]
    return found["attackers"] | {name: found[name] for name in ("exposed", "pooled", "single")}


def job(options: Options) -> None:
    study, _ = command.take(options, Study)
    draws = itertools.product(range(study.cities), range(study.populations))
    for name, rates in pd.DataFrame([rates_of(study, *draw) for draw in draws]).items():
        figures = [[rate["share"], *rate["interval"]] for rate in rates]
        share, low, high = np.transpose(figures).reshape(3, study.cities, study.populations)
        own, of_all = (np.mean((low <= truth) & (truth <= high)) for truth in (share.mean(1)[:, None], share.mean()))
        print(
            f"{name}: share {share.mean():.1%}, mean width {np.mean(high - low):.1%}. "
            f"{own:.0%} hold their own city's truth, and {of_all:.0%} the mean of all cities."
        )


if __name__ == "__main__":
    command.Command(__doc__, (Study,)).run(job)
