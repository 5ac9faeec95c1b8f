"""The model that a training starts from: whether it fits, what it has spent, and the default."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from fedbold_common.arrays import Arrays
from fedbold_common.data.atlases import require_same_atlas
from fedbold_common.data.cohort import Atlas, Classes, Cohort
from fedbold_common.encoders.interface import Encoder
from fedbold_common.encoders.lookup import encoder_of
from fedbold_common.encoders.networks import PRIVATE_NETWORKS, NetworkEncoder, leading_networks
from fedbold_common.errors import FedboldError
from fedbold_common.models.card import Card, EncoderName
from fedbold_common.models.class_names import differ
from fedbold_common.models.model_file import Model
from fedbold_common.privacy.accounting import (
    PrivacyTerms,
    combined,
    fewest_colluders,
    mu_squared_of,
    privacy_terms,
)

PRETRAINING_EPSILON = 1.0
NO_ENCODER = "none"
"""What `--from` takes to leave the registry's encoders alone."""
_MIN_LEFT = 0.5
"""Of the budget. An encoder that leaves less costs more than it gives."""


def require_starting_point(
    parent: Card, encoder: EncoderName, atlas: Atlas, classes: Classes | None
) -> None:
    if parent.kind == "adapted":
        raise FedboldError(
            "`parent` names an adapted model, which holds its site's subjects. Give the source "
            "model that it was adapted from."
        )
    if parent.encoder != encoder:
        raise FedboldError(
            f"`parent` has the {parent.encoder} encoder, not the {encoder} one. Leave out "
            "`encoder`."
        )
    require_same_atlas(atlas, parent.atlas, "The training scans")
    if classes and parent.classes and differ(classes, theirs := parent.classes):
        raise FedboldError(
            f"`parent` is a model of {theirs.positive!r} against {theirs.negative!r}, and this "
            f"training has {classes.positive!r} against {classes.negative!r}. If those are the "
            "same classes, give them the parent's words, with the same one as `positive`. If not, "
            "leave out `parent`."
        )


def require_public(parent: Model | None) -> None:
    """Refuse to call a model public if it would hold what was learnt from other scans."""
    if parent and not (parent.card.public_data and parent.card.privacy is None):
        raise FedboldError(
            "`parent` was made from scans that are not public, so a model that holds it cannot be "
            "public. Leave out `parent` or `public=True`."
        )


def public_start(encoder: Encoder, cohort: Cohort, seed: int) -> tuple[Encoder, Arrays]:
    """Return what a public model is fitted from: networks, which later private steps read."""
    if not (isinstance(encoder, NetworkEncoder) and encoder.learns_networks()):
        return encoder, encoder.initial_weights(seed)
    chosen = {"networks", *encoder.settings.model_fields_set}
    usual = {name: each for name, each in encoder.unnoised_settings.items() if name not in chosen}
    encoder = encoder.revised(**usual)
    mean = encoder.connectivity(cohort.subjects).mean(axis=0)
    learnt = encoder.with_networks(encoder.settings.networks or PRIVATE_NETWORKS)
    networks = leading_networks(mean, learnt.settings.networks)
    return learnt.for_full_training(learnt.weights_from(networks, mean, seed))


def model_terms(
    epsilon: float | None,
    usual_epsilon: float,
    delta: float,
    colluding_sites: int | None,
    parent: Card | None,
) -> PrivacyTerms:
    """Return the terms of a new model, with its parent counted in.

    A given `epsilon` is the whole. With none, the training gets its usual budget on top of what the
    parent spent. Only the usual pretraining is part of that budget already.
    """
    terms = privacy_terms(usual_epsilon if epsilon is None else epsilon, delta, colluding_sites)
    if epsilon is not None or parent is None or parent.privacy is None:
        return terms
    if parent.kind == "encoder" and parent.privacy.epsilon <= PRETRAINING_EPSILON:
        return terms
    return terms.model_copy(update={"epsilon": combined(terms, parent.privacy).epsilon})


