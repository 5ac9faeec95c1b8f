"""`adapt`, `predict` and `evaluate` with scanners, tables, controls and labels, as typed."""

import csv
import json
import shutil
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from fedbold_client.cli import app
from fedbold_client.predictions import read_predictions
from fedbold_client.trust import TrustedRegistry
from fedbold_common.data.labels import label_cohort
from fedbold_common.data.options import LabelOptions
from fedbold_common.data.scans import read_cohort
from fedbold_common.errors import FedboldError
from fedbold_common.evaluation import metrics
from fedbold_common.learning.training import TrainingOptions, train
from fedbold_server.registry import Registry


@pytest.fixture(scope="module")
def home(tmp_path_factory, site_folders):
    folder = tmp_path_factory.mktemp("answers")
    labels = LabelOptions(site_folders / "phenotypes.csv", "DX_GROUP", "1")
    model = train(
        label_cohort(read_cohort(site_folders / "A"), labels), TrainingOptions(private=False)
    )
    registry = Registry.create(folder / "coordinator")
    registry.publish(model, "asd", allow_non_private=True)
    TrustedRegistry.pin(folder / "home", registry.folder, registry.fingerprint())
    return folder / "home"


@pytest.fixture
def run(home, site_folders, tmp_path, monkeypatch):
    """Runs a command line in a folder with the sites B and C, and `table.csv`, which has AGE."""
    monkeypatch.setattr(metrics, "RESAMPLES", 100)
    monkeypatch.chdir(tmp_path)
    for name in "BC":
        shutil.copytree(site_folders / name, tmp_path / "scans" / name)
        shutil.copytree(site_folders / name, tmp_path / "flat", dirs_exist_ok=True)
    header, *rows = (site_folders / "phenotypes.csv").read_text().splitlines()
    aged = [f"{header},AGE", *(f"{row},{8 + 7 * n % 23}" for n, row in enumerate(rows))]
    (tmp_path / "table.csv").write_text("\n".join(aged))

    def invoke(line):
        done = CliRunner().invoke(
            app, line.split(), env={"FEDBOLD_HOME": str(home)}, catch_exceptions=False
        )
        assert done.exit_code == 0, done.output
        return done

    return invoke


LABELS = "--labels table.csv --label-column DX_GROUP --positive 1"


def test_by_default_a_run_ranks_and_says_what_would_make_calls(run, tmp_path):
    done = run("adapt scans/B --model asd --out run")
    [advice] = [line for line in done.stderr.splitlines() if "into calls" in line]
    assert all(option in advice for option in ("--prevalence", "--controls", "--labels"))
    assert "estimated from the series" in done.stderr
    with (tmp_path / "run" / "predictions.csv").open() as table:
        rows = list(csv.DictReader(table))
    assert {(r["probability"], r["prediction"], r["decision"]) for r in rows} == {("", "", "defer")}
    assert all(0 < float(row["percentile"]) < 100 for row in rows)
    found = json.loads(run(f"evaluate run {LABELS} --covariates AGE --json").stdout)
    assert found["auc"] > 0.8 and found["accuracy"] is None


def test_folders_and_a_column_give_each_scanner_its_own_answers(run, tmp_path):
    adapt = "--model asd --prevalence 0.5 --adjust motion,AGE --table table.csv --out"
    assert "Scanners: B (24), C (24)" in run(f"adapt scans {adapt} folders").stdout
    run(f"adapt flat {adapt} column --scanner-column SITE_ID")
    run(f"adapt scans/C {adapt} alone")
    run("predict scans/C --adapted column --table table.csv --out later")
    alone = read_predictions(tmp_path / "alone")["probability"]
    for name in ("folders", "column", "later"):
        assert read_predictions(tmp_path / name)["probability"][-24:] == pytest.approx(
            alone, abs=1e-5
        )
    with pytest.raises(FedboldError, match=r"column AGE\. Name one with --table"):
        run("predict scans/C --adapted column --out refused")
    assert "Scanners" not in run(f"adapt scans {adapt} one --one-scanner").stdout


def test_controls_come_from_a_list_as_a_spreadsheet_saves_it(run, tmp_path):
    with (tmp_path / "table.csv").open() as table:
        healthy = [
            row["SUB_ID"]
            for row in csv.DictReader(table)
            if (row["SITE_ID"], row["DX_GROUP"]) == ("B", "2")
        ]
    (tmp_path / "controls.txt").write_text("\r\n".join(["\ufeffsubject", *healthy[:10], "", "77"]))
    done = run("adapt scans/B --model asd --controls controls.txt --out run")
    assert "no scan here: 77" in done.stderr
    table = read_predictions(tmp_path / "run")
    controls = [score for score, known in zip(table["score"], table["known"], strict=True) if known]
    assert len(controls) == table["known"].count("control") == 10
    called = [score >= max(controls) for score in table["score"]]
    assert [each == "positive" for each in table["decision"]] == called and sum(called) > 1
    with pytest.raises(FedboldError, match=r"19 known controls.*--false-positive-rate to 0.1"):
        run("adapt scans/B --model asd --controls controls.txt --false-positive-rate 0.05 --out x")
    with pytest.raises(FedboldError, match="--controls lists 0 from C"):
        run("adapt scans --model asd --controls controls.txt --out x")
    with pytest.raises(FedboldError, match="names nobody"):
        run("adapt scans/C --model asd --controls controls.txt --out x")


def test_labels_give_probabilities_and_held_out_metrics(run, tmp_path):
    assert "Held-out AUC on 24" in run(f"adapt scans/B --model asd {LABELS} --out run").stdout
    assert json.loads((tmp_path / "run" / "evaluation.json").read_text())["held_out"] == 24
    assert None not in read_predictions(tmp_path / "run")["probability"]


def test_adapting_loads_no_plotting_or_statistics_library(home, site_folders, tmp_path):
    line = [
        "adapt",
        site_folders / "B",
        "--model",
        "asd",
        "--out",
        tmp_path / "run",
        "--home",
        home,
    ]
    code = (
        "import sys; from fedbold_client.cli import app; app(standalone_mode=False); "
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code, *line], text=True).split()
    assert "jinja2" in loaded
    assert not {"matplotlib", "nilearn", "sklearn", "scipy.stats", "torch"} & set(loaded)
