import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sklearn

from tulse_jax.core.rates import auroc
from tulse_jax.linking import metrics, ranking
from tulse_jax.linking.scores import Scores


def summary_of(logits, true):
    scores, users = Scores.of_all_users(logits), pa.array([f"u{n:03d}" for n in range(logits.shape[1])])
    ranked, probabilities = ranking.top(scores, 10, users, last=true)
    columns = {"user": users.take(true), "seen": true > 0, "rank": ranking.true_rank(scores, true)}
    return metrics.summarise(pa.table(columns | {"ranked_users": ranked, "probabilities": probabilities}), len(users))


@given(st.integers(0, 1000), st.sampled_from([12, 100]))
def test_the_metrics_match_scikit_learn(seed, users):
    random = np.random.default_rng(seed)
    true = np.concatenate([np.arange(users), random.integers(users, size=200)])
    logits = random.normal(size=(len(true), users)) + 2 * np.eye(users)[true]
    found, predicted = summary_of(logits, true), logits.argmax(1)
    for k in (1, 3, 5, 10):
        assert found[f"acc@{k}"] == pytest.approx(sklearn.top_k_accuracy_score(true, logits, k=k))
    precision, recall, f1, _ = sklearn.precision_recall_fscore_support(
        true, predicted, average="macro", zero_division=0
    )
    assert found["macro_f1"] == pytest.approx(2 * precision * recall / (precision + recall))
    assert found["mean_f1"] == pytest.approx(f1)
    assert found["acc@1_seen"] == pytest.approx((predicted == true)[true > 0].mean())
    assert found["acc@1_interval"][0] < found["acc@1"] < found["acc@1_interval"][1]
    rounded = logits[:, 0].round()
    assert auroc(rounded[true < 5], rounded[true >= 5]) == pytest.approx(sklearn.roc_auc_score(true < 5, rounded))


def test_a_worked_example_of_hpl():
    # Forty users: ten always linked, one half of the time, and the rest never.
    accuracy = np.random.default_rng(0).permutation([1.0] * 10 + [0.5] + [0.0] * 29)
    assert metrics.hpl(accuracy).tolist() == [1] * 5 + [0.25] + [0] * 14
    assert metrics.hpl(np.array([0.2, 0.9, 0.5])).tolist() == [0.9, 0.5, 0.2]


def test_luck_alone_spreads_the_curve():
    curve = metrics.hpl_of_equal_risk(np.full(200, 12), 0.6)
    assert curve.mean() == pytest.approx(0.6, abs=0.005)
    assert curve[0] > 0.85 > 0.35 > curve[-1]


def test_equal_scores_never_favour_the_true_user():
    found = summary_of(np.zeros((12, 12)), np.arange(12))
    assert found["acc@10"] == found["macro_f1"] == 0


def test_a_worked_example_of_calibration():
    confidence, correct = np.array([0.9, 0.9, 0.5, 0.5]), np.array([True, False, True, False])
    assert metrics.calibration_error(confidence, correct) == pytest.approx(0.2)


def test_pooling_multiplies_evidence_and_shares_out_what_is_unlisted():
    scores = Scores(np.array([[0, 1], [2, 1], [3, -1]]), np.log([[0.5, 0.3], [0.5, 0.3], [0.7, 1.0]]))
    pooled = scores.pooled(np.array([0, 0, 1]), known_users=4)
    assert pooled.users.tolist() == [[0, 1, 2], [3, -1, -1]]
    np.testing.assert_allclose(np.exp(pooled.log_probability), [[0.25, 0.45, 0.25], [0.7, 0, 0]], atol=0.006)


@given(st.integers(0, 2**32 - 1), st.integers(1, 12))
def test_the_top_users_are_those_of_a_plain_sort(seed, k):
    random, names = np.random.default_rng(seed), pa.array(list("abcdefghi"))
    users = np.stack([random.permutation(np.append(np.arange(9), [-1, -1]))[:8] for _ in range(5)])
    log_probability, last = -random.integers(3, size=users.shape).astype(float), random.integers(9, size=5)
    ranked = ranking.top(Scores(users, log_probability), k, names, last)[0].to_pylist()
    for found, row, scores, loser in zip(ranked, users, log_probability, last, strict=True):
        plain = sorted((-score, user == loser, user) for user, score in zip(row, scores, strict=True) if user >= 0)
        assert found == [names[user].as_py() for *_, user in plain[:k]]
