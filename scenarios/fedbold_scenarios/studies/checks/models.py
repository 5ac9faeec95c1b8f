"""Checks of a model as a whole: what it leaks, how it validates, and how it bears other files."""

from collections import defaultdict

import numpy as np

from fedbold_common.data.cohort import LabelledCohort
from fedbold_common.errors import FedboldError
from fedbold_common.evaluation.metrics import auc, auc_difference
from fedbold_common.job import Job, run_here
from fedbold_common.learning.prediction import predict_unadapted
from fedbold_common.learning.privacy.audit import audit_training
from fedbold_common.learning.tasks import VALIDATION_EPSILON, EvaluateTask, ModelReference
from fedbold_common.models.card import Contributor
from fedbold_common.models.model_file import Model
from fedbold_common.privacy.accounting import DEFAULT_DELTA, privacy_terms
from fedbold_scenarios.studies.checks import LARGE_SITE, CheckInput, Table
from fedbold_scenarios.studies.source_free import Trial

_VALIDATIONS = 10
"""Each model is validated this often, with fresh noise."""


def audit(given: CheckInput) -> Table:
    """Attack models that the method trains on halves of each named site, as `audit` does."""
    table = {}
    for name, site in given.sites.items():
        found = audit_training(site, given.training_options(name))
        attack = found.attacks[found.strongest]
        table[str(name)] = {
            "attack AUC": attack.auc,
            "its deviation": attack.auc_deviation or 0.0,
            "members found": attack.true_positive_rate,
            "worst case AUC": found.guarantee.auc if found.guarantee else 1.0,
        }
    return table


def validation(given: CheckInput) -> Table:
    """Measure how near a site's noised validation comes to what the site gets from `adapt`.

    Each large site is a case. The others are one more, in which they are weighted by size.
    """
    cases: dict[str, list[list[float]]] = defaultdict(list)
    for trial, site in given.trials:
        case = str(trial.task.target) if len(site.labels) >= LARGE_SITE else "smaller sites"
        cases[case] += _validate(trial, site)
    table = {}
    for case, found in sorted(cases.items()):
        size, unadapted, adapted, validated, low, high = np.transpose(found)
        columns = {
            "unadapted": unadapted,
            "adapted": adapted,
            "validated": validated,
            "error": np.abs(validated - adapted),
            "width": high - low,
            "covers": (low <= adapted) & (adapted <= high),
        }
        known = ~np.isnan(validated)
        table[case] = {
            name: np.average(each[known], weights=size[known]) if known.any() else np.nan
            for name, each in columns.items()
        } | {"lost in the noise": 1 - known.mean()}
    return table


def validation_job(trial: Trial) -> Job[Model]:
    """Return the job by which the trial's target validates its model, on the default terms."""
    model = trial.model
    task = EvaluateTask(
        atlas=model.card.atlas,
        parent=ModelReference(name="model", sha256=model.sha256),
        privacy=privacy_terms(VALIDATION_EPSILON, DEFAULT_DELTA),
    )
    return task.job([Contributor(name=trial.task.target.name)], model)


def _validate(trial: Trial, site: LabelledCohort) -> list[list[float]]:
    model = trial.model
    exact = [
        auc(site.labels, predict_unadapted(model, site.cohort).score),
        auc(site.labels, trial.adapt(site.cohort).predictions.score),
    ]
    job, rows = validation_job(trial), []
    for _ in range(_VALIDATIONS):
        found = run_here(job, [site]).card.validation
        figures = [np.nan] * 3
        if found and found.auc is not None and found.auc_interval:
            figures = [found.auc, *found.auc_interval]
        rows.append([len(site.labels), *exact, *figures])
    return rows


def same_people(given: CheckInput) -> Table:
    """Compare one model's AUCs on a site's people in two folders, with a paired 95% interval."""
    table: Table = {}
    firsts: dict[tuple[str, str], tuple[Trial, LabelledCohort]] = {}
    for trial, site in given.trials:
        first, reference = firsts.setdefault(
            (trial.model.sha256, trial.task.target.name), (trial, site)
        )
        if first is trial:
            continue
        if site.cohort.ids != reference.cohort.ids:
            raise FedboldError(f"{first.task.target} and {trial.task.target} differ in their ids.")
        before, after = (trial.adapt(each.cohort).predictions.score for each in (reference, site))
        change, (low, high) = auc_difference(site.labels, after, before)
        table[f"{trial.task.source_name} to {first.task.target}, then {trial.task.target}"] = {
            "first AUC": auc(site.labels, before),
            "second AUC": auc(site.labels, after),
            "change": change,
            "low": low,
            "high": high,
        }
    if not table:
        raise FedboldError("it needs two targets of one name, in two folders, with one source.")
    return table
