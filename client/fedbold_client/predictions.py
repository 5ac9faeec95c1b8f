"""A run's answers, one row a subject: CSV for people, and Parquet with the ids exactly as spelt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow
import pyarrow.parquet

from fedbold_common import files
from fedbold_common.errors import FedboldError
from fedbold_common.table_output import csv_bytes

PREDICTIONS = "predictions"
CONTRIBUTIONS = "contributions"
PAIR_SEPARATOR = " \N{EN DASH} "
"""It stands between the two networks that name a column of contributions."""
REMAINDER = "remainder"
LIST_SEPARATOR, NO_PAIR = "; ", "none"
"""In `stable_connections`, which lists columns of the contributions."""

_WITH_GAPS = ("mean_fd", "change")
_BLANKS = (
    dict.fromkeys(("reason", "scanner", "known"), "")
    | dict.fromkeys(("runs", "time_points", "censored_points", "lost_regions"), 0)
    | {"unusual": False, "mean_fd": np.nan}
)


@dataclass(frozen=True, eq=False)
class SubjectTable:
    """The columns of `predictions.csv`, in its order, on which scripts may depend.

    A figure that the run does not give is None, and an unknown `mean_fd` or `change` is NaN.
    With `session`, a subject has a row for each visit, the first one first.
    """

    subject: np.ndarray
    probability: np.ndarray | None
    prediction: np.ndarray | None
    decision: np.ndarray
    source_probability: np.ndarray | None
    unusual: np.ndarray
    runs: np.ndarray
    time_points: np.ndarray
    censored_points: np.ndarray
    lost_regions: np.ndarray
    mean_fd: np.ndarray
    score: np.ndarray
    percentile: np.ndarray | None
    score_low: np.ndarray | None
    score_high: np.ndarray | None
    p_value: np.ndarray | None
    reason: np.ndarray
    scanner: np.ndarray
    motion_percentile: np.ndarray | None
    known: np.ndarray
    stable_connections: np.ndarray | None
    session: np.ndarray | None
    change: np.ndarray | None
    beyond_repeat: np.ndarray | None
    score_is_derived: bool = False
    """Release 0.1 and `compare` store no score, so the log-odds stand in for it."""

    @classmethod
    def from_columns(cls, columns: Mapping[str, Any]) -> Self:
        """Take the columns that are known by name. One that is absent or empty is left blank."""
        size = len(columns["subject"])
        arrays: dict[str, Any] = {}
        for name in _COLUMNS:
            values = _plain(columns.get(name))
            if any(each is not None for each in values):
                arrays[name] = np.array(values, float if name in _WITH_GAPS else None)
            else:
                arrays[name] = np.full(size, _BLANKS[name]) if name in _BLANKS else None
        if derived := arrays["score"] is None:
            probability = arrays["probability"].clip(1e-12, 1 - 1e-12)
            arrays["score"] = np.log(probability / (1 - probability))
        return cls(**arrays, score_is_derived=derived)

    def to_columns(self) -> dict[str, list[Any]]:
        columns = {name: _plain(getattr(self, name)) or [None] * len(self) for name in _COLUMNS}
        for name in _WITH_GAPS:
            columns[name] = [None if each != each else each for each in columns[name]]
        if self.session is None:
            del columns["session"], columns["change"], columns["beyond_repeat"]
        if self.source_probability is None:  # These two belong to `adapt`, and not to `predict`.
            del columns["source_probability"], columns["known"]
        return columns

    def __len__(self) -> int:
        return len(self.subject)

    def labelled(self, labels: Mapping[str, int]) -> tuple[Self, np.ndarray]:
        """The rows of the subjects who have a label, at their first visit, and those labels."""
        firsts = np.sort(np.unique(self.subject, return_index=True)[1])
        rows = [row for row in firsts if self.subject[row] in labels]
        kept: dict[str, Any] = {
            name: each[rows] for name, each in vars(self).items() if isinstance(each, np.ndarray)
        }
        return replace(self, **kept), np.array([labels[each] for each in kept["subject"]])


_COLUMNS = [field.name for field in fields(SubjectTable) if field.name != "score_is_derived"]


def list_stable(names: Sequence[str], contributions: np.ndarray, stable: np.ndarray) -> list[str]:
    """For each subject, the names of the pairs that hold in both halves, the largest first."""
    order = np.argsort(-np.abs(contributions[:, : stable.shape[1]]), kind="stable")
    return [
        LIST_SEPARATOR.join(names[pair] for pair in pairs if holds[pair]) or NO_PAIR
        for pairs, holds in zip(order, stable, strict=True)
    ]


def write_predictions(
    folder: Path, columns: Mapping[str, Sequence[Any] | np.ndarray], table: str = PREDICTIONS
) -> None:
    lists = {name: _plain(values) for name, values in columns.items()}
    rows = zip(*lists.values(), strict=True)
    files.write_bytes(folder / f"{table}.csv", csv_bytes(list(lists), rows))
    arrays, parquet = [_arrow(each) for each in lists.values()], pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(pyarrow.Table.from_arrays(arrays, list(lists)), parquet)
    files.write_bytes(folder / f"{table}.parquet", parquet.getvalue().to_pybytes())


def read_predictions(folder: Path, table: str = PREDICTIONS) -> dict[str, list[Any]]:
    path = folder / f"{table}.parquet"
    if not path.is_file():
        raise FedboldError(
            f"{folder} has no {path.name}. Give a folder that `adapt`, `predict` or `compare` "
            "wrote."
        )
    try:
        return dict(pyarrow.parquet.ParquetFile(path).read().to_pydict())
    except pyarrow.ArrowException as error:
        raise FedboldError(f"{path} is damaged ({error}). Make the run again.") from error


def _plain(values: Sequence[Any] | np.ndarray | None) -> list[Any]:
    return values.tolist() if isinstance(values, np.ndarray) else list(values or ())


def _arrow(values: list[Any]) -> pyarrow.Array:
    """Build a column from its buffers. `pyarrow.array` imports pandas, a quarter of `predict`."""
    present = [each for each in values if each is not None]
    if not present:
        return pyarrow.nulls(len(values))
    filled = [present[0] if each is None else each for each in values]
    if isinstance(present[0], str):
        texts = [each.encode() for each in filled]
        kind, data = (
            pyarrow.string(),
            [np.cumsum([0, *map(len, texts)], dtype="i4"), b"".join(texts)],
        )
    else:
        numbers = np.array(filled)
        kind = pyarrow.from_numpy_dtype(numbers.dtype)
        data = [np.packbits(numbers, bitorder="little") if numbers.dtype == bool else numbers]
    valid = np.packbits([each is not None for each in values], bitorder="little")
    return pyarrow.Array.from_buffers(kind, len(values), [*map(pyarrow.py_buffer, (valid, *data))])
