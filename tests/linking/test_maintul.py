from collections import Counter

import jax
import numpy as np
from helpers import dataset_in, task_of
from hypothesis import given
from hypothesis import strategies as st

from tulse_jax.linking.neural import maintul
from tulse_jax.linking.neural.sequences import Sequences


@given(st.lists(st.integers(1, 14), min_size=1, max_size=6), st.integers(0, 99))
def test_companions_are_distinct_other_trajectories_of_the_same_user(counts, seed):
    user = np.repeat(np.arange(len(counts)), counts)
    for row, members in enumerate(maintul.companions(user, np.random.default_rng(seed))):
        present = members[members >= 0]
        assert present[0] == row
        assert len(set(present)) == len(present) == min(counts[user[row]], 1 + maintul.COMPANIONS)
        assert (user[present] == user[row]).all()


def test_every_other_trajectory_is_as_likely_a_companion():
    members = maintul.companions(np.repeat(np.arange(2000), 17), np.random.default_rng(0))[5::17, 1:] % 17
    np.testing.assert_allclose(np.delete(np.bincount(members.ravel()), 5) / 2000, 0.5, atol=0.04)


def test_a_long_view_holds_its_trajectory_and_only_its_users_points_in_order(tulse):
    short = dataset_in(tulse.workdir).load(["train"])
    long = maintul.long_views(short, np.random.default_rng(0))
    assert (long.lengths > short.lengths).all()
    assert (long.lengths - short.lengths).max() == maintul.COMPANION_POINTS
    for row in range(0, len(short), 7):
        own, view, users = (
            some.time_us.tolist()
            for some in (
                short.take(np.array([row])),
                long.take(np.array([row])),
                short.take(short.user == short.user[row]),
            )
        )
        assert view == sorted(view)
        assert Counter(own) <= Counter(view) <= Counter(users)


def test_views_in_one_row_get_the_logits_that_each_gets_alone(tulse):
    task, untrained = task_of(tulse.workdir, "maintul")
    variables = jax.jit(task.init)(jax.random.key(0))
    short = dataset_in(tulse.workdir).load(["train"])
    views = [untrained.sequences(view) for view in (short, maintul.long_views(short, np.random.default_rng(0)))]

    def by_view(sequences):
        return logits_of(sequences.batch(np.arange(0, 60, 6), 100))

    logits_of = jax.jit(
        lambda batch: untrained.network.apply(variables, batch["tokens"], batch["length"], method="by_view")
    )
    np.testing.assert_allclose(by_view(maintul.joined_by_gaps(*views)), [by_view(v)[0] for v in views], atol=1e-5)


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=3), max_size=30))
def test_distinct_sequences_are_one_of_each_and_give_back_all(rows):
    lengths = np.array([len(row) for row in rows], int)
    tokens = np.array([token for row in rows for token in row], np.int32).reshape(-1, 1)
    distinct, equal = Sequences(tokens, lengths, 0 * lengths).distinct()
    assert len(distinct.lengths) == len(set(map(tuple, rows)))
    assert np.array_equal(distinct.take(equal).tokens, tokens)
    assert np.array_equal(distinct.take(equal).lengths, lengths)
