"""RAINCOAT (He et al., 2023): time and frequency features, aligned by a Sinkhorn divergence."""

import ot
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedbold_scenarios.baselines import Series
from fedbold_scenarios.baselines._aligned import FEATURES, AlignedNetwork

_CHANNELS = 32
_ENTROPY = 0.1
"""Sinkhorn's regulariser, on squared distances between features of unit length."""


class Raincoat(AlignedNetwork):
    """`raincoat` aligns time and frequency features by a Sinkhorn divergence.

    We chose three convolutions, the amplitude and phase of the lower half of the spectrum, and a
    linear decoder, on windows. Both sites have the same classes, so the paper's second stage, for
    new ones, is left out.
    """

    def build(self, X: Series, window: int) -> nn.Module:
        return _TimeAndFrequency(X[0].shape[1], window)

    def distance(self, source: Tensor, target: Tensor) -> Tensor:
        source, target = functional.normalize(source), functional.normalize(target)
        within = _transport(source, source) + _transport(target, target)
        return _transport(source, target) - within / 2

    def further_loss(self, windows: Tensor, features: Tensor) -> Tensor:
        """The features must also reconstruct the series."""
        decoder = self.network_.get_submodule("decoder")
        return functional.l1_loss(decoder(features), windows.flatten(1))


def _transport(one: Tensor, other: Tensor) -> Tensor:
    """The entropic transport cost. Its gradient is that at the best plan, which is held fixed."""
    costs = ot.dist(one, other)
    with torch.no_grad():
        masses = (side.new_full([len(side)], 1 / len(side)) for side in (one, other))
        plan = ot.sinkhorn(*masses, costs, _ENTROPY, numItermax=100, stopThr=1e-4, warn=False)
    return (plan * costs - _ENTROPY * torch.special.entr(plan)).sum()


class _TimeAndFrequency(nn.Module):
    def __init__(self, regions: int, window: int) -> None:
        super().__init__()
        # A quarter of the sampling rate is 0.125 Hz at a repetition time of 2 s.
        modes = window // 4
        self.mixing = nn.Parameter(torch.randn(modes, regions, _CHANNELS, 2) / regions**0.5)
        self.frequency = _half_of_the_features(2 * modes * _CHANNELS)
        self.time = nn.Sequential(
            _convolution(regions),
            _convolution(_CHANNELS),
            _convolution(_CHANNELS),
            nn.AdaptiveAvgPool1d(1),
            nn.Flatten(),
            _half_of_the_features(_CHANNELS),
        )
        self.decoder = nn.Linear(FEATURES, window * regions)

    def forward(self, windows: Tensor) -> Tensor:
        taper = torch.hann_window(windows.shape[1], device=windows.device)[:, None]
        spectrum = torch.fft.rfft(windows * taper, dim=1, norm="ortho")[:, 1 : len(self.mixing) + 1]
        mixed = torch.einsum("bmr,mrc->bmc", spectrum, torch.view_as_complex(self.mixing))
        polar = torch.cat([mixed.abs(), mixed.angle() / torch.pi], dim=1).flatten(1)
        return torch.cat([self.time(windows.mT), self.frequency(polar)], dim=1)


def _convolution(channels: int) -> nn.Module:
    layer = nn.Conv1d(channels, _CHANNELS, 5, padding=2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm1d(_CHANNELS), nn.ReLU(), nn.MaxPool1d(2))


def _half_of_the_features(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, FEATURES // 2), nn.BatchNorm1d(FEATURES // 2), nn.ReLU())
