"""The check of how often scanners are told apart rightly, in `adapt` and in `predict`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, combinations

import numpy as np

from fedbold_common.data.cohort import Cohort, LabelledCohort
from fedbold_common.errors import FedboldError
from fedbold_common.learning.adaptation import SiteKnowledge, adapt
from fedbold_common.learning.prediction import predict
from fedbold_common.models.model_file import Model
from fedbold_scenarios.studies.checks import CheckInput, Table

_LARGE = 70
_BATCH = 10

Verdicts = Iterator[tuple[str, bool]]


def scanners(given: CheckInput) -> Table:
    """Try the first task's model on each named site, and on mixtures of the task's sources."""
    trial, _ = given.trials[0]
    sources = {site.name: labelled.cohort for site, labelled in trial.sources.items()}
    large = {name: cohort for name, cohort in sources.items() if len(cohort) >= _LARGE}
    found = defaultdict(list)
    for case, is_right in chain(
        _single_sites(trial.model, given.sites.values()),
        _all_sites(trial.model, sources),
        _unmarked_pairs(trial.model, large.values()),
        _later_scans(trial.model, large, sources, given.random) if large else (),
    ):
        found[case].append(is_right)
    return {case: {"right": sum(each), "of": len(each)} for case, each in found.items()}


def _single_sites(model: Model, sites: Iterable[LabelledCohort]) -> Verdicts:
    for site in sites:
        by_diagnosis = _filed(site.cohort, [f"group{label}" for label in site.labels])
        for layout, cohort in (("one folder", site.cohort), ("folders by diagnosis", by_diagnosis)):
            try:
                is_whole = len(set(adapt(model, cohort).predictions.scanner)) == 1
            except FedboldError:
                is_whole = False
            yield f"A site in {layout} stays one scanner", is_whole


def _all_sites(model: Model, sites: Mapping[str, Cohort]) -> Verdicts:
    column = SiteKnowledge(scanners={each: name for name in sites for each in sites[name].ids})
    together = {
        "site folders": adapt(model, _in_folders(sites)).predictions.score,
        "a scanner column": adapt(model, _pooled(sites.values()), known=column).predictions.score,
    }
    start = 0
    for cohort in sites.values():
        alone = adapt(model, cohort).predictions.score
        for how, scores in together.items():
            is_same = np.allclose(scores[start : start + len(cohort)], alone)
            yield f"With all sites and {how}, a site's scores are its own", is_same
        start += len(cohort)


def _unmarked_pairs(model: Model, sites: Iterable[Cohort]) -> Verdicts:
    for pair in combinations(sites, 2):
        try:
            warnings = adapt(model, _pooled(pair)).predictions.warnings
            is_noticed = any("two groups" in each for each in warnings)
        except FedboldError:
            is_noticed = True
        yield "Two large sites in one flat folder are refused or warned of", is_noticed


def _later_scans(
    model: Model,
    large: Mapping[str, Cohort],
    sites: Mapping[str, Cohort],
    random: np.random.Generator,
) -> Verdicts:
    def refuses_a_batch(adapted: Model, cohort: Cohort) -> bool:
        try:
            predict(adapted, cohort.take(random.permutation(len(cohort))[:_BATCH]))
        except FedboldError:
            return True
        return False

    halves = {
        name: [cohort.take(half) for half in np.array_split(random.permutation(len(cohort)), 2)]
        for name, cohort in large.items()
    }
    all_scanners = adapt(model, _in_folders({name: halves[name][0] for name in large})).model
    for name, (first, later) in halves.items():
        for picked in predict(all_scanners, later).scanner:
            yield "`predict` picks a later scan's scanner from its data", bool(picked == name)
        adapted = adapt(model, first).model
        for _ in range(10):
            yield "`predict` accepts ten of its own scanner", not refuses_a_batch(adapted, later)
        for other in (cohort for each, cohort in sites.items() if each != name):
            yield "`predict` refuses ten of another", refuses_a_batch(adapted, other)


def _filed(cohort: Cohort, folders: Sequence[str]) -> Cohort:
    subjects = (replace(s, folder=(f,)) for s, f in zip(cohort.subjects, folders, strict=True))
    return replace(cohort, subjects=tuple(subjects))


def _in_folders(sites: Mapping[str, Cohort]) -> Cohort:
    return _pooled(_filed(cohort, [name] * len(cohort)) for name, cohort in sites.items())


def _pooled(cohorts: Iterable[Cohort]) -> Cohort:
    parts = list(cohorts)
    return Cohort(tuple(each for cohort in parts for each in cohort.subjects), parts[0].atlas)
