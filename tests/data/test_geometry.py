import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tulse_jax.core import ragged
from tulse_jax.data import grid
from tulse_jax.data.clock import HOUR_US, SECOND_US
from tulse_jax.data.segment import cut, thin
from tulse_jax.data.settings import DataSettings

latitudes = st.floats(-90, 90) | st.floats(89.99, 90) | st.floats(-90, -89.99)
longitudes = st.floats(-180, 180) | st.floats(179.999, 180) | st.floats(-180, -179.999)


def meters_between(first, second):
    return np.linalg.norm(grid.earth_centered_meters(*first) - grid.earth_centered_meters(*second), axis=0)


@given(latitudes, longitudes, st.sampled_from([1, 25, 200, 5000]))
def test_a_point_is_near_the_centre_of_its_cell(latitude, longitude, meters):
    point = np.array([latitude]), np.array([longitude])
    cell = grid.cell_index(*point, meters)
    assert meters_between(point, grid.cell_center(cell, meters)) < 1.01 * meters
    assert grid.cell_index(*grid.cell_center(cell, meters), meters) == cell


@given(st.floats(-89.9, 89.9), longitudes)
def test_cells_keep_their_size_everywhere(latitude, longitude):
    line_m = np.linspace(0, 2000, 4001)
    for east_m, north_m in ((line_m, 0 * line_m), (0 * line_m, line_m)):
        cells = grid.cell_index(*grid.displaced(latitude, longitude, east_m, north_m), 100)
        assert 20 <= len(np.unique(cells)) <= 22


def test_both_names_of_the_antimeridian_give_one_cell():
    east, west = grid.cell_index(np.array([10.0, 10.0]), np.array([180.0, -180.0]), 200)
    assert east == west


@given(st.lists(st.tuples(st.integers(0, 400), st.booleans()), min_size=1, max_size=80), st.floats(1.5, 10))
def test_thinning_matches_a_plain_loop(steps, base):
    seconds = np.cumsum([gap for gap, _ in steps])
    starts = np.array([True] + [moved and gap % 3 == 0 for gap, moved in steps[1:]])
    expected = []
    for time, start in zip(seconds, starts, strict=True):
        if start:
            first, k = time, 1
        due = not start and time - first >= base**k
        k += due
        expected.append(bool(start or due))
    assert thin(seconds * SECOND_US, starts, base).tolist() == expected


@given(st.integers(1, 200_000))
def test_a_stay_keeps_a_logarithm_of_its_points(seconds):
    kept = thin(np.arange(seconds + 1) * SECOND_US, ragged.changes(np.zeros(seconds + 1)), 10)
    assert kept.sum() == len(str(seconds))


def starts_at(hours, cells, **settings):
    first = ragged.changes(np.zeros(len(hours)))
    time_us = (np.array(hours) * HOUR_US).astype(np.int64)
    return np.flatnonzero(cut(time_us, np.array(cells), first, DataSettings(**settings))).tolist()


def test_only_a_gap_over_six_hours_cuts():
    assert starts_at([0, 6, 12.001], [1, 2, 3]) == [0, 2]


def test_an_always_on_phone_is_cut_after_long_stays_and_whole_days():
    night = [0, 1, 1, 1, 1, 1, 1, 1, 1, 2]
    assert starts_at(range(10), night) == [0, 9]
    assert starts_at(range(10), night, stay_hours=0) == [0]
    assert starts_at(range(50), range(50)) == [0, 24, 48]
    assert starts_at(range(50), range(50), max_hours=0) == [0]
