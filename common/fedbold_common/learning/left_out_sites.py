"""Validate a model of several sites, made with no privacy, by leaving each site out in turn."""

from collections.abc import Callable, Sequence

import numpy as np

from fedbold_common.data.cohort import LabelledCohort
from fedbold_common.data.messages import about
from fedbold_common.encoders.lookup import encoder_type
from fedbold_common.encoders.memo import remember_features
from fedbold_common.evaluation.metrics import auc
from fedbold_common.learning.adaptation import AdaptOptions, SiteKnowledge, adapt
from fedbold_common.learning.evidence import with_validation
from fedbold_common.learning.guards import MIN_TO_ADAPT
from fedbold_common.models.card import Figures, SiteFigures, Validation
from fedbold_common.models.model_file import Model
from fedbold_common.progress import Progress

_MIN_PER_CLASS = 2
_MAX_FOLDS_WITH_LAYERS = 3
"""Training a network's layers takes minutes, so its sites are left out in groups."""


def validate_by_leaving_out(
    model: Model,
    sites: Sequence[LabelledCohort],
    train: Callable[[list[LabelledCohort]], Model],
    device: str,
    progress: Progress,
) -> Model:
    """Put on the card how models that `train` makes of the other sites do at each, once adapted."""
    usable = [
        place
        for place, site in enumerate(sites)
        if len(site.labels) >= MIN_TO_ADAPT and _has_both_classes(site.labels)
    ]
    count = _MAX_FOLDS_WITH_LAYERS if encoder_type(model.card.encoder).has_layers else len(usable)
    folds = [usable[start::count] for start in range(min(count, len(usable)))]
    models: dict[int, Model] = {}
    with remember_features():
        for done, fold in enumerate(folds, 1):
            others = [site for place, site in enumerate(sites) if place not in fold]
            if others and _has_both_classes(np.concatenate([each.labels for each in others])):
                models |= dict.fromkeys(fold, train(others))
            progress("Leaving each site out", done, len(folds))
    found = {}
    for done, place in enumerate(sorted(models), 1):
        site = model.card.sites[place]
        with about(f"{site.name}, under a model of the other sites"):
            found[site] = _measure(models[place], sites[place], device)
        progress("Scoring the sites left out", done, len(models))
    if not found or not model.card.evidence:
        return model
    validation = Validation(
        **dict(_pooled(list(found.values()))),
        sites=tuple(found),
        privacy=None,
        by_site=tuple(
            SiteFigures(site=site, subjects="left out", figures=_pooled([each]))
            for site, each in found.items()
        ),
        motion_removed=True,
    )
    evidence = with_validation(model.card.evidence, validation)
    return Model(model.card.revised(validation=validation, evidence=evidence), model.weights)


def _has_both_classes(labels: np.ndarray) -> bool:
    return bool(np.bincount(labels, minlength=2).min() >= _MIN_PER_CLASS)


def _measure(model: Model, site: LabelledCohort, device: str) -> np.ndarray:
    """Return the site's size, its AUC and balanced accuracy, and the variance of each."""
    known = SiteKnowledge(scanners=dict.fromkeys(site.cohort.ids, ""))
    scores = adapt(model, site.cohort, AdaptOptions(device=device), known=known).predictions.score
    labels, sizes = site.labels, np.bincount(site.labels)
    area = auc(labels, scores)
    right = np.bincount(labels, (scores > np.median(scores)) == labels)
    # Hanley and McNeil's variance. A subject added each way keeps a perfect score from having none.
    a, rates = (area * sizes.min() + 1) / (sizes.min() + 2), (right + 1) / (sizes + 2)
    ties = np.array([2 * a**2 / (1 + a), a / (2 - a)]) - a**2
    area_variance = (a * (1 - a) + (sizes - 1) @ ties) / sizes.prod()
    rate_variance = (rates * (1 - rates) / sizes).sum() / 4
    return np.array([len(labels), area, (right / sizes).mean(), area_variance, rate_variance])


def _pooled(measures: Sequence[np.ndarray]) -> Figures:
    """Return the means over sites, weighted by size."""
    table = np.array(measures)
    weights = table[:, 0] / table[:, 0].sum()
    means, margins = weights @ table[:, 1:3], 1.96 * np.sqrt(weights**2 @ table[:, 3:])
    rounded = np.c_[means, means - margins, means + margins].clip(0, 1).round(4)
    (area, low, high), (balanced, lowest, highest) = rounded.tolist()
    return Figures(
        subjects=round(table[:, 0].sum()),
        auc=area,
        auc_interval=(low, high),
        balanced_accuracy=balanced,
        balanced_accuracy_interval=(lowest, highest),
    )
