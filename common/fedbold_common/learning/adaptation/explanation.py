"""Steps that describe the scores: which regions weigh, how far a score moves, and what makes it."""

import numpy as np

from fedbold_common.connectivity import chunks, to_matrices
from fedbold_common.encoders.connectome.edges import edge_features
from fedbold_common.encoders.head import centre_of, leave_one_out_ridge, to_deviations
from fedbold_common.learning.adaptation.networks import network_pairs
from fedbold_common.learning.adaptation.signatures import evenly_spaced
from fedbold_common.learning.adaptation.step import LARGE_CHUNK, Batch, Step, Target

_SHRINKAGE = 0.7
_RIDGE = 0.1
_MAX_FITTED = 256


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
            subjects = target.cohort.subjects
            target.region_importance = encoder.region_importance(target.weights, subjects)


class ScoreRange(Step):
    """Give the range of each score over the branches, less each branch's usual offset."""

    stored_fields = ("view_offsets",)
    view_offsets: tuple[float, ...]

    def fit(self, target: Target) -> None:
        offsets = target.by_branch - target.head_logits[:, None]
        self.view_offsets = tuple(offsets.mean(axis=0).tolist())

    def transform(self, batch: Batch) -> None:
        if len(self.view_offsets) > 1:
            moves = batch.by_branch - batch.head_logits[:, None] - self.view_offsets
            score = batch.answers["score"]
            views = np.c_[score[:, None] + moves / batch.logit_spread, score]
            batch.answers |= {"score_low": views.min(axis=1), "score_high": views.max(axis=1)}


class Explain(Step):
    """Split each score between the connections of every pair of networks.

    Where an encoder's features are edges, the split is exact but for a small remainder. For any
    other encoder, a ridge regression of the scanner's logits on its edges stands in for the model.
    """

    stored_fields = ("mean_contributions",)
    mean_contributions: tuple[float, ...]

    def fit(self, target: Target) -> None:
        if not target.encoder.features_are_edges:
            self._fit_surrogate(target)
        at_zero = target.is_control if target.is_control.any() else slice(None)
        self.mean_contributions = tuple(self._shares(target)[at_zero].mean(axis=0).tolist())

    def transform(self, batch: Batch) -> None:
        parts = (self._shares(batch) - self.mean_contributions) / batch.logit_spread
        batch.answers["contributions"] = np.c_[parts, batch.answers["score"] - parts.sum(axis=1)]

    def _shares(self, batch: Batch) -> np.ndarray:
        """Each pair's share of each logit, of shape (subjects, pairs), as in `network_pairs`."""
        split = _exact_shares if batch.encoder.features_are_edges else self._surrogate_shares
        return batch.once("shares", lambda: split(batch))

    def _fit_surrogate(self, target: Target) -> None:
        logits = target.logits
        chosen = evenly_spaced(len(logits), _MAX_FITTED)
        edges = edge_features(target.cohort.take(chosen).subjects, _SHRINKAGE)[0]
        centre = centre_of(edges, True)
        rows = to_deviations(edges, centre, True)
        dual, _ = leave_one_out_ridge(rows @ rows.T, logits[chosen] - logits.mean(), _RIDGE, 1.0)
        self.arrays = {"centre": centre, "weight": dual.astype(np.float32) @ rows}

    def _surrogate_shares(self, batch: Batch) -> np.ndarray:
        (pairs, pair_of_edge), sums = network_pairs(batch.networks), []
        for rows in chunks((len(batch.cohort), len(pair_of_edge))):
            edges = edge_features(batch.cohort.subjects[rows], _SHRINKAGE)[0]
            shares = to_deviations(edges, self.arrays["centre"], True) * self.arrays["weight"]
            sums += [np.bincount(pair_of_edge, each, len(pairs)) for each in shares]
        return np.array(sums)


def _exact_shares(batch: Batch) -> np.ndarray:
    features, (pairs, pair_of_edge) = batch.final_features, network_pairs(batch.networks)
    shares = batch.head_shares.copy()
    for rows in chunks(features.shape, LARGE_CHUNK):
        by_edge = features[rows] * sum(weights(rows) for weights in batch.term_weights)
        shares[rows] += [np.bincount(pair_of_edge, each) for each in by_edge]
    # The last pair has no edge if its network is a single region.
    return np.pad(shares, ((0, 0), (0, len(pairs) - shares.shape[1])))
