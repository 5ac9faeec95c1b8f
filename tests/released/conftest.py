"""What each release stored, unpacked afresh for each test. `make.py` says how it was made."""

import functools
import io
import json
import lzma
import shlex
import tarfile
from pathlib import Path

import pytest
from typer.testing import CliRunner

from fedbold_client.cli import app as site_client
from fedbold_common.errors import FedboldError
from fedbold_scenarios.cli import app as scenario
from fedbold_server.cli import app as coordinator

PROGRAMS = {"site-client": site_client, "coordinator": coordinator, "scenario": scenario}


@pytest.fixture(params=["0.1.0", "0.2.0"])
def release(request):
    return request.param


@functools.cache
def archive_of(release):
    return lzma.decompress(Path(__file__).with_name(f"{release}.tar.xz").read_bytes())


@pytest.fixture(autouse=True)
def stored(release, tmp_path, monkeypatch):
    """The working folder, with the release's files in it."""
    folder = tmp_path / "stored"
    with tarfile.open(fileobj=io.BytesIO(archive_of(release))) as archive:
        archive.extractall(folder, filter="tar")
    for path in [*folder.glob("*/*/summary.json"), folder / "TARGET/trust/registry.json"]:
        path.write_text(path.read_text().replace("/UNPACKED", str(folder)))
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def printed(stored):
    """What the release's commands printed about these files."""
    return json.loads((stored / "printed.json").read_text())


@pytest.fixture(scope="session")
def run():
    """Run a command line in this process. Returns its output, or with `fails` its message."""

    def invoke(line, fails=False):
        program, *words = shlex.split(line)
        done = CliRunner().invoke(PROGRAMS[program], words)
        if not isinstance(done.exception, FedboldError | SystemExit | None):
            raise done.exception
        assert (done.exit_code != 0) == fails, f"{done.output}{done.exception}"
        return f"{done.output}{done.exception}" if fails else done.stdout.strip()

    return invoke
