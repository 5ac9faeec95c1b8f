"""The graph encoder: SCDA's network over sliding-window graphs."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from pydantic import JsonValue

from fedbold_common.arrays import Arrays
from fedbold_common.connectivity import to_edges, unit
from fedbold_common.data.cohort import Subject
from fedbold_common.encoders.graph import network_readout, scoring, training
from fedbold_common.encoders.graph.graphs import Scans
from fedbold_common.encoders.graph.network import Network, without_head
from fedbold_common.encoders.graph.pretraining import LayersJob, encoder_weights
from fedbold_common.encoders.graph.settings import PAPER_NETWORK, GraphSettings
from fedbold_common.encoders.head import HEAD_BIAS, HEAD_WEIGHT
from fedbold_common.encoders.memo import remembered
from fedbold_common.encoders.networks import NETWORKS, NetworkEncoder
from fedbold_common.encoders.schedule import Schedule
from fedbold_common.encoders.views import View, fixed_views
from fedbold_common.job import Job
from fedbold_common.models.card import Card, Recipe
from fedbold_common.models.model_file import Model
from fedbold_common.progress import Progress

AVERAGES_VIEWS = "averages_views"
"""Only in tuned weights: 1 if a branch scores all of its views, 0 for the paper's way."""


class GraphEncoder(NetworkEncoder):
    settings_type = GraphSettings
    settings: GraphSettings
    recipes = ("default", "paper")
    prefers_gpu = True
    has_layers = True
    _target: tuple[Sequence[Subject], Scans] | None = None
    pretraining_rounds = 7
    unnoised_settings: ClassVar[dict[str, JsonValue]] = {"networks": 32}

    @classmethod
    def recipe_settings(cls, recipe: Recipe) -> dict[str, JsonValue]:
        return dict(PAPER_NETWORK) if recipe == "paper" else {}

    @property
    def feature_count(self) -> int:
        return len(Network(self.regions, self.settings).head.weight)

    def initial_weights(self, seed: int) -> Arrays:
        return encoder_weights(Network(self.regions, self.settings, seed), self.settings, seed)

    def features(self, weights: Arrays, subjects: Sequence[Subject]) -> np.ndarray:
        return scoring.embed(self.network(weights), self.scans(subjects)).cpu().numpy()

    def learns_networks(self, may_train_layers: bool = False) -> bool:
        return self.settings.takes_networks and not may_train_layers

    def connectivity(self, subjects: Sequence[Subject]) -> np.ndarray:
        """How often each edge is in a subject's graphs, less the mean edge."""

        def compute(some: Sequence[Subject]) -> np.ndarray:
            scans = self.scans(some)
            graphs = (scans.graphs([index], View()).adjacency for index in range(len(scans)))
            edges = np.stack([to_edges(each.mean(0).cpu().numpy()) for each in graphs])
            return unit(edges - edges.mean(axis=1, keepdims=True))

        return remembered(
            ("graphs", self.settings.whitening, self.settings.edges, self.settings.window),
            subjects,
            compute,
        )

    @torch.no_grad()
    def weights_from(self, networks: np.ndarray, mean: np.ndarray, seed: int) -> Arrays:
        network = Network(self.regions, self.settings, seed)
        mixing = network.get_buffer(network_readout.MIXING).numpy()
        embeddings = network_readout.embeddings(networks, mixing)
        network.load(network.arrays() | embeddings | {NETWORKS: networks})
        weights = encoder_weights(network, self.settings, seed)
        reference = network(network_readout.mean_graph(mean))[0].numpy()
        return weights | {network_readout.REFERENCE: reference}

    def pretrainer(self, card: Card, rounds: int, seed: int) -> Job[Model]:
        if self.settings.networks:
            return super().pretrainer(card, rounds, seed)
        return LayersJob(self.settings, self.device, card, rounds, seed)

    def fit(
        self,
        weights: Arrays,
        subjects: Sequence[Subject],
        labels: np.ndarray,
        schedule: Schedule,
        progress: Progress,
    ) -> Arrays:
        network = self.network(without_head(weights), schedule.seed)
        penalty = self.settings.ridge_penalty
        training.train(network, self.scans(subjects), labels, penalty, schedule, progress)
        return network.arrays()

    @property
    def features_are_regions(self) -> bool:
        return self.settings.readout == "regions" and not self.settings.networks

    def branch_features(self, weights: Arrays, subjects: Sequence[Subject]) -> np.ndarray:
        scans = self.target_scans(subjects)
        features = [
            scoring.embed(self.branch_network(weights, prefix), scans, views).cpu().numpy()
            for prefix, views in self.branch_views(weights).items()
        ]
        return np.stack(features)

    def branch_heads(self, weights: Arrays) -> tuple[np.ndarray, np.ndarray]:
        prefixes = self.branch_views(weights)
        return (
            np.stack([weights[prefix + HEAD_WEIGHT] for prefix in prefixes]),
            np.concatenate([weights[prefix + HEAD_BIAS] for prefix in prefixes]),
        )

    def join_branches(self, weights: Arrays, by_branch: np.ndarray) -> np.ndarray:
        """The paper averages the branches' probabilities, and the default their logits."""
        if _averages_views(weights):
            return by_branch.mean(1)
        positive, negative = (
            np.logaddexp.reduce(-np.logaddexp(0, -logits), axis=1)
            for logits in (by_branch, -by_branch)
        )
        return positive - negative

    def region_importance(self, weights: Arrays, subjects: Sequence[Subject]) -> np.ndarray:
        networks = [self.branch_network(weights, prefix) for prefix in self.branch_views(weights)]
        return scoring.region_importance(networks, self.target_scans(subjects))

    def branch_views(self, weights: Arrays) -> dict[str, Sequence[View]]:
        """The prefix of each branch's weights, with the views that its features average."""
        averages = _averages_views(weights)
        if HEAD_WEIGHT in weights:
            return {"": scoring.MIXED_VIEWS if averages else (View(),)}
        names = self.settings.views
        return {f"{name}.": fixed_views(name) if averages else (View(),) for name in names}

    def branch_network(self, weights: Arrays, prefix: str = "") -> Network:
        network = Network(self.regions, self.settings)
        network.load(weights, prefix)
        return network.to(self.device)

    def target_scans(self, subjects: Sequence[Subject]) -> Scans:
        """The scans of the last cohort are kept, because each step of adaptation asks for them."""
        if self._target is None or self._target[0] is not subjects:
            self._target = subjects, self.scans(subjects)
        return self._target[1]

    def white_box_attacks(self, weights: Arrays, subjects: Sequence[Subject]) -> Arrays:
        gains = scoring.embedding_gains(self.network(weights), self.scans(subjects))
        return {"embedding gain": gains}

    def network(self, weights: Arrays, seed: int = 0) -> Network:
        """An encoder's or a source model's network. `seed` draws the head if it has none."""
        network = Network(self.regions, self.settings, seed)
        network.load(weights, needs_head=False)
        return network.to(self.device)

    def scans(self, subjects: Sequence[Subject]) -> Scans:
        return Scans(subjects, self.settings, self.device)


def _averages_views(weights: Arrays) -> bool:
    return AVERAGES_VIEWS not in weights or bool(weights[AVERAGES_VIEWS].any())
