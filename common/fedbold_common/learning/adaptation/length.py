"""Measure all of a scanner's scans at one length, and defer those that are too short for it."""

import numpy as np

from fedbold_common.data.messages import counted, some
from fedbold_common.encoders.windows import common_length
from fedbold_common.learning.adaptation.step import Batch, Step, Target


class CommonLength(Step):
    """Choose the scanner's window. The paper's recipe has none, and reads whole scans."""

    stored_fields = ("window",)
    window: int | None

    def prepare(self, target: Target) -> None:
        is_paper = target.options.recipe == "paper"
        target.window = self.window = None if is_paper else common_length(target.cohort.subjects)

    def fit(self, target: Target) -> None:
        """The window was chosen in `prepare`, as other steps measure motion in theirs."""

    def transform(self, batch: Batch) -> None:
        batch.window = self.window


class DeferShort(Step):
    """Defer each scan that is shorter than the window, as its score is biased."""

    def fit(self, target: Target) -> None:
        """There is nothing to learn."""

    def transform(self, batch: Batch) -> None:
        is_short = _lengths(batch) < (batch.window or 0)
        if not is_short.any():
            return
        for name, value in {"decision": "defer", "reason": "too short"}.items():
            batch.answers[name] = np.where(is_short, value, batch.answers[name])
        ids = np.array(batch.cohort.ids)[is_short]
        batch.warnings.append(
            f"Deferred {counted(len(ids), 'subject')} with fewer than the {batch.window} time "
            f"points that this run needs: {some(ids, 20)}."
        )


def relative_noise(batch: Batch) -> np.ndarray:
    """Each scan's variance, relative to that of a scan two windows long."""
    return 2 * (batch.window or 0) / _lengths(batch)


def half_difference_noise(batch: Batch) -> np.ndarray:
    """The same for the difference between its halves, which vanishes as they come to overlap."""
    noise = relative_noise(batch)
    return np.minimum(noise, 2 / noise - 1).clip(min=0)


def _lengths(batch: Batch) -> np.ndarray:
    return np.array([each.time_points for each in batch.cohort.subjects])
