"""Region means of a NIfTI image, read one volume at a time."""

import hashlib
from functools import lru_cache
from pathlib import Path

import nibabel
import numpy as np
from isal import igzip
from scipy import linalg, ndimage

from fedbold_common.data import limits
from fedbold_common.data.cells import decoding
from fedbold_common.data.extraction.means import OpenRun, drop_uncovered, read_pieces, scaled
from fedbold_common.data.formats.images import load_image
from fedbold_common.data.formats.label_images import LabelFile
from fedbold_common.data.messages import about

Shape = tuple[int, ...]


class VolumeAtlas:
    """A label image, which is resampled once for each grid that the runs have."""

    is_surface = False

    def __init__(self, labels: LabelFile, template: str | None) -> None:
        self.name, self.regions, self.template = labels.name, labels.regions, template
        self._image = labels.image
        self._places = labels.places()
        self.digest = hashlib.sha256(
            self._places.tobytes() + self._image.affine.tobytes() + repr(self.regions).encode()
        ).hexdigest()
        self._on_grid = lru_cache(maxsize=2)(self._resample)

    def as_nifti(self) -> bytes:
        return igzip.compress(self._image.to_bytes(), mtime=0)

    def open(self, path: Path, mask: Path | None) -> OpenRun:
        bold = load_image(path)
        # AFNI puts time on a fifth axis, after one of length 1.
        lengths = [length for length in bold.shape[3:] if length != 1]
        # A header with no unit of time holds a placeholder.
        with decoding("a NIfTI image", "Export it again."):
            unit = {"sec": 1.0, "msec": 1e-3}.get(bold.header.get_xyzt_units()[1], 0.0)
        seconds = round(float(bold.header["pixdim"][4]) * unit, 4) or None
        volumes = lengths[0] if len(lengths) == 1 else 0
        return OpenRun(volumes, seconds, lambda: self._means(bold, volumes, mask))

    def _resample(self, shape: Shape, affine: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Return each voxel's region, and the share of each region that is in the field of view."""
        grid = np.reshape(affine, (4, 4))
        voxels = np.argwhere(self._places)
        there = nibabel.affines.apply_affine(linalg.inv(grid) @ self._image.affine, voxels)
        inside = ((there >= -0.5) & (there <= np.subtract(shape, 0.5))).all(axis=1)
        places = self._places[tuple(voxels.T)]
        in_view = self._count(places, inside) / self._count(places).clip(1)
        return _nearest(self._places, self._image.affine, shape, grid), in_view

    def _count(self, places: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(places, weights, len(self.regions) + 1)[1:]

    def _means(self, bold: nibabel.Nifti1Pair, volumes: int, mask: Path | None) -> np.ndarray:
        shape = bold.shape[:3]
        with decoding("an image in the atlas's space", "Check both."):
            places, in_view = self._on_grid(shape, tuple(bold.affine.flat))
        voxels = np.flatnonzero(places * _read_mask(mask, bold) if mask else places)
        # Sorted by region, so that each region's sum is over one stretch.
        voxels = voxels[np.argsort(places[voxels], kind="stable")]
        present, starts, counts = np.unique(places[voxels], return_index=True, return_counts=True)

        means = np.zeros((volumes, len(self.regions)))
        has_signal = np.zeros(len(voxels), bool)
        for row, stored in enumerate(read_pieces(bold, len(places))):
            values = scaled(stored.take(voxels), bold)
            if not row:
                first = values
            has_signal |= values != first
            means[row, present - 1] = np.add.reduceat(values, starts) / counts
        covered = self._count(places[voxels], has_signal) / self._count(places).clip(1)
        return drop_uncovered(means, covered * in_view)


def _read_mask(path: Path, bold: nibabel.Nifti1Pair) -> np.ndarray:
    with about(f"its mask {path.name}"), decoding("a mask", "Copy it again."):
        mask = load_image(path)
        limits.require_small_volume(mask.shape)
        inside = np.nan_to_num(np.asarray(mask.dataobj)).reshape(mask.shape[:3]) != 0
        return _nearest(inside.astype(np.uint8), mask.affine, bold.shape[:3], bold.affine)


def _nearest(values: np.ndarray, affine: np.ndarray, shape: Shape, grid: np.ndarray) -> np.ndarray:
    """Resample by nearest neighbour, and flatten in the order of a file.

    Many voxels lie halfway between two of the atlas's. These are the very calls that nilearn makes,
    so that rounding settles each tie as it does there.
    """
    if values.shape != shape or not np.allclose(affine, grid):
        move = np.eye(4) if (affine == grid).all() else np.dot(linalg.inv(affine), grid)
        matrix, zooms = move[:3, :3], np.diag(move)[:3]
        matrix = zooms if (np.diag(zooms) == matrix).all() else matrix
        values = ndimage.affine_transform(values, matrix, move[:3, 3], shape, order=0)
    return values.ravel(order="F")
