r"""Sign content and encrypt it to one peer.

    fedbold bundle\n  header (one line of JSON)\n  ciphertext  signature

The key comes from X25519 between a key made for this bundle and the recipient's, through HKDF with
the header as context, so nobody can sign another site's ciphertext as their own. The cipher is
ChaCha20-Poly1305. The Ed25519 signature covers the SHA-256 of everything before it.
"""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedbold_client.identity import Identity
from fedbold_common.errors import FedboldError
from fedbold_common.protocol.peer import Peer, SiteName
from fedbold_common.records import Document, Hex32

MAX_BUNDLE_BYTES = 2**30
_MAGIC = b"fedbold bundle\n"
_MAX_HEADER_BYTES = 4096
_SIGNATURE_BYTES = 64
_NONCE = bytes(12)  # Each key encrypts one message.


class BundleError(FedboldError):
    """A bundle that must not be used."""


class BundleHeader(Document):
    sender: SiteName
    sender_fingerprint: Hex32
    recipient: SiteName
    recipient_fingerprint: Hex32
    one_time_key: Hex32


def seal(content: bytes | memoryview, sender: Identity, recipient: Peer) -> bytes:
    one_time = X25519PrivateKey.generate()
    header = BundleHeader(
        sender=sender.name,
        sender_fingerprint=sender.fingerprint,
        recipient=recipient.name,
        recipient_fingerprint=recipient.fingerprint,
        one_time_key=one_time.public_key().public_bytes_raw().hex(),
    )
    preamble = _MAGIC + header.to_bytes() + b"\n"
    ciphertext = _cipher(one_time, recipient.encryption_key, preamble).encrypt(
        _NONCE, content, None
    )
    return b"".join([preamble, ciphertext, sender.signing_key.sign(_signed(preamble, ciphertext))])


def unseal(path: Path, recipient: Identity, peers: Mapping[str, Peer]) -> tuple[bytes, Peer]:
    """The content and its sender. Nothing is decrypted before the signature is checked."""
    altered = BundleError(
        f"{path} was altered or damaged after it was signed. Ask its sender for it again."
    )
    if path.stat().st_size > MAX_BUNDLE_BYTES:
        raise BundleError(f"{path} is over {MAX_BUNDLE_BYTES >> 30} GB, a bundle's limit.")
    content = path.read_bytes()
    end = content.find(b"\n", len(_MAGIC), _MAX_HEADER_BYTES) + 1
    if not content.startswith(_MAGIC) or not end:
        raise BundleError(
            f"{path} is not a fedbold bundle, or was altered. Give a file that `share` wrote."
        )
    preamble, signature = content[:end], content[-_SIGNATURE_BYTES:]
    ciphertext = memoryview(content)[end:-_SIGNATURE_BYTES]
    signed = _signed(preamble, ciphertext)
    try:
        header = BundleHeader.from_bytes(preamble[len(_MAGIC) :], "Its header")
    except FedboldError as error:
        raise BundleError(f"{path} was altered, or cannot be read here. {error}") from error

    sender = peers.get(header.sender)
    pinned = sender is not None and sender.fingerprint == header.sender_fingerprint
    if sender and pinned and not sender.signed(signed, signature):
        raise altered
    if header.recipient_fingerprint != recipient.fingerprint:
        raise BundleError(
            f"{path} is addressed to another site: {header.recipient}, with the fingerprint "
            f"{header.recipient_fingerprint[:16]}. This is {recipient.name}, with "
            f"{recipient.fingerprint[:16]}. Check --home, or ask the sender to share again."
        )
    if not (sender and pinned):
        raise BundleError(
            f"{path} says that it is from {header.sender}, but no pinned site has those keys. "
            "Unless it was altered, ask that site's operator for `site-client fingerprint`, and "
            "give the line to `site-client pin`."
        )
    try:
        one_time = X25519PublicKey.from_public_bytes(bytes.fromhex(header.one_time_key))
        cipher = _cipher(recipient.encryption_key, one_time, preamble)
        return cipher.decrypt(_NONCE, ciphertext, None), sender
    except (InvalidTag, ValueError) as error:
        raise altered from error


def _cipher(own: X25519PrivateKey, other: X25519PublicKey, preamble: bytes) -> ChaCha20Poly1305:
    return ChaCha20Poly1305(HKDF(hashes.SHA256(), 32, None, preamble).derive(own.exchange(other)))


def _signed(preamble: bytes, ciphertext: bytes | memoryview) -> bytes:
    digest = hashlib.sha256(preamble)
    digest.update(ciphertext)
    return b"fedbold bundle\0" + digest.digest()
