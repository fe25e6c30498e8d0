import dataclasses
import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from helpers import as_points, dataset_in, stored

import tulse_jax
from tulse_jax.core.rates import auroc
from tulse_jax.data.settings import CitySettings
from tulse_jax.data.simulate import simulated_table
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.linking.evidence import packs, training
from tulse_jax.linking.evidence.episodes import episodes
from tulse_jax.linking.evidence.gallery import TRAJECTORIES_PER_ENTRY, Gallery
from tulse_jax.linking.evidence.known import Known
from tulse_jax.linking.evidence.linker import EvidenceScorer
from tulse_jax.linking.evidence.marks import marks_of
from tulse_jax.linking.evidence.statistics import View, statistic_names, statistics
from tulse_jax.linking.threat import ThreatModel

pytestmark = pytest.mark.xdist_group("evidence")
USERS = 30
fit_with_test_set = functools.partial(tulse_jax.fit, split="balanced")


@pytest.fixture(scope="module")
def two_years():
    return simulated_table(CitySettings(USERS, 300, days=730))


@pytest.fixture(scope="module")
def this_year(two_years):
    return two_years.filter(pc.equal(pc.year(two_years["time"]), 2024))


@pytest.fixture(scope="module")
def model(this_year):
    return fit_with_test_set(this_year)


def accuracy(model, points, **options):
    links = model.link(points, top_k=1, **options)
    return pc.mean(pc.equal(links["pseudonym"], links["user"])).as_py()


def test_it_beats_counting_and_is_calibrated(model, this_year):
    test = model.metrics["test"]
    assert test["acc@1"] > fit_with_test_set(this_year, "naive_bayes").metrics["test"]["acc@1"]
    assert test["calibration_error"] < 0.1


def test_a_training_trajectory_sees_a_gallery_rebuilt_without_it(model):
    known = Known(dataset_in(model.workdir).load(["train"]), USERS, "UTC")
    episode = next(episodes(known.trajectories, ThreatModel(), True, 10**6, np.random.default_rng(0)))
    assert not np.isin(known.trajectories.trajectory_index[episode.in_gallery], episode.queries).any()
    episode = dataclasses.replace(episode, queries=episode.queries[:1])
    [batch] = training.packs_of(known, episode, statistic_names())

    rest, own = (
        known.trajectories.take(np.unique(known.trajectories.trajectory_index[episode.in_gallery])),
        known.trajectories.take(episode.queries),
    )
    rebuilt = Gallery(marks_of(rest, "UTC"), rest.user[rest.trajectory_index], USERS)
    candidates = np.tile(batch["users"][0, 0], (own.lengths[0], 1))
    expected = statistics(
        rebuilt, marks_of(own, "UTC"), candidates, np.full(len(candidates), episode.view), statistic_names()
    )
    np.testing.assert_array_equal(
        batch["statistics"][0, : len(candidates)], expected.transpose(1, 2, 0).astype(np.float16)
    )


def test_renaming_and_reordering_users_changes_nothing(model, this_year):
    renamed = this_year.set_column(0, "user", pc.utf8_reverse(this_year["user"]))
    other = fit_with_test_set(renamed.take(np.random.default_rng(0).permutation(len(renamed))))
    first, second = (
        sorted(
            (row["probabilities"], [u[::step] for u in row["ranked_users"]])
            for row in pq.read_table(m.workdir / "predictions.parquet").to_pylist()
        )
        for m, step in ((model, 1), (other, -1))
    )
    assert [users for _, users in first] == [users for _, users in second]
    np.testing.assert_allclose([p for p, _ in first], [p for p, _ in second], atol=1e-6)


def test_with_shuffled_labels_it_falls_to_chance(model):
    table = stored(model.workdir)
    shuffled = table.set_column(1, "user", table["user"].take(np.random.default_rng(0).permutation(len(table))))
    assert fit_with_test_set(as_points(shuffled)).metrics["test"]["acc@1"] < 2 / USERS


def test_pointed_at_next_year_it_does_nearly_as_well_as_with_dates_off(this_year, two_years):
    next_year = two_years.filter(pc.equal(pc.year(two_years["time"]), 2025))
    assert (
        accuracy(tulse_jax.fit(this_year), next_year)
        >= accuracy(tulse_jax.fit(this_year, dates=False), next_year) - 0.015
    )


