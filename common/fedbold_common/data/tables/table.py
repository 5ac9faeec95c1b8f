"""Tables as people save them: any separator, under a title, on any sheet."""

import difflib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fedbold_common.data import cells
from fedbold_common.data.cells import Row, filled, name_key
from fedbold_common.data.messages import some
from fedbold_common.data.tables.ids import is_id_header
from fedbold_common.errors import FedboldError

_MAX_TITLE_ROWS = 50


@dataclass(frozen=True)
class Table:
    """`lines` says where each row is in the file, as in "line 7"."""

    header: Row
    rows: list[Row]
    lines: list[str]

    def place(self, name: str) -> int:
        places = [n for n, cell in enumerate(self.header) if cell == name.strip()] or [
            n for n, cell in enumerate(self.header) if name_key(cell) == name_key(name)
        ]
        if not places:
            raise _no_column(name, self.header)
        if len({tuple(self.column(place)) for place in places}) > 1:
            raise FedboldError(f"it has {len(places)} columns called {name}. Rename all but one.")
        return places[0]

    def column(self, place: int) -> Row:
        return [row[place].strip() if place < len(row) else "" for row in self.rows]


def read_table(path: Path, column: str) -> Table:
    """Read the table whose header has `column`, whatever its separator, title or sheet."""
    if cells.is_workbook(path):
        sheets = cells.read_sheets(path)
        starts = {name: _header_row(rows, column) for name, rows in sheets.items()}
        if not (found := {name: start for name, start in starts.items() if start is not None}):
            raise _no_column(column, _widest([row for rows in sheets.values() for row in rows[:9]]))
        with_ids = [name for name in found if any(map(is_id_header, sheets[name][found[name]]))]
        return _join({name: _table(sheets[name], found[name]) for name in with_ids or found})

    lines = cells.read_lines(path)

    @cache
    def top(separator: str) -> list[Row]:
        starts = range(min(len(lines), _MAX_TITLE_ROWS))
        return [cells.first_row(lines[line : line + 10], separator) for line in starts]

    separator = cells.find_separator(lines, lambda each: _header_row(top(each), column) is not None)
    if (start := _header_row(top(separator), column)) is None:
        raise _no_column(column, _widest(top(separator)))
    rows = cells.split_lines([""] * start + lines[start:], separator)
    return _table(rows, start, separator)


def _header_row(rows: list[Row], column: str) -> int | None:
    """A title may mention the column too, but the header names the ids, or is wider."""
    ranks = {
        line: (any(map(is_id_header, row)), len(filled(row)))
        for line, row in enumerate(rows[:_MAX_TITLE_ROWS])
        if len(filled(row)) > 1 and name_key(column) in map(name_key, row)
    }
    return max(ranks, key=ranks.__getitem__, default=None)


def _widest(rows: list[Row]) -> Row:
    return max(rows, key=lambda row: len(filled(row)), default=[])


def _table(rows: list[Row], start: int, separator: str = "") -> Table:
    header = [cell.strip() for cell in rows[start]]
    body = {
        line: row
        for line, row in enumerate(rows[start + 1 :], start + 2)
        if len(filled(row)) > 0 and row != rows[start] and not _is_remark(row)
    }
    if all(len(row) == len(header) + 1 for row in body.values()) and any(
        row[-1].strip() for row in body.values()
    ):
        # R gives its row names no heading. A comma or a space in every row would look the same,
        # so there the ids must be under their own heading, where a shift would show.
        if separator not in (",", " ") or not any(map(is_id_header, header)):
            header = header if separator in (",", "") else ["", *header]
        elif all(row[0].isdecimal() or row[0] in row[1:] for row in body.values()):
            body = {line: row[1:] for line, row in body.items()}
    for line, row in body.items():
        if filled(row[len(header) :]) or (separator == " " and len(row) != len(header)):
            raise FedboldError(
                f"line {line} has {len(row)} cells under a header of {len(header)}, so its values "
                "may be in the wrong columns. Give every column a heading, row names too, and "
                "quote cells that hold the separator."
            )
    return Table(header, list(body.values()), [f"line {line}" for line in body])


def _join(sheets: dict[str, Table]) -> Table:
    """Sheets with the same columns are parts of one table, such as patients and controls."""
    first, *others = sheets.values()
    if not others:
        return first
    keys = [name_key(cell) for cell in first.header]
    rows: list[Row] = []
    lines = []
    for name, table in sheets.items():
        own = [name_key(cell) for cell in table.header]
        if own != keys and (set(own) != set(keys) or len(set(own)) < len(own)):
            raise FedboldError(
                f"the sheets {some(sheets)} have different columns. If each holds some of the "
                "subjects, join them in one sheet. Otherwise save the right one alone."
            )
        places = range(len(keys)) if own == keys else map(own.index, keys)
        rows += map(list, zip(*map(table.column, places), strict=True))
        lines += [f"{line} of {name}" for line in table.lines]
    return Table(first.header, rows, lines)


def _is_remark(row: Row) -> bool:
    first = filled(row)[0].strip()
    return first.startswith("# ") or first.casefold() in ("total", "sum", "count", "mean")


def _no_column(name: str, header: Row) -> FedboldError:
    names = {name_key(cell): cell.strip(' "') for cell in filled(header)}
    if name_key(name) in names:
        return FedboldError(f"it has {name} alone. Add a column of subject ids.")
    close = [names[key] for key in difflib.get_close_matches(name_key(name), names)]
    offer = f"Did you mean {some(close)}?" if close else f"It has: {some(names.values(), 30)}."
    return FedboldError(f"it has no column {name}. {offer if names else 'It is empty.'}")
