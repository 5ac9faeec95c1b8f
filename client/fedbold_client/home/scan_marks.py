"""Who went into each release, so that they are known again by their id or by their scan.

A run's mark is whether each of a few regions gains on the others at its first time points.
That survives rounding, rescaling and another file format. Marks never leave the home.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedbold_common.arrays import Checkpoint
from fedbold_common.data.cohort import Cohort
from fedbold_common.data.tables.ids import id_key

_POINTS, _REGIONS = 20, 48
_WIDTH = (_POINTS - 1) * _REGIONS
_SAME_ABOVE = 0.95
_CHUNK = 1024


@dataclass(frozen=True, eq=False)
class Marks:
    """A hash of each subject's id, which version 0.2 did not keep, and a mark of each run."""

    ids: np.ndarray
    runs: np.ndarray

    @classmethod
    def of(cls, cohort: Cohort) -> "Marks":
        return cls(_hashes(cohort.ids), _marks(cohort))

    @classmethod
    def of_id(cls, subject_id: str) -> "Marks":
        return cls(_hashes([subject_id]), np.zeros((0, _WIDTH), np.int8))

    def joined(self, other: "Marks") -> "Marks":
        return Marks(np.union1d(self.ids, other.ids), np.vstack([self.runs, other.runs]))

    def overlaps(self, other: "Marks") -> bool:
        return bool(np.isin(self.ids, other.ids).any() or other.knows(self.runs).any())

    def knows(self, runs: np.ndarray) -> np.ndarray:
        """Return for each of these marks whether it is one of ours."""
        theirs, known = _unit_rows(runs), np.zeros(len(runs), bool)
        for start in range(0, len(self.runs), _CHUNK):
            ours = _unit_rows(self.runs[start : start + _CHUNK])
            known |= (theirs @ ours.T > _SAME_ABOVE).any(axis=1)
        return known


class ScanMarks:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @property
    def withdrawn(self) -> "ScanMarks":
        """The people who have withdrawn their consent, each under a key of their own."""
        return ScanMarks(self._folder / "withdrawn")

    def record(self, key: str, cohort: Cohort) -> None:
        self.save(key, Marks.of(cohort))

    def save(self, key: str, marks: Marks) -> None:
        Checkpoint(self._folder / key).save({"marks": marks.runs, "ids": marks.ids})

    def load(self, key: str) -> Marks | None:
        stored = Checkpoint(self._folder / key).load()
        return Marks(stored.get("ids", _hashes([])), stored["marks"]) if stored else None

    def all(self) -> list[Marks]:
        keys = [path.name for path in self._folder.glob("[!.]*") if path.is_file()]
        return list(filter(None, map(self.load, keys)))

    def remove(self, key: str) -> None:
        (self._folder / key).unlink()

    def has(self, key: str) -> bool:
        return (self._folder / key).exists()

    def among(self, keys: list[str], cohort: Cohort) -> np.ndarray:
        """For each subject, whether one of their runs was recorded under any of `keys`."""
        ours = _marks(cohort)
        known = np.zeros(len(ours), bool)
        for stored in filter(None, map(self.load, keys)):
            known |= stored.knows(ours)
        owners = np.repeat(np.arange(len(cohort)), [len(each.runs) for each in cohort.subjects])
        return np.bincount(owners, known, len(cohort)) > 0


def _hashes(ids: list[str]) -> np.ndarray:
    digests = (hashlib.sha256(repr(id_key(each)).encode()).digest()[:8] for each in ids)
    return np.frombuffer(b"".join(digests), "<u8")


def _marks(cohort: Cohort) -> np.ndarray:
    runs = [run for subject in cohort.subjects for run in subject.runs]
    size = cohort.atlas.size
    regions = np.linspace(0, size - 1, min(size, _REGIONS)).astype(int)
    marks = np.zeros((len(runs), _POINTS - 1, _REGIONS), np.int8)
    for mark, run in zip(marks, runs, strict=True):
        steps = np.diff(run[:_POINTS, regions], axis=0)
        # What all regions do together, such as a filter's ringing, is alike between people.
        mark[: len(steps), : len(regions)] = np.sign(steps - steps.mean(axis=1, keepdims=True))
    return marks.reshape(len(runs), _WIDTH)


def _unit_rows(marks: np.ndarray) -> np.ndarray:
    rows = marks.astype(np.float32)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1)
