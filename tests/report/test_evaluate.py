"""`site-client evaluate` on runs whose right answers are known."""

import json

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from fedbold_client.evaluation import evaluate_run
from fedbold_client.evaluation_format import read_evaluation
from fedbold_client.predictions import write_predictions
from fedbold_client.report import write_run_report
from fedbold_common.data.cohort import Classes
from fedbold_common.data.options import LabelOptions
from fedbold_common.errors import FedboldError


def test_the_command_prints_and_saves_the_right_figures(make_run, command):
    run = make_run(separation=1)
    sexes = ["F", "F", "m", "M"] * 20
    table = run.write_table(AGE=run.labels + np.arange(80) / 40, SEX=sexes).table
    line = ("site-client", "evaluate", run.folder, "--labels", table, "--label-column", "dx")
    found = json.loads(command(*line, "--positive", 1, "--covariates", "AGE,SEX", "--json").stdout)

    right, decided = run.table["prediction"] == run.labels, run.table["decision"] != "defer"
    assert found["auc"] == pytest.approx(roc_auc_score(run.labels, run.score))
    assert found["auc_interval"][0] < found["auc"] < found["auc_interval"][1]
    assert found["accuracy"] == right.mean()
    assert found["decided"]["accuracy"] == right[decided].mean()
    assert found["decided"]["coverage"] == decided.mean()
    missed = (run.labels == 1) & (run.table["decision"] == "negative")
    assert found["counts"]["positive"]["decision"]["negative"] == missed.sum()
    before = roc_auc_score(run.labels, run.table["source_probability"])
    assert found["before_adaptation"]["auc"] == pytest.approx(before)
    assert found["before_adaptation"]["auc_gain"] == pytest.approx(found["auc"] - before)
    age = roc_auc_score(run.labels, run.labels + np.arange(80) / 40)
    assert found["covariates"]["AGE"]["auc"] == pytest.approx(age)
    women = found["covariates"]["SEX"]["subgroups"][0]
    assert women["accuracy"] == right[np.array(sexes) == "F"].mean()
    assert found.items() <= read_evaluation(run.folder).items()
    assert "labels" not in found
    for name in ("evaluation.json", "report.html"):
        assert (run.folder / name).stat().st_mode & 0o777 == 0o600

    assert f"{found['auc']:.2f} (" in command(*line, "--positive", 1).stdout
    assert json.loads((run.folder / "evaluation-1.json").read_text())["covariates"]
    typo = command(*line, "--positive", 1, "--covariates", "AEG", fails=True)
    assert "no column AEG" in typo.stderr


def test_unlabelled_subjects_are_listed_and_not_scored(make_run):
    run = make_run(size=30, kind="predict")
    found = evaluate_run(run.folder, run.write_table(["", "n/a", *(2 - run.labels[2:])]))
    assert (found["subjects"], found["unlabelled"]) == (28, run.table["subject"][:2])
    assert found["auc"] == pytest.approx(roc_auc_score(run.labels[2:], run.score[2:]))
    assert found["before_adaptation"] is None


@pytest.mark.parametrize("size", [1, 12])
def test_a_cohort_of_one_class(make_run, size):
    run = make_run(size=size, kind="predict")
    options = run.write_table([1] * size, AGE=range(size))
    with options.table.open("a") as table:
        table.write("sub-9999999,2,30\n")
    found = evaluate_run(run.folder, options, ["AGE"])
    assert (found["auc"], found["balanced_accuracy"]) == (None, None)
    assert found["sensitivity"] == run.table["prediction"].mean()
    assert found["labels_without_prediction"] == ["sub-9999999"]
    assert "Every labelled subject is positive" in found["warnings"][0]
    assert "Not validated" in (run.folder / "report.html").read_text()


def test_swapped_classes_are_pointed_out(make_run):
    run = make_run(kind="predict", card={"classes": Classes(positive="autism", negative="control")})
    table = run.write_table(group=np.where(run.labels == 1, "Autism", "Control")).table
    found = evaluate_run(run.folder, LabelOptions(table, "group", positive="Control"))
    assert "every figure is reversed" in found["warnings"][0]
    assert "worse than chance" in (run.folder / "report.html").read_text()


def test_motion_that_the_run_knows_is_checked_unasked(make_run):
    motion = [None, *(np.arange(1, 80) % 2 + np.arange(79) / 1000)]
    run = make_run(kind="predict", columns={"mean_fd": motion, "decision": ["defer"] * 80})
    found = evaluate_run(run.folder, run.write_table())
    assert (found["covariates"]["mean_fd"]["auc"], found["decided"]["accuracy"]) == (1, None)
    assert "may be measuring head motion" in (run.folder / "report.html").read_text()


def test_a_comparison_keeps_its_own_report(make_run):
    run = make_run()
    some = [None, *run.labels[1:].tolist()]
    core = {name: run.table[name] for name in ("subject", "probability", "prediction", "decision")}
    write_predictions(run.folder, core | {"svm_probability": some, "svm_prediction": some})
    (run.folder / "summary.json").write_text('{"format_version": 1}')
    (run.folder / "report.html").write_text("the comparison")
    found = evaluate_run(run.folder, run.write_table())
    assert found["auc"] == pytest.approx(roc_auc_score(run.labels, run.score))
    svm = found["methods"]["svm"]
    assert (svm["accuracy"], svm["subjects"]) == (1, 79)
    assert found["decided"]["subjects"] == (run.table["decision"] != "defer").sum()
    assert (run.folder / "report.html").read_text() == "the comparison"


def test_a_newer_evaluation_is_refused(tmp_path):
    (tmp_path / "evaluation.json").write_text('{"format_version": 3}')
    with pytest.raises(FedboldError, match="newer fedbold"):
        read_evaluation(tmp_path)


def test_a_damaged_evaluation_is_named_and_can_be_made_again(make_run):
    run = make_run(kind="predict")
    (run.folder / "evaluation.json").write_text('{"format_version": 2, "auc": "high"}')
    with pytest.raises(FedboldError, match=r"evaluation\.json is damaged"):
        write_run_report(run.folder)
    assert evaluate_run(run.folder, run.write_table())["auc"] == read_evaluation(run.folder)["auc"]
