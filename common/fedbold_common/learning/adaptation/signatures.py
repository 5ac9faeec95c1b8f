"""How plainly two groups of scans differ, measured the same way for every encoder.

A signature is a scan's connectivity with little shrinkage, which keeps the fine, local detail where
scanners differ most. On ABIDE and ADHD-200, `separation` is 3.4 or more between any two sites, at
most 1.3 between a site's patients and controls, and at most 2.8 between its children and adults.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedbold_common.data.cohort import Subject
from fedbold_common.encoders.connectome.edges import edge_features
from fedbold_common.encoders.head import centre_of, to_deviations
from fedbold_common.encoders.memo import remembered
from fedbold_common.resources import in_threads

SAMPLE = 128
"""Subjects enough to describe a group."""
_MAX_REGIONS = 128
_SHRINKAGE = 0.1
_RIDGE = 0.1
_MAX_CLUSTERED = 400
_STARTS, _ROUNDS = 5, 30


def scan_signatures(subjects: Sequence[Subject]) -> np.ndarray:
    def signature(subject: Subject) -> np.ndarray:
        return edge_features([thinned(subject)], _SHRINKAGE)[0].astype(np.float16)

    def compute(some: Sequence[Subject]) -> np.ndarray:
        return np.vstack(in_threads(signature, some))

    return remembered("signatures", subjects, compute)


def thinned(subject: Subject) -> Subject:
    """With regions enough to describe a scan, so that a fine atlas costs no more."""
    regions = evenly_spaced(subject.runs[0].shape[1], _MAX_REGIONS)
    return replace(subject, runs=tuple(run[:, regions] for run in subject.runs))


def evenly_spaced(count: int, limit: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, limit)).round().astype(int)


def sample(rows: np.ndarray) -> np.ndarray:
    return rows[evenly_spaced(len(rows), SAMPLE)]


def separation(first: np.ndarray, second: np.ndarray) -> float:
    """Cohen's d between two groups, on the held-out scores of a classifier of the two."""
    first, second = sample(first), sample(second)
    in_first = np.arange(len(first) + len(second)) < len(first)
    return cohens_d(_held_out(_inverse(_kernel(np.vstack([first, second]))), in_first), in_first)


def chance_allowance(first: np.ndarray, second: np.ndarray) -> float:
    """How much more `separation` two small groups reach by chance."""
    return 4 * (1 / len(first) + 1 / len(second))


def cohens_d(values: np.ndarray, in_first: np.ndarray) -> float:
    first, second = values[in_first], values[~in_first]
    variance = (first.var() * len(first) + second.var() * len(second)) / max(len(values) - 2, 1)
    return float((first.mean() - second.mean()) / np.sqrt(max(variance, 1e-12)))


def nearest_group(rows: np.ndarray, groups: Sequence[np.ndarray]) -> np.ndarray:
    """For each row, the place of the group that it most resembles."""
    if len(groups) < 2:
        return np.zeros(len(rows), int)
    samples = [sample(group) for group in groups]
    known = np.vstack(samples).astype(np.float32)
    centre, inverse = centre_of(known, True), _inverse(_kernel(known))
    members = np.repeat(np.eye(len(groups)), [len(each) for each in samples], axis=0)
    weights = to_deviations(known, centre, True).T @ (inverse @ members)
    return (to_deviations(rows.astype(np.float32), centre, True) @ weights).argmax(axis=1)


def clearest_split(rows: np.ndarray, min_size: int) -> tuple[float, np.ndarray]:
    """The clearest split into two groups of `min_size` or more: its separation, and one group.

    Each leading principal component starts a split, which a classifier then refines.
    """
    chosen = evenly_spaced(len(rows), _MAX_CLUSTERED)
    kernel = _kernel(rows[chosen])
    inverse, best, group = _inverse(kernel), 0.0, np.zeros(len(chosen), bool)
    for component in np.linalg.eigh(kernel)[1].T[-_STARTS:]:
        inside = component > 0
        for _ in range(_ROUNDS):
            if min(inside.sum(), (~inside).sum()) < min_size:
                break
            scores = _held_out(inverse, inside)
            refined = scores > (scores[inside].mean() + scores[~inside].mean()) / 2
            if (refined == inside).all():
                if (found := cohens_d(scores, inside)) > best:
                    best, group = found, inside
                break
            inside = refined
    if not best:
        return 0.0, np.zeros(len(rows), bool)
    everyone = nearest_group(rows, [rows[chosen[~group]], rows[chosen[group]]]) == 1
    everyone[chosen] = group
    return best, everyone


def _kernel(rows: np.ndarray) -> np.ndarray:
    rows = rows.astype(np.float32)
    centred = to_deviations(rows, centre_of(rows, True), True)
    return (centred @ centred.T).astype(float)


def _inverse(kernel: np.ndarray) -> np.ndarray:
    return np.linalg.inv(kernel + 1 + _RIDGE * np.eye(len(kernel)))


def _held_out(inverse: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Leave-one-out ridge scores, less the share of the intercept, which biases small groups."""
    targets = inside.astype(float)
    intercepts = (targets.sum() - targets) / (len(targets) - 1)
    return targets - inverse @ targets / inverse.diagonal() - intercepts
