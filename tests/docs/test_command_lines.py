"""Commands that the manual shows but CI cannot run, and those in its prose, fit the programs."""

import re
import shlex
import subprocess

import click
import pytest

from fedbold_scenarios.studies.study import load_study

COMMAND = re.compile(r"(?:^|[ /])((?:site-client|coordinator|scenario) [a-z].*)")
CONTAINER = re.compile(r"^docker run .* fedbold ")


@pytest.fixture
def parse(programs, monkeypatch):
    """Read a line's options as its command would. The files that it names need not exist."""
    monkeypatch.setattr(click.Path, "convert", lambda self, value, *_: value)

    def read(line):
        program, name, *words = shlex.split(line, comments=True)
        given = programs[program].commands[name].make_context(name, words).params
        if (program, name) == ("scenario", "run"):
            parts = (given[key] or () for key in ("method", "seed", "check", "group"))
            load_study(given["study"]).narrowed(*parts)

    return read


@pytest.mark.parametrize(
    "line",
    [
        "site-client adapt scans --model asd --out run --prevalance 0.5",
        "site-client adapt scans --model asd",
        "site-client adapt scans --model asd --out run --prevalence half",
        "scenario run wide --out wide --group none-such",
    ],
)
def test_a_wrong_line_does_not_parse(parse, line):
    with pytest.raises(Exception, match=r"prevalance|out|half|none-such"):
        parse(line)


def test_blocks_that_are_not_run_parse(blocks, parse):
    parsed = []
    for block in (each for found in blocks.values() for each in found if each.why_not_run):
        if block.language == "sh":
            subprocess.run(["bash", "-n"], input=block.text, text=True, check=True)
        for line in block.lines:
            if command := COMMAND.search(CONTAINER.sub("site-client extract ", line)):
                parse(command[1])
                parsed.append(command[1])
    assert len(parsed) > 10


def test_the_prose_names_only_real_commands_and_options(pages, programs):
    options = {
        f"{program} {name}": {
            word for each in command.params for word in (*each.opts, *each.secondary_opts)
        }
        for program, group in programs.items()
        for name, command in group.commands.items()
    }
    anywhere = set().union(*options.values())
    for page, text in pages.items():
        for span in re.findall(r"`([^`]+)`", re.sub(r"```.*?```", "", text, flags=re.S)):
            named = set(re.findall(r"(?<!\S)--[a-z][\w-]*", span)) - {"--help", "--version"}
            if COMMAND.match(span):
                command = " ".join(span.split()[:2])
                assert command in options and named <= options[command], f"{page}: {span}"
            elif span.startswith("--"):
                assert named <= anywhere, f"{page}: {span}"
