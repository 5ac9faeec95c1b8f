"""Run a study: every answer first, then the checks and the scores, then the files."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from fedbold_common import files
from fedbold_common.arrays import Arrays
from fedbold_common.data.cohort import Atlas
from fedbold_common.encoders.lookup import allow_plugins
from fedbold_common.encoders.memo import remember_features
from fedbold_common.errors import FedboldError
from fedbold_common.progress import Progress, silent
from fedbold_scenarios.studies import outputs
from fedbold_scenarios.studies.cache import WorkCache, digest
from fedbold_scenarios.studies.checks import load_check, run_checks
from fedbold_scenarios.studies.methods import (
    ColumnMethod,
    Method,
    PluginMethod,
    SharingMethod,
    SourceFreeMethod,
)
from fedbold_scenarios.studies.predictors import (
    Outcome,
    Plugin,
    answers_of,
    join_folds,
    motion_answers,
    sharing_answers,
)
from fedbold_scenarios.studies.scoring import Scorer
from fedbold_scenarios.studies.sites import StudySites
from fedbold_scenarios.studies.source_free import SourceFreePredictor
from fedbold_scenarios.studies.study import Study
from fedbold_scenarios.studies.tasks import Split, StudyTask, list_tasks, splits
from fedbold_scenarios.synthetic import write_sites

SYNTHETIC_ATLAS = Atlas(size=32, name="synthetic")


@dataclass(frozen=True)
class StudyOptions:
    """`folders` gives the path of each named data folder. `cache` defaults to `work/` in `out`."""

    folders: Mapping[str, Path] = field(default_factory=dict)
    targets: Sequence[str] = ()
    cache: Path | None = None
    device: str = "auto"


def run_study(
    study: Study,
    data: str | Path | None,
    out: str | Path,
    options: StudyOptions | None = None,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Run a study, or carry on with one that was interrupted.

    Parameters
    ----------
    study : Study
        From `load_study`.
    data : str or Path or None
        A folder of site folders. With None, ABIDE is fetched, unless the study is synthetic.
    out : str or Path
        The folder for the results: a new one, or one that a study wrote before.
    options : StudyOptions, optional
        Other data folders, a choice of targets, the cache and the device.
    progress : callable, optional
        Called with what is being done, the steps done and the steps in all.

    Returns
    -------
    dict
        What `summary.json` holds.

    Examples
    --------
    >>> summary = run_study(load_study("synthetic-cross-study"), None, "results")  # doctest: +SKIP
    """
    options, data, out = options or StudyOptions(), Path(data) if data else None, Path(out)
    with outputs.study_folder(out) as scratch:
        if study.synthetic:
            data = scratch
            write_sites(data, study.synthetic, SYNTHETIC_ATLAS)
        sites = StudySites(study, data, options.folders, scratch, progress)
        tasks = list_tasks(study.tasks, sites, options.targets)
        covariates = {site: sites.covariate(site) for site in {task.target for task in tasks}}
        cache = WorkCache(files.private_folder(options.cache or out / outputs.WORK))
        methods = _MethodRunner(sites, cache, options.device, progress)
        for check in study.checks:
            load_check(check.name)
            sites.find(check.sites)
        with allow_plugins(*study.plugins), remember_features():
            outcomes = methods.predict(study, tasks)
            checks = list(run_checks(study, tasks, methods.source_free))

        truths = {target: sites.truth(target) for target in covariates}
        targets = {site: (truths[site], sites.cohort(site), covariates[site]) for site in truths}
        scorers = (Scorer(each, *targets[each.task.target]) for each in outcomes)
        return outputs.write_results(out, study, sites, truths, scorers, checks, methods.notes)


class _MethodRunner:
    def __init__(
        self, sites: StudySites, cache: WorkCache, device: str, progress: Progress
    ) -> None:
        self.sites, self.cache, self.device, self.progress = sites, cache, device, progress
        self.source_free = SourceFreePredictor(sites, cache, device, progress)
        self.notes: list[str] = []

    def predict(self, study: Study, tasks: Sequence[StudyTask]) -> list[Outcome]:
        pairs = [
            (task, each) for task, each in product(tasks, study.methods) if task.runs(each.name)
        ]
        if not pairs:
            raise FedboldError("None of these methods runs on these tasks. Choose others.")
        for task, method in pairs:
            with _naming(method, task):
                self._preflight(method, task)
        steps = [
            (task, each, seed) for task, each in pairs for seed in study.seeds[: each.max_seeds]
        ]
        outcomes = []
        self.progress("Study", 0, len(steps))
        for done, (task, method, seed) in enumerate(steps, 1):
            parts = splits(task, self.sites, seed)
            with _naming(method, task):
                folds = [self._answer(method, task, part, seed) for part in parts]
            if all(folds):
                subjects = [subject for part in parts for subject in part.target.ids]
                outcomes.append(Outcome(task, method, seed, subjects, **join_folds(folds)))
            else:
                # Many tables hold no motion, which should not stop the other methods.
                self.notes.append(
                    f"{method.name} was left out for {task.target}: no mean framewise displacement "
                    "is known. Set `motion_column` under [labels]."
                )
            self.progress("Study", done, len(steps))
        if not outcomes:
            raise FedboldError(f"No method could run. {self.notes[-1]}")
        self.notes = list(dict.fromkeys(self.notes))
        return outcomes

    def _preflight(self, method: Method, task: StudyTask) -> None:
        """Find a method's mistakes before any work starts."""
        if len({label for site in task.sources for label in self.sites.labelled(site).labels}) < 2:
            raise FedboldError("The source has one class only. Check `positive` under [labels].")
        if isinstance(method, PluginMethod):
            Plugin.load(method.kind, "fit", method.settings, 0, self.device)
        if isinstance(method, SourceFreeMethod) and (
            used := self.source_free.preflight(method, task)
        ):
            names = ", ".join(map(str, used))
            self.notes.append(f"Pretraining for the target {task.target} uses {names}.")

    def _answer(self, method: Method, task: StudyTask, split: Split, seed: int) -> Arrays:
        if isinstance(method, SourceFreeMethod):
            return self.source_free.answer(method, task, split, seed)
        if isinstance(method, SharingMethod):
            return sharing_answers(method, split, seed, task.prevalence, self.cache)
        if isinstance(method, PluginMethod):
            plugin = Plugin.load(method.kind, "fit", method.settings, seed, self.device)
            key = digest(plugin.digest, split.digest)
            return self.cache.arrays(key, lambda: plugin.fit_and_answer(split))
        if isinstance(method, ColumnMethod):
            found = self.sites.has_value(task.target, method.column, str(method.value))
            return answers_of(np.array([found.get(each, 0.5) for each in split.target.ids], float))
        return motion_answers(split.target)


@contextmanager
def _naming(method: Method, task: StudyTask) -> Iterator[None]:
    """Say in any error which method and task it is about."""
    try:
        yield
    except FedboldError as error:
        place = f"{method.name}, {task.source_name} to {task.target_name}"
        raise FedboldError(f"{place}: {error}") from error
