"""What `fit`, `link` and `compare` report is what was measured."""

import gc
import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from helpers import as_points, stored

import tulse_jax
from tulse_jax import InputError
from tulse_jax.linking import linker
from tulse_jax.linking.classical import lookup as lookups


def accuracy(links):
    return pc.mean(pc.equal(links["pseudonym"], links["user"])).as_py()


@pytest.fixture(scope="module")
def lookup(city):
    return tulse_jax.fit(city, "lcss", split="balanced", cell_meters=20)


def test_a_moved_test_set_does_not_find_itself_unless_it_is_the_given_gallery(lookup):
    test = as_points(stored(lookup.workdir, ["test"]))
    moved = test.set_column(3, "latitude", pc.add(test["latitude"], 1e-6))
    exact = accuracy(lookup.link(test, top_k=1))
    assert accuracy(lookup.link(moved, top_k=1)) == pytest.approx(exact, abs=0.02)
    assert accuracy(lookup.link(test, gallery=test, top_k=1)) > exact + 0.1


@pytest.mark.parametrize(
    ("model", "settings"), [("naive_bayes", {}), ("evidence", {}), ("tulse", {"units": 8, "epochs": 1})]
)
def test_fit_keeps_every_user(city, model, settings):
    rare = pa.table({"user": ["rare"], "time": city["time"][:1], "latitude": [45.2], "longitude": [-30.2]})
    fitted = tulse_jax.fit(pa.concat_tables([city, rare]), model, **settings)
    assert (fitted.metrics["users"], fitted.metrics["test"]) == (13, {"trajectories": 0})
    assert fitted.metrics["validation"]["trajectories"] == 48
    assert "rare" in fitted.link(rare, top_k=13 if model == "tulse" else 1)["user"].to_pylist()


def test_fit_follows_a_test_set_that_the_call_or_the_folder_has(city, tmp_path):
    assert tulse_jax.fit(city, "aaf", test_per_user=3).metrics["test"]["trajectories"] == 36
    tulse_jax.prepare(city, tmp_path / "split")
    assert tulse_jax.fit(city, "aaf", tmp_path / "split").metrics["test"]["trajectories"] == 144
    assert (
        tulse_jax.fit(city, "aaf", tmp_path / "none").metrics == tulse_jax.fit(city, "aaf", tmp_path / "none").metrics
    )
    with pytest.raises(InputError, match="needs a test set"):
        tulse_jax.compare(None, tmp_path / "none", models="aaf")


def test_another_gallery_does_not_change_an_open_answer(lookup, city, monkeypatch):
    monkeypatch.setattr(linker, "SCORES_AT_ONCE", 1000)
    expected = lookup.link(city)
    pieces = lookup.link_in_pieces(city)
    first = next(pieces)
    lookup.link(city, gallery=city[:200])
    assert len(first) < len(expected)
    assert pa.concat_tables([first, *pieces]) == expected


def test_an_open_answer_keeps_its_temporary_folder(city):
    pieces = tulse_jax.fit(city, "aaf").link_in_pieces(city)
    gc.collect()
    assert sum(map(len, pieces)) > 0


def test_scores_that_are_nan_are_an_error(city, tmp_path, monkeypatch):
    monkeypatch.setattr(lookups._MeanAccessFeature, "logits", lambda _, queries: np.full((len(queries), 12), np.nan))
    with pytest.raises(InputError, match="NaN"):
        tulse_jax.fit(city, "aaf", tmp_path, split="balanced")
    assert not (tmp_path / "metrics.json").exists()

    test = stored(tmp_path, ["test"])
    ranks = pa.table({"trajectory": test["id"], "user": test["user"], "rank": np.full(len(test), np.nan)})
    pq.write_table(ranks, tmp_path / "ranks.parquet")
    with pytest.raises(InputError, match="not a number"):
        tulse_jax.compare(None, tmp_path, models="", outside=f"mine={tmp_path}/ranks.parquet")


def test_a_comparison_gives_the_luck_of_its_split_and_names_other_code(city, tmp_path):
    [row] = tulse_jax.compare(city, tmp_path / "a", models="naive_bayes", seeds="0,1").to_pylist()
    [other] = tulse_jax.compare(city, tmp_path / "b", models="naive_bayes", split_seed=1).to_pylist()
    assert row["acc@1_std"] is None
    assert row["acc@1_low"] < other["acc@1"] < row["acc@1_high"]
    table = (tmp_path / "a/compare.md").read_text()
    assert f"({100 * row['acc@1_low']:.1f} to " in table
    assert "±" not in table and "other code" not in table

    description = tmp_path / "a/runs/naive_bayes-seed1/run.json"
    description.write_text(json.dumps(json.loads(description.read_text()) | {"invocations": [{"code": "0.1.5"}]}))
    tulse_jax.compare(None, tmp_path / "a", models="naive_bayes", seeds="0,1")
    assert "made by other code: 0.1.5" in (tmp_path / "a/compare.md").read_text()
