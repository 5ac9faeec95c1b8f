"""Models, run folders, bundles and studies from each release open, and give the same answers."""

import csv
import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

import fedbold
from fedbold_client.report import write_run_report
from fedbold_common.encoders import windows
from fedbold_common.encoders.connectome.settings import ConnectomeSettings
from fedbold_common.encoders.released import RELEASED_SETTINGS
from fedbold_common.learning import adaptation, training
from fedbold_common.learning.adaptation import length
from fedbold_common.models.model_file import Model

ADAPT_AS_RELEASED = {"0.1.0": "--prevalence 0.5 --adjust none", "0.2.0": ""}
"""The options under which today's `adapt` does what the release did by default."""
STUDY_AS_RELEASED = {
    "0.1.0": "adjust = []\n"
    + "".join(
        f"settings.{name} = {json.dumps(value)}\n"
        for name, value in RELEASED_SETTINGS["connectome"].items()
    ),
    "0.2.0": "settings.window = 0",
}
"""The same for a study's source-free methods, as keys of its `[defaults]`."""

LABELS = "--labels scans/phenotypes.csv --label-column DX_GROUP --positive 1"
SOURCE_MODELS = [
    "connectome-private",
    "connectome-open",
    "connectome-child",
    "federated",
    "validated",
    "graph-private",
    "graph-open",
    "graph-paper",
]
since_second = pytest.mark.parametrize("release", ["0.2.0"])


def assert_holds(found, expected, tolerance=1e-6, place=""):
    """Everything that the release wrote is still there. New keys are welcome."""
    if isinstance(expected, dict):
        for key in expected.keys() - {"format_version"}:
            assert_holds(found[key], expected[key], tolerance, f"{place}/{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), place
        for index, pair in enumerate(zip(found, expected, strict=True)):
            assert_holds(*pair, tolerance, f"{place}/{index}")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, abs=tolerance), place
    else:
        assert found == expected, place


def rows(path):
    def value(cell):
        try:
            return float(cell)
        except ValueError:
            return cell

    with Path(path).open() as table:
        return [{name: value(cell) for name, cell in row.items()} for row in csv.DictReader(table)]


@pytest.fixture
def whole_scans(monkeypatch):
    """A new adaptation measures scans in windows, and orders them. All else is as released."""
    monkeypatch.setattr(adaptation, "_canonical_order", lambda cohort: np.arange(len(cohort)))
    monkeypatch.setattr(length, "common_length", lambda subjects: None)
    monkeypatch.setattr(windows, "windows_of", lambda subject, length: [subject])


def without_range(table):
    """The range was over MFE's views, and is now that of a second scan."""
    return [{k: v for k, v in row.items() if k not in ("score_low", "score_high")} for row in table]


def stored_card(path):
    content = path.read_bytes()
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    card = json.loads(header["__metadata__"]["fedbold"])
    card["settings"].pop("blur", None)  # A setting that no longer exists, and changed no answer.
    return card


def test_every_model_keeps_its_hash_and_its_card(stored, release):
    patterns = ["models/*", "coordinator/registry/targets/*", "adapt/*/adapted.safetensors"]
    paths = [path for pattern in patterns for path in stored.glob(pattern)]
    assert len(paths) == {"0.1.0": 30, "0.2.0": 41}[release]
    for path in paths:
        model = Model.load(path)
        assert model.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()
        assert_holds(model.card.model_dump(mode="json"), stored_card(path), place=path.name)
        model.save(stored / "copy.safetensors")
        assert (stored / "copy.safetensors").read_bytes() == path.read_bytes()
        (stored / "copy.safetensors").unlink()


@pytest.mark.parametrize("name", SOURCE_MODELS)
def test_a_source_model_adapts_to_the_same_answers(run, release, name, whole_scans):
    options = ADAPT_AS_RELEASED[release] + " --epochs 2" * (name == "graph-paper")
    options += " --device cpu --home TARGET"
    run(f"site-client adapt scans/TARGET --model {name} --out again {options}")
    # Gradient steps in float32 differ a little from one processor to another.
    tolerance = 2e-3 if name.startswith("graph") else 1e-5
    expected = without_range(rows(f"adapt/{name}/predictions.csv"))
    assert_holds(rows("again/predictions.csv"), expected, tolerance)


@since_second
@pytest.mark.parametrize("name", ["connectome-private", "graph-open"])
def test_a_source_model_ranks_alike_in_windows(run, name):
    run(f"site-client adapt scans/TARGET --model {name} --out again --device cpu --home TARGET")
    tables = rows("again/predictions.csv"), rows(f"adapt/{name}/predictions.csv")
    assert 0.8 < np.corrcoef([[row["score"] for row in each] for each in tables])[0, 1] < 0.9999


@pytest.mark.parametrize("name", SOURCE_MODELS)
def test_a_run_folder_predicts_the_same_answers(run, name):
    run(f"site-client predict scans/LATER --adapted adapt/{name} --out again --home TARGET")
    assert_holds(rows("again/predictions.csv"), rows(f"predict/{name}/predictions.csv"), 1e-4)


