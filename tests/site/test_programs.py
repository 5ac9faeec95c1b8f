import json
import re
import subprocess
import sys

import pytest


@pytest.mark.parametrize("package", ["fedbold_client", "fedbold_server", "fedbold_scenarios"])
def test_help_loads_no_heavy_library(package):
    code = f"import sys, {package}.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "typer" in loaded
    assert not {"numpy", "torch", "pydantic", "flwr", "tuf"} & set(loaded)


def test_help_is_plain_text(command):
    shown = command("site-client", "adapt", "--help").stdout
    assert "[required]" in shown
    assert "\\" not in shown


def test_a_missing_file_gets_one_message(command, tmp_path):
    command("coordinator", "init")
    done = command("coordinator", "publish", tmp_path / "absent", "--name", "x", fails=True)
    assert f"{tmp_path / 'absent'}" in done.stderr
    assert len(done.stderr.splitlines()) == 1


def test_the_demo_shows_a_model_improving_and_says_that_it_is_synthetic(command, tmp_path):
    done = command("scenario", "demo", "--out", tmp_path / "demo")
    assert "synthetic" in done.stdout
    first, _, last = map(float, re.findall(r" (\d\.\d\d) +\d\.\d\d", done.stdout))
    assert last > first + 0.05
    run = tmp_path / "demo" / "run"
    assert json.loads((run / "evaluation.json").read_text())["auc"] > 0.7
    steps = json.loads((run / "summary.json").read_text())["model"]["card"]["steps"]
    assert [len(step["sites"]) for step in steps] == [1, 3, 1]
    assert "synthetic" in (run / "report.html").read_text()
