"""How far a score would move in a second scan, judged by the two halves of each scan.

A score is the mean of its halves' scores, so half of their difference varies just as the score's
own noise does. Two scans differ by more: they are further apart in time than two halves are.
"""

import numpy as np

from fedbold_common.connectivity import chunks
from fedbold_common.learning.adaptation.explanation import exact_shares
from fedbold_common.learning.adaptation.length import half_difference_noise, relative_noise
from fedbold_common.learning.adaptation.step import Batch, Step, Target

_Z_90 = 1.645
_MAX_NOISE_SHARE = 0.5
_WIDENING, _BETWEEN_SCANS = 1.2, 0.05
"""A score's variance between scans is its variance within one times the first, plus the second.

Both were chosen on the second runs of one site's adults.
"""


class ShrinkToControls(Step):
    """Move the logit of a scan that is shorter than the known controls' toward their mean.

    A noisier score drifts toward the whole cohort's mean, which lies above theirs, and so would
    pass their threshold more often than is promised. It is shrunk by its share of added noise.
    """

    def fit(self, target: Target) -> None:
        if not (target.window and target.is_control.any()):
            return
        logits, is_control = target.logits, target.is_control
        noise = np.square(_half_moves(target)).sum() / max(half_difference_noise(target).sum(), 1)
        share = min(noise / max(logits.var(), 1e-18), _MAX_NOISE_SHARE)
        usual = np.median(relative_noise(target)[is_control])
        self.arrays["controls"] = np.array([logits[is_control].mean(), share, usual])

    def transform(self, batch: Batch) -> None:
        if "controls" in self.arrays:
            centre, share, usual = self.arrays["controls"]
            variance = (1 + share * (relative_noise(batch) - 1)) / (1 + share * (usual - 1))
            batch.add((batch.logits - centre) * (1 / np.sqrt(variance.clip(min=1)) - 1))


class RepeatRange(Step):
    """Give the range in which a second scan's score would lie, nine times in ten."""

    stored_fields = ("score_noise",)
    score_noise: float | None
    """The variance of the score of a scan two windows long, in which all scores have variance 1."""

    def fit(self, target: Target) -> None:
        self.score_noise = None
        if target.window:
            subjects = half_difference_noise(target).sum()
            variance = np.square(_half_moves(target) / target.logit_spread).sum() / max(subjects, 1)
            # This much wider, a normal range is Student's, as few subjects measure noise poorly.
            self.score_noise = float(variance * (1 + 1 / max(subjects, 1)) ** 2)

    def transform(self, batch: Batch) -> None:
        if self.score_noise is None:
            return
        variance = _WIDENING * self.score_noise * relative_noise(batch) + _BETWEEN_SCANS
        reach, score = _Z_90 * np.sqrt(2 * variance.clip(max=1)), batch.answers["score"]
        batch.answers |= {"score_low": score - reach, "score_high": score + reach}


def _half_moves(batch: Batch) -> np.ndarray:
    """How far each subject's logit would move if it rested on the first half alone."""
    if batch.encoder.features_are_edges:
        return exact_shares(batch)[1].sum(axis=1)
    rows = chunks(batch.final_features.shape)
    return np.hstack([batch.half_moves(some, batch.added_weights(some)).sum(1) for some in rows])


class ViewRange(Step):
    """Release 0.2's range, over MFE's branches. Only its run folders still give it."""

    stored_fields = ("view_offsets",)
    view_offsets: tuple[float, ...]

    def fit(self, target: Target) -> None:
        raise NotImplementedError("No new adaptation has this step.")

    def transform(self, batch: Batch) -> None:
        if len(self.view_offsets) > 1:
            moves = batch.by_branch - batch.head_logits[:, None] - self.view_offsets
            score = batch.answers["score"]
            views = np.c_[score[:, None] + moves / batch.logit_spread, score]
            batch.answers |= {"score_low": views.min(axis=1), "score_high": views.max(axis=1)}
