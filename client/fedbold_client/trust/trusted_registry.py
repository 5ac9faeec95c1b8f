"""Pin a registry once, then fetch verified models from it.

    registry = TrustedRegistry.pin(home, "/media/disk/registry", fingerprint)
    model = registry.fetch("asd").model

Every call looks at the registry again, so a withdrawal is learnt as soon as it can be.
"""

import re
import ssl
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from fedbold_client.identity import KeyStore
from fedbold_client.trust import errors
from fedbold_client.trust._cards import SignedCard, collect_cards, known_cards
from fedbold_client.trust._source import Source, normalise_location
from fedbold_client.trust._store import MEMORY_FILE, Memory, Store, lock, open_store
from fedbold_client.trust._verifier import Verifier
from fedbold_common import files
from fedbold_common.models.model_file import Model
from fedbold_common.protocol.registry_format import (
    Catalogue,
    Listing,
    Withdrawal,
    require_model_name,
)
from fedbold_common.protocol.withdrawals import inherited, withdrawal_of_any, withdrawal_reaching
from fedbold_common.records import now

_RELATED = "This model is a copy of a withdrawn one, or was made from one. "


@dataclass(frozen=True)
class VerifiedModel:
    """`sha256` is the signed hash. `notice` is for the operator, when the check is not fresh."""

    model: Model
    name: str
    sha256: str
    fingerprint: str
    verified_at: datetime
    notice: str | None


@dataclass(frozen=True)
class Overview:
    """The registry's models and withdrawals, as this site last saw them."""

    location: str
    fingerprint: str
    checked_at: datetime | None
    models: dict[str, Listing]
    fetched: frozenset[str]
    withdrawn: dict[str, Withdrawal]
    versions: dict[str, int]
    notice: str | None
    relisted: tuple[str, ...]
    """The models that it lists although it once withdrew them, as after a restore."""


