"""A site's half of enrolment: make keys and a request, then install the coordinator's kit."""

from contextlib import suppress
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fedbold_client.home import SiteHome
from fedbold_client.trust import TrustedRegistry
from fedbold_common import files
from fedbold_common.errors import FedboldError
from fedbold_common.protocol.enrolment import EnrolmentRequest, Kit
from fedbold_common.protocol.roster import Roster


def flower_key_path(home: SiteHome) -> Path:
    return home.keys.folder / "flower.key"


def flower_key(home: SiteHome) -> ec.EllipticCurvePrivateKey:
    """The key that admits the site to the coordinator's port. It signs nothing else."""
    path = flower_key_path(home)
    try:
        key = serialization.load_ssh_private_key(path.read_bytes(), None)
    except (ValueError, FileNotFoundError):
        key = None
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise FedboldError(
            f"{path} is missing or damaged. Restore it, or remove it and enrol again."
        )
    return key


def request_enrolment(home: SiteHome, name: str) -> EnrolmentRequest:
    """Make whichever keys the site lacks, and a request that holds their public halves."""
    identity = home.keys.create(name)
    home.policy.write_defaults()
    if not flower_key_path(home).exists():
        private = ec.generate_private_key(ec.SECP384R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.OpenSSH,
            serialization.NoEncryption(),
        )
        files.write_bytes(flower_key_path(home), private)
    public = (
        flower_key(home)
        .public_key()
        .public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
        .decode()
    )
    signature = identity.signing_key.sign(EnrolmentRequest.signed_content(identity.public, public))
    request = EnrolmentRequest(site=identity.public, flower_key=public, signature=signature.hex())
    home.log.record("enrolment requested", f"{name}'s public keys", request.to_bytes())
    return request


def kit_path(home: SiteHome) -> Path:
    return home.path / "kit.json"


def read_kit(home: SiteHome, path: Path) -> Kit:
    """Return the coordinator's part of a roster, or the kit that an earlier release wrote."""
    with suppress(FedboldError):
        return Kit.load(path)
    roster, own = Roster.load(path), home.keys.require().public
    if own not in roster.sites:
        raise FedboldError(
            f"{path} was made for other keys than those of {own.name} in {home}. Send the "
            "coordinator this site's request, and ask for a new roster."
        )
    return roster.kit_for(own)


def install_kit(home: SiteHome, kit: Kit, fingerprint: str | None = None) -> None:
    """Pin the kit's registry, which must have `fingerprint` if that is given."""
    identity = home.keys.require()
    if kit.site_fingerprint != identity.fingerprint:
        raise FedboldError(
            f"The kit was made for other keys than those of {identity.name} in {home}. Send "
            "the coordinator this site's request, and ask for its kit."
        )
    TrustedRegistry.pin(
        home.path,
        kit.registry_url,
        fingerprint or kit.registry_fingerprint,
        kit.ca_certificate.encode(),
        first_root=kit.registry_root.encode(),
    )
    home.log.record("enrolled", f"at {kit.address}, registry {kit.registry_fingerprint}")
    kit.save(kit_path(home))


def load_kit(home: SiteHome) -> Kit:
    home.keys.require()
    if not kit_path(home).exists():
        raise FedboldError(
            f"{home} has no coordinator. Send it the request that `site-client enroll --name "
            "NAME` writes, and give its answer to `site-client enroll`, as --roster or --kit."
        )
    return Kit.load(kit_path(home))
