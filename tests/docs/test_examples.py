"""Every block of the manual runs here as written, on synthetic stand-ins for the files it names.

A block with `<!-- not run: why -->` above it is only parsed, by `test_command_lines.py`.
"""

import os
import re
import runpy
import shutil
import subprocess
import sys
import tomllib
from importlib import import_module
from pathlib import Path

import nibabel
import numpy as np
import pytest

import fedbold
from fedbold_client.home.policy import Policy, PolicyFile
from fedbold_common.data.atlases import known_atlas
from fedbold_common.data.cohort import Atlas
from fedbold_common.data.labels import label_cohort
from fedbold_common.data.options import LabelOptions
from fedbold_common.data.scans import read_cohort
from fedbold_common.job import run_here
from fedbold_scenarios.studies.study import load_study
from fedbold_scenarios.synthetic import SyntheticSite, write_sites

# The stand-ins' effect is large, so that a few subjects show it.
pytestmark = pytest.mark.filterwarnings("ignore:The patients and the controls differ as plainly")

TESTS = Path(__file__).parents[1]
LABELS = "--labels phenotypes.csv --label-column DX_GROUP --positive 1"
RUN_HERE = {
    "README.md": {"sh", "python"},
    "first-report.md": {"sh"},
    "data.md": {"sh"},
    "extracting.md": {"sh"},
    "scenarios.md": {"sh", "toml"},
    "python-api.md": {"python", "toml"},
    "joining.md": {"sh", "toml"},
    "deployment.md": {"sh"},
    "methods.md": {"sh"},
    "federation.md": {"python"},
    "differential-privacy.md": {"sh"},
}
"""The languages of each page whose blocks a test below runs."""


@pytest.fixture
def examples(blocks):
    def texts(page, language):
        assert language in RUN_HERE[page]
        found = [each for each in blocks[page] if each.language == language]
        return [each.text for each in found if not each.why_not_run]

    return texts


@pytest.fixture
def follow(examples, shell):
    def run(page):
        lines = "".join(examples(page, "sh")).replace("\\\n", " ").splitlines()
        return [shell(line) for line in lines]

    return run


def write_stand_ins(names, atlas=None, folder=Path(), subjects=24):
    sites = [SyntheticSite(name, subjects, time_points=100, effect=0.6) for name in names]
    write_sites(folder, sites, atlas or Atlas(size=16, name="synthetic"))


def pin_model(shell, scans):
    """Train asd.safetensors, and put it in a registry that the site trusts."""
    shell(f"site-client train {scans} {LABELS} --public --out asd.safetensors")
    shell("coordinator init --home C")
    shell("coordinator publish asd.safetensors --name asd --home C")
    shell('site-client trust C/registry --fingerprint "$(coordinator fingerprint --home C)"')


def test_every_block_is_run_or_says_why_not(pages, blocks):
    for page, found in blocks.items():
        assert len(re.findall(r"```|~~~", pages[page])) == 2 * len(found), page
        for block in found:
            if block.language == "text":
                assert not re.search(r"^\W*(site-client|coordinator|scenario) ", block.text, re.M)
            elif block.why_not_run:
                assert block.language in ("sh", "ini"), f"{page}: {block.text}"
            else:
                assert block.language in RUN_HERE.get(page, ()), f"{page}: {block.text}"


def test_the_readme_goes_from_nothing_to_a_report_and_on_to_a_consortium(
    abide_mirror, examples, shell
):
    first, *others = examples("README.md", "sh")
    write_stand_ins(["scans", "cohort"], known_atlas("aal"))
    _, install, *commands = first.splitlines()
    assert install.startswith("pip install"), "CI has done the first two lines by now."
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(
        ["bash", "-euc", "\n".join(commands)],
        env=os.environ | {"PATH": path},
        stdin=subprocess.DEVNULL,
        check=True,
    )
    report = Path("run/report.html").read_text()
    assert "unsigned" in report and "CC BY-NC-SA" in report
    assert len(Path("run/predictions.csv").read_text().splitlines()) == 1 + 24
    assert len(abide_mirror) == 1 + 24 and not Path(os.environ["FEDBOLD_HOME"]).exists()

    for line in "".join(others).replace("\\\n", " ").splitlines():
        shell(line)
    report = Path("signed-run/report.html").read_text()
    assert "Step 2" in report and "CC BY-NC-SA" in report and "unsigned" not in report


