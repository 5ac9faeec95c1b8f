"""One number a subject for head motion, from measured displacement and from the series.

Motion raises a series' amplitude, makes its frame-to-frame change uneven, and strengthens short
connections at the cost of long ones. Within a site, the mean rank of those three proxies
correlates about 0.7 with mean framewise displacement. The index adds that estimate to the rank of
the measured displacement, because displacement alone misses much of what motion did to the series.

Where an atlas has no coordinates, the third proxy is instead a scan's likeness to the pattern of
connectivity that goes with the first two at its scanner.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from pydantic import AliasChoices, Field

from fedbold_common.connectivity import pearson_edges, to_edges, unit
from fedbold_common.data.atlases import region_centroids
from fedbold_common.data.cohort import Cohort, Subject
from fedbold_common.encoders.memo import remembered
from fedbold_common.encoders.windows import Measure, mean_over_windows
from fedbold_common.learning.adaptation.signatures import thinned
from fedbold_common.records import Record

_MIN_MEASURED = 5
"""Fewer values of displacement, or of a proxy, are too few to rank anyone among."""
_ESTIMATE_CORRELATION = 0.7
_ESTIMATE_SHARE = 0.6
"""Chosen on ABIDE, so that restless and still controls are called positive equally often."""
_MIN_Z = 2.5
_Z_SCORED = 0.02
"""A series whose amplitude is this close to 1 came z-scored, so its amplitude says nothing."""
# A least-squares fit of log displacement on the last two proxies, within the sites of ABIDE I.
_TYPICAL_LOG_MM, _TYPICAL_PROXIES = -2.44, np.array([1.03, 0.32])
_LOG_MM_PER_PROXY = np.array([1.6, 4.5])


@dataclass(frozen=True, eq=False)
class MotionReadings:
    """`proxies` is (3, subjects) and `displacement` (subjects,). What is not known is NaN.

    `edges` has a row a subject, and columns only where the atlas has no coordinates.
    """

    proxies: np.ndarray
    displacement: np.ndarray
    edges: np.ndarray

    @classmethod
    def of(cls, cohort: Cohort, window: int | None = None) -> Self:
        """With a `window`, each reading of the series is a mean over windows of that length."""
        subjects, centroids = cohort.subjects, region_centroids(cohort.atlas)

        def read(key: Hashable, measure: Measure) -> np.ndarray:
            in_windows = partial(mean_over_windows, measure, length=window) if window else measure
            return remembered((key, window), subjects, in_windows)

        measured = read(("motion", cohort.atlas), partial(_series_proxies, centroids))
        edges = np.empty((len(subjects), 0))
        if centroids is None:
            edges = read("motion edges", lambda some: np.array([*map(_edges, some)]))
        proxies = np.vstack([[*map(_amplitude, subjects)], measured.T])
        return cls(proxies, np.array([each.mean_fd for each in subjects], float), edges)

    def proxies_with(self, pattern: Sequence[float]) -> np.ndarray:
        if not len(pattern):
            return self.proxies
        return np.vstack([self.proxies[:2], np.vecdot(self.edges, np.array(pattern))])

    def log_displacement(self) -> np.ndarray:
        """The log of mean displacement in mm, measured or estimated from that subject alone.

        It suits a private sum, where a rank among other subjects would not. Amplitude is left out,
        because its unit is the site's own.
        """
        estimate = (
            _TYPICAL_LOG_MM
            + np.nan_to_num(self.proxies[1:].T - _TYPICAL_PROXIES) @ _LOG_MM_PER_PROXY
        )
        measured = np.log(self.displacement.clip(min=0.01))
        return np.where(np.isnan(measured), estimate, measured)


class MotionIndex(Record):
    """A scanner's sorted values of each reading, and of their estimate, to rank anyone among."""

    proxies: tuple[tuple[float, ...], ...] = Field(
        validation_alias=AliasChoices("proxies", "signs")  # The second is format 2's name.
    )
    estimates: tuple[float, ...]
    displacements: tuple[float, ...]
    pattern: tuple[float, ...] = ()

    @classmethod
    def fit(cls, readings: MotionReadings) -> Self:
        pattern = _pattern(readings)
        proxies = readings.proxies_with(pattern)
        references = tuple(map(_reference, proxies))
        return cls(
            proxies=references,
            estimates=tuple(sorted(_summed_ranks(proxies, references).tolist())),
            displacements=_reference(readings.displacement),
            pattern=pattern,
        )

    def of(self, readings: MotionReadings) -> np.ndarray:
        """Each subject's index: near 0 for typical motion, and higher for more."""
        estimate = self._estimate(readings) / (np.std(self.estimates) or 1.0)
        measured = _ranks(readings.displacement, self.displacements)
        stand_in = _ESTIMATE_CORRELATION * estimate
        displacement = np.where(self.is_measured(readings), measured, stand_in)
        return _ESTIMATE_SHARE * estimate + (1 - _ESTIMATE_SHARE) * displacement

    def percentile(self, readings: MotionReadings) -> np.ndarray:
        """Of the measured displacement, or else of the estimate."""
        estimated = percentiles(self._estimate(readings), self.estimates)
        measured = percentiles(readings.displacement, self.displacements or (0.0,))
        return np.where(self.is_measured(readings), measured, estimated)

    def is_measured(self, readings: MotionReadings) -> np.ndarray:
        return np.isfinite(readings.displacement) & bool(self.displacements)

    def _estimate(self, readings: MotionReadings) -> np.ndarray:
        return _summed_ranks(readings.proxies_with(self.pattern), self.proxies)


