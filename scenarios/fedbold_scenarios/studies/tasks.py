"""From a study's lists of sites to single tasks, and from a task to the scans that it uses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.model_selection import StratifiedKFold

from fedbold_common.data.cohort import Cohort, LabelledCohort
from fedbold_common.errors import FedboldError
from fedbold_scenarios.studies.cache import digest, target_digest
from fedbold_scenarios.studies.sites import EVERY_SITE, StudySite, StudySites
from fedbold_scenarios.studies.study import TaskEntry


@dataclass(frozen=True)
class StudyTask:
    """From `sources` to `target` or, with `folds`, cross-validation within the target."""

    sources: tuple[StudySite, ...]
    target: StudySite
    source_name: str
    prevalence: float | None = None
    subjects: int | None = None
    group: str = ""
    methods: tuple[str, ...] = ()
    folds: int | None = None
    public: tuple[StudySite, ...] = ()

    def runs(self, method: str) -> bool:
        return method in (self.methods or [method])

    @property
    def resampled(self) -> bool:
        return bool(self.prevalence or self.subjects)

    @property
    def target_name(self) -> str:
        size = f"{self.subjects} of " if self.subjects else ""
        share = f" at {100 * self.prevalence:g}%" if self.prevalence else ""
        return f"{size}{self.target}{share}"


@dataclass(frozen=True, eq=False)
class Split:
    """What a method is given: labelled sources, and a target with no labels."""

    sources: dict[StudySite, LabelledCohort]
    target: Cohort

    @property
    def source_labels(self) -> np.ndarray:
        return np.concatenate([source.labels for source in self.sources.values()])

    @property
    def digest(self) -> str:
        return digest([each.sha256 for each in self.sources.values()], target_digest(self.target))


def list_tasks(
    entries: Sequence[TaskEntry], sites: StudySites, targets: Sequence[str] = ()
) -> list[StudyTask]:
    """Every task of the study or, with `targets`, those that end at these sites."""
    tasks = [task for entry in entries for task in _tasks_of(entry, sites, targets)]
    if unknown := set(targets) - {name for task in tasks for name in _spellings(task.target)}:
        raise FedboldError(f"No task has the target {min(unknown)!r}. Check --target.")
    names = [f"{task.source_name} to {task.target_name}" for task in tasks]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise FedboldError(f"The study lists the task {repeated[0]} twice. Remove one.")
    return tasks


def _spellings(site: StudySite) -> set[str]:
    return {site.name, str(site)}


def _tasks_of(entry: TaskEntry, sites: StudySites, only: Sequence[str]) -> Iterator[StudyTask]:
    public = sites.find(entry.public)
    sources = [each for each in sites.find(entry.pairs or entry.source) if each not in public]
    named = sites.find([name for name in entry.source if not name.endswith(EVERY_SITE)])
    targets = sites.find(entry.within or entry.pairs or entry.target)
    if any(name.endswith(EVERY_SITE) for name in entry.target):
        targets = [each for each in targets if not any(map(each.is_called_like, named + public))]
    common = entry.prevalence, entry.subjects, entry.group, entry.methods
    for target in (each for each in targets if not only or _spellings(each).intersection(only)):
        if entry.within:
            name = f"{target} ({entry.folds} folds)"
            yield StudyTask((target,), target, name, *common, entry.folds)
            continue
        others = [each for each in sources if each in named or not target.is_called_like(each)]
        _require_other_people(others, target, sites)
        if entry.pairs:
            yield from (StudyTask((source,), target, str(source), *common) for source in others)
        else:
            name = "+".join(entry.source).replace(EVERY_SITE, "others")
            if public:
                _require_other_people(public, target, sites)
                name = f"public {'+'.join(entry.public)}, then {name}"
            yield StudyTask(tuple(others), target, name, *common, public=tuple(public))


def _require_other_people(
    sources: Sequence[StudySite], target: StudySite, sites: StudySites
) -> None:
    if not sources:
        raise FedboldError(f"No other site is left as a source for {target}. Name one more.")
    for source in sources:
        if sites.same_people(source, target):
            raise FedboldError(
                f"The source {source} and the target {target} share a name, subject ids or "
                "scans, so a model may be tested on people it was trained on. Choose another "
                "source. If each site numbers its own subjects, put a label table in each "
                "site's folder, or set `site_column` under [labels]."
            )


def splits(task: StudyTask, sites: StudySites, seed: int) -> list[Split]:
    """One split or, for cross-validation, one for each fold. Folds are stratified by label."""
    target = _target_cohort(task, sites, seed)
    if not task.folds:
        return [Split({site: sites.labelled(site) for site in task.sources}, target)]
    site = sites.labelled(task.target, target.ids)
    if (smaller := np.bincount(site.labels, minlength=2).min()) < task.folds:
        raise FedboldError(
            f"{task.target} has only {smaller} subjects in one class, too few for {task.folds} "
            "folds. Lower `folds`."
        )
    folds = StratifiedKFold(task.folds, shuffle=True, random_state=seed)
    return [
        Split({task.target: site.take(kept)}, site.cohort.take(held_out))
        for kept, held_out in folds.split(site.labels, site.labels)
    ]


def _target_cohort(task: StudyTask, sites: StudySites, seed: int) -> Cohort:
    """The target's scans, or a sample with the task's size and prevalence.

    Unset, the prevalence is the site's and the size is the largest possible. The target's labels
    decide the sample, and no method sees them.
    """
    cohort = sites.cohort(task.target)
    if not task.resampled:
        return cohort
    truth, random = sites.truth(task.target), np.random.default_rng(seed)
    controls, patients = (
        random.permutation([n for n, each in enumerate(cohort.ids) if truth.get(each) == label])
        for label in (0, 1)
    )
    if len(controls) and len(patients):
        share = task.prevalence or len(patients) / len(truth)
        size = task.subjects or int(min(len(patients) / share, len(controls) / (1 - share)) + 1e-9)
        positives = round(size * share)
        if 0 < positives <= len(patients) and 0 < size - positives <= len(controls):
            return cohort.take(sorted([*patients[:positives], *controls[: size - positives]]))
    raise FedboldError(
        f"{task.target} has {len(patients)} positive and {len(controls)} negative subjects, too "
        f"few to draw {task.target_name}. Change `subjects` or `prevalence`."
    )
