"""Apply a model. A subject's answer never depends on who else is in the batch."""

from typing import Any

import numpy as np

from fedbold_common.data.cohort import Cohort
from fedbold_common.decisions import Costs
from fedbold_common.learning.adaptation.calibration import Calibration, SiteRule
from fedbold_common.learning.adaptation.frozen import FrozenSite
from fedbold_common.learning.adaptation.options import SiteKnowledge
from fedbold_common.learning.adaptation.pipeline import Pipeline, Predictions, checked_encoder
from fedbold_common.learning.adaptation.scanners import SOLE, assign_scanners
from fedbold_common.learning.adaptation.signatures import scan_signatures
from fedbold_common.learning.adaptation.step import Batch, finite
from fedbold_common.models.model_file import Model

__all__ = ["Predictions", "predict", "predict_unadapted"]


def predict(
    adapted: Model, cohort: Cohort, device: str = "auto", *, known: SiteKnowledge | None = None
) -> Predictions:
    """Score new scans with what adaptation froze for their scanner. One scan is enough.

    Parameters
    ----------
    adapted : Model
        The `model` that `adapt` returned.
    cohort : Cohort
        Five or more scans that are plainly unlike their scanner's earlier ones are refused.
    device : str
    known : SiteKnowledge, optional
        The covariates that the model adjusts for, and scanners where they are known.

    Returns
    -------
    Predictions

    Examples
    --------
    >>> predict(result.model, later_cohort).percentile  # doctest: +SKIP
    """
    encoder, known = checked_encoder(adapted, "adapted", cohort, device), known or SiteKnowledge()
    site, rows = FrozenSite.load(adapted.weights), scan_signatures(cohort.subjects)
    thawed = {
        scanner.name: Pipeline.thaw(scanner, arrays)
        for scanner, arrays in zip(site.about.scanners, site.arrays, strict=True)
    }
    references = {name: pipeline.reference for name, (pipeline, _) in thawed.items()}
    members, batches = assign_scanners(cohort, rows, references, known.scanners), {}
    for name, places in members.items():
        (pipeline, weights), own = thawed[name], cohort.take(places)
        batches[name] = Batch(encoder, weights, own, known, site.about.networks, rows[places])
        pipeline.transform(batches[name])
    return Predictions.of(cohort, batches, members.values())


def predict_unadapted(source: Model, cohort: Cohort, device: str = "auto") -> Predictions:
    """The source model's own answers, with nothing learnt from the site and nothing removed.

    Parameters
    ----------
    source : Model
        A model that `train` made.
    cohort : Cohort
        One subject or more, in the model's atlas.
    device : str

    Returns
    -------
    Predictions

    Examples
    --------
    >>> predict_unadapted(model, cohort).probability  # doctest: +SKIP
    """
    encoder = checked_encoder(source, "source", cohort, device)
    scores, (alpha, beta) = encoder.score(source.weights, cohort.subjects), Costs().thresholds()
    rule = SiteRule(calibration=Calibration(), alpha=alpha, beta=beta)
    answers: dict[str, Any] = rule.answers(finite(scores.logits), np.zeros(len(cohort), bool))
    scanner = np.full(len(cohort), SOLE, object)
    return Predictions(cohort.ids, **answers, features=scores.features, scanner=scanner)
