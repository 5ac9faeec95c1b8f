"""Publish, withdraw and keep fresh the models that sites fetch.

    registry = Registry.create(home)
    registry.publish(model, "asd")

`registry.folder` is public: copy it to a disk or serve it. The keys lie outside it.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from filelock import FileLock
from tuf.api.exceptions import RepositoryError
from tuf.api.metadata import Root, Targets

from fedbold_common import files
from fedbold_common.data.cohort import Atlas, Classes
from fedbold_common.errors import FedboldError
from fedbold_common.models.model_file import MAX_MODEL_BYTES, Model
from fedbold_common.protocol.registry_format import (
    FIRST_ROOT,
    MODEL_SUFFIX,
    Catalogue,
    Listing,
    Version,
    Withdrawal,
    require_model_name,
    sha256_of,
    split_version,
)
from fedbold_common.records import Document, Hex32, now
from fedbold_server.registry._keys import ROLES, KeyFile
from fedbold_server.registry._metadata import ROOT_LIFETIME, TARGETS_LIFETIME, Repository
from fedbold_server.registry._rules import (
    cascade,
    listing_of,
    refuse_withdrawn,
    require_publishable,
    require_same_sort,
)
from fedbold_server.registry._versions import make_current, reason_to_hold, version_before

DEFAULT_DAYS = 90.0
MAX_REASON_LENGTH = 300
_FOLDER, _KEYS, _RECORD = "registry", "registry-keys", "registry.json"
_RENEWED_BY = {
    "timestamp": "`coordinator refresh`",
    "targets": "`coordinator refresh` with the targets key in place",
    "root": "`coordinator rotate`",
}


class RegistryRecord(Document):
    """Kept outside the public folder, to recognise that folder by."""

    fingerprint: Hex32
    days: float
    catalogue_version: int = 1


@dataclass(frozen=True)
class Expiry:
    """When one role's metadata expires. As text, it names the remedy."""

    role: str
    date: datetime

    def __str__(self) -> str:
        when, remedy = f"{self.date:%Y-%m-%d %H:%M} UTC", _RENEWED_BY[self.role]
        if self.date <= now():
            return f"The registry expired on {when}, so sites fetch no model. Run {remedy}."
        return f"The registry lasts until {when}. {remedy} extends that."


