"""Each part of `scenario bench` runs, at its smallest size. No test holds a time to a goal."""

import json

import pytest
from typer.testing import CliRunner

from fedbold_common.errors import FedboldError
from fedbold_scenarios.bench import PARTS, Figure, epochs, extraction, faults, processes
from fedbold_scenarios.cli import app


def invoke(*options):
    line = ["bench", "--device", "cpu", *map(str, options)]
    return CliRunner().invoke(app, line, catch_exceptions=False)


def bench(part, *options):
    done = invoke("--json", "--only", part, *options)
    assert done.exit_code == 0, done.stdout
    return {each["name"]: each["value"] for each in json.loads(done.stdout)["figures"]}


def test_every_command_that_the_bench_times_still_runs(monkeypatch):
    monkeypatch.setattr(processes, "REPEATS", 1)
    found = bench("commands", "--subjects", 20)
    ratio = found["adapt, report included"] / found["nilearn's tangent features"]
    assert found["adapt / the nilearn script"] == pytest.approx(ratio)
    assert {"check", "train", "pretrain", "evaluate", "predict, one scan"} < found.keys()


def test_given_scans_get_labels_and_train_the_model_that_they_are_timed_on(site_folders, tmp_path):
    run = processes._with_real_scans(tmp_path, site_folders / "A")
    line = "train", "../SOURCE", *processes._LABELS, "--no-privacy", "--out", "m.safetensors"
    assert "Subjects: 24" in run.run("site-client", *line)[-1]


def test_extract_is_set_against_nilearn(monkeypatch):
    for name, value in {"VOXEL_MM": 8, "VOLUMES": 40, "LONG_VOLUMES": 50}.items():
        monkeypatch.setattr(extraction, name, value)
    found = bench("extract", "--subjects", 2)
    ratio = found["extract, 2 runs of 40 volumes"] / found["nilearn's masker, the same runs"]
    assert found["extract / the nilearn script"] == pytest.approx(ratio)
    assert 0 < found["Largest relative gap to nilearn's means"] < 1e-5


def test_large_cohorts_and_their_growth_are_worked_out_from_each_adapt(monkeypatch):
    # The test above runs these programs. Here each takes a second and a gigabyte a scan.
    def run(shell, *line):
        scans = len(list((shell.folder / str(line[2])).glob("*.1D"))) if "adapt" in line else 0
        return real(shell, *line) if line[0] == processes._SIMULATE else (scans, scans, "")

    real = processes.Shell.run
    monkeypatch.setattr(processes.Shell, "run", run)
    assert list(bench("growth", "--subjects", 6, "--regions", 8).values()) == [5, 6, 60, 10, 10]
    found = bench("large", "--subjects", 6, "--regions", 8)
    assert found == {"adapt, 6 subjects x 8 regions": 6, "Its peak memory": 6}


@pytest.mark.parametrize(("part", "layers"), [("epochs", ""), ("sparse", ", sparse layers")])
def test_an_epoch_is_set_against_the_floor(part, layers, monkeypatch):
    monkeypatch.setattr(epochs, "_REGIONS", 16)
    found, name = bench(part, "--subjects", 2), f"MFE epoch, default recipe{layers}"
    floor = found["Arithmetic floor of an MFE epoch"]
    assert found[f"{name} / the floor"] == pytest.approx(found[name] / floor)


def test_the_gpu_check_finds_no_gap_between_the_cpu_and_itself(monkeypatch):
    monkeypatch.setattr(epochs, "_TIME_POINTS", 45)
    monkeypatch.setattr(epochs, "_REGIONS", 16)
    figures = epochs.check_gpu(5, "cpu", epochs=1)
    assert [each.value for each in figures if "gap" in each.name] == [0] * 4


def test_a_sharing_task_is_printed_as_a_row_of_the_table():
    *_, header, row = invoke(
        "--only", "sharing", "--subjects", 12, "--regions", 8
    ).stdout.splitlines()
    assert header.split()[:3] == ["Part", "Figure", "Value"]
    assert "jda-3wd, 12 and 12 subjects" in row and "8 regions" in row


@pytest.mark.parametrize("options", [["--simulated"], []], ids=["simulated", "real"])
def test_a_study_counts_the_traffic_of_each_stage(options):
    found = bench("study", "--subjects", 50, *options)
    stages = "pretraining", "training", "validation"
    traffic = [found[f"Traffic of a round of {stage}"] for stage in stages]
    assert min(traffic[:2]) > traffic[2] > 0


def test_a_rounds_traffic_holds_three_replies():
    *_, traffic, reply = bench("rounds", "--rounds", 1).values()
    assert traffic > 3 * reply > 0


def test_a_run_recovers_from_a_fault(monkeypatch):
    monkeypatch.setattr(faults, "_ROUNDS", 8)
    monkeypatch.setattr(faults, "_SPARE_ROUNDS", 3)
    monkeypatch.setattr(faults, "draw_faults", lambda *_: [faults.Fault("reset", "beta", 0, 0.1)])
    found = bench("faults", "--faults", 1)
    assert (found["Rounds"], found["Broken promises"]) == (8, 0)


@pytest.mark.parametrize("is_failure", [False, True])
def test_a_broken_promise_fails_the_command_and_a_missed_goal_does_not(is_failure, monkeypatch):
    figure = Figure("Slow", 2, goal=1, is_failure=is_failure)
    monkeypatch.setattr(faults, "strike_faults", lambda *_: [figure])
    done = invoke("--only", "faults")
    assert (done.exit_code, done.stdout.split()[-1]) == (is_failure, "no")


def test_an_unknown_part_is_answered_with_the_parts():
    with pytest.raises(FedboldError, match=", ".join(PARTS)):
        invoke("--only", "round")
