"""Tune a model with no labels: MFE, and SHOT, the rival that its paper compares it with.

Where an encoder's features are fixed, both learn gains on its head, in seconds and with nothing
drawn at random. Where they come from layers, both tune those, with `tuning`.
"""

from collections.abc import Callable

import numpy as np

from fedbold_common.connectivity import to_edges, to_matrices, unit
from fedbold_common.encoders.head import HEAD_BIAS, HEAD_WEIGHT
from fedbold_common.encoders.losses import scale_free_consistency, scale_free_gradient
from fedbold_common.learning.adaptation.step import Batch, Step, Target, sigmoid

_SHOT_EPOCHS = 15
_PSEUDO_LABEL_WEIGHT = 0.3


class _Gains(Step):
    """Each branch learns a gain a feature or, for edges, a gain a region, on all of its edges."""

    def transform(self, batch: Batch) -> None:
        batch.heads = self.arrays.get("heads")

    def _descend(
        self, target: Target, gradient: Callable[[np.ndarray], np.ndarray], epochs: int
    ) -> None:
        """`gradient` maps scores of shape (branches, subjects) to the loss's slope by each."""
        settings, branches = target.encoder.settings, target.branches
        by_region, limit = target.encoder.features_are_edges, settings.largest_gain_step
        source = np.broadcast_to(target.weights[HEAD_WEIGHT], branches[:, 0].shape)
        heads = source.copy()
        log_gains = np.zeros_like(to_matrices(source).sum(-1) if by_region else source)
        for epoch in range(epochs):
            slopes = gradient((branches @ heads[:, :, None])[:, :, 0]).astype(np.float32)
            by_feature = (slopes[:, None] @ branches)[:, 0] * heads
            by_gain = to_matrices(by_feature).sum(-1) if by_region else by_feature
            step = settings.mfe_rate * by_gain
            log_gains -= step.clip(-limit, limit) + settings.gain_decay * log_gains
            logs = to_edges(log_gains[:, :, None] + log_gains[:, None]) if by_region else log_gains
            heads = source * np.exp(logs)
            target.progress("Adapting", epoch + 1, epochs)
        self.arrays["heads"] = heads


class MFE(_Gains):
    """Train the branches, each on its own view of the scans, to rank the subjects alike.

    This is the multi-perspective feature enrichment of Fang et al. (arXiv 2308.12495).
    """

    def fit(self, target: Target) -> None:
        if target.encoder.has_layers:
            from fedbold_common.learning.adaptation import tuning

            tuning.enrich(target)
        else:
            losses = target.curves["consistency loss"] = []

            def gradient(scores: np.ndarray) -> np.ndarray:
                losses.append(float(scale_free_consistency(list(scores))))
                return scale_free_gradient(scores)

            epochs = target.options.epochs
            default = target.encoder.settings.mfe_epochs
            self._descend(target, gradient, default if epochs is None else epochs)
        if target.curves["consistency loss"]:
            target.done("MFE under mutual consistency")


class SHOT(_Gains):
    """Make predictions confident, varied, and close to labels found by clustering the features.

    Liang, Hu and Feng, "Do we really need to access the source data? Source hypothesis transfer for
    unsupervised domain adaptation" (ICML 2020). The source's head stays frozen.
    """

    def fit(self, target: Target) -> None:
        target.done("SHOT")
        epochs = _SHOT_EPOCHS if target.options.epochs is None else target.options.epochs
        if target.encoder.has_layers:
            from fedbold_common.learning.adaptation import tuning

            tuning.self_train(target, pseudo_labels, shot_gradient, epochs)
            return
        features, bias = target.branches.mean(0), target.weights[HEAD_BIAS]

        def gradient(scores: np.ndarray) -> np.ndarray:
            logits = scores.mean(0) + bias
            slopes = shot_gradient(logits, pseudo_labels(features, logits))
            return np.broadcast_to(slopes / len(scores), scores.shape)

        self._descend(target, gradient, epochs)


def shot_gradient(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The gradient of SHOT's loss by each logit.

    The loss is the predictions' mean entropy, less the entropy of their mean, plus a share of the
    cross-entropy with the pseudo-labels.
    """
    probabilities = sigmoid(logits)
    mean = probabilities.mean().clip(1e-6, 1 - 1e-6)
    information = (np.log(mean / (1 - mean)) - logits) * probabilities * (1 - probabilities)
    return (information + _PSEUDO_LABEL_WEIGHT * (probabilities - labels)) / len(logits)


def pseudo_labels(features: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Label by the nearest class centroid in cosine distance: from soft labels, then once more."""
    directions, labels = unit(features), sigmoid(logits)
    for _ in range(2):
        negative, positive = unit(np.stack([1 - labels, labels]) @ directions)
        labels = (directions @ (positive - negative) > 0).astype(float)
    return labels
