"""Stage three: adapt a source model to a site's unlabelled scans, one scanner at a time.

`adapt` finds the scanners, and fits a pipeline of steps to each. `pipeline.py` lists the steps in
order, `step.py` says what a step is, and each step's arithmetic is in the step's own file.
"""

from dataclasses import dataclass, replace

import numpy as np

from fedbold_common.arrays import Checkpoint
from fedbold_common.data.cohort import Cohort
from fedbold_common.encoders.lookup import require_recipe
from fedbold_common.learning.adaptation.frozen import AdaptedSite, FrozenSite
from fedbold_common.learning.adaptation.networks import networks_of
from fedbold_common.learning.adaptation.options import AdaptOptions, SiteKnowledge, require_usable
from fedbold_common.learning.adaptation.pipeline import Pipeline, Predictions, checked_encoder
from fedbold_common.learning.adaptation.scanners import (
    check_for_hidden_split,
    check_known_subjects,
    find_scanners,
)
from fedbold_common.learning.adaptation.signatures import scan_signatures
from fedbold_common.learning.adaptation.step import Target, finite, sigmoid
from fedbold_common.learning.guards import (
    check_fit_to_model,
    require_counted_once,
    require_enough_to_adapt,
)
from fedbold_common.models.model_file import Model
from fedbold_common.progress import Progress, silent

__all__ = ["AdaptOptions", "AdaptationResult", "SiteKnowledge", "adapt"]


@dataclass(frozen=True, eq=False)
class AdaptationResult:
    """What `adapt` gives. `model` holds statistics of the subjects, and must stay at the site.

    With several scanners, `curves` and `region_importance` are means weighted by their subjects.
    """

    model: Model
    predictions: Predictions
    source_probability: np.ndarray
    steps: tuple[str, ...]
    curves: dict[str, list[float]]
    region_importance: np.ndarray


def adapt(
    source: Model,
    cohort: Cohort,
    options: AdaptOptions | None = None,
    progress: Progress = silent,
    checkpoint: Checkpoint | None = None,
    *,
    known: SiteKnowledge | None = None,
) -> AdaptationResult:
    """Adapt a source model to each of a cohort's scanners, and answer for every subject.

    Parameters
    ----------
    source : Model
        A model that `train` made.
    cohort : Cohort
        At least five subjects from each scanner, in the model's atlas.
    options : AdaptOptions, optional
    progress : callable, optional
        Called with a stage's name, the work done and the total.
    checkpoint : Checkpoint, optional
        Where an interrupted adaptation of the graph encoder resumes from.
    known : SiteKnowledge, optional
        Covariates, scanners, controls and labels.

    Returns
    -------
    AdaptationResult
        Its `model` scores later scans through `predict`.

    Examples
    --------
    >>> ranks = adapt(model, cohort).predictions.percentile  # doctest: +SKIP
    >>> known = SiteKnowledge(controls=cohort.ids[:30])  # doctest: +SKIP
    >>> calls = adapt(model, cohort, known=known).predictions.prediction  # doctest: +SKIP
    """
    options, known = options or AdaptOptions(), known or SiteKnowledge()
    require_enough_to_adapt(cohort)
    known.require_subjects(cohort.ids)
    require_usable(options, known, source.card.classes)
    encoder = checked_encoder(source, "source", cohort, options.device)
    require_counted_once(cohort, {*known.labels, *known.controls})
    recipe = options.recipe or source.card.recipe
    require_recipe(source.card.encoder, recipe)
    options = replace(options, recipe=recipe)
    order = _canonical_order(cohort)
    given, cohort = cohort, cohort.take(order)
    before = finite(encoder.score(source.weights, cohort.subjects).logits)
    networks, rows = networks_of(cohort.atlas, cohort.subjects), scan_signatures(cohort.subjects)
    members = find_scanners(cohort, rows, before, known.scanners)

    targets, pipelines = {}, {}
    for number, (name, places) in enumerate(members.items()):
        pipelines[name] = Pipeline.chosen(encoder.settings.steps, options)
        targets[name] = Target(
            encoder,
            encoder.target_weights(source.weights),
            cohort.take(places),
            known,
            networks,
            rows[places],
            options=options,
            scanner=name,
            head_noise=source.card.head_noise,
            evidence=source.card.evidence,
            checkpoint=_own_checkpoint(checkpoint, number),
            progress=progress,
        )
        targets[name].warnings += [
            *check_fit_to_model(targets[name].cohort, encoder, source.weights),
            *check_known_subjects(targets[name], before[places]),
        ]
        pipelines[name].prepare(targets[name])
    for name, target in targets.items():
        pipelines[name].fit_transform(target)
        if known.scanners is None:
            target.warnings += check_for_hidden_split(
                target.cohort, target.signatures, target.answers["score"], before[members[name]]
            )

    card = source.card.revised(
        kind="adapted",
        settings=encoder.settings.model_dump(mode="json"),
        recipe=recipe,
        parent=source.sha256,
        ancestors=source.ancestry,
        cohort_size=len(cohort),
        privacy=None,
    )
    fitted, sizes = list(targets.values()), [len(places) for places in members.values()]
    scanners, arrays = zip(*(pipelines[each.scanner].freeze(each) for each in fitted), strict=True)
    site = FrozenSite(AdaptedSite(scanners=scanners, networks=networks), arrays)
    return AdaptationResult(
        Model(card, site.weights()),
        Predictions.of(given, targets, [order[places] for places in members.values()]),
        sigmoid(before)[np.argsort(order)],
        tuple(dict.fromkeys(title for each in fitted for title in each.titles)),
        {
            name: np.average([each.curves[name] for each in fitted], 0, sizes).tolist()
            for name in fitted[0].curves
        },
        np.average([each.region_importance for each in fitted], 0, sizes),
    )


def _canonical_order(cohort: Cohort) -> np.ndarray:
    """Order subjects by their mean connectivity, so that no answer depends on ids or file order.

    Steps sample subjects, and deal them into folds and batches. A hash would not do: it changes
    with a file's precision.
    """
    strengths = [sum(run.mean(1, float).var() for run in each.runs) for each in cohort.subjects]
    return np.argsort(strengths, kind="stable")


def _own_checkpoint(shared: Checkpoint | None, scanner: int) -> Checkpoint:
    path = shared.path if shared else None
    return Checkpoint(path.with_name(f"{path.name}.{scanner}") if path and scanner else path)
