import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tulse_jax.data import grid
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.dummies import sections, thresholds, vote
from tulse_jax.dummies.cnn import total_softmax
from tulse_jax.dummies.tracks import cut_tracks, some_logged_slowly
from tulse_jax.layers.convolution import MultiWidthConvolution

ORIGIN = np.array([40.0, 179.9995])  # Tracks from here cross the antimeridian.


def one_trajectory(seconds, meters):
    latitude, longitude = grid.at_meters(np.array(meters, float), ORIGIN).T
    time_us = (np.array(seconds) * 1e6).astype(np.int64)
    return Trajectories(np.array([0]), np.array([len(time_us)]), time_us, latitude, longitude, time_us, time_us > -1)


def test_worked_examples_of_rt_and_ft():
    # It waits, goes 3 north, waits, turns left for 4, and turns right for 1.
    segments = np.array([0, 3j, 0, -2, -2, 1j, 0], np.complex64)
    expected = [[0, 0], [0, 0], [3, 0], [3, 0], [3, 2], [3, 4], [4, 4], [4, 4]]
    np.testing.assert_allclose(sections.relative_trajectory(segments), np.divide(expected, 8), atol=1e-6)
    turns, shares = sections.feature_trajectory(segments).T
    np.testing.assert_allclose(np.degrees(turns), [0, 0, 0, 90, 0, -90, 0], atol=1e-4)
    np.testing.assert_allclose(shares, np.divide([0, 3, 0, 2, 2, 1, 0], 8))


@given(st.integers(0, 10**6), st.floats(0, 6.28), st.floats(0.1, 30), st.floats(-70, 70), st.floats(-180, 180))
def test_rt_and_ft_ignore_moving_rotating_and_scaling(seed, angle, scale, latitude, longitude):
    track = np.append(0, np.cumsum(np.random.default_rng(seed).normal(0, 10, (7, 2)) @ [1, 1j]))
    moved = track * scale * np.exp(1j * angle)
    first, second = (
        sections.segments_of(grid.at_meters(np.stack([points.real, points.imag], -1), np.array(origin)))
        for points, origin in ((track, ORIGIN), (moved, [latitude, longitude]))
    )
    for view in (sections.relative_trajectory, sections.feature_trajectory):
        np.testing.assert_allclose(view(first), view(second), atol=1e-4)


@pytest.mark.parametrize(
    ("points", "firsts"), [(7, []), (8, [0]), (11, [0]), (12, [0, 4]), (19, [0, 8]), (21, [0, 8, 13])]
)
def test_the_remainder_rule(points, firsts):
    run, index = sections.cut_sections(np.array([3, points]))
    assert (index[:, 0] - 3).tolist() == firsts
    assert (run == 1).all()


def test_resampling_interpolates_but_never_across_a_gap():
    seconds = [0, 2, 2, 10, 15, 26, 31]
    runs = sections.resample(one_trajectory(seconds, [[10 * s, 0] for s in seconds]), 10)
    assert runs.lengths.tolist() == [4, 2]
    np.testing.assert_allclose(grid.local_meters(runs.degrees, ORIGIN)[:, 0], [0, 50, 100, 150, 260, 310], atol=1e-3)
    assert sections.resample(one_trajectory(seconds, np.zeros((7, 2))), 11).lengths.tolist() == [7]


def test_a_logger_at_the_longest_gap_may_be_a_little_late():
    seconds = np.arange(0, 200, 10) + 0.03 * (np.arange(20) % 2)
    assert sections.resample(one_trajectory(seconds, np.zeros((20, 2))), 10).lengths.tolist() == [39]


@pytest.mark.parametrize(("max_gap_seconds", "expected"), [(10, {1, 7, 8, 9, 10}), (8, {1, 7, 8}), (5, {1})])
def test_training_meets_slow_loggers_but_no_gaps(max_gap_seconds, expected):
    dense = Trajectories.join([one_trajectory(1000 * n + np.arange(100), np.zeros((100, 2))) for n in range(200)])
    slowed = some_logged_slowly(dense, max_gap_seconds)
    steps = np.diff(slowed.time_us)[np.diff(slowed.trajectory_index) == 0]
    assert set(steps / 1e6) == expected
    assert np.mean(slowed.lengths == 100) > 0.7


def test_resampling_follows_a_logger_whose_clock_slips():
    seconds = np.append(np.arange(0, 200, 5), np.arange(202, 420, 5))
    assert not sections.resample(one_trajectory(seconds, np.zeros((len(seconds), 2))), 10).brackets.any()


