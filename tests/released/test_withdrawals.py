"""The release's validated copy has the weights of its original, and no other link to it."""

import json
from pathlib import Path

import pytest

from fedbold_common.protocol.registry_format import Withdrawal
from fedbold_common.records import now
from fedbold_server.registry import Registry


def withdraw_as_the_release_did(name):
    """Release 0.1.0 withdrew by hash alone, with no cascade, and deleting the file."""
    registry = Registry(Path("coordinator"))
    current = registry._read()
    sha256 = current.catalogue.models.pop(name).sha256
    current.catalogue.withdrawn[sha256] = Withdrawal(name=name, withdrawn_at=now())
    keys = [[registry._key(kind).load(current.root)] for kind in ("targets", "online")]
    current.write_catalogue(*keys, registry._lifetime())
    next(registry.folder.glob(f"targets/{sha256}.*")).unlink()


@pytest.mark.parametrize(
    ("release", "by"),
    [("0.1.0", "this version"), ("0.1.0", "the release"), ("0.2.0", "this version")],
)
@pytest.mark.parametrize(
    ("original", "reached"),
    [("connectome-private", "validated"), ("federated-encoder", "federated")],
)
def test_a_withdrawal_reaches_what_the_release_stored(run, by, original, reached):
    run("coordinator refresh --home coordinator")
    if by == "the release":
        withdraw_as_the_release_did(original)
    else:
        assert reached in run(f"coordinator withdraw {original} --home coordinator").split()
    for line in [
        f"predict scans/LATER --adapted adapt/{reached} --out new",
        f"adapt scans/TARGET --model {reached} --out new",
    ]:
        assert "was withdrawn" in run(f"site-client {line} --home TARGET", fails=True)
    listed = json.loads(run("site-client models --json --home TARGET"))["models"]
    assert reached not in listed
    assert "connectome-open" in listed
    run("coordinator refresh --home coordinator")
    assert reached not in Registry(Path("coordinator")).catalogue().models
