"""The check that a model is as sure as it should be."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from fedbold_common.data.cohort import LabelledCohort
from fedbold_common.evaluation.metrics import expected_calibration_error
from fedbold_common.job import run_here
from fedbold_common.learning.training import train, train_together
from fedbold_common.models.model_file import Model
from fedbold_scenarios.studies.checks import LARGE_SITE, CheckInput, Table
from fedbold_scenarios.studies.checks.models import validation_job
from fedbold_scenarios.studies.source_free import Trial


def confidence(given: CheckInput) -> Table:
    """Measure how many subjects are decided, and how true the probabilities are.

    Each figure pools the subjects of all targets, which are told their true prevalence. The model
    is the method's own, or one of labels shuffled within each source site. At a large site, it is
    also validated on a random half and adapted to the other half.
    """
    cases = defaultdict(list)
    for trial, site in given.trials:
        cases["as trained"].append(_answers(trial, trial.model, site))
        cases["shuffled labels"].append(_answers(trial, _of_shuffled_labels(given, trial), site))
        if len(site.labels) < LARGE_SITE:
            continue
        first, second = map(
            site.take, np.array_split(given.random.permutation(len(site.labels)), 2)
        )
        validated = run_here(validation_job(trial), [first])
        cases["half a site"].append(_answers(trial, trial.model, second))
        cases["validated on the other half"].append(_answers(trial, validated, second))
    table = {}
    for case, parts in cases.items():
        labels, probability, decided, expected = np.hstack(parts)
        table[case] = {
            "expected AUC": expected.mean(),
            "decided": decided.mean(),
            "calibration error": expected_calibration_error(labels, probability),
        }
    return table


def _answers(trial: Trial, model: Model, site: LabelledCohort) -> np.ndarray:
    prevalence = float(np.clip(site.labels.mean(), 0.01, 0.99))
    found = replace(trial, model=model).adapt(site.cohort, prevalence=prevalence).predictions
    assert model.card.evidence and found.probability is not None
    expected = np.full(len(site.labels), model.card.evidence.auc)
    return np.array([site.labels, found.probability, found.decision != "defer", expected])


def _of_shuffled_labels(given: CheckInput, trial: Trial) -> Model:
    sources = {
        str(name): replace(site, labels=given.random.permutation(site.labels))
        for name, site in trial.sources.items()
    }
    options = given.training_options(trial.task.target)
    if len(sources) > 1:
        return train_together(sources, options)
    return train(next(iter(sources.values())), options)
