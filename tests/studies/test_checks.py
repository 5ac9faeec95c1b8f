"""Each built-in check, on synthetic sites where the right figure is known."""

import csv
import json
import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

from fedbold_common.privacy import mechanism
from fedbold_scenarios.cli import app
from fedbold_scenarios.studies.checks import calls, models
from fedbold_scenarios.synthetic import SyntheticSite, write_sites

A_TO_B = 'tasks = [{ source = "A", target = "B" }]\n'
OPEN = 'methods = [{ name = "open", kind = "source-free", privacy = false }]\n'


@pytest.fixture(scope="module")
def large(tmp_path_factory, small_atlas):
    """Sites A to C of 100 subjects, whose classes are easy to tell apart, and who moved."""
    folder = tmp_path_factory.mktemp("large")
    sites = [SyntheticSite(name, subjects=100, time_points=80, effect=0.6) for name in "ABC"]
    write_sites(folder, sites, small_atlas)
    header, *rows = (folder / "phenotypes.csv").read_text().splitlines()
    random = np.random.default_rng(0)
    rows = [f"{row},{random.uniform(0.05, 0.3):.3f}" for row in rows]
    (folder / "phenotypes.csv").write_text("\n".join([f"{header},func_mean_fd", *rows]))
    return folder


def figures(run, check):
    return {
        entry["case"]: {name: mean["value"] for name, mean in entry["figures"].items()}
        for entry in run.summary["checks"]
        if entry["check"] == check
    }


def test_a_check_sees_the_very_draws_of_noise_that_the_study_scored(study, edit_table):
    edit_table(lambda rows: [row.update(func_mean_fd=n % 7 / 20) for n, row in enumerate(rows)])
    run = study("""seeds = [0, 1]
    tasks = [{ source = "A", target = ["B", "C"] }]
    methods = [{ name = "default" }, { name = "uncorrected", adjust = [] }]
    checks = [{ name = "motion", methods = "default" }]
    defaults = { epsilon = 1 }""")
    cases = {entry["case"]: entry["figures"] for entry in run.summary["checks"]}
    for case, method in zip(("measured", "not removed"), run.summary["methods"], strict=True):
        scored = method["weighted_mean"]["auc"]
        assert cases[case]["AUC"] == pytest.approx({key: scored[key] for key in cases[case]["AUC"]})
    assert len(cases) == 6 and len(run.checks) == 2 * 6 * 5
    for each in figures(run, "motion").values():
        assert each["gap"] == pytest.approx(each["restless"] - each["still"])


def test_controls_and_labels_give_calls_that_hold(study, large, monkeypatch):
    monkeypatch.setattr(calls, "_RESAMPLES", 2)
    run = study(A_TO_B + OPEN + 'checks = ["controls", "healthy-site", "labels"]', data=large)
    for share in ("20% patients", "80% patients"):
        rates = figures(run, "controls")[share]
        assert rates["false positives"] < min(0.35, rates["sensitivity"])
        assert 0 < figures(run, "labels")[share]["calibration error"] < 0.35
    unknown, *known = (each["false positives"] for each in figures(run, "healthy-site").values())
    assert unknown == 0 and len(known) == 2 and max(known) < 0.35


def test_scanners_are_counted_over_the_named_sites_and_the_sources(study, large):
    text = 'tasks = [{ source = ["A", "B"], target = "C" }]\nseeds = [0, 1]\n' + OPEN
    run = study(text + 'checks = [{ name = "scanners", sites = "*", max_seeds = 1 }]', data=large)
    found = figures(run, "scanners")
    assert [each["of"] for each in found.values()] == [3, 3, 2, 2, 1, 100, 20, 2]
    assert found["With all sites and a scanner column, a site's scores are its own"]["right"] == 2
    assert {row["seed"] for row in run.checks} == {"0"}


def test_validation_is_set_beside_what_adapt_gives(study, large, monkeypatch):
    monkeypatch.setattr(models, "_VALIDATIONS", 3)
    run = study(A_TO_B + OPEN + 'checks = ["validation"]', data=large)
    found = figures(run, "validation")["B"]
    assert found["adapted"] == pytest.approx(float(run.results[0]["auc"]))
    assert found["validated"] > 0.6 and 0 < found["error"] < 0.4 and 0 < found["width"] < 1


