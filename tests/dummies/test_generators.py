import numpy as np
import pytest

from tulse_jax.data import grid
from tulse_jax.dummies import disclosure, generators
from tulse_jax.dummies.settings import GENERATORS

RANDOM = np.random.default_rng(0)
ORIGIN = np.array([40.0, 116.0])
USER = np.arange(60) % 6
REAL = grid.at_meters(RANDOM.uniform(0, 400, (60, 1, 2)) + np.cumsum(RANDOM.normal([8, 3], 2, (60, 40, 2)), 1), ORIGIN)
CROWD = generators.Crowd(REAL.reshape(-1, 2), np.full(len(REAL), REAL.shape[1]), USER)


def in_meters(degrees):
    return grid.local_meters(degrees, REAL[:, None, :1]) @ [1, 1j]


def made_by(name, seed=0):
    return generators.generate(generators.BY_NAME[name], REAL, USER, 3, CROWD, np.random.default_rng(seed))


TRACK = in_meters(REAL[:, None])
STEP = np.abs(np.diff(TRACK)).mean(-1, keepdims=True)


@pytest.mark.parametrize("name", GENERATORS)
def test_a_generator_is_seeded_and_gives_k_whole_tracks(name):
    assert made_by(name).shape == (60, 3, 40, 2)
    assert np.array_equal(made_by(name), made_by(name))
    assert not np.allclose(made_by(name), made_by(name, 1), rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", ["mn", "mln"])
def test_neighbourhood_steps_fill_their_square(name):
    steps = (np.diff(in_meters(made_by(name))) / STEP).view(float)
    assert 1.3 < np.abs(steps).max() < 1.3101
    assert steps.std() == pytest.approx(1.31 / 3**0.5, rel=0.05)


def test_mln_avoids_crowded_cells():
    mn, mln = (np.isin(generators.cells_of(made_by(name)), CROWD.crowded_cells).mean() for name in ("mn", "mln"))
    assert mln < 0.8 * mn


def test_rotation_is_rigid_and_touches_the_real_track():
    dummy = in_meters(made_by("rotation"))
    turn = np.diff(dummy) / np.diff(TRACK)
    np.testing.assert_allclose(turn, np.broadcast_to(turn[..., :1] / abs(turn[..., :1]), turn.shape), atol=1e-5)
    assert np.degrees(np.abs(np.angle(turn))).min() >= 10
    assert np.abs(dummy - TRACK).min(-1).max() < 1e-4


def test_random_moves_along_axes_and_diagonals():
    eighths = np.angle(np.diff(in_meters(made_by("random")))) / (np.pi / 4)
    np.testing.assert_allclose(eighths, eighths.round(), atol=1e-5)


def test_adtga_is_a_shaken_rotation_that_keeps_its_distance():
    dummy = in_meters(made_by("adtga"))
    centred, real = (tracks - tracks.mean(-1, keepdims=True) for tracks in (dummy, TRACK))
    turn = np.exp(1j * np.angle((centred * real.conj()).sum(-1, keepdims=True)))
    shake = np.abs(centred - turn * real) / STEP
    assert shake.mean() == pytest.approx(1 / 3, abs=0.02)
    assert np.abs(dummy - TRACK)[:, 0].mean() > 1.5 * np.abs(in_meters(made_by("rotation")) - TRACK).mean()


def test_replay_borrows_another_users_track():
    distance = np.abs(made_by("replay")[:, :, None] - REAL).max((3, 4))
    assert distance.min(-1).max() < 1e-9
    assert (USER[distance.argmin(-1)] != USER[:, None]).all()


def test_segments_turns_and_stretches_within_its_ranges():
    ratio = np.diff(in_meters(made_by("segments"))) / np.diff(TRACK)
    assert 29.5 < np.degrees(np.abs(np.angle(ratio))).max() < 30.001
    assert (abs(ratio).min(), abs(ratio).max()) == pytest.approx((0.5, 1.5), abs=0.005)


def test_worked_examples_of_the_privacy_measures():
    apart, crossing, same = [[1, 2, 3], [4, 5, 6]], [[1, 2, 3], [4, 2, 6]], [[1, 2, 3], [1, 2, 3]]
    cells = np.array([apart, crossing, same])
    np.testing.assert_allclose(disclosure.short_term_disclosure(cells), [1 / 2, 2 / 3, 1])
    np.testing.assert_allclose(disclosure.long_term_disclosure(cells), [1 / 2, 1 / 4, 1])
    degrees = grid.at_meters(np.array([[[[0.0, 0]], [[30, 40]], [[0, -10]]]]), ORIGIN)
    assert disclosure.distance_deviation(degrees) == pytest.approx([30])
