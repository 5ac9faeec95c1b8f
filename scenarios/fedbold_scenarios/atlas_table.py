"""Compute the table of pieces from which fedbold knows its atlases' overlaps and centroids."""

import gzip
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine
from scipy.ndimage import map_coordinates

from fedbold_common.data.atlases.known import KNOWN
from fedbold_common.data.formats.label_images import read_label_file
from fedbold_common.errors import FedboldError

IMAGES = {
    "aal": "aal_mask_pad.nii.gz",
    "ho": "ho_mask_pad.nii.gz",
    "cc200": "CC200.nii.gz",
    **{f"schaefer{size}x7": f"schaefer{size}x7MNI.nii.gz" for size in (100, 200, 400)},
}
_STEP_MM = 2
_MIN_POINTS = 3
_MAX_POINTS = 100
_CUT_MM = 12


def piece_table(folder: Path) -> bytes:
    """The content of pieces.csv.gz, from the label images in `folder`."""
    # The offset keeps every point off the borders between voxels, in all six images.
    axes = (np.arange(start, 116, _STEP_MM) - 0.25 for start in (-96, -132, -78))
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 3)
    regions = np.column_stack([_regions(folder, place, points) for place in range(len(KNOWN))])
    points, regions = points[regions.any(axis=1)], regions[regions.any(axis=1)]

    # A large piece is cut into cubes, so that its centroid says where all of it lies.
    _, piece, counts = np.unique(regions, axis=0, return_inverse=True, return_counts=True)
    cubes = (points // _CUT_MM).astype(int) * (counts[piece] > _MAX_POINTS)[:, None]
    pieces, piece, counts = np.unique(
        np.hstack([regions, cubes]), axis=0, return_inverse=True, return_counts=True
    )
    centroids = np.column_stack([np.bincount(piece, axis) / counts for axis in points.T])
    rows = np.column_stack([centroids.round(), counts * _STEP_MM**3, pieces[:, : len(KNOWN)]])
    # Slivers are most of the rows and little of the volume. No region may vanish with them.
    kept = counts >= _MIN_POINTS
    for column in pieces.T[: len(KNOWN)]:
        kept |= ~np.isin(column, column[kept])
    lines = [["x", "y", "z", "mm3", *(known.name for known in KNOWN)], *rows[kept].astype(int)]
    return gzip.compress("".join(",".join(map(str, row)) + "\n" for row in lines).encode(), mtime=0)


def _regions(folder: Path, place: int, points: np.ndarray) -> np.ndarray:
    """Each point's region in one known atlas, counted from 1, and 0 outside it."""
    known = KNOWN[place]
    file = read_label_file(folder / IMAGES[known.name])
    codes = [int(row["code"]) for row in known.rows]
    if list(file.regions) != codes:
        raise FedboldError(f"{folder / IMAGES[known.name]} does not hold {known.name}'s labels.")
    voxels = apply_affine(np.linalg.inv(file.image.affine), points)
    labels = map_coordinates(
        np.asarray(file.image.dataobj), voxels.T, order=0, mode="grid-constant"
    )
    return np.searchsorted([0, *codes], labels)
