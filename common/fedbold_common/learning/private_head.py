"""Gradient descent on a linear head, where no subject's term is longer than one.

One round releases the number of subjects, the excess of positives over negatives, and the sum of
the unit-length features: they give a prevalence and a centre. Four more release the gradient at the
current head. The first gradient is the difference between the class means. Later steps take weight
off the directions in which everyone varies, such as head motion's, and add noise in doing so.
"""

import math
from collections.abc import Callable

import numpy as np

from fedbold_common.arrays import Arrays, ArraySpec, Layout
from fedbold_common.encoders.head import HEAD_BIAS, HEAD_WEIGHT
from fedbold_common.privacy.mechanism import Sum, shrink_noise, unit_rows

GRADIENT_ROUNDS = 4
_MAX_NOISE_BY_STEPS = {4: 0.0048, 2: 0.008}
_MAX_RATE = 13.0
_MIN_COUNT = 4.0


class PrivateHead:
    """The head's part of a training job, over `size` features and with a `share` of the budget.

    The methods are those of a `Job`, with rounds counted from the head's first. `total_noise` is
    the job's.
    """

    rounds = 1 + GRADIENT_ROUNDS

    def __init__(self, size: int, share: float, total_noise: Callable[[Sum], float]) -> None:
        self._shape, self._total_noise = (size,), total_noise
        self._centring = {
            "count": Sum((1,), sensitivity=1.0, share=0.01 * share),
            "excess": Sum((1,), sensitivity=1.0, share=0.03 * share),
            "feature_sum": Sum((size,), sensitivity=1.0, share=0.08 * share),
        }
        self._gradient = Sum((size,), sensitivity=1.0, share=0.88 * share / GRADIENT_ROUNDS)

    def start(self) -> Arrays:
        return {"head": np.zeros(self._shape), "gradients": np.zeros((0, *self._shape))}

    def takes(self, round_index: int) -> Layout:
        vector = ArraySpec(self._shape)
        layout = {"prevalence": ArraySpec((1,)), "centre": vector, "head": vector}
        return layout if round_index else {}

    def gives(self, round_index: int) -> dict[str, Sum]:
        return {"gradient": self._gradient} if round_index else self._centring

    def term(
        self, request: Arrays, round_index: int, features: np.ndarray, is_positive: bool
    ) -> Arrays:
        positive = np.array([is_positive])
        if round_index == 0:
            return {"count": np.ones(1), "excess": 2.0 * positive - 1, "feature_sum": features}
        row = unit_rows(features[None] - request["centre"])
        return {"gradient": gradient(row, positive, request["prevalence"].item(), request["head"])}

    def update(self, state: Arrays, total: Arrays, round_index: int) -> Arrays:
        if round_index == 0:
            count = np.maximum(total["count"], _MIN_COUNT)
            noise = self._total_noise(self._centring["feature_sum"])
            return state | {
                "count": count,
                "prevalence": (1 + total["excess"] / count) / 2,
                "centre": shrink_noise(total["feature_sum"], noise) / count,
            }
        gradients = np.vstack([state["gradients"], total["gradient"] / state["count"]])
        head = descend(gradients, step_count(self.noise(state)))
        return state | {"gradients": gradients, "head": head}

    def noise(self, state: Arrays) -> float:
        """The deviation of the noise in the mean of all the gradients, for each subject."""
        one_round = self._total_noise(self._gradient)
        return one_round / math.sqrt(GRADIENT_ROUNDS) / state["count"].item()

    def weights(self, state: Arrays, separation: float) -> Arrays:
        """Scale the direction so that logits have about the spread that its accuracy warrants."""
        direction = unit_rows(state["head"][None])[0]
        # A unit vector's projection on an arbitrary direction has deviation 1 / sqrt(dimensions).
        weight = separation * np.sqrt(direction.size) * direction
        bias = np.array([-weight @ state["centre"]])
        return {HEAD_WEIGHT: weight.astype(np.float32), HEAD_BIAS: bias.astype(np.float32)}


def gradient(
    rows: np.ndarray, positive: np.ndarray, prevalence: float, head: np.ndarray
) -> np.ndarray:
    """The way down a squared hinge loss whose residuals are clipped to one, summed over `rows`.

    The classes weigh the same in all, so whatever they have in common cancels.
    """
    prevalence = min(max(prevalence, 0.05), 0.95)
    class_weights = (positive - prevalence) / max(prevalence, 1 - prevalence)
    margins = np.where(positive, 1, -1) * (rows @ head)
    return (class_weights * np.clip(1 - margins, 0, 1)) @ rows


def step_count(head_noise: float) -> int:
    """One step, unless the cohort is large enough for its budget to gain by more."""
    return max((n for n, limit in _MAX_NOISE_BY_STEPS.items() if head_noise < limit), default=1)


def descend(gradients: np.ndarray, steps: int) -> np.ndarray:
    """The head after the rounds so far, each of which gave one row of mean `gradients`.

    The number of rounds cannot wait for the cohort's size, as sites agree to it beforehand. So a
    run of fewer steps asks at one head several times, and takes the mean. That is exactly as good
    as asking once with those rounds' budget.
    """
    rounds_a_step, size = GRADIENT_ROUNDS // steps, gradients.shape[1]
    # Unit-length rows vary less along any one direction, the more directions they have.
    rate = min(max(size / 6, 1), _MAX_RATE)
    head = move = previous = np.zeros(size)
    for end in range(rounds_a_step, len(gradients) + 1, rounds_a_step):
        downhill = gradients[end - rounds_a_step : end].mean(axis=0)
        if downhill @ move < 0:
            # The last move passed the lowest point, as when one scanner differs strongly from the
            # rest. Go back to where the slope was zero, and take shorter steps from there.
            share = previous @ move / ((previous - downhill) @ move)
            head, rate = head - (1 - share) * move, rate * share
            downhill = share * downhill + (1 - share) * previous
        move, previous = rate * downhill, downhill
        head = head + move
    return head
