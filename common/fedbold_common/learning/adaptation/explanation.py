"""Steps that describe the scores: which regions weigh, and which connections make each."""

from collections.abc import Sequence

import numpy as np

from fedbold_common.connectivity import chunks, to_matrices
from fedbold_common.data.cohort import Subject
from fedbold_common.encoders.connectome.edges import edge_features
from fedbold_common.encoders.head import centre_of, leave_one_out_ridge, to_deviations
from fedbold_common.encoders.windows import measure_halves
from fedbold_common.learning.adaptation.centring import scales_of
from fedbold_common.learning.adaptation.length import half_difference_noise, relative_noise
from fedbold_common.learning.adaptation.networks import network_pairs
from fedbold_common.learning.adaptation.signatures import evenly_spaced
from fedbold_common.learning.adaptation.step import LARGE_CHUNK, Batch, Step, Target

_SHRINKAGE = 0.7
_RIDGE = 0.1
_MAX_FITTED = 256
_MIN_Z = 1.28
"""In each half. One pair in fifty then holds by chance."""
_MIN_HALF_DIFFERENCE = 0.375
"""Less, and over half of each half's time points are the other's too."""


class RankRegions(Step):
    """Measure how much each region weighs in the site's scores: zero where that is unknown.

    For edges, it is how strongly a region's edges vary with the score (Haufe et al. 2014). The
    head's weights themselves would mostly show the privacy noise.
    """

    def fit(self, target: Target) -> None:
        encoder, logits = target.encoder, target.logits
        if encoder.features_are_edges:
            pattern = (logits - logits.mean()).astype(np.float32) @ target.final_features
            target.region_importance = np.linalg.norm(to_matrices(pattern), axis=1)
        else:
            target.region_importance = encoder.region_importance(target.weights, target.windowed)


class Explain(Step):
    """Split each score between pairs of networks, and find the pairs that hold in both halves.

    Where an encoder's features are edges, the split is exact but for a small remainder. For any
    other encoder, a ridge regression of the scanner's logits on its edges stands in for the model.
    """

    stored_fields = ("mean_contributions", "contribution_noise")
    mean_contributions: tuple[float, ...]
    contribution_noise: tuple[float, ...]
    """For each pair, the variance of its share of the logit, in a scan two windows long."""

    def fit(self, target: Target) -> None:
        if not target.encoder.features_are_edges:
            self._fit_surrogate(target)
        at_zero = target.is_control if target.is_control.any() else slice(None)
        shares, moves = self._shares(target)
        self.mean_contributions = tuple(shares[at_zero].mean(axis=0).tolist())
        self.contribution_noise = ()
        if target.window:
            noise = np.square(moves).sum(axis=0) / max(half_difference_noise(target).sum(), 1)
            self.contribution_noise = tuple(noise.tolist())

    def transform(self, batch: Batch) -> None:
        shares, moves = self._shares(batch)
        parts = (centred := shares - self.mean_contributions) / batch.logit_spread
        batch.answers["contributions"] = np.c_[parts, batch.answers["score"] - parts.sum(axis=1)]
        if self.contribution_noise:
            batch.answers["stable"] = self._hold(batch, centred, moves)

    def _hold(self, batch: Batch, shares: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """Whether each half on its own has the share's sign, by more than its noise explains."""
        whole, between = relative_noise(batch)[:, None], half_difference_noise(batch)[:, None]
        has_halves = between >= _MIN_HALF_DIFFERENCE * whole
        weaker = np.abs(shares) - np.abs(moves) * np.sqrt(whole / between.clip(min=1e-9))
        return has_halves & (weaker > _MIN_Z * np.sqrt(2 * whole * self.contribution_noise))

    def _shares(self, batch: Batch) -> np.ndarray:
        if batch.encoder.features_are_edges:
            return exact_shares(batch)
        return batch.once("shares", lambda: self._surrogate_shares(batch))

    def _fit_surrogate(self, target: Target) -> None:
        logits = target.logits
        chosen = evenly_spaced(len(logits), _MAX_FITTED)
        edges, _ = _edges(target.cohort.take(chosen).subjects, target.window)
        centre = centre_of(edges, True)
        rows = to_deviations(edges, centre, True)
        dual, _ = leave_one_out_ridge(rows @ rows.T, logits[chosen] - logits.mean(), _RIDGE, 1.0)
        self.arrays = {"centre": centre, "weight": dual.astype(np.float32) @ rows}

    def _surrogate_shares(self, batch: Batch) -> np.ndarray:
        centre, weight, sums = self.arrays["centre"], self.arrays["weight"], []
        for rows in chunks((len(batch.cohort), len(weight))):
            edges, moves = _edges(batch.cohort.subjects[rows], batch.window)
            both = [moves * scales_of(edges, centre, True), to_deviations(edges, centre, True)]
            sums.append([_by_pair(batch, each * weight) for each in reversed(both)])
        return np.concatenate(sums, axis=1)


def exact_shares(batch: Batch) -> np.ndarray:
    """Each pair's share of each logit, and how far the first half alone would move that.

    The result is (2, subjects, pairs), with the pairs as in `network_pairs`.
    """

    def split() -> np.ndarray:
        features = batch.final_features
        found = np.zeros((2, len(features), len(network_pairs(batch.networks)[0])))
        found[0, :, : batch.head_shares.shape[1]] = batch.head_shares
        for rows in chunks(features.shape, LARGE_CHUNK):
            weights = batch.added_weights(rows)
            found[0, rows] += _by_pair(batch, features[rows] * weights)
            if batch.window:
                found[1, rows] = _by_pair(batch, batch.half_moves(rows, weights))
        return found

    return batch.once("shares", split)


def _by_pair(batch: Batch, by_edge: np.ndarray) -> np.ndarray:
    pairs, pair_of_edge = network_pairs(batch.networks)
    return np.array([np.bincount(pair_of_edge, each, len(pairs)) for each in by_edge])


def _edges(subjects: Sequence[Subject], window: int | None) -> tuple[np.ndarray, np.ndarray]:
    """The subjects' edges, and how far those of the first half lie from them."""

    def measure(some: Sequence[Subject]) -> np.ndarray:
        return edge_features(some, _SHRINKAGE)[0]

    if window:
        return measure_halves(measure, subjects, window)
    return (edges := measure(subjects)), np.zeros_like(edges)
