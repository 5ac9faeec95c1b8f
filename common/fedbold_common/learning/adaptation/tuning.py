"""What batch norm, MFE and SHOT do to the graph encoder's layers.

It is apart from those steps because it imports torch, which takes seconds.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from fedbold_common.arrays import Arrays
from fedbold_common.encoders.graph import scoring
from fedbold_common.encoders.graph.branches import Branches
from fedbold_common.encoders.graph.descent import Descent
from fedbold_common.encoders.graph.encoder import AVERAGES_VIEWS, GraphEncoder
from fedbold_common.encoders.graph.graphs import Scans
from fedbold_common.encoders.graph.network import Network
from fedbold_common.encoders.graph.settings import FINE_TUNING, GraphSettings
from fedbold_common.encoders.graph.statistics import cohort_graphs, refresh_statistics
from fedbold_common.encoders.losses import paper_consistency, scale_free_consistency
from fedbold_common.encoders.schedule import Schedule
from fedbold_common.encoders.views import View
from fedbold_common.learning.adaptation.step import Target

_OfTwoArrays = Callable[[np.ndarray, np.ndarray], np.ndarray]


def measure_batch_norm(target: Target) -> None:
    encoder, scans = _encoder_and_scans(target)
    for prefix, views in encoder.branch_views(target.weights).items():
        network = encoder.branch_network(target.weights, prefix)
        refresh_statistics(network, cohort_graphs(scans, views if prefix else (View(),)))
        target.weights |= network.arrays(prefix)
    target.forget_features()


def enrich(target: Target) -> None:
    """Run MFE. It replaces the network by a copy for each view, whose name prefixes its weights."""
    (encoder, scans), options = _encoder_and_scans(target), target.options
    source = encoder.branch_network(target.weights)
    schedule = Schedule(options.recipe or "default", options.epochs, options.seed)
    enrichment = Enrichment(source, scans, encoder.settings, schedule)
    branches, descent = enrichment.branches, enrichment.descent
    history, epochs = np.zeros((0, 2)), enrichment.adam.epochs
    if (saved := target.checkpoint.load()) is not None:
        branches.load(saved)
        descent.load(saved)
        history = saved["history"]
    for epoch in range(len(history), epochs):
        history = np.vstack([history, enrichment.epoch(epoch).cpu().numpy()])
        target.checkpoint.save({**branches.arrays(), **descent.arrays(), "history": history})
        target.progress("Adapting", epoch + 1, epochs)

    target.curves["consistency loss"], target.curves["probability spread"] = history.T.tolist()
    for name in source.arrays():
        del target.weights[name]
    _keep(target, branches.arrays(), averages_views=schedule.recipe != "paper")


class Enrichment:
    """The state of MFE on one cohort, which advances an epoch at a time."""

    def __init__(
        self, source: Network, scans: Scans, settings: GraphSettings, schedule: Schedule
    ) -> None:
        self._scans = scans
        self._paper = schedule.recipe == "paper"
        self.branches = Branches(source, settings.views)
        for network in self.branches.networks.values():
            # The head holds all that the labels taught, so the default leaves it alone.
            network.head.requires_grad_(self._paper)
        self.adam = settings.mfe_schedule(schedule.recipe).lasting(schedule.epochs)
        self.descent = Descent(self.branches.parameters(), self.adam, schedule.seed)
        self._probabilities: list[Tensor] = []

    def epoch(self, index: int) -> Tensor:
        """The mean loss and the deviation of the probabilities, which falls in a collapse."""
        self._probabilities.clear()
        loss = self.descent.epoch(index, self._scans, self._loss)
        return torch.stack([loss, torch.cat(self._probabilities).std()])

    def _loss(self, batch: np.ndarray, random: np.random.Generator) -> Tensor:
        features, logits = self.branches.outputs(self._scans, batch, random)
        self._probabilities.append(torch.stack(logits).detach().sigmoid().mean(0))
        consistency = paper_consistency if self._paper else scale_free_consistency
        return consistency(features) + consistency(logits)


def self_train(target: Target, label: _OfTwoArrays, gradient: _OfTwoArrays, epochs: int) -> None:
    """Tune the layers under a frozen head, towards labels that the model gives itself.

    Each epoch starts with `label(features, logits)`. `gradient(logits, labels)` is the loss's.
    """
    encoder, scans = _encoder_and_scans(target)
    network = encoder.branch_network(target.weights)
    network.head.requires_grad_(False)
    descent = Descent(network.parameters(), FINE_TUNING.lasting(epochs), target.options.seed)

    def loss(batch: np.ndarray, _: np.random.Generator) -> Tensor:
        logits = network.head(network(scans.graphs(batch, View())))
        slopes = gradient(logits.detach().cpu().numpy(), labels[batch])
        return logits @ scans.send(slopes.astype(np.float32))

    for epoch in range(epochs):
        refresh_statistics(network, cohort_graphs(scans))
        features = scoring.embed(network, scans)
        labels = label(features.cpu().numpy(), network.head(features).cpu().numpy())
        network.train()
        descent.epoch(epoch, scans, loss)
        target.progress("Adapting", epoch + 1, epochs)
    _keep(target, network.arrays(), averages_views=False)


def _encoder_and_scans(target: Target) -> tuple[GraphEncoder, Scans]:
    assert isinstance(target.encoder, GraphEncoder)
    return target.encoder, target.encoder.target_scans(target.windowed)


def _keep(target: Target, tuned: Arrays, averages_views: bool) -> None:
    target.weights |= {**tuned, AVERAGES_VIEWS: np.array([averages_views], np.float32)}
    measure_batch_norm(target)
