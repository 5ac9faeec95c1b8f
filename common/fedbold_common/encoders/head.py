"""The linear head on an encoder's features: its scores, and how it is fitted with no privacy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedbold_common.arrays import Arrays
from fedbold_common.connectivity import chunks, unit
from fedbold_common.errors import FedboldError
from fedbold_common.resources import in_threads

HEAD_WEIGHT = "head.weight"
"""Of shape (features,). A source model's logit is `features @ weight + bias`."""
HEAD_BIAS = "head.bias"
"""Of shape (1,)."""


@dataclass(frozen=True, eq=False)
class Scores:
    """A source model's logit for each subject, and the features that it was made from."""

    logits: np.ndarray
    features: np.ndarray


def stored_vector(weights: Arrays, name: str, size: int) -> np.ndarray:
    if name not in weights or weights[name].shape != (size,):
        raise FedboldError(f"The model's {name} does not fit its card. Get a fresh copy.")
    return weights[name].astype(np.float32)


def centre_of(features: np.ndarray, zero_is_missing: bool) -> np.ndarray:
    """The mean of (subjects, features)."""
    if not zero_is_missing:
        return features.mean(0)
    present = sum(np.count_nonzero(features[rows], axis=0) for rows in chunks(features.shape))
    return features.sum(0) / np.maximum(present, 1).astype(features.dtype)


def to_deviations(features: np.ndarray, centre: np.ndarray, zero_is_missing: bool) -> np.ndarray:
    """Overwrite each row with its unit-length difference from `centre`, and return `features`.

    A missing feature counts as average.
    """

    def fill(rows: slice) -> None:
        differences = features[rows] - centre
        if zero_is_missing:
            differences *= features[rows] != 0
        features[rows] = unit(differences)

    in_threads(fill, chunks(features.shape))
    return features


def leave_one_out_ridge(
    kernel: np.ndarray, targets: np.ndarray, penalty: float, intercept_variance: float | np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Kernel ridge regression: one coefficient a subject, and their score when left out.

    The intercept is a constant in the kernel, so each left-out fit estimates it afresh. A matrix
    gives groups their own.
    """
    inverse = np.linalg.inv(kernel + intercept_variance + penalty * np.eye(len(kernel)))
    dual = inverse @ targets
    return dual, targets - dual / inverse.diagonal()


def ridge_head(
    features: np.ndarray,
    labels: np.ndarray,
    penalty: float,
    zero_is_missing: bool,
    scanners: Sequence[str] = (),
) -> Arrays:
    """A head whose logits are scaled on left-out scores, so that they do not saturate.

    Features and labels are centred within `scanners`, so their differences teach it nothing.
    """
    centre = centre_of(features, zero_is_missing)
    group = np.unique(scanners or [""] * len(labels), return_inverse=True)[1]
    rows, targets, length = np.empty_like(features), labels.astype(float), 1e-6
    for members in (group == each for each in range(group.max() + 1)):
        own = features[members]
        own_centre = centre_of(own, zero_is_missing)
        length += sum(np.linalg.norm(row - own_centre).item() for row in own) / len(features)
        rows[members] = to_deviations(own, own_centre, zero_is_missing)
        targets[members] -= targets[members].mean()
    kernel = (rows @ rows.T).astype(float)
    dual, left_out = leave_one_out_ridge(kernel, targets, penalty, group[:, None] == group)

    positive, negative = left_out[labels == 1], left_out[labels == 0]
    spread = max(np.sqrt((positive.var(ddof=1) + negative.var(ddof=1)) / 2), 1e-6)
    separation = np.clip((positive.mean() - negative.mean()) / spread, 0.2, 4)
    weight = (separation / spread / length * dual).astype(np.float32) @ rows
    return {HEAD_WEIGHT: weight, HEAD_BIAS: -(weight @ centre)[None]}
