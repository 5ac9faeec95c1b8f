"""What the coordinator writes into a registry and a site reads from it.

A registry is a TUF repository with consistent snapshots:

    metadata/N.root.json  N.targets.json  N.snapshot.json  timestamp.json
    targets/SHA256.NAME.safetensors
    stages/SHA256.safetensors

The targets role signs a `Catalogue` beside its list of files. `stages` is not signed: it holds what
the stages of an unfinished run hand on to each other.
"""

import hashlib
import re
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from pydantic import AwareDatetime, Field
from tuf.api.exceptions import RepositoryError
from tuf.api.metadata import Metadata, Root, Snapshot, Targets, Timestamp

from fedbold_common.errors import FedboldError
from fedbold_common.records import Document, Hex32, Record

CATALOGUE_FIELD = "fedbold"
MODEL_SUFFIX = ".safetensors"
FIRST_ROOT = "metadata/1.root.json"
TIMESTAMP = "metadata/timestamp.json"
# At most 63 characters, so that no name looks like a hash.
_NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$"

Name = Annotated[str, Field(pattern=_NAME)]
Role = TypeVar("Role", Root, Timestamp, Snapshot, Targets)
HISTORY_HEADER = ("Version", "Published", "SHA-256", "Standing")


class Listing(Record):
    """Enough about a published model to choose it without fetching it."""

    sha256: Hex32
    kind: str
    encoder: str
    atlas: str | None
    regions: int
    epsilon: float | None
    published_at: AwareDatetime


class Withdrawal(Record):
    name: Name
    withdrawn_at: AwareDatetime
    reason: str = ""
    weights: Hex32 | None = None
    """The hash of its weights alone, which its copies share. Version 1 did not record it."""
    origin: Name | None = None
    """The withdrawn model that it is a copy of or was made from, if that is why it went."""


class Version(Record):
    sha256: Hex32
    published_at: AwareDatetime | None = None
    held: str | None = None
    """Why it has never been current, if so."""


class Catalogue(Document):
    """Current models and every version by name, oldest first, and withdrawn models by hash."""

    format_version: int = 3
    models: dict[Name, Listing] = Field(default_factory=dict)
    history: dict[Name, tuple[Version, ...]] = Field(default_factory=dict)
    withdrawn: dict[Hex32, Withdrawal] = Field(default_factory=dict)

    @classmethod
    def migrate(cls, fields: dict[str, Any], version: int) -> dict[str, Any]:
        """Version 1 kept neither the order nor the dates of the models that were replaced."""
        if version > 1:
            return fields
        history: dict[str, list[Version]] = {}
        for sha256, name in dict(fields.pop("replaced", ())).items():
            history.setdefault(name, []).append(Version(sha256=sha256))
        for name, stored in dict(fields.get("models", ())).items():
            listing = Listing.model_validate(stored)
            current = Version(sha256=listing.sha256, published_at=listing.published_at)
            history.setdefault(name, []).append(current)
        return fields | {"history": history}

    @property
    def replaced(self) -> dict[str, str]:
        """The names, by hash, of the versions that are neither current nor withdrawn."""
        current = {(name, listing.sha256) for name, listing in self.models.items()}
        return {
            each.sha256: name
            for name, versions in self.history.items()
            for each in versions
            if (name, each.sha256) not in current and each.sha256 not in self.withdrawn
        }

    def version_number(self, name: str, sha256: str) -> int | None:
        """Counted from 1. A model that was published twice has its later number."""
        numbers = {each.sha256: n for n, each in enumerate(self.history.get(name, ()), 1)}
        return numbers.get(sha256)

    def current_number(self, name: str) -> int | None:
        listing = self.models.get(name)
        return self.version_number(name, listing.sha256) if listing else None

    def held(self, name: str, sha256: str) -> str | None:
        """Return why this version was held back, unless it has been current."""
        number = self.version_number(name, sha256)
        return self.history[name][number - 1].held if number else None

    def none_current(self, name: str) -> str | None:
        """For a name with no current version, point to the last one that was held back."""
        for number, each in reversed(list(enumerate(self.history.get(name, ()), 1))):
            if each.held and each.sha256 not in self.withdrawn:
                return f"{name!r} has no current version: {name}@{number} is held back. {each.held}"
        return None

    def numbered(self, name: str, number: int) -> str:
        """Return the hash of `name@number`, which may have been withdrawn."""
        versions = self.history.get(name, ())
        if not 0 < number <= len(versions):
            known = f"Its last is {name}@{len(versions)}" if versions else "No model has that name"
            raise FedboldError(f"The registry has no {name}@{number}. {known}.")
        return versions[number - 1].sha256

    def history_rows(self, name: str) -> list[tuple[str, str, str, str]]:
        """The number, date, hash and standing of each version."""
        versions, current = self.history.get(name, ()), self.current_number(name)

        def standing(number: int, sha256: str) -> str:
            if sha256 in self.withdrawn:
                return "withdrawn"
            if number == current:
                return "current"
            return "held back" if versions[number - 1].held else "replaced"

        return [
            (
                str(number),
                f"{each.published_at:%Y-%m-%d}" if each.published_at else "not recorded",
                each.sha256,
                standing(number, each.sha256),
            )
            for number, each in enumerate(versions, 1)
        ]

    @classmethod
    def of(cls, targets: Targets) -> "Catalogue":
        return cls.from_fields(targets.unrecognized_fields.get(CATALOGUE_FIELD), "The registry")


def split_version(text: str) -> tuple[str, int | None]:
    """Split `asd@3` into its name and number. A name alone stands for the current version."""
    match = re.fullmatch(r"(.+)@([0-9]{1,9})", text)
    return (match[1], int(match[2])) if match else (text, None)


def is_model_name(text: str) -> bool:
    """Whether it names a model in a registry, with or without a version."""
    name = split_version(text)[0]
    return bool(re.fullmatch(_NAME, name)) and not name.lower().endswith(MODEL_SUFFIX)


def require_model_name(name: str) -> None:
    """Require a name to publish under, which has no version."""
    if "@" in name or not is_model_name(name):
        raise FedboldError(
            f"{name!r} cannot name a model in a registry. Use up to 63 letters, digits, dots, "
            f"hyphens and underscores, starting with a letter or digit, with no {MODEL_SUFFIX}."
        )


def stage_file(sha256: str) -> str:
    return f"stages/{sha256}{MODEL_SUFFIX}"


def sha256_of(content: bytes) -> str:
    """A model's hash, or, of the first root, the registry's fingerprint."""
    return hashlib.sha256(content).hexdigest()


def signed_by(root: Root, role: type[Role], content: bytes) -> Role:
    """Parse metadata, which must be signed by the key that `root` gives to `role`."""
    metadata = Metadata[Role].from_bytes(content)
    if not isinstance(metadata.signed, role):
        raise RepositoryError(f"Expected {role.type} metadata, got {metadata.signed.type}")
    root.verify_delegate(role.type, metadata.signed_bytes, metadata.signatures)
    return metadata.signed


def read_signed(root: Root, read: Callable[[str], bytes]) -> tuple[Timestamp, Targets]:
    """Check signatures and hashes from the timestamp to the targets, but not dates or rollback."""
    timestamp = signed_by(root, Timestamp, read(TIMESTAMP))
    content = read(f"metadata/{timestamp.snapshot_meta.version}.snapshot.json")
    timestamp.snapshot_meta.verify_length_and_hashes(content)
    expected = signed_by(root, Snapshot, content).meta["targets.json"]
    content = read(f"metadata/{expected.version}.targets.json")
    expected.verify_length_and_hashes(content)
    return timestamp, signed_by(root, Targets, content)
