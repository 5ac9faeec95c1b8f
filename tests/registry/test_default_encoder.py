"""`train` starts from the registry's encoder when exactly one fits, and says what it did."""

import json

import pytest
from typer.testing import CliRunner

from fedbold_client.cli import app
from fedbold_client.training import train_at_site
from fedbold_client.trust import TrustedRegistry
from fedbold_common.data.cohort import Atlas
from fedbold_common.data.options import LabelOptions, ScanOptions
from fedbold_common.errors import FedboldError
from fedbold_common.learning.pretraining import pretrain, pretraining_task
from fedbold_common.learning.training import TrainingOptions
from fedbold_common.privacy.accounting import privacy_terms
from fedbold_scenarios.synthetic import SyntheticSite, simulate
from fedbold_server.federation.planning import registry_encoder
from fedbold_server.home import CoordinatorHome
from fedbold_server.registry import Registry


@pytest.fixture
def publish(tmp_path, small_atlas):
    registry = Registry.create(tmp_path / "coordinator")
    TrustedRegistry.pin(tmp_path / "site", registry.folder, registry.fingerprint())

    def run(name, atlas=small_atlas, **choices):
        cohort = simulate(SyntheticSite(name, 12, time_points=50), atlas).cohort
        return registry.publish(pretrain({name: cohort}, **choices), name, True).sha256

    return run


@pytest.fixture
def train(site_folders, tmp_path):
    def run(*options):
        words = ["train", site_folders / "A", "--labels", site_folders / "phenotypes.csv"]
        words += ["--label-column", "DX_GROUP", "--positive", "1", "--json", "--yes", *options]
        words += ["--out", tmp_path / "model.safetensors", "--home", tmp_path / "site"]
        done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
        (tmp_path / "model.safetensors").unlink()
        return json.loads(done.stdout)["card"], " ".join(done.stderr.split())

    return run


def test_those_that_do_not_fit_are_passed_over_with_the_reason(publish, train):
    publish("larger", Atlas(size=20))
    publish("consented", private=False)
    publish("costly", epsilon=3.5)
    card, said = train()
    assert (card["parent"], card["privacy"]["epsilon"]) == (None, 8)
    assert card["settings"]["networks"] == 12
    for reason in ("larger has another atlas", "consented has no epsilon", "costly leaves too"):
        assert reason in said
    assert "With an encoder" in said

    fitting = publish("shared")
    card, said = train()
    assert (card["parent"], card["privacy"]["epsilon"]) == (fitting, 4)
    assert "Starting from the registry's encoder shared" in said


@pytest.mark.parametrize("options", [("--from", "none"), ("--no-privacy",)])
def test_it_can_be_left_out(publish, train, options):
    publish("shared")
    assert train(*options)[0]["parent"] is None


def test_two_that_fit_leave_the_choice_to_the_operator(publish, train, tmp_path):
    publish("first")
    second = publish("second", public=True)
    with pytest.raises(
        FedboldError, match=r"first, second\. Name one with --from, or give --from none"
    ):
        train()
    assert train("--from", "second")[0]["parent"] == second

    Registry(tmp_path / "coordinator").withdraw("first")
    assert train()[0]["parent"] == second


def test_python_has_the_commands_defaults(publish, small_atlas, tmp_path):
    site = simulate(SyntheticSite("site", 12, time_points=50), small_atlas)

    def card(name, **choices):
        inputs = TrainingOptions(), ScanOptions(), LabelOptions("unread.csv", "dx", "1")
        made = train_at_site(tmp_path / "site", site, tmp_path / name, *inputs, **choices).card
        return made.parent, made.privacy.epsilon

    shared = publish("shared")
    assert card("first") == (shared, 4)
    assert card("second", seek_encoder=False) == (None, 8)
    publish("other")
    with pytest.raises(FedboldError, match="Name one with `parent`, or give `seek_encoder=False`"):
        card("third")
    assert pretraining_task(None, small_atlas, recipe="paper", private=False).encoder == "graph"


def test_the_coordinator_chooses_by_the_same_rule(publish, tmp_path):
    def chosen(encoder=None, atlas=None):
        home = CoordinatorHome(tmp_path / "coordinator")
        return registry_encoder(home, encoder, atlas, privacy_terms(2, 1e-5)).name

    publish("costly", epsilon=2)
    assert chosen() is None
    publish("shared")
    assert (chosen(), chosen("graph"), chosen(atlas=Atlas(size=20))) == ("shared", None, None)