def test_the_first_report(abide_mirror, follow):
    write_stand_ins(["scans"], known_atlas("aal"))
    header, *rows = Path("phenotypes.csv").read_text().splitlines()
    rows = [f"{row},{8 + number % 11},{1 + number % 3 // 2}" for number, row in enumerate(rows)]
    Path("phenotypes.csv").write_text("\n".join([f"{header},AGE_AT_SCAN,SEX", *rows]))
    Path("new-scans").mkdir()
    shutil.move(min(Path("scans").iterdir()), "new-scans")
    write_stand_ins(["NYU", "Peking"], folder=Path("adhd200"))
    table = (path := Path("adhd200/phenotypes.csv")).read_text().replace("DX_GROUP", "diagnosis")
    path.write_text(table.replace(",1\n", ",ADHD\n").replace(",2\n", ",Control\n"))

    follow("first-report.md")
    assert "AGE_AT_SCAN" in Path("run/report.html").read_text()
    assert len(Path("new/predictions.csv").read_text().splitlines()) == 1 + 1
    assert "ADHD-200" in fedbold.Model.load("adhd.safetensors").card.data_terms


@pytest.fixture
def fmriprep(shell):
    """Twelve subjects' images, and a model in their atlas."""
    study = runpy.run_path(TESTS / "extraction/conftest.py")["Study"](Path("derivatives"))
    shared_pattern = np.eye(study.regions) + 0.5 * study.noise(study.regions)
    for number in range(1, 13):
        study.add(study.noise(seed=number) @ shared_pattern, subject=f"{number:02}")
    rows = [f"sub-{number:02},{1 + number % 2}" for number in range(1, 13)]
    Path("phenotypes.csv").write_text("\n".join(["participant_id,DX_GROUP", *rows]))
    shell(f"site-client extract derivatives/fmriprep --atlas {study.atlas} --out scans")
    pin_model(shell, "scans")
    return study


def test_extracting(fmriprep, follow):
    follow("extracting.md")
    assert len(Path("run/predictions.csv").read_text().splitlines()) == 1 + 12


def test_checking_data(fmriprep, follow):
    shutil.copy(fmriprep.atlas, "atlas-Schaefer2018Combined_dseg.nii.gz")
    Path("halfpipe").mkdir()
    for number in range(3):
        name = f"halfpipe/sub-{number}_task-rest_atlas-Schaefer2018Combined_timeseries.tsv"
        np.savetxt(name, fmriprep.noise(seed=number), delimiter="\t")
    assert len(follow("data.md")) == 2


def test_comparing_methods(examples, follow):
    first, mine, *fragments = examples("scenarios.md", "toml")
    Path("first.toml").write_text(first)
    Path("mine.toml").write_text(mine)
    write_stand_ins(["north", "south"], folder=Path("sites"))
    follow("scenarios.md")
    assert len(Path("first/results.csv").read_text().splitlines()) == 1 + 2 * 4 * 2
    assert len(Path("mine/results.csv").read_text().splitlines()) == 1 + 2 * 2
    for fragment in fragments:
        (key,) = tomllib.loads(fragment)
        others = re.sub(rf"^{key} = \[.*?^\]\n", "", first, flags=re.M | re.S)
        Path("changed.toml").write_text(others + fragment)
        assert len(getattr(load_study("changed.toml"), key)) == 2


def api_and_plugins(examples):
    found = examples("python-api.md", "python")
    start = next(place for place, text in enumerate(found) if "class CentredRidge" in text)
    return found[:start], found[start:]


