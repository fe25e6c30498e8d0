"""Work beyond memory gives what the plain way gives in it."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from tulse_jax.core import sums
from tulse_jax.core.piles import Piles, Room
from tulse_jax.core.tables import evenly_cut

numbers = st.sampled_from([-(2**63), -256, -1, 0, 1, 256, 2**40, 2**63 - 1])
pieces = st.lists(arrays.arrays(np.int64, st.tuples(st.integers(0, 20), st.just(2)), elements=numbers), max_size=5)


@pytest.fixture(scope="module", params=[3, 1000])
def room(request, tmp_path_factory):
    return Room(20, request.param, tmp_path_factory.mktemp("piles"))


@given(st.lists(st.lists(st.integers(0, 3)), min_size=1, max_size=5))
def test_each_pile_gets_its_rows_in_their_order(room, deals):
    piles = Piles(room, 4)
    expected = [[] for _ in range(4)]
    for deal, chosen in enumerate(deals):
        names = [f"{deal}/{row}" for row in range(len(chosen))]
        piles.deal(pa.table({"name": pa.array(names, pa.string())}), np.array(chosen, int))
        for name, pile in zip(names, chosen, strict=True):
            expected[pile].append(name)
    assert [pile["name"].to_pylist() for pile in piles.drained()] == expected


def test_piles_that_get_nothing_take_no_disk(tmp_path):
    table = pa.table({"name": ["somebody"] * 10_000})
    piles = Piles(Room(folder=tmp_path), 200)
    piles.deal(table, np.full(len(table), 199))
    assert table.nbytes < piles._file.tell() < 1.1 * table.nbytes


@given(pieces)
def test_rows_come_in_order(room, given_rows):
    found = [row for rows in sums.in_order(given_rows, room) for row in rows.tolist()]
    assert found == sorted(row for rows in given_rows for row in rows.tolist())


def test_rows_that_came_in_order_are_still_shared_out_evenly(tmp_path):
    rows = np.split(np.arange(10_000)[:, None], 2)
    assert max(map(len, sums.in_order(rows, Room(10_000, 1000, tmp_path)))) < 1100


@given(pieces)
def test_each_key_comes_once_with_its_sum(room, given_keys):
    found = sums.summed(((keys, np.full((len(keys), 1), 3)) for keys in given_keys), room)
    totals = [(tuple(key), total) for keys, values in found for key, [total] in zip(keys, values, strict=True)]
    assert sorted(totals) == sorted(Counter(tuple(key) for keys in 3 * given_keys for key in keys).items())


def test_what_is_kept_can_be_gone_through_twice_at_once_and_has_no_name(room):
    kept = room.kept(iter("abc"))
    assert list(zip(kept, kept, strict=True)) == [("a", "a"), ("b", "b"), ("c", "c")]
    assert not list(room.folder.iterdir())


@given(st.lists(st.integers(0, 12)))
def test_an_even_cut_does_not_show_how_the_rows_came(sizes):
    whole = pa.table({"row": np.arange(sum(sizes))})
    given_tables = (whole.slice(sum(sizes[:number]), size) for number, size in enumerate(sizes))
    chunks = [chunk.to_pylist() for table in evenly_cut(given_tables, 5) for chunk in table["row"].chunks]
    assert chunks == [list(range(first, min(first + 5, len(whole)))) for first in range(0, len(whole), 5)]
