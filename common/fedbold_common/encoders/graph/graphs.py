"""From runs to batches of sliding-window graphs, on the device.

Every shape follows from run lengths, which the host knows, so nothing here waits for the device.
Graphs are rebuilt for each step: that is cheap, and memory does not grow with the number of views.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedbold_common.connectivity import spectral
from fedbold_common.data.cohort import Subject
from fedbold_common.encoders.graph.settings import GraphSettings
from fedbold_common.encoders.views import STRIDE, View
from fedbold_common.errors import FedboldError

EDGE_SHARE = 0.3
_FLAT = 1e-3
"""A smaller spread or correlation than this is rounding error."""
_BATCH_VALUES = 2**24
"""Adjacency entries in one view of a batch. Large atlases and long scans get smaller batches."""


@dataclass(frozen=True, eq=False)
class Graphs:
    """The windows of a batch of subjects, in no set order."""

    adjacency: Tensor
    """(windows, regions, regions), of zeros and ones, with no self-loops."""
    owner: Tensor
    """(windows,): each window's subject."""
    place: Tensor
    """(windows,): each window's position among its subject's."""
    present: Tensor
    """(subjects, most windows): which positions hold a window."""


class Scans:
    """Subjects' runs, prepared once and held on the device."""

    def __init__(self, subjects: Sequence[Subject], settings: GraphSettings, device: str) -> None:
        self.device = device
        self._absolute = settings.edges == "strongest"
        self._runs = [
            [
                whiten_in_windows(torch.tensor(run), settings.whitening, settings.window).to(device)
                for run in subject.runs
            ]
            for subject in subjects
        ]

    def __len__(self) -> int:
        return len(self._runs)

    def batches(self, size: int, random: np.random.Generator) -> list[np.ndarray]:
        """Shuffled batches of near-equal size, each of two subjects or more."""
        if len(self) < 2:
            raise FedboldError("The graph encoder learns from two subjects or more. Add scans.")
        largest = max(
            sum((len(run) // STRIDE + 1) * run.shape[1] ** 2 for run in runs) for runs in self._runs
        )
        size = max(min(size, _BATCH_VALUES // largest), 3)
        return np.array_split(random.permutation(len(self)), math.ceil(len(self) / size))

    def graphs(self, batch: Sequence[int] | np.ndarray, view: View) -> Graphs:
        """One graph for each window of each run. Runs of one length are built together."""
        by_length: dict[int, list[tuple[int, Tensor]]] = defaultdict(list)
        for position, index in enumerate(batch):
            for run in self._runs[index]:
                by_length[len(run)].append((position, run))

        blocks = []
        owner: list[int] = []
        place: list[int] = []
        counts = np.zeros(len(batch), dtype=np.int64)
        for group in by_length.values():
            windows = view.windows(torch.stack([run for _, run in group]))
            blocks.append(connect(windows, self._absolute))
            for position, _ in group:
                owner += [position] * windows.shape[1]
                place += range(counts[position], counts[position] + windows.shape[1])
                counts[position] += windows.shape[1]
        present = np.arange(counts.max()) < counts[:, None]
        adjacency = blocks[0] if len(blocks) == 1 else torch.cat(blocks)
        return Graphs(adjacency, *(self.send(np.asarray(each)) for each in (owner, place, present)))

    def send(self, values: np.ndarray) -> Tensor:
        """Copy to the device without waiting for the work queued there."""
        return torch.from_numpy(values).to(self.device, non_blocking=True)


def whiten_in_windows(run: Tensor, power: float, length: int) -> Tensor:
    """Whiten each `length` time points on their own, as a shorter series is whitened harder."""
    if not (power and 0 < length < len(run)):
        return whiten(run, power)
    white = torch.empty_like(run)
    for start in (*range(0, len(run) - length, length), len(run) - length):
        white[start : start + length] = whiten(run[start : start + length], power)
    return white


def whiten(run: Tensor, power: float) -> Tensor:
    """Multiply a run by `(its correlation matrix + identity) ** -power`.

    This damps the few global signals that would otherwise decide most edges.
    """
    if power == 0:
        return run
    # The same product comes from either side's Gram matrix, so take the smaller.
    tall = run if run.shape[0] >= run.shape[1] else run.T
    gram = (tall.T @ tall).double() / len(run)
    white = tall @ spectral(gram, lambda values: (values + 1) ** -power).to(run.dtype)
    return (white if tall is run else white.T.contiguous()) * run.any(0)


def connect(windows: Tensor, absolute: bool) -> Tensor:
    """Keep the top 30% of each window's Pearson correlations. A flat region gets no edge.

    `windows` is (..., time, regions), and the result (graphs, regions, regions).
    """
    centred = (windows - windows.mean(-2, keepdim=True)).flatten(0, -3)
    centred *= centred.square().sum(-2, keepdim=True).clamp_(min=_FLAT).rsqrt_()
    strength = centred.mT @ centred
    if absolute:
        strength.abs_()
    strength.diagonal(dim1=1, dim2=2).zero_()
    regions = strength.shape[-1]
    first, second = torch.triu_indices(regions, regions, 1, device=strength.device)
    edges = strength.flatten(1).gather(1, (first * regions + second).expand(len(strength), -1))
    threshold = _largest_left_out(edges, round(EDGE_SHARE * len(first))).clamp_(min=_FLAT)
    return strength.gt_(threshold[:, None, None])


def _largest_left_out(rows: Tensor, kept: int) -> Tensor:
    """It may reorder `rows`."""
    rank = rows.shape[1] - kept - 1
    if rows.device.type == "cpu":
        # NumPy's vectorised selection is over ten times as fast as torch's on a CPU.
        rows.numpy().partition(rank, axis=1)
        return rows[:, rank].clone()
    return rows.kthvalue(rank + 1, dim=1).values
