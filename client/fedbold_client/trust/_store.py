"""The site's `trust` folder: its memory, the newest metadata seen, and its verified models."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from filelock import FileLock
from pydantic import AwareDatetime, ConfigDict, Field

from fedbold_common import files
from fedbold_common.models.model_file import Model
from fedbold_common.protocol.registry_format import MODEL_SUFFIX, Catalogue, Withdrawal, sha256_of
from fedbold_common.records import Document, Hex32

MEMORY_FILE = "registry.json"
_MODELS = "models"


class Memory(Document):
    """What a site remembers about its registry between commands."""

    model_config = ConfigDict(frozen=False)
    max_bytes: ClassVar[int] = 64 * 2**20

    format_version: int = 2
    location: str
    first_root: str
    ca_certificate: str | None = None
    checked_at: AwareDatetime | None = None
    catalogue: Catalogue = Field(default_factory=Catalogue)
    fetched: dict[str, Hex32] = Field(default_factory=dict)
    withdrawn: dict[Hex32, Withdrawal] = Field(default_factory=dict)
    """Only ever grows, whatever is pinned later."""

    @property
    def fingerprint(self) -> str:
        return sha256_of(self.first_root.encode())


@dataclass(frozen=True)
class Store:
    """`folder` takes what is written. For a read-only home it is a temporary copy of `original`."""

    memory: Memory
    folder: Path
    original: Path

    def model_path(self, sha256: str) -> Path:
        return self.folder / _MODELS / f"{sha256}{MODEL_SUFFIX}"

    def model(self, sha256: str, origin: str) -> Model | None:
        """The site's copy, if it still has its hash. Only then is it parsed."""
        content = self._content(sha256)
        return None if content is None else Model.from_bytes(content, origin)

    def holds(self, sha256: str) -> bool:
        return self._content(sha256) is not None

    def _content(self, sha256: str) -> bytes | None:
        written = self.model_path(sha256)
        for path in (written, self.original / _MODELS / written.name):
            if path.exists() and sha256_of(content := path.read_bytes()) == sha256:
                return content
        return None

    def learn(self, withdrawn: dict[str, Withdrawal]) -> None:
        self.memory.withdrawn |= withdrawn
        for sha256 in withdrawn:
            self.model_path(sha256).unlink(missing_ok=True)


def lock(folder: Path) -> FileLock:
    return FileLock(files.private_folder(folder) / "lock", mode=files.OWNER_ONLY)


@contextmanager
def open_store(folder: Path) -> Iterator[Store]:
    """The memory is saved even when the block ends in a refusal."""
    if not os.access(folder, os.W_OK):
        with tempfile.TemporaryDirectory(prefix="fedbold-") as temporary:
            # The copy of the metadata still catches a rollback.
            for path in folder.glob("*/*.json"):
                copy = Path(temporary) / path.relative_to(folder)
                shutil.copyfile(path, files.private_folder(copy.parent) / copy.name)
            yield Store(Memory.load(folder / MEMORY_FILE), Path(temporary), folder)
        return
    with lock(folder):
        store = Store(Memory.load(folder / MEMORY_FILE), folder, folder)
        try:
            yield store
        finally:
            store.memory.save(folder / MEMORY_FILE)
