"""The commands as an operator types them, from scans to metrics."""

import csv
import json
import shutil
import socket
import stat

import numpy as np
import pytest
from typer.testing import CliRunner

from fedbold_client.adapting import adapt_site, predict_site
from fedbold_client.cli import app
from fedbold_client.home import SiteHome
from fedbold_client.home.ledger import BudgetError
from fedbold_client.predictions import read_predictions
from fedbold_client.trust import TrustedRegistry
from fedbold_common.errors import FedboldError
from fedbold_common.learning.adaptation import AdaptOptions
from fedbold_common.models.model_file import Model
from fedbold_server.registry import Registry


def site_client(*arguments):
    """In this process, which has already paid for importing torch."""
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.fixture
def labels(site_folders):
    table = site_folders / "phenotypes.csv"
    return ["--labels", table, "--label-column", "DX_GROUP", "--positive", "1"]


@pytest.fixture
def train(site_folders, labels, tmp_path):
    def run(name, *options):
        out = tmp_path / f"{name}.safetensors"
        home = ["--home", tmp_path / "A"]
        site_client("train", site_folders / "A", *labels, "--out", out, *home, *options)
        return Model.load(out)

    return run


@pytest.fixture
def registry(tmp_path, train):
    """It holds `asd`, and the home B trusts it."""
    registry = Registry.create(tmp_path / "C")
    registry.publish(train("asd", "--no-privacy"), "asd", allow_non_private=True)
    TrustedRegistry.pin(tmp_path / "B", registry.folder, registry.fingerprint())
    return registry


def test_the_installed_programs_from_training_to_a_new_scan(
    command, site_folders, labels, tmp_path
):
    def run(*line):
        return command(*line, cwd=tmp_path).stdout

    run("coordinator", "init", "--home", "C")
    model = "asd.safetensors"
    card = run("site-client", "train", site_folders / "A", *labels, "--out", model, "--home", "A")
    assert "epsilon 8" in card
    run("coordinator", "publish", model, "--name", "asd", "--home", "C")
    fingerprint = run("coordinator", "fingerprint", "--home", "C").strip()
    run("site-client", "trust", "C/registry", "--fingerprint", fingerprint, "--home", "B")
    run("site-client", "adapt", site_folders / "B", "--model", "asd", "--out", "run", "--home", "B")
    assert json.loads(run("site-client", "evaluate", "run", *labels, "--json"))["subjects"] == 24

    scans = sorted((site_folders / "B").iterdir())
    run("site-client", "predict", scans[5], "--adapted", "run", "--out", "new")
    adapted, new = read_predictions(tmp_path / "run"), read_predictions(tmp_path / "new")
    assert adapted["subject"] == [scan.name.partition("_rois")[0] for scan in scans]
    assert new["score"] == pytest.approx(adapted["score"][5:6], abs=1e-5)
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert "privacy-noise filtering" in summary["steps"]
    for path in (tmp_path / "run", *(tmp_path / "run").iterdir(), tmp_path / "new"):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077, path


def test_a_model_holds_no_id_and_no_path(train, site_folders):
    content = train("asd").to_bytes()
    assert str(site_folders).encode() not in content
    for scan in (site_folders / "A").iterdir():
        assert scan.name.split("_")[1].encode() not in content


def test_a_private_card_holds_only_what_the_operator_stated(train):
    card = train("asd", "--repetition-time", "2").card
    assert (card.classes.negative, card.repetition_time, card.preprocessing) == ("other", 2, None)


def test_the_ledger_stops_training_at_the_cap(train, tmp_path):
    (tmp_path / "A").mkdir()
    (tmp_path / "A" / "policy.toml").write_text("epsilon_cap = 10")
    train("first", "--cross-validate")
    assert SiteHome(tmp_path / "A").ledger.noised_epsilon() == pytest.approx(8)
    with pytest.raises(BudgetError, match="past its cap of 10"):
        train("second")
    assert not (tmp_path / "second.safetensors").exists()
    train("third", "--epsilon", "2")
    assert 8.2 < SiteHome(tmp_path / "A").ledger.noised_epsilon() < 10
    assert [entry.what for entry in SiteHome(tmp_path / "A").log.read().entries] == [
        "model written"
    ] * 2


