"""Whether the synthetic file that LSTM-TrajGAN publishes gives its sources away, with its key and without."""

import dataclasses
import tempfile

import numpy as np
import pandas as pd

import tulse_jax
from launch import command
from tulse_jax.api.options import Options
from tulse_jax.core.settings import Settings, setting

MONDAY = pd.Timestamp("2024-01-01")
"""The files have weekdays and hours alone. Every track gets this one week, so that dates give nothing away."""


@dataclasses.dataclass(frozen=True)
class Files(Settings):
    source: str | None = setting(None, "data/test_latlon.csv of GeoDS/LSTM-TrajGAN.")
    synthetic: str | None = setting(None, "Its results/syn_traj_test.csv.")


def points_of(path: str) -> pd.DataFrame:
    rows = pd.read_csv(path).rename(columns={"label": "user", "tid": "trajectory"})
    time = MONDAY + pd.to_timedelta(24 * rows["day"] + rows["hour"], "h")
    return rows[["user", "trajectory", "lat", "lon"]].assign(time=time)


def job(options: Options) -> None:
    files, _ = command.take(options, Files, "source", "synthetic")
    raw = points_of(str(files.source))
    synthetic = points_of(str(files.synthetic))
    key = synthetic[["user", "trajectory"]].drop_duplicates().add_prefix("original_")
    key["trajectory"] = np.random.default_rng(0).permutation(len(key))
    fresh_name = key.set_index("original_trajectory")["trajectory"]
    release = synthetic.drop(columns="user").assign(trajectory=synthetic["trajectory"].map(fresh_name))
    for title, given in (("With the key", key), ("With no key", None)):
        with tempfile.TemporaryDirectory() as workdir:
            found = tulse_jax.audit(raw, workdir, release=release, key=given, quiet=True)["release"]
        print(title, found["key"])
        print(pd.DataFrame(found.get("attackers")).T.to_string())


if __name__ == "__main__":
    command.Command(__doc__, (Files,)).run(job)
