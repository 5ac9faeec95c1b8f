"""Checks of who is called positive: by head motion, and where controls or labels are known."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from itertools import product

import numpy as np

from fedbold_common.data.cohort import Atlas, Cohort, LabelledCohort, Subject
from fedbold_common.errors import FedboldError
from fedbold_common.evaluation.metrics import auc, expected_calibration_error
from fedbold_common.learning.adaptation.motion import percentiles
from fedbold_common.learning.prediction import predict
from fedbold_common.models.model_file import Model
from fedbold_scenarios.studies.checks import LARGE_SITE, CheckInput, Table
from fedbold_scenarios.studies.source_free import Trial

_PREVALENCES = (0.2, 0.8)
_CONTROLS, _LABELS = 30, 20
_RESAMPLES = 4

_NOT_REMOVED, _NO_COORDINATES = "not removed", "estimated, z-scored, no coordinates"
_MOTION_CASES: dict[str, Callable[[int, Subject], Subject]] = {
    _NOT_REMOVED: lambda _, subject: subject,
    "measured": lambda _, subject: subject,
    "measured for half": lambda n, subject: replace(subject, mean_fd=None) if n % 2 else subject,
    "estimated": lambda _, subject: replace(subject, mean_fd=None),
    "estimated, z-scored series": lambda _, subject: replace(subject, mean_fd=None, amplitude=1.0),
    _NO_COORDINATES: lambda _, subject: replace(subject, mean_fd=None, amplitude=1.0),
}


def motion(given: CheckInput) -> Table:
    """Measure how often restless and still controls are called, by what is known of their motion.

    Thirds are those of a site's subjects. The last gap takes thirds of its controls instead.
    """
    if any(each.mean_fd is None for _, site in given.trials for each in site.cohort.subjects):
        raise FedboldError("a subject's motion is unknown. Set `motion_column` under [labels].")
    return {case: _motion_case(given, case) for case in _MOTION_CASES}


def _motion_case(given: CheckInput, case: str) -> dict[str, float]:
    aucs, controls = [], []
    for trial, site in given.trials:
        # The same subjects serve every seed, so that their features are computed once.
        cohort = given.memo.setdefault((case, site.cohort.subjects), _hide(site.cohort, case))
        model = Model(trial.model.card.revised(atlas=cohort.atlas), trial.model.weights)
        adjust = () if case == _NOT_REMOVED else ("motion",)
        found = replace(trial, model=model).adapt(cohort, prevalence=0.5, adjust=adjust).predictions
        aucs.append(auc(site.labels, found.score))
        moved, healthy = np.array([each.mean_fd for each in site.cohort.subjects]), site.labels == 0
        ranks = [percentiles(moved, among) for among in (moved, moved[healthy])]
        controls.append(np.c_[found.prediction, *ranks][healthy])
    called, *places = np.vstack(controls).T
    (restless, still), (high, low) = (
        (called[each > 200 / 3].mean(), called[each < 100 / 3].mean()) for each in places
    )
    return {
        "AUC": np.average(aucs, weights=[len(site.labels) for _, site in given.trials]),
        "restless": restless,
        "still": still,
        "gap": restless - still,
        "gap by controls' thirds": high - low,
    }


def _hide(cohort: Cohort, case: str) -> Cohort:
    subjects = tuple(map(_MOTION_CASES[case], range(len(cohort)), cohort.subjects))
    unknown = Atlas(size=cohort.atlas.size, name="unknown")
    return Cohort(subjects, unknown if case == _NO_COORDINATES else cohort.atlas)


def healthy_site(given: CheckInput) -> Table:
    """Adapt to each target's controls alone, so that every positive call is a false one."""
    rates = defaultdict(list)
    for trial, site in given.trials:
        healthy = site.cohort.take(np.flatnonzero(site.labels == 0))
        if len(healthy) <= _CONTROLS:
            raise FedboldError(f"{trial.task.target} needs over {_CONTROLS} controls for it.")
        rates["nothing known"].append(
            np.mean(trial.adapt(healthy).predictions.decision == "positive")
        )
        for _ in range(_RESAMPLES):
            order = given.random.permutation(len(healthy))
            listed, rest = healthy.take(order[:_CONTROLS]), order[_CONTROLS:]
            together = trial.adapt(healthy, controls=listed.ids).predictions
            later = predict(trial.adapt(listed, controls=listed.ids).model, healthy.take(rest))
            rates["controls"].append(np.mean(np.asarray(together.prediction)[rest]))
            rates["controls, then predict"].append(np.mean(np.asarray(later.prediction)))
    return {case: {"false positives": float(np.mean(each))} for case, each in rates.items()}


