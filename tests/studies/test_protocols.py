"""Sites that number their own subjects, cross-validation within a site, and paired tests."""

import csv
import shutil

import numpy as np
import pytest

from fedbold_common.errors import FedboldError
from fedbold_common.evaluation.metrics import auc
from fedbold_common.sharing import methods as sharing

METHODS = """methods = [
    "svm",
    { name = "open", kind = "source-free", privacy = false, pretraining = "pooled" },
]
"""
TASKS = 'tasks = [{ source = ["A", "B"], target = "C" }]\n'


def write_table(path, rows):
    with path.open("w", newline="") as table:
        csv.writer(table).writerows([("participant_id", "site", "DX_GROUP"), *rows])


@pytest.fixture
def renumbered(data):
    """Gives every site a sub-01, and returns each site's rows. Controls are coded -1."""
    with (data / "phenotypes.csv").open() as table:
        diagnosis = {row["SUB_ID"]: row["DX_GROUP"] for row in csv.DictReader(table)}
    copy = shutil.copytree(data, data.with_name("renumbered"))
    (copy / "phenotypes.csv").unlink()
    rows = {}
    for site in "ABCD":
        for number, scan in enumerate(sorted((copy / site).iterdir()), 1):
            scan.rename(scan.with_name(f"sub-{number:02d}_rois_synthetic.1D"))
            label = diagnosis[scan.name.split("_")[1]].replace("2", "-1")
            rows.setdefault(site, []).append((f"sub-{number:02d}", site.lower(), label))
    return copy, rows


@pytest.mark.parametrize("layout", ["a table in each site's folder", "a column of sites"])
def test_sites_that_each_have_a_sub_01_give_the_same_results(study, renumbered, layout):
    folder, rows = renumbered
    labels = '[labels]\nnegative = -1\ntable = "participants.csv"\n'
    if layout == "a column of sites":
        write_table(folder / "participants.csv", [row for own in rows.values() for row in own])
        labels += 'site_column = "site"'
    else:
        for site, own in rows.items():
            write_table(folder / site / "participants.csv", own)
    text = TASKS + METHODS.replace('"pooled"', '"pooled", pretraining_public = true')
    found, expected = study(text + labels, "renumbered-out", data=folder), study(text)
    assert found.results == expected.results
    assert found.summary["notes"] == ["Pretraining for the target C uses A, B, D."]


def test_a_copy_of_a_site_is_caught_by_its_scans_where_ids_say_nothing(study, renumbered):
    folder, rows = renumbered
    write_table(folder / "A/phenotypes.csv", rows["A"])
    shutil.copytree(folder / "A", folder / "copy")
    with pytest.raises(FedboldError, match="people it was trained on"):
        study('tasks = [{ source = "A", target = "copy" }]\nmethods = ["svm"]', data=folder)


def test_repeated_ids_in_one_table_name_the_remedy(study, renumbered):
    folder, rows = renumbered
    write_table(folder / "phenotypes.csv", rows["A"] + rows["B"])
    with pytest.raises(FedboldError, match="site_column"):
        study('tasks = [{ source = "A", target = "B" }]\nmethods = ["svm"]', data=folder)


def test_cross_validation_answers_each_subject_once_from_the_other_folds(study, monkeypatch):
    folds, real = [], sharing.fit_predict

    def answer(estimator, source, labels, target):
        folds.append([{row.tobytes() for row in part} for part in (source, target)])
        return real(estimator, source, labels, target)

    monkeypatch.setattr(sharing, "fit_predict", answer)
    run = study('seeds = [0, 1]\ntasks = [{ within = "A", folds = 3 }]\n' + METHODS)
    assert [(len(kept), len(held), kept & held) for kept, held in folds] == [(16, 8, set())] * 6
    assert folds[:3] != folds[3:]
    assert {(row["source"], row["target"], row["subjects"]) for row in run.results} == {
        ("A (3 folds)", "A", "24")
    }
    assert len({(row["method"], row["seed"], row["subject"]) for row in run.predictions}) == 96
    assert all(float(row["auc"]) > 0.7 for row in run.results if row["method"] == "svm")
    assert run.summary["notes"] == ["Pretraining for the target A uses B, C, D."]


def test_a_column_of_the_table_is_the_simplest_rival(study, edit_table):
    def add_sex(rows):
        for number, row in enumerate(rows):
            row["SEX"] = "M" if row["DX_GROUP"] == "1" or number % 2 else "F"
        target = [row for row in rows if row["SITE_ID"] == "B" and row["DX_GROUP"] == "2"]
        male_controls.append(np.mean([row["SEX"] == "M" for row in target]))

    male_controls = []
    edit_table(add_sex)
    text = 'tasks = [{ source = "A", target = "B" }]\n[[methods]]\nname = "sex"\nkind = "column"\n'
    [row] = study(text + 'column = "SEX"\nvalue = "m"').results
    assert float(row["auc"]) == pytest.approx(1 - male_controls[0] / 2)
    assert row["auc_without_covariate"] == ""
    with pytest.raises(FedboldError, match="holds the labels"):
        study(text + 'column = "dx_group"\nvalue = 1')
    with pytest.raises(FedboldError, match="No subject of B has 'male'"):
        study(text + 'column = "SEX"\nvalue = "male"')

    tasks = 'tasks = [{ source = "A", target = "B" }]\n'
    method = 'methods = [{ name = "m", kind = "source-free", privacy = false, adjust = [%s] }]'
    kept, removed = (study(tasks + method % each).results[0]["auc"] for each in ("", '"SEX"'))
    assert float(removed) < float(kept) - 0.05
    with pytest.raises(FedboldError, match="holds the labels"):
        study(tasks + method % '"DX_GROUP"')


def test_the_paired_test_agrees_with_a_plain_bootstrap(study, edit_table):
    table = {}

    def add_useless_motion(rows):
        for number, row in enumerate(rows):
            row["func_mean_fd"] = 0.1 + 0.01 * (number * 7 % 11)
            table[f"{row['SITE_ID']}_{row['SUB_ID']}"] = int(row["DX_GROUP"] == "1")

    edit_table(add_useless_motion)
    run = study("""tasks = [{ source = "A", target = "B" }]
    compare_with = "svm"
    methods = ["motion", "svm", { name = "twin", kind = "svm" }]""")
    motion, svm, twin = (entry["paired"] for entry in run.summary["methods"])
    assert svm is None and twin == {"auc_difference": 0, "interval": [0, 0], "p_value": 1}

    scores = np.array([float(row["probability"]) for row in run.predictions]).reshape(3, 24)
    labels = np.array([table[row["subject"]] for row in run.predictions[:24]])
    samples = np.random.default_rng(0).integers(24, size=(1000, 24))
    gaps = [auc(labels[s], scores[0, s]) - auc(labels[s], scores[1, s]) for s in samples]
    assert motion["auc_difference"] == pytest.approx(
        auc(labels, scores[0]) - auc(labels, scores[1])
    )
    assert motion["interval"] == pytest.approx(np.quantile(gaps, [0.025, 0.975]), abs=0.05)
    assert motion["p_value"] == pytest.approx(2 * np.mean(np.array(gaps) >= 0), abs=0.03)
