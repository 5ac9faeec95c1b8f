"""Spot a subject whose connectivity is unlike the rest of the site, whatever the encoder."""

import weakref
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache
from typing import cast

import numpy as np

from fedbold_common.connectivity import pearson_edges, summed_correlations, to_edges
from fedbold_common.data.cohort import Cohort, Subject
from fedbold_common.resources import in_threads

LIMIT = 4.0
"""In robust standard deviations."""
_MIN_SPREAD = 0.04


@dataclass(frozen=True, eq=False)
class OutlierRule:
    """A site's mean edges, with the median and spread of two measures of a subject's edges.

    The measures are the correlation with the mean edges, and the mean absolute edge.
    """

    mean_edges: np.ndarray
    medians: np.ndarray
    spreads: np.ndarray

    @staticmethod
    def fit(subjects: Sequence[Subject]) -> tuple["OutlierRule", np.ndarray]:
        """The rule, and which of these subjects it finds unusual."""
        # In an order of their own, so that the answer is cached for any order that they come in.
        order = sorted(range(len(subjects)), key=lambda at: subjects[at].runs[0][0].tobytes())
        rule, unusual = _fit(tuple(weakref.ref(subjects[at]) for at in order))
        return deepcopy(rule), unusual[np.argsort(order)]

    def unusual(self, subjects: Sequence[Subject]) -> np.ndarray:
        def measure(subject: Subject) -> tuple[float, float]:
            return _measures(pearson_edges(subject.runs), self.mean_edges)

        return self._is_beyond(np.array(in_threads(measure, subjects)))

    def _is_beyond(self, measures: np.ndarray) -> np.ndarray:
        likeness, strength = ((measures - self.medians) / self.spreads).T
        return (likeness < -LIMIT) | (np.abs(strength) > LIMIT)


@lru_cache(maxsize=1)
def _fit(references: tuple[weakref.ref[Subject], ...]) -> tuple[OutlierRule, np.ndarray]:
    """Reading a folder and adapting to it ask in turn. The cache must not keep the scans alive."""
    subjects = [cast(Subject, each()) for each in references]
    total = to_edges(summed_correlations([each.runs for each in subjects]))
    mean_edges = total / len(subjects)

    def measure(subject: Subject) -> list[tuple[float, float]]:
        """The rule is fitted against the others' mean, as a later subject is not in it."""
        edges = pearson_edges(subject.runs)
        return [_measures(edges, usual) for usual in (total - edges, mean_edges)]

    held_out, measures = np.swapaxes(in_threads(measure, subjects), 0, 1)
    medians = np.median(held_out, axis=0)
    spreads = 1.48 * np.median(np.abs(held_out - medians), axis=0)
    rule = OutlierRule(mean_edges, medians, np.maximum(spreads, _MIN_SPREAD))
    return rule, rule._is_beyond(measures)


def _measures(edges: np.ndarray, usual: np.ndarray) -> tuple[float, float]:
    ours, theirs = edges - edges.mean(), usual - usual.mean()
    likeness = ours @ theirs / max(np.linalg.norm(ours) * np.linalg.norm(theirs), 1e-12)
    return float(likeness), float(np.abs(edges).mean())


def outliers(cohort: Cohort) -> list[str]:
    """Subjects whose connectivity is unlike the others', by the rule that `adapt` defers on."""
    if len(cohort) < 10:
        return []
    _, unusual = OutlierRule.fit(cohort.subjects)
    return [each for each, is_unusual in zip(cohort.ids, unusual, strict=True) if is_unusual]