def test_pretraining_here_and_training_from_it_spend_epsilon_once(train, site_folders, tmp_path):
    encoder = tmp_path / "encoder.safetensors"
    site_client("pretrain", site_folders / "A", "--out", encoder, "--home", tmp_path / "A")
    assert train("asd", "--from", encoder).card.parent == Model.load(encoder).sha256
    assert SiteHome(tmp_path / "A").ledger.noised_epsilon() == pytest.approx(4)


def test_the_audit_reports_both_figures(site_folders, labels):
    options = ["--no-privacy", "--repeats", "4", "--json"]
    audit = json.loads(site_client("audit", site_folders / "A", *labels, *options))
    assert audit["auc"] > 0.9
    assert audit["true_positive_rate"] > 0.3


def test_adapt_opens_no_connection(registry, site_folders, tmp_path, monkeypatch):
    opened = []
    monkeypatch.setattr(socket.socket, "__init__", lambda *arguments, **_: opened.append(arguments))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *arguments, **_: opened.append(arguments))
    summary = adapt_site(tmp_path / "B", site_folders / "B", "asd", tmp_path / "run").summary
    assert (summary.subjects, opened) == (24, [])


def test_a_withdrawal_blocks_adapt_and_predict_from_any_home(registry, site_folders, tmp_path):
    adapt_site(tmp_path / "B", site_folders / "B", "asd", tmp_path / "run")
    registry.withdraw("asd")
    with pytest.raises(FedboldError, match="withdr"):
        predict_site(tmp_path / "elsewhere", site_folders / "B", tmp_path / "run", tmp_path / "new")
    with pytest.raises(FedboldError, match="withdr"):
        adapt_site(tmp_path / "B", site_folders / "B", "asd", tmp_path / "again")


def test_earlier_results_are_never_replaced(registry, train, site_folders, tmp_path):
    before = (tmp_path / "asd.safetensors").read_bytes()
    with pytest.raises(FedboldError, match="already exists"):
        train("asd")
    with pytest.raises(FedboldError, match="already exists"):
        adapt_site(tmp_path / "B", site_folders / "B", "asd", tmp_path / "C")
    assert (tmp_path / "asd.safetensors").read_bytes() == before


def test_an_interrupted_adaptation_resumes(registry, train, site_folders, tmp_path):
    model = train("graph", "--encoder", "graph", "--no-privacy", "--epochs", "2")
    registry.publish(model, "graph", allow_non_private=True)
    epochs = []

    def watch(stage, done, total):
        if stage == "Adapting" and done:
            epochs.append(done)
            if epochs == [1, 2, 3]:
                raise KeyboardInterrupt

    def run(out, **options):
        where = (tmp_path / "B", site_folders / "B", "graph", tmp_path / out)
        return adapt_site(*where, AdaptOptions(epochs=5), **options).summary

    with pytest.raises(KeyboardInterrupt):
        run("run", progress=watch)
    assert not (tmp_path / "run").exists()
    assert run("run", progress=watch).adapted_sha256 == run("unbroken").adapted_sha256
    assert epochs.count(1) == 1
    assert not list(tmp_path.glob(".run*"))


def test_an_id_that_is_a_formula_stays_text(registry, site_folders, tmp_path):
    scans = shutil.copytree(site_folders / "B", tmp_path / "scans")
    min(scans.iterdir()).rename(scans / "=SUM(1,2)_rois_synthetic.1D")
    adapt_site(tmp_path / "B", scans, "asd", tmp_path / "run")
    with (tmp_path / "run" / "predictions.csv").open() as table:
        rows = list(csv.DictReader(table))
    exact = read_predictions(tmp_path / "run")
    assert rows[exact["subject"].index("=SUM(1,2)")]["subject"] == "'=SUM(1,2)"
    assert np.array_equal([float(row["score"]) for row in rows], exact["score"])
