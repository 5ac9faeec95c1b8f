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
from fedbold_common.models.describe import printable
from fedbold_common.models.model_file import Model
from fedbold_common.protocol.registry_format import (
    Catalogue,
    Listing,
    Withdrawal,
    require_model_name,
    split_version,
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
    version: int | None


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

    def fetch(self, wanted: str) -> VerifiedModel:
        """Return a name's current model, or a version such as `asd@3`.

        Its bytes are checked before any of them is parsed.
        """
        name, number = split_version(wanted)
        require_model_name(name)
        with self._open() as store:
            memory, notice, origin = store.memory, None, f"The registry's model {wanted!r}"
            try:
                sha256 = _download(store, self._refresh(store), name, number)
            except errors.UnavailableError as error:
                if (kept := _kept_copy(store, name, number)) is None:
                    if number is None:
                        _refuse_withdrawn_name(memory, name)
                    raise
                _refuse(memory.withdrawn.get(sha256 := kept))
                notice = f"{error.cause} Using the copy of {wanted!r} verified here. {_age(memory)}"
            model = store.model(sha256, origin)
            if model is None:
                raise errors.AlteredError(
                    f"This site's copy of {name!r} in {self._folder} has been altered or removed "
                    "since it was verified. Connect a current registry to fetch it again."
                )
            if cause := withdrawal_reaching(memory.withdrawn, model):
                store.learn({sha256: inherited(cause, name, model)})
                _refuse(memory.withdrawn[sha256])
        verified_at, catalogue = memory.checked_at or now(), memory.catalogue
        notice = _joined(notice, _not_current(catalogue, sha256, name))
        version = number or catalogue.version_number(name, sha256)
        return VerifiedModel(model, name, sha256, memory.fingerprint, verified_at, notice, version)

    def stage_result(self, sha256: str) -> Model:
        """Return what an earlier stage of a run made. Nothing is signed until the run ends."""
        with self._open() as store:
            content = self._refresh(store).stage_result(sha256)
            model = Model.from_bytes(content, "The model of the stage before")
            _refuse(withdrawal_reaching(store.memory.withdrawn, model), _RELATED)
        return model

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
        source = model.card.parent if model.card.kind == "adapted" else None
        catalogue, sha256 = store.memory.catalogue, source or model.sha256
        return _joined(notice, _not_current(catalogue, sha256, catalogue.replaced.get(sha256, "")))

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
        return self.remembered().catalogue.history_rows(name)

    def remembered(self) -> Memory:
        """Return what the site knows of its registry, without asking it."""
        with self._open() as store:
            return store.memory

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
            {name: memory.catalogue.current_number(name) or 0 for name in models},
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


def _download(store: Store, verifier: Verifier, name: str, number: int | None) -> str:
    """Keep a model unless the site has it, and return its signed hash."""
    memory = store.memory
    if number is None:
        sha256 = _listed(memory, name).sha256
    else:
        sha256 = memory.catalogue.numbered(name, number)
    _refuse(memory.withdrawn.get(sha256))
    if not store.holds(sha256):
        files.private_folder((path := store.model_path(sha256)).parent)
        if number is None:
            verifier.download(name, path)
        else:
            files.write_bytes(path, verifier.version(name, sha256))
    if number is None:
        memory.fetched[name] = sha256
    return sha256


def _kept_copy(store: Store, name: str, number: int | None) -> str | None:
    """Return the hash that stands for a model while the registry is unavailable."""
    memory = store.memory
    versions, wanted = memory.catalogue.history.get(name, ()), number
    if number is None:
        wanted = memory.catalogue.current_number(name)
    if wanted and wanted <= len(versions):
        sha256 = versions[wanted - 1].sha256
        if store.holds(sha256) or (number and sha256 in memory.withdrawn):
            return sha256
    return memory.fetched.get(name) if number is None else None


def _listed(memory: Memory, name: str) -> Listing:
    if name not in memory.catalogue.models:
        if notice := memory.catalogue.none_current(name):
            raise errors.TrustError(f"{printable(notice)} Ask the coordinator which model to use.")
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


def _not_current(catalogue: Catalogue, sha256: str, name: str) -> str | None:
    number, current = catalogue.version_number(name, sha256), catalogue.current_number(name)
    if held := catalogue.held(name, sha256):
        return f"The coordinator holds back version {number} of {name!r}. {printable(held)}"
    if not (number and current) or number == current:
        return None
    change = "published a newer one," if current > number else "gone back to"
    return (
        f"This is version {number} of {name!r}, and the coordinator has {change} version "
        f"{current}. `site-client models {name}` shows it."
    )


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
