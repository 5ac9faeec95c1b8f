"""MkDocs hooks, which add the commands' help and the changelog to the manual."""

from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import resolve_name

import click
import typer
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page


def on_files(files: Files, config: MkDocsConfig) -> Files:
    changelog = (Path(__file__).parents[1] / "CHANGELOG.md").read_text(encoding="utf-8")
    files.append(File.generated(config, "CHANGELOG.md", content=changelog.replace("](docs/", "](")))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    if page.file.name in ("site-client", "coordinator", "scenario"):
        return markdown + _help_of_each_command(page.file.name)
    return markdown.replace("](../CHANGELOG.md", "](CHANGELOG.md")


def _help_of_each_command(name: str) -> str:
    module = entry_points(group="console_scripts")[name].module
    program = typer.main.get_command(resolve_name(f"{module}:app"))
    assert isinstance(program, click.Group)
    context = click.Context(program, info_name=name, terminal_width=84)
    sections = [f"\n```text\n{program.get_help(context)}\n```\n"]
    for word, command in program.commands.items():
        text = command.get_help(click.Context(command, context, word))
        sections.append(f"\n## {word}\n\n```text\n{text}\n```\n")
    return "".join(sections)
