"""The coordinator's own certificate authority, which sites trust through the roster."""

import ipaddress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID
from filelock import FileLock

from fedbold_common import files
from fedbold_common.protocol.processes import LOOPBACK

_LIFETIME = timedelta(days=3650)
_AUTHORITY = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "fedbold coordinator authority")])
_SERVER = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "fedbold coordinator")])
_SIGNS_CERTIFICATES = x509.KeyUsage(
    key_cert_sign=True,
    crl_sign=True,
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    encipher_only=False,
    decipher_only=False,
)


@dataclass(frozen=True)
class CertificateAuthority:
    folder: Path

    def certificate(self) -> bytes:
        """The authority's own certificate, made on first use."""
        path = self.folder / "ca.pem"
        with FileLock(files.private_folder(self.folder) / "lock", mode=files.OWNER_ONLY):
            if not path.exists():
                key = ec.generate_private_key(ec.SECP256R1())
                draft = (
                    _draft(_AUTHORITY, key, key)
                    .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
                    .add_extension(_SIGNS_CERTIFICATES, critical=True)
                )
                _save(path, draft.sign(key, hashes.SHA256()), key)
        return path.read_bytes()

    def discard(self) -> None:
        """Delete every key and certificate, so that the next use makes a new authority."""
        for name in ("ca.pem", "ca.key", "server.pem", "server.key"):
            (self.folder / name).unlink(missing_ok=True)

    def issue(self, host: str) -> tuple[Path, Path]:
        """The files of a fresh certificate, for `host` and for loopback, and of its key."""
        self.certificate()
        signer = serialization.load_pem_private_key((self.folder / "ca.key").read_bytes(), None)
        assert isinstance(signer, ec.EllipticCurvePrivateKey)
        key, path = ec.generate_private_key(ec.SECP256R1()), self.folder / "server.pem"
        names = [_alternative_name(each) for each in dict.fromkeys([host, LOOPBACK])]
        draft = (
            _draft(_SERVER, key, signer)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        )
        _save(path, draft.sign(signer, hashes.SHA256()), key)
        return path, path.with_suffix(".key")


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _draft(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, signer: ec.EllipticCurvePrivateKey
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(_AUTHORITY)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + _LIFETIME)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(issuer, critical=False)
    )


def _save(path: Path, certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> None:
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    files.write_bytes(path.with_suffix(".key"), private)
    files.write_bytes(path, certificate.public_bytes(serialization.Encoding.PEM))
