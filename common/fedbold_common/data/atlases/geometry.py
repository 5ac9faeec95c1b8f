"""Where an atlas's regions lie, and how much volume two atlases' regions share.

pieces.csv.gz lists the pieces into which the known atlases together cut the brain: each one's
centroid, its volume and its region in every atlas. `scenario atlas-table` computes it. Overlaps
between known atlases are sums over the pieces. A label image is looked up at points in each piece.
"""

import base64
import math
import zlib
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from fedbold_common.data import limits
from fedbold_common.data.atlases.known import ABSENT, KNOWN, locate
from fedbold_common.data.cohort import Atlas, LabelImage
from fedbold_common.errors import FedboldError

PIECES = Path(__file__).with_name("pieces.csv.gz")
_MAX_VOXELS = 1_200_000
_AROUND = np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])


def pack_image(regions: np.ndarray, affine: np.ndarray) -> LabelImage:
    """`regions` holds each voxel's region, from 1. A fine image is thinned to about 2 mm."""
    used = np.argwhere(regions)
    first, last = used.min(axis=0), used.max(axis=0) + 1
    step = next(n for n in range(1, 99) if np.ceil((last - first) / n).prod() <= _MAX_VOXELS)
    kept = regions[tuple(slice(start, end, step) for start, end in zip(first, last, strict=True))]
    to_original = np.diag([step, step, step, 1.0])
    to_original[:3, 3] = first
    packed = base64.b64encode(zlib.compress(kept.astype("<u2").tobytes())).decode()
    try:
        return LabelImage(
            shape=kept.shape, affine=tuple((affine @ to_original).flat), voxels=packed
        )
    except ValueError as error:
        raise FedboldError("it is not an atlas of whole regions in millimetres.") from error


@lru_cache(maxsize=4)
def unpack_image(image: LabelImage, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The voxels' regions from 0, or ABSENT, and the affine. A plan's image is not trusted."""
    affine = np.reshape(image.affine, (4, 4))
    try:
        most = 2 * min(math.prod(image.shape), _MAX_VOXELS)
        content = zlib.decompressobj().decompress(base64.b64decode(image.voxels), most)
        regions = np.frombuffer(content, "<u2").reshape(image.shape).astype(np.int32) - 1
        is_placed = np.abs(affine).max() < 1e4 and _voxel_volume(affine) > 1e-3
        if not is_placed or not regions.max() < size <= limits.MAX_REGIONS:
            raise ValueError("its labels or its affine are out of range")
    except (ValueError, zlib.error) as error:
        raise FedboldError(f"The atlas's label image is damaged ({error}).") from error
    return regions, affine


def _voxel_volume(affine: np.ndarray) -> float:
    return abs(float(np.linalg.det(affine[:3, :3])))


@cache
def _pieces() -> np.ndarray:
    return np.loadtxt(PIECES, delimiter=",", skiprows=1, dtype=np.int32)


def has_geometry(atlas: Atlas) -> bool:
    return bool(atlas.image or locate(atlas))


def _points(atlas: Atlas) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Points that stand for an atlas: their MNI millimetres, their volumes and their regions."""
    if atlas.image:
        regions, affine = unpack_image(atlas.image, atlas.size)
        voxels = np.argwhere(regions != ABSENT)
        volumes = np.full(len(voxels), _voxel_volume(affine))
        return voxels @ affine[:3, :3].T + affine[:3, 3], volumes, regions[tuple(voxels.T)]
    located, pieces = locate(atlas), _pieces()
    assert located is not None
    by_place = np.full(located.known.sizes[0] + 1, ABSENT)
    for region, place in enumerate(located.places):
        if place != ABSENT:
            by_place[place + 1] = region
    volumes = pieces[:, 3]
    points = pieces[:, None, :3] + _AROUND * np.cbrt(volumes)[:, None, None] / 2
    regions = by_place[pieces[:, 4 + KNOWN.index(located.known)]]
    count = len(_AROUND)
    return points.reshape(-1, 3), np.repeat(volumes / count, count), np.repeat(regions, count)


def _regions_at(atlas: Atlas, points: np.ndarray) -> np.ndarray:
    if not atlas.image:
        return _points(atlas)[2]
    regions, affine = unpack_image(atlas.image, atlas.size)
    voxels = np.floor((points - affine[:3, 3]) @ np.linalg.inv(affine[:3, :3]).T + 0.5)
    inside = ((voxels >= 0) & (voxels < regions.shape)).all(axis=1)
    found = np.full(len(points), ABSENT)
    found[inside] = regions[tuple(voxels[inside].astype(int).T)]
    return found


def region_volumes(atlas: Atlas) -> np.ndarray:
    """In cubic millimetres."""
    _, volumes, regions = _points(atlas)
    return np.bincount(regions + 1, volumes, atlas.size + 1)[1:]


def shared_volumes(one: Atlas, other: Atlas) -> np.ndarray:
    """The cubic millimetres that each region of `one` (rows) shares with each of `other`."""
    if other.image and not one.image:
        return shared_volumes(other, one).T
    points, volumes, regions = _points(other)
    shared = np.zeros((one.size + 1, other.size + 1))
    np.add.at(shared, (_regions_at(one, points) + 1, regions + 1), volumes)
    return shared[1:, 1:]


@lru_cache(maxsize=4)
def region_centroids(atlas: Atlas) -> np.ndarray | None:
    """MNI millimetres, regions by 3, with NaN for a region whose place is not known."""
    if not has_geometry(atlas):
        return None
    points, volumes, regions = _points(atlas)
    sums = np.zeros((atlas.size + 1, 3))
    np.add.at(sums, regions + 1, points * volumes[:, None])
    totals = region_volumes(atlas)[:, None]
    return sums[1:] / np.where(totals > 0, totals, np.nan)