def test_a_trajectory_that_the_gallery_holds_is_linked_to_its_owner(model):
    assert accuracy(model, as_points(stored(model.workdir, ["train"]))) > 0.9


@pytest.mark.parametrize("settings", [{"dates": False}, {"split": "chronological"}], ids=str)
def test_so_it_is_by_a_model_that_was_trained_for_another_threat(this_year, settings):
    other = tulse_jax.fit(this_year, **settings)
    assert accuracy(other, as_points(stored(other.workdir, ["train"]))) > 0.9


def test_a_kept_column_helps_and_leaving_it_blank_does_no_harm(this_year, two_years):
    def with_category(points):
        """It follows from the place, and half of the time tells one user in three."""
        place = (points["latitude"].to_numpy() * 1e6).astype(int) % 7
        taste = pc.utf8_slice_codeunits(points["user"], -2).cast(pa.int64()).to_numpy() % 3
        category = np.where(np.random.default_rng(0).random(len(points)) < 0.5, place, 7 + taste)
        return points.append_column("category", pa.array(category).cast(pa.string()))

    next_year = two_years.filter(pc.equal(pc.year(two_years["time"]), 2025))
    blank = next_year.append_column("category", pa.array([""] * len(next_year)))
    kept = tulse_jax.fit(with_category(this_year), keep="category")
    without = accuracy(tulse_jax.fit(this_year), next_year)
    assert accuracy(kept, with_category(next_year)) > without + 0.05
    assert accuracy(kept, blank) > without - 0.03
    with pytest.raises(tulse_jax.InputError, match="needs exactly one column category"):
        kept.link(next_year)


def test_dates_count_only_where_the_gallery_covers_them(model):
    queries = dataset_in(model.workdir).load(["test"])
    linker = model.fitted.with_gallery(dataset_in(model.workdir).load(["train"]))

    def shifted(weeks):
        return dataclasses.replace(queries, time_us=queries.time_us + weeks * 7 * 86_400 * 10**6)

    assert (linker.views(queries) == View.DATED).mean() > 0.95
    for near, far in ((60, 300), (-60, -300)):
        np.testing.assert_array_equal(*(linker.score(shifted(weeks)).log_probability for weeks in (near, far)))


def test_link_repeats_the_test_ranks_and_pooling_helps(model):
    points = as_points(stored(model.workdir, ["test"]))
    links = model.link(points.drop_columns("user"), top_k=10).to_pandas()
    expected = {
        str(r["id"]): r["ranked_users"] for r in pq.read_table(model.workdir / "predictions.parquet").to_pylist()
    }
    assert links.groupby("trajectory").user.agg(list).to_dict() == expected
    assert accuracy(model, points, pool=True) > 0.9 > accuracy(model, points)


def test_new_users_in_a_new_city_need_no_training(model, tmp_path):
    tulse_jax.prepare(simulated_table(CitySettings(90, 150, city_seed=5)), tmp_path)
    known, test = (as_points(stored(tmp_path, [part])) for part in ("train", "test"))
    assert accuracy(model, test, gallery=known) > 0.25


def test_strangers_are_doubted(model):
    known, test = (as_points(stored(model.workdir, [part])) for part in ("train", "test"))
    links = model.link(test, known.filter(pc.less(known["user"], "simulated-000024")), top_k=1)
    stranger = pc.greater_equal(links["pseudonym"], "simulated-000024").to_numpy()
    doubt = links["absent_probability"].to_numpy()
    assert auroc(doubt[stranger], doubt[~stranger]) > 0.65


def test_under_a_temporal_split_it_is_calibrated_on_dates_after_the_gallery(this_year, monkeypatch):
    """A newcomer's trips are trained on, however late they are."""
    late = this_year.filter(pc.equal(pc.month(this_year["time"]), 10)).slice(0, 40)
    newcomer = late.set_column(0, "user", pa.array(["newcomer"] * len(late), late["user"].type))
    newcomer = newcomer.set_column(late.schema.get_field_index("latitude"), "latitude", pc.add(late["latitude"], 0.01))
    views = []
    packer = EvidenceScorer.packer
    monkeypatch.setattr(EvidenceScorer, "packer", lambda *given: views.append(given[2]) or packer(*given))
    tulse_jax.fit(pa.concat_tables([this_year, newcomer]), split="temporal", training_points=2000)
    assert set(views[0]) == {View.LATER}


