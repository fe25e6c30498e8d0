import dataclasses
import re
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from helpers import TINY, as_points, dataset_in, flags, stored
from sklearn.naive_bayes import MultinomialNB

import tulse_jax
from launch import compare, export
from tulse_jax import InputError
from tulse_jax.linking.classical.tuning import bags

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize(
    "variant",
    [
        "naive_bayes",
        "aaf",
        "lcss",
        "lda",
        "svm",
        "tuler:encoder=gru",
        "tular",
        "tulam",
        "maintul",
        "tulse:encoder=transformer:encoding=access",
    ],
)
def test_a_baseline_learns_and_links_after_loading(variant, city, tmp_path):
    [row] = tulse_jax.compare(
        city, tmp_path, models=variant, preset=TINY | {"units": 16, "epochs": 20, "dropout": 0.1}
    ).to_pylist()
    assert row["acc@1"] > 2 / 12
    [run] = (tmp_path / "runs").iterdir()
    links = tulse_jax.load(run).link(as_points(stored(tmp_path, ["test"])).drop_columns("user"), top_k=3).to_pandas()
    found = links.groupby("trajectory").probability.agg(list)
    for expected in pq.read_table(run / "predictions.parquet").to_pylist():
        assert found[str(expected["id"])] == pytest.approx(expected["probabilities"][:3], abs=1e-5)


def test_naive_bayes_matches_scikit_learn(city):
    model = tulse_jax.fit(city, "naive_bayes", split="balanced")
    train, test = (dataset_in(model.workdir).load([part]) for part in ("train", "test"))
    cells = np.unique(train.cell)
    theirs = MultinomialNB(alpha=model.fitted.choice / len(cells), fit_prior=False).fit(bags(train, cells), train.user)
    ours = dataclasses.replace(model.fitted, temperature=1.0).with_gallery(train).score(test)
    np.testing.assert_allclose(ours.log_probability, theirs.predict_log_proba(bags(test, cells)), atol=1e-8)


def test_lda_says_when_it_has_too_little(city):
    with pytest.raises(InputError, match="LDA needs a user with two"):
        tulse_jax.fit(city.take(np.arange(0, len(city), 90)), "lda")


def test_a_failure_spares_the_rest_and_finished_runs_are_skipped(city, tmp_path, monkeypatch):
    with (
        monkeypatch.context() as patch,
        pytest.raises(InputError, match=r"2 runs failed.*pip install '.\[baselines\]'"),
    ):
        patch.setitem(sys.modules, "rapidfuzz", None)
        tulse_jax.compare(city, tmp_path, models="lcss,naive_bayes", seeds="0,1")
    assert pa.csv.read_csv(tmp_path / "compare.csv")["model"].to_pylist() == ["naive_bayes"]
    written = (tmp_path / "runs/naive_bayes-seed1/model.npz").stat().st_mtime_ns
    best, other = tulse_jax.compare(None, tmp_path, models="lcss,naive_bayes", seeds="0,1").to_pylist()
    assert (tmp_path / "runs/naive_bayes-seed1/model.npz").stat().st_mtime_ns == written
    assert other["gap_low"] < other["gap"] == pytest.approx(other["acc@1"] - best["acc@1"])
    assert r"naive\_bayes" in (tmp_path / "compare.tex").read_text()
    assert r"| naive\_bayes |" in (tmp_path / "compare.md").read_text()


def test_an_outside_model_joins_the_table(city, tmp_path):
    own = tulse_jax.fit(city, "svm", tmp_path / "work", split="balanced")
    export.main(flags(workdir=own.workdir, output=tmp_path / "points.csv"))
    export.main(flags(workdir=own.workdir, output=tmp_path / "places.png", dayparting="45,-30/45.01,-30"))
    points = pa.csv.read_csv(tmp_path / "points.csv")
    assert len(points) == len(city)
    rankings = own.link(points.filter(pc.field("split") == "test").drop_columns("user"), top_k=12)
    pa.csv.write_csv(rankings, tmp_path / "mine.csv")
    compare.main(flags(workdir=own.workdir, models="svm", outside=f"mine={tmp_path}/mine.csv"))
    first, second = pa.csv.read_csv(own.workdir / "compare.csv").to_pylist()
    assert {first["model"], second["model"]} == {"mine", "svm"}
    assert first["acc@1"] == pytest.approx(second["acc@1"], abs=0.02)

    pa.csv.write_csv(rankings[12:], tmp_path / "short.csv")
    with pytest.raises(InputError, match="misses 1 of the 144 test trajectories"):
        tulse_jax.compare(None, own.workdir, models="", outside=f"short={tmp_path}/short.csv")


def test_a_comparison_over_splits_is_the_mean_of_its_runs(city, tmp_path):
    [row] = tulse_jax.compare(city, tmp_path, models=["naive_bayes"], split_seeds=np.arange(2)).to_pylist()
    runs = [tulse_jax.load(tmp_path / f"splits/{seed}/runs/naive_bayes-seed{seed}").metrics for seed in (0, 1)]
    assert runs[1]["test"] == tulse_jax.fit(city, "naive_bayes", split="balanced", split_seed=1).metrics["test"]
    for column, part, name in [
        ("acc@1", "test", "acc@1"),
        ("macro_precision", "test", "macro_precision"),
        ("macro_recall", "test", "macro_recall"),
        ("validation_acc@1", "validation", "acc@1"),
    ]:
        assert row[column] == pytest.approx(np.mean([run[part][name] for run in runs]))
    assert row["acc@1_std"] == pytest.approx(abs(runs[0]["test"]["acc@1"] - runs[1]["test"]["acc@1"]) / 2**0.5)
    assert row["train_seconds"] > 0 and row["other_seconds"] > 0
    assert (
        tulse_jax.compare(None, tmp_path, models="naive_bayes", split_seeds="0,1", seeds=[0, 1])["runs"][0].as_py() == 4
    )


def test_the_lines_in_the_readme_work(tmp_path, monkeypatch):
    [code] = re.findall(r"```python\n(.*?)```", (DOCS.parent / "README.md").read_text(), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(code, names)
    assert names["model"].link(names["city"][-20:]) == names["links"]
    assert names["model"].workdir.parent == tmp_path
