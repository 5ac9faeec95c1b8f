"""Reading and writing the registry's TUF metadata.

Every file but the timestamp has its version in its name and is written before anything points to
it. Replacing `timestamp.json` is therefore the one step that changes what sites see.
"""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from securesystemslib.signer import Signer
from tuf.api.exceptions import RepositoryError
from tuf.api.metadata import Metadata, MetaFile, Root, Snapshot, Targets, Timestamp
from tuf.api.serialization.json import JSONSerializer

from fedbold_common import files
from fedbold_common.protocol.registry_format import (
    CATALOGUE_FIELD,
    FIRST_ROOT,
    TIMESTAMP,
    Catalogue,
    Role,
    read_signed,
    sha256_of,
    signed_by,
)
from fedbold_common.records import now

# The timestamp sets how long a registry lasts. These outlive it, so that their keys can rest.
ROOT_LIFETIME = timedelta(days=3650)
TARGETS_LIFETIME = timedelta(days=365)


@dataclass
class Repository:
    """A registry folder's current metadata. Each `write_` method signs the next version."""

    folder: Path
    root: Root
    timestamp: Timestamp | None
    targets: Targets
    catalogue: Catalogue

    @classmethod
    def read(cls, folder: Path, fingerprint: str) -> "Repository":
        """Verify what is there: the folder is public, and nobody else's change may get signed."""
        content = (folder / FIRST_ROOT).read_bytes()
        if sha256_of(content) != fingerprint:
            raise RepositoryError("its first root is not the one made here")
        root = Metadata[Root].from_bytes(content).signed
        while (path := folder / f"metadata/{root.version + 1}.root.json").exists():
            successor = signed_by(root, Root, path.read_bytes())
            if successor.version != root.version + 1:
                raise RepositoryError(f"{path.name} holds another version")
            root = successor
        timestamp, targets = read_signed(root, lambda name: (folder / name).read_bytes())
        return cls(folder, root, timestamp, targets, Catalogue.of(targets))

    def skip_versions(self) -> None:
        """Pass every version that was signed after a backup, by counting on from the clock."""
        milliseconds = time.time_ns() // 10**6
        for role in filter(None, (self.targets, self.timestamp)):
            role.version = max(role.version, milliseconds)

    def write_root(self, keys: Sequence[Signer]) -> None:
        self.root.expires = now() + ROOT_LIFETIME
        self._write(self.root, keys)

    def write_catalogue(
        self, targets_keys: Sequence[Signer], online_keys: Sequence[Signer], lifetime: timedelta
    ) -> None:
        self.targets.version += self.timestamp is not None
        self.targets.expires = now() + max(lifetime, TARGETS_LIFETIME)
        self.targets.unrecognized_fields[CATALOGUE_FIELD] = _canonical(self.catalogue)
        listed = {"targets.json": self._write(self.targets, targets_keys)}
        snapshot = Snapshot(self.targets.version, expires=self.targets.expires, meta=listed)
        self.write_timestamp(online_keys, lifetime, self._write(snapshot, online_keys))

    def write_timestamp(
        self, keys: Sequence[Signer], lifetime: timedelta, snapshot: MetaFile | None = None
    ) -> None:
        last = self.timestamp
        self.timestamp = Timestamp(
            version=last.version + 1 if last else 1,
            expires=now() + lifetime,
            snapshot_meta=snapshot or (last.snapshot_meta if last else None),
        )
        self._write(self.timestamp, keys)

    def _write(self, role: Role, keys: Sequence[Signer]) -> MetaFile:
        metadata = Metadata(role)
        for key in keys:
            metadata.sign(key, append=True)
        # Compact, so that no byte is mere layout.
        content = metadata.to_bytes(JSONSerializer(compact=True))
        versioned = f"metadata/{role.version}.{role.type}.json"
        name = TIMESTAMP if isinstance(role, Timestamp) else versioned
        files.write_bytes(self.folder / name, content, files.WORLD_READABLE)
        return MetaFile.from_data(role.version, content, ["sha256"])


def _canonical(catalogue: Catalogue) -> object:
    """TUF's canonical JSON has no floats, so they travel as text."""
    return json.loads(catalogue.model_dump_json(), parse_float=str)
