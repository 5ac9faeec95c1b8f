"""The habits of a cluster: a BIDS App's arguments, jobs that die, and jobs that share a folder."""

import json
import os
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from fedbold_client.commands.extract import app
from fedbold_common import resources
from fedbold_common.data.extraction import FailedRunsError
from fedbold_common.data.scans import read_cohort
from fedbold_common.errors import FedboldError

# Each job is a fork of one process, so that the libraries load once. It kills itself just before
# its nth change to the disk, which an audit hook sees.
JOBS = """
import itertools, os, signal, sys
from fedbold_common.data.extraction import extract
from fedbold_common.data.options import ExtractOptions
from fedbold_common.errors import FedboldError

images, atlas, root, scene = sys.argv[1:]

def start(out, kill_at=None, **options):
    if child := os.fork():
        return child
    steps = itertools.count()
    def watch(event, arguments):
        is_change = event in ("os.rename", "os.remove", "os.mkdir", "os.chmod") or (
            event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        )
        if is_change and next(steps) == kill_at:
            os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(watch)
    try:
        extract(images, f"{root}/{out}", ExtractOptions(atlas, **options))
    except FedboldError:
        os._exit(3)
    os._exit(0)

def wait(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

if scene == "killed":
    for step in itertools.count():
        if (code := wait(start(step, step, jobs=1))) != -signal.SIGKILL:
            sys.exit(code)
for turn in range(4):
    jobs = {
        "same": [{}, {}],
        "array": [{"participant_labels": [label]} for label in ("01", "02")],
        "rivals": [{}, {"global_signal": True}],
    }[scene]
    print(*sorted(map(wait, [start(turn, **options) for options in jobs])))
"""


