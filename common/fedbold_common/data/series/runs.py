"""One scan file as a run: turned the right way, matched to the atlas, censored and z-scored."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from fedbold_common.data import limits
from fedbold_common.data.atlases.geometry import has_geometry
from fedbold_common.data.atlases.headers import Header, ImageAtlas, identify
from fedbold_common.data.atlases.known import (
    ABSENT,
    KNOWN,
    are_known_regions,
    known_by_name,
    locate,
    narrows,
)
from fedbold_common.data.atlases.mapping import Projection
from fedbold_common.data.atlases.matching import match
from fedbold_common.data.cells import require_readable
from fedbold_common.data.cohort import Atlas
from fedbold_common.data.folders.names import ScanFile, atlas_image_name
from fedbold_common.data.formats.grid import Grid
from fedbold_common.data.formats.scan_file import read_grid
from fedbold_common.data.formats.sidecars import Sidecar
from fedbold_common.data.messages import about
from fedbold_common.data.options import Rows, ScanOptions, parse_columns
from fedbold_common.data.series.cleaning import CleanRun, clean
from fedbold_common.errors import FedboldError

_CLEARLY_SMOOTHER = 1.25
_CENTRED = 0.005
_FEW_REGIONS = 10
_NEAR_SIZE = (0.85, 1.3)
"""An atlas less its lost regions, or with a subcortex added, as shares of its size."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ScanRun(CleanRun):
    """With a `projection`, the series has been mapped, and `atlas` is the one that it is now in."""

    file: ScanFile
    atlas: Atlas
    sidecar: Sidecar
    projection: Projection | None


def read_run(
    file: ScanFile, sidecar: Sidecar, options: ScanOptions, expected: Atlas | None
) -> ScanRun:
    return as_run(read_grid(file.path, options.variable), file, sidecar, options, expected)


def as_run(
    grid: Grid, file: ScanFile, sidecar: Sidecar, options: ScanOptions, expected: Atlas | None
) -> ScanRun:
    values, atlas, projection = arrange(grid, file, options, expected)
    sidecar = replace(sidecar, repetition_time=sidecar.repetition_time or grid.repetition_time)
    run = clean(values, sidecar.outliers)
    if projection and len(run.series):
        run = replace(run, series=projection.map_run(run.series), covered=projection.covered)
    return ScanRun(**vars(run), file=file, atlas=atlas, sidecar=sidecar, projection=projection)


def arrange(
    grid: Grid, file: ScanFile, options: ScanOptions, expected: Atlas | None = None
) -> tuple[np.ndarray, Atlas, Projection | None]:
    """A file's own values as time points by regions, with NaN for missing ones."""
    name = options.atlas if narrows(options.atlas, file.atlas) else file.atlas or options.atlas
    image = _atlas_image(file, options)
    rows = grid.rows or options.rows or _find_rows(grid, name, image, expected, file, options)
    if rows == Rows.REGIONS:
        grid = Grid(grid.values.T, grid.row_names, grid.column_names, grid.are_codes)
    width = grid.values.shape[1]
    chosen = parse_columns(options.columns) if options.columns else None
    if chosen and max(chosen) >= width:
        raise FedboldError(f"it has {width} regions, too few for --columns {options.columns}.")
    count = len(chosen) if chosen else width
    if count < 2:
        raise FedboldError("it has fewer than two regions. Give time points by regions.")
    limits.require_within(count, limits.MAX_REGIONS, "regions", "Choose one atlas's --columns.")
    header = Header(width, tuple(grid.column_names) if grid.column_names else None, grid.are_codes)
    atlas, columns, projection = _fit(header, name, chosen, image, expected, options.fill_absent)
    return np.where(columns == ABSENT, np.nan, grid.values[:, columns]), atlas, projection


@lru_cache(maxsize=16)
def _fit(
    header: Header,
    name: str | None,
    chosen: tuple[int, ...] | None,
    image: ImageAtlas | None,
    expected: Atlas | None,
    fill_absent: bool,
) -> tuple[Atlas, np.ndarray, Projection | None]:
    if expected and not has_geometry(expected):
        # With nothing to map onto, only the file's own name and order can match.
        name = name or (image.atlas.name if image else None)
        found, columns = identify(header, name, chosen, None)
        found = found.model_copy(update={"name": name or found.name})
    else:
        found, columns = identify(header, name, chosen, image)
    if ABSENT in columns and not fill_absent:
        raise FedboldError(
            f"it lacks {columns.count(ABSENT)} of the atlas image's regions. If your tool leaves "
            "uncovered regions out, add --fill-absent."
        )
    located = locate(found)
    if not expected and fill_absent and located and not chosen and ABSENT not in located.places:
        expected = located.known.atlas()
    if expected is None:
        return found, np.array(columns), None
    fit = match(found, expected, fill_absent)
    if isinstance(fit, Projection):
        return expected, np.array(columns), fit
    return expected, np.array([*columns, ABSENT])[fit], None


