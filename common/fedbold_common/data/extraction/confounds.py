"""What fMRIPrep's table says to regress out of a run, and which volumes to censor.

The strategies are those of nilearn's `load_confounds_strategy`, and a test holds them to it.
"""

import re
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np

from fedbold_common.data import cells
from fedbold_common.data.extraction.images import FunctionalImage
from fedbold_common.data.extraction.settings import Settings
from fedbold_common.data.formats import sidecars
from fedbold_common.data.messages import about, some
from fedbold_common.data.options import Denoising
from fedbold_common.errors import FedboldError

_MOTION = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]
_TISSUE = ["csf", "white_matter"]
_FD = "framewise_displacement"
_MAX_DVARS = 1.5
_MIN_SEGMENT = 5
_REMEDY = "Keep fMRIPrep's confounds beside it or, if it is already denoised, add --denoise none."


@dataclass(frozen=True)
class Confounds:
    """`flagged` counts the first volumes, which fMRIPrep found not to be in a steady state."""

    censored: np.ndarray
    names: list[str] = field(default_factory=list)
    values: np.ndarray | None = None
    flagged: int = 0
    mean_fd: float | None = None


class _Table:
    def __init__(self, path: Path) -> None:
        lines = [line for line in cells.read_lines(path) if line.strip()]
        with cells.decoding("fMRIPrep's confounds", _REMEDY):
            self.header, *self.rows = cells.split_lines(lines, cells.find_separator(lines))

    def starting(self, prefix: str) -> list[str]:
        return [name for name in self.header if name.startswith(prefix)]

    def numbers(self, names: list[str]) -> np.ndarray:
        if absent := [name for name in names if name not in self.header]:
            raise FedboldError(
                f"it lacks {some(absent, 3)}. Give the table of fMRIPrep 1.4 or later."
            )
        columns = [self.header.index(name) for name in names]
        with cells.decoding("fMRIPrep's confounds", _REMEDY):
            rows = [[row[column] for column in columns] for row in self.rows]
            return np.array(
                [[np.nan if cells.is_missing(x) else float(x) for x in r] for r in rows]
            )


def load_confounds(image: FunctionalImage, settings: Settings, volumes: int) -> Confounds:
    if settings.denoise == Denoising.NONE and settings.fd_threshold is None:
        return Confounds(np.zeros(volumes, bool))
    if (path := image.confounds()) is None:
        remedy = "--fd-threshold needs it." if settings.denoise == Denoising.NONE else _REMEDY
        raise FedboldError(f"it has no {image.run.name}_desc-confounds_timeseries.tsv. {remedy}")
    with about(f"its table {path.name}"):
        table = _Table(path)
        if len(table.rows) != volumes:
            raise FedboldError(
                f"it has {len(table.rows)} rows, but the image has {volumes} volumes. "
                "Give fMRIPrep's files as it wrote them."
            )
        names = _regressors(table, settings, path)
        values = table.numbers(names)
        # The first volume has no derivatives.
        values[0] = np.where(np.isnan(values[0]), values[1], values[0])
        if gaps := [
            n for n, each in zip(names, values.T, strict=True) if not np.isfinite(each).all()
        ]:
            raise FedboldError(f"it has gaps in {some(gaps, 3)}. Run fMRIPrep on this run again.")
        unsteady = table.numbers(table.starting("non_steady_state")).any(axis=1)
        motion = table.numbers([_FD] if _FD in table.header else []).ravel()
        return Confounds(
            unsteady | _moved(table, settings),
            names,
            values if names else None,
            int(unsteady.cumprod().sum()),
            sidecars.mean_displacement(list(motion)),
        )


def _regressors(table: _Table, settings: Settings, path: Path) -> list[str]:
    if settings.denoise == Denoising.NONE:
        return []
    if settings.denoise == Denoising.COMPCOR:
        tissue = _components(path.with_suffix(".json"))
    else:
        tissue = _expanded(_TISSUE) if settings.denoise == Denoising.SCRUBBING else _TISSUE
    global_signal = ["global_signal"] * settings.global_signal
    return sorted([*table.starting("cosine"), *_expanded(_MOTION), *tissue, *global_signal])


def _expanded(names: list[str]) -> list[str]:
    forms = ("", "_derivative1", "_power2", "_derivative1_power2")
    return [name + form for name in names for form in forms]


def _components(path: Path) -> list[str]:
    """Name the anatomical CompCor components of white matter and fluid together."""
    with about(f"its sidecar {path.name}"):
        names = [
            name
            for name, entry in sidecars.read_fields(path).items()
            if re.fullmatch(r"a_comp_cor_\d+", name)
            and isinstance(entry, dict)
            and entry.get("Mask") == "combined"
            and entry.get("Retained", True)
        ]
        if not names:
            raise FedboldError("it lists no CompCor components. Give another --denoise.")
    return names


def _moved(table: _Table, settings: Settings) -> np.ndarray:
    if settings.fd_threshold is None:
        return np.zeros(len(table.rows), bool)
    moved = table.numbers([_FD])[:, 0] > settings.fd_threshold
    if settings.denoise == Denoising.SCRUBBING:
        moved |= table.numbers(["std_dvars"])[:, 0] > _MAX_DVARS
        bounds = np.flatnonzero(np.r_[True, moved, True])
        for before, after in pairwise(bounds):
            if after - before <= _MIN_SEGMENT:
                moved[before : after - 1] = True
    return moved
