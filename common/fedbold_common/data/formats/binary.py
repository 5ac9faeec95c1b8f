"""Time series in NumPy, MATLAB, CIFTI, NIfTI and Parquet files."""

import re
from pathlib import Path
from typing import Any, cast

import numpy as np

from fedbold_common.data import limits
from fedbold_common.data.atlases.known import are_known_regions
from fedbold_common.data.cells import decoding
from fedbold_common.data.formats.grid import Grid, NotAScanError
from fedbold_common.data.formats.text import parse_records
from fedbold_common.data.messages import some
from fedbold_common.data.options import Rows
from fedbold_common.errors import FedboldError

_AGAIN = "Export the scan again."
_CONN_CONFOUND = re.compile(
    r"(?:Gr[ae]y Matter|White Matter|CSF|realignment|scrubbing)$|Effect of |QC_"
)


def _from_array(array: np.ndarray) -> Grid:
    if array.dtype.kind not in "fiu":
        raise FedboldError(f"it holds {array.dtype} values. Save an array of real numbers.")
    if array.ndim > 2:
        array = array.squeeze()
    if array.ndim != 2:
        raise FedboldError(
            f"its array has shape {array.shape}. Save each run as time points by regions, "
            "in its own file."
        )
    limits.require_small_series(*array.shape)
    return Grid(np.array(array, dtype=np.float64))


def read_npy(path: Path) -> Grid:
    remedy = "Save a plain array of numbers with numpy.save: Python objects are never loaded."
    with decoding("a NumPy array", remedy):
        return _from_array(np.lib.format.open_memmap(path, mode="r"))


def read_mat(path: Path, variable: str | None) -> Grid:
    from scipy.io import matlab

    with decoding("a MATLAB file", _AGAIN), path.open("rb") as file:
        if matlab.matfile_version(file)[0] == 2:
            raise FedboldError(
                "it is in MATLAB's v7.3 format. Save it again with save(..., '-v7')."
            )
        variables = matlab.whosmat(file)
        cell_arrays = {name for name, _, kind in variables if kind == "cell"}
        if variable in (None, "data") and cell_arrays >= {"data", "names"}:
            wanted = ["data", "names", "conditionweights"]
            return _from_conn(matlab.loadmat(file, variable_names=wanted))
        matrices = {
            name: shape
            for name, shape, kind in variables
            if kind.startswith(("double", "single", "int", "uint"))
            and sum(n > 1 for n in shape) > 1
        }
        if not matrices:
            raise NotAScanError("no matrix outside a struct or cell", certain=False)
        name = variable or ("ROISignals" if len(matrices) > 1 else next(iter(matrices)))
        if name not in matrices:
            raise FedboldError(
                f"it holds {some(matrices)}. Choose the time series with --variable."
            )
        limits.require_small_series(matrices[name][0], int(np.prod(matrices[name][1:])))
        lists = [
            each
            for each, shape, kind in variables
            if kind in ("cell", "char") and np.prod(shape) in matrices[name]
        ]
        loaded = matlab.loadmat(file, variable_names=[name, *lists])
        return _named(_from_array(loaded[name]).values, [loaded[each] for each in lists])


def _named(values: np.ndarray, lists: list[np.ndarray]) -> Grid:
    """A known atlas's names that were saved beside the matrix give its regions' order."""
    for cells in lists:
        names = [str(np.squeeze(cell)).strip() for cell in cells.flat]
        if len(names) in values.shape and are_known_regions(names):
            return (
                Grid(values, names) if len(names) == values.shape[1] else Grid(values, None, names)
            )
    return Grid(values)


def _from_conn(variables: dict[str, np.ndarray]) -> Grid:
    """CONN keeps one cell for each region, among others for tissues and covariates."""
    cells = [
        (str(name.item()), series)
        for name, series in zip(variables["names"].flat, variables["data"].flat, strict=True)
        if series.ndim == 2 and series.shape[1] == 1 and not _CONN_CONFOUND.match(str(name.item()))
    ]
    # The regions of an atlas are called `atlas.region`. Beside them, any other name is a covariate.
    cells = [cell for cell in cells if "." in cell[0]] or cells
    sets = {name.partition(".")[0] for name, _ in cells}
    if len(sets) == 2 and "networks" in sets:  # CONN adds these seeds to every project.
        cells = [cell for cell in cells if not cell[0].startswith("networks.")]
        sets.remove("networks")
    values = np.hstack([series for _, series in cells])
    if (weights := variables.get("conditionweights")) is not None and weights.size:
        in_condition = np.ravel(weights.flat[0]) > 0
        values = values[in_condition] if len(in_condition) == len(values) else values
    names = [name.partition(".")[2] if len(sets) == 1 else name for name, _ in cells]
    return Grid(_from_array(values).values, names, rows=Rows.TIME)


def read_cifti(path: Path) -> Grid:
    from nibabel import cifti2

    with decoding("CIFTI parcel series", _AGAIN):
        image = cifti2.Cifti2Image.from_filename(path)
        time, parcels = map(image.header.get_axis, range(2))
        if not isinstance(time, cifti2.SeriesAxis) or not isinstance(parcels, cifti2.ParcelsAxis):
            raise NotAScanError("other CIFTI data", certain=True)
        limits.require_small_series(*image.shape)
        is_stated = time.unit == "SECOND" and 0 < time.step <= limits.MAX_REPETITION_TIME
        return Grid(
            _from_array(np.asarray(image.dataobj)).values,
            [str(name) for name in parcels.name],
            rows=Rows.TIME,
            repetition_time=round(float(time.step), 3) if is_stated else None,
        )


def read_flat_image(path: Path) -> Grid:
    import nibabel

    with decoding("an image", _AGAIN):
        values = cast(Any, nibabel.load(path)).dataobj
        limits.require_small_series(*(n for n in values.shape if n > 1))
        grid = _from_array(np.asarray(values))
    return Grid(grid.values, rows=Rows.TIME if "_timecourses_ica_" in path.name else None)


def read_parquet(path: Path) -> Grid:
    from pyarrow import parquet

    with decoding("Parquet", _AGAIN), parquet.ParquetFile(path) as file:
        limits.require_small_series(file.metadata.num_rows, file.metadata.num_columns)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        limits.require_small_file(sum(group.total_byte_size for group in groups))
        table = file.read()
        # pandas stores its index last. In front, it is read as it would be from CSV.
        index = (table.schema.pandas_metadata or {}).get("index_columns", [])
        order = sorted(enumerate(table.column_names), key=lambda each: each[1] not in index)
        columns = [table.column(place).to_pylist() for place, _ in order]
    return parse_records([name for _, name in order], zip(*columns, strict=True))
