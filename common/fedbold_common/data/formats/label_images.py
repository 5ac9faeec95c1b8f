"""An atlas's label image, with its table of regions."""

import re
from dataclasses import dataclass
from pathlib import Path

import nibabel
import numpy as np

from fedbold_common.data import cells, limits
from fedbold_common.data.atlases.geometry import pack_image
from fedbold_common.data.atlases.headers import ImageAtlas
from fedbold_common.data.atlases.known import locate, named_atlas
from fedbold_common.data.formats.images import NIFTI, load_image
from fedbold_common.data.messages import about, some
from fedbold_common.errors import FedboldError

_NAME_HEADINGS = ("name", "label", "roi_name", "region_name", "region")


@dataclass(frozen=True)
class LabelFile:
    """`regions` names each label, in rising order. One that a table lists may have no voxels."""

    image: nibabel.Nifti1Image
    name: str
    regions: dict[int, str]

    def places(self) -> np.ndarray:
        """Return each voxel's region, counted from 1, and 0 for the background."""
        voxels = np.asarray(self.image.dataobj)
        return np.searchsorted([0, *self.regions], voxels).astype(np.int16)

    def as_atlas(self) -> ImageAtlas:
        atlas = named_atlas(self.name, list(self.regions.values()))
        image = pack_image(self.places(), self.image.affine)
        return ImageAtlas(atlas.model_copy(update={"image": image}), tuple(self.regions))


def read_label_file(path: Path, table: Path | None = None, name: str | None = None) -> LabelFile:
    with about(path):
        image = load_image(path)
        is_volume = len(image.shape) > 2 and np.prod(image.shape[3:]) == 1
        with cells.decoding("a NIfTI image", "Get a fresh copy."):
            # In its stored type, since a fine atlas in doubles outweighs all else that is held.
            voxels = np.nan_to_num(np.asarray(image.dataobj) if is_volume else np.zeros(0))
            values = np.unique(voxels).astype(float)
        if not is_volume or not (np.abs(values - values.round().clip(0, 2**30)) < 1e-3).all():
            raise FedboldError(
                "it is not a label image. Give a 3D atlas with one whole number a region."
            )
        voxels = voxels.reshape(image.shape[:3]).round().astype(np.int32)
        codes = [int(code) for code in np.unique(values.round()) if code]
        if len(codes) < 2:
            raise FedboldError("it has fewer than two regions. Give a whole atlas.")
        limits.require_within(len(codes), limits.MAX_REGIONS, "regions", "Give a coarser atlas.")
    regions = region_names(table, codes) if table else {code: str(code) for code in codes}
    labels = nibabel.Nifti1Image(voxels, image.affine)
    return LabelFile(labels, atlas_name(path, regions, name), regions)


def atlas_name(path: Path, regions: dict[int, str], name: str | None) -> str:
    """Name an atlas by its regions if they are a known one's, else as given, else by its file."""
    in_file_name = re.search(r"(?:atlas|seg)-([^_.]+)", path.name)
    # The name goes on a model's card, so it must not say whose image this is.
    stem = re.sub(r"(?i)(?<![a-z0-9])(?:sub|ses)-[^_.]+_?", "", NIFTI.sub("", path.name))
    name = name or (in_file_name[1] if in_file_name else stem)
    located = locate(named_atlas(None, list(regions.values())))
    if located and len(regions) <= located.known.sizes[0]:
        name = located.known.name
    if not (name := re.sub(r"[^A-Za-z0-9]", "", name)):
        raise FedboldError(f"{path}: name the atlas in letters and digits.")
    return name


def table_beside(path: Path) -> Path | None:
    """As in BIDS, an image's regions are in the TSV file of the same name."""
    table = path.with_name(NIFTI.sub("", path.name) + ".tsv")
    return table if table.is_file() else None


def region_names(table: Path, codes: list[int]) -> dict[int, str]:
    with about(table):
        return _region_names(table, codes)


def _region_names(path: Path, codes: list[int]) -> dict[int, str]:
    """The numbers are the first column that holds every label, with or without a header."""
    if cells.is_workbook(path):
        rows = max(cells.read_sheets(path).values(), key=len)
    else:
        lines = [line for line in cells.read_lines(path) if not line.lstrip().startswith("#")]
        rows = cells.split_lines(lines, cells.find_separator(lines))
    rows = [[" ".join(cell.split()) for cell in row] for row in rows if cells.filled(row)]
    values = [[cells.value_key(cell) for cell in row] for row in rows]
    for column in range(min(max(map(len, rows), default=0), 20)):
        by_code = {
            int(keys[column]): row
            for keys, row in zip(values, rows, strict=True)
            if re.fullmatch(r"[1-9]\d{0,8}", "".join(keys[column : column + 1]))
        }
        if by_code.keys() >= set(codes):
            break
    else:
        raise FedboldError(
            f"none of its columns numbers all the image's regions ({some(codes)}). "
            "Give the atlas's table, with a number and a name for each."
        )
    above = rows[: rows.index(next(iter(by_code.values())))]
    headings = [cells.name_key(cell) for cell in above[-1]] if above else []
    named = next((headings.index(each) for each in _NAME_HEADINGS if each in headings), None)
    names = {
        code: " ".join(
            [cell for cell in row if cells.to_number(cell) is None]
            if named is None
            else row[named : named + 1]
        )
        for code, row in sorted(by_code.items())
    }
    if unnamed := [code for code in codes if not names[code]]:
        raise FedboldError(f"it has no name for the regions {some(unnamed)}. Fill them in.")
    names = {code: name for code, name in names.items() if name}
    if len(set(names.values())) < len(names):
        raise FedboldError("it gives two regions one name. Tell them apart, as with _L and _R.")
    return names
