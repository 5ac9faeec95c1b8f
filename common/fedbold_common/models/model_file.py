"""A model is one safetensors file with its card in the metadata. Nothing is unpickled."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fedbold_common import files
from fedbold_common.arrays import Arrays, pack, unpack
from fedbold_common.errors import FedboldError
from fedbold_common.models.card import Ancestor, Card

MAX_MODEL_BYTES = 512 * 2**20
CARD_KEY = "fedbold"


@dataclass(frozen=True, eq=False)
class Model:
    """An encoder, a source model or an adapted one.

    Parameters
    ----------
    card : Card
        What the model is, who made it and what privacy it has.
    weights : dict of ndarray

    Examples
    --------
    >>> Model.load("asd.safetensors").card.kind  # doctest: +SKIP
    'source'
    """

    card: Card
    weights: Arrays

    def to_bytes(self) -> bytes:
        """The content of the model's file."""
        return self._content

    @cached_property
    def _content(self) -> bytes:
        return pack(self.weights, {CARD_KEY: self.card.model_dump_json()})

    @cached_property
    def sha256(self) -> str:
        """The hash of the model's file, by which a registry knows it."""
        return hashlib.sha256(self._content).hexdigest()

    @cached_property
    def weights_sha256(self) -> str:
        """The same for every copy, whatever its card says."""
        return hashlib.sha256(pack(self.weights)).hexdigest()

    @property
    def ancestry(self) -> tuple[Ancestor, ...]:
        """The `ancestors` of a model that is made from this one."""
        return ancestry_of(self.card, self.sha256, self.weights_sha256)

    def copy_with(self, **changes: object) -> "Model":
        """The same weights under a changed card, which names this model as an ancestor."""
        return Model(self.card.revised(ancestors=self.ancestry, **changes), self.weights)

    def save(self, path: Path | str) -> None:
        """Write the model's file, whole or not at all."""
        files.write_bytes(Path(path), self.to_bytes())

    @classmethod
    def load(cls, path: Path | str) -> "Model":
        """Read a model's file. No signature is checked."""
        path = Path(path)
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise FedboldError(f"{path} is over {MAX_MODEL_BYTES >> 20} MB, a model's limit.")
        return cls.from_bytes(path.read_bytes(), str(path))

    @classmethod
    def from_bytes(cls, content: bytes, origin: str) -> "Model":
        """Parse a model. `origin` names it in errors."""
        card, weights = _parse_card(content, origin), unpack(content, origin)
        if not all(np.isfinite(array).all() for array in weights.values()):
            raise FedboldError(f"{origin} holds weights that are not finite. Train it again.")
        model = cls(card, weights)
        # A file keeps its bytes and hash, even if this release would spell its card differently.
        vars(model)["_content"] = content
        return model


def ancestry_of(card: Card, sha256: str, weights_sha256: str) -> tuple[Ancestor, ...]:
    """Return a card's ancestors, and then the model itself."""
    hashes = {"sha256": sha256, "weights_sha256": weights_sha256}
    shared = {name: getattr(card, name) for name in Ancestor.model_fields.keys() - hashes.keys()}
    return (*card.ancestors, Ancestor.model_validate(hashes | shared))


def stored_card(content: bytes) -> dict[str, Any]:
    """The card's fields as the file spells them, before any migration."""
    # safetensors reads metadata only from a path, and verified bytes must not be read twice.
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    return json.loads(header["__metadata__"][CARD_KEY])


def _parse_card(content: bytes, origin: str) -> Card:
    try:
        fields = stored_card(content)
    except (ValueError, KeyError, TypeError) as error:
        raise FedboldError(
            f"{origin} is not a fedbold model. Give a file that `train` or `pretrain` wrote."
        ) from error
    return Card.from_fields(fields, f"The card of {origin}")
