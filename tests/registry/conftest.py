"""A coordinator with one published model, reached from a folder and from real servers."""

import functools
import ipaddress
import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fedbold_client.trust import TrustedRegistry
from fedbold_common.data.cohort import Atlas, Classes
from fedbold_common.models.card import Card
from fedbold_common.models.model_file import Model
from fedbold_common.privacy.accounting import PrivacyTerms
from fedbold_server.registry import Registry


@pytest.fixture
def make_model():
    def make(value=1.0, **fields):
        card = {
            "kind": "source",
            "encoder": "connectome",
            "atlas": Atlas(size=4, name="tiny"),
            "classes": Classes(positive="1", negative="2"),
            "cohort_size": 50,
            "privacy": PrivacyTerms(epsilon=7.5, delta=1e-5),
        }
        return Model(Card(**card | fields), {"head.weight": np.full(6, value, np.float32)})

    return make


@pytest.fixture
def registry(tmp_path, make_model):
    made = Registry.create(tmp_path / "C")
    made.publish(make_model(), "asd")
    return made


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """A self-signed certificate for loopback, and a file that holds it with its key."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=registry")
    address = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    start, end = (datetime.now(UTC) + timedelta(days=days) for days in (-1, 1))
    pem = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, start, end)
        .add_extension(x509.SubjectAlternativeName([address]), critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    chain = tmp_path_factory.mktemp("tls") / "chain.pem"
    chain.write_bytes(private + pem)
    return SimpleNamespace(pem=pem, chain=chain)


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(params=["folder", "http", "https"])
def place(request, registry, certificate, monkeypatch):
    """Where a site finds the registry. `cut_off` takes the disk or the server away."""
    folder = registry.folder
    if request.param == "folder":
        yield SimpleNamespace(
            location=folder, ca=None, cut_off=lambda: folder.rename(folder.with_name("away"))
        )
        return
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(QuietHandler, directory=folder)
    )
    if request.param == "https":
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate.chain)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def stop():
        server.shutdown()
        server.server_close()

    yield SimpleNamespace(
        location=f"{request.param}://127.0.0.1:{server.server_port}/",
        ca=certificate.pem if request.param == "https" else None,
        cut_off=stop,
    )
    stop()


@pytest.fixture
def site(tmp_path, registry, place):
    return TrustedRegistry.pin(tmp_path / "B", place.location, registry.fingerprint(), place.ca)


@pytest.fixture
def folder_site(tmp_path, registry):
    return TrustedRegistry.pin(tmp_path / "B", registry.folder, registry.fingerprint())
