"""The connectome encoder: tangent-space connectivity, measured from a pretrained reference."""

import math
from collections.abc import Sequence
from functools import partial
from typing import ClassVar

import numpy as np
from pydantic import JsonValue

from fedbold_common.arrays import Arrays
from fedbold_common.connectivity import unit
from fedbold_common.data.cohort import Subject
from fedbold_common.encoders.connectome.edges import edge_features
from fedbold_common.encoders.connectome.settings import ConnectomeSettings
from fedbold_common.encoders.head import HEAD_BIAS, HEAD_WEIGHT, stored_vector, to_deviations
from fedbold_common.encoders.memo import remembered
from fedbold_common.encoders.networks import (
    COMPONENTS,
    NETWORKS,
    PRIVATE_NETWORKS,
    NetworkEncoder,
    between_networks,
    onto_edges,
)
from fedbold_common.encoders.views import VIEW_NAMES
from fedbold_common.encoders.windows import mean_over_windows
from fedbold_common.resources import in_threads

REFERENCE = "reference"
"""The log-Euclidean mean connectome, which features are measured from."""


class ConnectomeEncoder(NetworkEncoder):
    settings_type = ConnectomeSettings
    settings: ConnectomeSettings
    zero_is_missing = True
    features_are_edges = True
    unnoised_settings: ClassVar[dict[str, JsonValue]] = {"networks": 128, "source_shrinkage": 0.7}

    @property
    def feature_count(self) -> int:
        return self.settings.components or self.settings.network_pairs or self._edge_count

    @property
    def thread_safe(self) -> bool:
        """A GPU has one queue, which threads would only share."""
        return self.device == "cpu"

    def initial_weights(self, seed: int) -> Arrays:
        settings = self.settings
        weights: Arrays = {REFERENCE: np.zeros(self._edge_count, np.float32)}
        if settings.networks:
            weights[NETWORKS] = np.eye(self.regions, settings.networks, dtype=np.float32)
        if settings.components:
            weights[COMPONENTS] = np.eye(settings.components, settings.network_pairs, dtype="f4")
        return weights

    def connectivity(self, subjects: Sequence[Subject]) -> np.ndarray:
        shrinkage, window = self.settings.source_shrinkage, self.settings.window

        def measure(some: Sequence[Subject]) -> np.ndarray:
            return edge_features(some, shrinkage, self.device)[0]

        if not window:
            return measure(subjects)
        key = "connectivity", shrinkage, window, self.device
        return remembered(key, subjects, partial(mean_over_windows, measure, length=window))

    def weights_from(self, networks: np.ndarray, mean: np.ndarray, seed: int) -> Arrays:
        return {REFERENCE: mean.astype(np.float32), NETWORKS: networks}

    def mean_connectivity(self, weights: Arrays) -> np.ndarray:
        return stored_vector(weights, REFERENCE, self._edge_count)

    def features(self, weights: Arrays, subjects: Sequence[Subject]) -> np.ndarray:
        return self._features_of(self.connectivity(subjects), weights)

    def features_of_each(self, weights: Arrays, subjects: Sequence[Subject]) -> list[np.ndarray]:
        """The device gets the scans in batches, as only what follows is rounded by the batch."""
        rows = self.connectivity(subjects)[:, None]
        return in_threads(lambda row: self._features_of(row, weights)[0], rows)

    def _features_of(self, features: np.ndarray, weights: Arrays) -> np.ndarray:
        reference = self.mean_connectivity(weights)
        # Uncentred, a row is longer the fewer windows it has, so scaling it would bias it.
        if reference.any() or not self.settings.window:
            features = to_deviations(features, reference, zero_is_missing=True)
        if not self.settings.networks:
            return features
        features = between_networks(features, weights[NETWORKS] * self.settings.network_weights)
        return unit(features @ weights[COMPONENTS].T if self.settings.components else features)

    def for_full_training(self, weights: Arrays) -> tuple["ConnectomeEncoder", Arrays]:
        """With no noise to outweigh, a head does best on all of the edges."""
        return self.with_networks(0), {REFERENCE: self.mean_connectivity(weights)}

    def target_weights(self, source: Arrays) -> Arrays:
        """A head over networks becomes one over edges, where the target sees more detail."""
        weight = stored_vector(source, HEAD_WEIGHT, self.feature_count)
        head = {HEAD_WEIGHT: weight, HEAD_BIAS: stored_vector(source, HEAD_BIAS, 1)}
        if not self.settings.networks:
            return head
        if self.settings.components:
            weight = weight @ source[COMPONENTS]
        weight = onto_edges(weight, source[NETWORKS] * self.settings.network_weights)
        return head | {HEAD_WEIGHT: weight, NETWORKS: source[NETWORKS][:, :PRIVATE_NETWORKS]}

    def branch_features(self, weights: Arrays, subjects: Sequence[Subject]) -> np.ndarray:
        shrinkage, rescale = self.settings.target_shrinkage, self.settings.rescale_views
        return edge_features(subjects, shrinkage, self.device, VIEW_NAMES, rescale)

    @property
    def _edge_count(self) -> int:
        return math.comb(self.regions, 2)
