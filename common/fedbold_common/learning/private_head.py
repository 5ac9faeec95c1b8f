"""Gradient descent on a linear head, where no subject's term is longer than one.

One round releases the number of subjects, the excess of positives over negatives, and the sum of
the unit-length features: they give a prevalence and a centre. Four more release the gradient at the
current head. The first gradient is the difference between the class means. Later steps take weight
off the directions in which everyone varies, such as head motion's, and add noise in doing so.

A subject's row has up to three blocks, which share its length. The first is the encoder's features.
The second is the detail under them, whose share grows as the noise for each subject falls. The
third is a parent's score, which is also an offset in the loss. The head is then a correction to the
parent, and its last weight says how much more or less the parent is to be trusted.
"""

import math
from collections.abc import Callable

import numpy as np

from fedbold_common.arrays import Arrays, ArraySpec, Layout
from fedbold_common.learning.parent_head import ParentHead, effective_subjects
from fedbold_common.privacy.mechanism import Sum, shrink_noise, unit_rows

GRADIENT_ROUNDS = 4
_MAX_NOISE_BY_STEPS = {4: 0.0048, 2: 0.008}
_MAX_RATE = 13.0
_MIN_COUNT = 4.0

_HALF_DETAIL_NOISE = 0.0018
"""The head's noise at which the detail has half of a row's squared length."""
_MIN_DETAIL, _MAX_DETAIL = 0.3, 0.97
_DETAIL_SPEED = 0.7
"""Rows vary less along any one edge than along a pair of networks, so steps can be longer."""

_LOGIT_PER_MARGIN = 2.0
"""Regression on classes of -1 and 1 gives about half of the log-odds."""
_PARENT_SCALE = 0.3
"""From a parent's logits to margins. It is under a half, as a model does worse at other sites."""
_PARENT_LENGTH = 0.25
"""The most that the parent's score adds to a row's length."""
_TRUST_RATE = 2.0
_HALF_TRUST_NOISE = 0.005


