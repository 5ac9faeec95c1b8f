"""Tables for standard output and for spreadsheets, in which users' text stays text."""

import csv
import io
import math
from collections.abc import Iterable, Sequence

_FORMULA_STARTS = ("=", "+", "-", "@")


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print one line a row, however narrow the terminal, so that `grep` and `cut` see it whole.

    Cells are never read as markup, and one with control characters is shown quoted.
    """
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    heads, *lines = (
        [Text(cell if cell.isprintable() else repr(cell)) for cell in row]
        for row in (header, *rows)
    )
    table = Table(box=None, pad_edge=False)
    for head in heads:
        table.add_column(head, no_wrap=True)
    for line in lines:
        table.add_row(*line)
    console = Console(width=1_000_000)
    with console.capture() as captured:
        console.print(table)
    print(*map(str.rstrip, captured.get().splitlines()), sep="\n")


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([_cell(value) for value in row] for row in (header, *rows))
    return text.getvalue().encode()


def _cell(value: object) -> object:
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return f"'{value}"
    return None if isinstance(value, float) and math.isnan(value) else value