def _atlas_image(file: ScanFile, options: ScanOptions) -> ImageAtlas | None:
    """The image that `--atlas-image` names, or else one that `extract` left above the file."""
    if options.atlas_image:
        path: Path | None = Path(options.atlas_image)
    else:
        folders = file.path.absolute().parents if file.atlas else ()
        above = (folder / atlas_image_name(file.atlas or "") for folder in folders)
        path = next((each for each in above if each.is_file()), None)
    return read_atlas_image(path) if path else None


def read_atlas_image(path: Path) -> ImageAtlas:
    with about(path):
        require_readable(path)
    return _read_atlas_image(path.absolute(), path.stat().st_mtime_ns)


@lru_cache(maxsize=4)
def _read_atlas_image(path: Path, modified: int) -> ImageAtlas:
    """`modified` keeps the cache from outliving the file."""
    from fedbold_common.data.formats.label_images import read_label_file, table_beside

    return read_label_file(path, table_beside(path)).as_atlas()


def _find_rows(
    grid: Grid,
    name: str | None,
    image: ImageAtlas | None,
    expected: Atlas | None,
    file: ScanFile,
    options: ScanOptions,
) -> Rows:
    """Go by region names, then by the atlas's size, then by the signal. Refuse any doubt."""
    if names_regions(grid.column_names):
        return Rows.TIME
    if names_regions(grid.row_names):
        return Rows.REGIONS
    rows, columns = grid.values.shape
    stated = image.atlas.size if image else _stated_size(grid, name)
    size = stated or (expected.size if expected else None)
    # Where the count of regions is fixed and neither side has it, it is refused later.
    is_fixed = size and (image or not stated) and not options.columns
    if rows != columns and (columns == size or (is_fixed and rows != size)):
        return Rows.TIME
    signal = _rows_by_signal(grid.values)
    if rows == size != columns and not options.columns:
        # Only columns that could be regions too leave the signal a say.
        is_rival = not stated or _is_near(columns, stated) or columns in KNOWN[0].sizes
        if signal is not Rows.TIME or not (is_rival or file.by_tool):
            return Rows.REGIONS
        is_time = file.by_tool or not stated
    else:
        is_time = _lies_as_usual(grid, signal, stated, file.by_tool, bool(options.columns))
    if not is_time:
        raise FedboldError(
            "it names no regions and may be transposed. Say what its rows are with --rows time or "
            "--rows regions, or add a header of region names."
        )
    return Rows.TIME


def _lies_as_usual(
    grid: Grid, signal: Rows | None, stated: int | None, by_tool: bool, has_columns: bool
) -> bool:
    """Whether nothing speaks against time down the rows, where the atlas's size does not tell."""
    rows, columns = grid.values.shape
    if rows == columns:
        return by_tool and signal is Rows.TIME
    if by_tool and grid.column_names and not grid.row_names:
        return True
    if stated and not has_columns and _is_near(rows, stated) and not _is_near(columns, stated):
        return signal is Rows.TIME and (by_tool or abs(rows - stated) > _FEW_REGIONS)
    is_tall = rows > columns and rows != KNOWN[0].sizes[0]
    is_usual = is_tall or bool(stated or by_tool or has_columns or grid.column_names)
    return signal is Rows.TIME or (signal is None and is_usual)


def _stated_size(grid: Grid, name: str | None) -> int | None:
    """How many regions the file should have, by the name of its own atlas."""
    known = known_by_name(name)
    sizes = known.sizes if known else map(int, re.findall(r"\d+", name or ""))
    return next(
        (size for size in sizes if size in grid.values.shape), known.sizes[0] if known else None
    )


def _is_near(count: int, size: int) -> bool:
    return _NEAR_SIZE[0] <= count / size <= _NEAR_SIZE[1]


def names_regions(names: list[str] | None) -> bool:
    """Whether these are names or codes, not a count of places, volumes or seconds."""
    if not names:
        return False
    if are_known_regions(names):
        return True
    return len({re.sub(r"[\d\W_]", "", name) for name in names}) > 1


def _rows_by_signal(values: np.ndarray) -> Rows | None:
    """Time is the way along which the values were centred or, failing that, change less."""
    values = np.where(np.isfinite(values), values, 0.0)
    values /= np.abs(values).max(initial=1.0)
    offsets, steps = [], []
    for axis in (0, 1):
        spread = values.std(axis=axis)
        if not spread.any():
            return None
        offsets.append(np.median(np.abs(values.mean(axis=axis))[spread > 0] / spread[spread > 0]))
        step = np.abs(np.diff(values, axis=axis))
        steps.append(np.median(step[step > 0]))
    if min(offsets) < _CENTRED < max(offsets):
        return Rows.TIME if offsets[0] < offsets[1] else Rows.REGIONS
    if max(steps) > _CLEARLY_SMOOTHER * min(steps):
        return Rows.TIME if steps[0] < steps[1] else Rows.REGIONS
    return None
