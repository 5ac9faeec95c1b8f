"""Checks measure what a study's AUCs cannot show, on the very models that the study scored.

A check is a function from a `CheckInput` to a `Table`. To add one, write it and name it in
`CHECKS` in `study.py`. It is run, cached, averaged over seeds, printed and reported from here.
"""

import pkgutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from fedbold_common.data.cohort import LabelledCohort
from fedbold_common.data.messages import about
from fedbold_common.errors import FedboldError
from fedbold_common.learning.training import TrainingOptions
from fedbold_scenarios.studies.cache import code_digest, digest, target_digest
from fedbold_scenarios.studies.methods import SourceFreeMethod
from fedbold_scenarios.studies.scoring import Row
from fedbold_scenarios.studies.sites import StudySite
from fedbold_scenarios.studies.source_free import SourceFreePredictor, Trial
from fedbold_scenarios.studies.study import CHECKS, CheckEntry, Study
from fedbold_scenarios.studies.tasks import StudyTask, splits

Table = dict[str, dict[str, float]]
"""Figures by case, and then by name."""

LARGE_SITE = 90
"""A site of this size still has enough subjects once it is resampled."""


@dataclass(frozen=True, eq=False)
class CheckInput:
    """One method's models for one seed, over one group of tasks."""

    trials: list[tuple[Trial, LabelledCohort]]
    """Each task's source model, and its target's labelled subjects."""
    sites: dict[StudySite, LabelledCohort]
    """The sites that the check's entry names, or else the first task's sources."""
    random: np.random.Generator
    training_options: Callable[[StudySite], TrainingOptions]
    """Gives how the method would train at a site, from an encoder that has not seen it."""
    memo: dict[Any, Any]
    """Whatever the check wants to keep from one seed to the next."""
    with_demographics: Callable[[StudySite], LabelledCohort]
    """Gives a site's labelled subjects with their age and sex, where its table has those."""


def load_check(name: str) -> Callable[[CheckInput], Table]:
    """Import a built-in check, or one that is named as `module:function`."""
    try:
        return pkgutil.resolve_name(f"{__name__}.{CHECKS[name]}" if name in CHECKS else name)
    except (ImportError, AttributeError, ValueError) as error:
        raise FedboldError(
            f"The check {name} cannot be loaded ({error}). Check the name, and install its "
            "package beside fedbold."
        ) from error


def run_checks(
    study: Study, tasks: Sequence[StudyTask], predictor: SourceFreePredictor
) -> Iterator[Row]:
    """Yield the rows of checks.csv."""
    groups = dict.fromkeys(task.group for task in tasks)
    for entry in study.checks:
        steps = list(product(groups, study.checked_methods(entry), study.seeds[: entry.max_seeds]))
        memo: dict[Any, Any] = {}
        for done, (group, method, seed) in enumerate(steps):
            predictor.progress(f"Check {entry.name}", done, len(steps))
            own = [task for task in tasks if task.group == group and task.runs(method.name)]
            if not own:
                continue
            with about(f"The check {entry.name} of {method.name}"):
                table = _measure(entry, own, method, seed, predictor, memo)
            names: Row = {"check": entry.name, "group": group, "method": method.name, "seed": seed}
            for case, figures in table.items():
                for figure, value in figures.items():
                    yield names | {"case": case, "figure": figure, "value": value}
        predictor.progress(f"Check {entry.name}", len(steps), len(steps))


def _measure(
    entry: CheckEntry,
    tasks: Sequence[StudyTask],
    method: SourceFreeMethod,
    seed: int,
    predictor: SourceFreePredictor,
    memo: dict[Any, Any],
) -> Table:
    sites, check = predictor.sites, load_check(entry.name)
    trials = [
        (predictor.trial(method, task, split, seed), sites.labelled(task.target, split.target.ids))
        for task in tasks
        for split in splits(task, sites, seed)
    ]
    named = {site: sites.labelled(site) for site in sites.find(entry.sites) or tasks[0].sources}
    training = partial(predictor.training_options_at, method, seed=seed)
    given = CheckInput(
        trials, named, np.random.default_rng(seed), training, memo, sites.with_demographics
    )
    read = [*((trial.task.target, site) for trial, site in trials), *named.items()]
    key = digest(
        code_digest(check.__module__),
        entry.name,
        method.model_dump(mode="json"),
        [trial.digest for trial, _ in trials],
        [(str(name), site.sha256, target_digest(site.cohort)) for name, site in read],
    )
    return predictor.cache.figures(key, lambda: check(given))