def contents(folder, pattern="[!.]*"):
    paths = (path for path in folder.rglob(pattern) if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def play(study, scene):
    line = [sys.executable, "-c", JOBS, study.images, study.atlas, study.root / scene, scene]
    done = subprocess.run(line, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines(), list((study.root / scene).iterdir())


@pytest.fixture
def unbroken(study):
    for subject in ("01", "02"):
        study.add(study.noise(40, int(subject)), subject)
    study.extract()
    return contents(study.out)


def test_a_job_killed_at_any_step_is_completed_by_the_same_command(study, unbroken):
    _, folders = play(study, "killed")
    assert {len(contents(folder)) for folder in folders} == set(range(len(unbroken) + 1))
    for folder in folders:
        left = contents(folder)
        assert left.items() <= unbroken.items()
        tables = [path for path in left if path.suffix == ".tsv"]
        assert all(table.with_suffix(".json") in left for table in tables)
        assert [run.file for run in study.extract(folder) if not run.is_new] == sorted(tables)
        assert contents(folder) == unbroken
        # No draft stays. The empty lock of one may.
        hidden = {path.name for path, content in contents(folder, ".*").items() if content}
        assert hidden == {".bidsignore"}


@pytest.mark.parametrize("scene", ["same", "array"])
def test_jobs_at_once_give_what_one_job_does(study, unbroken, scene):
    codes, folders = play(study, scene)
    assert codes == ["0 0"] * 4
    assert [contents(folder) for folder in folders] == [unbroken] * 4


def test_of_two_jobs_with_different_settings_one_is_refused(study, unbroken):
    codes, folders = play(study, "rivals")
    study.extract(other := study.root / "other", global_signal=True)
    assert codes == ["0 3"] * 4
    assert all(contents(folder) in (unbroken, contents(other)) for folder in folders)


def test_a_failed_run_is_named_and_only_it_is_done_again(study):
    bold = [study.add(subject=subject) for subject in ("01", "02", "03")][1]
    whole = bold.read_bytes()
    bold.write_bytes(whole[:-500])
    with pytest.raises(FailedRunsError, match=r"1 of 3 runs failed.*\n.*sub-02_task") as failed:
        study.extract()
    assert list(failed.value.failures) == [bold]
    assert read_cohort(study.out).ids == ["sub-01", "sub-03"]
    bold.write_bytes(whole)
    assert [run.is_new for run in study.extract()] == [False, True, False]


def test_a_table_is_never_taken_for_another_images(study, unbroken):
    study.add(study.noise(40, seed=7))
    with pytest.raises(FedboldError, match="made from other files of this name"):
        study.extract()
    assert contents(study.out) == unbroken


def test_other_settings_and_other_folders_are_refused(study, unbroken):
    with pytest.raises(FedboldError, match=r"--low-pass is not set there and 0\.1 here"):
        study.extract(low_pass=0.1)
    with pytest.raises(FedboldError, match="not a folder that `extract` can add to"):
        study.extract(study.images)
    assert not any(run.is_new for run in study.extract(denoise="simple", jobs=1))
    study.save(study.atlas, study.slabs([2, 1, 3, 4, 5, 6, 7, 8]))
    with pytest.raises(FedboldError, match="--atlas is toy"):
        study.extract()
    assert contents(study.out) == unbroken


@pytest.mark.parametrize(
    "line",
    [
        "IN OUT participant --participant-label 01 sub-03",
        "IN OUT participant --participant_label 01 --participant_label 03 --jobs 1",
        "IN --participant-label 01 03 --out OUT",
    ],
)
def test_a_bids_apps_arguments(study, line):
    for subject in ("01", "02", "03"):
        study.add(subject=subject)
    places = {"IN": study.images, "OUT": study.out}
    words = [places.get(word, word) for word in (*line.split(), "--atlas", study.atlas)]
    done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    assert read_cohort(study.out).ids == ["sub-01", "sub-03"]
    description = json.loads((study.out / "dataset_description.json").read_text())
    assert description["DatasetType"] == "derivative" and description["BIDSVersion"]
    assert description["GeneratedBy"][0]["Name"] == "fedbold"


def test_mistaken_arguments_are_named(study):
    study.add()
    for words, cause in ((["out", "group"], "no group level"), (["a", "--out", "b"], "too many")):
        with pytest.raises(FedboldError, match=cause):
            CliRunner().invoke(app, [str(study.images), *words], catch_exceptions=False)
    with pytest.raises(FedboldError, match="no functional image of 1"):
        study.extract(participant_labels=["1"])
    with pytest.raises(FailedRunsError, match="sub-09: it has no functional image"):
        study.extract(participant_labels=["01", "09"])


def test_the_default_jobs_respect_every_limit(tmp_path, monkeypatch):
    for name in resources._ALLOTTED.split():
        monkeypatch.delenv(name, raising=False)
    newer, older = [tmp_path / "cpu.max"], [tmp_path / "quota", tmp_path / "period"]
    monkeypatch.setattr(resources, "_CONTAINER_QUOTAS", (newer, older))
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(7), raising=False)
    for path, text in zip([*newer, *older], ["max 100000\n", "-1\n", "100000\n"], strict=True):
        path.write_text(text)
    assert resources.available_cores() == 7
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "5")
    assert resources.available_cores() == 5
    older[0].write_text("400000\n")
    assert resources.available_cores() == 4
    newer[0].write_text("150000 100000\n")
    assert resources.available_cores() == 2


def test_extracting_imports_no_heavy_library(study):
    study.add()
    code = (
        "import sys; from fedbold_client.cli import app; app(sys.argv[1:], standalone_mode=False); "
        "print(*{'nilearn', 'pandas', 'sklearn', 'torch', 'scipy.signal'} & set(sys.modules), '.')"
    )
    line = ["extract", study.images, "--out", study.out, "--atlas", study.atlas]
    done = subprocess.run([sys.executable, "-c", code, *line], capture_output=True, text=True)
    assert done.stdout.splitlines()[-1:] == ["."], done.stderr
