"""The three views of multi-perspective feature enrichment (MFE), for any encoder.

From Fang et al., "Source-free collaborative domain adaptation via multi-perspective feature
enrichment for functional MRI analysis" (arXiv 2308.12495). A series is an array or tensor of
shape (..., time, regions), so runs of one length go through together.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, get_args

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fedbold_common.connectivity import Array, namespace

ViewName = Literal["warping", "receptive_field", "slicing"]
VIEW_NAMES: tuple[ViewName, ...] = get_args(ViewName)

WINDOW = 40
STRIDE = 30
WARP_RATIOS = (1 / 1.3, 1 / 1.1, 1.0, 1.1, 1.3)
WINDOW_SIZES = (40, 60, 80, 100)
SLICE_SHARES = (0.85, 0.9, 0.95, 1.0)
_LONGEST_FOR_A_MATRIX = 512


@dataclass(frozen=True)
class View:
    """One way to look at a run. `View()` is the whole run, in the source model's windows."""

    ratio: float = 1.0
    window: int = WINDOW
    share: float = 1.0
    position: float = 0.0

    def series(self, series: Array) -> Array:
        """The run warped and sliced, before it is cut into windows."""
        return take_slice(warp(series, self.ratio), self.share, self.position)

    def windows(self, series: Array) -> Array:
        """Of shape (..., windows, time, regions)."""
        return sliding_windows(self.series(series), self.window)


def fixed_views(name: ViewName) -> tuple[View, ...]:
    """One view for each of a branch's parameters. Slices are spread along the run."""
    if name == "warping":
        return tuple(View(ratio=ratio) for ratio in WARP_RATIOS)
    if name == "receptive_field":
        return tuple(View(window=size) for size in WINDOW_SIZES)
    places = zip(SLICE_SHARES, (1.0, 0.5, 1.0, 0.0), strict=True)
    return tuple(View(share=share, position=position) for share, position in places)


def stretches(run: Array, name: ViewName) -> list[Array]:
    """All of a branch's views of a run, each of shape (..., stretches, time, regions).

    Only the receptive field cuts the run into windows.
    """
    if name == "receptive_field":
        return [view.windows(run) for view in fixed_views(name)]
    return [view.series(run)[..., None, :, :] for view in fixed_views(name)]


def draw_view(name: ViewName, random: np.random.Generator) -> View:
    """A branch's view for one training step. A slice may start anywhere."""
    choices = fixed_views(name)
    view = choices[random.integers(len(choices))]
    return View(share=view.share, position=random.random()) if view.share < 1 else view


def warp(series: Array, ratio: float) -> Array:
    """Resample by the Fourier method to `ratio` times as many time points."""
    old = series.shape[-2]
    new = max(round(old * ratio), 1)
    if new == old:
        return series
    if isinstance(series, np.ndarray) and old <= _LONGEST_FOR_A_MATRIX:
        return _resampling_matrix(old, new, series.dtype) @ series
    return _resample(series, new)


@lru_cache(maxsize=32)
def _resampling_matrix(old: int, new: int, dtype: np.dtype) -> np.ndarray:
    """A site's runs have few lengths, and one product is quicker than NumPy's two transforms."""
    return _resample(np.eye(old, dtype=dtype), new)


def _resample(series: Array, new: int) -> Array:
    old = series.shape[-2]
    shorter = min(old, new)
    fft = namespace(series).fft
    spectrum = fft.rfft(series, None, -2, "forward")[..., : shorter // 2 + 1, :]
    if shorter % 2 == 0:
        # The shorter signal's Nyquist term stands for a pair of terms in the longer one.
        # It must be real: NumPy ignores an imaginary part there, but cuFFT reads it at some sizes.
        spectrum[..., -1, :] = spectrum[..., -1, :].real * (2.0 if new < old else 0.5)
    return fft.irfft(spectrum, new, -2, "forward")


def take_slice(series: Array, share: float, position: float) -> Array:
    """An unbroken `share` of the run. `position` runs from 0, the start, to 1, the end."""
    length = max(round(series.shape[-2] * share), 1)
    start = round((series.shape[-2] - length) * position)
    return series[..., start : start + length, :]


def sliding_windows(series: Array, size: int = WINDOW, stride: int = STRIDE) -> Array:
    """Windows of shape (..., windows, time, regions). A run shorter than `size` is one window."""
    size = min(size, series.shape[-2])
    if isinstance(series, np.ndarray):
        return sliding_window_view(series, size, -2)[..., ::stride, :, :].mT
    return series.unfold(-2, size, stride).mT
