"""Time series saved as text or in a workbook: find the numbers, and the names around them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np

from fedbold_common.data import cells, limits
from fedbold_common.data.atlases.headers import positions
from fedbold_common.data.atlases.known import are_known_regions
from fedbold_common.data.cells import filled, to_number
from fedbold_common.data.formats.grid import CONNECTIVITY, Grid, NotAScanError
from fedbold_common.data.formats.number_rows import NumberRow, split_scan
from fedbold_common.data.tables.ids import is_id_header
from fedbold_common.errors import FedboldError

Row = Sequence[str]

_NOT_A_REGION = re.compile(
    r"sub_brick|index|unnamed_0|index_level_0|level_\d|t|tr|frame|name"
    r"|vol(?:ume)?|seconds|time(?:_?points?|_s|_sec|_seconds)?"
)
_RUN_HEADER = re.compile(r"(?:run|ses|session|visit)(?:_?(?:id|no|number))?")
_MIN_STACKED_POINTS = 10
_AFNI_STATISTIC = re.compile(r"#?((?:NZ)?(?:mean|count|sigma|min|max|med|mod|sum))_(.+)", re.I)
_NUMERAL = re.compile(r"[-+(]?\d[\d.,\s']*[-)]?")


def read_text_grid(path: Path) -> Grid:
    if cells.is_workbook(path):
        sheets = [rows for rows in cells.read_sheets(path).values() if any(map(filled, rows))]
        if len(sheets) != 1:
            raise NotAScanError(f"{len(sheets)} sheets with content", certain=False)
        width = max(map(len, sheets[0]))
        limits.require_small_series(len(sheets[0]), width)
        return parse_grid([row + [""] * (width - len(row)) for row in sheets[0]])
    lines = cells.read_lines(path)
    used = [line for line in lines if line.strip()]
    if not used:
        raise FedboldError("it is empty. Export the scan again, or move the file away.")
    sample = [line for line in used if not line.lstrip().startswith("#")] or used
    separator = cells.find_separator(sample)
    width = len(sample[len(sample) // 2].split(separator.strip(" ") or None))
    limits.require_small_series(len(sample) - 1, width)
    return parse_grid(split_scan(lines, separator))


def parse_records(names: Sequence[object], records: Iterable[Iterable[object]]) -> Grid:
    """Read a data frame's columns and rows as the same table would be read from text."""
    rows = (["nan" if cell is None else str(cell) for cell in record] for record in records)
    return parse_grid([[f"#{name}" for name in names], *rows])


def parse_grid(table: Sequence[Row]) -> Grid:
    rows = list(table)
    _refuse_subject_table(rows)
    start = next((n for n, row in enumerate(rows) if _is_data(row)), None)
    if start is None:
        raise NotAScanError("no table of numbers", certain=False)
    if rows[start][0] == "#":  # numpy.savetxt puts this before a header.
        rows[start] = rows[start][1:]
    lines = _without_totals(rows, _body_lines(rows, start))
    width = _common_width(rows, lines)
    body = [rows[line] if len(rows[line]) == width else rows[line][:width] for line in lines]
    values, is_text, all_plain = _to_values(body)

    header = _header_above(rows[:start], rows[start], width)
    if len(values) > 2 and _is_labels(values[0], values[1:]):
        if body[0] in body[1:]:
            raise _repeated_header(lines[body.index(body[0], 1)])
        header = header or body[0]
        body, lines, values, is_text = body[1:], lines[1:], values[1:], is_text[1:]
    names = [_clean_name(cell) for cell in [*header, *[""] * width][: max(width, len(header))]]
    # The header may name regions that are empty in every row, past the last number.
    values = np.pad(values, ((0, 0), (0, len(names) - width)), constant_values=np.nan)

    words = {n: [row[n].strip() for row in body] for n in np.flatnonzero(is_text[0]).tolist()}
    _refuse_stacked_scans(values, names, "column", words)
    regions, row_names = _region_columns(body, values, is_text, names if header else None)
    if row_names and not row_names[0].isdecimal():
        _refuse_stacked_scans(values[:, regions].T, row_names, "row", {})
    other_statistics = _other_statistics(header)
    regions = [column for column in regions if column not in other_statistics]
    _refuse_text(body, lines, is_text, regions)
    if not all_plain:
        _refuse_thousands_marks(body, regions)
    if header and (blank := [column + 1 for column in regions if not names[column]]):
        raise FedboldError(f"its header gives column {blank[0]} no name. Name it, or delete it.")
    column_names = [names[column] for column in regions] if header else None
    are_codes = any(re.match(r"#\d|#?(?:NZ)?Mean_", cell.strip()) for cell in header[1:])
    return Grid(values[:, regions], column_names, row_names, are_codes)