@pytest.mark.parametrize("seed", range(3))
def test_overlap_and_company_match_a_plain_count(model, seed):
    known = Known(dataset_in(model.workdir).load(["train"]), USERS, "UTC")
    trips = known.trajectories
    gallery = known.index(True).gallery
    test = dataset_in(model.workdir).load(["test"])
    random = np.random.default_rng(seed)
    queries = test.take(random.choice(len(test), 20, replace=False))
    marks = marks_of(queries, "UTC")
    everybody = np.tile(np.arange(USERS), (len(queries.cell), 1))
    names = ["overlap.any", "company.candidate_by_date"]
    overlap, company = statistics(gallery, marks, everybody, np.full(len(everybody), View.DATED), names)

    cells = [set(each) for each in np.split(trips.cell, trips.offsets[1:-1])]
    _, visits = np.unique(np.stack([trips.user_index, trips.cell]), axis=1, return_inverse=True)
    is_frequent = np.bincount(visits)[visits] > TRAJECTORIES_PER_ENTRY
    for first, own in zip(queries.offsets, np.split(queries.cell, queries.offsets[1:-1]), strict=False):
        summed = np.bincount(trips.user, [len(each & set(own)) / len(each | set(own)) for each in cells])
        is_whole = ~np.isin(np.arange(USERS), trips.user_index[is_frequent & np.isin(trips.cell, own)])
        expected = np.log((summed + 0.02) / (np.bincount(trips.user) + 3))
        np.testing.assert_allclose(overlap[first, is_whole], expected[is_whole], atol=1e-4)
    for point, cell in enumerate(queries.cell):
        gaps = np.where(trips.cell == cell, np.abs(known.marks.seconds - marks.seconds[point]), 10**9)
        nearness = max(0, 8 - np.log(gaps.min() + 30))
        expected = nearness * (np.arange(USERS) == trips.user_index[gaps.argmin()])
        np.testing.assert_allclose(company[point], expected, atol=1e-4)


def test_statistics_are_found_by_their_stored_names(model):
    known, queries = (dataset_in(model.workdir).load([part]) for part in ("train", "test"))
    fitted = model.fitted
    assert fitted.statistics == statistic_names() and len(set(fitted.statistics)) == fitted.scaling.shape[1]
    point = dict(fitted.params["point"]) | {"kernel": fitted.params["point"]["kernel"][::-1]}
    reordered = dataclasses.replace(
        fitted,
        statistics=fitted.statistics[::-1],
        scaling=fitted.scaling[:, ::-1],
        params=dict(fitted.params) | {"point": point},
    )
    np.testing.assert_allclose(
        *(f.with_gallery(known).score(queries).log_probability for f in (fitted, reordered)), atol=1e-3
    )
    with pytest.raises(tulse_jax.InputError, match="such as gone"):
        dataclasses.replace(fitted, statistics=("gone", *fitted.statistics[1:])).with_gallery(known)


def test_made_up_times_are_not_taken_for_real_ones(model):
    points = as_points(stored(model.workdir, ["test"]))
    timeless = points.drop_columns("time")
    for data, gallery in ((timeless, None), (points, timeless)):
        with pytest.raises(tulse_jax.InputError, match="with dates, and this input has the order of the rows"):
            model.link(data, gallery)


def test_trajectories_that_overlap_in_time_keep_their_own_cells():
    seconds = np.array([0, 20, 40, 10, 30, 50])
    nowhere = np.full(6, np.nan)
    two = Trajectories(
        np.zeros(2, int), np.array([3, 3]), seconds * 10**6, nowhere, nowhere, np.arange(6), seconds >= 0
    )
    assert Known(two, 1, "UTC").index(True).gallery.routes.cells.tolist() == [3, 3]


def test_places_without_coordinates(this_year):
    place = pc.binary_join_element_wise(*(this_year[name].cast(pa.string()) for name in ("latitude", "longitude")), "/")
    assert (
        fit_with_test_set(this_year.select(["user", "time"]).append_column("poi", place)).metrics["test"]["acc@1"] > 0.3
    )


@pytest.mark.parametrize("seed", range(5))
def test_packs_hold_every_trajectory_once(seed):
    lengths = np.random.default_rng(seed).zipf(1.8, 3000)
    slots = np.concatenate(packs.layout(lengths))
    assert sorted(slots[slots >= 0]) == list(range(3000))
    assert (np.minimum(lengths, packs.PACK_POINTS)[slots] * (slots >= 0)).sum(1).max() <= packs.PACK_POINTS
