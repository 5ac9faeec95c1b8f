"""Censor time points, mend small gaps and z-score one run, be it from a file or an array."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedbold_common.data.cohort import Subject, standardise
from fedbold_common.data.messages import counted
from fedbold_common.data.missing import without_codes
from fedbold_common.data.options import ScanOptions

MAX_GAP_SHARE = 0.2
"""A region that lacks more of its values than this is lost. Smaller gaps are interpolated."""


@dataclass(frozen=True, eq=False)
class CleanRun:
    """`amplitude` is the median region's standard deviation before z-scoring.

    After mapping, `covered` marks the regions that the site's atlas reaches. No others are `lost`.
    """

    series: np.ndarray
    censored: int = 0
    interpolated: int = 0
    amplitude: float = 0.0
    covered: np.ndarray | bool = True

    @property
    def lost(self) -> np.ndarray:
        return np.logical_not(self.series.any(axis=0)) & self.covered


def clean(values: np.ndarray, outliers: Sequence[bool] = ()) -> CleanRun:
    """`values` has NaN for missing ones. `outliers` marks the volumes that a tool censored."""
    if np.isin(np.abs(values), (999, 9999, 99999)).any():
        values = without_codes(values)
    known = np.isfinite(values)
    covered = known.any(axis=0)
    # AFNI writes a censored time point as zeros, and other tools as missing values.
    kept = (2 * known.sum(axis=1) > covered.sum()) & (known & (values != 0)).any(axis=1)
    if not kept.any():
        return CleanRun(np.zeros(values.shape, np.float32))
    already_cut = 0 if len(outliers) == len(values) else sum(outliers)
    if len(outliers) == len(values):
        kept &= ~np.array(outliers)
    values, known = np.ascontiguousarray(values[kept]), known[kept]

    gaps = (~known).sum(axis=0)
    lost = gaps > MAX_GAP_SHARE * len(values)
    values[:, lost] = 0
    for region in np.flatnonzero((gaps > 0) & ~lost):
        times = np.flatnonzero(known[:, region])
        values[:, region] = np.interp(np.arange(len(values)), times, values[times, region])
    series = standardise(values) if len(values) else values.astype(np.float32)
    live = series.any(axis=0)
    amplitude = float(np.median(values[:, live].std(axis=0))) if live.any() else 0.0
    return CleanRun(series, already_cut + int((~kept).sum()), int(gaps[~lost].sum()), amplitude)


def unusable_reason(run: CleanRun, options: ScanOptions) -> str | None:
    if len(run.series) < options.min_time_points:
        return (
            f"too short, with {counted(len(run.series), 'usable time point')} "
            f"(--min-time-points is {options.min_time_points})"
        )
    flat = np.logical_not(run.series.any(axis=0))
    if flat.all() or flat.mean() > options.max_lost_regions:
        return (
            f"{flat.sum()} of {len(flat)} regions are flat or missing "
            f"(--max-lost-regions is {options.max_lost_regions:g})"
        )
    return None


def join_runs(subject_id: str, runs: Sequence[CleanRun]) -> Subject:
    return Subject(
        subject_id,
        tuple(run.series for run in runs),
        lost_regions=int(np.any([run.lost for run in runs], axis=0).sum()),
        censored_points=sum(run.censored for run in runs),
        amplitude=float(np.mean([run.amplitude for run in runs])),
    )
