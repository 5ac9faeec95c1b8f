"""Get the atlas to extract with: from a file, from a model's card, or by name through nilearn."""

import logging
import re
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np

from fedbold_common.data.atlases.geometry import has_geometry, unpack_image
from fedbold_common.data.atlases.headers import Header, identify
from fedbold_common.data.atlases.known import (
    KnownAtlas,
    describe,
    known_by_name,
    locate,
    regions_of,
)
from fedbold_common.data.atlases.mapping import Projection
from fedbold_common.data.atlases.matching import match
from fedbold_common.data.cohort import Atlas
from fedbold_common.data.extraction.means import Parcellation
from fedbold_common.data.extraction.surfaces import SurfaceAtlas
from fedbold_common.data.extraction.volumes import VolumeAtlas
from fedbold_common.data.formats.label_images import LabelFile, atlas_name, read_label_file
from fedbold_common.data.messages import about
from fedbold_common.data.options import ExtractOptions
from fedbold_common.errors import FedboldError

_ABIDE = "from the repository github.com/preprocessed-connectomes-project/abide"
_WHERE = {
    "aal": "AAL for SPM12 (not AAL2 or AAL3) from www.gin.cnrs.fr",
    "ho": f"ho_mask_pad.nii.gz {_ABIDE}",
    "cc200": f"CC200.nii.gz {_ABIDE}",
    "schaefer": "Schaefer2018 in MNI space and 7 networks from github.com/ThomasYeoLab/CBIG",
}
_ADULT = "MNI152"
_log = logging.getLogger("fedbold")


def open_atlas(options: ExtractOptions, needed: Atlas | None) -> Parcellation:
    """Open the atlas that `options` names, or else the one that a model has `needed`."""
    if options.atlas_image is None:
        return VolumeAtlas(_of_card(needed), _ADULT)
    path = Path(options.atlas_image)
    table = Path(options.region_table) if options.region_table else None
    if path.name.lower().endswith(".dlabel.nii"):
        return SurfaceAtlas(path, table, options.atlas_name)
    template: str | None
    if not path.is_file() and (known := known_by_name(str(path))):
        labels, template = _fetch(known), _ADULT
    else:
        labels = read_label_file(path, table, options.atlas_name)
        in_name = re.search(r"(?:^|_)(?:tpl|space)-([A-Za-z0-9]+)", path.name)
        template = in_name[1] if in_name else _ADULT if needed and has_geometry(needed) else None
    if needed:
        _require_fit(labels, needed, path)
    return VolumeAtlas(labels, template)


def _require_fit(labels: LabelFile, needed: Atlas, path: Path) -> None:
    """Say now, and not after the last run, if the model cannot use series in this atlas."""
    with about(path):
        header = Header(len(labels.regions), tuple(labels.regions.values()), are_codes=True)
        image = labels.as_atlas() if has_geometry(needed) else None
        found, _ = identify(header, labels.name, None, image)
        if isinstance(match(found, needed), Projection):
            _log.warning(
                f"{path} is not the model's atlas, so `adapt` will map the series onto that. A "
                "model does somewhat worse on mapped scans."
            )


def _of_card(atlas: Atlas | None) -> LabelFile:
    if atlas is None:
        raise FedboldError("Give an atlas with --atlas, or a model's with --model.")
    if atlas.image:
        places, affine = unpack_image(atlas.image, atlas.size)
        names = regions_of(atlas)
        codes = [int(name) if re.fullmatch(r"[1-9]\d{0,8}", name) else 0 for name in names]
        if min(np.diff([0, *codes])) < 1:
            codes = list(range(1, atlas.size + 1))
        image = nibabel.Nifti1Image(np.array([0, *codes], np.int32)[places + 1], affine)
        regions = dict(zip(codes, names, strict=True))
        return LabelFile(image, atlas_name(Path("model"), regions, atlas.name), regions)
    if located := locate(atlas):
        return _fetch(located.known)
    raise FedboldError(
        f"The model has {describe(atlas)}, and its card has no image of them. Ask the model's "
        "makers for that image, and give it with --atlas."
    )


def _fetch(known: KnownAtlas) -> LabelFile:
    family = known.family.split("|")[0]
    remedy = f"Get {_WHERE[family]}, and give the file with --atlas."
    if family not in ("aal", "schaefer"):
        raise FedboldError(f"nilearn does not have fedbold's version of {known.name}. {remedy}")
    from nilearn import datasets

    _log.info(f"Getting {known.name} through nilearn, which downloads it the first time.")
    try:
        if family == "aal":
            fetched = datasets.fetch_atlas_aal(version="SPM12", verbose=0)
        else:
            fetched = datasets.fetch_atlas_schaefer_2018(known.sizes[0], 7, 2, verbose=0)
    except Exception as error:  # The network, the archive and nilearn each raise their own kinds.
        raise FedboldError(
            f"nilearn could not get {known.name} ({type(error).__name__}). {remedy}"
        ) from error
    labels = read_label_file(Path(fetched.maps), name=known.name)
    if list(labels.regions.values()) != [row["code"] for row in known.rows]:
        raise FedboldError(f"{fetched.maps} does not have the labels of {known.name}. {remedy}")
    return replace(labels, regions={int(row["code"]): row["name"] for row in known.rows})
