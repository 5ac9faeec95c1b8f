import json

import pytest
from typer.testing import CliRunner

from fedbold_common.encoders.lookup import make_encoder
from fedbold_common.errors import FedboldError
from fedbold_scenarios.cli import app
from fedbold_scenarios.studies import built_in_studies
from fedbold_scenarios.studies.methods import published_figures
from fedbold_scenarios.studies.runner import run_study
from fedbold_scenarios.studies.study import load_study

TASKS = 'tasks = [{ source = "A", target = "B" }]\n'
SVM = 'methods = ["svm"]\n'
OPEN = 'methods = [{ name = "open", kind = "source-free", privacy = false }]\n'


@pytest.mark.parametrize("name", built_in_studies())
def test_built_in_studies_are_valid(name):
    study = load_study(name)
    assert study.untried == name.startswith(("adhd200", "rest-meta-mdd"))
    assert bool(study.synthetic) == ("synthetic" in study.title)
    for method in study.methods:
        if method.kind == "source-free":
            settings = method.settings | method.adaptation_settings
            make_encoder(method.encoder or "connectome", 16, settings)


def test_the_papers_table_has_its_printed_means():
    tasks = [(a, b) for a in ("NYU", "UM", "USM") for b in ("NYU", "UM", "USM") if a != b]
    means = {
        name: sum(published_figures(f"shi-2021/{name}", *task)["accuracy"] for task in tasks) / 6
        for name in ("svm", "tca", "jda", "dalsc", "jda-3wd")
    }
    assert list(means.values()) == pytest.approx([0.576, 0.616, 0.634, 0.645, 0.714], abs=6e-4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tasks = [", "not valid UTF-8 TOML"),
        (TASKS + SVM + "format_version = 4", "newer fedbold"),
        (TASKS + SVM + "seed = 1", "seed: Extra inputs"),
        (TASKS + SVM + "seeds = [1, 1]", "seed 1 stands twice"),
        (TASKS + SVM + 'labels = { column = "DX" }', "never guessed"),
        (TASKS + SVM + 'labels = { table = "none.csv" }', "none.csv is missing"),
        (TASKS + SVM + "scans = { colour = 1 }", "scans.colour"),
        (TASKS + SVM + 'synthetic = [{ name = "../A" }]', "cannot name a site"),
        (TASKS + SVM + 'synthetic = [{ name = "A", subjects = -1 }]', "`subjects` of A"),
        (TASKS + 'methods = ["smv"]', "no method 'smv'. Use svm"),
        (TASKS + 'methods = ["svm", "svm"]', "'svm' stands twice"),
        (TASKS + 'methods = [{ name = "jda", settings = { k = 3 } }]', "study.toml: jda has no"),
        (TASKS + 'methods = [{ name = "jda", grid = "paper" }]', "only jda-3wd"),
        (TASKS + 'methods = [{ name = "x", kind = "source-free", adaptation = "cdcl" }]', "graph"),
        (
            TASKS + 'methods = [{ name = "x", kind = "source-free", recipe = "paper" }]',
            "privacy = f",
        ),
        (TASKS + 'methods = [{ name = "x" }]\ndefaults = { epsilion = 2 }', "epsilion"),
        (SVM + 'tasks = [{ source = "A" }]', "give `source` and `target`"),
        (SVM + 'tasks = [{ within = "A", folds = 13 }]', "only 12 subjects in one class"),
        (SVM + 'tasks = [{ pairs = ["A", "B"], folds = 3 }]', "goes with `within`"),
        (TASKS + SVM + 'labels = { motion_column = "fd" }', "no column fd"),
        (TASKS + SVM + 'compare_with = "jda"', "no method's name"),
        (TASKS + SVM + 'labels = { site_column = "DX_GROUP" }', "no row has A in DX_GROUP"),
        (TASKS + SVM + 'checks = ["motoin"]', "no check 'motoin'. Use motion"),
        (TASKS + SVM + 'checks = ["motion"]', "needs `methods` of this study that are source-free"),
        (
            TASKS + OPEN + 'checks = [{ name = "audit", methods = ["open", "x"] }]',
            "needs `methods`",
        ),
        (TASKS + OPEN + 'checks = ["nowhere:check"]', "cannot be loaded"),
        (TASKS + OPEN + 'checks = ["motion"]', "motion is unknown. Set `motion_column`"),
        (TASKS + OPEN + 'checks = ["controls"]', "controls of open: it needs a target of 90"),
        (TASKS + OPEN + 'checks = ["healthy-site"]', "B needs over 30 controls"),
        (TASKS + OPEN + 'checks = ["same-people"]', "two targets of one name"),
        (SVM + 'tasks = [{ pairs = ["A"] }]', "No other site"),
        (SVM + 'tasks = [{ source = "A", target = "NYU" }]', "no site folder 'NYU'. It has A, B"),
        (SVM + 'tasks = [{ source = "A", target = "cpac:B" }]', "--folder cpac=DIR"),
        (SVM + 'tasks = [{ pairs = ["A", "B"] }, { source = "A", target = "B" }]', "A to B twice"),
    ],
)
def test_a_mistake_in_a_study_is_named(study, text, message):
    with pytest.raises(FedboldError, match=message):
        study(text)


def test_a_listed_study_can_be_copied_narrowed_and_run_on_other_sites(data, tmp_path):
    def scenario(*line):
        return CliRunner().invoke(app, list(map(str, line)), catch_exceptions=False).stdout

    assert "abide-sharing " in scenario("list")
    text = scenario("list", "--show", "abide-sharing")
    (tmp_path / "mine.toml").write_text(text.replace('"NYU", "UM", "USM"', '"A", "B", "C"'))
    line = ["run", tmp_path / "mine.toml", "--data", data, "--out", tmp_path / "out", "--json"]
    summary = json.loads(scenario(*line, "--method", "tca", "--target", "C", "--seed", 7))
    found = [(task["source"], task["target"], task["method"]) for task in summary["tasks"]]
    assert found == [("A", "C", "tca"), ("B", "C", "tca")]
    assert summary["study"]["seeds"] == [7] and summary["tasks"][0]["published"] is None


def test_a_study_of_data_that_cannot_be_fetched_asks_for_it(tmp_path, abide_mirror):
    with pytest.raises(FedboldError, match="Give its folder with --data"):
        run_study(load_study("adhd200-scda"), None, tmp_path / "out")
    assert abide_mirror == []


def test_without_data_the_named_sites_come_through_nilearn_once(study, abide_mirror):
    text = 'tasks = [{ source = "NYU", target = "UM" }]\nmethods = ["tca"]'
    run = study(text, data=None)
    assert run.results[0]["subjects"] == "12"
    assert len(abide_mirror) == 1 + 18 and not any("USM" in path for path in abide_mirror)
    assert study(text, "again", data=None).results == run.results
    assert len(abide_mirror) == 1 + 18
    with pytest.raises(FedboldError, match=r"could not be fetched .* --data"):
        study(text.replace("UM", "cpac:UM"), data=None)
