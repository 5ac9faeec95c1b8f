import random
import shutil

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from fedbold_common.errors import FedboldError
from fedbold_common.evaluation.metrics import bootstrap_intervals
from fedbold_common.models.model_file import Model
from fedbold_common.sharing import methods as sharing

A_TO_B = 'tasks = [{ source = "A", target = "B" }]\n'
OPEN = 'name = "open", kind = "source-free", privacy = false'


def add_motion(rows):
    for number, row in enumerate(rows):
        row["func_mean_fd"] = 0.1 + 0.01 * (number % 7) + 0.03 * (row["DX_GROUP"] == "1")


def models(run, kind):
    found = [Model.load(path) for path in run.folder.glob("work/model-*")]
    return [model.card for model in found if model.card.kind == kind]


def test_shuffling_the_targets_labels_changes_no_prediction(study, edit_table):
    text = f"""{A_TO_B}
    methods = [
        "svm", "random-forest", "tca", "jda", "dalsc", "tangent-svm", "motion",
        "nf-svm", "gf-svm", "pcc-xgb", "malrr",
        {{ name = "dann", settings = {{ epochs = 1 }} }},
        {{ name = "raincoat", settings = {{ epochs = 2 }} }},
        {{ name = "ufa-net", settings = {{ epochs = 2 }} }},
        {{ name = "jda-3wd", grid = [[0.6, 0.5], [0.5, 0.3]] }},
        {{ {OPEN}, pretraining = "pooled", pretraining_public = true }},
        {{ name = "graph", encoder = "graph", adaptation_epochs = 1 }},
        {{ name = "shot", encoder = "graph", adaptation = "shot", adaptation_epochs = 1 }},
        {{ name = "contrastive", encoder = "graph", adaptation = "cdcl" }},
    ]
    [defaults]
    privacy = false
    """

    def shuffle(rows):
        target = [row for row in rows if row["SITE_ID"] == "B"]
        labels = random.Random(0).sample([row["DX_GROUP"] for row in target], len(target))
        for row, label in zip(target, labels, strict=True):
            row["DX_GROUP"] = label

    edit_table(add_motion)
    before = study(text, "before")
    edit_table(shuffle)
    after = study(text, "after")
    assert len(before.predictions) == 19 * 24
    assert after.predictions == before.predictions
    assert all(a["auc"] != b["auc"] for a, b in zip(after.results, before.results, strict=True))


def test_results_hold_each_task_method_and_seed_and_match_the_predictions(study, edit_table):
    table = []
    edit_table(lambda rows: (add_motion(rows), table.extend(rows)))
    text = 'seeds = [3, 4]\ntasks = [{ pairs = ["A", "B"] }]\nmethods = ["svm", "motion"]\n'
    run = study(text + 'labels = { covariate_column = "func_mean_fd" }')
    keys = ("source", "target", "method", "seed")
    assert len({tuple(map(row.get, keys)) for row in run.results}) == len(run.results) == 8
    truth = {f"{row['SITE_ID']}_{row['SUB_ID']}": row["DX_GROUP"] == "1" for row in table}
    motion = {f"{row['SITE_ID']}_{row['SUB_ID']}": row["func_mean_fd"] for row in table}
    for row in run.results:
        own = [each for each in run.predictions if all(each[key] == row[key] for key in keys)]
        labels = [truth[each["subject"]] for each in own]
        scores = [float(each["probability"]) for each in own]
        assert float(row["auc"]) == pytest.approx(roc_auc_score(labels, scores))
        if row["method"] == "svm":
            moved = [motion[each["subject"]] for each in own]
            left = scores - np.polyval(np.polyfit(moved, scores, 1), moved)
            for column in ("auc_without_motion", "auc_without_covariate"):
                assert float(row[column]) == pytest.approx(roc_auc_score(labels, left))
    # The last row is motion's, whose interval is wide enough to compare.
    expected = bootstrap_intervals(labels, scores, np.array(scores) >= 0.5)["auc"]
    assert run.summary["tasks"][-1]["mean"]["auc"]["interval"] == pytest.approx(expected, abs=0.03)
    assert run.folder.stat().st_mode & 0o077 == 0


def test_the_upper_bound_is_labelled_and_is_the_best_of_the_grid(study):
    run = study(A_TO_B + 'methods = [{ name = "jda-3wd", grid = "paper" }]')
    honest, bound = run.results
    assert bound["method"] == "jda-3wd (upper bound)" and "target's labels" in bound["note"]
    accuracies = [float(row["accuracy"]) for row in (honest, *run.grid)]
    assert len(run.grid) == 45 and float(bound["accuracy"]) == max(accuracies) > min(accuracies)
    assert run.convergence[-1]["accuracy"] == honest["accuracy"]
    assert {row["method"] for row in run.predictions} == {"jda-3wd"}


def test_an_interrupted_study_resumes_and_a_finished_one_computes_nothing(study, monkeypatch):
    text = 'seeds = [0, 1]\ntasks = [{ source = "A", target = ["B", "C", "D"] }]\nmethods = ["jda"]'
    calls, real = [], sharing.fit_predict

    def answer(*arguments):
        calls.append(arguments)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(sharing, "fit_predict", answer)
    with pytest.raises(KeyboardInterrupt):
        study(text)
    resumed, again = study(text), study(text)
    assert len(calls) == 4
    assert len(resumed.results) == 6 and again.results == resumed.results
    assert not (again.folder / "earlier").exists()


