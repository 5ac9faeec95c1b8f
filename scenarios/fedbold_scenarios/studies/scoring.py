"""Score each method's answers against the target's labels, and average over seeds and tasks."""

import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from fedbold_common.data.cohort import Cohort
from fedbold_common.evaluation import metrics
from fedbold_common.evaluation.covariates import Covariate, regress_out
from fedbold_scenarios.studies.methods import SharingMethod, published_figures
from fedbold_scenarios.studies.predictors import Outcome
from fedbold_scenarios.studies.tasks import StudyTask

RESAMPLES = 1000
UPPER_BOUND = "{} (upper bound)"
POOLED_METRICS = ("accuracy", "calibration_error", "accuracy_at_half_coverage")

_Item = TypeVar("_Item")
Row = dict[str, str | int | float]


@dataclass(frozen=True, eq=False)
class Score:
    """One row of results.csv, with the labelled subjects' answers that it came from.

    `draws` holds AUC, accuracy and balanced accuracy for each bootstrap sample of the target.
    `confounds` holds mean framewise displacement as `motion`, and the study's own `covariate`.
    """

    task: StudyTask
    method: str
    seed: int
    labels: np.ndarray
    probabilities: np.ndarray
    predictions: np.ndarray
    draws: dict[str, np.ndarray]
    published: str | None
    confounds: Mapping[str, Covariate]
    note: str = ""

    def figures(self) -> dict[str, float]:
        return figures_of(self.labels, self.probabilities, self.predictions)

    def auc_without(self, confound: str) -> float:
        known = self.confounds[confound].known
        if not known.any():
            return math.nan
        left = regress_out(self.probabilities[known], self.confounds[confound].design()[known])
        return metrics.auc(self.labels[known], left)

    def row(self) -> Row:
        return {
            **row_names(self.task, self.method, self.seed),
            "subjects": len(self.labels),
            **self.figures(),
            **{f"auc_without_{name}": self.auc_without(name) for name in self.confounds},
            "note": self.note,
        }


def row_names(task: StudyTask, method: str, seed: int) -> Row:
    return {"source": task.source_name, "target": task.target_name, "method": method, "seed": seed}


def figures_of(
    labels: np.ndarray, probabilities: np.ndarray, predictions: np.ndarray
) -> dict[str, float]:
    half = metrics.accuracy_at_coverage(labels, probabilities, 0.5, predictions)
    return metrics.classification_metrics(labels, probabilities, predictions) | {
        "calibration_error": metrics.expected_calibration_error(labels, probabilities),
        "accuracy_at_half_coverage": half,
        "predicted_positive": float(predictions.mean()),
    }