class TrustedRegistry:
    """The registry that a site's home has pinned. `pin` makes one."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self._folder = home / "trust"
        self._memory_path = self._folder / MEMORY_FILE

    @property
    def is_pinned(self) -> bool:
        """Whether this home trusts a registry yet."""
        return self._memory_path.exists()

    @classmethod
    def pin(
        cls,
        home: Path,
        location: str | Path,
        fingerprint: str,
        ca_certificate: bytes | None = None,
        *,
        first_root: bytes | None = None,
        replace: bool = False,
    ) -> "TrustedRegistry":
        """Trust the registry with this fingerprint, or note that it has moved.

        Given `first_root`, the registry need not be reachable yet.
        """
        fingerprint, location = _normalise_fingerprint(fingerprint), normalise_location(location)
        authority = _certificate_text(ca_certificate) if ca_certificate else None
        self = cls(files.private_folder(home))
        with lock(self._folder):
            earlier = Memory.load(self._memory_path) if self.is_pinned else None
            if earlier and earlier.fingerprint != fingerprint and not replace:
                raise errors.TrustError(
                    f"{home} already trusts another registry, with the fingerprint "
                    f"{earlier.fingerprint}. Use another --home or, once the coordinator has "
                    "confirmed the change, run `site-client trust` with --replace."
                )
            if earlier and (earlier.fingerprint, earlier.location) == (fingerprint, location):
                authority = authority or earlier.ca_certificate
            verifier = Verifier(self._source(location, authority), self._folder / fingerprint)
            root = verifier.first_root(fingerprint, first_root).decode()
            memory = Memory(location=location, first_root=root, ca_certificate=authority)
            if earlier:
                memory.withdrawn = earlier.withdrawn
                if earlier.fingerprint == fingerprint:
                    memory.checked_at, memory.catalogue = earlier.checked_at, earlier.catalogue
                    memory.fetched = earlier.fetched
            if first_root is None:
                with suppress(errors.ExpiredError):
                    self._refresh(Store(memory, self._folder, self._folder))
            memory.save(self._memory_path)
        return self

    def fetch(self, name: str) -> VerifiedModel:
        """The model called `name`. Its bytes are checked before any of them is parsed."""
        require_model_name(name)
        with self._open() as store:
            memory, notice, origin = store.memory, None, f"The registry's model {name!r}"
            try:
                verifier = self._refresh(store)
                sha256 = _listed(memory, name).sha256
                _refuse(memory.withdrawn.get(sha256))
                if (model := store.model(sha256, origin)) is None:
                    files.private_folder(store.model_path(sha256).parent)
                    verifier.download(name, store.model_path(sha256))
                    model = store.model(sha256, origin)
                memory.fetched[name] = sha256
            except errors.UnavailableError as error:
                if name not in memory.fetched:
                    _refuse_withdrawn_name(memory, name)
                    raise
                sha256 = memory.fetched[name]
                _refuse(memory.withdrawn.get(sha256))
                model = store.model(sha256, origin)
                notice = f"{error.cause} Using the copy of {name!r} verified here. {_age(memory)}"
                notice = _joined(notice, _newer_version(memory.catalogue, {sha256}))
            if model is None:
                raise errors.AlteredError(
                    f"This site's copy of {name!r} in {self._folder} has been altered or removed "
                    "since it was verified. Connect a current registry to fetch it again."
                )
            if cause := withdrawal_reaching(memory.withdrawn, model):
                store.learn({sha256: inherited(cause, name, model)})
                _refuse(memory.withdrawn[sha256])
        verified_at = memory.checked_at or now()
        return VerifiedModel(model, name, sha256, memory.fingerprint, verified_at, notice)

    def require_not_withdrawn(self, model: Model, *ancestors: str) -> str | None:
        """Refuse a withdrawn model, a copy of one, or a model made from one.

        `ancestors` are hashes that its card may lack. Returns a notice if the registry could not
        be asked, or has a newer version.
        """
        if not self.is_pinned:
            return (
                f"{self.home} trusts no registry, so the model was not checked for withdrawal. "
                "Give the site's --home."
            )
        notice = None
        with self._open() as store:
            try:
                self._refresh(store)
            except errors.TrustError as error:
                notice = f"{getattr(error, 'cause', error)} {_age(store.memory)}"
            withdrawn = store.memory.withdrawn
            _refuse(withdrawn.get(model.sha256))
            _refuse(withdrawal_reaching(withdrawn, model), _RELATED)
            _refuse(withdrawal_of_any(withdrawn, ancestors), _RELATED)
            for sha256 in model.card.lineage if withdrawn else ():
                if ancestor := store.model(sha256, "This model's ancestor"):
                    _refuse(withdrawal_reaching(withdrawn, ancestor), _RELATED)
        sources = {model.sha256}
        if model.card.kind == "adapted" and model.card.parent:
            sources.add(model.card.parent)
        return _joined(notice, _newer_version(store.memory.catalogue, sources))

    def cards(self, refresh: bool = True) -> tuple[list[SignedCard], str | None]:
        """Every card that this home has seen, and the reason if there may be others."""
        if not self.is_pinned:
            return [], f"{self.home} trusts no registry."
        if not refresh:
            return known_cards(self._folder), None
        notice = None
        with self._open() as store:
            try:
                if unread := collect_cards(store, self._refresh(store)):
                    notice = f"A version of {', '.join(sorted(set(unread)))} cannot be read."
            except errors.TrustError as error:
                notice = str(getattr(error, "cause", error))
            return known_cards(store.folder), notice

    def history(self, name: str) -> list[tuple[str, str, str, str]]:
        """A name's versions, as the registry last listed them."""
        with self._open() as store:
            return store.memory.catalogue.history_rows(name)

    def overview(self) -> Overview:
        """What the registry lists now or, if it is unavailable, what it last listed."""
        notice = None
        with self._open() as store:
            memory = store.memory
            try:
                self._refresh(store)
            except errors.UnavailableError as error:
                notice = f"{error} {_age(memory)}"
        listed = memory.catalogue.models.items()
        models = {name: each for name, each in listed if each.sha256 not in memory.withdrawn}
        return Overview(
            memory.location,
            memory.fingerprint,
            memory.checked_at,
            models,
            frozenset(name for name in models if memory.fetched.get(name) == models[name].sha256),
            memory.withdrawn,
            {name: len(memory.catalogue.history.get(name, ())) for name in models},
            notice,
            tuple(name for name, _ in listed if name not in models),
        )

    def _refresh(self, store: Store) -> Verifier:
        memory = store.memory
        source = self._source(memory.location, memory.ca_certificate)
        verifier = Verifier(source, store.folder / memory.fingerprint)
        try:
            memory.catalogue = verifier.refresh(memory.first_root.encode())
        except errors.ExpiredError:
            # A signed withdrawal does not go stale.
            store.learn(verifier.expired_catalogue().withdrawn)
            raise
        memory.checked_at = now()
        store.learn(memory.catalogue.withdrawn)
        return verifier

    def _source(self, location: str, ca_certificate: str | None) -> Source:
        identity = KeyStore(self.home / "keys").load() if ca_certificate else None
        return Source(location, ca_certificate, identity)

    def _open(self) -> AbstractContextManager[Store]:
        if not self.is_pinned:
            raise errors.TrustError(
                f"{self.home} trusts no registry yet. Run `site-client trust REGISTRY "
                "--fingerprint FINGERPRINT`, or give the right --home."
            )
        return open_store(self._folder)