def test_the_same_people_in_two_folders_are_compared(study, data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "short")
    for scan in (copy / "B").iterdir():
        scan.write_text("\n".join(scan.read_text().splitlines()[:45]))
    tasks = 'tasks = [{ source = "A", target = ["B", "short:B", "C"] }]\n'
    run = study(tasks + OPEN + 'checks = ["same-people"]\nlabels = { motion_column = "" }')
    [(case, found)] = figures(run, "same-people").items()
    first, second, _ = (float(row["auc"]) for row in run.results)
    assert case == "A to B, then short:B" and first != second
    assert (found["first AUC"], found["second AUC"]) == pytest.approx((first, second))
    assert found["low"] <= found["change"] == pytest.approx(second - first)


def test_shorter_and_second_scans_are_checked(study, large, tmp_path):
    first = shutil.copytree(large, tmp_path / "first")
    for scan in (shutil.copytree(large, first / "again") / "B").iterdir():
        header, *lines = scan.read_text().splitlines()
        scan.write_text("\n".join([header, *lines[20:]]))
    run = study(A_TO_B + OPEN + 'checks = ["length", "other-half"]', data=large)
    assert abs(figures(run, "length")["mean over sites"]["shift"]) < 0.1
    assert figures(run, "length")["healthy, cut"]["false positives"] < 0.25
    half = figures(run, "other-half")["all subjects"]
    assert 0.8 < half["range holds"] < 1 and half["same sign again"] > 0.7

    tasks = 'tasks = [{ source = "A", target = ["B", "again:B"] }]\n'
    run = study(tasks + OPEN + 'checks = ["second-run"]', data=first)
    assert figures(run, "second-run")["again:B"]["range holds"] > half["range holds"]


def test_the_audit_is_printed_drawn_and_kept(data, tmp_path):
    (tmp_path / "study.toml").write_text(f"""{A_TO_B}checks = ["audit"]
    methods = [{{ name = "private" }}, {{ name = "open", privacy = false }}]
    defaults = {{ pretraining = "federated" }}""")
    out = tmp_path / "out"

    def scenario(*options):
        line = ["run", tmp_path / "study.toml", "--data", data, "--out", out, *options]
        return CliRunner().invoke(app, list(map(str, line)), catch_exceptions=False).stdout

    printed = scenario()
    assert "Check: audit" in printed
    assert "attack success against epsilon" in (out / "report.html").read_text()
    with (out / "checks.csv").open() as table:
        found = {(r["method"], r["figure"]): float(r["value"]) for r in csv.DictReader(table)}
    assert found["open", "attack AUC"] > 0.9 > found["private", "attack AUC"]
    assert found["private", "worst case AUC"] == pytest.approx(0.743, abs=0.001)
    assert scenario() == printed
    assert json.loads(scenario("--check", "none", "--json"))["checks"] == []
    assert (out / "earlier/1/checks.csv").exists()


def test_a_check_is_added_from_outside_as_one_function(study, tmp_path, monkeypatch):
    (tmp_path / "my_check.py").write_text(
        "def size(given):\n"
        "    return {str(t.task.target): {'n': len(site.labels)} for t, site in given.trials}\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    tasks = 'tasks = [{ source = "A", target = "B", subjects = 10 }]\n'
    run = study(tasks + OPEN + 'checks = ["my_check:size"]')
    assert figures(run, "my_check:size") == {"B": {"n": 10}}


def test_confidence_is_measured_with_real_and_with_shuffled_labels(study, large, monkeypatch):
    # Some draws lose a validation of 50 subjects in the noise, and it then changes nothing.
    random = np.random.default_rng(0)
    monkeypatch.setattr(mechanism, "gaussian_noise", lambda shape, _: random.normal(size=shape))
    found = figures(study(A_TO_B + OPEN + 'checks = ["confidence"]', data=large), "confidence")
    assert found["shuffled labels"]["decided"] <= 0.1 < found["as trained"]["decided"]
    assert (
        found["validated on the other half"]["expected AUC"] != found["half a site"]["expected AUC"]
    )
