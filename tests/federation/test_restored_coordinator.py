"""A coordinator's old backup admits nobody until its operator has checked it."""

import json
import shutil

import numpy as np
import pytest

from fedbold_client.federation import doctor
from fedbold_client.federation.enrolment import request_enrolment
from fedbold_client.trust.errors import RollbackError, WithdrawnError
from fedbold_common.errors import FedboldError
from fedbold_common.models.card import Card
from fedbold_common.models.model_file import Model
from fedbold_server.home import CoordinatorHome


@pytest.fixture
def home(hub, parties, tmp_path):
    opened = CoordinatorHome.open(tmp_path / "hub")
    opened.members.address("127.0.0.1:9")
    opened.members.admit([request_enrolment(each.home, name) for name, each in parties.items()])
    return opened


def back_up(home):
    """Returns what copies this moment's files back over the home."""
    copy = shutil.copytree(home.path, home.path.with_suffix(".backup"))
    return lambda: shutil.copytree(copy, home.path, dirs_exist_ok=True)


def test_a_revoked_site_does_not_come_back_in_silence(home, hub):
    restore = back_up(home)
    hub("revoke", "D")
    assert len(home.members.node_keys()) == 3
    restore()
    assert home.members.node_keys() == {}
    for command in ("roster", "refresh", "serve", "pretrain --name encoder"):
        assert "coordinator restored" in hub(*command.split(), fails=True)
    assert "was restored or copied" in json.loads(hub("status", "--json"))["restored"]
    assert "Enrolled: A, B, C, D" in hub("restored", typed="n", fails=True)
    hub("revoke", "D")
    assert home.members.node_keys() == {}
    assert "Revoked: D" in hub("restored", "--yes")
    assert list(home.members.enrolled()) == list("ABC")


def test_one_command_lets_sites_read_the_registry_again(home, hub, parties, small_atlas):
    registry, site = home.registry, parties["A"].home
    card = Card(kind="encoder", encoder="graph", atlas=small_atlas, cohort_size=1, public_data=True)
    for number, name in enumerate(["good", "bad"]):
        registry.publish(Model(card, {"weight": np.full(2, number, np.float32)}), name)
    site.registry.pin(site.path, registry.folder, registry.fingerprint())
    restore = back_up(home)
    registry.withdraw("bad")
    for _ in range(2):
        for _ in range(5):
            registry.refresh()
        site.registry.fetch("good")
        restore()
        with pytest.raises(RollbackError, match="coordinator restored"):
            site.registry.fetch("good")
        hub("restored", "--yes")
        site.registry.fetch("good")
    with pytest.raises(WithdrawnError):
        site.registry.fetch("bad")
    with pytest.raises(FedboldError, match="lists bad, which it had withdrawn"):
        doctor._registry(site)
