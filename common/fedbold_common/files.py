"""Outputs that appear whole or not at all, and never replace earlier results unasked."""

import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fedbold_common.errors import FedboldError

OWNER_ONLY = 0o600
WORLD_READABLE = 0o644
_DRAFT = ".fedbold-draft-"


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Make a failed write name `path`. On a full disk it would name a draft, or nothing."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def write_bytes(path: Path, content: bytes, mode: int = OWNER_ONLY, replace: bool = True) -> None:
    """Write `path` atomically and durably. Without `replace`, an existing file is an error."""
    with naming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with _draft_beside(path) as draft:
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, OWNER_ONLY)
            with os.fdopen(descriptor, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.chmod(mode)
            if not replace:
                require_new_file(path)
            draft.replace(path)
        _sync_folder(path.parent)


@contextmanager
def _draft_beside(path: Path) -> Iterator[Path]:
    """Yield an unused hidden path, which is removed afterwards. Killed writers' drafts go first.

    A writer takes its lock before it makes its draft, and the system frees the lock of a process
    that dies. So a draft whose lock is free has no writer, on a shared disk too.
    """
    from filelock import FileLock  # It would slow `--help`.

    @contextmanager
    def holding(draft: Path) -> Iterator[Path]:
        lock = FileLock(f"{draft}.lock", timeout=0, mode=OWNER_ONLY)
        lock.acquire()
        try:
            yield draft
        finally:
            _remove(draft)
            lock.release()
            _remove(Path(lock.lock_file))

    for other in path.parent.glob(f".*{_DRAFT}{'[0-9a-f]' * 12}"):
        # A live writer's lock times out, and another user's cannot be opened.
        with suppress(OSError), holding(other):
            pass
    with holding(path.with_name(f".{path.name}{_DRAFT}{secrets.token_hex(6)}")) as draft:
        yield draft


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Yield an owner-only temporary folder. After a kill, the next writer in `parent` clears it."""
    with _draft_beside(Path(parent or tempfile.gettempdir(), "scratch")) as draft:
        draft.mkdir(mode=0o700)
        yield draft


def _sync_folder(folder: Path) -> None:
    """So that a power cut cannot keep a later file and lose this one, such as its debit."""
    # Windows and some network file systems cannot, and order their writes themselves.
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_json(path: Path, value: object, mode: int = OWNER_ONLY) -> None:
    write_bytes(path, (json.dumps(value, indent=2, allow_nan=False) + "\n").encode(), mode)


def private_folder(path: Path) -> Path:
    """Create `path` for its owner alone, unless it exists."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def require_new(path: Path) -> None:
    """Refuse an output path that holds something. Call it before any long work."""
    if path.is_file() or (path.is_dir() and any(path.iterdir())):
        raise FedboldError(f"{path} already exists. Choose another --out, or move it away.")


def require_new_file(path: Path) -> None:
    if path.exists():
        raise FedboldError(f"{path} already exists. Choose another --out, or move it away.")
    path.parent.mkdir(parents=True, exist_ok=True)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield an owner-only draft folder that becomes `path` if the block succeeds."""
    require_new(path)
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with scratch_folder(path.parent) as draft:
            yield draft
            draft.replace(path)
    except OSError as error:
        # A full disk may give no name, and the draft's would mean nothing to the user.
        if error.errno and (
            not error.filename or str(path.parent / f".scratch{_DRAFT}") in str(error.filename)
        ):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
