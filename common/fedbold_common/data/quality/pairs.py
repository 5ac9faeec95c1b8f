"""Find two scans of one person under different ids, by the fingerprint in their connectivity."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from fedbold_common.connectivity import to_edges, unit
from fedbold_common.data.cohort import Cohort, Subject
from fedbold_common.data.messages import counted, some
from fedbold_common.errors import FedboldError
from fedbold_common.resources import in_threads

_MIN_SUBJECTS = 10
_MAX_REGIONS = 128
_BACKGROUND_RANK = 8
"""A subject's background is their likeness to the next after so many, as scanners cluster."""
_MIN_LIKENESS = 0.125
_CHANCE_DEVIATIONS = 4.5
_BLOCK = 512

Pairs = list[tuple[int, int]]
_fingerprints: WeakKeyDictionary[Subject, np.ndarray] = WeakKeyDictionary()


def likely_pairs(*sites: Sequence[Subject]) -> Pairs:
    """The places, counted through all `sites`, of subjects who are likely to be one person."""
    count = sum(map(len, sites))
    if count < _MIN_SUBJECTS:
        return []
    rows = np.vstack([_deviations(each) for each in sites if each])
    rank = min(_BACKGROUND_RANK, count // 3)
    depth = min(3 * _BACKGROUND_RANK, count - 2)
    nearest, likeness = np.empty((count, depth + 1), int), np.empty((count, depth + 1))
    for start in range(0, count, _BLOCK):
        block = rows[start : start + _BLOCK] @ rows.T
        np.fill_diagonal(block[:, start:], -np.inf)
        order = nearest[start : start + _BLOCK] = np.argsort(-block, axis=1)[:, : depth + 1]
        likeness[start : start + _BLOCK] = np.take_along_axis(block, order, axis=1)
    background = likeness[:, rank]
    excess = likeness - np.maximum(background[:, None], background[nearest])
    # With few regions or short scans, strangers are alike by chance.
    min_likeness = max(
        _MIN_LIKENESS, _CHANCE_DEVIATIONS * max(_spread(rows), 1.5 / rows.shape[1] ** 0.5)
    )
    first, second = np.nonzero(excess > min_likeness)
    ends = np.sort([first, nearest[first, second]], axis=0)
    pairs = sorted({*zip(*ends.tolist(), strict=True)})
    return [each for each in pairs if _own_likeness(rows, each, nearest) > min_likeness]


def people(count: int, pairs: Pairs) -> np.ndarray:
    """For each of `count` subjects, the first place among those of the same person."""
    person = np.arange(count)
    for pair in pairs:
        first, second = sorted(person[list(pair)])
        person[person == second] = first
    return person


def first_visits(subjects: Sequence[Subject]) -> np.ndarray:
    """The place of one subject for each person."""
    return np.unique(people(len(subjects), likely_pairs(subjects)))


def pair_ids(cohort: Cohort) -> list[tuple[str, str]]:
    ids = cohort.ids
    return [(ids[first], ids[second]) for first, second in likely_pairs(cohort.subjects)]


def pair_warnings(cohort: Cohort) -> list[str]:
    """The warning that names likely pairs, unless the cohort has it from being read."""
    pairs = pair_ids(cohort)
    return [_message(pairs)] if pairs and _message(pairs) not in cohort.warnings else []


def _message(pairs: Sequence[tuple[str, str]]) -> str:
    return (
        f"{counted(len(pairs), 'pair')} of subjects may be one person each, as their connectivity "
        f"is far more alike than strangers': {some((' and '.join(each) for each in pairs), 20)}. "
        "Give a person's scans one id, with _run-1 and _run-2 in the files' names or as a list of "
        "runs in Python, or leave one out with --exclude."
    )


def require_few_pairs(ids: Sequence[str], pairs: Pairs) -> None:
    """Refuse subjects of whom more than a few are second scans. Twins may make a few."""
    repeats = len(ids) - len(np.unique(people(len(ids), pairs)))
    if repeats > max(2, min(len(ids) / 6, 5), len(ids) / 50):
        raise FedboldError(
            f"These {len(ids)} subjects seem to be only {len(ids) - repeats} people, which would "
            "overstate accuracy and privacy. "
            + _message([(ids[first], ids[second]) for first, second in pairs])
        )


def _deviations(subjects: Sequence[Subject]) -> np.ndarray:
    """Each fingerprint less the site's mean, at unit length. A lost region counts as average."""
    new = [each for each in subjects if each not in _fingerprints]
    _fingerprints.update(zip(new, in_threads(_fingerprint, new), strict=True))
    rows = np.array([_fingerprints[each] for each in subjects], np.float32)
    present = rows != 0
    rows -= rows.sum(axis=0) / np.maximum(present.sum(axis=0), 1).astype(np.float32)
    rows *= present
    return unit(rows)


def _fingerprint(subject: Subject) -> np.ndarray:
    """Shrunken partial correlations. Time points have unit length, so no burst can dominate."""
    size = subject.runs[0].shape[1]
    regions = np.linspace(0, size - 1, min(size, _MAX_REGIONS)).round().astype(int)
    series = unit(unit(np.concatenate([run[:, regions] for run in subject.runs])).T)
    precision = np.linalg.inv(series @ series.T + np.eye(len(regions), dtype=np.float32))
    scale = np.sqrt(precision.diagonal())
    return to_edges(precision / scale / scale[:, None]).astype(np.float16)


def _own_likeness(rows: np.ndarray, pair: tuple[int, int], nearest: np.ndarray) -> float:
    """The likeness that their neighbours do not explain, as they would a shared age or disorder."""
    others = np.setdiff1d(nearest[list(pair)], pair)
    chosen = rows[[*pair, *others]]
    # The constant undoes the centring, which makes any two of a few subjects unlike.
    precision = np.linalg.inv(chosen @ chosen.T + 1 / len(rows) + 0.01 * np.eye(len(chosen)))
    return float(-precision[0, 1] / (precision[0, 0] * precision[1, 1]) ** 0.5)


def _spread(rows: np.ndarray) -> float:
    """The deviation of two strangers' likeness, from the side on which no pair or cluster lies."""
    some_rows = rows[:: -(-len(rows) // _BLOCK)]
    likeness = some_rows @ some_rows.T
    low, middle = np.percentile(likeness, [5, 27], axis=1)
    return float(np.median(middle - low))
