"""Text files and workbooks as rows of cells, and cells as numbers."""

import csv
import math
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from fedbold_common.data import limits
from fedbold_common.errors import FedboldError

Row = list[str]

_SEPARATORS = ("\t", ";", "|", ",", " ")
_SPACED_DECIMALS = re.compile(r"(?:[-+\deE]+(?:,[-+\deE]+)? +){2,}\S*")
_MISSING = {"", "nan", "na", "n/a", "n.a.", "#n/a", "<na>", "null", ".", "-"}


def require_readable(path: Path) -> None:
    if path.is_symlink() and not path.exists():
        raise FedboldError("it links to a file that is not there. Fetch it, or mend the link.")
    if not path.is_file():
        raise FedboldError("there is no such file. Check the path.")
    limits.require_small_file(path.stat().st_size)


@contextmanager
def decoding(kind: str, remedy: str) -> Iterator[None]:
    """Turn a library's failure on a damaged file, whose type varies, into a user's message."""
    try:
        yield
    except FedboldError:
        raise
    except PermissionError as error:
        raise FedboldError("you may not read it. Change its permissions.") from error
    except Exception as error:
        raise FedboldError(f"it cannot be read as {kind} ({error}). {remedy}") from error


def read_lines(path: Path) -> list[str]:
    require_readable(path)
    with decoding("UTF-8 text", "Save it as CSV UTF-8."):
        # A stray byte from another encoding stays visible and distinct, as in `D\xe9pression`.
        text = path.read_text("utf-8-sig", errors="backslashreplace")
        if "\0" in text:
            raise ValueError("it holds zero bytes, as UTF-16 and binary files do")
    lines = text.split("\n", limits.MAX_TABLE_ROWS)
    breaks = len(lines) - 1 + lines[-1].count("\n")
    limits.require_within(breaks, limits.MAX_TABLE_ROWS, "lines", "Shorten the file.")
    return lines


def find_separator(lines: list[str], is_plausible: Callable[[str], bool] = bool) -> str:
    """The separator that splits most lines into the same number of cells."""
    used = [line for line in lines if line.strip()]
    sample = [re.sub(r'"[^"]*"', "0", line) for line in used[:: len(used) // 9 + 1]]

    def agreement(separator: str) -> float:
        if separator == " ":
            # Spaces also stand inside cells, so they count for less than any other separator.
            return Counter(len(line.split()) for line in sample).most_common(1)[0][1] / 4
        counts = Counter(
            line.rstrip("\t").count(separator) and line.count(separator)
            for line in sample
            if separator != "," or not _SPACED_DECIMALS.fullmatch(line[:2000].strip(" "))
        )
        return max((lines for count, lines in counts.items() if count), default=0)

    return max(_SEPARATORS, key=lambda each: (is_plausible(each), sample and agreement(each)))


def split_lines(lines: list[str], separator: str) -> list[Row]:
    """Split text into cells. A space stands for any run of white space."""
    # With nothing to unquote or to strip, `str.split` gives the same cells in half the time.
    if separator == " " and not any('"' in line for line in lines):
        return [line.split() for line in lines]
    if not any('"' in line or " " in line for line in lines):
        return [line.split(separator) if line else [] for line in lines]
    rows = _reader(lines, separator, strict=True)
    try:
        return list(rows)
    except csv.Error as error:
        raise FedboldError(
            f"line {rows.line_num} cannot be split into cells ({error}). Check its quotation marks."
        ) from error


def first_row(lines: list[str], separator: str) -> Row:
    """The cells that start on the first line, even if it is a title with stray quotes."""
    with suppress(csv.Error):
        return next(_reader(lines, separator, strict=False), [])
    return []


def _reader(lines: list[str], separator: str, strict: bool) -> Any:
    ended = ((" ".join(line.split()) if separator == " " else line) + "\n" for line in lines)
    return csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=strict)


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods")


def read_sheets(path: Path) -> dict[str, list[Row]]:
    import openpyxl

    require_readable(path)
    sheets: dict[str, list[Row]] = {}
    cells = 0
    with decoding("an xlsx workbook", "Save it as .xlsx or CSV UTF-8."), path.open("rb") as file:
        limits.require_small_file(sum(part.file_size for part in zipfile.ZipFile(file).infolist()))
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            # Some writers state a wrong extent, which would cut the table short.
            sheet.reset_dimensions()
            rows = sheets[sheet.title] = []
            for row in sheet.values:
                cells += len(row) + 1
                limits.require_within(cells, limits.MAX_FILE_VALUES, "cells", "Shorten the sheet.")
                rows.append(["" if cell is None else str(cell) for cell in row])
    return sheets


def filled(row: Iterable[str]) -> Row:
    return [cell for cell in row if cell.strip()]


def is_missing(cell: str) -> bool:
    return cell.strip().casefold() in _MISSING


def to_number(cell: str) -> float | None:
    """A cell's value: NaN where it is marked as missing, None where it is text."""
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return math.nan if is_missing(cell) else None


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """A column's or region's name, without the case and punctuation that re-saving changes."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def without_hash(heading: str) -> str:
    """Drop the hash of its settings, with which XCP-D's multiverse layout ends every heading."""
    return re.sub(r"_hash-[\da-f+]+$", "", heading)


def value_key(cell: str) -> str:
    """A cell's meaning: `1`, `01` and `1.0` are one value, and so are `ASD` and `asd`."""
    number = to_number(cell)
    return " ".join(cell.casefold().split()) if number is None else f"{number:.15g}"


def letters(name: str | None) -> str:
    return name_key(name or "").replace("_", "")
