import re

import pytest
from typer.testing import CliRunner

from fedbold_client.cli import app as site_client
from fedbold_common.table_output import print_table
from fedbold_server.cli import app as coordinator


def test_a_table_keeps_rows_whole_and_text_as_text(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    long = "word " * 60 + "end"
    print_table(
        ("[b]Id", "Note"), [("[red]a[/red]", long), ("東京", ":smile:"), ("x\x1b[2J\n", "")]
    )
    assert capsys.readouterr().out.splitlines() == [
        "[b]Id         Note",
        f"[red]a[/red]  {long}",
        "東京          :smile:",
        r"'x\x1b[2J\n'",
    ]


@pytest.mark.parametrize(
    ("program", "name", "first", "later"),
    [
        (site_client, "adapt", {"--model", "--out", "--prevalence"}, {"--pattern", "--defer-cost"}),
        (site_client, "train", {"--labels", "--positive", "--from"}, {"--id-column", "--delta"}),
        (coordinator, "train", {"--name", "--sites"}, {"--colluding-sites", "--wait"}),
    ],
)
def test_help_starts_with_the_options_that_matter(program, name, first, later):
    shown = CliRunner().invoke(program, [name, "--help"]).output
    main, _, rest = shown.partition("Main options:")[2].partition("\n\n")
    main, rest = ({*re.findall(r"^  (--[\w-]+)", part, re.M)} for part in (main, rest))
    assert first <= main
    assert later <= rest - main


def test_an_argument_keeps_its_help():
    assert (
        "Folder of region time series"
        in CliRunner().invoke(site_client, ["adapt", "--help"]).output
    )