def _refuse_subject_table(rows: list[Row]) -> None:
    for line, row in enumerate(rows[:10]):
        for column, cell in enumerate(row[:20]):
            if (
                cell[-1:].isdigit()
                or not is_id_header(cell)
                or cells.name_key(cell) in ("file", "name", "scan")
            ):
                continue
            below = [each[column] for each in rows[line + 1 :] if len(each) > column]
            if len(set(filled(below))) > max(1, len(below) // 10):
                # In a wide table, a bare `id` may only number the time points.
                certain = cells.name_key(cell) != "id" or len(row) < 10
                raise NotAScanError("a table of subjects", certain)


@lru_cache(maxsize=4096)
def _names_scans(heading: str) -> bool:
    return not heading[-1:].isdigit() and bool(
        is_id_header(heading) or _RUN_HEADER.fullmatch(cells.name_key(heading))
    )


def _refuse_stacked_scans(
    values: np.ndarray, names: Row, kind: str, words: dict[int, list[str]]
) -> None:
    """A column that names several subjects or runs, or counts time anew, divides the table."""
    if len(values) < 2 * _MIN_STACKED_POINTS:
        return
    first_steps = np.diff(values[:4], axis=0)
    is_regular = np.isclose(first_steps, first_steps[0], atol=0).all(axis=0)
    for column, line in enumerate(values.T):
        is_named = _names_scans(names[column])
        if column in words:
            line = np.unique(words[column], return_inverse=True)[1]
        elif not is_named and not is_regular[column]:
            continue
        steps = np.diff(line)
        is_count = steps[0] > 0 and column not in words
        starts = np.flatnonzero(steps < 0 if is_count else steps != 0) + 1
        in_blocks = len(starts) and np.diff([0, *starts, len(line)]).min() >= _MIN_STACKED_POINTS
        if in_blocks or (is_named and 1 < len(np.unique(line)) <= len(line) / 2):
            raise FedboldError(
                f"its {kind} {names[column] or column + 1} divides it into several subjects or "
                f"runs. Give each on its own, named like P1_run-1, or delete the {kind} if this is "
                "one unbroken scan."
            )


def _is_data(row: Row) -> bool:
    """Whether most cells are numbers, be they spelled in a way that is later refused."""
    if isinstance(row, NumberRow) or (len(row) > 8 and all(map(_NUMERAL.fullmatch, row[3:6]))):
        return True
    words = filled(row)
    numbers = sum(to_number(cell) is not None or bool(_NUMERAL.fullmatch(cell)) for cell in words)
    return numbers > len(words) / 2 and len(row) > 1


def _body_lines(rows: list[Row], start: int) -> list[int]:
    """The lines that are time points. A line of separators alone is a censored one."""
    is_data = {line: _is_data(rows[line]) for line in range(start, len(rows))}
    last = max(line for line, data in is_data.items() if data)
    lines = []
    for line, data in is_data.items():
        row = rows[line]
        if data:
            lines.append(line)
        elif not (words := filled(row)):
            if line < last and len(row) >= len(filled(rows[start])):
                lines.append(line)
        elif len(words) > 2 and any(words == filled(above) for above in rows[:start]):
            raise _repeated_header(line)
        elif not words[0].startswith("#"):
            is_footer = to_number(words[0]) is None and len(words) != len(rows[start])
            if line < last or not is_footer:
                lines.append(line)
    return lines


def _without_totals(rows: list[Row], lines: list[int]) -> list[int]:
    is_total = rows[lines[-1]][0].strip().casefold() in ("total", "sum", "mean")
    return lines[:-1] if is_total and len(lines) > 1 else lines


def _common_width(rows: list[Row], lines: list[int]) -> int:
    lengths = {line: _length(rows[line]) for line in lines}
    width = max(lengths.values())
    if len(lines) > 4 and set(np.diff([*lengths.values()][1:])) in ({1}, {-1}):
        raise NotAScanError(CONNECTIVITY, certain=True)
    if any(len(rows[line]) < width for line in lines):
        usual = Counter(lengths.values()).most_common(1)[0][0]
        odd = next(n for n in lines if lengths[n] > usual or len(rows[n]) < usual)
        raise FedboldError(
            f"line {odd + 1} has {lengths[odd]} values, and most lines have {usual}. "
            "The file is cut short or damaged: export it again."
        )
    limits.require_small_series(len(lines) - 1, width)
    return width


def _length(row: Row) -> int:
    length = len(row)
    while length and not isinstance(row, NumberRow) and not row[length - 1].strip():
        length -= 1
    return length


def _to_values(body: list[Row]) -> tuple[np.ndarray, np.ndarray, bool]:
    """The numbers, which cells hold text, and whether every cell is a plain number."""
    values = np.empty((len(body), len(body[0])))
    is_text, all_plain = np.zeros(values.shape, bool), True
    for index, row in enumerate(body):
        try:
            values[index] = row.values if isinstance(row, NumberRow) else row
        except ValueError:
            all_plain = False
            doubtful = len(row)
            with suppress(ValueError):  # Often only a name and a volume's label are no numbers.
                values[index, 2:], doubtful = row[2:], 2
            numbers = [to_number(cell) for cell in row[:doubtful]]
            values[index, :doubtful] = numbers
            is_text[index, :doubtful] = [number is None for number in numbers]
    return values, is_text, all_plain


def _header_above(above: list[Row], first: Row, width: int) -> Row:
    """The names above the numbers, or none where there are only titles."""
    count = width if first[0].strip() else len(filled(first))
    for row in reversed(above):
        words = [word for word in re.split(r"[\s,;]+", " ".join(row)) if word.strip("#%")]
        if len(filled(row)) <= count / 2:
            if len(words) == count > 12:  # Names that another separator divides.
                return [""] * (width - count) + words
            continue
        if row[0] in ("#", "%"):
            row = row[1:]
        row = row[: _length(row)]
        if len(row) == width - 1 and _clean_name(row[0]):  # R leaves row names without a heading.
            return ["", *row]
        if len(row) <= len(first) and len(row) >= width:
            return row
        raise FedboldError(
            f"its header has {len(filled(row))} names, but its lines have {count} values. "
            "Export the scan again."
        )
    return []


def _repeated_header(line: int) -> FedboldError:
    return FedboldError(f"its header repeats on line {line + 1}. Save each run in its own file.")


def _is_labels(line: np.ndarray, others: np.ndarray) -> bool:
    """Whether a row or a column counts or codes the others, rather than measuring anything."""
    known = line[np.isfinite(line)]
    if len(known) >= 10 and _rises(known):
        return not all(map(_rises, others[-5:])) or np.isnan(others[-5:]).all().item()
    if len(known) < 2 or (known != known.round()).any() or len(np.unique(known)) < len(known):
        return False
    codes = [f"{value:.0f}" for value in known]
    measured = others[np.isfinite(others) & (others != 0)]
    mostly_whole = 2 * np.count_nonzero(measured == measured.round()) >= len(measured)
    return not mostly_whole or bool(positions(codes) or are_known_regions(codes))


def _rises(line: np.ndarray) -> bool:
    return bool((np.diff(line[np.isfinite(line)]) > 0).all())


def _region_columns(
    body: list[Row], values: np.ndarray, is_text: np.ndarray, names: Row | None
) -> tuple[list[int], list[str] | None]:
    """The columns that hold signal, and the row names that stand before them."""
    columns = list(range(values.shape[1]))
    empty = {
        column
        for column in np.flatnonzero(np.isnan(values).all(axis=0)).tolist()
        if not any(filled(row[column : column + 1]) for row in body)
    }
    if names:
        columns = [column for column in columns if names[column] or column not in empty]
    row_names = None
    while len(columns) > 2:
        first = columns[0]
        if names and (first in empty or are_known_regions([names[first]])):
            break
        if first not in empty:
            is_words = is_text[:, first].mean() > 0.9
            if not is_words and not _is_labels(values[:, first], values[:, columns[1:]].T):
                break
            row_names = [_clean_name(row[first]) for row in body]
        columns.pop(0)
    if names:
        keys = [cells.name_key(name) for name in names]
        # A column of words is a remark. One of misspelled numbers is refused later.
        remarks = [
            column
            for column in np.flatnonzero(is_text.any(axis=0)).tolist()
            if np.isnan(values[:, column]).all()
            and not any(re.match(r"[#(\-+]?\d|#", row[column].strip()) for row in body)
        ]
        columns = [
            column
            for column in columns
            if column not in remarks
            and not (_NOT_A_REGION.fullmatch(keys[column]) or _names_scans(names[column]))
        ]
    return columns, row_names


def _other_statistics(header: Row) -> set[int]:
    """The columns that AFNI's 3dROIstats wrote beside each region's mean."""
    found = {n: _AFNI_STATISTIC.fullmatch(cell.strip()) for n, cell in enumerate(header)}
    kinds = {column: each[1].lower() for column, each in found.items() if each}
    mean = next((kind for kind in ("mean", "nzmean") if kind in kinds.values()), None)
    return {column for column, kind in kinds.items() if mean and kind != mean}


def _refuse_text(
    body: list[Row], lines: list[int], is_text: np.ndarray, regions: list[int]
) -> None:
    for row, column in np.argwhere(is_text):
        if column in regions:
            raise FedboldError(
                f"line {lines[row] + 1}, column {column + 1} holds {body[row][column][:40]!r}, "
                "which is not a plain number. Write it without units or thousands marks, or as n/a."
            )


def _refuse_thousands_marks(body: list[Row], regions: list[int]) -> None:
    """`1,234` is a decimal only where no other cell contradicts that."""
    if not any("," in "".join(row) for row in body):
        return
    numbers = [row[column].strip() for row in body for column in regions if column < len(row)]
    commas = [cell for cell in numbers if "," in cell]
    grouped = all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell) for cell in commas)
    if commas and (
        any(re.search(r"\d\.\d", cell) for cell in numbers)
        or (grouped and len(commas) < len(numbers))
    ):
        raise FedboldError(
            f"the comma in {commas[0]!r} could mark decimals or thousands. "
            "Save the file with decimal points and no thousands marks."
        )


@lru_cache(maxsize=4096)
def _clean_name(name: str) -> str:
    """A name without the marks that PCP, AFNI, R and spreadsheets put around a region's code."""
    name = cells.without_hash(name.strip().lstrip("#%").strip())
    name = re.sub(r"^(?:NZ)?Mean_(?=.)", "", name, flags=re.I)
    if code := re.fullmatch(r"X\.?(\d+)", name, re.I):
        return code[1]
    number = to_number(name)
    if number is not None and number.is_integer():
        return f"{number:.0f}"
    return re.sub(r"^(\d{1,2})[,.\s](\d{3})$", r"\1\2", name)
