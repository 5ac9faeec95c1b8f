"""What the strict build of `make docs` cannot check by itself."""

import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest
from markdown import Markdown

ROOT = Path(__file__).parents[2]


def test_the_built_manual_has_the_references_and_loads_nothing_from_another_host(
    tmp_path, programs
):
    site = tmp_path / "site"
    build = [sys.executable, "-m", "mkdocs", "build", "--quiet", "--site-dir", site]
    subprocess.run(build, cwd=ROOT, check=True)
    for name, program in programs.items():
        page = (site / f"reference/{name}.html").read_text()
        assert all(f"Usage: {name} {command} " in page for command in program.commands)
    assert "The share of patients among them." in (site / "reference/api.html").read_text()
    loads = r"""(?:\bsrc=|<link [^>]*href=|url\(|@import )["']?(?:https?:)?//\S+"""
    for path in (*site.rglob("*.html"), *site.rglob("*.css")):
        assert re.findall(loads, path.read_text()) == [], path


def test_the_readmes_links_lead_somewhere(pages):
    links = re.findall(r"\]\(([^)#]+)#?([^)]*)\)", pages["README.md"])
    assert len(links) > 10
    for path, anchor in links:
        assert (ROOT / path).exists(), path
        if anchor:
            page = Markdown(extensions=["toc", "fenced_code"]).convert((ROOT / path).read_text())
            assert f'id="{anchor}"' in page, f"{path}#{anchor}"


@pytest.mark.parametrize("folder", ["client", "common", "scenarios", "server"])
def test_the_source_names_only_pages_that_exist(folder):
    for path in (*(ROOT / folder).rglob("*.py"), *(ROOT / folder).rglob("*.toml")):
        for page in re.findall(r"docs/[\w/-]+\.md", path.read_text()):
            assert (ROOT / page).exists(), f"{path}: {page}"


def test_every_name_in_the_reference_can_be_imported(pages):
    names = re.findall(r"^(?:::: |- `)([\w.]+)", pages["api.md"], re.M)
    assert len(names) > 60
    for name in names:
        assert pkgutil.resolve_name(name).__name__ == name.rpartition(".")[2]
