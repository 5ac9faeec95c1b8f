"""A site's scans in memory. Nothing here reads a file."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from fedbold_common.errors import FedboldError
from fedbold_common.records import Record

Sex = Literal["female", "male"]


class LabelImage(Record):
    """Where an atlas's regions lie. `atlases.geometry` packs and unpacks it."""

    shape: tuple[PositiveInt, PositiveInt, PositiveInt]
    affine: tuple[float, ...] = Field(min_length=16, max_length=16)
    voxels: str = Field(max_length=600_000, repr=False)
    """Each voxel's region, counted from 1, as 16-bit integers under zlib and base64."""


class Atlas(Record):
    """The regions that a table's columns stand for, in order."""

    size: PositiveInt
    name: str | None = None
    regions: tuple[str, ...] | None = None
    # Left out when absent, so that plans and bundles in a known atlas keep their hashes.
    image: LabelImage | None = Field(default=None, exclude_if=lambda image: image is None)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.regions and len(self.regions) != self.size:
            raise ValueError("an atlas needs one name for each region")
        return self


class AtlasMapping(Record):
    """How a site's regions were mapped onto a model's. `covered` of its `regions` have a signal."""

    source: str | None
    source_regions: int
    target: str | None
    regions: int
    covered: int
    share: float

    def __str__(self) -> str:
        return (
            f"The scans were mapped from {self.source_regions} regions of "
            f"{self.source or 'their atlas'} onto {self.target or 'the atlas needed'}, covering "
            f"{self.covered} of its {self.regions} regions ({self.share:.0%}). "
            "A model does somewhat worse on mapped scans than in its own atlas."
        )


@dataclass(frozen=True, eq=False)
class Subject:
    """One person, with every run of theirs.

    A run is a finite float32 array of time points by regions. Each region is z-scored within its
    run, and a flat or missing region is all zeros. `amplitude` is the median region's standard
    deviation before z-scoring, and `folder` is where the first run lay, below the folder read.
    """

    id: str
    runs: tuple[np.ndarray, ...]
    mean_fd: float | None = None
    lost_regions: int = 0
    censored_points: int = 0
    amplitude: float | None = None
    repetition_time: float | None = None
    folder: tuple[str, ...] = ()
    sessions: tuple[str, ...] = ()
    age: float | None = None
    """In years. Like `sex`, it is read only for a study's table, and no model sees it."""
    sex: Sex | None = None

    @property
    def time_points(self) -> int:
        """The number of time points, over all runs."""
        return sum(len(run) for run in self.runs)


@dataclass(frozen=True)
class Exclusion:
    """A subject who was left out, and why."""

    subject: str
    reason: str


@dataclass(frozen=True, eq=False)
class Cohort:
    """One site's subjects in one atlas, with what reading them found."""

    subjects: tuple[Subject, ...]
    atlas: Atlas
    exclusions: tuple[Exclusion, ...] = ()
    warnings: tuple[str, ...] = ()
    repetition_time: float | None = None
    preprocessing: str | None = None
    mapping: AtlasMapping | None = None

    def __len__(self) -> int:
        return len(self.subjects)

    @property
    def ids(self) -> list[str]:
        """Each subject's id, in order."""
        return [subject.id for subject in self.subjects]

    @property
    def sessions(self) -> dict[str, tuple[str, ...]]:
        """The sessions that were read of each subject, where their files name any."""
        return {subject.id: subject.sessions for subject in self.subjects}

    @cached_property
    def sha256(self) -> str:
        """Of everything that a model can learn from: atlas, ids, head motion and series."""
        digest = hashlib.sha256(self.atlas.model_dump_json().encode())
        for subject in self.subjects:
            shapes = [run.shape for run in subject.runs]
            digest.update(repr((subject.id, subject.mean_fd, shapes)).encode())
            for run in subject.runs:
                digest.update(np.ascontiguousarray(run).data)
        return digest.hexdigest()

    def take(self, indices: Iterable[int]) -> "Cohort":
        """The subjects at these indices."""
        return replace(self, subjects=tuple(self.subjects[index] for index in indices))


class Classes(Record):
    """What the two classes are called."""

    positive: str
    negative: str
    # Left out when false, so that plans and bundles keep their hashes.
    guessed: bool = Field(default=False, exclude_if=lambda guessed: not guessed)
    """Whether nobody said which class are the patients, so that sorted order chose."""


@dataclass(frozen=True, eq=False)
class LabelledCohort:
    """A cohort with one label a subject: 1 for the positive class, 0 for the other.

    `scanners` names each subject's. Without it, training tells them apart by folder and by data.
    """

    cohort: Cohort
    labels: np.ndarray
    classes: Classes
    scanners: np.ndarray | None = None

    def __post_init__(self) -> None:
        if self.scanners is not None and np.shape(self.scanners) != (len(self.cohort),):
            raise FedboldError(f"`scanners` must name one for each of {len(self.cohort)} subjects.")
        if np.shape(self.labels) != (len(self.cohort),) or not np.isin(self.labels, (0, 1)).all():
            raise FedboldError(
                f"`labels` must hold a 1 (positive) or a 0 for each of the {len(self.cohort)} "
                "subjects. `label_with` takes any two values."
            )

    @property
    def sha256(self) -> str:
        """A hash of the scans, their labels, and any age and sex."""
        known = [(s.id, s.age, s.sex) for s in self.cohort.subjects if s.age or s.sex]
        content = (self.cohort.sha256, self.labels.tolist(), *known)
        return hashlib.sha256(repr(content).encode()).hexdigest()

    def take(self, indices: Iterable[int]) -> "LabelledCohort":
        """The subjects at these indices, with their labels."""
        chosen = list(indices)
        scanners = None if self.scanners is None else self.scanners[chosen]
        return LabelledCohort(self.cohort.take(chosen), self.labels[chosen], self.classes, scanners)


def standardise(series: np.ndarray) -> np.ndarray:
    """Z-score each region of a finite run. A flat region becomes zeros."""
    if is_connectivity(series):
        raise FedboldError("This is a connectivity matrix. Give time points by regions.")
    values = series.astype(np.float64)
    peak = np.abs(values).max(axis=0)
    values /= np.where(peak > 0, peak, 1.0)
    values -= values.mean(axis=0)
    spread = values.std(axis=0)
    return (values / np.where(spread > 1e-9, spread, np.inf)).astype(np.float32)


def is_connectivity(values: np.ndarray) -> bool:
    """Whether a table relates regions to each other: whole, as one triangle, or directed."""
    rows, columns = values.shape
    if abs(rows - columns) > 2 or rows < 3:
        return False
    matrix = np.where(np.isfinite(values), values, 0.0)
    is_live = matrix.min(axis=0) < matrix.max(axis=0)
    if 2 * is_live.sum() < columns:
        return False
    # A triangle saved without its diagonal may have lost its nearly empty rows or columns.
    if rows > 4 and not (np.triu(matrix, 3).any() and np.tril(matrix, -3).any()):
        return True
    if rows != columns:
        return False
    is_symmetric = np.allclose(matrix, matrix.T, rtol=1e-3, atol=1e-6 * matrix.std(axis=0).min())
    return bool(is_symmetric or (rows > 4 and np.ptp(matrix.diagonal()[is_live]) == 0))
