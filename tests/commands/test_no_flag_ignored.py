import json

import pyarrow as pa
import pyarrow.csv
import pytest
from helpers import refusal

import tulse_jax
from launch import audit, compare, link, prepare, protect, train
from tulse_jax import InputError


@pytest.fixture(autouse=True)
def inputs(city, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pa.csv.write_csv(city, "t.csv")
    pa.csv.write_csv(city.select(["user", "time"]).append_column("poi", city["latitude"]), "places.csv")
    named = city.append_column("trajectory", pa.compute.day_of_year(city["time"]))
    pa.csv.write_csv(named, "named.csv")
    pa.csv.write_csv(city.append_column("fold", pa.repeat("train", len(city))), "folds.csv")
    (tmp_path / "trap.flags").write_text("--mechanism=cells --cell_meters=5000")
    (tmp_path / "cells.flags").write_text("--cell_meters=5000")
    (tmp_path / "times.flags").write_text("--mechanism=times")


PROTECT = "--input=t.csv --output=r.csv"


@pytest.mark.parametrize(
    ("module", "arguments", "message"),
    [
        (protect, f"{PROTECT} --mechanism=cells --cell_meters=5000", "strength of --mechanism=cells is --meters"),
        (protect, f"{PROTECT} --flagfile=trap.flags", "strength of --mechanism=cells is --meters"),
        (protect, f"{PROTECT} --mechanism=cells --mechanism=times", "--mechanism is given twice"),
        (protect, f"{PROTECT} --mechanism=cells --flagfile=cells.flags", "is --meters"),
        (protect, f"{PROTECT} --flagfile=trap.flags --flagfile=times.flags", "--mechanism is given twice"),
        (protect, f"{PROTECT} --mechanism=none --key=", "--key is empty"),
        (train, "--input=t.csv --model=svm --profile", "svm has no such setting"),
        (compare, "--input=t.csv --split_seeds=0,1 --split_seed=2", "--split_seed would be ignored"),
        (compare, "--input=t.csv --split_seeds=0,1 --split=temporal", "draws nothing"),
        (compare, "--input=t.csv --models=svm,dummy_cnn", "or else some detectors"),
        (protect, f"{PROTECT} --mechanism=times --meters=100", "--meters would be ignored"),
        (protect, f"{PROTECT} --mechanism=noise --stay_hours=2", "--stay_hours would be ignored"),
        (protect, f"{PROTECT} --mechanism=noise --thinning_base=2", "not a flag of this command"),
        (protect, "--input=named.csv --output=r.csv --mechanism=none --gap_hours=1", "--gap_hours would be ignored"),
        (audit, "--input=named.csv --max_hours=1", "--max_hours would be ignored"),
        (audit, "--input=t.csv -epochs=1", "not a flag of this command"),
        (prepare, "--input=t.csv --nodates", "not a flag of this command"),
        (prepare, "--input=t.csv --split=temporal --test_per_user=3", "--test_per_user would be ignored"),
        (prepare, "--input=folds.csv --split_column=fold", "it needs --split=given"),
        (prepare, "--input=folds.csv --split_column=fold --split=given --min_points=3", "filters nobody"),
        (prepare, "--input=places.csv --cell_meters=50", "--cell_meters would be ignored"),
        (prepare, "--input=t.csv --place_column=user", "--place_column would be ignored"),
        (prepare, "--input=t.csv --users=5", "--users would be ignored"),
        (prepare, "--input=t.csv --dataset=simulated", "--dataset would be ignored"),
        (train, "--input=t.csv --model=svm --heads=3", "svm has no such setting"),
        (train, "--input=t.csv --model=svm --epochs=3", "svm has no such setting"),
        (train, "--input=t.csv --model=tuler --heads=3", "tuler has no such setting"),
        (train, "--input=t.csv --model=maintul --encoder=gru", "maintul has no such setting"),
        (train, "--input=t.csv --nodates", "tulse has no such setting"),
        (train, "--input=t.csv --model=evidence --dropout=0.1", "evidence has no such setting"),
        (train, "--input=t.csv --model=dummy_detector --stretch=0.1", "dummy_detector has no such setting"),
        (train, "--input=t.csv --epochs 2 --epochs=3", "--epochs is given twice"),
        (compare, "--input=t.csv --outside=a=x,a=y", "a is given twice"),
        (compare, "--input=t.csv --models=svm:heads=3", "svm has no such setting"),
        (compare, "--input=t.csv --models=tulse:heads=2:heads=3", "heads is given twice"),
        (compare, "--input=t.csv --models=tulse:seed=2", "takes --seeds"),
        (compare, "--input=t.csv --models=svm,tulse:heads=2 --heads=3", "none of --models"),
    ],
)
def test_a_flag_that_would_be_ignored_is_refused_before_any_work(module, arguments, message, tmp_path):
    before = set(tmp_path.iterdir())
    assert message in refusal(module, arguments)
    assert set(tmp_path.iterdir()) == before


def test_the_functions_refuse_alike(city):
    with pytest.raises(InputError, match="svm has no such setting"):
        tulse_jax.fit(city, "svm", heads=3)


def test_a_preset_may_hold_flags_for_other_models_and_commands(tmp_path):
    (tmp_path / "all.flags").write_text("--flagfile=demo.flags --input=t.csv --heads=3 --folds=2 --k=2")
    train.main(["--flagfile=all.flags", "--model=naive_bayes", "--workdir=w"])
    assert "heads" not in json.loads((tmp_path / "w/run.json").read_text())["settings"]
    link.main(["--flagfile=demo_dummies.flags", "--workdir=w", "--input=t.csv", "--output=links.csv"])
    protect.main(["--flagfile=all.flags", "--mechanism=cells", "--output=r.csv"])
    pa.csv.write_csv(pa.table({"uid": ["a"], "time": [1.7e9], "lat": [40.0], "lon": [-75.0]}), "boxed.csv")
    protect.main(["--flagfile=gowalla.flags", "--input=boxed.csv", "--mechanism=cells", "--output=r.csv"])


def test_a_data_set_that_is_named_must_be_the_folders_own():
    prepare.main(["--input=t.csv", "--workdir=w"])
    assert "pass its path as --input" in refusal(train, "--dataset=foursquare --model=aaf --workdir=w")


def test_a_typed_flag_overrides_a_preset_wherever_it_stands():
    assert train.COMMAND.parse(["--cell_meters=7", "--flagfile=gowalla.flags"]).values["cell_meters"] == 7


def test_a_folder_that_stored_an_ignored_flag_opens_without_it(city):
    manifest = tulse_jax.prepare(city, "w", split="temporal", preset={"test_per_user": 3})
    assert manifest["settings"]["test_per_user"] == 3
    assert tulse_jax.prepare(city, "w", split="temporal") == manifest
