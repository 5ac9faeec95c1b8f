"""Choose the reader for a scan file. A new format goes here and in `names.SCAN_SUFFIXES`."""

from dataclasses import replace
from pathlib import Path

from fedbold_common.data.atlases.headers import positions
from fedbold_common.data.cells import require_readable
from fedbold_common.data.cohort import is_connectivity
from fedbold_common.data.folders.names import IMAGE_SUFFIXES, scan_suffix
from fedbold_common.data.formats import binary, text
from fedbold_common.data.formats.grid import CONNECTIVITY, Grid, NotAScanError
from fedbold_common.data.options import Rows


def read_grid(path: Path, variable: str | None = None) -> Grid:
    require_readable(path)
    match scan_suffix(path):
        case ".npy":
            grid = binary.read_npy(path)
        case ".mat":
            grid = binary.read_mat(path, variable)
        case ".parquet":
            grid = binary.read_parquet(path)
        case ".ptseries.nii":
            grid = binary.read_cifti(path)
        case ".netts":  # AFNI's 3dNetCorr: one region a row, after its label if one was asked for.
            grid = replace(text.read_text_grid(path), rows=Rows.REGIONS, are_codes=True)
        case suffix if suffix in IMAGE_SUFFIXES:
            grid = binary.read_flat_image(path)
        case _:
            grid = text.read_text_grid(path)
    names = grid.column_names
    if is_connectivity(grid.values) or (names and names == grid.row_names and not positions(names)):
        raise NotAScanError(CONNECTIVITY, certain=True)
    return grid
