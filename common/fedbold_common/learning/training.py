"""Stage two: train a source model on labelled scans, with privacy unless it is waived."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from pydantic import JsonValue

from fedbold_common.data.cohort import LabelledCohort
from fedbold_common.encoders.connectome.encoder import REFERENCE, ConnectomeEncoder
from fedbold_common.encoders.head import centre_of
from fedbold_common.encoders.interface import Encoder
from fedbold_common.encoders.lookup import (
    default_encoder,
    encoder_of,
    encoder_type,
    make_encoder,
    require_offered,
    require_recipe,
    settings_of,
)
from fedbold_common.encoders.memo import remember_features
from fedbold_common.encoders.schedule import Schedule
from fedbold_common.errors import FedboldError
from fedbold_common.job import labelled as require_labels
from fedbold_common.job import run_here
from fedbold_common.learning.confounding import at_their_sites, require_unconfounded, scanners_of
from fedbold_common.learning.evidence import exact_evidence, usual_separation
from fedbold_common.learning.guards import require_different_people
from fedbold_common.learning.head_features import feature_length
from fedbold_common.learning.private_training import TrainJob
from fedbold_common.learning.starting_point import (
    model_terms,
    public_start,
    require_public,
    require_starting_point,
)
from fedbold_common.learning.tasks import default_epsilon
from fedbold_common.models.card import Card, Contributor, EncoderName, Recipe
from fedbold_common.models.model_file import Model
from fedbold_common.privacy.accounting import DEFAULT_DELTA
from fedbold_common.progress import Progress, silent

MIN_PER_CLASS = 2


@dataclass(frozen=True)
class TrainingOptions:
    """How to train a source model.

    Parameters
    ----------
    encoder : str, optional
        By default the parent's, else "connectome", or "graph" for the paper's recipe.
    settings : mapping, optional
        The encoder's settings, which the card records.
    parent : Model, optional
        A pretrained encoder, or a source model to continue from. Its own epsilon counts toward
        `epsilon`.
    private : bool
        False adds no noise, for consented scans.
    public : bool
        Anyone may download the scans. No noise is added, and the card says why.
    epsilon, delta : float
        Unset, `epsilon` is 2 for several sites, 4 for one with a `parent`, and 8 for one without.
        What the parent spent comes on top of that, unless it is an encoder of epsilon 1 or less.
    recipe, epochs
        For the graph encoder with no privacy. "paper" follows the SCDA paper's text.
    seed : int
        Of everything but privacy noise.
    device : str
        "auto", "cpu", "cuda" or "cuda:N".

    Examples
    --------
    >>> TrainingOptions(recipe="paper", private=False).encoder_name
    'graph'
    """

    encoder: EncoderName | None = None
    settings: Mapping[str, JsonValue] = field(default_factory=dict)
    parent: Model | None = None
    private: bool = True
    epsilon: float | None = None
    delta: float = DEFAULT_DELTA
    recipe: Recipe = "default"
    epochs: int | None = None
    seed: int = 0
    device: str = "auto"
    public: bool = False

    @property
    def encoder_name(self) -> EncoderName:
        """The encoder that was named, or else the parent's, or else the recipe's."""
        implied = self.parent.card.encoder if self.parent else default_encoder(self.recipe)
        return self.encoder or implied

    @property
    def continues(self) -> bool:
        """Whether the parent is a source model, whose head the training corrects."""
        return self.parent is not None and self.parent.card.kind == "source"

    def __post_init__(self) -> None:
        if self.public:
            object.__setattr__(self, "private", False)
            require_public(self.parent)
        require_recipe(self.encoder_name, self.recipe)
        require_offered(self.encoder_name, self.settings)
        if self.continues and (self.recipe == "paper" or self.epochs is not None):
            raise FedboldError(
                "Continuing from a source model trains only its head. Leave out `recipe=paper` and "
                "`epochs`, or `parent`."
            )
        if self.private and (self.recipe == "paper" or self.epochs is not None):
            raise FedboldError(
                "`recipe=paper` and `epochs` train the whole network, which has no privacy "
                "guarantee. Leave them out or, for public or consented data, give `private=False`."
            )
        if self.seed < 0 or (self.epochs or 0) < 0:
            raise FedboldError("`seed` and `epochs` cannot be negative.")
        if not self.private and self.epsilon is not None:
            waiver = "`public=True`" if self.public else "`private=False`"
            raise FedboldError(f"`epsilon` and {waiver} contradict each other. Give one.")


def train(
    labelled: LabelledCohort,
    options: TrainingOptions | None = None,
    progress: Progress = silent,
    *,
    site: Contributor | None = None,
) -> Model:
    """Train a source model at one site.

    Parameters
    ----------
    labelled : LabelledCohort
        The scans and diagnoses.
    options : TrainingOptions, optional
        The encoder to start from, and the privacy terms.
    site : Contributor, optional
        Whom the card names.

    Returns
    -------
    Model
        A source model, for `adapt`.

    Examples
    --------
    >>> model = train(labelled, TrainingOptions(parent=encoder))  # doctest: +SKIP
    """
    require_different_people({"The training scans": require_labels(labelled).cohort})
    return _train([labelled], [site] if site else [], options or TrainingOptions(), progress)


def train_together(
    sites: Mapping[str, LabelledCohort],
    options: TrainingOptions | None = None,
    progress: Progress = silent,
) -> Model:
    """Train on several sites in this process.

    With privacy this is a federation's arithmetic, with noise that holds against one colluding
    site. Without it the scans are pooled, and the card gets a validation from leaving each site
    out in turn.

    Parameters
    ----------
    sites : mapping of str to LabelledCohort
        Each site's scans and diagnoses, under the name that the card gives it.
    options : TrainingOptions, optional
        The encoder to start from, and the privacy terms.

    Returns
    -------
    Model
        A source model, for `adapt`.

    Examples
    --------
    >>> model = train_together({"NYU": nyu, "UM": um, "USM": usm})  # doctest: +SKIP
    """
    contributors = [Contributor(name=name) for name in sites]
    cohorts = list(sites.values())
    require_different_people({name: require_labels(site).cohort for name, site in sites.items()})
    return _train(cohorts, contributors, options or TrainingOptions(), progress)


def _train(
    cohorts: Sequence[LabelledCohort],
    sites: Sequence[Contributor],
    options: TrainingOptions,
    progress: Progress,
) -> Model:
    if options.private or options.continues:
        return run_here(training_job(cohorts, sites, options), cohorts, progress)
    _require_both_classes(cohorts)
    cohorts = _unconfounded(cohorts, sites, options)
    model = _train_fully(_pool(cohorts), sites, options, progress)
    if len(cohorts) == 1:
        return model

    def train_on(others: list[LabelledCohort]) -> Model:
        return _train_fully(_pool(others), (), options, silent)

    # Imported on demand: a site that only trains with privacy adapts nothing.
    from fedbold_common.learning.left_out_sites import validate_by_leaving_out

    return validate_by_leaving_out(model, cohorts, train_on, options.device, progress)


def _unconfounded(
    cohorts: Sequence[LabelledCohort], sites: Sequence[Contributor], options: TrainingOptions
) -> list[LabelledCohort]:
    """Return the cohorts with their scanners named, unless those would give the labels away."""
    named = at_their_sites(cohorts, [each.name for each in sites])
    # Only the usual head is fitted within scanners.
    has_own_fit = encoder_type(options.encoder_name).fit is not Encoder.fit
    centred = not (options.private or options.continues or has_own_fit)
    require_unconfounded(*named, centred=centred)
    return named


def _require_both_classes(cohorts: Sequence[LabelledCohort]) -> None:
    labels = np.concatenate([each.labels for each in cohorts])
    negatives, positives = np.bincount(labels, minlength=2)
    if min(negatives, positives) < MIN_PER_CLASS:
        raise FedboldError(
            f"Training needs at least {MIN_PER_CLASS} subjects of each class, and has "
            f"{positives} positive and {negatives} negative. Check `labels` and `positive`."
        )


def training_job(
    cohorts: Sequence[LabelledCohort], sites: Sequence[Contributor], options: TrainingOptions
) -> TrainJob:
    """Return the job that private or continued training runs, which knows what it will spend."""
    _require_both_classes(cohorts)
    _unconfounded(cohorts, sites, options)
    parent = options.parent.card if options.parent else None
    colluding = 1 if len(cohorts) > 1 else None
    usual = default_epsilon(len(cohorts), parent is not None)
    terms = model_terms(options.epsilon, usual, options.delta, colluding, parent)
    card = Card(
        kind="source",
        encoder=options.encoder_name,
        settings=dict(options.settings),
        atlas=cohorts[0].cohort.atlas,
        classes=cohorts[0].classes,
        sites=tuple(sites),
        cohort_size=0,
        privacy=terms if options.private else None,
        public_data=options.public,
        feature_length=_parents_feature_length(cohorts[0], options),
    )
    return TrainJob(card, options.seed, options.parent, options.device)


def _parents_feature_length(labelled: LabelledCohort, options: TrainingOptions) -> float | None:
    """Measure what a card with no privacy lacked before version 3, unless the step is private."""
    parent = options.parent
    if not (parent and options.continues) or options.private or parent.card.privacy:
        return None
    encoder = encoder_of(parent.card, options.device)
    encoder.require_weights(parent)
    return feature_length(encoder, parent.weights, labelled.cohort.subjects)


@remember_features()
def _train_fully(
    labelled: LabelledCohort,
    sites: Sequence[Contributor],
    options: TrainingOptions,
    progress: Progress,
) -> Model:
    cohort, name, parent = labelled.cohort, options.encoder_name, options.parent
    if parent:
        require_starting_point(parent.card, name, cohort.atlas, labelled.classes)
    settings = (
        settings_of(parent.card) if parent else encoder_type(name).recipe_settings(options.recipe)
    )
    encoder = make_encoder(
        name, cohort.atlas.size, {**settings, **options.settings}, options.device
    )
    if parent:
        encoder, start = encoder.for_full_training(parent.weights)
    elif options.public:
        encoder, start = public_start(encoder, cohort, options.seed)
    else:
        start = encoder.initial_weights(options.seed)
        if isinstance(encoder, ConnectomeEncoder):
            # A target's regions are checked against this mean.
            start[REFERENCE] = centre_of(encoder.connectivity(cohort.subjects), True)
    schedule = Schedule(options.recipe, options.epochs, options.seed, tuple(scanners_of(labelled)))
    card = Card(
        kind="source",
        encoder=name,
        settings=encoder.settings.model_dump(mode="json"),
        recipe=options.recipe,
        atlas=cohort.atlas,
        classes=labelled.classes,
        parent=parent.sha256 if parent else None,
        ancestors=parent.ancestry if parent else (),
        sites=tuple(sites),
        cohort_size=len(cohort),
        public_data=options.public,
        repetition_time=cohort.repetition_time,
        preprocessing=cohort.preprocessing,
    )
    with remember_features():
        weights = encoder.fit(start, cohort.subjects, labelled.labels, schedule, progress)
        length = feature_length(encoder, weights, cohort.subjects)
        features = encoder.features(start, cohort.subjects)
    usual = usual_separation(0, encoder.settings)
    labels, scanners = labelled.labels, scanners_of(labelled)
    evidence = exact_evidence(features, labels, scanners, encoder.zero_is_missing, usual)
    return Model(card.revised(feature_length=length, evidence=evidence), weights)


def _pool(cohorts: Sequence[LabelledCohort]) -> LabelledCohort:
    first = cohorts[0]
    if len(cohorts) == 1:
        return first
    subjects = tuple(subject for each in cohorts for subject in each.cohort.subjects)
    pooled = replace(first.cohort, subjects=subjects, repetition_time=None, preprocessing=None)
    labels = np.concatenate([each.labels for each in cohorts])
    return LabelledCohort(
        pooled, labels, first.classes, np.concatenate([*map(scanners_of, cohorts)])
    )
