"""Encoders and models from public scans: a folder, or ABIDE through a stand-in for its host."""

import json

import pytest
from typer.testing import CliRunner

from fedbold_common.errors import FedboldError
from fedbold_common.learning.training import TrainingOptions, train
from fedbold_common.models.describe import describe_card
from fedbold_common.models.model_file import Model
from fedbold_scenarios.cli import app
from fedbold_scenarios.synthetic import SyntheticSite, simulate
from fedbold_server.registry import Registry


def scenario(*words):
    done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.fixture
def registry(tmp_path):
    return Registry.create(tmp_path / "coordinator")


def test_one_command_takes_abide_to_a_described_model(abide_mirror, registry, tmp_path):
    out, home = tmp_path / "asd.safetensors", tmp_path / "coordinator"
    said = scenario("public-model", "--out", out, "--name", "asd", "--home", home)
    card = Model.load(out).card
    assert registry.get("asd").sha256 == Model.load(out).sha256
    assert (card.kind, card.public_data, card.privacy, card.atlas.name) == (
        "source",
        True,
        None,
        "aal",
    )
    assert (card.classes.positive, card.classes.negative) == ("autism", "control")
    assert card.population == (
        "12 people with autism and 12 controls, aged 10 to 33 (median 22), 75% male."
    )
    assert card.preprocessing == "DPARSF, global signal regression, band-pass 0.01-0.1 Hz"
    left_out = {each.site.name: each.figures.subjects for each in card.validation.by_site}
    assert left_out == {"NYU": 6, "UM": 12, "USM": 6}
    assert all(each in said for each in ("CC BY-NC-SA 3.0", "Di Martino", "At UM: AUC"))

    # nilearn's own copy has one folder for all sites, and gives the same model.
    cache, again = tmp_path / "nilearn/ABIDE_pcp", tmp_path / "again.safetensors"
    options = ["--data", cache / "dparsf/filt_global", "--public", "--pipeline", "dparsf"]
    options += ["--labels", next(cache.glob("*.csv")), "--label-column", "DX_GROUP"]
    scenario("public-model", *options, "--positive", 1, "--out", again)
    assert Model.load(again).card == card


def test_a_public_encoder_is_signed_and_hands_its_terms_on(abide_mirror, registry, tmp_path):
    scenario("public-encoder", "--name", "abide", "--home", tmp_path / "coordinator")
    encoder = registry.get("abide")
    card = encoder.card
    assert (card.public_data, card.cohort_size, card.atlas.name) == (True, 24, "aal")
    assert [site.name for site in card.sites] == ["NYU", "UM", "USM"]
    site = simulate(SyntheticSite("own", 12, time_points=80), card.atlas)
    child = train(site, TrainingOptions(parent=encoder))
    assert "CC BY-NC-SA 3.0" in dict(describe_card(child.card))["Data"]


@pytest.mark.parametrize("command", ["public-encoder", "public-model"])
def test_a_folder_is_used_only_once_it_is_declared_public(
    command, registry, site_folders, tmp_path
):
    words = [command, "--name", "own", "--data", site_folders, "--home", tmp_path / "coordinator"]
    with pytest.raises(FedboldError, match="add --public"):
        scenario(*words)
    assert not registry.catalogue().models
    card = json.loads(scenario(*words, "--public", "--json"))["card"]
    assert [site.name for site in registry.get("own").card.sites] == list("ABCD")
    assert (card["data_terms"], card["population"], card["preprocessing"]) == (None, None, None)


def test_another_study_states_its_own_classes_and_terms(site_folders, tmp_path):
    words = ["--data", site_folders, "--public", "--out", tmp_path / "adhd.safetensors"]
    words += ["--labels", site_folders / "phenotypes.csv", "--label-column", "DX_GROUP"]
    words += ["--positive", 2, "--class-names", "adhd,control", "--data-terms", "CC0."]
    said = scenario("public-model", *words)
    assert "positive: adhd" in said and "Data: CC0." in said and "ABIDE" not in said


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "Give --out"),
        (["--out", "host/Phenotypic_V1_0b_preprocessed1.csv"], "already exists"),
        (["--name", "asd", "--home", "nowhere"], "coordinator init"),
    ],
)
def test_a_wrong_destination_is_found_before_the_download(
    abide_mirror, tmp_path, monkeypatch, options, message
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FedboldError, match=message):
        scenario("public-model", *options)
    assert abide_mirror == []
