"""A site's private keys, one for each purpose. They never leave the home folder."""

import hmac
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fedbold_common import files
from fedbold_common.errors import FedboldError
from fedbold_common.models.card import Contributor
from fedbold_common.protocol.peer import Peer, SiteName, check_site_name
from fedbold_common.records import Document, Hex32


@dataclass(frozen=True, repr=False)
class Identity:
    name: str
    signing_key: Ed25519PrivateKey
    masking_key: X25519PrivateKey
    encryption_key: X25519PrivateKey

    @classmethod
    def generate(cls, name: str) -> "Identity":
        return cls(
            check_site_name(name),
            Ed25519PrivateKey.generate(),
            X25519PrivateKey.generate(),
            X25519PrivateKey.generate(),
        )

    @property
    def public(self) -> Peer:
        return Peer(
            name=self.name,
            signing=self.signing_key.public_key().public_bytes_raw().hex(),
            masking=self.masking_key.public_key().public_bytes_raw().hex(),
            encryption=self.encryption_key.public_key().public_bytes_raw().hex(),
        )

    @property
    def fingerprint(self) -> str:
        return self.public.fingerprint

    def secret(self, purpose: str, content: bytes) -> bytes:
        """Return 32 bytes that only this site can compute, the same each time."""
        message = f"fedbold {purpose}\0".encode() + content
        return hmac.digest(self.masking_key.private_bytes_raw(), message, "sha256")


class KeyFile(Document):
    name: SiteName
    signing: Hex32
    masking: Hex32
    encryption: Hex32


class KeyStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._path = folder / "identity.json"

    def load(self) -> Identity | None:
        if not self._path.exists():
            return None
        stored = KeyFile.load(self._path)
        return Identity(
            stored.name,
            Ed25519PrivateKey.from_private_bytes(bytes.fromhex(stored.signing)),
            X25519PrivateKey.from_private_bytes(bytes.fromhex(stored.masking)),
            X25519PrivateKey.from_private_bytes(bytes.fromhex(stored.encryption)),
        )

    def require(self) -> Identity:
        if identity := self.load():
            return identity
        raise FedboldError(
            f"{self.folder.parent} holds no site keys. Make them with `site-client enroll --name "
            "NAME`, or give the right --home."
        )

    def contributor(self) -> Contributor | None:
        """How a card names this site, if it has keys."""
        identity = self.load()
        return identity.public.contributor if identity else None

    def create(self, name: str) -> Identity:
        """Make the site's keys, or return those that it has. Keys are never replaced."""
        if existing := self.load():
            if existing.name != name:
                raise FedboldError(
                    f"{self.folder.parent} already holds the keys of {existing.name}. Use that "
                    "name, or another --home."
                )
            return existing
        identity = Identity.generate(name)
        files.private_folder(self.folder.parent)
        files.private_folder(self.folder)
        KeyFile(
            name=name,
            signing=identity.signing_key.private_bytes_raw().hex(),
            masking=identity.masking_key.private_bytes_raw().hex(),
            encryption=identity.encryption_key.private_bytes_raw().hex(),
        ).save(self._path)
        return identity
