"""The only two messages of a run. Each is a JSON header and a body of named arrays."""

import hashlib
import json
from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from fedbold_common.models.card import Description
from fedbold_common.protocol.errors import Refusal
from fedbold_common.protocol.peer import SiteName
from fedbold_common.protocol.plan import Plan
from fedbold_common.records import Document, Hex32, Record, canonical_json

MESSAGE_TYPE = "train"
RECORD = "fedbold"
"""The Flower record that holds `header` and `body`."""


class Request(Document):
    """Asks for one round of a turn, from the state in the body.

    With no round, it only offers the plan, from that turn on. `parent` is the hash of the
    model that it starts from, and `cohort_tags` are from the sites' `Readiness`.
    """

    plan: Plan
    turn: int = Field(default=0, ge=0)
    round_index: int | None = Field(default=None, ge=0)
    parent: Hex32 | None = None
    cohort_tags: dict[SiteName, Hex32] = Field(default_factory=dict)

    @property
    def title(self) -> str:
        """What a log calls it."""
        turns, about = self.plan.turns, f"plan {self.plan.short_hash}"
        if self.round_index is None:
            return about
        if len(self.plan.stages) > 1 and self.turn < len(turns):
            about += f", {turns[self.turn].task.kind}"
        return f"{about}, round {self.round_index + 1}"

    def to_bytes(self) -> bytes:
        """The plan keeps the spelling that its hash stands for."""
        fields = self.model_dump(mode="json", exclude={"plan"})
        return canonical_json(fields | {"plan": json.loads(self.plan.to_bytes())})

    def digest(self, body: bytes) -> bytes:
        """Return the hash that masks are drawn from. It covers all that a reply depends on.

        A site keeps its replies under the plan's own hash, so two spellings of one plan must not
        share a digest.
        """
        return hashlib.sha256(hashlib.sha256(self.to_bytes()).digest() + body).digest()


class Readiness(Record):
    """A site's answer to the offer of a plan.

    `cohort_tag` is a keyed hash of the plan and the site's scans and labels. It goes into every
    request, so other data gets other masks even if the site has forgotten an earlier reply.
    """

    cohort_tag: Hex32
    stated: Description | None = None
    """What the operator gave for the card, if the site trains."""


class Reply(Document):
    """A refusal with no body, or a signature over the request and the body."""

    refusal: Refusal | None = None
    signature: Annotated[str, Field(pattern=r"^[0-9a-f]{128}$")] | None = None


def signed_content(request_digest: bytes, body: bytes) -> bytes:
    return b"fedbold reply\0" + request_digest + hashlib.sha256(body).digest()


def parts(records: Mapping[str, Mapping[str, object]]) -> tuple[bytes, bytes]:
    """The header and body among a Flower message's records. Anything else reads as empty."""
    record = records.get(RECORD, {})
    header, body = record.get("header"), record.get("body")
    return (header, body) if isinstance(header, bytes) and isinstance(body, bytes) else (b"", b"")
