"""Checks of what a study tells its coordinator: the forecast before it, and the table after it."""

import numpy as np

from fedbold_common.data.cohort import LabelledCohort
from fedbold_common.job import run_here
from fedbold_common.learning.cohort_table import COHORT_EPSILON, CohortJob
from fedbold_common.learning.forecast import forecast_validation, validated_count
from fedbold_common.learning.tasks import VALIDATION_EPSILON
from fedbold_common.learning.validation import EvaluateJob
from fedbold_common.models.card import Contributor
from fedbold_common.privacy.accounting import DEFAULT_DELTA, privacy_terms
from fedbold_common.protocol.plan import DEFAULT_COLLUDING_SITES, MIN_SITES
from fedbold_scenarios.studies.checks import CheckInput, Table

_VALIDATIONS = 20
_TABLES = 100


def forecast(given: CheckInput) -> Table:
    """Set the width of each target's validation interval beside a forecast from its size alone."""
    table, terms = {}, privacy_terms(VALIDATION_EPSILON, DEFAULT_DELTA)
    for trial, site in given.trials:
        name, size = str(trial.task.target), len(site.labels)
        job = EvaluateJob(trial.model, Contributor(name=name), terms)
        found = [run_here(job, [site]).card.validation for _ in range(_VALIDATIONS)]
        widths = [np.ptp(each.auc_interval) for each in found if each and each.auc_interval]
        counts = [validated_count(each.subjects, 1, terms).interval for each in found if each]
        expected = forecast_validation([size], terms)
        table[name] = {
            "subjects": size,
            "forecast width": expected.width,
            "measured width": float(np.mean(widths)) if widths else np.nan,
            "forecast lost": expected.chance_lost,
            "measured lost": 1 - len(widths) / _VALIDATIONS,
            "count covered": float(np.mean([low <= size <= high for low, high in counts])),
        }
    return table


def cohort_table(given: CheckInput) -> Table:
    """Count how often the table's intervals hold the truth, among three targets and among all."""
    targets = dict.fromkeys(trial.task.target for trial, _ in given.trials)
    sites = {str(each): given.with_demographics(each) for each in targets}
    names = sorted(sites, key=lambda name: len(sites[name].labels))
    trios = [names[first : first + MIN_SITES] for first in range(0, len(names), MIN_SITES)]
    groups = {", ".join(each): each for each in trios if len(each) == MIN_SITES} | {"all": names}
    return {case: _coverage([sites[name] for name in group]) for case, group in groups.items()}


def _coverage(sites: list[LabelledCohort]) -> dict[str, float]:
    parties = [Contributor(name=str(number)) for number in range(len(sites))]
    colluding = min(DEFAULT_COLLUDING_SITES, len(sites) - 1)
    job = CohortJob(parties, privacy_terms(COHORT_EPSILON, DEFAULT_DELTA, colluding))
    exact = [job.statistics({}, 0, site) for site in sites]
    truth = np.vstack([sum(each[name] for each in exact) for name in job.gives(0)])
    truth = np.column_stack([truth, truth.sum(axis=1)])
    held = []
    for _ in range(_TABLES):
        rows = run_here(job, sites).rows
        cells = [
            [row.negative.interval, row.positive.interval, row.together.interval] for row in rows
        ]
        low, high = np.moveaxis(np.array(cells), -1, 0)
        held.append((low <= truth) & (truth <= high))
    rates = np.mean(held, axis=0)
    return {
        "subjects": truth[0, 2],
        "class margin": rows[0].positive.margin,
        "all cells covered": rates.mean(),
        # An empty band is missed on one side only, which flatters the rate.
        "filled cells covered": rates[truth > 0].mean(),
    }
