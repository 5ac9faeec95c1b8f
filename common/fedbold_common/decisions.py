"""Three-way decisions: the two thresholds that minimise the expected cost of an answer."""

import math
from dataclasses import astuple, dataclass

from fedbold_common.errors import FedboldError

DEFERRAL_REASONS = {
    "unusual": "The scan's connectivity is unlike that of its scanner's other scans. Look at it.",
    "too short": "The scan has under half the time points of its scanner's usual scan, so its "
    "score is biased. Scan again.",
    "ranks only": "Nothing is known of the cohort, so there is no threshold.",
    "unproven": "The model is not shown to do better than chance, so it decides for nobody.",
    "uncertain": "At this probability, a wrong answer is expected to cost more than no answer.",
}
"""What each value of a prediction's `reason` means."""


@dataclass(frozen=True)
class Costs:
    """The cost of each answer for a positive and for a negative subject."""

    false_positive: float = 1.0
    false_negative: float = 1.0
    deferred_positive: float = 0.4
    deferred_negative: float = 0.4
    true_positive: float = 0.0
    true_negative: float = 0.0

    def __post_init__(self) -> None:
        if not (
            all(math.isfinite(cost) for cost in astuple(self))
            and self.true_positive <= self.deferred_positive
            and self.true_negative <= self.deferred_negative
            and self.true_positive < self.false_negative
            and self.true_negative < self.false_positive
        ):
            raise FedboldError(
                "Costs must be finite, a wrong answer must cost more than a right one, and "
                "deferring must not cost less than a right one."
            )

    def thresholds(self) -> tuple[float, float]:
        """Alpha and beta: decide positive from alpha up, negative from beta down.

        They are equal where deferring never pays.
        """
        wrong_yes = self.false_positive - self.true_negative
        wrong_no = self.false_negative - self.true_positive
        wait_negative = self.deferred_negative - self.true_negative
        wait_positive = self.deferred_positive - self.true_positive
        if wait_negative / wrong_yes + wait_positive / wrong_no >= 1:
            break_even = wrong_yes / (wrong_yes + wrong_no)
            return break_even, break_even
        alpha = (wrong_yes - wait_negative) / (wrong_yes - wait_negative + wait_positive)
        beta = wait_negative / (wait_negative + wrong_no - wait_positive)
        return alpha, beta
