"""Recognise the scans of a run's labelled subjects and controls, whatever they are called now.

The run was fitted to their diagnoses, so it must answer for them as it did at first: without their
own. A scan is known by its connectivity, which survives another name, file format or precision.
"""

import numpy as np

from fedbold_common.learning.adaptation.labels import KnownLabels
from fedbold_common.learning.adaptation.signatures import evenly_spaced
from fedbold_common.learning.adaptation.step import Batch, Step, Target

_EDGES = 512
_RADIUS = 0.6
"""As a share of the distance to the nearest other subject. A second run lies at about 0.85."""


class Recognise(Step):
    """Give each known scan its fold of the labels, and say whether it is one of the controls."""

    def fit(self, target: Target) -> None:
        target.is_known_control = target.is_control
        for number, (_, held) in enumerate(KnownLabels.of(target).folds()):
            target.label_fold[held] = number
        known = np.flatnonzero((target.label_fold >= 0) | target.is_control)
        if not len(known):
            return
        sketches = _sketches(target)
        distances = _distances(sketches[known], sketches)
        distances[np.arange(len(known)), known] = np.inf
        self.arrays = {
            "sketches": sketches[known],
            "radii": _RADIUS * distances.min(axis=1),
            "folds": target.label_fold[known].astype(np.float32),
            "controls": target.is_control[known].astype(np.float32),
        }

    def fit_transform(self, target: Target) -> None:
        """The target's own subjects are known by their ids."""
        self.fit(target)

    def transform(self, batch: Batch) -> None:
        if not self.arrays:
            return
        distances = _distances(_sketches(batch), self.arrays["sketches"])
        nearest = distances.argmin(axis=1)
        is_known = distances.min(axis=1) <= self.arrays["radii"][nearest]
        batch.label_fold = np.where(is_known, self.arrays["folds"][nearest], -1).astype(int)
        batch.is_known_control = is_known & (self.arrays["controls"][nearest] > 0)


def _sketches(batch: Batch) -> np.ndarray:
    return batch.signatures[:, evenly_spaced(batch.signatures.shape[1], _EDGES)]


def _distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    others = second.astype(np.float32)
    return np.array([np.linalg.norm(others - row, axis=1) for row in first])
