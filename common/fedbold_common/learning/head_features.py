"""What a private head reads: an encoder's features and, where it has them, the edges under them."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from fedbold_common.arrays import Arrays
from fedbold_common.data.cohort import Subject
from fedbold_common.encoders.head import HEAD_BIAS, HEAD_WEIGHT
from fedbold_common.encoders.interface import Encoder
from fedbold_common.encoders.memo import remember_features
from fedbold_common.encoders.networks import NetworkEncoder
from fedbold_common.privacy.mechanism import unit_rows

_IN_NETWORKS = 0.32
"""The share of a subject's squared deviation that lies in the networks beyond chance, on ABIDE."""


def detail_count(encoder: Encoder) -> int:
    """Return how many edges lie under an encoder's networks, or 0 if a head cannot read them."""
    has_networks = isinstance(encoder, NetworkEncoder) and encoder.settings.networks
    return math.comb(encoder.regions, 2) if has_networks and encoder.features_are_edges else 0


def feature_length(encoder: Encoder, weights: Arrays, subjects: Sequence[Subject]) -> float:
    """Return the usual length of features, which a head with no privacy reads as they are."""
    lengths = np.linalg.norm(encoder.features(weights, subjects[:4]), axis=1)
    return float(f"{np.median(lengths):.3g}") or 1.0


class HeadFeatures:
    """Gives two blocks a subject, each at unit length. The second, the detail, may be empty."""

    def __init__(self, encoder: Encoder, weights: Arrays) -> None:
        self._encoder, self._weights = encoder, weights
        self._fine = encoder.for_full_training(weights) if detail_count(encoder) else None
        self.of = cache(self._blocks)

    def model(self, weight: np.ndarray, bias: float) -> tuple[Encoder, Arrays]:
        """Return the encoder and weights of a head over both blocks.

        A head that has any detail becomes one over the edges, as a head with no privacy is.
        """
        (encoder, weights), size = (self._encoder, self._weights), self._encoder.feature_count
        if self._fine and weight[size:].any():
            (encoder, weights), weight = self._fine, self.on_edges(weight)
        head = {HEAD_WEIGHT: weight[: encoder.feature_count], HEAD_BIAS: np.array([bias])}
        return encoder, weights | {name: each.astype(np.float32) for name, each in head.items()}

    def on_edges(self, weight: np.ndarray) -> np.ndarray:
        """Return the weight on the edges alone that stands for one over both blocks."""
        weight, detail = np.split(weight, [self._encoder.feature_count])
        head = {HEAD_WEIGHT: weight, HEAD_BIAS: np.zeros(1)}
        mapped = self._encoder.target_weights(self._weights | head)[HEAD_WEIGHT]
        return detail + mapped / self._length_in_networks()

    def _blocks(self, subject: Subject) -> tuple[np.ndarray, np.ndarray]:
        with remember_features():
            features = self._encoder.features_alone(self._weights, subject)
            fine = self._fine
            detail = fine[0].features_alone(fine[1], subject) if fine else np.empty(0)
        # Every subject's edges are kept between rounds, and half precision is plenty.
        return unit_rows(features[None])[0], unit_rows(detail[None])[0].astype(np.float16)

    def _length_in_networks(self) -> float:
        """Return the usual length of a subject's features before they are scaled to one."""
        encoder = self._encoder
        assert isinstance(encoder, NetworkEncoder)
        gain = float(np.square(encoder.settings.network_weights).mean()) ** 2
        return math.sqrt(_IN_NETWORKS + gain * encoder.feature_count / detail_count(encoder))
