"""Source training on labelled scans."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedbold_common.encoders.graph.descent import Descent
from fedbold_common.encoders.graph.graphs import Scans
from fedbold_common.encoders.graph.network import Network
from fedbold_common.encoders.graph.scoring import MIXED_VIEWS, embed
from fedbold_common.encoders.graph.settings import TRAINING
from fedbold_common.encoders.graph.statistics import cohort_graphs, refresh_statistics
from fedbold_common.encoders.head import leave_one_out_ridge
from fedbold_common.encoders.schedule import Schedule
from fedbold_common.encoders.views import VIEW_NAMES, View, draw_view
from fedbold_common.progress import Progress


def train(
    network: Network,
    scans: Scans,
    labels: np.ndarray,
    penalty: float,
    schedule: Schedule,
    progress: Progress,
) -> None:
    """Train the network and its head, without noise.

    The paper descends from a random head. The default solves for the head, tunes the layers
    under it on random views, and solves again: descent on the head soon memorises the cohort.
    """
    adam = TRAINING[schedule.recipe].lasting(schedule.epochs)
    paper = schedule.recipe == "paper"
    targets = scans.send(labels.astype(np.float32))

    def cross_entropy(batch: np.ndarray, random: np.random.Generator) -> Tensor:
        view = View() if paper else draw_view(VIEW_NAMES[random.integers(len(VIEW_NAMES))], random)
        logits = network.head(network(scans.graphs(batch, view)))
        return functional.binary_cross_entropy_with_logits(logits, targets[scans.send(batch)])

    if not paper:
        refresh_statistics(network, cohort_graphs(scans))
        solve_head(network, embed(network, scans), labels, penalty)
        network.head.requires_grad_(False)
    descent = Descent(network.train().parameters(), adam, schedule.seed)
    for epoch in range(adam.epochs):
        descent.epoch(epoch, scans, cross_entropy)
        progress("Training", epoch + 1, adam.epochs)
    refresh_statistics(network, cohort_graphs(scans))
    if not paper:
        solve_head(network, embed(network, scans, MIXED_VIEWS), labels, penalty)


@torch.no_grad()
def solve_head(network: Network, features: Tensor, labels: np.ndarray, penalty: float) -> None:
    """Ridge regression, with the threshold midway between the classes.

    Leave-one-out scores set the scale, so probabilities describe new subjects and do not saturate.
    """
    rows, classes = features.cpu().numpy(), labels.astype(int)
    centred = rows - rows.mean(0)
    kernel = (centred @ centred.T).astype(float)
    penalty = penalty * kernel.diagonal().mean() + 1e-9
    dual, left_out = leave_one_out_ridge(kernel, labels, penalty, 100 * penalty)

    means = np.array([left_out[classes == label].mean() for label in (0, 1)])
    spread = (left_out - means[classes]).std(ddof=1) + 1e-3
    separation = np.clip((means[1] - means[0]) / spread, 0.1, 4)
    weight = (dual * separation / spread).astype(np.float32) @ centred
    midpoint = (rows[classes == 0].mean(0) + rows[classes == 1].mean(0)) / 2
    network.head.weight.copy_(torch.from_numpy(weight))
    network.head.bias.fill_(-float(midpoint @ weight))
