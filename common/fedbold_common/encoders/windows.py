"""Windows of one common length, so that a scan's length does not move its features.

A short series gives a biased matrix logarithm, whitening or sign of motion. Each is therefore
measured on windows of one length and averaged: a longer scan has more windows, and the same bias.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from fedbold_common.connectivity import chunks
from fedbold_common.data.cohort import Subject
from fedbold_common.encoders.memo import kept
from fedbold_common.resources import require_memory

Measure = Callable[[Sequence[Subject]], np.ndarray]
"""From some scans to a new array of shape (..., scans, values), each row from its scan alone."""

_MAX_UNUSED = 0.1
"""Of a window's length. Fewer time points than that get no further window."""
_MIN_LOWERED = 40
_CHUNK = 2**24


def common_length(subjects: Sequence[Subject]) -> int:
    """A scanner's window: half of its usual scan, so that a scan which lost half still has one.

    It is lowered until nine scans in ten have one, as where only some subjects have several runs.
    """
    short, usual = np.quantile([each.time_points for each in subjects], [0.1, 0.5], method="higher")
    return max(min(int(usual) // 2, max(int(short), _MIN_LOWERED)), 3)


def windows_of(subject: Subject, length: int) -> list[Subject]:
    """The fewest windows that cover a scan, each z-scored. A shorter scan is one window."""
    return _cover(subject, np.concatenate(subject.runs), length)


def halves_of(subject: Subject, length: int) -> tuple[list[Subject], list[Subject]]:
    """The windows of each half. The halves overlap only in a scan shorter than two windows."""

    def cut() -> tuple[list[Subject], list[Subject]]:
        series = np.concatenate(subject.runs)
        size = max(len(series) // 2, length)
        return _cover(subject, series[:size], length), _cover(subject, series[-size:], length)

    return kept(("halves", length), subject, cut)


def with_windows_as_runs(subject: Subject, length: int) -> Subject:
    """The subject, with the windows of both halves in place of their runs."""
    first, second = halves_of(subject, length)
    return replace(subject, runs=tuple(window.runs[0] for window in first + second))


def mean_over_windows(measure: Measure, subjects: Sequence[Subject], length: int) -> np.ndarray:
    """The mean of `measure` over each subject's windows, of shape (..., subjects, values)."""
    means = None
    for rows in _chunks(subjects):
        part = _means(measure, [windows_of(each, length) for each in subjects[rows]])
        means = _room_for(subjects, part) if means is None else means
        means[..., rows, :] = part
    assert means is not None
    return means


def measure_halves(
    measure: Measure, subjects: Sequence[Subject], length: int
) -> tuple[np.ndarray, np.ndarray]:
    """The mean of `measure` over each subject's two halves, and how far the first lies from it.

    That difference is averaged over any leading axes, and has half precision to spare memory.
    """
    means = differences = None
    for rows in _chunks(subjects):
        both = _means(
            measure, [half for each in subjects[rows] for half in halves_of(each, length)]
        )
        first, second = both[..., ::2, :], both[..., 1::2, :]
        if means is None or differences is None:
            means = _room_for(subjects, first)
            differences = np.empty(means.shape[-2:], np.float16)
        # In place, and let go before the next chunk, as a large atlas has its peak of memory here.
        mean = np.add(first, second, out=means[..., rows, :])
        mean /= 2
        first -= mean
        differences[rows] = first.mean(axis=tuple(range(first.ndim - 2)))
        del both, first, second
    assert means is not None
    assert differences is not None
    return means, differences


def _cover(subject: Subject, series: np.ndarray, length: int) -> list[Subject]:
    """Overlap is kept small, as weighing some time points twice wastes the others."""
    length = min(length, len(series))
    count = math.ceil(len(series) / length - _MAX_UNUSED)
    starts = np.linspace(0, len(series) - length, count).round().astype(int)
    return [replace(subject, runs=(_z_scored(series[at : at + length]),)) for at in starts]


def _z_scored(window: np.ndarray) -> np.ndarray:
    centred = window - window.mean(axis=0)
    spread = np.sqrt(np.einsum("tr,tr->r", centred, centred) / len(window))
    centred /= np.where(spread > 1e-4, spread, np.inf)
    return centred


def _chunks(subjects: Sequence[Subject]) -> Iterator[slice]:
    regions = subjects[0].runs[0].shape[1]
    longest = max(each.time_points for each in subjects)
    return chunks((len(subjects), regions * max(longest, 3 * regions)), _CHUNK)


def _means(measure: Measure, groups: Sequence[Sequence[Subject]]) -> np.ndarray:
    rows = measure([window for group in groups for window in group])
    if rows.shape[-2] == len(groups):
        return rows
    parts = np.split(rows, np.cumsum([len(group) for group in groups[:-1]], dtype=int), axis=-2)
    return np.stack([part.mean(axis=-2) for part in parts], axis=-2)


def _room_for(subjects: Sequence[Subject], part: np.ndarray) -> np.ndarray:
    *leading, _, values = part.shape
    # The stages hold up to two more arrays of one view's size.
    needed = 4 * (math.prod(leading) + 2) * len(subjects) * values
    require_memory(needed, f"Working on {len(subjects):,} subjects with {values:,} features each")
    return np.empty((*leading, len(subjects), values), part.dtype)
