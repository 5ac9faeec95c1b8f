"""The card of every model that a site has seen in its registry. It outlives a withdrawal."""

from pathlib import Path

from fedbold_client.trust._store import Store
from fedbold_client.trust._verifier import Verifier
from fedbold_common import files
from fedbold_common.errors import FedboldError
from fedbold_common.models.card import Card
from fedbold_common.models.model_file import Model
from fedbold_common.protocol.registry_format import Name
from fedbold_common.records import Document, Hex32

_CARDS = "cards"


class SignedCard(Document):
    name: Name
    sha256: Hex32
    weights_sha256: Hex32
    card: Card


def collect_cards(store: Store, verifier: Verifier) -> list[str]:
    """Keep the cards of the versions that are new here. Returns the names that cannot be read."""
    catalogue, unread = store.memory.catalogue, []
    current = {listing.sha256: name for name, listing in catalogue.models.items()}
    for sha256, name in (catalogue.replaced | current).items():
        path = store.folder / _CARDS / f"{sha256}.json"
        if path.exists():
            continue
        try:
            model = Model.from_bytes(verifier.version(name, sha256), name)
        except FedboldError:
            unread.append(name)
            continue
        card = SignedCard(
            name=name, sha256=sha256, weights_sha256=model.weights_sha256, card=model.card
        )
        files.private_folder(path.parent)
        card.save(path)
    return unread


def known_cards(folder: Path) -> list[SignedCard]:
    return [SignedCard.load(path) for path in sorted((folder / _CARDS).glob("*.json"))]