class Registry:
    """The signed models in a coordinator's home. `create` makes a new registry."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.folder = home / _FOLDER
        self._record()

    @classmethod
    def create(
        cls, home: Path, days: float = DEFAULT_DAYS, root_key: Path | None = None
    ) -> "Registry":
        """Make keys and an empty registry. With `root_key`, that key never touches `home`."""
        lifetime = _lifetime(days)
        for path in (home / _RECORD, home / _FOLDER, home / _KEYS, root_key):
            if path and path.exists():
                raise FedboldError(
                    f"{path} already exists, and a new registry would cut off the sites that "
                    "trust the old one. Keep it, or choose another place."
                )
        files.private_folder(home)
        with files.new_folder(home / _FOLDER) as folder, files.new_folder(home / _KEYS) as keys:
            draft = Repository(folder, Root(), None, Targets(), Catalogue())
            signers = {}
            for kind in ROLES:
                key_file = _key_file(keys, kind, root_key)
                signers[kind] = [key_file.stage(draft.root)]
                key_file.promote()
            draft.write_root(signers["root"])
            draft.write_catalogue(signers["targets"], signers["online"], lifetime)
            (folder / "targets").mkdir()
            folder.chmod(0o755)
        fingerprint = sha256_of((home / _FOLDER / FIRST_ROOT).read_bytes())
        RegistryRecord(fingerprint=fingerprint, days=days).save(home / _RECORD)
        return cls(home)

    def fingerprint(self) -> str:
        """The SHA-256 of the first root, which no rotation changes."""
        return self._record().fingerprint

    def first_root(self) -> bytes:
        """The root metadata whose hash is the fingerprint."""
        return (self._read().folder / FIRST_ROOT).read_bytes()

    def key_path(self, kind: str) -> Path:
        """Where the "root", "targets" or "online" key lies unless it was moved."""
        return self._key(kind).path

    def catalogue(self) -> Catalogue:
        """The current models, their earlier versions and the withdrawals."""
        return self._read().catalogue

    def expiry(self) -> dict[str, datetime]:
        """When the root, the targets and the timestamp expire. The first to do so ends fetching."""
        current = self._read()
        roles = (current.root, current.targets, current.timestamp)
        return {role.type: role.expires for role in roles if role}

    def first_expiry(self) -> Expiry:
        """The expiry that will end fetching first."""
        return Expiry(*min(reversed(self.expiry().items()), key=lambda item: item[1]))

    def get(self, name: str) -> Model:
        """Return the current version of `name`, or the one that it names as in `asd@3`."""
        catalogue = self.catalogue()
        model = self._stored(*self._resolve(catalogue, name))
        refuse_withdrawn(catalogue, model)
        return model

    def require_successor(
        self, name: str, kind: str, atlas: Atlas, classes: Classes | None
    ) -> None:
        """Refuse a name whose users would get another sort of model. Call it before long work."""
        require_model_name(name)
        if listing := self.catalogue().models.get(name):
            earlier = self._stored_if_sound(name, listing.sha256)
            require_same_sort(name, listing, earlier, kind, atlas, classes)

    def publish(
        self,
        model: Model,
        name: str,
        allow_non_private: bool = False,
        replace: bool = False,
        hold: str | None = None,
    ) -> Listing:
        """Sign a model as the next version of `name`. Another sort of model needs `replace`.

        It becomes current, unless its validation speaks against that or `hold` gives a reason.
        """
        require_model_name(name)
        require_publishable(model.card, allow_non_private)
        content = model.to_bytes()
        if len(content) > MAX_MODEL_BYTES:
            raise FedboldError(f"The model is over {MAX_MODEL_BYTES >> 20} MB, a model's limit.")
        listing = listing_of(model.card, sha256_of(content))
        with self._editing() as current:
            catalogue = current.catalogue
            refuse_withdrawn(catalogue, model)
            earlier = catalogue.models.get(name)
            if not replace:
                self.require_successor(name, model.card.kind, model.card.atlas, model.card.classes)
            files.write_bytes(self._model_path(name, listing.sha256), content, files.WORLD_READABLE)
            if earlier and earlier.sha256 == listing.sha256:
                return earlier
            rival = self._stored_if_sound(name, earlier.sha256) if earlier and not replace else None
            held = hold or reason_to_hold(model, rival)
            if not catalogue.held(name, listing.sha256):
                new = Version(sha256=listing.sha256, published_at=listing.published_at, held=held)
                catalogue.history[name] = (*catalogue.history.get(name, ()), new)
            if not held:
                make_current(current, name, model)
        return listing

    def promote(self, version: str) -> None:
        """Make a version such as `asd@3` current, whether it was held back or replaced."""
        name, number = split_version(version)
        if number is None:
            raise FedboldError(
                f"Name one version, as in {name}@1. `coordinator models {name}` lists them."
            )
        with self._editing() as current:
            make_current(current, name, self.get(version))

    def withdraw(self, name: str, reason: str = "") -> dict[str, Withdrawal]:
        """Withdraw for good every version published as `name`, or one: `asd@3`, or its hash.

        Their copies, and the models made from them, go too. All are returned, by hash. Any other
        name that so loses its current version goes back to the one before.
        """
        if len(reason) > MAX_REASON_LENGTH or not reason.isprintable():
            raise FedboldError(f"Give --reason as one line of up to {MAX_REASON_LENGTH} letters.")
        with self._editing() as current:
            catalogue = current.catalogue
            earlier = set(catalogue.withdrawn)
            for sha256, known_as in self._versions(catalogue, name).items():
                model = self._stored_if_sound(known_as, sha256)
                catalogue.withdrawn[sha256] = Withdrawal(
                    name=known_as,
                    withdrawn_at=now(),
                    reason=reason,
                    weights=model.weights_sha256 if model else None,
                )
            if catalogue.models.pop(name, None):
                del current.targets.targets[name + MODEL_SUFFIX]
        return {key: each for key, each in catalogue.withdrawn.items() if key not in earlier}

    def refresh_timestamp(self, days: float | None = None) -> None:
        """Extend the registry's life with the online key alone."""
        with self._lock():
            current = self._read()
            current.write_timestamp([self._key("online").load(current.root)], self._lifetime(days))

    def refresh(self, days: float | None = None) -> None:
        """Renew the timestamp and, if the targets key is here, the list of models.

        It fails, having renewed what it could, if the registry would still expire sooner.
        """
        if self._key("targets").path.exists():
            with self._editing(days):
                pass
        else:
            self.refresh_timestamp(days)
        # Only the next year counts: a lifetime of ten years always ends after the root's.
        needed = min(self.expiry()["timestamp"], now() + TARGETS_LIFETIME - timedelta(days=1))
        if (first := self.first_expiry()).date < needed:
            raise FedboldError(
                f"The registry was not extended as asked: its {first.role} metadata needs the "
                f"{first.role} key. {first}"
            )

    def renew_after_restore(self) -> None:
        """Sign the catalogue so that sites accept it, although they have seen later versions."""
        with self._editing() as current:
            current.skip_versions()

    def rotate(self, root_key: Path | None = None, replace_root: bool = False) -> None:
        """Replace the targets and online keys, and renew the root. Only the root key is needed."""
        kinds = [kind for kind in ROLES if kind != "root" or replace_root]
        with self._lock():
            current = self._read()
            key_files = {kind: self._key(kind, root_key) for kind in ROLES}
            key_files["root"].load(current.root)
            found = {kind: key_files[kind].find(current.root) for kind in ROLES}
            signers = {kind: [key] if key else [] for kind, key in found.items()}
            for kind in kinds:
                signers[kind].append(key_files[kind].stage(current.root))
            # Signed by old and new keys, the metadata holds both before and after the new root.
            current.write_catalogue(signers["targets"], signers["online"], self._lifetime())
            current.root.version += 1
            current.write_root(signers["root"])
            for kind in kinds:
                key_files[kind].promote()

    @contextmanager
    def _editing(self, days: float | None = None) -> Iterator[Repository]:
        """Yield the current metadata, then sign it as the next version."""
        with self._lock():
            current = self._read()
            signers = [[self._key(kind).load(current.root)] for kind in ("targets", "online")]
            yield current
            catalogue, listed = current.catalogue, dict(current.catalogue.models)
            cascade(current, self._stored_if_sound)
            for name in listed.keys() - catalogue.models.keys():
                if model := version_before(catalogue, name, listed[name], self._stored_if_sound):
                    make_current(current, name, model)
            current.write_catalogue(signers[0], signers[1], self._lifetime(days))
            signed = {"catalogue_version": current.targets.version}
            self._record().model_copy(update=signed).save(self.home / _RECORD)
            for path in (self.folder / "targets").glob(f"*{MODEL_SUFFIX}"):
                if path.name.partition(".")[0] in current.catalogue.withdrawn:
                    path.unlink()

    def _read(self) -> Repository:
        record = self._record()
        try:
            current = Repository.read(self.folder, record.fingerprint)
            if current.targets.version < record.catalogue_version:
                raise RepositoryError("it is an older copy")
        except (RepositoryError, FileNotFoundError) as error:
            raise FedboldError(
                f"{self.folder} is not as this coordinator left it ({error}). "
                "Restore it from its newest copy."
            ) from error
        return current

    def _record(self) -> RegistryRecord:
        path = self.home / _RECORD
        if not path.exists():
            raise FedboldError(
                f"{self.home} has no registry. Run `coordinator init`, or give the right --home."
            )
        return RegistryRecord.load(path)

    def _stored(self, name: str, sha256: str) -> Model:
        path = self._model_path(name, sha256)
        content = path.read_bytes()
        if sha256_of(content) != sha256:
            raise FedboldError(f"{path} was altered after publishing. Publish the model again.")
        return Model.from_bytes(content, str(path))

    def _stored_if_sound(self, name: str, sha256: str) -> Model | None:
        """A lost or damaged file must not stand in the way of a withdrawal."""
        with suppress(FedboldError, FileNotFoundError):
            return self._stored(name, sha256)
        return None

    def _resolve(self, catalogue: Catalogue, wanted: str) -> tuple[str, str]:
        """Return the name and hash of a version that has not been withdrawn."""
        name, number = split_version(wanted)
        if number is None:
            return name, self._listing(catalogue, name).sha256
        if (sha256 := catalogue.numbered(name, number)) in catalogue.withdrawn:
            raise FedboldError(f"{wanted} was withdrawn. `coordinator models {name}` lists others.")
        return name, sha256

    def _listing(self, catalogue: Catalogue, name: str) -> Listing:
        if name not in catalogue.models:
            if notice := catalogue.none_current(name):
                raise FedboldError(f"{notice} `coordinator promote` makes a version current.")
            gone = any(withdrawal.name == name for withdrawal in catalogue.withdrawn.values())
            raise FedboldError(
                f"{self.folder} has no model named {name!r}{': it was withdrawn' if gone else ''}. "
                f"Its models: {', '.join(catalogue.models) or 'none yet'}."
            )
        return catalogue.models[name]

    def _versions(self, catalogue: Catalogue, wanted: str) -> dict[str, str]:
        """Names by hash. A replaced version that lives on under another name is spared."""
        live = {listing.sha256: name for name, listing in catalogue.models.items()}
        if known_as := (catalogue.replaced | live).get(wanted):
            return {wanted: known_as}
        versions = {
            sha256: name
            for sha256, name in catalogue.replaced.items()
            if name == wanted and sha256 not in live
        }
        if wanted in catalogue.models or not versions:
            name, sha256 = self._resolve(catalogue, wanted)
            versions[sha256] = name
        return versions

    def _model_path(self, name: str, sha256: str) -> Path:
        return self.folder / "targets" / f"{sha256}.{name}{MODEL_SUFFIX}"

    def _key(self, kind: str, root_key: Path | None = None) -> KeyFile:
        return _key_file(self.home / _KEYS, kind, root_key)

    def _lifetime(self, days: float | None = None) -> timedelta:
        return _lifetime(self._record().days if days is None else days)

    def _lock(self) -> FileLock:
        return FileLock(self.home / "registry.lock", mode=files.OWNER_ONLY)


def _key_file(folder: Path, kind: str, root_key: Path | None) -> KeyFile:
    return KeyFile(kind, root_key if root_key and kind == "root" else folder / f"{kind}.pem")


def _lifetime(days: float) -> timedelta:
    if not 0 < days <= ROOT_LIFETIME.days:
        raise FedboldError(f"--days must be above 0 and at most {ROOT_LIFETIME.days}.")
    return timedelta(days=days)
