"""UFA-Net (Fang et al., 2023): attention-guided graph convolution, aligned by MMD."""

import numpy as np
import torch
from torch import Tensor, nn

from fedbold_scenarios.baselines import Series, correlations
from fedbold_scenarios.baselines._aligned import FEATURES, AlignedNetwork

_CHANNELS = 8
_NEIGHBOURS = 10
_BANDWIDTHS = (0.25, 0.5, 1, 2, 4)
"""Of the Gaussian kernels, as multiples of the batch's mean squared distance."""


class UFANet(AlignedNetwork):
    """`ufa-net` is an attention-guided graph convolutional network, aligned by a discrepancy.

    We chose two blocks of eight channels, on windows, over a graph of each region's ten most
    correlated ones in both sites. The discrepancy is MMD with five Gaussian kernels.
    """

    def build(self, X: Series, window: int) -> nn.Module:
        adjacency = _group_graph(X)
        return nn.Sequential(
            _Signals(),
            _Block(1, adjacency),
            _Block(_CHANNELS, adjacency),
            nn.AdaptiveAvgPool2d((None, 1)),
            nn.Flatten(),
            nn.Linear(_CHANNELS * len(adjacency), FEATURES),
            nn.BatchNorm1d(FEATURES),
            nn.ReLU(),
        )

    def distance(self, source: Tensor, target: Tensor) -> Tensor:
        """The squared maximum mean discrepancy."""
        both = torch.cat([source, target])
        squares = (both[:, None] - both).square().sum(2)
        scale = squares.detach().mean().clamp(min=1e-6)
        kernel = torch.stack([(-squares / (scale * each)).exp() for each in _BANDWIDTHS]).mean(0)
        signs = [both.new_full([len(source)], 1 / len(source))]
        signs.append(both.new_full([len(target)], -1 / len(target)))
        return torch.cat(signs) @ kernel @ torch.cat(signs)


def _group_graph(X: Series) -> Tensor:
    """Join each region to itself and its most correlated ones, and normalise by degree."""
    mean = np.mean([correlations(series) for series in X], axis=0)
    kept = min(_NEIGHBOURS, max(len(mean) // 4, 1))
    joined = mean >= np.sort(mean, axis=1)[:, [-kept]]
    joined = (joined | joined.T | np.eye(len(mean), dtype=bool)).astype(np.float32)
    degrees = joined.sum(axis=1)
    return torch.from_numpy(joined / np.sqrt(np.outer(degrees, degrees)))


class _Signals(nn.Module):
    def forward(self, windows: Tensor) -> Tensor:
        """To (batch, 1 channel, regions, time)."""
        return windows.mT[:, None]


class _Block(nn.Module):
    """Convolve over the graph and then over time, and weigh regions and moments by attention."""

    adjacency: Tensor

    def __init__(self, channels: int, adjacency: Tensor) -> None:
        super().__init__()
        self.register_buffer("adjacency", adjacency)
        self.edge_weights = nn.Parameter(torch.ones_like(adjacency))
        self.temporal = nn.Sequential(
            nn.Conv2d(channels, _CHANNELS, (1, 5), stride=(1, 2), padding=(0, 2), bias=False),
            nn.BatchNorm2d(_CHANNELS),
            nn.ReLU(),
        )
        self.region_attention = nn.Conv2d(_CHANNELS, 1, 1)
        self.time_attention = nn.Conv2d(_CHANNELS, 1, 1)

    def forward(self, signals: Tensor) -> Tensor:
        signals = self.temporal((self.adjacency * self.edge_weights) @ signals)
        regions = self.region_attention(signals.mean(3, keepdim=True)).sigmoid()
        moments = self.time_attention(signals.mean(2, keepdim=True)).sigmoid()
        return signals * (regions * moments)
