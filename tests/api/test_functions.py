"""The public functions, as `help` shows them and as programs call them."""

import doctest
import json
import struct

import jax
import numpy as np
import pytest
from helpers import TINY, as_points, dataset_in, linking_data, stored
from tensorboardX.proto.event_pb2 import Event

import tulse_jax
from tulse_jax import InputError, Model
from tulse_jax.data.parts import InMemory
from tulse_jax.linking.linker import Context
from tulse_jax.linking.neural.papers import TulseLinker

PUBLIC = [
    getattr(tulse_jax, name)
    for name in ("fit", "load", "prepare", "compare", "protect", "audit", "simulate", "setting")
]
PUBLIC += [Model.link, Model.detect, Model.embed, Model.attention, tulse_jax.Tulse, tulse_jax.DummyCnn]


@pytest.mark.parametrize("function", PUBLIC, ids=lambda function: function.__name__)
def test_the_example_in_the_help_runs(function, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(function.__doc__, {}, function.__name__, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert (failed, attempted > 0) == (0, True)


def test_presets_lists_and_numpy_numbers_mean_what_flags_mean(city, tmp_path):
    (tmp_path / "own.flags").write_text("--bounding_box=-31,44,-29,46 --cell_meters=150 --test_per_user=3 --heads=2")
    expected = tulse_jax.prepare(city, tmp_path / "work", preset=tmp_path / "own.flags")
    numbers = {"cell_meters": np.int64(150), "test_per_user": np.int32(3), "split_seed": np.float32(0)}
    assert tulse_jax.prepare(city, tmp_path / "work", bounding_box=np.array([-31, 44, -29, 46]), **numbers) == expected
    demo = tulse_jax.fit(None, "aaf", preset="demo", users=np.int8(4))
    assert (demo.metrics["users"], demo.metrics["simulated"]) == (4, True)
    with pytest.raises(InputError, match=r"Unknown setting.*epocs"):
        tulse_jax.fit(city, "aaf", preset={"epocs": 3})
    with pytest.raises(InputError, match="must be of type int"):
        tulse_jax.fit(city, "tulse", epochs=2.5)


def test_a_fitted_models_params_embeddings_and_attention_are_those_of_the_exported_module(tulse):
    queries = dataset_in(tulse.workdir).load(["test"])
    batch = tulse.fitted.sequences(queries).batch(np.arange(len(queries)), int(queries.lengths.max()))
    points = tulse.fitted.encoding.table[batch["tokens"][..., 0]]
    mask = np.arange(points.shape[1]) < batch["length"][:, None]
    network = tulse_jax.Tulse(len(tulse.users), TINY["units"], TINY["heads"])

    def outputs(method):
        return jax.jit(lambda: network.apply({"params": tulse.params}, points, mask, method=method))()

    np.testing.assert_allclose(
        jax.nn.log_softmax(outputs("__call__")), tulse.fitted.score(queries).log_probability, atol=1e-5
    )
    anonymous = as_points(stored(tulse.workdir, ["test"])).drop_columns("user")
    for table, column, expected in (
        (tulse.embed(anonymous), "embedding", outputs("embed")),
        (tulse.attention(anonymous), "attention", outputs("attention").swapaxes(1, 2)[mask]),
    ):
        found = table.to_pandas().astype({"trajectory": int}).sort_values("trajectory", kind="stable")
        np.testing.assert_allclose(np.stack(found[column]), expected, atol=1e-5)
    np.testing.assert_allclose(found.groupby("trajectory").attention.sum().tolist(), 1, atol=1e-5)


def test_a_model_shows_its_real_settings_and_cannot_be_changed_through_its_params(tulse):
    assert (tulse.method.epochs, tulse.method.units) == (3, 8)
    tulse.params["pooling"]["scales"] = 0
    assert tulse.params["pooling"]["scales"].shape == (2, 16)
    with pytest.raises(ValueError, match="immutable"):
        tulse.fitted.params["pooling"]["scales"] = 0


def test_a_model_says_what_it_lacks(city):
    model = tulse_jax.fit(city, "aaf")
    for use in (lambda: model.params, lambda: model.embed(city), lambda: model.attention(city)):
        with pytest.raises(InputError, match="aaf is no"):
            use()


def test_a_linker_gives_the_same_weights_from_memory_as_from_a_folder(tulse):
    train, validation, _ = linking_data(tulse.workdir)
    fitted = TulseLinker.pick(TINY).fit(InMemory(train.load()), InMemory(validation.load()), Context(users=12))
    jax.tree.map(np.testing.assert_array_equal, fitted.variables["params"], tulse.params)


def scalars_in(folder):
    for path in sorted(folder.iterdir()):
        rest = path.read_bytes()
        while rest:
            [size] = struct.unpack("<Q", rest[:8])
            event = Event.FromString(rest[12 : 12 + size])
            yield from ((value.tag, event.step, value.simple_value) for value in event.summary.value)
            rest = rest[16 + size :]


def test_a_run_records_itself_and_its_curves_and_a_trace(city, tmp_path):
    tulse_jax.fit(city, "tulse", tmp_path, tensorboard=True, **TINY | {"epochs": 1})
    metrics = tulse_jax.fit(city, "tulse", tmp_path, tensorboard=True, profile=True, **TINY).metrics
    first, second = json.loads((tmp_path / "run.json").read_text())["invocations"]
    assert (first["settings"]["epochs"], second["settings"]["epochs"]) == (1, 3)
    assert (second["settings"]["dropout"], second["settings"]["encoder"], metrics["precision"]) == (
        0.6,
        "bilstm",
        "float32",
    )
    assert second["versions"]["jax"] == jax.__version__
    assert second["devices"] == [device.device_kind for device in jax.devices()]
    assert second["command"] and np.datetime64(first["date"][:-6]) <= np.datetime64(second["date"][:-6])

    curves = metrics["curves"]
    expected = [(name, n, pytest.approx(value)) for name in sorted(curves) for n, value in enumerate(curves[name], 1)]
    assert sorted(scalars_in(tmp_path / "tensorboard")) == expected and len(expected) == 6
    [trace] = (tmp_path / "profile").rglob("*.xplane.pb")
    assert b"dot" in trace.read_bytes()
