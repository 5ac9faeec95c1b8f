"""What the files beside a scan say about it: repetition time, head motion and censoring."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedbold_common.data import cells, limits
from fedbold_common.data.folders.names import ScanFile
from fedbold_common.data.messages import about
from fedbold_common.data.preprocessing import Preprocessing
from fedbold_common.errors import FedboldError

_KINDS = {
    "outliers": r"_outliers\.tsv$",
    "motion": r"_(?:motion|desc-confounds_[a-z]+)\.tsv$"
    r"|_(?:framewise-displacement-power|desc-FDPower_motion)\.1D$",
    "regressors": r"_design\.tsv$|_(?:regressors|desc-confounds_timeseries)\.1D$",
    "": r"_(?:motion|outliers|design|regressors|desc-confounds_[a-z]+)\.json$",
    "fields": r"\.json$",
}
"""The first pattern that fits a companion's name says what it holds. Some JSON holds nothing."""
_POWERS_DISPLACEMENT = (
    "framewise_displacement_filtered",  # XCP-D censors on this, from which breathing is removed.
    "framewise_displacement",
    "framewise_displacement_power",
    "framewisedisplacement",
)
"""The headings of Power's measure. Jenkinson's is about half as large, and is never read."""


@dataclass(frozen=True)
class Sidecar:
    """`removed` counts volumes already cut from the series. `outliers` marks each volume."""

    repetition_time: float | None = None
    mean_fd: float | None = None
    preprocessing: str | None = None
    removed: int = 0
    outliers: tuple[bool, ...] = ()


def read_sidecar(scan: ScanFile, companions: Sequence[ScanFile]) -> Sidecar:
    """Read the companions that apply to `scan`. As in BIDS, the more specific name wins."""
    fields: dict[str, Any] = {}
    motion: list[float] = []
    outliers: list[float] = []
    for other in sorted(companions, key=lambda each: len(each.entities)):
        path, kind = other.path, _kind(other.path)
        if path.parent != scan.path.parent or not _applies(other, kind, scan):
            continue
        with about(f"its sidecar {path.name}"):
            if kind == "fields" and other.entities.items() <= scan.entities.items():
                fields |= read_fields(path)
            elif kind == "fields":
                # The run's image has its own space and denoising, but the same timing.
                timing = {k: v for k, v in read_fields(path).items() if k == "RepetitionTime"}
                fields = timing | fields
            elif kind == "regressors":
                fields = {"ConfoundRegressors": _regressor_names(path)} | fields
            elif kind == "outliers":
                # Where XCP-D censors for several reasons, `denoising` joins them.
                outliers = _column(path, ("denoising", "framewise_displacement"))
            elif kind == "motion":
                motion = displacements(path) or motion

    mean_fd = _number(fields, "MeanFramewiseDisplacement", "FDMean", "mean_fd")
    return Sidecar(
        repetition_time=_repetition_time(fields),
        mean_fd=mean_displacement(motion) if mean_fd is None else mean_fd,
        preprocessing=_preprocessing(fields),
        removed=int(_number(fields, "NumberOfVolumesDiscardedByMotionScrubbing") or 0),
        outliers=tuple(flag == 1 for flag in outliers),
    )


def _repetition_time(fields: dict[str, Any]) -> float | None:
    seconds = _number(fields, "RepetitionTime")
    if seconds is None and (hertz := _number(fields, "SamplingFrequency")):
        seconds = 1 / hertz
    if seconds is not None and not 0 < seconds <= limits.MAX_REPETITION_TIME:
        raise FedboldError(
            f"its sidecar gives a repetition time of {seconds:g}. State it in seconds."
        )
    return seconds and round(seconds, 3)


def _kind(path: Path) -> str | None:
    kinds = (kind for kind, pattern in _KINDS.items() if re.search(pattern, path.name, re.I))
    return next(kinds, None) or None


def _applies(other: ScanFile, kind: str | None, scan: ScanFile) -> bool:
    same_run = other.run == scan.run
    if kind == "fields":
        is_image = same_run and other.path.stem.endswith("_bold")
        return is_image or other.entities.items() <= scan.entities.items()
    # The `desc` of a table of motion says what it holds, and that of regressors whose they are.
    names_variant = kind == "regressors" and other.entities.get("desc") != "confounds"
    ignored = ("",) if names_variant else ("", "desc", "framewise")
    own = {key: value for key, value in other.entities.items() if key not in ignored}
    return same_run and own.items() <= scan.entities.items()


def _regressor_names(path: Path) -> list[str] | None:
    """The words above the numbers in XCP-D's and C-PAC's tables of what they removed."""
    names = re.findall(r"\b[A-Za-z]\w\w\w+", " ".join(cells.read_lines(path)[:5]))
    return names or None


def read_fields(path: Path) -> dict[str, Any]:
    text = "\n".join(cells.read_lines(path))
    with cells.decoding("JSON", "Correct it, or move it away."):
        return dict(json.loads(text).items())


def displacements(path: Path) -> list[float]:
    """Power's framewise displacement, as fMRIPrep, XCP-D and C-PAC write it."""
    return _column(path, _POWERS_DISPLACEMENT)


def _column(path: Path, names: Sequence[str]) -> list[float]:
    """The first of `names` that a table has, or the only column of a `.1D` file."""
    lines = cells.read_lines(path)
    rows = cells.split_lines(lines, cells.find_separator(lines))
    rows, column = [row for row in rows if cells.filled(row)], 0
    if path.suffix.lower() == ".tsv":
        tops = ([cells.name_key(cells.without_hash(cell)) for cell in row] for row in rows[:10])
        places = (
            (n, top.index(name)) for n, top in enumerate(tops) for name in names if name in top
        )
        line, column = next(places, (len(rows), 0))
        rows = rows[line + 1 :]
    with cells.decoding("a table of head motion", "Export it again."):
        values = (row[column].replace(",", ".") for row in rows)
        return [math.nan if cells.is_missing(value) else float(value) for value in values]


def mean_displacement(values: Sequence[float]) -> float | None:
    known = [value for value in values if math.isfinite(value)]
    return sum(known) / len(known) if known else None


def _number(fields: dict[str, Any], *names: str) -> float | None:
    for name in names:
        value = cells.to_number(str(fields.get(name)))
        if value is not None and 0 <= value < math.inf:
            return value
    return None


def _preprocessing(fields: dict[str, Any]) -> str | None:
    """Only fixed words, so that no path or id in a sidecar can reach a model's card."""
    if words := str(Preprocessing.parse(str(fields.get("Denoising")))):
        return words
    setting = fields.get("Setting")
    halfpipe = setting.get("ConfoundsRemoval") if isinstance(setting, dict) else None
    regressors = fields.get("ConfoundRegressors", halfpipe)
    if not isinstance(regressors, list):
        return None
    return str(Preprocessing(bool(re.search("global_?signal", str(regressors), re.I))))
