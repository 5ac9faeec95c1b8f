"""The site's append-only record of plans, approvals and everything that it sends.

One JSON entry a line. Each holds the hash of the line before it, so that an entry changed or
removed in the middle shows when the log is read.
"""

import getpass
import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import AwareDatetime

from fedbold_common import files
from fedbold_common.errors import FedboldError
from fedbold_common.records import Document, Hex32, now

Release = Literal["noised", "unnoised", "unnoised, with no debit"]
"""Version 1 made no debit for a release without noise."""

_START = "0" * 64
_TAIL_BYTES = 2**20


class Entry(Document):
    format_version: int = 3
    time: AwareDatetime
    what: str
    detail: str
    size: int | None
    sha256: Hex32 | None
    previous: Hex32
    release: Release | None = None
    """Set where the content was computed from the site's subjects."""
    by: str | None = None
    """The account that gave the command. Like `purpose`, it was not kept up to version 2."""
    purpose: str | None = None


@dataclass
class Reading:
    """`torn` lines were cut short by a crash or a full disk. A fault is an edit, or damage."""

    entries: list[Entry] = field(default_factory=list)
    torn: list[int] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    def releases(self, *kinds: Release) -> set[str | None]:
        """The hash of each release of these kinds. One that was sent again counts once."""
        return {entry.sha256 for entry in self.entries if entry.release in kinds}


class SiteLog:
    def __init__(self, path: Path) -> None:
        self.path = path

    def lock(self) -> FileLock:
        return FileLock(files.private_folder(self.path.parent) / "log.lock", mode=files.OWNER_ONLY)

    def record(
        self,
        what: str,
        detail: str = "",
        content: bytes | None = None,
        release: Release | None = None,
        purpose: str | None = None,
    ) -> None:
        """Add an entry. Of `content`, only the size and the hash are kept."""
        with files.naming(self.path), self.lock(), open(self.path, "a+b", opener=_private) as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
            tail = log.read()
            entry = Entry(
                time=now(),
                what=what,
                detail=detail,
                size=None if content is None else len(content),
                sha256=None if content is None else _digest(content),
                previous=_digest(_lines(tail)[-1]) if tail else _START,
                release=release,
                by=_account(),
                purpose=purpose,
            )
            # A torn line must not swallow this one.
            mend = b"\n" if tail and not tail.endswith(b"\n") else b""
            log.write(mend + entry.to_bytes() + b"\n")
            log.flush()
            os.fsync(log.fileno())

    def read(self) -> Reading:
        content = self.path.read_bytes() if self.path.exists() else b""
        lines = _lines(content) if content else []
        found, previous = Reading(), _START
        for number, line in enumerate(lines, 1):
            try:
                entry = Entry.from_bytes(line, f"Line {number} of {self.path}")
            except FedboldError as error:
                # An edit to a line in the middle breaks the next entry's hash, which shows below.
                whole = line.endswith(b"}") or (number == len(lines) and content.endswith(b"\n"))
                if whole:
                    found.faults.append(str(error))
                else:
                    found.torn.append(number)
            else:
                if entry.previous != previous:
                    found.faults.append(f"{self.path} was changed at or just before line {number}.")
                found.entries.append(entry)
            previous = _digest(line)
        found.entries = _with_releases_marked(found.entries)
        return found


def _with_releases_marked(entries: list[Entry]) -> list[Entry]:
    """Version 1 said only in words which entries were releases, and which had noise."""
    unnoised_plans = tuple(
        entry.detail.partition(":")[0]
        for entry in entries
        if entry.what == "plan approved" and entry.detail.endswith("no noise")
    )

    def marked(entry: Entry) -> Entry:
        if entry.release or entry.what not in (
            "model written",
            "masked update sent",
            "bundle shared",
        ):
            return entry
        unnoised = (
            entry.what == "bundle shared"
            or entry.detail.endswith("no privacy guarantee")
            or entry.detail.startswith(unnoised_plans)
        )
        return entry.model_copy(
            update={"release": "unnoised, with no debit" if unnoised else "noised"}
        )

    return [marked(entry) for entry in entries]


def _account() -> str:
    """Name whoever is running this, or who used `sudo` to act as the site's account."""
    try:
        own = getpass.getuser()
    except (KeyError, OSError):  # As in a container.
        own = f"number {os.getuid()}"
    person = os.environ.get("SUDO_USER", own)
    return f"The account {person}" + ("" if person == own else f", as {own}")


def _lines(content: bytes) -> list[bytes]:
    return content.removesuffix(b"\n").split(b"\n")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, files.OWNER_ONLY)
