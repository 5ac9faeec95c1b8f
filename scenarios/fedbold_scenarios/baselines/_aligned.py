"""The training that RAINCOAT and UFA-Net share: classify the source, and align the two sites."""

import math
from abc import ABC, abstractmethod
from typing import Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from torch import Tensor, nn
from torch.nn import functional

from fedbold_common.encoders.devices import pick_device
from fedbold_common.encoders.views import sliding_windows
from fedbold_scenarios.baselines import Series

FEATURES = 64
_BATCH_SIZE = 32
_LEARNING_RATE = 1e-3


class AlignedNetwork(BaseEstimator, ABC):
    """Trains on random windows of `window` time points, and scores the mean over a scan's windows.

    `alignment` weighs the distance between the sites' features against the classification loss.
    """

    def __init__(
        self,
        epochs: int = 40,
        window: int = 64,
        alignment: float = 1.0,
        random_state: int = 0,
        device: str = "auto",
    ) -> None:
        self.epochs = epochs
        self.window = window
        self.alignment = alignment
        self.random_state = random_state
        self.device = device

    @abstractmethod
    def build(self, X: Series, window: int) -> nn.Module:
        """A network from (batch, time, regions) to (batch, FEATURES). `X` has both sites' scans."""

    @abstractmethod
    def distance(self, source: Tensor, target: Tensor) -> Tensor:
        """Between two batches of features."""

    def further_loss(self, windows: Tensor, features: Tensor) -> Tensor | float:
        return 0.0

    def fit(self, X: Series, y: np.ndarray, X_target: Series) -> Self:
        self.device_ = pick_device(self.device)
        self.window_ = min(self.window, *map(len, [*X, *X_target]))
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.random_state)
            self.network_ = self.build([*X, *X_target], self.window_).to(self.device_)
            self.head_ = nn.Linear(FEATURES, 1).to(self.device_)
        parameters = [*self.network_.parameters(), *self.head_.parameters()]
        adam = torch.optim.Adam(parameters, _LEARNING_RATE, weight_decay=1e-4)
        random = np.random.default_rng(self.random_state)
        labels = torch.tensor(y, dtype=torch.float32, device=self.device_)
        for _ in range(self.epochs):
            for batch in np.array_split(
                random.permutation(len(X)), math.ceil(len(X) / _BATCH_SIZE)
            ):
                others = random.choice(len(X_target), len(batch), len(X_target) < len(batch))
                scans = [*(X[n] for n in batch), *(X_target[n] for n in others)]
                adam.zero_grad()
                self._loss(self._random_windows(scans, random), labels[batch]).backward()
                adam.step()
        self.network_.eval()
        return self

    @torch.no_grad()
    def transform(self, X: Series) -> Tensor:
        """Each subject's mean features over half-overlapping windows."""
        scans = (torch.tensor(series, dtype=torch.float32, device=self.device_) for series in X)
        windows = (sliding_windows(scan, self.window_, self.window_ // 2) for scan in scans)
        return torch.stack([self.network_(each).mean(0) for each in windows])

    @torch.no_grad()
    def decision_function(self, X: Series) -> np.ndarray:
        return self.head_(self.transform(X))[:, 0].cpu().numpy()

    def _loss(self, windows: Tensor, labels: Tensor) -> Tensor:
        """The source's windows come first, then as many of the target's."""
        features = self.network_(windows)
        source, target = features.chunk(2)
        loss = functional.binary_cross_entropy_with_logits(self.head_(source)[:, 0], labels)
        loss += self.alignment * self.distance(source, target)
        return loss + self.further_loss(windows, features)

    def _random_windows(self, scans: Series, random: np.random.Generator) -> Tensor:
        starts = [random.integers(len(scan) - self.window_ + 1) for scan in scans]
        windows = [scan[n : n + self.window_] for scan, n in zip(scans, starts, strict=True)]
        return torch.tensor(np.array(windows), dtype=torch.float32, device=self.device_)