@pytest.mark.parametrize("name", ["connectome-private", "graph-open"])
def test_a_run_folder_evaluates_to_the_same_figures(run, stored, name):
    folder = stored / "adapt" / name
    before = json.loads((folder / "evaluation.json").read_text())
    (folder / "report.html").unlink()
    after = json.loads(run(f"site-client evaluate {folder} {LABELS} --json"))
    kept = ["subjects", "auc", "accuracy", "f1", "sensitivity", "specificity", "counts"]
    assert_holds(after, {key: before[key] for key in kept})
    assert name in (folder / "report.html").read_text()


@pytest.mark.parametrize(
    ("folder", "scans"), [("predict/federated", "LATER"), ("compared", "TARGET")]
)
def test_other_result_folders_can_be_evaluated(run, stored, folder, scans):
    subjects = len(list(stored.glob(f"scans/{scans}/*")))
    assert json.loads(run(f"site-client evaluate {folder} {LABELS} --json"))["subjects"] == subjects


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("connectome-encoder", ""),
        ("connectome-public-encoder", ""),
        ("graph-encoder", "--no-privacy"),
    ],
)
def test_an_encoder_can_still_be_trained_from(run, name, options):
    line = f"site-client train scans/A {LABELS} --from {name} --out new.safetensors {options}"
    run(f"{line} --home TARGET")
    parent = Model.load(Path(f"models/{name}.safetensors"))
    assert Model.load(Path("new.safetensors")).card.parent == parent.sha256


def test_a_bundle_opens_and_compares_alike(run, release):
    options = f"--adapted adapt/connectome-private {ADAPT_AS_RELEASED[release]} --out again"
    run(f"site-client compare scans/TARGET --bundle a.bundle {options} --home B")
    assert_holds(rows("again/predictions.csv"), rows("compared/predictions.csv"), 1e-4)


@pytest.mark.usefixtures("whole_scans")
def test_a_study_runs_again_in_its_folder_and_loses_nothing(run, stored, release, monkeypatch):
    before = {name: rows(f"study/{name}") for name in ("results.csv", "predictions.csv")}
    earlier = (stored / "study/results.csv").read_bytes()
    # The releases trained from no mean, and with constants that a user cannot ask of a new model.
    monkeypatch.setattr(training, "centre_of", lambda edges, _: np.zeros_like(edges[0]))
    monkeypatch.setattr(ConnectomeSettings, "constants", frozenset())
    with (stored / "study.toml").open("a") as study:
        study.write(f"[defaults]\n{STUDY_AS_RELEASED[release]}\n")
    run("scenario run study.toml --data scans --out study")
    for name, expected in before.items():
        assert_holds(rows(f"study/{name}"), expected, 1e-4)
    assert earlier in [path.read_bytes() for path in stored.glob("study/**/results.csv")]


@since_second
@pytest.mark.parametrize(
    "name",
    [
        *(f"connectome-{told}" for told in ("prevalence", "controls", "labels", "covariates")),
        *("connectome-scanners", "graph-scanners", "graph-controls"),
    ],
)
def test_what_a_site_knew_gives_the_same_answers(run, name, whole_scans):
    commands = json.loads(Path("commands.json").read_text())
    for kind, tolerance in [("predict", 1e-4), ("adapt", 2e-3 if "graph" in name else 1e-5)]:
        folder = f"{kind}/{name}"
        run(f"site-client {commands[folder]} --out again-{kind} --device cpu --home TARGET")
        for table in ("predictions.csv", "contributions.csv"):
            expected = rows(f"{folder}/{table}")
            expected = without_range(expected) if kind == "adapt" else expected
            assert_holds(rows(f"again-{kind}/{table}"), expected, tolerance)


@since_second
def test_an_evaluation_by_scanner_is_kept_whole(run):
    folder = Path("adapt/connectome-scanners")
    before = json.loads((folder / "evaluation.json").read_text())
    (folder / "report.html").unlink()
    write_run_report(folder)
    assert "SITE_ID" in (folder / "report.html").read_text()
    (folder / "evaluation.json").unlink()
    run(f"site-client evaluate {folder} {LABELS} --covariates SITE_ID")
    assert_holds(json.loads((folder / "evaluation.json").read_text()), before)


@since_second
@pytest.mark.filterwarnings("ignore:.*time points")
@pytest.mark.parametrize("name", ["source", "adapted"])
def test_a_saved_estimator_gives_the_same_answers(name):
    model = fedbold.SourceFreeClassifier.load(f"python/{name}.safetensors")
    expected = json.loads(Path("python/answers.json").read_text())[name]
    assert set(model.classes_) == {"ill", "well"}
    found = model.predict_proba(fedbold.read_site("scans/LATER").X)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@since_second
def test_an_estimators_run_folder_has_a_report():
    Path("python/run/report.html").unlink()
    write_run_report(Path("python/run"))
    assert (
        rows("python/run/predictions.csv")[0]["decision"]
        in Path("python/run/report.html").read_text()
    )


@since_second
@pytest.mark.filterwarnings("ignore:.*time points")
def test_extracted_series_are_read_as_the_scans_behind_them():
    extracted, scans = fedbold.read_site("extracted"), fedbold.read_site("scans/LATER")
    assert extracted.cohort.repetition_time == 2
    np.testing.assert_allclose(
        fedbold.connectivity(extracted), fedbold.connectivity(scans), atol=1e-3
    )
