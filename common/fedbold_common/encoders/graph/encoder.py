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
from fedbold_common.encoders.graph.adaptation import GraphAdapter
from fedbold_common.encoders.graph.graphs import Scans
from fedbold_common.encoders.graph.network import Network, without_head
from fedbold_common.encoders.graph.pretraining import LayersJob, encoder_weights
from fedbold_common.encoders.graph.settings import PAPER_NETWORK, GraphSettings
from fedbold_common.encoders.memo import remembered
from fedbold_common.encoders.networks import NETWORKS, NetworkEncoder
from fedbold_common.encoders.schedule import Schedule
from fedbold_common.encoders.views import View
from fedbold_common.job import Job
from fedbold_common.models.card import Card, Recipe
from fedbold_common.models.model_file import Model
from fedbold_common.progress import Progress


class GraphEncoder(NetworkEncoder):
    settings_type = GraphSettings
    settings: GraphSettings
    recipes = ("default", "paper")
    prefers_gpu = True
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
            ("graphs", self.settings.whitening, self.settings.edges), subjects, compute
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

    def adapter(self) -> GraphAdapter:
        return GraphAdapter(self.regions, self.settings, self.device)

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
