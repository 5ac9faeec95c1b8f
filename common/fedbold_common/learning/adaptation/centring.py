"""Remove what all of a site's scans have in common, which is mostly the scanner."""

import numpy as np

from fedbold_common.connectivity import chunks
from fedbold_common.encoders.head import HEAD_BIAS, centre_of, to_deviations
from fedbold_common.learning.adaptation.step import Batch, Step, Target


class BatchNorm(Step):
    """Centre inside a network, by measuring its batch-norm statistics on the target."""

    def fit(self, target: Target) -> None:
        if not target.encoder.has_layers:
            return
        from fedbold_common.learning.adaptation import tuning

        tuning.measure_batch_norm(target)
        target.done("batch-norm statistics measured on the target")


class Centre(Step):
    """Replace each branch's features by unit-length deviations from the site's mean."""

    def fit(self, target: Target) -> None:
        zero_is_missing = target.encoder.zero_is_missing
        centres = [centre_of(branch, zero_is_missing) for branch in target.branches]
        self.arrays["centres"] = np.stack(centres)
        target.weights[HEAD_BIAS] = np.zeros(1, np.float32)
        target.done("site centring")

    def transform(self, batch: Batch) -> None:
        zero_is_missing = batch.encoder.zero_is_missing

        def centre(branches: np.ndarray) -> None:
            # A network that MFE splits after this step has one centre for all of its branches.
            centres = np.broadcast_to(self.arrays["centres"], branches[:, 0].shape)
            batch.feature_scales = scales_of(branches[0], centres[0], zero_is_missing)
            for branch, own in zip(branches, centres, strict=True):
                to_deviations(branch, own, zero_is_missing)

        batch.correct(centre)
        batch.unit_length = True


def scales_of(features: np.ndarray, centre: np.ndarray, zero_is_missing: bool) -> np.ndarray:
    """What `to_deviations` multiplies each row by, of shape (subjects, 1)."""
    parts = (features[rows] for rows in chunks(features.shape))
    deviations = ((each - centre) * (each != 0 if zero_is_missing else 1) for each in parts)
    return (
        np.hstack([np.vecdot(each, each) for each in deviations]).clip(min=1e-12)[:, None] ** -0.5
    )
