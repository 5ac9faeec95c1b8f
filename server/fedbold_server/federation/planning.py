"""Turn a coordinator's choices into a plan's stages: their tasks, terms and sites."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fedbold_common.data.atlases import known_atlas
from fedbold_common.data.cohort import Atlas, Classes
from fedbold_common.errors import FedboldError
from fedbold_common.learning.pretraining import pretraining_task
from fedbold_common.learning.starting_point import (
    NO_ENCODER,
    PRETRAINING_EPSILON,
    StartingPoint,
    choose_encoder,
    model_terms,
    training_budget,
)
from fedbold_common.learning.tasks import (
    FEDERATION_EPSILON,
    VALIDATION_EPSILON,
    CohortTask,
    EvaluateTask,
    ModelReference,
    TrainTask,
)
from fedbold_common.learning.validation import subjects_at
from fedbold_common.models.card import DEFAULT_ENCODER, EncoderName
from fedbold_common.privacy.accounting import DEFAULT_DELTA, PrivacyTerms, privacy_terms
from fedbold_common.protocol.plan import DEFAULT_COLLUDING_SITES, MIN_SITES, Stage
from fedbold_common.protocol.registry_format import require_model_name
from fedbold_server.home import CoordinatorHome

_ONE_VALIDATES_IN = 5


def choose_atlas(name: str | None, regions: int | None) -> Atlas:
    """Return a built-in atlas by name, or any other by its name and size."""
    if regions is not None:
        return Atlas(size=regions, name=name)
    try:
        return known_atlas(name or "aal")
    except FedboldError as error:
        raise FedboldError(f"{error} For another, add its size with --regions.") from error


def federation_terms(epsilon: float | None, delta: float, colluding_sites: int) -> PrivacyTerms:
    return privacy_terms(FEDERATION_EPSILON if epsilon is None else epsilon, delta, colluding_sites)


def validation_terms(epsilon: float | None, delta: float) -> PrivacyTerms:
    return privacy_terms(VALIDATION_EPSILON if epsilon is None else epsilon, delta)


def training_task(
    home: CoordinatorHome,
    classes: Classes,
    epsilon: float | None = None,
    delta: float = DEFAULT_DELTA,
    colluding_sites: int = DEFAULT_COLLUDING_SITES,
    parent: str | None = None,
    encoder: EncoderName | None = None,
    atlas: Atlas | None = None,
    seed: int = 0,
    tell: Callable[[str], None] = lambda message: None,
) -> TrainTask:
    """Start from `parent`, a name in the registry or `none`, or else from the encoder that fits.

    The kind of encoder and the atlas default to the parent's. `epsilon` counts the parent in.
    """
    if classes.positive.casefold() == classes.negative.casefold():
        raise FedboldError("--positive and --negative name the same class. Name two.")
    if parent is None:
        found = registry_encoder(
            home, encoder, atlas, federation_terms(epsilon, delta, colluding_sites)
        )
        tell(found.message)
        parent = found.name
    start = home.registry.get(parent) if parent and parent != NO_ENCODER else None
    card, reference = start.card if start else None, None
    privacy = model_terms(epsilon, FEDERATION_EPSILON, delta, colluding_sites, card)
    if parent and start:
        training_budget(privacy, start.card)
        reference = ModelReference(name=parent, sha256=start.sha256, privacy=start.card.privacy)
    return TrainTask(
        encoder=encoder or (card.encoder if card else DEFAULT_ENCODER),
        atlas=atlas or (card.atlas if card else choose_atlas(None, None)),
        classes=classes,
        parent=reference,
        seed=seed,
        privacy=privacy,
    )


def registry_encoder(
    home: CoordinatorHome, encoder: EncoderName | None, atlas: Atlas | None, privacy: PrivacyTerms
) -> StartingPoint:
    listed, wanted = home.registry.catalogue().models, ("encoder", encoder or DEFAULT_ENCODER)
    return choose_encoder(
        {
            name: each.regions
            for name, each in listed.items()
            if (each.kind, each.encoder) == wanted
        },
        home.registry.get,
        atlas,
        privacy,
        "The sites learn networks in one more round, for 30% of the budget. An encoder from public "
        "scans, or from sites with no labels as well, would give better ones.",
    )


def evaluation_task(home: CoordinatorHome, name: str, privacy: PrivacyTerms) -> EvaluateTask:
    model = home.registry.get(name)
    reference = ModelReference(name=name, sha256=model.sha256)
    return EvaluateTask(atlas=model.card.atlas, parent=reference, privacy=privacy)


def sites_that_did_not_train(home: CoordinatorHome, name: str) -> list[str]:
    model = home.registry.get(name)
    return [
        peer.name for peer in home.members.peers() if subjects_at(peer.contributor, model) == "new"
    ]


def sites_that_trained(home: CoordinatorHome, parent: ModelReference | None) -> list[str]:
    if parent is None or home.registry.get(parent.name).card.kind != "source":
        return []
    others = sites_that_did_not_train(home, parent.name)
    return [peer.name for peer in home.members.peers() if peer.name not in others]


@dataclass(frozen=True)
class Roles:
    pretraining: tuple[str, ...]
    training: tuple[str, ...]
    validation: tuple[str, ...]

    @classmethod
    def among(
        cls,
        sites: Sequence[str],
        unlabelled: Sequence[str] = (),
        pretraining: Sequence[str] = (),
        training: Sequence[str] = (),
        validation: Sequence[str] = (),
        *,
        trained_parent: Sequence[str] = (),
    ) -> "Roles":
        """Fill in the roles that were not given.

        Validation at sites that did not train shows how the model travels, so one labelled site
        in five is kept for it. Where none can be spared, each site holds out some subjects. Sites
        that trained the parent are the last to be chosen for that.
        """
        if both := set(unlabelled) & {*training, *validation}:
            raise FedboldError(
                f"{', '.join(sorted(both))} cannot train or validate without labels."
            )
        labelled = sorted({*sites} - {*unlabelled}, key=lambda n: (n not in trained_parent, n))
        if not validation:
            spare = min(math.ceil(len(labelled) / _ONE_VALIDATES_IN), len(labelled) - MIN_SITES)
            others = [name for name in labelled if name not in training]
            validation = others if training else labelled[len(labelled) - max(spare, 0) :]
        training = training or [name for name in labelled if name not in validation]
        if len(training) < MIN_SITES:
            training = labelled
        only_validate = set(validation) - set(training)
        pretraining = pretraining or sorted({*sites, *unlabelled, *training} - only_validate)
        groups = (pretraining, training, validation or training)
        return cls(*(tuple(sorted(set(group))) for group in groups))


def plan_study(
    name: str,
    roles: Roles,
    training: TrainTask,
    validation: PrivacyTerms,
    cohort: PrivacyTerms | None = None,
) -> tuple[Stage, ...]:
    """Count the `cohort`; pretrain, unless `training` names a parent; train; and validate."""
    stages, terms = [], training.privacy
    require_model_name(name)
    if cohort:
        table = CohortTask(atlas=training.atlas, classes=training.classes, privacy=cohort)
        stages.append(Stage(task=table, sites=roles.training, publish_as=None))
    if training.parent is None:
        require_model_name(encoder_name := f"{name}-encoder")
        pretraining = pretraining_task(
            training.encoder,
            training.atlas,
            seed=training.seed,
            epsilon=min(PRETRAINING_EPSILON, terms.epsilon / 2),
            delta=terms.delta,
            colluding_sites=terms.colluding_sites,
        )
        stages.append(Stage(task=pretraining, sites=roles.pretraining, publish_as=encoder_name))
    stages.append(Stage(task=training, sites=roles.training, publish_as=name))
    if roles.validation:
        evaluation = EvaluateTask(atlas=training.atlas, privacy=validation)
        stages.append(Stage(task=evaluation, sites=roles.validation, publish_as=name))
    return tuple(stages)
