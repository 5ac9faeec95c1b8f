import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedbold_common.decisions import Costs
from fedbold_common.errors import FedboldError
from fedbold_common.evaluation.metrics import expected_calibration_error
from fedbold_common.learning.adaptation.calibration import Calibration


@given(st.floats(0.1, 0.9), st.floats(0.3, 2), st.floats(-50, 50), st.floats(1e-3, 1e3))
def test_probabilities_are_right_for_two_normal_classes(prevalence, separation, shift, scale):
    random = np.random.default_rng(0)
    labels = random.random(20_000) < prevalence
    scores = shift + scale * (random.normal(size=len(labels)) + separation * labels)
    probabilities = Calibration.fit(scores, prevalence, separation).probabilities(scores)
    assert expected_calibration_error(labels, probabilities) < 0.015


def test_equal_scores_say_nothing():
    scores = np.full(10, 3.0)
    assert Calibration.fit(scores, 0.5, 1).probabilities(scores).tolist() == [0.5] * 10


@given(*[st.floats(0.05, 5)] * 4, st.floats(0, 1))
def test_the_thresholds_pick_the_cheapest_answer(wrong_yes, wrong_no, wait_yes, wait_no, chance):
    alpha, beta = Costs(wrong_yes, wrong_no, wait_yes, wait_no).thresholds()
    risks = {
        "positive": (1 - chance) * wrong_yes,
        "negative": chance * wrong_no,
        "defer": chance * wait_yes + (1 - chance) * wait_no,
    }
    answer = "positive" if chance >= alpha else "negative" if chance <= beta else "defer"
    assert risks[answer] == pytest.approx(min(risks.values()))


@pytest.mark.parametrize("costs", [(0, 1, 0.4, 0.4), (1, 1, -1, 0.4), (float("nan"), 1, 0.4, 0.4)])
def test_senseless_costs_are_refused(costs):
    with pytest.raises(FedboldError, match="Costs must"):
        Costs(*costs)
