"""How well a way of training does on the source site's own held-out subjects."""

import numpy as np
from sklearn.model_selection import StratifiedKFold

from fedbold_common.data.cohort import LabelledCohort
from fedbold_common.data.quality.pairs import likely_pairs, people
from fedbold_common.encoders.memo import remember_features
from fedbold_common.errors import FedboldError
from fedbold_common.evaluation.metrics import metrics_with_intervals
from fedbold_common.learning.adaptation.step import sigmoid
from fedbold_common.learning.confounding import scanners_of, with_scanners
from fedbold_common.learning.guards import require_different_people
from fedbold_common.learning.prediction import predict_unadapted
from fedbold_common.learning.training import TrainingOptions, train
from fedbold_common.models.card import Contributor
from fedbold_common.progress import Progress, silent

FOLDS = 5


@remember_features()
def cross_validate(
    labelled: LabelledCohort,
    options: TrainingOptions,
    progress: Progress = silent,
    site: Contributor | None = None,
) -> dict[str, object]:
    """Metrics before any adaptation. Folds hold whole people, with all of their scans.

    The folds' models are thrown away and the metrics carry no noise, so they must stay at the site.

    Parameters
    ----------
    labelled : LabelledCohort
        The scans and diagnoses, with five subjects of each class or more.
    options : TrainingOptions
        How each fold's model is trained.

    Returns
    -------
    dict
        Each metric, and its 95% interval under `<name>_interval`.

    Examples
    --------
    >>> cross_validate(labelled, TrainingOptions())["auc"]  # doctest: +SKIP
    """
    require_different_people({"The training scans": labelled.cohort})
    if np.bincount(labelled.labels, minlength=2).min() < FOLDS:
        raise FedboldError(
            f"Cross-validation needs {FOLDS} subjects of each class. Leave out `cross_validate`."
        )
    labelled, logits = with_scanners(labelled), np.empty(len(labelled.labels))
    fold = _folds(labelled, options.seed)
    for done in range(1, FOLDS + 1):
        kept, held_out = np.flatnonzero(fold != done), np.flatnonzero(fold == done)
        model = train(labelled.take(kept), options, site=site)
        answers = predict_unadapted(model, labelled.cohort.take(held_out), options.device)
        logits[held_out] = answers.score
        progress("Cross-validating", done, FOLDS)
    # A scanner's own offset would count as accuracy wherever it has more patients.
    scanner = np.unique(scanners_of(labelled), return_inverse=True)[1]
    logits += logits.mean() - (np.bincount(scanner, logits) / np.bincount(scanner))[scanner]
    probability = sigmoid(logits)
    return dict(metrics_with_intervals(labelled.labels, probability, probability >= 0.5))


def _folds(labelled: LabelledCohort, seed: int) -> np.ndarray:
    """Each subject's fold, from 1. Likely visits of one person share theirs."""
    person = people(len(labelled.labels), likely_pairs(labelled.cohort.subjects))
    firsts, fold = np.unique(person), np.zeros(len(person), int)
    folds = StratifiedKFold(FOLDS, shuffle=True, random_state=seed)
    for number, (_, held_out) in enumerate(folds.split(firsts, labelled.labels[firsts]), 1):
        fold[firsts[held_out]] = number
    return fold[person]