def _pattern(readings: MotionReadings) -> tuple[float, ...]:
    """Empty unless it predicts the other proxies of held-out subjects.

    By chance alone it would lie along whatever varies most, which may be the disorder.
    """
    rough = _summed_ranks(readings.proxies, [*map(_reference, readings.proxies)])
    edges = readings.edges - readings.edges.mean(axis=0)
    pattern = rough @ edges
    held_out = edges @ pattern - rough * np.vecdot(edges, edges)
    agreement = unit(held_out - held_out.mean()) @ unit(rough)
    return tuple(pattern.round(4).tolist()) if agreement > _MIN_Z / len(rough) ** 0.5 else ()


def _reference(values: np.ndarray) -> tuple[float, ...]:
    known = np.sort(values[np.isfinite(values)])
    return tuple(known.tolist()) if len(known) >= _MIN_MEASURED and np.ptp(known) > 1e-9 else ()


def _summed_ranks(proxies: np.ndarray, references: Sequence[Sequence[float]]) -> np.ndarray:
    return np.sum([_ranks(*pair) for pair in zip(proxies, references, strict=True)], axis=0)


def _ranks(values: np.ndarray, reference: Sequence[float]) -> np.ndarray:
    """Ranks among `reference`, scaled to a mean of 0 and a deviation of 1. Unknown ones get 0."""
    if not reference:
        return np.zeros(len(values))
    return np.nan_to_num((percentiles(values, reference) / 100 - 0.5) * math.sqrt(12))


def percentiles(values: np.ndarray, reference: Sequence[float] | np.ndarray) -> np.ndarray:
    """The percentage of `reference` below each value. An equal one counts half."""
    distinct, counts = np.unique(reference, return_counts=True)
    return np.interp(values, distinct, 100 * (counts.cumsum() - counts / 2) / len(reference))


def _series_proxies(centroids: np.ndarray | None, subjects: Sequence[Subject]) -> np.ndarray:
    closeness = None
    if centroids is not None:
        closeness = to_edges(-np.log1p(np.linalg.norm(centroids[:, None] - centroids, axis=2)))
    return np.array([(_unevenness(s), _distance_dependence(s, closeness)) for s in subjects])


def _amplitude(subject: Subject) -> float:
    amplitude = subject.amplitude
    return amplitude if amplitude and abs(amplitude - 1) > _Z_SCORED else math.nan


def _unevenness(subject: Subject) -> float:
    """How much DVARS, the size of the change from frame to frame, varies over time.

    It is relative to a steady Gaussian series with the same covariance. Strongly connected regions
    make DVARS vary with no motion at all, and a disorder may change that.
    """
    changes = np.concatenate([np.diff(run, axis=0) for run in thinned(subject).runs])
    dvars, covariance = np.linalg.norm(changes, axis=1), changes.T @ changes
    if not dvars.any():
        return math.nan
    steady = np.linalg.norm(covariance) / (math.sqrt(2) * covariance.trace())
    return float(dvars.std() / dvars.mean() / steady)


def _edges(subject: Subject) -> np.ndarray:
    edges = pearson_edges(thinned(subject).runs)
    return unit(edges - edges.mean())


def _distance_dependence(subject: Subject, closeness: np.ndarray | None) -> float:
    """How much stronger the connections between nearer regions are."""
    if closeness is None:
        return math.nan
    points = np.concatenate(subject.runs)
    live = points.any(axis=0)
    pairs = to_edges(np.outer(live, live)) & np.isfinite(closeness)
    edges, nearness = to_edges(points.T @ points)[pairs].astype(float), closeness[pairs]
    if len(edges) < 3 or not (np.ptp(edges) and np.ptp(nearness)):
        return math.nan
    return float(unit(edges - edges.mean()) @ unit(nearness - nearness.mean()))
