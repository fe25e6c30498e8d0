import shutil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from helpers import TINY, as_points, dataset_in, linking_data, stored, weights_in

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
    np.testing.assert_allclose(encodings.access_feature(visits), [[1, -0.5], [-1, 0], [-2, 2]])
    np.testing.assert_allclose(encodings.dayparting_vector(np.array([[1.0, 5], [3, 5]])), [[-1, 0], [1, 0]])


def test_the_papers_schedule():
    rates = [float(paper_schedule(1e-3, 50)(50 * epoch)) for epoch in (0, 9, 10, 25, 200)]
    assert rates == pytest.approx([1e-3, 1e-3, 8e-4, 6.4e-4, 1e-4])


@pytest.mark.parametrize(("module", "limit"), [(network, "MAX_POINTS"), (encodings, "MAX_USERS")])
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
