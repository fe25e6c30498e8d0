import collections
import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tulse_jax import InputError
from tulse_jax.core.records import Record, from_arrays, stored_form
from tulse_jax.linking.threat import Knowledge, ThreatModel
from tulse_jax.training.settings import ModelSettings

NAMES = st.text("abc_", min_size=1, max_size=3)
ARRAYS = st.lists(st.floats(-9, 9), max_size=3).map(np.array)
TREES = st.recursive(
    ARRAYS, lambda tree: st.lists(tree, min_size=1) | st.dictionaries(NAMES, tree, min_size=1), max_leaves=6
)


@dataclasses.dataclass(frozen=True, eq=False)
class Everything(Record):
    method: ModelSettings
    tree: dict
    names: tuple[str, ...] = ()
    threat: ThreatModel | None = None
    count: int = 0


@given(
    st.dictionaries(NAMES, TREES),
    st.lists(NAMES).map(tuple),
    st.none() | st.builds(ThreatModel, st.sampled_from(Knowledge)),
)
def test_a_record_comes_back_from_its_arrays(tree, names, threat):
    value = Everything(ModelSettings(3), tree, names, threat, count=7)
    back = from_arrays(Everything, stored_form(value, value.method), value.method)
    np.testing.assert_equal(vars(back), vars(value))
    assert type(back.count) is int


def test_a_record_cannot_be_changed_and_spares_its_makers_array():
    own = np.zeros(2)
    value = Everything(ModelSettings(), {"weights": own})
    with pytest.raises(ValueError, match="read-only"):
        value.tree["weights"][0] = 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        value.count = 1
    assert own.flags.writeable


@pytest.mark.parametrize(
    "item",
    [
        object(),
        {1: np.zeros(1)},
        {"a/b": np.zeros(1)},
        np.ones(2, jnp.bfloat16),
        [{}, {"a": 1}],
        [np.zeros(1), None, np.zeros(1)],
        collections.namedtuple("Pair", "a b")(np.zeros(1), np.zeros(1)),
        ModelSettings(5),
        ThreatModel(),
    ],
)
def test_what_would_not_come_back_the_same_is_refused(item):
    with pytest.raises(InputError, match="tree/item"):
        stored_form(Everything(ModelSettings(), {"item": item}), ModelSettings())


def test_mixed_items_and_unions_keep_their_values_and_another_method_is_refused():
    @dataclasses.dataclass(frozen=True)
    class Mixed(Record):
        method: ModelSettings
        pair: tuple[str, float]
        number: int | float

    value = Mixed(ModelSettings(), ("a", 0.5), 0.5)
    assert from_arrays(Mixed, stored_form(value, value.method), value.method) == value
    with pytest.raises(InputError, match="method cannot be stored"):
        stored_form(value, ModelSettings(1))
