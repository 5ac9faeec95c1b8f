"""Source-free CDCL (Wang et al., 2022): contrast the target with the source's prototypes."""

from typing import Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from torch import Tensor
from torch.nn import functional

from fedbold_common.encoders.graph.descent import Descent
from fedbold_common.encoders.graph.encoder import GraphEncoder
from fedbold_common.encoders.graph.scoring import embed
from fedbold_common.encoders.graph.settings import AdamSchedule
from fedbold_common.encoders.graph.statistics import cohort_graphs, refresh_statistics
from fedbold_common.encoders.lookup import encoder_of
from fedbold_common.encoders.views import View
from fedbold_common.errors import FedboldError
from fedbold_common.models.model_file import Model
from fedbold_scenarios.baselines import Series, subjects

_ADAM = AdamSchedule(epochs=10, rate=3e-4, batch_size=64)
_CLUSTERING_ROUNDS = 10


class CDCL(BaseEstimator):
    """`cdcl` adapts a graph source model by prototypes and a contrastive loss.

    The rest is our choice. The frozen head's weight is the patients' prototype, and its opposite
    the controls'. Each epoch clusters the target's centred features from those, and pulls the
    `kept` share of subjects who are nearest their cluster's centre towards its prototype and away
    from the other.
    """

    def __init__(
        self,
        epochs: int = _ADAM.epochs,
        temperature: float = 0.05,
        kept: float = 0.8,
        random_state: int = 0,
        device: str = "auto",
    ) -> None:
        self.epochs = epochs
        self.temperature = temperature
        self.kept = kept
        self.random_state = random_state
        self.device = device

    def adapt(self, model: Model, X_target: Series) -> Self:
        encoder = encoder_of(model.card, self.device)
        if not isinstance(encoder, GraphEncoder):
            raise FedboldError('CDCL adapts the graph encoder only. Add encoder = "graph".')
        self.encoder_, self.network_ = encoder, encoder.network(model.weights)
        network, scans = self.network_, encoder.scans(subjects(X_target))
        network.head.requires_grad_(False)
        self.prototype_ = functional.normalize(network.head.weight, dim=0)
        descent = Descent(network.parameters(), _ADAM.lasting(self.epochs), self.random_state)

        def measure() -> Tensor:
            refresh_statistics(network, cohort_graphs(scans))
            features = embed(network, scans)
            self.centre_ = features.mean(0)
            return features

        def loss(batch: np.ndarray, _: np.random.Generator) -> Tensor:
            """With two opposite prototypes, the contrastive loss is a cross-entropy."""
            features, rows = network(scans.graphs(batch, View())), scans.send(batch)
            logits = self._logits(features - features.mean(0))
            return functional.binary_cross_entropy_with_logits(logits, labels[rows], weights[rows])

        for epoch in range(self.epochs):
            labels, nearness = cluster(measure() - self.centre_, self.prototype_)
            weights = (nearness >= nearness.quantile(1 - self.kept)).float()
            network.train()
            descent.epoch(epoch, scans, loss)
        measure()
        return self

    def decision_function(self, X: Series) -> np.ndarray:
        features = embed(self.network_, self.encoder_.scans(subjects(X)))
        return self._logits(features - self.centre_).cpu().numpy()

    def _logits(self, centred: Tensor) -> Tensor:
        return 2 * functional.normalize(centred) @ self.prototype_ / self.temperature


def cluster(features: Tensor, prototype: Tensor) -> tuple[Tensor, Tensor]:
    """Spherical k-means from the two prototypes: each subject's label, and cosine to its centre."""
    directions, centres = functional.normalize(features), torch.stack([-prototype, prototype])
    for _ in range(_CLUSTERING_ROUNDS):
        nearness, labels = (directions @ centres.T).max(1)
        centres = functional.normalize(functional.one_hot(labels, 2).T.float() @ directions)
    return labels.float(), nearness