def controls(given: CheckInput) -> Table:
    """List up to 30 of each large site's controls, and resample its other subjects."""
    table = {}
    for prevalence in _PREVALENCES:
        rates = []
        for _, (trial, site) in product(range(_RESAMPLES), _large_sites(given)):
            healthy = given.random.permutation(np.flatnonzero(site.labels == 0))
            places = healthy[: min(_CONTROLS, len(healthy) // 2)]
            others = site.take(np.setdiff1d(np.arange(len(site.labels)), places))
            rest, listed = _resample(others, prevalence, given.random), site.cohort.take(places)
            cohort = Cohort(rest.cohort.subjects + listed.subjects, listed.atlas)
            found = trial.adapt(cohort, controls=listed.ids).predictions
            called = np.asarray(found.prediction)[: len(rest.labels)]
            rates.append([called[rest.labels == label].mean() for label in (0, 1)])
        false, true = np.mean(rates, axis=0)
        table[f"{prevalence:.0%} patients"] = {"false positives": false, "sensitivity": true}
    return table


def labels(given: CheckInput) -> Table:
    """Label twenty random subjects of each large, resampled site, and score the others."""
    table = {}
    for prevalence in _PREVALENCES:
        figures = []
        for _, (trial, whole) in product(range(_RESAMPLES), _large_sites(given)):
            site = _resample(whole, prevalence, given.random)
            known = dict(zip(site.cohort.ids[:_LABELS], site.labels.tolist(), strict=False))
            told = trial.adapt(site.cohort, labels=known).predictions
            stated = trial.adapt(site.cohort, prevalence=prevalence).predictions
            truth = site.labels[_LABELS:]
            errors = [
                expected_calibration_error(truth, np.asarray(each.probability)[_LABELS:])
                for each in (told, stated)
            ]
            change = auc(truth, told.score[_LABELS:]) - auc(truth, stated.score[_LABELS:])
            figures.append([len(truth), *errors, change])
        sizes, with_labels, with_prevalence, changes = np.transpose(figures)
        table[f"{prevalence:.0%} patients"] = {
            "calibration error": np.average(with_labels, weights=sizes),
            "with the true prevalence": np.average(with_prevalence, weights=sizes),
            "AUC change": np.nanmean(changes),
        }
    return table


def _large_sites(given: CheckInput) -> list[tuple[Trial, LabelledCohort]]:
    large = [(trial, site) for trial, site in given.trials if len(site.labels) >= LARGE_SITE]
    if not large:
        raise FedboldError(f"it needs a target of {LARGE_SITE} labelled subjects or more.")
    return large


def _resample(
    site: LabelledCohort, prevalence: float, random: np.random.Generator
) -> LabelledCohort:
    """Draw as many subjects as give this prevalence, none twice, in random order."""
    classes = [random.permutation(np.flatnonzero(site.labels == each)) for each in (0, 1)]
    shares = 1 - prevalence, prevalence
    size = min(len(members) / share for members, share in zip(classes, shares, strict=True))
    kept = [members[: round(size * share)] for members, share in zip(classes, shares, strict=True)]
    return site.take(random.permutation(np.concatenate(kept)))
