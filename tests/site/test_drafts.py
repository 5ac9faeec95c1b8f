"""A killed writer's draft is removed by the next writer, and a live writer's is not."""

import subprocess
import sys

import pytest

from fedbold_common import files

WRITERS = {
    "folder": """
with files.new_folder(out) as draft:
    (draft / "predictions.csv").write_text("P1,0.9")
    pause()
""",
    "file": """
os.fsync = pause
files.write_bytes(out, b"P1,0.9")
""",
}
START = """
import os, pathlib, sys
from fedbold_common import files
out = pathlib.Path(sys.argv[1])
def pause(*_):
    print(flush=True)
    sys.stdin.read()
"""


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def paused_writer(kind, out):
    command = [sys.executable, "-c", START + WRITERS[kind], out]
    writer = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert writer.stdout.readline()
    return writer


@pytest.mark.parametrize("kind", WRITERS)
def test_the_next_writer_removes_a_killed_writers_draft(tmp_path, kind):
    (tmp_path / ".run.backup01").write_text("the user's own")
    with paused_writer(kind, tmp_path / "run") as writer:
        writer.kill()
    assert len(names_in(tmp_path)) > 1
    with files.new_folder(tmp_path / "another"):
        pass
    assert names_in(tmp_path) == [".run.backup01", "another"]


@pytest.mark.parametrize("kind", WRITERS)
def test_a_live_writers_draft_stays(tmp_path, kind):
    with paused_writer(kind, tmp_path / "run") as writer:
        with files.new_folder(tmp_path / "own") as draft:
            (draft / "a").write_text("kept")
            files.write_bytes(tmp_path / "another", b"")
        writer.communicate()
    assert writer.returncode == 0
    assert names_in(tmp_path) == ["another", "own", "run"]
    assert (tmp_path / "own/a").read_text() == "kept"
    written = tmp_path / ("run/predictions.csv" if kind == "folder" else "run")
    assert written.read_text() == "P1,0.9"
