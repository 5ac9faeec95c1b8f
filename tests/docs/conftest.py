"""The manual's pages and code blocks, and the three programs in this process."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

import pytest
import typer
from click.testing import CliRunner

from fedbold_client.cli import app as site_client
from fedbold_scenarios.cli import app as scenario
from fedbold_server.cli import app as coordinator

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^(?:<!-- not run: (.+?) -->\n)? *```(\w*)\n((?s:.*?))^ *```$", re.M)


@dataclass
class Block:
    why_not_run: str
    language: str
    text: str

    @property
    def lines(self):
        return self.text.replace("\\\n", " ").splitlines()


@pytest.fixture(scope="session")
def pages():
    paths = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    return {path.name: path.read_text() for path in paths}


@pytest.fixture(scope="session")
def blocks(pages):
    found = {name: [Block(*each) for each in BLOCK.findall(text)] for name, text in pages.items()}
    for block in found["results.md"]:
        block.why_not_run = "The studies take long, and need real scans."
    return found


@pytest.fixture(scope="session")
def programs():
    apps = {"site-client": site_client, "coordinator": coordinator, "scenario": scenario}
    return {name: typer.main.get_command(app) for name, app in apps.items()}


@pytest.fixture(scope="session")
def shell(programs):
    """Run a line of the manual as a shell would, but with no new process. Questions get a yes."""

    def run(line):
        line = re.sub(r"\$\((.*?)\)", lambda inner: run(inner[1]).strip(), line)
        name, *words = shlex.split(line, comments=True)
        done = CliRunner().invoke(programs[name], words, input="y\n" * 9, catch_exceptions=False)
        assert done.exit_code == 0, f"{line}\n{done.output}"
        assert "--out" not in words or Path(words[words.index("--out") + 1]).exists(), line
        return done.stdout

    return run


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
