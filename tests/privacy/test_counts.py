"""Tables of flows and visits, with and without differential privacy."""

import numpy as np
import opendp.prelude as dp
import pandas as pd
import pytest
from helpers import commutes, quadrants
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import sparse

import tulse_jax
from tulse_jax.core.piles import Room
from tulse_jax.data import grid
from tulse_jax.privacy.judging.table import Table
from tulse_jax.privacy.periods import Periods
from tulse_jax.privacy.protecting import private_counts
from tulse_jax.privacy.tally import Shape, Tally, distinct
from tulse_jax.privacy.zones import Cells

TRIPS = commutes(600)
ENDS = ["origin_latitude", "origin_longitude", "destination_latitude", "destination_longitude"]


def table_of(trips, mechanism, **settings):
    table, key = tulse_jax.protect(trips, mechanism, quiet=True, **settings)
    assert key is None
    return table.to_pandas()


def plain_flows(trips, meters):
    cells = (
        grid.cell_index(trips[f"{end}_lat"].values, trips[f"{end}_lon"].values, meters) for end in ("start", "end")
    )
    centers = np.concatenate([grid.cell_center(cell, meters) for cell in cells]).round(6)
    return trips.assign(**dict(zip(ENDS, centers, strict=True))).groupby(ENDS).user.agg(["size", "nunique"])


def test_flows_are_the_counts_that_enough_people_share():
    true = plain_flows(TRIPS, 3000)
    found = table_of(TRIPS, "flows:meters=3000:min_people=10")
    assert list(found) == ["origin", "destination", *ENDS, "trips"]
    assert found.set_index(ENDS).trips.to_dict() == true["size"][true["nunique"] >= 10].to_dict()


def test_small_counts_give_way_to_their_mean():
    true = plain_flows(TRIPS, 3000).query("nunique >= 10")
    found = table_of(TRIPS, "flows:meters=3000:min_people=10:average_below=20").set_index(ENDS).trips[true.index]
    is_small = true["nunique"] < 20
    assert set(found[is_small]) == {round(true["size"][is_small].mean())}
    assert (found == true["size"])[~is_small].all() and not is_small.all()


def test_counts_by_polygon_period_and_kept_column(tmp_path):
    zones = quadrants(tmp_path / "zones.json")
    found = table_of(TRIPS, "no_dates,flows:hours=12:min_people=2", zones=zones, keep="purpose")
    is_counted = (TRIPS.start_lat > 45) & (TRIPS.start_lon < 9) & (TRIPS.purpose == "work")
    is_counted &= (TRIPS.start_time.dt.day_of_week < 5) & (TRIPS.start_time.dt.hour >= 12)
    rows = found.query("origin == 'NW' and purpose == 'work' and day == 'weekday' and hour == 12")
    assert rows.trips.sum() == is_counted.sum()


@pytest.mark.parametrize("kind", ["flows", "visits"])
@pytest.mark.parametrize("guard", ["min_people=2", "min_people=10:average_below=50", "epsilon=1", "epsilon=20"])
def test_a_commuter_between_places_of_their_own_shows_in_no_table(kind, guard):
    commuter = commutes(1, 400).assign(user="commuter", start_lat=46.0, start_lon=9.0, end_lat=46.2, end_lon=9.0)
    found = table_of(pd.concat([TRIPS, commuter]), f"{kind}:meters=5000:{guard}")
    assert found.filter(like="latitude").max().max() < 45.5


def test_private_flows_are_near_the_true_ones_and_never_the_same():
    trips = commutes(3000, 4)
    true = plain_flows(trips, 5000)["size"]
    first, second = (table_of(trips, "flows:meters=5000:epsilon=1").set_index(ENDS).trips for _ in range(2))
    assert np.minimum(first.reindex(true.index, fill_value=0) / first.sum(), true / true.sum()).sum() > 0.7
    assert first.sum() == pytest.approx(len(trips), rel=0.5)
    assert not first.equals(second)


@pytest.mark.parametrize("people", [[0, 0, 3000], [400, 300, 100, 90]])
def test_the_total_counts_the_next_class_of_travellers_but_no_far_one_that_noise_lifts(people, monkeypatch):
    budget = private_counts.Budget(1, 1e-6)
    deviation = budget.deviation(private_counts.TOTAL_SHARE, length=1)
    by_size = np.pad(people, (0, private_counts.SIZE_CLASSES - len(people)))

    def total(deviations):
        monkeypatch.setattr(type(budget), "noisy", lambda *_, **__: by_size + deviation * deviations)
        return private_counts._in_trips(np.ones(1), 1, by_size, budget).sum()

    classes = np.arange(private_counts.SIZE_CLASSES)
    exact = total(0 * classes)
    assert 1 <= exact / (by_size @ 2**classes) < 1.5
    assert total(4 * (classes == 11)) == exact
    assert total(2 * (classes == len(people))) > exact


