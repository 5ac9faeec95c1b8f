"""What every reader of scan files returns or raises."""

from dataclasses import dataclass

import numpy as np

from fedbold_common.data.cells import Row
from fedbold_common.data.options import Rows
from fedbold_common.errors import FedboldError

CONNECTIVITY = "a connectivity matrix"


@dataclass(frozen=True)
class Grid:
    """A file's numbers as they lie in it, with NaN for missing ones.

    `are_codes` means that numbers among the regions' names are labels of an image, not a count.
    `rows` and `repetition_time` are set where the format states them.
    """

    values: np.ndarray
    column_names: Row | None = None
    row_names: Row | None = None
    are_codes: bool = False
    rows: Rows | None = None
    repetition_time: float | None = None


class NotAScanError(FedboldError):
    """The file is something else. `certain` means that it cannot be a damaged scan either."""

    def __init__(self, kind: str, certain: bool) -> None:
        super().__init__(
            f"it holds {kind}, not time series. Move it, or choose files by --pattern."
        )
        self.kind, self.certain = kind, certain
