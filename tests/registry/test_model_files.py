"""A model's file is adapted with no registry and no home, and is never taken for a signed one."""

import json

import pytest
from typer.testing import CliRunner

from fedbold_client.adapting import adapt_site, predict_site
from fedbold_client.cli import app
from fedbold_client.trust import TrustedRegistry, errors
from fedbold_common.data.labels import label_cohort
from fedbold_common.data.options import LabelOptions
from fedbold_common.data.scans import read_cohort
from fedbold_common.errors import FedboldError
from fedbold_common.learning.training import train
from fedbold_server.registry import Registry


@pytest.fixture
def model(site_folders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels = LabelOptions(site_folders / "phenotypes.csv", "DX_GROUP", "1")
    model = train(label_cohort(read_cohort(site_folders / "A"), labels))
    model.save("asd.safetensors")
    return model


@pytest.fixture
def registry(model, tmp_path):
    registry = Registry.create(tmp_path / "coordinator")
    registry.publish(model, "asd")
    TrustedRegistry.pin(tmp_path / "home", registry.folder, registry.fingerprint())
    return registry


def test_every_output_says_that_a_file_is_unsigned(model, site_folders, tmp_path):
    def site_client(name, *options):
        line = [name, str(site_folders / "B"), *options]
        done = CliRunner().invoke(app, line, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        assert "unsigned" in done.stderr and model.sha256 in done.stderr
        assert "trusts no registry" not in done.stderr
        return done.stdout

    site_client("check", "--model", "asd.safetensors")
    assert "(unsigned)" in site_client("adapt", "--model", "asd.safetensors", "--out", "run")
    assert "(unsigned)" in site_client("predict", "--adapted", "run", "--out", "later")
    for run in (tmp_path / "run", tmp_path / "later"):
        assert "The model is unsigned" in (run / "report.html").read_text()
        origin = json.loads((run / "summary.json").read_text())["model"]
        assert (origin["name"], origin["verified_at"]) == ("asd.safetensors", None)
    assert not (tmp_path / "default-home").exists()


def test_a_file_never_stands_in_for_a_name(model, registry, site_folders, tmp_path):
    model.copy_with(population="Planted.").save("asd")
    signed = adapt_site("home", site_folders / "B", "asd", "signed")
    assert (signed.summary.model.sha256, signed.summary.model.notices) == (model.sha256, [])
    assert "unsigned" not in (tmp_path / "signed" / "report.html").read_text()
    unsigned = adapt_site("home", site_folders / "B", "./asd", "file")
    assert list(unsigned.table.score) == list(signed.table.score)
    with pytest.raises(FedboldError, match=r"write \./asd"):
        adapt_site("no-home", site_folders / "B", "asd", "refused")
    with pytest.raises(FedboldError, match=r"absent\.safetensors is no file"):
        adapt_site("home", site_folders / "B", "absent.safetensors", "refused")


def test_a_withdrawal_reaches_a_file_its_copies_and_its_runs(model, registry, site_folders):
    scans = site_folders / "B"
    adapt_site("no-home", scans, "asd.safetensors", "run")
    model.copy_with(population="Edited.").save("copy.safetensors")
    registry.withdraw("asd")
    for file in ("asd.safetensors", "copy.safetensors"):
        with pytest.raises(errors.WithdrawnError):
            adapt_site("home", scans, file, "refused")
    with pytest.raises(errors.WithdrawnError):
        predict_site("home", scans, "run", "refused")
