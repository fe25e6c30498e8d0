"""What we write reads back the same, and what `--keep` names reaches every later step."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import commutes, stored
from hypothesis import given, settings
from hypothesis import strategies as st

import tulse_jax
from launch import export
from tulse_jax import InputError
from tulse_jax.core import tables

CITY = tulse_jax.simulate(users=6, points_per_user=60).to_pandas()


def exported(workdir, name="export.csv"):
    export.main([f"--workdir={workdir}", f"--output={workdir.parent / name}"])
    return workdir.parent / name


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.text("'+-=@ 1a", max_size=4)))
def test_the_guard_against_formulas_can_be_undone(texts):
    column = pa.chunked_array([texts], pa.string())
    assert tables.from_text(tables.as_text(column)).to_pylist() == texts


def test_an_export_keeps_users_apart(tmp_path):
    names = dict(zip(CITY.user.unique(), ["+1", "'+1", "-5", "'-5", "=a", "'b"], strict=True))
    CITY.replace({"user": names}).to_csv(tmp_path / "raw.csv", index=False)
    tulse_jax.prepare(tmp_path / "raw.csv", tmp_path / "first", test_per_user=2)
    tulse_jax.prepare(exported(tmp_path / "first"), tmp_path / "second", split="given")
    for folder in ("first", "second"):
        assert set(stored(tmp_path / folder)["user"].to_pylist()) == set(names.values())


def test_an_export_keeps_the_two_ends_of_trips_that_take_no_time(tmp_path):
    trips = commutes(3).assign(end_time=lambda rows: rows.start_time)
    trips.loc[0, ["end_lat", "end_lon"]] = trips.loc[0, ["start_lat", "start_lon"]].to_numpy()
    tulse_jax.prepare(trips, tmp_path / "first", test_per_user=2)
    tulse_jax.prepare(exported(tmp_path / "first"), tmp_path / "second", split="given")
    first, second = (sorted(stored(tmp_path / name)["latitude"].to_pylist()) for name in ("first", "second"))
    assert first == second


@pytest.mark.parametrize("name", ["export.csv", "export.parquet"])
def test_an_export_of_places_links_as_its_source_does(name, tmp_path):
    places = CITY[["user", "time"]].assign(place=CITY.user + " home")
    model = tulse_jax.fit(places, "naive_bayes", workdir=tmp_path / "work")
    links = model.link(exported(tmp_path / "work", name), top_k=1)
    assert links["user"] == links["pseudonym"]


def test_a_kept_column_reaches_the_shards_the_export_and_the_linker(tmp_path):
    random = np.random.default_rng(0)
    visits = pd.DataFrame(
        {"user": np.repeat(list("abcdef"), 60), "lat": 45.0, "lon": random.integers(5, size=360) + 9.5}
    )
    visits = visits.assign(tid=np.arange(360) // 2, category="=likes " + visits.user)
    model = tulse_jax.fit(visits, workdir=tmp_path / "work", keep="category", training_points=20_000)
    points = pd.read_parquet(exported(tmp_path / "work", "export.parquet"))
    assert (points.category == "=likes " + points.user).all()

    model.save(tmp_path / "saved")
    queries = visits.assign(lon=random.permutation(visits.lon))
    links = tulse_jax.load(tmp_path / "saved").link(queries, top_k=1).to_pandas()
    assert (links.user == links.pseudonym).mean() > 0.95
    with pytest.raises(InputError, match="--keep=category"):
        model.link(queries.drop(columns="category"))


@pytest.mark.parametrize(
    "path",
    ["data/manifest.json:parts", "data/manifest.json:settings:cell_meters", "data/users.json:users", "run.json:data"],
)
def test_stored_json_that_lacks_a_key_is_named(path, tmp_path):
    tulse_jax.fit(CITY, "naive_bayes", workdir=tmp_path)
    name, *parents, key = path.split(":")
    content = json.loads((tmp_path / name).read_text())
    del (content[parents[0]] if parents else content)[key]
    (tmp_path / name).write_text(json.dumps(content))
    with pytest.raises(InputError, match=f"{name} has no '{key}'"):
        tulse_jax.load(tmp_path).link(CITY)
