import shutil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from helpers import TINY, as_points, dataset_in, linking_data, stored, weights_in
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import tulse_jax
from tulse_jax import InputError
from tulse_jax.linking import encodings, metrics
from tulse_jax.linking.neural import network
from tulse_jax.linking.neural.network import paper_schedule


def test_it_learns_and_writes_its_results(tulse):
    test = tulse.metrics["test"]
    assert test["trajectories"] == 60
    assert 2 * test["chance"] < test["acc@1"] < 0.95
    assert len(tulse.metrics["epoch_seconds"]) == 3
    assert metrics.summarise(pq.read_table(tulse.workdir / "predictions.parquet"), 12) == test
    assert all((tulse.workdir / name).read_bytes()[:4] == b"\x89PNG" for name in ("hpl.png", "learning_curve.png"))


def test_the_seed_alone_decides_the_result(city, tulse):
    same, other = (tulse_jax.fit(city, "tulse", seed=seed, **TINY) for seed in (0, 1))
    assert np.array_equal(weights_in(same.workdir), weights_in(tulse.workdir))
    assert not np.allclose(weights_in(other.workdir), weights_in(tulse.workdir))


def test_more_epochs_continue_a_run_and_other_changes_are_refused(city, tulse, tmp_path):
    first = tulse_jax.fit(city, "tulse", tmp_path, **TINY | {"epochs": 1}).metrics
    continued = tulse_jax.fit(city, "tulse", tmp_path, **TINY).metrics
    assert continued["epoch_seconds"][0] == first["epoch_seconds"][0]
    assert np.array_equal(weights_in(tmp_path), weights_in(tulse.workdir))
    for change, message in (({"seed": 1}, "--seed=0, not 1"), ({"epochs": 2}, "has done 3 epochs")):
        with pytest.raises(InputError, match=message):
            tulse_jax.fit(city, "tulse", tmp_path, **TINY | change)
    assert tulse_jax.fit(city, "tulse", tmp_path, **TINY).metrics == continued


def test_a_prediction_depends_on_neither_padding_nor_company(tulse):
    linker, queries = tulse.fitted, dataset_in(tulse.workdir).load(["test"])
    together = linker.score(queries).log_probability
    for row in range(0, len(queries), 11):
        np.testing.assert_allclose(
            linker.score(queries.take(np.array([row]))).log_probability[0], together[row], atol=1e-5
        )
    twice = queries.take(np.tile(np.arange(len(queries)), 2)[::-1])
    np.testing.assert_allclose(linker.score(twice).log_probability, np.tile(together, (2, 1))[::-1], atol=1e-5)


def test_validation_on_the_device_agrees_with_the_ranked_predictions(tulse):
    best = tulse.metrics["curves"]["validation_score"][tulse.metrics["best_epoch"] - 1]
    assert 0 < best == pytest.approx(tulse.metrics["validation"]["acc@1"])


def test_changing_held_out_trajectories_changes_no_encoding(tulse, tmp_path):
    def moved_by(degrees, parts):
        table = stored(tulse.workdir)
        points, part = as_points(table), table["part"].take(pc.list_parent_indices(table["cell"]))
        latitude = points["latitude"].to_numpy() + degrees * np.isin(part.to_numpy(), parts)
        workdir = tmp_path / f"{degrees}{parts[0]}"
        tulse_jax.prepare(
            points.set_column(3, "latitude", [latitude]).append_column("split", part), workdir, split="given"
        )
        train, _, context = linking_data(workdir)
        return vars(encodings.fit_encoding("supervised", train, context, 0))

    before = moved_by(0, ["test"])
    np.testing.assert_equal(moved_by(0.01, ["test", "validation"]), before)
    assert not np.array_equal(moved_by(0.01, ["train"])["keys"], before["keys"])
    assert before["table"].shape == (len(before["keys"]) + 1, 12 + 24)
    assert not before["table"][-1].any()


