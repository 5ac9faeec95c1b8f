"""Unsupervised pretraining of MFE's branches, in rounds that sites can share.

In a round, each site trains the branches on its scans and contributes them times its size.
Batch-norm statistics describe one scanner and its subjects, so they are never sent or averaged.
"""

import numpy as np
import torch
from torch import Tensor

from fedbold_common.arrays import Arrays, Layout, layout_of
from fedbold_common.data.cohort import Subject
from fedbold_common.encoders.graph.branches import Branches
from fedbold_common.encoders.graph.descent import Descent
from fedbold_common.encoders.graph.graphs import Scans
from fedbold_common.encoders.graph.network import Network, without_head
from fedbold_common.encoders.graph.settings import PRETRAINING, GraphSettings
from fedbold_common.encoders.graph.statistics import (
    cohort_graphs,
    refresh_statistics,
    without_statistics,
)
from fedbold_common.encoders.losses import contrastive_consistency, paper_consistency
from fedbold_common.job import Job, SiteData, unlabelled
from fedbold_common.models.card import Card
from fedbold_common.models.model_file import Model
from fedbold_common.privacy.mechanism import Sum

_COHORT_SIZE = "cohort_size"


class LayersJob(Job[Model]):
    """SCDA's pretraining. Nothing bounds one subject's part in it, so it cannot have noise."""

    title = "Pretraining"

    def __init__(
        self, settings: GraphSettings, device: str, card: Card, rounds: int, seed: int
    ) -> None:
        super().__init__(card.sites, card.privacy)
        self.settings, self.device, self.rounds = settings, device, rounds
        self._card, self._seed, self.adam = card, seed, PRETRAINING[card.recipe]
        network = Network(card.atlas.size, settings)
        first = encoder_weights(Network(card.atlas.size, settings, seed), settings, seed)
        network.load(first, needs_head=False)
        self._start = without_statistics(Branches(network, settings.views).arrays())

    def start(self) -> Arrays:
        return dict(self._start)

    def takes(self, round_index: int) -> Layout:
        return layout_of(self._start)

    def gives(self, round_index: int) -> dict[str, Sum]:
        sums = {name: Sum(array.shape) for name, array in self._start.items()}
        return sums | {"loss": Sum((1,)), "count": Sum((1,))}

    def cohort_sums(self, request: Arrays, round_index: int, data: SiteData) -> Arrays:
        branches, rounds = self._branches(request), self.rounds
        scans = Scans(unlabelled(data).subjects, self.settings, self.device)
        # The rounds share the recipe's epochs, and each gets at least one.
        adam = self.adam.lasting(max(self.adam.epochs, rounds))
        epochs = [n for n in range(adam.epochs) if n * rounds // adam.epochs == round_index]

        def consistency(batch: np.ndarray, random: np.random.Generator) -> Tensor:
            features, logits = branches.outputs(scans, batch, random)
            if self._card.recipe == "paper":
                return paper_consistency(features) + paper_consistency(logits)
            return contrastive_consistency(features)

        descent = Descent(branches.parameters(), adam, self._seed)
        losses = torch.stack([descent.epoch(epoch, scans, consistency) for epoch in epochs])
        means = without_statistics(branches.arrays())
        means["loss"] = losses.mean(0, keepdim=True).cpu().numpy()
        sums = {name: array.astype(np.float64) * len(scans) for name, array in means.items()}
        return {**sums, "count": np.array([float(len(scans))])}

    def update(self, state: Arrays, total: Arrays, round_index: int) -> Arrays:
        """Take each branch's size-weighted mean over sites."""
        count = total["count"]
        means = {name: (total[name] / count.item()).astype(np.float32) for name in self._start}
        return means | {_COHORT_SIZE: count}

    def result(self, state: Arrays) -> Model:
        network = self._branches(state).merged(self.settings.start_branch).cpu()
        card = self._card.revised(cohort_size=max(round(state[_COHORT_SIZE].item()), 0))
        return Model(card, encoder_weights(network, self.settings, self._seed))

    def _branches(self, state: Arrays) -> Branches:
        network = Network(self._card.atlas.size, self.settings).to(self.device)
        branches = Branches(network, self.settings.views)
        branches.load(branches.arrays() | self.request(state, 0))
        return branches


def encoder_weights(network: Network, settings: GraphSettings, seed: int) -> Arrays:
    """Weights with no head. Batch norm is measured on white noise, so it describes no subject."""
    noise = np.random.default_rng(seed).standard_normal((8, 40, network.regions), np.float32)
    scans = Scans([Subject("", (run,)) for run in noise], settings, "cpu")
    refresh_statistics(network, cohort_graphs(scans))
    return without_head(network.arrays())