@pytest.mark.filterwarnings("ignore:.*labels with no scan here")
def test_the_python_of_the_api_page_and_of_the_readme_runs(examples):
    write_stand_ins(["NYU", "UM", "USM", "KKI"])
    regions = np.arange(1, 17, dtype=np.int32).reshape(4, 2, 2)
    nibabel.Nifti1Image(regions, np.eye(4)).to_filename("atlas.nii.gz")
    bold = np.random.default_rng(0).normal(size=(4, 2, 2, 100))
    nibabel.Nifti1Image(bold, np.eye(4)).to_filename("sub-01_bold.nii.gz")
    names = {}
    for block in api_and_plugins(examples)[0]:
        exec(block, names)
    assert names["summary"]["methods"][0]["mean"]["auc"]["value"] > 0.7
    for block in examples("README.md", "python"):
        exec(block, {name: names[name] for name in ("X", "y", "X_target")})


def test_the_plugins_work(examples, shell, monkeypatch):
    Path("mylab.py").write_text("".join(api_and_plugins(examples)[1]))
    monkeypatch.syspath_prepend(Path.cwd())
    module = import_module("mylab")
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

    (study,) = examples("python-api.md", "toml")
    Path("lab.toml").write_text(study + 'tasks = [{ source = "NYU", target = "UM" }]')
    assert "deferred" in shell("scenario run lab.toml --data . --out results")


def test_training_at_a_site_and_continuing(examples, follow):
    write_stand_ins(["scans", "NYU"])
    first = min(Path("scans").iterdir())
    first.rename("scans/NYU_0050952_rois_synthetic.1D")
    table = Path("phenotypes.csv")
    table.write_text(table.read_text().replace(first.name.split("_")[1], "50952"))
    assert re.search("Model file .* yes", follow("joining.md")[-1])
    card = fedbold.Model.load("next.safetensors").card
    assert len(card.steps) == 2 and card.classes.positive == "autism"
    (policy,) = examples("joining.md", "toml")
    assert set(tomllib.loads(policy)) == set(Policy.model_fields) - {"format_version"}
    Path("policy.toml").write_text(policy)
    assert PolicyFile(Path("policy.toml")).load() == Policy()


def test_publishing_a_file(follow, shell):
    write_stand_ins(["scans"])
    shell(f"site-client train scans {LABELS} --out asd.safetensors")
    assert "epsilon 8" in follow("deployment.md")[-1]


def test_a_public_encoder_and_sharing(abide_mirror, examples, shell):
    encoder, pinning, sharing = (text.replace("\\\n", " ") for text in examples("methods.md", "sh"))
    shell("coordinator init")
    shell(encoder)
    assert "encoder" in shell("coordinator models")
    write_stand_ins(["NYU", "UM"])
    for line in pinning.splitlines():
        shell(line)
    Path("A/policy.toml").write_text("allow_sharing = true")
    for line in sharing.splitlines():
        shell(line)
    assert len(Path("compared/predictions.csv").read_text().splitlines()) == 1 + 24


def test_the_audits(follow, shell):
    write_stand_ins(["scans"], subjects=48)
    for place, path in enumerate(sorted(Path("scans").iterdir())):
        (folder := Path("members" if place % 4 < 2 else "others")).mkdir(exist_ok=True)
        shutil.copy(path, folder)
    shell(f"site-client train members {LABELS} --out asd.safetensors")
    assert ["AUC" in printed for printed in follow("differential-privacy.md")] == [True] * 3


def test_a_statistic_of_your_own(examples):
    write_stand_ins(["NYU"])
    exec(*examples("federation.md", "python"), names := {})
    labels = LabelOptions(table=Path("phenotypes.csv"), column="DX_GROUP", positive="1")
    labelled = label_cohort(read_cohort(Path("NYU")), labels)
    assert list(run_here(names["ClassSizes"]((), None), [labelled])["sizes"]) == [12, 12]


def test_the_architecture_names_only_files_that_exist(pages):
    root, named = TESTS.parent, re.findall(r"`([\w/.]+(?:\.py|/))`", pages["architecture.md"])
    assert len(named) > 40
    for path in named:
        folders = ("client", "common", "scenarios", "server")
        found = (each for folder in folders for each in (root / folder).rglob(path))
        assert (root / path).exists() or any(found), path