class Scorer:
    """Scores an outcome on those of its subjects who have a label in `truth`."""

    def __init__(
        self,
        outcome: Outcome,
        truth: Mapping[str, int],
        target: Cohort,
        covariate: Mapping[str, str],
    ) -> None:
        self.outcome = outcome
        self.known = [n for n, subject in enumerate(outcome.subjects) if subject in truth]
        subjects = [outcome.subjects[n] for n in self.known]
        self.labels = np.array([truth[subject] for subject in subjects])
        motion = {subject.id: subject.mean_fd for subject in target.subjects}
        cells = [covariate.get(subject, "") for subject in subjects]
        self.confounds = {
            "motion": Covariate("motion", np.array([motion[each] for each in subjects], float)),
            "covariate": Covariate.from_cells("covariate_column", cells),
        }
        # A target gets the same samples under every method, source and seed, so that a mean over
        # them does not count its subjects as new ones.
        random = np.random.default_rng(zlib.crc32(outcome.task.target.name.encode()))
        counts = random.multinomial(len(truth), np.full(len(truth), 1 / len(truth)), RESAMPLES)
        places = {subject: place for place, subject in enumerate(truth)}
        self.counts = counts[:, [places[subject] for subject in subjects]].astype(float)

    def scores(self) -> Iterator[Score]:
        """The method's score and, with a grid, that of the thresholds best on the labels."""
        outcome, name = self.outcome, self.outcome.method.name
        own, published = (outcome.probabilities, outcome.predictions), outcome.method.published
        if outcome.grid_probabilities is None or outcome.grid_predictions is None:
            yield self._score(name, *own, published)
            return
        yield self._score(name, *own, None)
        candidates = [own, *zip(outcome.grid_probabilities, outcome.grid_predictions, strict=True)]
        names = ["its own thresholds", *(f"alpha {a:g} and beta {b:g}" for a, b in self._pairs())]
        best = int(np.argmax(self._accuracies(np.array([each[1] for each in candidates]))))
        note = f"upper bound: {names[best]}, picked on the target's labels"
        yield self._score(UPPER_BOUND.format(name), *candidates[best], published, note)

    def grid_rows(self) -> list[Row]:
        grid = self.outcome.grid_predictions
        accuracies = [] if grid is None else self._accuracies(grid)
        return [
            self._names() | {"alpha": alpha, "beta": beta, "accuracy": accuracy}
            for (alpha, beta), accuracy in zip(self._pairs(), accuracies, strict=True)
        ]

    def convergence_rows(self) -> list[Row]:
        history = self.outcome.history
        if history is None or len(history) < 2:
            return []
        changed = [0, *np.abs(np.diff(history, axis=0)).sum(axis=1).tolist()]
        return [
            self._names() | {"round": n + 1, "accuracy": accuracy, "labels_changed": changed[n]}
            for n, accuracy in enumerate(self._accuracies(history))
        ]

    def _pairs(self) -> tuple[tuple[float, float], ...]:
        return self.outcome.method.grid if isinstance(self.outcome.method, SharingMethod) else ()

    def _names(self) -> Row:
        return row_names(self.outcome.task, self.outcome.method.name, self.outcome.seed)

    def _accuracies(self, rows: np.ndarray) -> list[float]:
        return (rows[:, self.known] == self.labels).mean(axis=1).tolist()

    def _score(
        self,
        name: str,
        probabilities: np.ndarray,
        predictions: np.ndarray,
        published: str | None,
        note: str = "",
    ) -> Score:
        answers = probabilities[self.known], predictions[self.known]
        task, seed, draws = self.outcome.task, self.outcome.seed, self._draws(*answers)
        return Score(
            task, name, seed, self.labels, *answers, draws, published, self.confounds, note
        )

    @np.errstate(invalid="ignore")
    def _draws(self, probabilities: np.ndarray, predictions: np.ndarray) -> dict[str, np.ndarray]:
        positive, right = self.labels == 1, predictions == self.labels
        cases, controls = self.counts[:, positive], self.counts[:, ~positive]
        wins = (1 + np.sign(probabilities[positive, None] - probabilities[~positive])) / 2
        sensitivity = cases @ right[positive] / cases.sum(axis=1)
        specificity = controls @ right[~positive] / controls.sum(axis=1)
        return {
            "auc": (cases @ wins * controls).sum(axis=1) / cases.sum(axis=1) / controls.sum(axis=1),
            "accuracy": self.counts @ right / self.counts.sum(axis=1),
            "balanced_accuracy": (sensitivity + specificity) / 2,
        }


def by_task(scores: Sequence[Score], compare_with: str | None) -> list[dict[str, Any]]:
    """One entry for each task and method."""
    reference = [score for score in scores if score.method == compare_with]
    return [
        {
            "source": members[0].task.source_name,
            "target": members[0].task.target_name,
            "method": members[0].method,
            "subjects": len(members[0].labels),
            "mean": _means(members),
            "published": _published(members),
            "paired": _paired(members, reference),
        }
        for members in grouped(scores, lambda score: (score.task, score.method))
    ]


def by_method(scores: Sequence[Score], compare_with: str | None) -> list[dict[str, Any]]:
    """One entry for each group of tasks and method."""
    reference = [score for score in scores if score.method == compare_with]
    return [
        {
            "group": members[0].task.group,
            "method": members[0].method,
            "tasks": len({score.task for score in members}),
            "uses_target_labels": bool(members[0].note),
            "mean": _means(members),
            "weighted_mean": _means(members, weighted=True),
            "pooled": _pooled(members),
            **{
                f"auc_without_{name}": float(np.mean([each.auc_without(name) for each in members]))
                for name in members[0].confounds
            },
            "published": _published(members),
            "paired": _paired(members, reference),
            "weighted_paired": _paired(members, reference, weighted=True),
        }
        for members in grouped(scores, lambda score: (score.task.group, score.method))
    ]