def training_budget(terms: PrivacyTerms, parent: Card | None) -> tuple[float, PrivacyTerms]:
    """Return the mu squared that training may spend, and the terms that then hold for the model.

    Nothing shows that two cohorts share no subject: a site can enrol again under other keys, and
    a person can be scanned at two. So a parent always counts as having seen these subjects,
    unless it is public. One whose card is both public and noised counts as noised.
    """
    whole = mu_squared_of(terms)
    if parent is None or (parent.public_data and parent.privacy is None):
        return whole, terms
    noun = "encoder" if parent.kind == "encoder" else "model"
    if parent.privacy is None:
        raise FedboldError(
            f"This {noun} was made without noise from scans that are not public, so no epsilon "
            "would be true of a model that holds it. Start from one that has an epsilon or is "
            "public, or from none. If these scans are consented too, give `private=False`."
        )
    left = whole - mu_squared_of(parent.privacy)
    if left < 0.01 * min(whole, 1):
        raise FedboldError(
            f"The {noun} has spent epsilon {parent.privacy.epsilon:.3g}, which leaves nothing of "
            f"epsilon {terms.epsilon:g}. Leave out `epsilon`, which counts the parent in, or raise "
            f"it: {combined(terms, parent.privacy).epsilon:.3g} would give this training "
            f"{terms.epsilon:g} of its own."
        )
    return left, terms.model_copy(
        update={"colluding_sites": fewest_colluders(terms, parent.privacy)}
    )


def frozen_encoder(parent: Model, seed: int, device: str) -> tuple[Encoder, Arrays]:
    """Return the encoder and the weights that a private head is trained on.

    A head over edges, or an encoder of release 0.1, has no networks. It may hold the mean that they
    come from.
    """
    encoder = encoder_of(parent.card, device)
    encoder.require_weights(parent)
    if isinstance(encoder, NetworkEncoder) and not encoder.settings.networks:
        mean = encoder.mean_connectivity(parent.weights)
        if mean is not None and mean.any():
            encoder = encoder.with_networks()
            networks = leading_networks(mean, encoder.settings.networks)
            return encoder, encoder.weights_from(networks, mean, seed)
    return encoder, parent.weights


@dataclass(frozen=True)
class StartingPoint:
    """`name` and `model` are unset where no encoder fits. `message` is for the operator."""

    name: str | None
    model: Model | None
    message: str


def choose_encoder(
    sizes: Mapping[str, int],
    fetch: Callable[[str], Model],
    atlas: Atlas | None,
    terms: PrivacyTerms,
    advice: str,
) -> StartingPoint:
    """The one encoder that fits, among those of the wanted kind, whose `sizes` are in regions.

    With no `atlas`, any will do. If several fit, the operator has to choose: the budget that a
    wrong guess spent could not be had back. `advice` ends the message if none does.
    """
    fitting, passed_over = {}, []
    for name, regions in sorted(sizes.items()):
        if atlas and regions != atlas.size:
            passed_over.append(f"{name} has another atlas")
        elif reason := _misfit(model := fetch(name), atlas, terms):
            passed_over.append(f"{name} {reason}")
        else:
            fitting[name] = model
    if len(fitting) > 1:
        raise FedboldError(
            f"Several encoders in the registry fit: {', '.join(fitting)}. Name one with `parent`, "
            "or give `seek_encoder=False`."
        )
    if not fitting:
        reasons = f" ({'; '.join(passed_over)})" if passed_over else ""
        return StartingPoint(None, None, f"No pretrained encoder fits{reasons}. {advice}".strip())
    [(name, model)] = fitting.items()
    spent = model.card.privacy
    cost = f"epsilon {spent.epsilon:g}, which counts toward" if spent else "public, so none of"
    return StartingPoint(
        name,
        model,
        f"Starting from the registry's encoder {name} ({cost} this model's epsilon). "
        f"--from {NO_ENCODER} would leave it out.",
    )


def _misfit(model: Model, atlas: Atlas | None, terms: PrivacyTerms) -> str | None:
    try:
        require_same_atlas(atlas or model.card.atlas, model.card.atlas, "The scans")
    except FedboldError:
        return "has another atlas"
    if model.card.privacy is None and not model.card.public_data:
        return "has no epsilon and is not public"
    if model.card.privacy and mu_squared_of(model.card.privacy) > _MIN_LEFT * mu_squared_of(terms):
        return f"leaves too little of epsilon {terms.epsilon:g}"
    encoder = encoder_of(model.card, "cpu")
    if isinstance(encoder, NetworkEncoder) and not encoder.settings.networks:
        return "has no networks" if encoder.mean_connectivity(model.weights) is None else None
    return None
