"""Checks of what another scan of the same person would score: a shorter one, or a second one."""

from dataclasses import replace

import numpy as np

from fedbold_common.data.cohort import Cohort, LabelledCohort, standardise
from fedbold_common.errors import FedboldError
from fedbold_common.learning.adaptation import SiteKnowledge
from fedbold_common.learning.prediction import predict
from fedbold_scenarios.studies.checks import LARGE_SITE, CheckInput, Table
from fedbold_scenarios.studies.source_free import Trial

_KEPT = 0.55
_CONTROLS = 30
_RESAMPLES = 4


def length(given: CheckInput) -> Table:
    """Cut a random half of each site's scans to 55%, and see how their answers move.

    The shift is in deviations, against that of the site's other scans.
    """
    shifts, called = [], []
    for trial, site in given.trials:
        whole, size = site.cohort, len(site.labels)
        short = _part(given, whole, 0, _KEPT)
        is_cut = given.random.permutation(size) < size // 2
        before, after = (
            trial.adapt(each).predictions.score for each in (whole, _mixed(whole, short, is_cut))
        )
        shifts.append((after - before)[is_cut].mean() - (after - before)[~is_cut].mean())
        for _ in range(_RESAMPLES * (size >= LARGE_SITE)):
            called.append(_healthy_calls(trial, site, short, given.random))
    table = {"mean over sites": {"shift": float(np.mean(shifts))}}
    if called:
        is_cut, positive = np.hstack(called)
        for case, rows in {"healthy, cut": is_cut, "healthy, whole": ~is_cut}.items():
            table[case] = {"false positives": positive[rows].mean()}
    return table


def _healthy_calls(
    trial: Trial, site: LabelledCohort, short: Cohort, random: np.random.Generator
) -> np.ndarray:
    """Whether each unlisted healthy subject was cut, and was called. Listed ones stay whole."""
    healthy = random.permutation(np.flatnonzero(site.labels == 0))
    listed, others = np.split(healthy, [min(_CONTROLS, len(healthy) // 2)])
    is_cut = random.random(len(site.labels)) < 0.5
    is_cut[listed] = False
    cohort = _mixed(site.cohort, short, is_cut)
    found = trial.adapt(cohort, controls=cohort.take(listed).ids).predictions
    return np.array([is_cut, found.prediction == 1])[:, others]


def other_half(given: CheckInput) -> Table:
    """Adapt on the first half of every scan, and score the second half as a later scan."""
    found = [
        _repeat(trial, _part(given, site.cohort, 0, 0.5), _part(given, site.cohort, 0.5, 1))
        for trial, site in given.trials
    ]
    return {"all subjects": _figures(np.hstack(found))}


def second_run(given: CheckInput) -> Table:
    """Adapt on a site's people in one folder, and score their scans in another as later scans."""
    table: Table = {}
    firsts: dict[tuple[str, str], tuple[Trial, LabelledCohort]] = {}
    for trial, site in given.trials:
        key = trial.model.sha256, trial.task.target.name
        first, earlier = firsts.setdefault(key, (trial, site))
        if first is trial:
            continue
        if site.cohort.ids != earlier.cohort.ids:
            raise FedboldError(f"{first.task.target} and {trial.task.target} differ in their ids.")
        table[str(trial.task.target)] = _figures(_repeat(first, earlier.cohort, site.cohort))
    if not table:
        raise FedboldError("it needs two targets of one name, in two folders, with one source.")
    return table


def _repeat(trial: Trial, first: Cohort, second: Cohort) -> np.ndarray:
    """A column a subject: range held, width, stable pairs, and those with the same sign again."""
    result = trial.adapt(first)
    ours = result.predictions
    known = SiteKnowledge(trial.covariates, dict(zip(first.ids, ours.scanner, strict=True)))
    theirs = predict(result.model, second, known=known)
    low, high, stable = ours.score_low, ours.score_high, ours.stable
    if low is None or high is None or stable is None:
        raise FedboldError("the paper's recipe gives no range. Name other `methods` for it.")
    agrees = (np.asarray(ours.contributions) * np.asarray(theirs.contributions))[:, :-1] > 0
    held = (low <= theirs.score) & (theirs.score <= high)
    return np.array([held, high - low, stable.sum(axis=1), (stable & agrees).sum(axis=1)])


def _figures(columns: np.ndarray) -> dict[str, float]:
    held, width, stable, agreeing = columns
    return {
        "range holds": held.mean(),
        "width": width.mean(),
        "connections named": stable.mean(),
        "none named": np.mean(stable == 0),
        "same sign again": agreeing.sum() / max(stable.sum(), 1),
    }


def _part(given: CheckInput, cohort: Cohort, start: float, end: float) -> Cohort:
    """The same subjects serve every seed, so that their features are computed once."""
    if (key := (cohort.subjects, start, end)) not in given.memo:
        given.memo[key] = tuple(
            replace(each, runs=tuple(_stretch(run, start, end) for run in each.runs))
            for each in cohort.subjects
        )
    return replace(cohort, subjects=given.memo[key])


def _stretch(run: np.ndarray, start: float, end: float) -> np.ndarray:
    return standardise(run[int(start * len(run)) : int(end * len(run))])


def _mixed(whole: Cohort, short: Cohort, is_cut: np.ndarray) -> Cohort:
    pairs = zip(whole.subjects, short.subjects, strict=True)
    return replace(whole, subjects=tuple(p[int(cut)] for p, cut in zip(pairs, is_cut, strict=True)))
