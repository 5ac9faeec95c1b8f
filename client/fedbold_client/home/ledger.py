"""The privacy budget that this site has spent, with one debit for each release.

A release is first kept in the home, and then debited with its hash. Only then may it leave. So a
crash before the debit has released nothing, and a retry after it finds the very bytes paid for.

The ledger holds no ids, so it assumes the worst: that one subject was in every release.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from fedbold_client.home.ledger_format import Debit, LedgerFile
from fedbold_client.home.log import SiteLog
from fedbold_client.home.policy import PolicyFile
from fedbold_client.home.published import PublishedRelease, published_releases, undebited
from fedbold_client.identity import KeyStore
from fedbold_client.trust import TrustedRegistry
from fedbold_common import files
from fedbold_common.errors import FedboldError
from fedbold_common.privacy.accounting import (
    DEFAULT_DELTA,
    epsilon_of,
    mu_squared_of,
    privacy_terms,
)
from fedbold_common.records import now

_MAX_NOTE_LENGTH = 200


class BudgetError(FedboldError):
    """The site may not make this release."""


@dataclass(frozen=True)
class RegistryCheck:
    """The published releases that a ledger lacks. `notice` says why there may be more."""

    missing: list[PublishedRelease]
    notice: str | None

    @property
    def fault(self) -> str | None:
        if not self.missing:
            return None
        return (
            "Signed cards name this site in releases that its ledger lacks: "
            f"{'; '.join(map(str, self.missing))}. This home may be an old backup, or a new one. "
            "It releases nothing until `site-client reconcile` has entered them."
        )


class Ledger:
    def __init__(
        self,
        path: Path,
        log: SiteLog,
        policy: PolicyFile,
        keys: KeyStore,
        registry: TrustedRegistry,
    ) -> None:
        self.path = path
        self._log = log
        self._policy = policy
        self._keys = keys
        self._registry = registry
        self._has_read_registry = False
        self._lock = FileLock(path.with_suffix(".lock"), mode=files.OWNER_ONLY)

    def lock(self) -> FileLock:
        """Hold it to make several steps one. It can be taken again by its holder."""
        files.private_folder(self.path.parent)
        return self._lock

    def debits(self) -> tuple[Debit, ...]:
        return LedgerFile.load(self.path).debits if self.path.exists() else ()

    def is_new(self) -> bool:
        """Whether this home has never released anything."""
        return not self.path.exists() and not any(e.release for e in self._log.read().entries)

    def new_ledger_notice(self) -> str:
        return (
            f"This starts a new ledger, with nothing spent, in {self.path.parent}. If these "
            "subjects were in a release from another home, give that one as --home."
        )

    def noised_epsilon(self, further: float = 0.0) -> float:
        """Of the releases with noise, and a `further` mu squared, at the default delta."""
        spent = sum(debit.mu_squared or 0 for debit in self.debits())
        return epsilon_of(spent + further, DEFAULT_DELTA)

    def unnoised_releases(self) -> int:
        undebited = self._log.read().releases("unnoised, with no debit")
        return len(undebited) + sum(debit.mu_squared is None for debit in self.debits())

    def statement(self) -> str:
        """What has been spent, in words."""
        if damage := self.damage():
            return f"unknown. {damage}"
        noised = f"epsilon {self.noised_epsilon():.2f} of {self._policy.load().epsilon_cap:g}"
        if count := self.unnoised_releases():
            releases = "1 release" if count == 1 else f"{count} releases"
            return f"UNBOUNDED, by {releases} without noise. Those with noise come to {noised}"
        return noised

    def damage(self) -> str | None:
        """Why the ledger cannot be believed: it lacks a release that the log or a card shows.

        It asks no registry. `check_registry` brings the cards up to date.
        """
        return self._behind_the_log() or self.check_registry(refresh=False).fault

    def check_registry(self, refresh: bool = True) -> RegistryCheck:
        """Compare the debits with the cards that name this site."""
        if (site := self._keys.contributor()) is None:
            releases: list[PublishedRelease] = []
            cause: str | None = "This home has no site keys, by which a card could name it."
        else:
            cards, cause = self._registry.cards(refresh)
            self._has_read_registry |= refresh
            releases = published_releases(cards, site)
        missing = releases and undebited(releases, self.debits(), self.unnoised_releases() > 0)
        preface = "The ledger could not be checked against all the cards in a registry."
        return RegistryCheck(list(missing), cause and f"{preface} {cause}")

    def stated_debit(self, epsilon: float, note: str) -> Debit:
        """For `enter`: a release that only the operator knows of. Without noise it is infinite."""
        if len(note) > _MAX_NOTE_LENGTH or not note.isprintable():
            raise FedboldError(f"Give `note` as one line of up to {_MAX_NOTE_LENGTH} letters.")
        cost = None if epsilon == math.inf else mu_squared_of(privacy_terms(epsilon, DEFAULT_DELTA))
        what = f"an earlier release ({note})" if note else "an earlier release"
        return Debit(time=now(), what=what, mu_squared=cost, entered=True)

    def enter(self, releases: Sequence[PublishedRelease], stated: Debit | None = None) -> None:
        """Debit what has already left. The cap does not apply, since it cannot be called back."""
        with self.lock():
            missing = self.check_registry(refresh=False).missing
            new = [
                Debit(
                    time=now(),
                    what=f"{each.task}, as the card of {each.name!r} shows",
                    mu_squared=each.mu_squared if math.isfinite(each.mu_squared) else None,
                    sha256=each.hashes[0],
                    entered=True,
                )
                for each in releases
                if each in missing
            ]
            new += [stated] if stated else []
            LedgerFile(debits=(*self.debits(), *new)).save(self.path)
            for debit in new:
                self._log.record("earlier spending entered", debit.what)

    def _behind_the_log(self) -> str | None:
        logged, debits = self._log.read(), [each for each in self.debits() if not each.entered]
        noised = sum(debit.mu_squared is not None for debit in debits)
        if (
            len(logged.releases("noised")) <= noised
            and len(logged.releases("unnoised")) <= len(debits) - noised
        ):
            return None
        state = "lacks some of" if self.path.exists() else "is missing, and held"
        return (
            f"{self.path} {state} the releases that {self._log.path} lists. This site releases "
            "nothing more until the ledger is restored from its newest backup."
        )

    def require_room(self, mu_squared: float) -> None:
        """Refuse a release that would pass the cap. It is infinite for one without noise."""
        self.check_registry()
        self._require_room(mu_squared)

    def _require_room(self, mu_squared: float) -> None:
        if damage := self.damage():
            raise BudgetError(damage)
        cap = self._policy.load().epsilon_cap
        remedy = f"have your privacy officer raise epsilon_cap in {self._policy.path}."
        if cap == 0:
            raise BudgetError(
                f"This site's cap is 0, so it releases nothing. To change that, {remedy}"
            )
        if math.isfinite(mu_squared) and (after := self.noised_epsilon(mu_squared)) > cap + 1e-6:
            raise BudgetError(
                f"This site has spent epsilon {self.noised_epsilon():.3g}, and this would bring it "
                f"to {after:.3g}, past its cap of {cap:g}. Ask for a smaller epsilon, or {remedy}"
            )

    def pay(self, kept: Path, content: bytes, what: str, mu_squared: float) -> None:
        """Keep `content` at `kept` and debit it, or raise and debit nothing."""
        if not self._has_read_registry:
            self.check_registry()
        with self.lock():
            self._require_room(mu_squared)
            files.write_bytes(kept, content)
            debit = Debit(
                time=now(),
                what=what,
                mu_squared=mu_squared if math.isfinite(mu_squared) else None,
                sha256=hashlib.sha256(content).hexdigest(),
            )
            LedgerFile(debits=(*self.debits(), debit)).save(self.path)

    def paid_for(self, kept: Path) -> tuple[bytes, Debit] | None:
        """What `pay` kept at `kept`, and its debit, if it got as far as the debit."""
        try:
            content = kept.read_bytes()
        except FileNotFoundError:
            return None
        sha256 = hashlib.sha256(content).hexdigest()
        debit = next((each for each in reversed(self.debits()) if each.sha256 == sha256), None)
        return (content, debit) if debit else None

    def undo_last(self) -> None:
        """Take back a debit whose release never left. The lock must be held since it was made."""
        LedgerFile(debits=self.debits()[:-1]).save(self.path)
