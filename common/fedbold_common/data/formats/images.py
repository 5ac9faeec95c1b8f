"""Open NIfTI images."""

import re
from pathlib import Path

import nibabel

from fedbold_common.data import limits
from fedbold_common.data.cells import decoding

NIFTI = re.compile(r"\.(?:(?:dtseries\.|dlabel\.)?nii|img)(?:\.gz|\.bz2)?$", re.I)


def load_image(path: Path) -> nibabel.Nifti1Pair:
    """Open an image of NIfTI-1 or NIfTI-2 without reading its voxels."""
    with decoding("a NIfTI image", "Check the path, or export the image again."):
        image = nibabel.load(path)
        # Analyze, the older format of `.img` files, does not say which side is left.
        if not isinstance(image, nibabel.Nifti1Pair):
            raise ValueError("it is not a NIfTI volume")
    limits.require_small_volume(image.shape[:3])
    return image
