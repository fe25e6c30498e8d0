import stat

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from helpers import flags
from scipy import stats

import tulse_jax
from launch import protect
from tulse_jax.data import grid
from tulse_jax.data.settings import CitySettings
from tulse_jax.data.simulate import simulated_table
from tulse_jax.dummies.settings import GENERATORS


def joined(data, mechanism, **settings):
    points, key = tulse_jax.protect(data, mechanism, **{"seed": 0} | settings)
    return points.to_pandas().merge(key.to_pandas())


@pytest.mark.parametrize("origin", [(45.0, 10.0), (80.0, 179.9999)])
def test_the_noise_follows_its_distribution(origin):
    data = pa.table(
        {
            "user": ["a"] * 5000,
            "time": 1_700_000_000 + np.arange(5000),
            "lat": [origin[0]] * 5000,
            "lon": [origin[1]] * 5000,
        }
    )
    offset = grid.local_meters(
        joined(data, "noise", meters=300)[["latitude", "longitude"]].to_numpy(), np.array(origin)
    ) @ [1, 1j]
    assert stats.kstest(np.abs(offset), stats.gamma(2, scale=150).cdf).pvalue > 0.01
    assert stats.kstest(np.angle(offset), stats.uniform(-np.pi, 2 * np.pi).cdf).pvalue > 0.01


def test_without_a_seed_noise_and_identifiers_are_fresh(city):
    first, second, seeded, again = (tulse_jax.protect(city, "noise", seed=seed)[0] for seed in (None, None, 3, 3))
    assert seeded == again
    assert not set(first["trajectory"].to_pylist()) & set(second["trajectory"].to_pylist())
    assert sorted(first["latitude"].to_pylist()) != sorted(second["latitude"].to_pylist())


def test_with_no_protection_the_key_gives_back_the_input(city):
    back = joined(city, "none").rename(columns={"original_user": "user"})[city.column_names]
    assert sorted(map(tuple, back.to_numpy())) == sorted(map(tuple, city.to_pandas().to_numpy()))


def test_coarser_cells_and_times(city):
    cells = joined(city, "cells", meters=1000)
    assert len(cells.drop_duplicates(["latitude", "longitude"])) == len(
        np.unique(grid.cell_index(city["latitude"].to_numpy(), city["longitude"].to_numpy(), 1000))
    )
    assert (joined(city, "times", hours=24).time.dt.hour == 0).all()


@pytest.mark.parametrize("generator", GENERATORS)
def test_real_and_dummy_rows_cannot_be_told_apart(generator, tmp_path):
    gps = simulated_table(CitySettings(8, 1500, sampling="gps")).to_pandas().round({"latitude": 5, "longitude": 5})
    gps.assign(secret="x").to_csv(tmp_path / "in.csv", index=False)
    files = {"input": tmp_path / "in.csv", "output": tmp_path / "out.csv", "key": tmp_path / "key.csv"}
    protect.main(flags(**files, mechanism="dummies", k=2, generator=generator, seed=0))
    text, key = pd.read_csv(files["output"], dtype=str), pd.read_csv(files["key"])
    assert list(text) == ["trajectory", "time", "latitude", "longitude"]
    assert len(text) == 3 * len(gps)
    assert stat.S_IMODE(files["key"].stat().st_mode) == 0o600

    rows = text.reset_index().merge(key).assign(decimals=text.latitude.str.partition(".")[2].str.len())
    assert rows.groupby("is_dummy").decimals.max().tolist() == [5, 5]
    tracks = (
        rows.groupby(["original_user", "original_trajectory", "trajectory", "is_dummy"])
        .agg(position=("index", "min"), times=("time", tuple))
        .reset_index()
    )
    assert (tracks.groupby(["original_user", "original_trajectory"]).times.nunique() == 1).all()
    for clue in (tracks.position, tracks.trajectory.rank()):
        assert stats.ks_2samp(clue[tracks.is_dummy], clue[~tracks.is_dummy]).pvalue > 0.001


def test_pseudonyms_and_the_key_come_only_on_request(city, tmp_path):
    pa.parquet.write_table(city, tmp_path / "in.parquet")
    protect.main(flags(input=tmp_path / "in.parquet", output=tmp_path / "out.parquet", mechanism="cells"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.parquet", "out.parquet"]
    points, _ = tulse_jax.protect(city, "dummies", k=1, pseudonyms=True)
    assert pc.value_counts(points["user"]).field("counts").to_pylist() == [90] * 24
