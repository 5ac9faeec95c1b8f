"""Whether a withdrawal reaches a model. The coordinator and the sites apply the same rule.

It reaches the model itself, every model with the same weights, and every model made from those.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic_core import to_json

from fedbold_common.arrays import pack
from fedbold_common.models.model_file import CARD_KEY, Model, stored_card
from fedbold_common.privacy.accounting import epsilon_of, mu_squared_of
from fedbold_common.protocol.registry_format import Withdrawal, sha256_of


def withdrawal_of_any(
    withdrawn: Mapping[str, Withdrawal], hashes: Iterable[str]
) -> Withdrawal | None:
    return next((withdrawn[sha256] for sha256 in hashes if sha256 in withdrawn), None)


def withdrawal_reaching(withdrawn: Mapping[str, Withdrawal], model: Model) -> Withdrawal | None:
    if not withdrawn:
        return None
    if found := withdrawal_of_any(withdrawn, [model.sha256, *sorted(model.card.lineage)]):
        return found
    # An ancestor may be a file of which the registry only ever had a copy.
    weights = {each.weights_sha256 for each in model.ancestry} - {None}
    if found := next((each for each in withdrawn.values() if each.weights in weights), None):
        return found
    if any(each.weights is None for each in withdrawn.values()):
        return withdrawal_of_any(withdrawn, _originals_of_validated_copy(model))
    return None


def inherited(cause: Withdrawal, name: str, model: Model) -> Withdrawal:
    """The withdrawal of `model`, published as `name`, which `cause` has reached."""
    origin = cause.origin or cause.name
    weights = model.weights_sha256
    return cause.model_copy(update={"name": name, "weights": weights, "origin": origin})


def _originals_of_validated_copy(model: Model) -> Iterator[str]:
    """Hashes that the model had before a version 1 card got its validation.

    Version 1 recorded neither a copy's original nor a withdrawn model's weights, and deleted the
    withdrawn file. That leaves rebuilding the original from the copy.
    """
    card = model.card
    if card.validation is None:
        return
    fields = stored_card(model.to_bytes())
    if fields["format_version"] != 1:
        return
    candidates: list[Any] = [fields["privacy"]]
    if card.privacy and card.validation.privacy and not card.validation.independent:
        # Validation added its own epsilon to the card's, and lowered the colluding sites.
        own = mu_squared_of(card.privacy) - mu_squared_of(card.validation.privacy)
        epsilon = round(epsilon_of(own, card.privacy.delta), 4)
        candidates = [
            fields["privacy"] | {"epsilon": epsilon, "colluding_sites": colluding}
            for colluding in (None, *range(len(card.sites)))
        ]
    for privacy in candidates:
        original = fields | {"privacy": privacy, "validation": None}
        yield sha256_of(pack(model.weights, {CARD_KEY: to_json(original).decode()}))
