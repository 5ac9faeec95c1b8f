"""How a site joins and stays in touch: its request, the kit, and its proof of membership."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import Field

from fedbold_common.errors import FedboldError
from fedbold_common.protocol.peer import Peer
from fedbold_common.protocol.registry_format import sha256_of
from fedbold_common.records import Document, Hex32

RELEASE_HEADER = "fedbold-release"
VISIT_HEADER = "fedbold-visit"
"""Sent by a site that means to leave. It comes back on a poll once no run will ask that site."""
REGISTRY_PATH = "/registry"
FLEET_PATH = "/v1/fleet"

HEARTBEAT_SECONDS = 3
"""The coordinator hears from a connected site this often, even while the site works."""
SILENCE_SECONDS = 10
"""A site that is silent for this long is not connected."""
CALL_TIMEOUT_SECONDS = 15
"""A call on which no byte moves for this long is given up."""

_PROOF_HEADER = "fedbold-member"
_PROOF_LIFETIME_SECONDS = 300

_ADDRESS = r"^([A-Za-z0-9][A-Za-z0-9.-]{0,252}|\[[0-9A-Fa-f:]+\]):(\d{1,5})$"
Address = Annotated[str, Field(pattern=_ADDRESS)]


def split_address(address: str) -> tuple[str, int]:
    match = re.fullmatch(_ADDRESS, address)
    if not match or not 0 < int(match[2]) < 2**16:
        raise FedboldError(f"{address!r} is not HOST:PORT. Write it as hub.example.org:9443.")
    return match[1].strip("[]"), int(match[2])


class EnrolmentRequest(Document):
    """Public keys only. The signature ties Flower's key to the site's identity."""

    site: Peer
    flower_key: str = Field(max_length=1000)
    signature: str = Field(pattern=r"^[0-9a-f]{128}$")

    @staticmethod
    def signed_content(site: Peer, flower_key: str) -> bytes:
        return f"fedbold enrolment\0{site.fingerprint}{flower_key}".encode()


class Kit(Document):
    """Public facts only: where the coordinator is, and how to recognise it and its registry."""

    site_fingerprint: Hex32
    address: Address
    ca_certificate: str
    registry_root: str

    @property
    def registry_fingerprint(self) -> str:
        return sha256_of(self.registry_root.encode())

    @property
    def registry_url(self) -> str:
        return f"https://{self.address}{REGISTRY_PATH}"


@dataclass(frozen=True)
class MembershipProof:
    """Admits a request to the registry on the coordinator's port.

    It is signed for the certificate authority that the site checks the server against, so a server
    under another authority, such as a mirror, cannot pass it on.
    """

    name: str
    signed_at: int
    signature: bytes

    @classmethod
    def sign(cls, name: str, key: Ed25519PrivateKey, ca_certificate: str) -> "MembershipProof":
        moment = int(time.time())
        return cls(name, moment, key.sign(_proof_content(ca_certificate, moment)))

    @classmethod
    def from_headers(cls, headers: Mapping[str, str]) -> "MembershipProof | None":
        match = re.fullmatch(r"(\S+) ([0-9]{1,12}) ([0-9a-f]{128})", headers.get(_PROOF_HEADER, ""))
        return cls(match[1], int(match[2]), bytes.fromhex(match[3])) if match else None

    def to_headers(self) -> dict[str, str]:
        return {_PROOF_HEADER: f"{self.name} {self.signed_at} {self.signature.hex()}"}

    def holds(self, site: Peer, ca_certificate: str) -> bool:
        fresh = abs(time.time() - self.signed_at) < _PROOF_LIFETIME_SECONDS
        return fresh and site.signed(_proof_content(ca_certificate, self.signed_at), self.signature)


def _proof_content(ca_certificate: str, moment: int) -> bytes:
    return f"fedbold registry\0{moment}\0{''.join(ca_certificate.split())}".encode()