def test_changed_scans_labels_or_settings_are_never_served_stale(study, data, edit_table):
    text = f'{A_TO_B}methods = [{{ name = "jda", settings = {{ C = 1 }} }}, {{ {OPEN} }}]'
    runs = [study(text)]
    for site in "AB":
        scan = min((data / site).iterdir())
        scan.write_text("\n".join(scan.read_text().splitlines()[:50]))
        runs.append(study(text))
    edit_table(lambda rows: rows[0].update(DX_GROUP=3 - int(rows[0]["DX_GROUP"])))
    runs.append(study(text))
    text = text.replace("C = 1", "C = 0.1").replace("false", "false, adaptation = 'none'")
    runs.append(study(text))
    for method in ("jda", "open"):
        answers = [[row for row in run.predictions if row["method"] == method] for run in runs]
        assert len(set(map(str, answers))) == 5
    assert len(list(runs[-1].folder.glob("earlier/*/results.csv"))) == 4


def test_a_damaged_piece_of_work_is_made_again(study):
    text = f'{A_TO_B}methods = ["tca", {{ {OPEN} }}]'
    first = study(text)
    for path in first.folder.glob("work/*"):
        path.write_bytes(b"torn")
    assert study(text).results == first.results


def test_one_encoder_serves_all_seeds_and_one_source_model_all_targets(study):
    run = study(f"""seeds = [0, 1]
    tasks = [{{ source = "A", target = ["B", "C"] }}]
    methods = [{{ {OPEN}, pretraining = "federated", pretraining_sites = ["A", "D"] }}]""")
    assert (len(models(run, "encoder")), len(models(run, "source")), len(run.results)) == (1, 2, 4)


@pytest.mark.parametrize("how", ["pooled", "federated", "flower"])
def test_pretraining_leaves_out_the_target_and_its_other_copies(study, data, tmp_path, how):
    copy = shutil.copytree(data, tmp_path / "other")
    (copy / "B").rename(copy / "renamed")
    run = study(f"""{A_TO_B}
    methods = [{{ {OPEN}, pretraining = "{how}", pretraining_sites = ["other:*", "*"] }}]""")
    [encoder] = models(run, "encoder")
    assert [site.name for site in encoder.sites] == ["A", "C", "D"]


def test_leave_one_site_out_trains_on_the_others_with_and_without_privacy(study):
    run = study(f"""tasks = [{{ source = "*", target = "*" }}]
    methods = [{{ name = "default", kind = "source-free" }}, {{ {OPEN} }}, "jda-3wd", "motion"]""")
    cards = models(run, "source")
    assert {"".join(site.name for site in card.sites) for card in cards} == {
        "BCD",
        "ACD",
        "ABD",
        "ABC",
    }
    assert [card.privacy.epsilon for card in cards if card.privacy] == [2] * 4
    assert len(run.results) == 12 and {row["source"] for row in run.results} == {"others"}
    assert "motion was left out for A" in run.summary["notes"][0]


def test_a_target_is_resampled_to_each_prevalence(study, edit_table):
    patients = set()
    edit_table(lambda rows: patients.update(r["SUB_ID"] for r in rows if r["DX_GROUP"] == "1"))
    run = study("""seeds = [0, 1]
    tasks = [{ source = "A", target = "B", prevalence = 0.2 }]
    methods = ["jda-3wd", { name = "told", kind = "jda-3wd", knows_prevalence = true }]""")
    samples = [{row["subject"][2:] for row in run.predictions if row["seed"] == s} for s in "01"]
    assert [(len(each), len(each & patients)) for each in samples] == [(15, 3)] * 2
    assert samples[0] != samples[1]
    untold, _, told, _ = (float(row["predicted_positive"]) for row in run.results)
    assert told < untold


def test_a_target_is_cut_to_a_size_in_its_own_class_balance(study):
    text = 'tasks = [{ source = "A", target = "B", subjects = 10 }]\nmethods = ["svm"]'
    run = study(text)
    assert [(row["target"], row["subjects"]) for row in run.results] == [("10 of B", "10")]
    assert run.results[0]["accuracy"] == run.results[0]["balanced_accuracy"]
    with pytest.raises(FedboldError, match="too few to draw 30 of B"):
        study(text.replace("10", "30"))


def test_unlabelled_targets_are_predicted_but_not_scored_and_means_follow_size(study, edit_table):
    edit_table(lambda rows: [row.update(DX_GROUP="") for row in rows[24:36]])
    run = study('tasks = [{ source = "A", target = ["B", "C"] }]\nmethods = ["svm"]')
    assert len(run.predictions) == 48 and [row["subjects"] for row in run.results] == ["12", "24"]
    accuracies = [float(row["accuracy"]) for row in run.results]
    [means] = run.summary["methods"]
    assert means["mean"]["accuracy"]["value"] == pytest.approx(np.mean(accuracies))
    weighted = np.average(accuracies, weights=[12, 24])
    assert means["weighted_mean"]["accuracy"]["value"] == pytest.approx(weighted)
    assert sorted(len(site["unscored"]) for site in run.summary["sites"]) == [0, 0, 12]


@pytest.mark.parametrize("target", ["A", "other:A", "other:renamed"])
def test_a_site_is_never_tested_on_its_own_people(study, data, tmp_path, target):
    copy = shutil.copytree(data, tmp_path / "other")
    shutil.copytree(copy / "A", copy / "renamed")
    with pytest.raises(FedboldError, match="people it was trained on"):
        study(f'tasks = [{{ source = "A", target = "{target}" }}]\nmethods = ["svm"]')


def test_a_folder_of_other_files_is_left_alone(study, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "results.csv").write_text("mine")
    with pytest.raises(FedboldError, match="already exists"):
        study(A_TO_B + 'methods = ["svm"]')
    assert (tmp_path / "out" / "results.csv").read_text() == "mine"
