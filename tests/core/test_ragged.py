import numpy as np
import pytest

from tulse_jax.core import ragged


@pytest.mark.parametrize("bound", [1, 50, ragged.MOST_TABULATED_KEYS + 1])
@pytest.mark.parametrize("seed", range(3))
def test_a_finder_answers_as_a_search_does(bound, seed):
    random = np.random.default_rng(seed)
    keys = np.unique(random.integers(bound, size=10 * seed))
    asked = np.concatenate([keys, random.integers(bound, size=30), [0, bound - 1]])
    expected = [keys.tolist().index(key) if key in keys else len(keys) for key in asked]
    assert ragged.finder(keys, bound)(asked).tolist() == expected
