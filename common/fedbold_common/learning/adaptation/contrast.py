"""Whether two groups of scans differ as two scanners do, or only as two kinds of people can."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedbold_common.data.cohort import Cohort, Subject, standardise
from fedbold_common.data.quality.pairs import first_visits
from fedbold_common.data.quality.plausibility import is_brain_like
from fedbold_common.encoders.memo import kept_together, remembered
from fedbold_common.learning.adaptation import signatures as compare

BEYOND_PEOPLE = 4.3
"""A margin that no two kinds of people reach. The young and the old of one scanner reach 3.7."""
_WITH_OTHER_ACQUISITION = 1.5
_MAX_SPREAD_ALONG = 0.11
"""A scanner shifts everyone alike, so its subjects vary little along the shift. Patients vary in
severity. This is a share of how much subjects vary in all."""
_SIMILAR_LENGTH = 0.9
_TRAIT_D = 3.0
_TRAIT_RATIOS = np.log([1.5, 1.15])
"""How far two acquisitions' amplitudes and frame-to-frame changes lie apart, at the least."""


@dataclass(frozen=True)
class Contrast:
    """`margin` is the groups' `separation` less what chance gives groups of their size."""

    separation: float
    margin: float
    other_acquisition: bool
    """Whether the repetition time, the units or the filter differ as well. Length is no sign."""
    are_scanners: bool
    """Whether nothing but two scanners, or two pipelines, explains it."""

    @classmethod
    def of(
        cls, cohort: Cohort, rows: np.ndarray, first: np.ndarray, second: np.ndarray
    ) -> "Contrast":
        """Compare the subjects at two sets of places. `rows` are the cohort's signatures."""
        places = [compare.sample(np.asarray(each)) for each in (first, second)]
        # A second visit would vouch for the first, whatever the groups.
        places = [each[_first_visits(cohort.take(each).subjects)] for each in places]
        groups = [cohort.take(each).subjects for each in places]
        length = common_length(*groups)
        ours, theirs = (
            signatures_at(length, group, rows[each])
            for group, each in zip(groups, places, strict=True)
        )
        separation = compare.separation(ours, theirs)
        margin = separation - compare.chance_allowance(ours, theirs)
        acquired = margin > _WITH_OTHER_ACQUISITION and _acquisitions_differ(*groups)
        beyond = (
            margin > BEYOND_PEOPLE
            and _distance(ours, theirs) < _MAX_SPREAD_ALONG * separation
            and is_brain_like([*groups[0], *groups[1]])
        )
        return cls(separation, margin, acquired, acquired or beyond)

    def is_explained_by(self, scores: np.ndarray, inside: np.ndarray) -> bool:
        """Whether a model of the diagnosis tells the groups apart nearly as well as any can."""
        share = 1 / 2 if self.margin > BEYOND_PEOPLE else 1 / 3
        return abs(compare.cohens_d(scores, inside)) > share * self.separation


def common_length(*groups: Sequence[Subject]) -> int | None:
    """The shorter group's usual length, if lengths differ: that alone would tell them apart."""
    lengths = [int(np.median([each.time_points for each in group])) for group in groups]
    return min(lengths) if min(lengths) < _SIMILAR_LENGTH * max(lengths) else None


def signatures_at(length: int | None, subjects: Sequence[Subject], rows: np.ndarray) -> np.ndarray:
    """The signatures of the scans' first time points. `rows` are those of the whole scans."""

    def measure(some: Sequence[Subject]) -> np.ndarray:
        starts = (standardise(np.concatenate(each.runs)[:length]) for each in some)
        pairs = zip(some, starts, strict=True)
        return compare.scan_signatures([replace(each, runs=(run,)) for each, run in pairs])

    rows = rows.copy()
    if longer := [at for at, each in enumerate(subjects) if length and each.time_points > length]:
        rows[longer] = remembered(("signatures", length), [subjects[at] for at in longer], measure)
    return rows


def _first_visits(subjects: Sequence[Subject]) -> np.ndarray:
    return kept_together("first visits", subjects, lambda: first_visits(subjects))


def _distance(first: np.ndarray, second: np.ndarray) -> float:
    """How far two groups' true means lie apart, in units of how much their subjects vary in all."""
    groups = first.astype(np.float32), second.astype(np.float32)
    variances = np.array([each.var(axis=0, ddof=1).sum() for each in groups])
    squared = np.square(groups[0].mean(axis=0) - groups[1].mean(axis=0)).sum()
    by_chance = (variances / [len(first), len(second)]).sum()
    return float(np.sqrt(max(squared - by_chance, 0) / max(variances.mean(), 1e-12)))


def _acquisitions_differ(first: Sequence[Subject], second: Sequence[Subject]) -> bool:
    ours, theirs = ({each.repetition_time for each in group} for group in (first, second))
    if None not in ours | theirs and ours.isdisjoint(theirs):
        return True
    traits = np.log([_traits(each) for each in (*first, *second)])
    inside = np.arange(len(traits)) < len(first)
    gaps = np.abs(np.median(traits[inside], axis=0) - np.median(traits[~inside], axis=0))
    limit = _TRAIT_D + 4 * (1 / len(first) + 1 / len(second))
    distinct = np.array([abs(compare.cohens_d(each, inside)) > limit for each in traits.T])
    return bool((distinct & (gaps > _TRAIT_RATIOS)).any())


def _traits(subject: Subject) -> tuple[float, float]:
    """The series' amplitude, and how fast they change, which follows sampling and filtering."""
    run = subject.runs[0]
    change, bend = (np.square(np.diff(run, order, axis=0)).sum() + 1e-9 for order in (1, 2))
    return subject.amplitude or 1.0, float(bend / change)
