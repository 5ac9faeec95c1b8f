"""Parse a scan's lines of plain numbers all at once, without making a string of each cell."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fedbold_common.data import cells
from fedbold_common.errors import FedboldError

_STARTS_WITH_A_NUMBER = re.compile(r" *-?[\d.]|(?:n/a|nan|NaN|NA)\b")
_MISSING_CELL = re.compile(r"\n(?:n/a|NA)?(?=\n)")


@dataclass(frozen=True)
class NumberRow(Sequence[str]):
    """Two or more cells, each a plain number or missing. The line is split only when needed."""

    line: str
    separator: str
    values: np.ndarray = field(compare=False)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> Any:
        return self._cells[index]

    @cached_property
    def _cells(self) -> cells.Row:
        return cells.split_lines([self.line], self.separator)[0]


def split_scan(lines: list[str], separator: str) -> Sequence[Sequence[str]]:
    """The same cells as `cells.split_lines` gives. Arrow parses four times as fast as `float`."""
    plain = {n: line for n, line in enumerate(lines) if _STARTS_WITH_A_NUMBER.match(line)}
    if separator != " ":  # Empty cells at a line's end may be padding, not missing values.
        plain = {n: line for n, line in plain.items() if not line.endswith(separator)}
    else:
        plain = {n: " ".join(line.split()) for n, line in plain.items()}
    widths = {n: line.count(separator) + 1 for n, line in plain.items()}
    [(width, _)] = Counter(widths.values()).most_common(1) or [(0, 0)]
    plain = {n: line for n, line in plain.items() if widths[n] == width}
    others = ["" if n in plain else line for n, line in enumerate(lines)]
    # Any other cell, or a quoted one that runs over several lines, leaves all to `split_lines`.
    with suppress(ValueError, FedboldError):
        rows: list[Sequence[str]] = [*cells.split_lines(others, separator)]
        if width > 1 and len(rows) == len(lines):
            text = "\n".join(plain.values()).replace(separator, "\n")
            try:
                values = _parse(text, width)
            except ValueError:
                values = _parse(_MISSING_CELL.sub("\nnan", f"\n{text}\n")[1:], width)
            for (n, line), numbers in zip(plain.items(), values, strict=True):
                rows[n] = NumberRow(line, separator, numbers)
            return rows
    return cells.split_lines(lines, separator)


def _parse(text: str, width: int) -> np.ndarray:
    """The text has one cell a line: Arrow spends more on a column than on a scan's values in it."""
    import pyarrow.csv

    column = pyarrow.csv.read_csv(
        pyarrow.BufferReader(text.encode()),
        pyarrow.csv.ReadOptions(column_names=["cell"], use_threads=False),
        pyarrow.csv.ParseOptions(quote_char=False, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(column_types={"cell": pyarrow.float64()}, null_values=[]),
    )["cell"]
    # `to_numpy` would import pandas.
    values = np.concatenate([np.from_dlpack(chunk) for chunk in column.chunks])
    return values.reshape(-1, width)
