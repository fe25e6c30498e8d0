"""The manual's page for researchers, and models that come from outside the package."""

import dataclasses
import importlib
import json
import os
import re
import shutil
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import finish, refusal, start

import tulse_jax
from launch import link, train
from tulse_jax import InputError
from tulse_jax.linking.linker import FittedClassifier, Linker
from tulse_jax.linking.scores import Scores

pytestmark = pytest.mark.xdist_group("extending")
PAGE = Path(__file__).parents[2] / "docs/extending.md"


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    """The folder of somebody who has done all that the page says."""
    folder = tmp_path_factory.mktemp("page")
    names = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.syspath_prepend(folder)
        for language, code in re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(), re.DOTALL):
            if language == "sh":
                for line in code.splitlines():
                    patch.setattr(sys, "argv", line.split())
                    importlib.import_module("launch.__main__").main()
            elif module := re.match(r"# (\w+\.py)", code):
                (folder / module[1]).write_text(code)
                importlib.invalidate_caches()
            else:
                exec(code, names)
        yield folder


def test_a_linker_from_outside_works_in_every_command(followed):
    nearest = tulse_jax.load("nearest", "my_linkers:NearestVisit")
    assert nearest.method.softness == 2
    assert nearest.metrics["test"]["acc@1"] > 0.4
    assert len(pd.read_csv("links.csv").query("rank == 1")) == 415
    compared = pd.read_csv("both/compare.csv").set_index("model")["acc@1"]
    assert compared["my_linkers:NearestVisit:softness=2"] == pytest.approx(nearest.metrics["test"]["acc@1"])
    assert json.loads(Path("audit/audit.json").read_text())["same_period"]["pooled"]["share"] > 0.3
    assert all(
        words in Path("audit/report.html").read_text() for words in ("my_linkers:NearestVisit", "does not train on")
    )


def test_a_network_from_outside_keeps_its_batch_statistics_and_resumes_exactly(followed):
    whole = tulse_jax.load("mean", "my_networks:MeanLinker")
    assert whole.metrics["test"]["acc@1"] > 0.4
    assert np.abs(whole.fitted.state["batch_stats"]["norm"]["mean"]).min() > 0
    assert whole.embed("city.csv")["embedding"].type.list_size == 16
    for epochs in (4, 15):
        resumed = tulse_jax.fit("city.csv", whole.name, "resumed", split="balanced", width=16, epochs=epochs)
    jax.tree.map(np.testing.assert_array_equal, resumed.fitted.variables, whole.fitted.variables)


def test_it_trains_on_several_devices(followed):
    environment = os.environ | {"PYTHONPATH": str(followed), "JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    finish(
        start("launch.train", "--input=city.csv", "--model=my_networks:MeanLinker", "--workdir=three", env=environment)
    )
    assert tulse_jax.load("three", "my_networks:MeanLinker").metrics["test"]["acc@1"] > 0.4


def test_a_detector_and_a_generator_from_outside(followed):
    test = tulse_jax.load("turns", "my_dummies:TurnDetector").metrics["test"]
    assert test["generators"]["my_dummies:Shaken"]["auc_sections"] > 0.9
    verdicts = (
        pd.read_csv("verdicts.csv").dropna().merge(pd.read_csv("key.csv"), on="trajectory", suffixes=("", "_truly"))
    )
    flagged = verdicts.groupby("is_dummy_truly").is_dummy.mean()
    assert flagged[False] < 0.1 < 0.3 < flagged[True]
    table = pd.read_csv("detectors/compare.csv")
    assert len(table) == 2 and (table.validation_auc > 0.5).all() and table.caught_mn.notna().all()


def test_opening_a_folder_imports_nothing_that_the_user_did_not_name(followed):
    Path("trap.py").write_text("open('imported', 'w').close()")
    importlib.invalidate_caches()
    for source, target in (("nearest", "trapped"), ("turns", "trapped_generator")):
        shutil.copytree(source, target)
        description = Path(target, "run.json")
        description.write_text(re.sub(r"my_linkers:|my_dummies:(?=Shaken)", "trap:", description.read_text()))
    assert "If you trust that code" in refusal(link, "--workdir=trapped --input=city.csv --output=l.csv")
    assert "was made with --model=trap:NearestVisit" in refusal(train, "--workdir=trapped")
    tulse_jax.load("trapped", "my_linkers:NearestVisit").link("city.csv")
    tulse_jax.load("trapped_generator", "my_dummies:TurnDetector").detect("gps.csv")
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--model=nowhere:Linker", "Cannot import nowhere:Linker"),
        ("--model=my_linkers:Visits", "is not a subclass of a Linker"),
        ("--model=tulse_jax.linking.neural.network:NetworkLinker", "must define build"),
        ("--model=my_linkers:NearestVisit --softness=0", "at least 0.01"),
        ("--model=my_linkers:NearestVisit --epochs=2", "has no such setting"),
        ("--model=svm --softness=2", "Unknown command line flag"),
    ],
)
def test_a_mistake_is_named(followed, arguments, message):
    assert message in refusal(train, f"--input=city.csv {arguments}")


def test_a_run_of_an_earlier_version_of_ones_own_class_is_marked(followed):
    def other_code():
        return tulse_jax.compare(None, "both", models="my_linkers:NearestVisit:softness=2")["other_code"][0].as_py()

    assert not other_code()
    with Path("my_linkers.py").open("a") as file:
        file.write("# Changed.")
    assert other_code()


def test_an_instance_keeps_all_its_settings(followed):
    from my_dummies import Shaken, TurnDetector
    from my_linkers import NearestVisit

    tulse_jax.compare("city.csv", "pinned", models=[NearestVisit(), NearestVisit], preset={"softness": 3})
    found = [tulse_jax.load(run, NearestVisit).method.softness for run in Path("pinned/runs").iterdir()]
    assert sorted(found) == [1, 3]
    with pytest.raises(InputError, match="the model has its own"):
        tulse_jax.fit("city.csv", NearestVisit(), softness=3)
    nested = TurnDetector(epochs=1, test_on=Shaken(meters=9), train_on=["mn", "mln"])
    model = tulse_jax.fit("gps.csv", nested)
    assert model.method == nested
    assert len(tulse_jax.protect("gps.csv", "dummies", k=1, detector=model)[0]) == 2 * 12 * 1500


def test_a_free_setting_fits_again_and_a_default_that_would_be_ignored_is_refused(followed):
    from my_linkers import NearestVisit

    @dataclasses.dataclass(frozen=True)
    class Free(NearestVisit):
        softness: float = tulse_jax.setting(1.0, "", free=True)

    first, second = (tulse_jax.fit("city.csv", Free, "free", softness=n).fitted.near_meters for n in (1, 2))
    assert second == pytest.approx(2 * first)

    class Undecorated(NearestVisit):
        softness: float = 3.0

    with pytest.raises(InputError, match=r"Undecorated\.softness needs"):
        tulse_jax.fit("city.csv", Undecorated)


def test_a_fitted_value_that_would_not_be_saved_whole_is_refused(city):
    class Undecorated(FittedClassifier):
        def __init__(self, users):
            self.users = users

        def score(self, queries):
            return Scores.of_all_users(np.zeros((len(queries), self.users)))

    @dataclasses.dataclass(frozen=True)
    class Careless(Linker):
        fitted = Undecorated

        def fit(self, train, validation, context):
            return Undecorated(context.users)

    with pytest.raises(InputError, match="its users would not be saved"):
        tulse_jax.fit(city, Careless)
