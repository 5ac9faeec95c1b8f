"""The table that describes a study's cohort: subjects by class, sex, age and head motion.

It is one round of counts. A subject is in one band of each characteristic, so each sum has a
sensitivity of one, and the noise on every count is normal with a known deviation.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, Self

import numpy as np

from fedbold_common.arrays import Arrays
from fedbold_common.data.cohort import Subject
from fedbold_common.job import Job
from fedbold_common.privacy.mechanism import Sum
from fedbold_common.records import Record

COHORT_EPSILON = 1.0
_Z_95 = 1.96


class NoisedCount(Record):
    """An unbiased estimate, which can be negative, and the deviation of its normal noise."""

    estimate: float
    deviation: float

    @property
    def margin(self) -> float:
        return _Z_95 * self.deviation

    @property
    def interval(self) -> tuple[int, int]:
        """The 95% interval. An estimate below zero does not shrink it, which would look sure."""
        estimate = max(self.estimate, 0)
        return max(round(estimate - self.margin), 0), round(estimate + self.margin)

    def __str__(self) -> str:
        return "{} ({} to {})".format(max(round(self.estimate), 0), *self.interval)


class CohortRow(Record):
    characteristic: str
    band: str
    positive: NoisedCount
    negative: NoisedCount

    @property
    def together(self) -> NoisedCount:
        return NoisedCount(
            estimate=self.positive.estimate + self.negative.estimate,
            deviation=np.hypot(self.positive.deviation, self.negative.deviation),
        )


class CohortTable(Record):
    """The first row counts everyone."""

    rows: tuple[CohortRow, ...]


@dataclass(frozen=True)
class _Characteristic:
    """The last of several bands is for subjects of whom it is not known."""

    title: str
    share: float
    bands: tuple[str, ...]
    attribute: Literal["sex", "age", "mean_fd"] | None = None
    edges: Sequence[float] = ()

    @classmethod
    def between(
        cls, title: str, share: float, attribute: Literal["age", "mean_fd"], edges: Sequence[float]
    ) -> Self:
        inner = [f"{low:g} to under {high:g}" for low, high in pairwise(edges)]
        bands = (f"under {edges[0]:g}", *inner, f"{edges[-1]:g} or more", "not known")
        return cls(title, share, bands, attribute, edges)

    def band_of(self, subject: Subject) -> int:
        value = getattr(subject, self.attribute) if self.attribute else None
        if value is None:
            return len(self.bands) - 1
        return bisect_right(self.edges, value) if self.edges else self.bands.index(value)


_CHARACTERISTICS = {
    "subjects": _Characteristic("Subjects", 0.25, ("all",)),
    "sex": _Characteristic("Sex", 0.2, ("female", "male", "not known"), "sex"),
    "age": _Characteristic.between("Age, in years", 0.3, "age", (12, 18, 40, 65)),
    "motion": _Characteristic.between("Mean displacement, in mm", 0.25, "mean_fd", (0.1, 0.2)),
}


class CohortJob(Job[CohortTable]):
    title = "Counting"
    needs_labels = True

    def gives(self, round_index: int) -> dict[str, Sum]:
        return {
            name: Sum((len(each.bands), 2), sensitivity=1.0, share=each.share)
            for name, each in _CHARACTERISTICS.items()
        }

    def term(
        self, request: Arrays, round_index: int, subject: Subject, label: int | None
    ) -> Arrays:
        return {
            name: np.outer(
                np.arange(len(each.bands)) == each.band_of(subject), np.arange(2) == label
            )
            for name, each in _CHARACTERISTICS.items()
        }

    def result(self, state: Arrays) -> CohortTable:
        """Each characteristic's bands add up to the class, so least squares sharpens them all."""
        variances = {name: self.total_noise(each) ** 2 for name, each in self.gives(0).items()}
        precisions = {name: 1 / (len(state[name]) * each) for name, each in variances.items()}
        variance = 1 / sum(precisions.values())
        classes = variance * sum(
            each * state[name].sum(axis=0) for name, each in precisions.items()
        )
        rows = []
        for name, each in _CHARACTERISTICS.items():
            bands = len(each.bands)
            counts = state[name] + (classes - state[name].sum(axis=0)) / bands
            deviation = np.sqrt(variances[name] * (1 - 1 / bands) + variance / bands**2)
            for band, pair in zip(each.bands, counts, strict=True):
                negative, positive = (NoisedCount(estimate=n, deviation=deviation) for n in pair)
                rows.append(
                    CohortRow(
                        characteristic=each.title, band=band, positive=positive, negative=negative
                    )
                )
        return CohortTable(rows=tuple(rows))
