"""Notice later scans whose series or head motion come in other units than their scanner's did.

Motion is ranked among the scanner's stored amplitudes and displacements. In other units everyone
would rank first or last, and the correction for motion would move every score.
"""

from collections.abc import Sequence

import numpy as np

from fedbold_common.data.messages import some
from fedbold_common.errors import FedboldError
from fedbold_common.learning.adaptation.motion import MotionIndex
from fedbold_common.learning.adaptation.step import Batch

_DOUBTFUL, _CHANGED = np.log([1.3, 2.5])
"""Ratios of two medians, beyond chance. Patients alone may move nearly twice as much as all."""
_STANDARD_ERRORS = 3
_BEYOND_RANGE = np.log(3)
_MIN_BATCH = 5
_MIN_DISPLACEMENT = 1e-6


def check_units(batch: Batch, index: MotionIndex) -> None:
    """Refuse a batch in other units, and flag as unusual a single scan that seems to be."""
    amplitudes, ids = batch.motion.proxies[0], np.array(batch.cohort.ids)
    if index.proxies[0] and (scaled := np.isnan(amplitudes)).mean() > 0.5:
        batch.warnings.append(
            f"The series of {some(ids[scaled])} came z-scored, unlike those that the model was "
            "adapted on, so less of their head motion is removed. Give them in the same units."
        )
    for name, values, reference in (
        ("The series' amplitude", amplitudes, index.proxies[0]),
        ("Head motion", batch.motion.displacement, index.displacements),
    ):
        known = np.isfinite(values)
        if not (reference and known.any()):
            continue
        ours, theirs = _logarithms(values[known]), _logarithms(reference)
        batch.warnings += _compare(name, ours, theirs)
        strays = (ours < theirs.min() - _BEYOND_RANGE) | (ours > theirs.max() + _BEYOND_RANGE)
        if strays.any():
            batch.answers["unusual"][np.flatnonzero(known)[strays]] = True
            batch.warnings.append(
                f"{name} is far outside the range of the scans that the model was adapted on for "
                f"{some(ids[known][strays])}, who get no call. Check the units."
            )


def _logarithms(values: np.ndarray | Sequence[float]) -> np.ndarray:
    return np.log(np.maximum(values, _MIN_DISPLACEMENT))


def _compare(name: str, ours: np.ndarray, theirs: np.ndarray) -> list[str]:
    shift = np.median(ours) - np.median(theirs)
    spread = np.subtract(*np.percentile(theirs, [84, 16])) / 2
    standard_error = spread * (1 / len(ours) + 1 / len(theirs)) ** 0.5
    beyond_chance = abs(shift) - _STANDARD_ERRORS * standard_error
    if beyond_chance < _DOUBTFUL:
        return []
    finding = f"{name} is {np.exp(shift):.3g} times that of the scans that the model was adapted on"
    if beyond_chance > _CHANGED and len(ours) >= _MIN_BATCH:
        raise FedboldError(
            f"{finding}, so its units have changed and the scores would be wrong. Give the same "
            "units as before, or adapt on the new scans."
        )
    return [f"{finding}. If its units or its definition have changed, the scores are wrong."]