def _listed(memory: Memory, name: str) -> Listing:
    if name not in memory.catalogue.models:
        _refuse_withdrawn_name(memory, name)
        raise errors.TrustError(
            f"The registry at {memory.location} has no model named {name!r}. "
            f"Its models: {', '.join(memory.catalogue.models) or 'none yet'}."
        )
    return memory.catalogue.models[name]


def _refuse_withdrawn_name(memory: Memory, name: str) -> None:
    listing = memory.catalogue.models.get(name)
    if listing:
        _refuse(memory.withdrawn.get(listing.sha256))
        return
    for sha256, withdrawal in memory.withdrawn.items():
        if withdrawal.name == name or memory.fetched.get(name) == sha256:
            _refuse(withdrawal)


def _refuse(withdrawal: Withdrawal | None, preface: str = "") -> None:
    if withdrawal:
        origin = withdrawal.origin
        cause = f", as a copy or descendant of {origin!r}" if origin else ""
        reason = f" ({withdrawal.reason!r})" if withdrawal.reason else ""
        raise errors.WithdrawnError(
            f"{preface}The model {withdrawal.name!r} was withdrawn by the coordinator on "
            f"{withdrawal.withdrawn_at:%Y-%m-%d}{cause}{reason}. Do not rely on its predictions; "
            "`site-client models` lists the others."
        )


def _newer_version(catalogue: Catalogue, hashes: set[str]) -> str | None:
    for sha256, name in catalogue.replaced.items():
        if sha256 in hashes and name in catalogue.models:
            return (
                f"This is version {catalogue.version_number(name, sha256)} of {name!r}, and the "
                f"coordinator has published a newer one, version {len(catalogue.history[name])}. "
                f"`site-client models {name}` shows it."
            )
    return None


def _joined(*notices: str | None) -> str | None:
    return " ".join(filter(None, notices)) or None


def _age(memory: Memory) -> str:
    if memory.checked_at is None:
        return "This site has never seen a current copy of it."
    days = max((now() - memory.checked_at).days, 0)
    return (
        f"The last check for withdrawals was {days} day{'' if days == 1 else 's'} ago, "
        f"on {memory.checked_at:%Y-%m-%d at %H:%M} UTC."
    )


def _normalise_fingerprint(text: str) -> str:
    digits = re.sub(r"[\s:-]", "", text.lower())
    if not re.fullmatch("[0-9a-f]{64}", digits):
        raise errors.TrustError(
            f"{text!r} is not a registry's fingerprint. Give the 64 hexadecimal digits that "
            "`coordinator fingerprint` prints."
        )
    return digits


def _certificate_text(content: bytes) -> str:
    try:
        text = content.decode("ascii")
        ssl.create_default_context(cadata=text)
    except (ValueError, ssl.SSLError) as error:
        raise errors.TrustError("--ca-certificate must be a certificate in PEM form.") from error
    return text
