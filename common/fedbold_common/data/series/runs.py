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
    grid = read_grid(file.path, options.variable)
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
    sizes = {image.atlas.size} if image else _likely_sizes(grid, name, expected)
    if (
        grid.rows or options.rows or _find_rows(grid, sizes, file.by_tool, options)
    ) is Rows.REGIONS:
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


def _find_rows(grid: Grid, sizes: set[int], by_tool: bool, options: ScanOptions) -> Rows:
    """Go by region names, then by the atlas's size, then by the signal. Refuse any doubt."""
    if _names_regions(grid.column_names):
        return Rows.TIME
    if _names_regions(grid.row_names):
        return Rows.REGIONS
    rows, columns = grid.values.shape
    as_written = by_tool and grid.column_names and not grid.row_names
    if rows != columns and columns in sizes:
        return Rows.TIME
    signal = _rows_by_signal(grid.values)
    if rows == columns:
        is_time = by_tool and signal is Rows.TIME
    elif sizes and not options.columns:
        # Where neither side fits, the region count is refused later.
        return Rows.REGIONS if rows in sizes and signal is not Rows.TIME else Rows.TIME
    elif signal is None:
        is_tall = rows > columns and rows != KNOWN[0].sizes[0]
        is_time = is_tall or bool(by_tool or options.columns or grid.column_names)
    else:
        is_time = signal is Rows.TIME or bool(as_written)
    if not is_time:
        raise FedboldError(
            "it names no regions and may be transposed. Say what its rows are with --rows time or "
            "--rows regions, or add a header of region names."
        )
    return Rows.TIME


def _likely_sizes(grid: Grid, name: str | None, expected: Atlas | None) -> set[int]:
    """How many regions the file should have, by its own atlas or else by the one needed."""
    if known := known_by_name(name):
        return {next((size for size in known.sizes if size in grid.values.shape), known.sizes[0])}
    in_name = {int(number) for number in re.findall(r"\d+", name or "")} & set(grid.values.shape)
    return in_name or ({expected.size} if expected else set())


def _names_regions(names: list[str] | None) -> bool:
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
