"""The metrics, held to scikit-learn, SciPy and cases worked by hand."""

import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binned_statistic, binomtest
from sklearn import metrics as reference

from fedbold_common.evaluation import metrics

rows = st.lists(st.tuples(st.integers(0, 1), st.integers(0, 10)), min_size=2, max_size=40)


@given(rows.filter(lambda drawn: len({label for label, _ in drawn}) == 2))
def test_metrics_agree_with_scikit_learn(drawn):
    labels, tenths = np.array(drawn).T
    scores, answers = tenths / 10, (tenths >= 5).astype(int)
    expected = {
        "auc": reference.roc_auc_score(labels, scores),
        "accuracy": reference.accuracy_score(labels, answers),
        "balanced_accuracy": reference.balanced_accuracy_score(labels, answers),
        "f1": reference.f1_score(labels, answers),
        "sensitivity": reference.recall_score(labels, answers),
        "specificity": reference.recall_score(labels, answers, pos_label=0),
        "ppv": reference.precision_score(labels, answers, zero_division=np.nan),
        "npv": reference.precision_score(labels, answers, pos_label=0, zero_division=np.nan),
    }
    found = metrics.classification_metrics(labels, scores, answers)
    assert found == pytest.approx(expected, nan_ok=True)
    false, true = metrics.roc_curve(labels, scores)
    assert np.trapezoid(true, false) == pytest.approx(found["auc"])
    curve = reference.roc_curve(labels, scores, drop_intermediate=False)
    np.testing.assert_allclose([false, true], curve[:2])
    sums = binned_statistic(scores, [scores, labels, np.ones_like(labels)], "sum", 10, (0, 1))[0]
    stated, observed, sizes = sums[:, sums[2] > 0]
    expected_curve = stated / sizes, observed / sizes, sizes
    np.testing.assert_allclose(metrics.calibration_curve(labels, scores), expected_curve)


def test_one_class_leaves_metrics_undefined():
    found = metrics.metrics_with_intervals([1, 1, 1, 1], [0.9, 0.8, 0.7, 0.1], [1, 1, 1, 0])
    assert (found["auc"], found["auc_interval"], found["specificity"]) == (None, None, None)
    assert found["sensitivity"] == 0.75
    json.dumps(found, allow_nan=False)
    assert math.isnan(metrics.auc([0, 1], [0.1, math.nan]))


def test_an_interval_has_the_binomial_width_and_repeats():
    labels = np.arange(400) % 2
    answers = np.where(np.arange(400) < 280, labels, 1 - labels)
    intervals = metrics.bootstrap_intervals(labels, answers, answers)
    margin = 1.96 * math.sqrt(0.7 * 0.3 / 400)
    assert intervals["accuracy"] == pytest.approx((0.7 - margin, 0.7 + margin), abs=0.006)
    assert intervals == metrics.bootstrap_intervals(labels, answers, answers)


def test_a_perfect_or_null_score_is_not_certain():
    intervals = metrics.bootstrap_intervals([1] * 4 + [0] * 6, [0.9] * 4 + [0.8] * 6, [1] * 10)
    assert intervals["sensitivity"] == pytest.approx(tuple(binomtest(4, 4).proportion_ci()))
    assert intervals["specificity"] == pytest.approx(tuple(binomtest(0, 6).proportion_ci()))
    assert intervals["auc"][0] < 0.5


def test_calibration_error():
    labels, stated = [1, 0, 0, 0, 1, 0], [0.25, 0.25, 0.25, 0.25, 1.0, 0.9]
    assert metrics.expected_calibration_error(labels, stated) == pytest.approx(0.45 * 2 / 6)


def test_accuracy_at_coverage_ignores_the_order_of_ties():
    assert metrics.accuracy_at_coverage([1, 0, 0, 1], [0.9, 0.2, 0.6, 0.45]) == 1
    assert metrics.accuracy_at_coverage([1, 0, 0, 1], [0.9, 0.2, 0.6, 0.45], 1) == 0.5
    assert metrics.accuracy_at_coverage([1, 1, 0, 0], [0.8] * 4) == 0.5


@pytest.mark.parametrize(
    ("wins", "losses", "p_value"), [(5, 0, 2 / 32), (1, 4, 12 / 32), (0, 0, 1)]
)
def test_the_paired_test_is_the_exact_binomial_test(wins, losses, p_value):
    first, second = [1] * wins + [0] * losses + [1, 0], [0] * wins + [1] * losses + [1, 0]
    found = metrics.paired_test([1] * len(first), first, second)
    assert found["p_value"] == pytest.approx(p_value)


def test_the_auc_difference_is_paired():
    random = np.random.default_rng(0)
    labels, scores = np.arange(30) % 2, random.random(30)
    assert metrics.auc_difference(labels, scores, scores**2) == (0, (0, 0))
    gain, (low, high) = metrics.auc_difference(labels, labels, scores)
    assert 0 < low < gain < high