@given(arrays.arrays(float, (3, 70), elements=st.integers(0, 10**5)), st.booleans())
def test_what_a_person_adds_is_bounded_and_depends_on_nobody_else(counts, counts_repeats):
    added = private_counts.bounded(sparse.csr_array(counts), counts_repeats).toarray()
    assert np.linalg.norm(added, axis=1).max() <= private_counts.LENGTH
    assert np.count_nonzero(added, axis=1).max() <= private_counts.ROWS_OF_PERSON
    alone = private_counts.bounded(sparse.csr_array(counts[:1]), counts_repeats).toarray()
    np.testing.assert_array_equal(alone, added[:1])


def tally_of(by_person, kind="flows"):
    """Of trips among three zones."""
    zones = Cells(5000).of(np.array([[45.0, 9.0], [45.1, 9.0], [45.2, 9.0]]))
    pairs = [[origin, destination, 0] for origin in zones for destination in zones]
    keys = distinct(np.array(pairs if kind == "flows" else [[zones[0], period] for period in range(9)]))[0]
    return Tally(Shape(kind, Cells(5000), Periods()), keys, sparse.csr_array(1.0 * by_person), by_person.sum())


def private(tally, epsilon):
    return private_counts.private(tally.shape, [tally], epsilon, 1e-6, Room())


@pytest.mark.parametrize("kind", ["flows", "visits"])
@pytest.mark.parametrize("epsilon", [0.5, 4])
def test_all_that_is_drawn_adds_up_to_epsilon(kind, epsilon, monkeypatch):
    spent = []
    run = dp.Measurement.__call__
    length = private_counts.LENGTH

    def noted(measurement, values):
        if isinstance(values, dict):
            spent.append(measurement.map((private_counts.ROWS_OF_PERSON, length, length)))
        else:
            spent.append((measurement.map(1 if len(values) == private_counts.SIZE_CLASSES else length), 0))
        return run(measurement, values)

    monkeypatch.setattr(dp.Measurement, "__call__", noted)
    private(tally_of(np.ones((2000, 9), int), kind), epsilon)
    rho, delta = np.sum(spent, 0)
    space = dp.atom_domain(T=float, nan=False), dp.absolute_distance(T=float)
    whole = dp.c.make_zCDP_to_approxDP(dp.m.make_gaussian(*space, (2 * rho) ** -0.5)).map(1.0)
    assert 0.98 * epsilon < whole.epsilon(1e-6 - delta) <= 1.0001 * epsilon


def test_one_who_knows_everybody_else_stays_within_epsilon():
    """The target is as unusual as can be: all their many trips are in one row. The test is the best there is."""
    others = np.random.default_rng(0).poisson(0.5, (300, 9))
    worlds = tally_of(np.vstack([others, 500 * np.eye(9, dtype=int)[:1]])), tally_of(others)

    def share_of_row(tally):
        counts = private(tally, 1.0)
        return counts.values[(counts.keys == tally.keys[0]).all(1)].sum() / counts.values.sum()

    inside, outside = (np.array([share_of_row(world) for _ in range(300)]) for world in worlds)
    cut = np.median([inside, outside])
    assert np.mean(inside > cut) - np.mean(outside > cut) < np.tanh(1 / 2)


@pytest.mark.parametrize(("min_people", "average_below"), [(4, 0), (4, 9)])
def test_the_judge_knows_what_a_table_would_be_without_a_person(min_people, average_below):
    by_person = np.random.default_rng(0).poisson(np.linspace(0.02, 0.5, 80), (40, 80))

    def published(counts):
        people = np.count_nonzero(counts, axis=0)
        return np.select([people < min_people, people < average_below], [0, 6.5], counts.sum(0))

    table = Table.learned(sparse.csr_array(1.0 * by_person), published(by_person), np.ones(80, bool))
    for person, own in enumerate(by_person):
        rows = np.flatnonzero(own)
        np.testing.assert_allclose(table.without(rows, own[rows]), published(np.delete(by_person, person, 0))[rows])
