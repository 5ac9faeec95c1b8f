"""The README's commands and the docs' Python run as they are written, on synthetic stand-ins."""

import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

import nibabel
import numpy as np
import pytest

import fedbold
from fedbold_common.data.atlases import known_atlas
from fedbold_common.data.cohort import Atlas
from fedbold_scenarios.synthetic import SyntheticSite, write_sites

ROOT = Path(__file__).parents[2]
SITES = ("NYU", "UM", "USM", "KKI")
INSTALLING = re.compile(r"(make|pip|python3?|git|cd|\.) ")
"""The lines that install fedbold or run this suite, which CI has done by now."""


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    return [text for language, text in found if language in languages]


def write_stand_ins(names, atlas=None):
    sites = [SyntheticSite(name, subjects=24, time_points=100, effect=0.6) for name in names]
    write_sites(Path(), sites, atlas or Atlas(size=16, name="synthetic"))


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


def run_block(text):
    lines = [line for line in text.replace("\\\n", "").splitlines() if not INSTALLING.match(line)]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-euxc", "\n".join(lines)],
        env=os.environ | {"PATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert [each for each in re.findall(r"--out (\S+)", text) if not Path(each).exists()] == []


def test_the_readme_goes_from_nothing_to_a_report_and_on_to_a_consortium(abide_mirror):
    first, *others = blocks("README.md", "", "sh", "bash")
    write_stand_ins(["scans", "cohort"], known_atlas("aal"))
    run_block(first)
    report = Path("run/report.html").read_text()
    assert "unsigned" in report and "CC BY-NC-SA" in report
    assert len(Path("run/predictions.csv").read_text().splitlines()) == 1 + 24
    assert len(abide_mirror) == 1 + 24 and not Path(os.environ["FEDBOLD_HOME"]).exists()

    run_block("".join(others))
    report = Path("signed-run/report.html").read_text()
    assert "Step 2" in report and "CC BY-NC-SA" in report and "unsigned" not in report


@pytest.mark.filterwarnings("ignore:.*labels with no scan here")
def test_the_python_of_the_api_page_and_of_the_readme_runs():
    write_stand_ins(SITES)
    regions = np.arange(1, 17, dtype=np.int32).reshape(4, 2, 2)
    nibabel.Nifti1Image(regions, np.eye(4)).to_filename("atlas.nii.gz")
    bold = np.random.default_rng(0).normal(size=(4, 2, 2, 100))
    nibabel.Nifti1Image(bold, np.eye(4)).to_filename("sub-01_bold.nii.gz")
    names = {}
    for block in blocks("docs/python-api.md", "python"):
        exec(block, names)
    assert names["summary"]["methods"][0]["mean"]["auc"]["value"] > 0.7
    for block in blocks("README.md", "python"):
        exec(block, {name: names[name] for name in ("X", "y", "X_target")})


def test_every_name_in_the_api_pages_reference_can_be_imported():
    page = (ROOT / "docs/python-api.md").read_text()
    rows = re.findall(r"^\| `(fedbold_[\w.]+)` \| (.*?) \|", page, re.M)
    assert len(rows) > 25
    for module, cell in rows:
        for name in re.findall(r"`(\w+)[^`]*`", cell):
            assert hasattr(import_module(module), name), f"{module}.{name}"


def test_the_plugin_pages_classes_work(monkeypatch):
    module = ModuleType("mylab")
    exec("".join(blocks("docs/plugins.md", "python")), vars(module))
    monkeypatch.setitem(sys.modules, "mylab", module)
    write_stand_ins(["NYU", "UM"])
    for name in ("NYU", "UM"):
        path = min(Path(name).iterdir())
        series = np.loadtxt(path)
        series[:, 3] = 0  # A flat region, as many real scans have.
        np.savetxt(
            path, series, delimiter="\t", header=path.read_text().split("\n")[0], comments=""
        )
    with pytest.warns(UserWarning):
        source, target = (
            fedbold.read_site(name, "phenotypes.csv", label_column="DX_GROUP", positive=1)
            for name in ("NYU", "UM")
        )
    scores = module.CentredRidge().fit(source.X, source.y, target.X).decision_function(target.X)
    assert np.mean((scores > 0) == target.y) > 0.7
    model = fedbold.SourceFreeClassifier("mylab:PoweredEdges", epsilon=None).fit(source, source.y)
    assert model.adapt(target, prevalence=0.5).score(target, target.y) > 0.7
    loaded = fedbold.SourceFreeClassifier.load(model.model_, plugin="mylab:PoweredEdges")
    assert np.array_equal(loaded.predict(target), model.predict(target))
    settings = {"steps": ["centre", "mfe", "mylab:RemoveStrength"]}
    model = fedbold.SourceFreeClassifier(epsilon=None, settings=settings).fit(source, source.y)
    assert "removal of mean connectivity" in model.adapt(target).adaptation_.steps
    encoder = fedbold.pretrain(target, "mylab:CentredEdges")
    assert encoder.card.privacy.epsilon == 1 and encoder.weights["mean"].any()
    model = fedbold.SourceFreeClassifier("mylab:CentredEdges", pretrained=encoder)
    assert model.fit(source, source.y).model_.card.parent == encoder.sha256
