"""A site in CC200 works with models, bundles and plans in AAL."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from fedbold_client.cli import app
from fedbold_client.federation.plan_data import source_on_disk
from fedbold_client.home import SiteHome
from fedbold_client.sharing.export import prepare_export
from fedbold_client.trust import TrustedRegistry
from fedbold_common.data.atlases import known_atlas, map_cohort
from fedbold_common.data.options import LabelOptions, ScanOptions
from fedbold_common.data.scans import read_cohort
from fedbold_common.evaluation import metrics
from fedbold_common.learning.adaptation import adapt
from fedbold_common.learning.pretraining import pretraining_task
from fedbold_common.learning.tasks import ModelReference, TrainTask
from fedbold_common.models.model_file import Model
from fedbold_common.privacy.accounting import privacy_terms
from fedbold_scenarios import synthetic
from fedbold_scenarios.simulation import simulate
from fedbold_server.registry import Registry

AAL, CC200 = known_atlas("aal"), known_atlas("cc200")


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """A and D have AAL. B and C have the same kind of brains, seen through CC200."""
    folder = tmp_path_factory.mktemp("atlases")
    synthetic.write_sites(
        folder, [synthetic.SyntheticSite(n, 24, 2, 100, effect=0.6) for n in "ABCD"], AAL
    )
    for name in "BC":
        for subject in map_cohort(read_cohort(folder / name), CC200).subjects:
            (folder / name / f"{subject.id}_rois_aal.1D").unlink()
            np.save(folder / name / f"{subject.id}_cc200.npy", subject.runs[0])
    return folder


def test_every_command_maps_and_says_so(sites, tmp_path, monkeypatch):
    def run(*line):
        done = CliRunner().invoke(app, list(map(str, line)), catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.output

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(metrics, "RESAMPLES", 50)
    labels = ["--labels", sites / "phenotypes.csv", "--label-column", "DX_GROUP", "--positive", "1"]
    run("train", sites / "A", *labels, "--no-privacy", "--out", "m.safetensors", "--home", "A")
    registry = Registry.create(tmp_path / "coordinator")
    registry.publish(Model.load(tmp_path / "m.safetensors"), "asd", allow_non_private=True)
    TrustedRegistry.pin(tmp_path / "B", registry.folder, registry.fingerprint())
    source, target = SiteHome(tmp_path / "A"), SiteHome(tmp_path / "B")
    sender, recipient = source.keys.create("A"), target.keys.create("B")
    target.peers.pin(sender.public)
    source.peers.pin(recipient.public)
    source.policy.path.write_text("allow_sharing = true")
    table = LabelOptions(sites / "phenotypes.csv", "DX_GROUP", "1")
    prepare_export(source, sites / "A", table, "B", tmp_path / "a.bundle").write()

    for command, *options in [
        ("adapt", "--model", "asd"),
        ("predict", "--adapted", "adapt"),
        ("compare", "--bundle", "a.bundle"),
    ]:
        output = run(command, sites / "B", *options, "--out", command, "--home", "B")
        summary = json.loads((tmp_path / command / "summary.json").read_text())
        assert summary["atlas_mapping"]["covered"] == 108
        for text in (output, (tmp_path / command / "report.html").read_text()):
            assert "108 of its 116 regions (93%)" in text


def test_sites_in_two_atlases_pretrain_and_train_together(sites):
    table = LabelOptions(sites / "phenotypes.csv", "DX_GROUP", "1")
    served = {name: source_on_disk(sites / name, ScanOptions(), table, print) for name in "ABCD"}
    cohorts = {name: site.label(site.read(AAL)) for name, site in served.items()}
    held_out = cohorts.pop("D")
    unmapped = {name: read_cohort(sites / name) for name in cohorts}
    encoder = simulate(pretraining_task("connectome", AAL, private=False, public=True), unmapped)
    task = TrainTask(
        encoder="connectome",
        atlas=AAL,
        classes=held_out.classes,
        parent=ModelReference(name="encoder", sha256=encoder.sha256),
        privacy=privacy_terms(40, 1e-5),
    )
    model = simulate(task, cohorts, encoder)
    assert model.card.atlas == AAL
    assert metrics.auc(held_out.labels, adapt(model, held_out.cohort).predictions.score) > 0.8