def test_worked_examples_of_the_supervised_encodings():
    visits = np.array([[4.0, 0.0], [1.0, 1.0], [1.0, 2.0]])
    table = encodings.access_feature(sparse.csr_array(visits)).spelled_out()
    np.testing.assert_allclose(table, [[1, -0.5], [-1, 0], [-2, 2], [0, 0]])
    np.testing.assert_allclose(encodings.dayparting_vector(np.array([[1.0, 5], [3, 5]])), [[-1, 0], [1, 0]])


@settings(max_examples=8)
@given(st.integers(0, 2**32 - 1))
def test_rows_of_the_sparse_table_follow_the_papers_formula(seed):
    visits = np.random.default_rng(seed).poisson(0.7, (9, 6)).astype(np.float32)
    visits[0] = 2  # Everybody alike, so no deviation.
    deviation = visits.std(1, keepdims=True)
    expected = np.pad((visits - visits.mean(0)) / np.where(deviation > 0, deviation, 1), ((0, 1), (0, 0)))
    table = encodings.access_feature(sparse.csr_array(visits))
    rows = np.array([[9, -2, 0, 1, 2], [3, 4, 5, 6, 7]])
    np.testing.assert_allclose(table[rows], expected[rows], atol=1e-5)
    np.testing.assert_allclose(table.spelled_out(), expected, atol=1e-5)


def test_a_sparse_table_trains_and_is_stored_as_a_dense_one(city, tulse, monkeypatch):
    monkeypatch.setattr(encodings, "MOST_SPELLED_OUT_VALUES", 0)
    monkeypatch.setattr(network, "FEATURES_AT_ONCE", 1000)
    monkeypatch.setattr(network, "SCORES_AT_ONCE", 12 * 20)
    trained = tulse_jax.fit(city, "tulse", **TINY)
    loaded = tulse_jax.load(trained.workdir)
    np.testing.assert_array_equal(loaded.fitted.encoding.table.spelled_out(), tulse.fitted.encoding.table)
    assert loaded.metrics["validation"]["acc@1"] == tulse.metrics["validation"]["acc@1"]
    found, expected = (model.link(city)["probability"] for model in (loaded, tulse))
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_papers_schedule():
    rates = [float(paper_schedule(1e-3, 50)(50 * epoch)) for epoch in (0, 9, 10, 25, 200)]
    assert rates == pytest.approx([1e-3, 1e-3, 8e-4, 6.4e-4, 1e-4])


@pytest.mark.parametrize(("module", "limit"), [(network, "MAX_POINTS"), (encodings, "MAX_NETWORK_USERS")])
def test_past_a_limit_the_way_out_is_named(city, module, limit, monkeypatch):
    monkeypatch.setattr(module, limit, 3)
    with pytest.raises(InputError, match="--model=evidence"):
        tulse_jax.fit(city, "tulse", **TINY)


def test_a_moved_folder_links_the_test_set_as_training_did(tulse, tmp_path):
    shutil.copytree(tulse.workdir, tmp_path / "moved")
    anonymous = as_points(stored(tulse.workdir, ["test"])).drop_columns("user")
    links = tulse_jax.load(tmp_path / "moved").link(anonymous, top_k=10).to_pandas()
    expected = {
        str(row["id"]): row["ranked_users"] for row in pq.read_table(tulse.workdir / "predictions.parquet").to_pylist()
    }
    assert links.groupby("trajectory").user.agg(list).to_dict() == expected
    assert "pseudonym" not in links


def test_every_trajectory_has_a_row_even_with_no_usable_point(tulse):
    points = pa.table(
        {"uid": ["p", "p"], "tid": ["a", "b"], "time": [1.7e9, 1.7e9], "lat": [45.0, 0], "lon": [-30.0, 0]}
    )
    links = tulse.link(points, top_k=1).to_pylist()
    assert [(row["pseudonym"], row["trajectory"], row["rank"]) for row in links] == [("p", "a", 1), ("p", "b", None)]
    with pytest.raises(InputError, match="--gallery needs"):
        tulse.link(points, gallery=points)
