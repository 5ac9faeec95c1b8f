"""The largest input that fedbold reads."""

import math

from fedbold_common.errors import FedboldError

MAX_FILE_MB = 64
MAX_REGIONS = 1_200
MAX_TIME_POINTS = 10_000
MAX_FILE_VALUES = 8_000_000
MAX_SUBJECTS = 10_000
MAX_COHORT_VALUES = 1_000_000_000
MAX_FOLDER_FILES = 500_000
MAX_VOLUME_VOXELS = 100_000_000
MAX_TABLE_ROWS = 200_000
MAX_REPETITION_TIME = 30.0


def require_within(count: int, limit: int, what: str, remedy: str) -> None:
    if count > limit:
        raise FedboldError(f"{count:,} {what} is over the limit of {limit:,}. {remedy}")


def require_small_file(size: int) -> None:
    require_within(-(-size // 2**20), MAX_FILE_MB, "MB", "Keep only the rows and columns needed.")


def require_small_volume(shape: tuple[int, ...]) -> None:
    require_within(math.prod(shape), MAX_VOLUME_VOXELS, "voxels", "Resample it to larger voxels.")


def require_small_series(rows: int, columns: int) -> None:
    """Either side may be time, since a file can be transposed."""
    remedy = "A scan file holds one run of region means, not voxels."
    require_within(max(rows, columns), MAX_TIME_POINTS, "rows or columns", remedy)
    require_within(rows * columns, MAX_FILE_VALUES, "values", remedy)
