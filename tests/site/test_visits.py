"""`--session each`: a row for each visit, and whether a change is more than a repeat shows."""

import json
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from fedbold_client.cli import app
from fedbold_client.predictions import read_predictions
from fedbold_common.data.cohort import Atlas
from fedbold_common.evaluation import metrics
from fedbold_common.learning.training import TrainingOptions, train
from fedbold_scenarios.synthetic import SyntheticSite, simulate

LABELS = "--labels table.csv --label-column dx --positive 1"


def run(line):
    done = CliRunner().invoke(
        app, [*line.split(), "--home", "home"][: None if "--out" in line else -2]
    )
    assert done.exit_code == 0, (done.output, done.exception)
    return done


def save(person, session, series):
    folder = Path(f"scans/sub-{person:02}/ses-{session}")
    folder.mkdir(parents=True)
    np.save(folder / f"sub-{person:02}_ses-{session}_task-rest_timeseries.npy", series)


@pytest.fixture(autouse=True)
def visits(tmp_path, monkeypatch):
    """Of 24 people, twenty return. One of those has changed class, and one's first scan failed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(metrics, "RESAMPLES", 100)
    source, target = (
        simulate(SyntheticSite(name, 24, time_points=240, effect=0.6), Atlas(size=16))
        for name in "AB"
    )
    train(source, TrainingOptions(private=False)).save(Path("model.safetensors"))
    runs, labels = [each.runs[0] for each in target.cohort.subjects], target.labels
    changed_into = 20 + np.argmax(labels[20:] != labels[0])
    for person, series in enumerate(runs):
        save(person, "pre", series[: 5 if person == 1 else 120])
        if person < 20:
            save(person, "post", runs[person or changed_into][120:])
    Path("table.csv").write_text(
        "id,dx\n" + "".join(f"sub-{n:02},{y}\n" for n, y in enumerate(labels))
    )


def test_adapt_and_predict_give_a_row_for_each_visit():
    said = run(f"adapt scans --model model.safetensors --session each --out run {LABELS}").output
    rows = read_predictions(Path("run"))
    assert rows["subject"][:4] == ["sub-00", "sub-00", "sub-01", "sub-02"]
    assert rows["session"][:4] == ["pre", "post", "post", "pre"]
    assert len(rows["subject"]) == 43
    assert rows["change"][:3] == [None, pytest.approx(rows["score"][1] - rows["score"][0]), None]
    assert rows["beyond_repeat"][:3] == ["", "yes", ""]
    assert rows["beyond_repeat"].count("no") >= 15
    assert "Subjects: 24" in said and "43 visits" in said and "session pre" in said
    assert "more than a repeat scan would show" in Path("run/report.html").read_text()

    # A person counts once, in adaptation and in evaluation.
    assert json.loads(Path("run/summary.json").read_text())["scanners"][0]["subjects"] == 24
    assert json.loads(run(f"evaluate run {LABELS} --json").stdout)["subjects"] == 24

    run("predict scans --adapted run --session each --out again")
    again = read_predictions(Path("again"))
    assert again["score"] == pytest.approx(rows["score"], abs=1e-3)
    assert again["beyond_repeat"] == rows["beyond_repeat"]


def test_one_session_has_no_columns_of_visits():
    run("adapt scans --model model.safetensors --session post --out run")
    assert not {"session", "change", "beyond_repeat"} & read_predictions(Path("run")).keys()