class PrivateHead:
    """The head's part of a training job, with a `share` of the budget.

    It reads `size` features and `detail` more under them. The methods are those of a `Job`, with
    rounds counted from the head's first. `total_noise` is the job's.
    """

    rounds = 1 + GRADIENT_ROUNDS

    def __init__(
        self,
        size: int,
        detail: int,
        share: float,
        total_noise: Callable[[Sum], float],
        parent: ParentHead | None = None,
    ) -> None:
        self._size, self._width = size, size + detail
        self._total_noise, self._parent = total_noise, parent
        self._centring = {
            "count": Sum((1,), sensitivity=1.0, share=0.01 * share),
            "excess": Sum((1,), sensitivity=1.0, share=0.03 * share),
            "feature_sum": Sum((size,), sensitivity=1.0, share=(0.05 if detail else 0.08) * share),
        }
        if detail:
            self._centring["detail_sum"] = Sum((detail,), sensitivity=1.0, share=0.03 * share)
        shape = (self._width + bool(parent),)
        self._gradient = Sum(shape, sensitivity=1.0, share=0.88 * share / GRADIENT_ROUNDS)

    def start(self) -> Arrays:
        shape = self._gradient.shape
        return {"head": np.zeros(shape), "gradients": np.zeros((0, *shape))}

    def takes(self, round_index: int) -> Layout:
        layout = {
            "prevalence": ArraySpec((1,)),
            "detail": ArraySpec((1,)),
            "centre": ArraySpec((self._width,)),
            "head": ArraySpec(self._gradient.shape),
        }
        return layout if round_index else {}

    def gives(self, round_index: int) -> dict[str, Sum]:
        return {"gradient": self._gradient} if round_index else self._centring

    def term(
        self,
        request: Arrays,
        round_index: int,
        blocks: tuple[np.ndarray, np.ndarray],
        is_positive: bool,
    ) -> Arrays:
        positive = np.array([is_positive])
        if round_index == 0:
            terms = np.ones(1), 2.0 * positive - 1, *blocks
            return dict(zip(self._centring, terms, strict=False))
        # With no detail, the edges' part of the term is zero, and working on it would be slow.
        features = np.concatenate(blocks, dtype=float) if request["detail"] > 0 else blocks[0]
        width, offset = len(features), 0.0
        row = unit_rows(self._blended(features - request["centre"][:width], request)[None])
        head = np.concatenate([request["head"][:width], request["head"][self._width :]])
        if self._parent:
            offset = _PARENT_SCALE * self._parent.logit(blocks)
            score = _PARENT_LENGTH * min(max(offset, -1), 1)
            row = np.append(math.sqrt(1 - _PARENT_LENGTH**2) * row, score)[None]
        term = gradient(row, positive, request["prevalence"].item(), head, offset)
        unused = np.zeros(self._width - width)
        return {"gradient": np.concatenate([term[:width], unused, term[width:]])}

    def update(self, state: Arrays, total: Arrays, round_index: int) -> Arrays:
        if round_index == 0:
            count = np.maximum(total["count"], _MIN_COUNT)
            sums = [
                shrink_noise(total[name], self._total_noise(each))
                for name, each in self._centring.items()
                if name.endswith("_sum")
            ]
            has_detail = self._width > self._size
            return state | {
                "count": count,
                "prevalence": (1 + total["excess"] / count) / 2,
                "detail": np.array([has_detail * detail_share(self.noise({"count": count}))]),
                "centre": np.concatenate(sums) / count,
            }
        gradients = np.vstack([state["gradients"], total["gradient"] / state["count"]])
        head = descend(gradients, self._steps(state), self._rates(state))
        return state | {"gradients": gradients, "head": head}

    def rounds_at_once(self, state: Arrays, round_index: int) -> int:
        """The head moves only when a step's last round is in."""
        if round_index == 0:
            return 1
        rounds_a_step = GRADIENT_ROUNDS // self._steps(state)
        return rounds_a_step - (round_index - 1) % rounds_a_step

    def _steps(self, state: Arrays) -> int:
        # A correction's steps are short already, where the noise is large.
        return GRADIENT_ROUNDS if self._parent else step_count(self.noise(state))

    def noise(self, state: Arrays) -> float:
        """Return the deviation of the noise in the mean of all the gradients, for each subject."""
        one_round = self._total_noise(self._gradient)
        return one_round / math.sqrt(GRADIENT_ROUNDS) / state["count"].item()

    def effective_subjects(self, state: Arrays) -> float:
        return effective_subjects(state["count"].item(), self.noise(state), self._size)

    def joint_noise(self, state: Arrays) -> float:
        """Return the noise of the finished head, to which a parent and a step each add a share."""
        if not self._parent:
            return self.noise(state)
        share = self._parent.share_of(self.effective_subjects(state))
        return math.hypot(share * self.noise(state), (1 - share) * self._parent.noise)

    def first_gradient(self, state: Arrays) -> tuple[np.ndarray, float]:
        """Return the mean gradient at a zero head, over the first block, and its noise.

        It is the difference between the class means, unless there is a parent.
        """
        steps, length = step_count(self.noise(state)), math.sqrt(1 - state["detail"].item())
        first = state["gradients"][: GRADIENT_ROUNDS // steps, : self._size].mean(axis=0)
        return first / length, self.noise(state) * math.sqrt(steps) / length

    def weights(self, state: Arrays, separation: float) -> tuple[np.ndarray, float]:
        """Return the weight over both blocks and the bias, in logits.

        `separation` is that expected of the classes. It scales a new head with no detail, whose
        few noisy steps give only a direction.
        """
        head, centre = state["head"], state["centre"]
        if self._parent:
            # The descent suits the new subjects alone. The parent's would have left the head be.
            head = head * self._parent.share_of(state["count"].item())
        weight = self._blended(head[: self._width], state)
        if self._parent:
            weight *= math.sqrt(1 - _PARENT_LENGTH**2) / _PARENT_SCALE / self._deviation(state)
        elif state["detail"].any():
            weight *= _LOGIT_PER_MARGIN / self._deviation(state)
        else:
            # A unit vector's projection on an arbitrary direction has deviation 1 / sqrt(size).
            weight = separation * math.sqrt(self._size) * unit_rows(weight[None])[0]
        if not (parent := self._parent):
            return weight, -float(weight @ centre)
        trust = max(1 + _PARENT_LENGTH * head[-1], 0)
        joint = (weight + trust * parent.weight) / parent.feature_length
        return joint, trust * parent.bias - float(weight @ centre)

    def _blended(self, values: np.ndarray, request: Arrays) -> np.ndarray:
        """Give each of the first two blocks its share of the squared length."""
        detail = min(max(request["detail"].item(), 0), 1)
        first, second = values[: self._size], values[self._size :]
        return np.concatenate([math.sqrt(1 - detail) * first, math.sqrt(detail) * second])

    def _deviation(self, state: Arrays) -> float:
        """Return about how far a subject is from the centre. Noise only brings it nearer to one."""
        noise = self._total_noise(self._centring["feature_sum"]) / state["count"].item()
        common = np.square(self._blended(state["centre"], state)).sum() - self._size * noise**2
        return math.sqrt(min(max(1 - common, 0.01), 1))

    def _rates(self, state: Arrays) -> np.ndarray:
        # Unit-length rows vary less along any one direction, the more directions they have.
        rate = min(max(self._size / 6, 1), _MAX_RATE) / (1 - _DETAIL_SPEED * state["detail"].item())
        rates = np.full(self._width, rate)
        if not self._parent:
            return rates
        # Noise shortens the steps, so that in the end each side weighs as its effective subjects.
        share = self._parent.share_of
        damping = share(self.effective_subjects(state)) / share(state["count"].item())
        trust_rate = _TRUST_RATE / (1 + (self.noise(state) / _HALF_TRUST_NOISE) ** 2)
        return np.append(damping * rates, trust_rate / _PARENT_LENGTH**2)


def gradient(
    rows: np.ndarray, positive: np.ndarray, prevalence: float, head: np.ndarray, offset: float = 0.0
) -> np.ndarray:
    """Return the way down a squared hinge loss with residuals clipped to one, summed over `rows`.

    The classes weigh the same in all, so whatever they have in common cancels.
    """
    prevalence = min(max(prevalence, 0.05), 0.95)
    class_weights = (positive - prevalence) / max(prevalence, 1 - prevalence)
    # A long product in BLAS would round differently with the number of threads.
    margins = np.where(positive, 1, -1) * ((rows * head).sum(axis=1) + offset)
    return (class_weights * np.clip(1 - margins, 0, 1)) @ rows


def step_count(head_noise: float) -> int:
    """Return one step, unless the cohort is large enough for its budget to gain by more."""
    return max((n for n, limit in _MAX_NOISE_BY_STEPS.items() if head_noise < limit), default=1)


def detail_share(head_noise: float) -> float:
    """Return the detail's share of a row's squared length. A small share would only add noise."""
    share = 1 / (1 + (head_noise / _HALF_DETAIL_NOISE) ** 2)
    return min(share, _MAX_DETAIL) if share >= _MIN_DETAIL else 0.0


def descend(gradients: np.ndarray, steps: int, rates: np.ndarray | float = _MAX_RATE) -> np.ndarray:
    """Return the head after the rounds so far, each of which gave one row of mean `gradients`.

    The number of rounds cannot wait for the cohort's size, as sites agree to it beforehand. So a
    run of fewer steps asks at one head several times, and takes the mean. That is exactly as good
    as asking once with those rounds' budget.
    """
    rounds_a_step = GRADIENT_ROUNDS // steps
    head = move = previous = np.zeros(gradients.shape[1])
    for end in range(rounds_a_step, len(gradients) + 1, rounds_a_step):
        downhill = gradients[end - rounds_a_step : end].mean(axis=0)
        if downhill @ move < 0:
            # The last move passed the lowest point, as when one scanner differs strongly from the
            # rest. Go back to where the slope was zero, and take shorter steps from there.
            share = previous @ move / ((previous - downhill) @ move)
            head, rates = head - (1 - share) * move, rates * share
            downhill = share * downhill + (1 - share) * previous
        move, previous = rates * downhill, downhill
        head = head + move
    return head
