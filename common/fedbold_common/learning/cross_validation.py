"""How well a way of training does on the source site's own held-out subjects."""

import numpy as np
from sklearn.model_selection import StratifiedKFold

from fedbold_common.data.cohort import LabelledCohort
from fedbold_common.encoders.memo import remember_features
from fedbold_common.errors import FedboldError
from fedbold_common.evaluation.metrics import metrics_with_intervals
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
    """Metrics before any adaptation. Folds hold whole subjects, with all of their runs.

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
    probability = np.empty(len(labelled.labels))
    folds = StratifiedKFold(FOLDS, shuffle=True, random_state=options.seed)
    for done, (kept, held_out) in enumerate(folds.split(probability, labelled.labels), 1):
        model = train(labelled.take(kept), options, site=site)
        answers = predict_unadapted(model, labelled.cohort.take(held_out), options.device)
        probability[held_out] = answers.probability
        progress("Cross-validating", done, FOLDS)
    return dict(metrics_with_intervals(labelled.labels, probability, probability >= 0.5))
