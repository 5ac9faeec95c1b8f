"""The model that a training starts from: whether it fits, what it has spent, and the default."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from fedbold_common.arrays import Arrays
from fedbold_common.data.atlases import require_same_atlas
from fedbold_common.data.cohort import Atlas, Cohort
from fedbold_common.encoders.interface import Encoder
from fedbold_common.encoders.lookup import encoder_of
from fedbold_common.encoders.networks import PRIVATE_NETWORKS, NetworkEncoder, leading_networks
from fedbold_common.errors import FedboldError
from fedbold_common.models.card import Card, EncoderName
from fedbold_common.models.model_file import Model
from fedbold_common.privacy.accounting import PrivacyTerms, fewest_colluders, mu_squared_of

NO_ENCODER = "none"
"""What `--from` takes to leave the registry's encoders alone."""
_MIN_LEFT = 0.5
"""Of the budget. An encoder that leaves less costs more than it gives."""


def require_starting_point(parent: Card, encoder: EncoderName, atlas: Atlas) -> None:
    if parent.kind != "encoder":
        raise FedboldError(
            f"`parent` names a {parent.kind} model. Give an encoder, which `pretrain` makes."
        )
    if parent.encoder != encoder:
        raise FedboldError(
            f"`parent` names a {parent.encoder} encoder, not a {encoder} one. Leave out `encoder`."
        )
    require_same_atlas(atlas, parent.atlas, "The training scans")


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
    mean = encoder.connectivity(cohort.subjects).mean(axis=0)
    learnt = encoder.with_networks(encoder.settings.networks or PRIVATE_NETWORKS)
    networks = leading_networks(mean, learnt.settings.networks)
    return learnt.for_full_training(learnt.weights_from(networks, mean, seed))


def training_budget(terms: PrivacyTerms, encoder: Card | None) -> tuple[float, PrivacyTerms]:
    """The mu squared that training may spend, and the terms that then hold for encoder and head.

    Nothing shows that two cohorts share no subject: a site can enrol again under other keys, and
    a person can be scanned at two. So an encoder always counts as having seen these subjects,
    unless it is public. One whose card is both public and noised counts as noised.
    """
    whole = mu_squared_of(terms)
    if encoder is None or (encoder.public_data and encoder.privacy is None):
        return whole, terms
    if encoder.privacy is None:
        raise FedboldError(
            "This encoder was made without noise from scans that are not public, so no epsilon "
            "would be true of a model that holds it. Start from an encoder that has an epsilon, "
            "or from none. If these scans are consented too, give `private=False`."
        )
    left = whole - mu_squared_of(encoder.privacy)
    if left < 0.01 * whole:
        raise FedboldError(
            f"The encoder has spent epsilon {encoder.privacy.epsilon:g}, which leaves nothing of "
            f"epsilon {terms.epsilon:g}. Raise `epsilon`, or leave out `parent`."
        )
    return left, terms.model_copy(
        update={"colluding_sites": fewest_colluders(terms, encoder.privacy)}
    )


def frozen_encoder(parent: Model, seed: int, device: str) -> tuple[Encoder, Arrays]:
    """The encoder and the weights that a private head is trained on.

    An encoder of release 0.1 has no networks, but may hold the mean that they come from.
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
        f"Starting from the registry's encoder {name} ({cost} this model's epsilon "
        f"{terms.epsilon:g}). --from {NO_ENCODER} would leave it out.",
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
