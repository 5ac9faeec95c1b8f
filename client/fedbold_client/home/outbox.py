"""Models and bundles, which leave by hand: each is debited once, written whole, then logged."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fedbold_client.home.ledger import Ledger
from fedbold_client.home.log import Release, SiteLog
from fedbold_common import files
from fedbold_common.errors import FedboldError


@dataclass(frozen=True)
class Draft:
    """`mu_squared` is its privacy cost, which is infinite without noise."""

    content: bytes
    description: str
    mu_squared: float


class Outbox:
    """Holds a file from its debit until it has been written and logged."""

    def __init__(self, folder: Path, ledger: Ledger, log: SiteLog) -> None:
        self._folder = folder
        self._ledger = ledger
        self._log = log

    def waiting(self) -> list[bytes]:
        """The files that were paid for by a command that then stopped."""
        paid = map(self._ledger.paid_for, self._folder.glob("[!.]*"))
        return [each[0] for each in paid if each]

    def require_free(self, out: Path) -> None:
        """Refuse an existing `out`, unless a stopped command wrote it and has yet to log it."""
        if not any(_holds(out, content) for content in self.waiting()):
            files.require_new_file(out)

    def deliver(
        self, out: Path, key: str, make: Callable[[], Draft], event: str, purpose: str
    ) -> bytes:
        """Write to `out` what `make` computes, or what an earlier try with this `key` paid for.

        `key` is a hash of everything that the file depends on, and `event` the log's word for it.
        """
        self.require_free(out)
        kept = self._folder / key
        # Computed outside the lock, which a running `serve` needs too.
        draft = None if self._ledger.paid_for(kept) else make()
        with self._ledger.lock():
            paid = self._ledger.paid_for(kept)
            if is_first_try := paid is None:
                files.require_new_file(out)
                draft = draft or make()
                files.private_folder(self._folder)
                self._ledger.pay(kept, draft.content, draft.description, draft.mu_squared)
                paid = self._ledger.paid_for(kept)
            assert paid is not None
            content, debit = paid
            try:
                if not _holds(out, content):
                    files.write_bytes(out, content, replace=False)
            except (OSError, FedboldError):
                if is_first_try and not _holds(out, content):
                    self._ledger.undo_last()
                    kept.unlink()
                raise
            release: Release = "unnoised" if debit.mu_squared is None else "noised"
            self._log.record(event, debit.what, content, release, purpose)
            kept.unlink()
        return content


def _holds(path: Path, content: bytes) -> bool:
    try:
        return path.stat().st_size == len(content) and path.read_bytes() == content
    except OSError:
        return False
