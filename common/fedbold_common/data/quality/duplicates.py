"""Find one scan that is saved twice."""

from collections.abc import Sequence

import numpy as np

from fedbold_common.data.cohort import Cohort
from fedbold_common.data.messages import some
from fedbold_common.errors import FedboldError


def require_distinct(cohort: Cohort) -> None:
    """Refuse one scan under two ids, which training would take for two people."""
    if pairs := duplicates(cohort):
        raise FedboldError(duplicate_message(pairs))


def duplicate_message(pairs: Sequence[tuple[str, str]]) -> str:
    return (
        f"Duplicate scans under different ids: {some((' and '.join(pair) for pair in pairs), 20)}. "
        "Find out whose each is, then remove the copy or --exclude it."
    )


def duplicates(cohort: Cohort) -> list[tuple[str, str]]:
    """Pairs of subjects who share a run, even if it was rounded, rescaled or cut short."""
    owners = [subject.id for subject in cohort.subjects for _ in subject.runs]
    runs = [run for subject in cohort.subjects for run in subject.runs]
    if len(runs) < 2:
        return []
    # Only runs whose first few values rise and fall together are compared in full.
    start, step = min(20, *map(len, runs)), max(1, cohort.atlas.size // 16)
    marks = _unit_rows(
        np.array([np.sign(np.diff(run[:start, ::step], axis=0)).ravel() for run in runs])
    )
    pairs = []
    for first in range(0, len(runs), 512):
        for later, likeness in enumerate(
            marks[first : first + 512] @ marks[: first + 512].T, first
        ):
            for earlier in np.flatnonzero(likeness[:later] > 0.8)[:8]:
                if owners[earlier] != owners[later] and is_same_scan(runs[earlier], runs[later]):
                    pairs.append((owners[earlier], owners[later]))
                    break
    return list(dict.fromkeys(pairs))


def is_same_scan(one: np.ndarray, other: np.ndarray) -> bool:
    length = min(len(one), len(other))
    if one.shape[1] != other.shape[1] or length < 2:
        return False
    first, second = (
        _unit_rows((run[:length] - run[:length].mean(axis=0)).T) for run in (one, other)
    )
    correlations = (first * second).sum(axis=1)
    return bool(correlations.any() and np.median(correlations[correlations != 0]) > 0.995)


def _unit_rows(matrix: np.ndarray) -> np.ndarray:
    return matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-12)