def test_rewriting_equals_writing_at_the_real_timestamps_and_resampling():
    random = np.random.default_rng(0)
    seconds = np.cumsum(np.append(0, random.integers(1, 9, 60)))
    assert 199 <= seconds[-1] < 400
    real = cut_tracks(one_trajectory(seconds, np.stack([3 * seconds, 0 * seconds], -1)), 10)
    grid_seconds = grid.local_meters(real.degrees[0], ORIGIN)[:, 0] / 3
    dummy_m = random.normal(0, 30, (40, 2))
    written = one_trajectory(seconds, np.stack([np.interp(seconds, grid_seconds, axis) for axis in dummy_m.T], -1))
    shortcut = real.rewritten(grid.at_meters(dummy_m, ORIGIN)[None])[0]
    gap_m = grid.local_meters(cut_tracks(written, 10).degrees[0], shortcut)
    assert np.abs(gap_m[2:-2]).max() < 0.1 < np.abs(grid.local_meters(shortcut, ORIGIN) - dummy_m).max()


def test_the_convolution_and_its_gradient_match_a_plain_loop():
    values = np.random.default_rng(0).normal(size=(5, 8, 2)).astype(np.float32)
    layer = MultiWidthConvolution(widths=3, filters=4)
    params = layer.init(jax.random.key(0), values)

    def plain(params):
        pooled = []
        for width in (1, 2, 3):
            kernel, bias = (params["params"][f"{kind}_{width}"] for kind in ("kernel", "bias"))
            responses = [values[:, at : at + width].reshape(5, -1) @ kernel + bias for at in range(9 - width)]
            pooled.append(jax.nn.relu(jax.numpy.stack(responses)).max(0))
        return jax.numpy.concatenate(pooled, 1)

    results = [
        jax.jit(lambda p, f=f: (f(p), jax.grad(lambda q: (f(q) ** 2).sum())(p)))(params)
        for f in (plain, lambda p: layer.apply(p, values))
    ]
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), *results)


def test_the_total_softmax_and_the_majority_rule():
    logits = np.log([[[0.9, 0.1], [0.5, 0.5]]])
    assert total_softmax(logits, 0.25) == pytest.approx(np.log(0.6 / 0.4))
    scores, group = np.array([5.0, 1, -1, -2, 3, 2, -9]), np.array([0, 0, 0, 0, 1, 1, 1])
    assert (vote.voted_scores(scores, group, 0.5) > 0).tolist() == [False, True]


@given(st.integers(0, 10**6))
def test_recorded_points_are_the_nearest_and_a_dummy_repeats_where_its_track_does(seed):
    random = np.random.default_rng(seed)
    seconds = np.cumsum(np.append(0, random.integers(1, 11, 120)))
    real = cut_tracks(one_trajectory(seconds, np.stack([3 * seconds, 0 * seconds], -1)), 10, is_recorded=True)
    taken = grid.local_meters(real.degrees[0], ORIGIN)[:, 0] / 3
    wanted = taken - sections.STEP_SECONDS * real.windows()[0, ..., 2].ravel()
    np.testing.assert_allclose(np.diff(wanted), sections.STEP_SECONDS, atol=1e-3)
    np.testing.assert_allclose(np.abs(taken - wanted), np.abs(seconds - wanted[:, None]).min(1), atol=1e-3)

    dummy = real.rewritten(grid.at_meters(random.normal(0, 30, (len(real), 40, 2)), ORIGIN))
    np.testing.assert_array_equal(*((np.diff(each, axis=1) == 0).all(-1) for each in (dummy, real.degrees)))


def test_a_vote_counts_whole_stretches_of_one_journey():
    section = np.array([[1, 1, -1, np.nan, np.nan], [1, -1, -1, -1, -1], [1, 1, 1, 1, -1]])
    by_count = dict(zip(vote.SECTION_COUNTS, vote.flagged_by_count(section, np.array([0, 0, 1]), 0.5), strict=True))
    assert [by_count[count] for count in (1, 2, 4, 7, 10)] == pytest.approx([7 / 13, 3 / 6, 2 / 3, 0, None])
    assert vote.flagged_by_count(section, np.array([0, 0, 1]), 0.25)[vote.SECTION_COUNTS.index(7)] == 1


def test_a_long_track_takes_the_threshold_of_the_longest_length_that_it_reaches():
    levels = np.arange(8.0)[:, None] + np.zeros(thresholds.QUANTILES + 1)
    counts = np.array([1, 5, 9, 10, 19, 20, 500])
    with_longer = thresholds.Thresholds(levels[:6], list(levels[6:]))
    assert with_longer.for_tracks(counts, 0.01).tolist() == [1, 5, 5, 6, 6, 7, 7]
    assert thresholds.Thresholds(levels[:6]).for_tracks(counts, 0.01).tolist() == [1, 5, 5, 5, 5, 5, 5]