def by_case(rows: Sequence[Row]) -> list[dict[str, Any]]:
    """Average the rows of checks.csv into one entry for each check, group, method and case."""
    keys = "check", "group", "method", "case"
    return [
        {key: case[0][key] for key in keys}
        | {
            "figures": {
                seeds[0]["figure"]: _over_seeds([float(row["value"]) for row in seeds])
                for seeds in grouped(case, lambda row: row["figure"])
            }
        }
        for case in grouped(rows, lambda row: tuple(row[key] for key in keys))
    ]


def grouped(items: Iterable[_Item], key: Callable[[_Item], Hashable]) -> list[list[_Item]]:
    """Group the items by their keys, in the order in which those first appear."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _over_seeds(values: Sequence[Any]) -> dict[str, Any]:
    deviation = float(np.std(values, ddof=1)) if len(values) > 1 else math.nan
    return {"value": float(np.mean(values)), "seed_deviation": deviation}


def _means(scores: Sequence[Score], weighted: bool = False) -> dict[str, dict[str, Any]]:
    """Each metric's mean, its deviation over seeds, and a 95% interval over target subjects."""
    sizes = np.array([len(score.labels) if weighted else 1 for score in scores])
    seeds = np.array([score.seed for score in scores])
    figures = [score.figures() for score in scores]
    result = {}
    for metric in scores[0].draws:
        values = np.array([each[metric] for each in figures])
        by_seed = [_average(values[seeds == seed], sizes[seeds == seed]) for seed in set(seeds)]
        draws = _average(np.array([score.draws[metric] for score in scores]), sizes)
        draws = draws[~np.isnan(draws)]
        interval = np.quantile(draws, [0.025, 0.975]).tolist() if len(draws) else None
        result[metric] = _over_seeds(by_seed) | {"interval": interval}
    return result


def _paired(
    scores: Sequence[Score], reference: Sequence[Score], weighted: bool = False
) -> dict[str, Any] | None:
    """The mean AUC less the reference method's, by a bootstrap that gives both the same subjects.

    The p-value is two-sided. It treats the seeds and the sources' subjects as fixed.
    """
    theirs = {(score.task, score.seed): score for score in reference}
    pairs = [(each, theirs.get((each.task, each.seed))) for each in scores]
    matched = [(own, other) for own, other in pairs if other and other is not own]
    if not matched:
        return None
    sizes = np.array([len(own.labels) if weighted else 1 for own, _ in matched])
    gaps = np.array([own.figures()["auc"] - other.figures()["auc"] for own, other in matched])
    draws = _average(np.array([a.draws["auc"] - b.draws["auc"] for a, b in matched]), sizes)
    draws = draws[~np.isnan(draws)]
    if not len(draws):
        return None
    tail = (1 + min((draws <= 0).sum(), (draws >= 0).sum())) / (1 + len(draws))
    return {
        "auc_difference": float(_average(gaps, sizes)),
        "interval": np.quantile(draws, [0.025, 0.975]).tolist(),
        "p_value": min(1.0, 2 * float(tail)),
    }


@np.errstate(invalid="ignore")
def _average(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted mean of the rows, leaving out undefined values such as one class's AUC."""
    return weights @ np.nan_to_num(rows) / (weights @ ~np.isnan(rows))


def _pooled(scores: Sequence[Score]) -> dict[str, float]:
    """Over all targets' subjects at once: one small site's calibration error is mostly chance."""
    figures = []
    for members in grouped(scores, lambda score: score.seed):
        columns = zip(*((s.labels, s.probabilities, s.predictions) for s in members), strict=True)
        figures.append(figures_of(*map(np.concatenate, columns)))
    return {name: float(np.mean([each[name] for each in figures])) for name in POOLED_METRICS}


def _published(scores: Sequence[Score]) -> dict[str, float] | None:
    """The paper's mean over the same tasks, if it has them all."""
    found = []
    for score in scores:
        source = "+".join(site.name for site in score.task.sources)
        target = "" if score.task.resampled or score.task.folds else score.task.target.name
        figures = score.published and published_figures(score.published, source, target)
        if not figures:
            return None
        found.append(figures)
    return {metric: float(np.mean([each[metric] for each in found])) for metric in found[0]}
