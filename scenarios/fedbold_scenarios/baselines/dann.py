"""DANN (Ganin et al., 2016) on the graph encoder, with MFE's views drawn at random."""

import math
from typing import Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from torch import Tensor, nn
from torch.nn import functional

from fedbold_common.encoders.graph.descent import Descent
from fedbold_common.encoders.graph.encoder import GraphEncoder
from fedbold_common.encoders.graph.scoring import embed
from fedbold_common.encoders.graph.settings import AdamSchedule
from fedbold_common.encoders.graph.statistics import cohort_graphs, refresh_statistics
from fedbold_common.encoders.graph.training import solve_head
from fedbold_common.encoders.lookup import make_encoder
from fedbold_common.encoders.views import VIEW_NAMES, draw_view
from fedbold_scenarios.baselines import Series, subjects

_ADAM = AdamSchedule(epochs=16, rate=3e-3, batch_size=16)
_DISCRIMINATOR_WIDTH = 64


class DANN(BaseEstimator):
    """`dann` trains SCDA's encoder on random views, against a discriminator of the sites.

    `alignment` is the greatest weight of the discriminator's reversed gradient. We chose our
    default graph network, not pretrained, and one hidden layer for the discriminator. As in the
    graph encoder's own recipe, the classifier is solved for before and after the descent.
    """

    def __init__(
        self,
        epochs: int = _ADAM.epochs,
        alignment: float = 1.0,
        random_state: int = 0,
        device: str = "auto",
    ) -> None:
        self.epochs = epochs
        self.alignment = alignment
        self.random_state = random_state
        self.device = device

    def fit(self, X: Series, y: np.ndarray, X_target: Series) -> Self:
        encoder = make_encoder("graph", X[0].shape[1], device=self.device)
        assert isinstance(encoder, GraphEncoder)
        self.encoder_ = encoder
        network = encoder.network(encoder.initial_weights(self.random_state), self.random_state)
        self.network_ = network
        source, both = encoder.scans(subjects(X)), encoder.scans(subjects([*X, *X_target]))
        labels = source.send(y.astype(np.float32))
        discriminator = self._discriminator(encoder.feature_count).to(encoder.device)

        def solve() -> None:
            refresh_statistics(network, cohort_graphs(both))
            solve_head(network, embed(network, source), y, encoder.settings.ridge_penalty)

        def loss(batch: np.ndarray, random: np.random.Generator) -> Tensor:
            others = len(X) + random.choice(len(X_target), len(batch), len(X_target) < len(batch))
            view = draw_view(VIEW_NAMES[random.integers(len(VIEW_NAMES))], random)
            features = network(both.graphs(np.concatenate([batch, others]), view))
            logits = network.head(features[: len(batch)])
            site_logits = discriminator(reverse_gradient(features, weight))[:, 0]
            sites = (torch.arange(len(features), device=features.device) >= len(batch)).float()
            misfit = functional.binary_cross_entropy_with_logits
            return misfit(logits, labels[source.send(batch)]) + misfit(site_logits, sites)

        solve()
        network.head.requires_grad_(False)
        parameters = [*network.train().parameters(), *discriminator.parameters()]
        descent = Descent(parameters, _ADAM.lasting(self.epochs), self.random_state)
        for epoch in range(self.epochs):
            weight = self.alignment * math.tanh(5 * (epoch + 1) / self.epochs)
            descent.epoch(epoch, source, loss)
        solve()
        return self

    def transform(self, X: Series) -> Tensor:
        return embed(self.network_, self.encoder_.scans(subjects(X)))

    @torch.no_grad()
    def decision_function(self, X: Series) -> np.ndarray:
        return self.network_.head(self.transform(X)).cpu().numpy()

    def _discriminator(self, features: int) -> nn.Module:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.random_state)
            return nn.Sequential(
                nn.Linear(features, _DISCRIMINATOR_WIDTH),
                nn.BatchNorm1d(_DISCRIMINATOR_WIDTH),
                nn.ReLU(),
                nn.Linear(_DISCRIMINATOR_WIDTH, 1),
            )


def reverse_gradient(features: Tensor, weight: float) -> Tensor:
    """The same values, with their gradient multiplied by `-weight`."""
    return features.detach() + weight * (features.detach() - features)
