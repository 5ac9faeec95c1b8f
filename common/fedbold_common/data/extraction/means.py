"""What volumes and surfaces share: the interface of an atlas, and reading an image in pieces."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, cast

import numpy as np
from isal import igzip
from nibabel.arrayproxy import ArrayProxy
from nibabel.dataobj_images import DataobjImage
from nibabel.openers import ImageOpener

from fedbold_common.data import limits
from fedbold_common.data.cells import decoding
from fedbold_common.errors import FedboldError

MIN_COVERAGE = 0.5
"""The share of a region that must have a signal, as in XCP-D."""


@dataclass(frozen=True)
class OpenRun:
    """An image whose header has been read. `region_means` reads the rest."""

    volumes: int
    repetition_time: float | None
    region_means: Callable[[], np.ndarray]

    def __post_init__(self) -> None:
        if self.volumes < 3:
            raise FedboldError(
                "it is not a series of volumes. Move it, or choose files by --pattern."
            )
        limits.require_within(self.volumes, limits.MAX_TIME_POINTS, "volumes", "Split the run.")


class Parcellation(Protocol):
    """An atlas of volumes or of surfaces. `template` is its BIDS space, where that is known."""

    name: str
    regions: dict[int, str]
    template: str | None
    digest: str
    is_surface: bool

    def open(self, path: Path, mask: Path | None) -> OpenRun: ...

    def as_nifti(self) -> bytes | None:
        """Return the atlas as a `.nii.gz` file, or None if it is no volume."""


def read_pieces(image: DataobjImage, size: int) -> Iterator[np.ndarray]:
    """Yield an image's stored values, `size` at a time and in the order of the file."""
    data = cast(ArrayProxy, image.dataobj)
    if data.dtype.kind not in "iuf":
        raise FedboldError(f"its values are of type {data.dtype}. Give real numbers.")
    path, left = str(data.file_like), int(np.prod(data.shape))
    # isal decompresses about three times as fast as the zlib that nibabel would use.
    opener = igzip.open if path.lower().endswith(".gz") else ImageOpener
    with decoding("a whole image", "Copy it again."), opener(path, "rb") as file:
        file.read(data.offset)
        while left:
            count = min(size, left)
            content = file.read(count * data.dtype.itemsize)
            if len(content) < count * data.dtype.itemsize:
                raise ValueError("it is cut short")
            left -= count
            yield np.frombuffer(content, data.dtype)
        file.read(1)  # Only at its end is a compressed file's checksum tested.


def scaled(stored: np.ndarray, image: DataobjImage) -> np.ndarray:
    """Apply the header's scaling. As in nilearn, a value that is not finite counts as 0."""
    data = cast(ArrayProxy, image.dataobj)
    values = stored.astype(np.float64)
    if (data.slope, data.inter) != (1, 0):
        values = values * float(data.slope) + float(data.inter)
    if stored.dtype.kind == "f":
        values[~np.isfinite(values)] = 0
    return values


def drop_uncovered(means: np.ndarray, coverage: np.ndarray) -> np.ndarray:
    """Put NaN in each region that is flat, or that too few of its voxels would stand for."""
    means[:, (coverage < MIN_COVERAGE) | (np.ptp(means, axis=0) == 0)] = np.nan
    if np.isnan(means).all():
        raise FedboldError("it has no signal inside the atlas. Give an atlas in the image's space.")
    return means
