"""What may be published, under which name, and how far a withdrawal reaches."""

from collections.abc import Callable

from fedbold_common.data.cohort import Atlas, Classes
from fedbold_common.errors import FedboldError
from fedbold_common.models.card import Card
from fedbold_common.models.class_names import differ
from fedbold_common.models.model_file import Model
from fedbold_common.protocol.registry_format import MODEL_SUFFIX, Catalogue, Listing
from fedbold_common.protocol.withdrawals import inherited, withdrawal_reaching
from fedbold_common.records import now
from fedbold_server.registry._metadata import Repository


def require_same_sort(
    name: str,
    listing: Listing,
    earlier: Model | None,
    kind: str,
    atlas: Atlas,
    classes: Classes | None,
) -> None:
    """Refuse, as a name's next version, a model of another kind, size or diagnosis."""
    before = earlier.card.classes if earlier else None
    if (listing.kind, listing.regions) != (kind, atlas.size):
        cause = f"of the kind {listing.kind!r}, with {listing.regions} regions"
    elif before and classes and differ(before, classes):
        cause = f"for {before.positive} against {before.negative}"
    else:
        return
    raise FedboldError(
        f"{name!r} is a model {cause}, so this cannot be its next version. Choose another "
        "--name, or add --replace to `coordinator publish`."
    )


def require_publishable(card: Card, allow_non_private: bool) -> None:
    if card.kind == "adapted":
        raise FedboldError(
            "This is an adapted model. It holds statistics of the target site's patients with no "
            "privacy guarantee, and is never published. Publish its source model."
        )
    if card.privacy is None and not (card.public_data or allow_non_private):
        raise FedboldError(
            "This model has no privacy guarantee: its weights can reveal who was in the study. "
            "Make it without --no-privacy or, for public or consented scans, add "
            "--allow-non-private."
        )


def listing_of(card: Card, sha256: str) -> Listing:
    return Listing(
        sha256=sha256,
        kind=card.kind,
        encoder=card.encoder,
        atlas=card.atlas.name,
        regions=card.atlas.size,
        epsilon=card.privacy.epsilon if card.privacy else None,
        published_at=now(),
    )


def refuse_withdrawn(catalogue: Catalogue, model: Model) -> None:
    if cause := withdrawal_reaching(catalogue.withdrawn, model):
        exact = model.sha256 in catalogue.withdrawn
        relation = "was withdrawn as" if exact else "is a copy of, or was made from, the withdrawn"
        raise FedboldError(
            f"This model {relation} {cause.name!r}, and sites refuse it for good, under any name. "
            "Train a new one."
        )


def cascade(current: Repository, load: Callable[[str, str], Model | None]) -> None:
    """Withdraw all that a withdrawal reaches, and unlist it. `load` takes a name and a hash."""
    catalogue, withdrawn = current.catalogue, current.catalogue.withdrawn
    live = {listing.sha256: name for name, listing in catalogue.models.items()}
    known = 0
    # A copy that is found only by its weights may have descendants of its own.
    while len(withdrawn) > known:
        known = len(withdrawn)
        for sha256, name in (catalogue.replaced | live).items():
            model = None if sha256 in withdrawn else load(name, sha256)
            if model and (cause := withdrawal_reaching(withdrawn, model)):
                withdrawn[sha256] = inherited(cause, name, model)
    for name, listing in list(catalogue.models.items()):
        if listing.sha256 in withdrawn:
            del catalogue.models[name], current.targets.targets[name + MODEL_SUFFIX]
