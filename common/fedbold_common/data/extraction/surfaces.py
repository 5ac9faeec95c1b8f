"""Region means of a dense CIFTI series under a `dlabel` atlas, read in blocks of grayordinates."""

import hashlib
import re
from pathlib import Path

import nibabel
import numpy as np
from nibabel.cifti2 import Axis, BrainModelAxis, LabelAxis, SeriesAxis

from fedbold_common.data import limits
from fedbold_common.data.cells import decoding
from fedbold_common.data.extraction.means import OpenRun, drop_uncovered, read_pieces, scaled
from fedbold_common.data.formats.label_images import atlas_name, region_names
from fedbold_common.data.messages import about, some
from fedbold_common.errors import FedboldError

_BLOCK_VALUES = 2**20
_NO_REGION = re.compile(r"\?\?\?$|.*medial.?wall", re.I)


class SurfaceAtlas:
    """A `dlabel` file. It meets a run by structure and vertex, since either may omit vertices."""

    is_surface = True
    template: str | None = None

    def __init__(self, path: Path, table: Path | None, name: str | None) -> None:
        with about(path):
            image, labels, self._brain = _load(path, LabelAxis, "a dlabel atlas")
            if len(labels) != 1:
                raise FedboldError(f"it holds {len(labels)} maps. Save the one that you need.")
            with decoding("a dlabel atlas", "Get a fresh copy."):
                keys = np.asarray(image.dataobj)[0].astype(np.int64)
                names = {int(k): labels.label[0][k][0] for k in np.unique(keys) if k > 0}
            names = {key: each for key, each in names.items() if not _NO_REGION.match(each)}
            if len(names) < 2:
                raise FedboldError("it has fewer than two regions. Give a whole atlas.")
            limits.require_within(
                len(names), limits.MAX_REGIONS, "regions", "Give a coarser atlas."
            )
            if not table and len(set(names.values())) < len(names):
                raise FedboldError("it gives two regions one name. Name them in --region-table.")
        self.regions = region_names(table, list(names)) if table else names
        self.name = atlas_name(path, self.regions, name)
        codes = list(self.regions)
        self._places = np.where(np.isin(keys, codes), np.searchsorted(codes, keys) + 1, 0)
        self._place_at = dict(zip(_addresses(self._brain), self._places.tolist(), strict=True))
        self.digest = hashlib.sha256(
            self._places.tobytes() + repr(self.regions).encode()
        ).hexdigest()

    def as_nifti(self) -> None:
        return None

    def open(self, path: Path, mask: Path | None) -> OpenRun:
        image, series, brain = _load(path, SeriesAxis, "a dense time series")
        self._require_same_grid(brain)
        places = np.array([self._place_at.get(address, 0) for address in _addresses(brain)])
        seconds = round(float(series.step), 4) if series.unit == "SECOND" else None
        return OpenRun(series.size, seconds or None, lambda: self._means(image, places))

    def _require_same_grid(self, brain: BrainModelAxis) -> None:
        ours = self._brain
        if other := {n for name, n in brain.nvertices.items() if ours.nvertices.get(name, n) != n}:
            raise FedboldError(
                f"its surfaces have {some(other)} vertices, and the atlas's have "
                f"{some(set(ours.nvertices.values()))}. Give an atlas of the same density."
            )

    def _means(self, image: nibabel.Cifti2Image, places: np.ndarray) -> np.ndarray:
        volumes, size = image.shape[0], len(self.regions) + 1
        sums, has_signal = np.zeros((size, volumes)), np.zeros(len(places), bool)
        # On disk, each grayordinate's whole series follows the last one's.
        step = _BLOCK_VALUES // volumes
        for block, stored in enumerate(read_pieces(image, step * volumes)):
            rows = slice(block * step, (block + 1) * step)
            values = scaled(stored, image).reshape(-1, volumes)
            has_signal[rows] = np.ptp(values, axis=1) > 0
            counted = np.where(has_signal[rows], places[rows], 0)
            for place in np.unique(counted[counted > 0]):
                sums[place] += values[counted == place].sum(axis=0)
        # No mask marks a surface's dead vertices, so they are left out of the mean, as in XCP-D.
        counts = np.bincount(places, has_signal, size)[1:]
        whole = np.bincount(self._places, minlength=size)[1:]
        return drop_uncovered(sums[1:].T / counts.clip(1), counts / whole.clip(1))


def _load(path: Path, rows: type[Axis], kind: str) -> tuple:
    with decoding(kind, "Check the path, or export it again."):
        image = nibabel.load(path)
        if not isinstance(image, nibabel.Cifti2Image) or image.ndim != 2:
            raise ValueError("it is not CIFTI-2")
        first, brain = map(image.header.get_axis, (0, 1))
        if not isinstance(first, rows) or not isinstance(brain, BrainModelAxis):
            raise ValueError("it is another kind of CIFTI")
        if image.shape != (len(first), len(brain)):
            raise ValueError("its header and its values differ in size")
    return image, first, brain


def _addresses(brain: BrainModelAxis) -> list[tuple]:
    """Identify a vertex by its structure and number, and a voxel by its place in millimetres."""
    affine = np.eye(4) if brain.affine is None else brain.affine
    points = nibabel.affines.apply_affine(affine, brain.voxel).round(2).tolist()
    parts = zip(brain.name.tolist(), brain.vertex.tolist(), points, strict=True)
    return [(name, n) if name in brain.nvertices else tuple(point) for name, n, point in parts]
