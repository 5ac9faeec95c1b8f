"""Made-up images of a real size, with fMRIPrep's names and tables, for timing `extract`."""

import json
import os
from pathlib import Path

import nibabel
import numpy as np
from isal import igzip

_SPACE = "space-MNI152NLin2009cAsym_res-2"
_CORNER, _EXTENT = np.array([-96.5, -132.5, -78.5]), np.array([194, 230, 194])
_BRAIN_CENTRE, _BRAIN_RADII = np.array([0, -18, 12]), np.array([72, 90, 72])


def write_fmriprep(folder: Path, runs: int, volumes: int, voxel_mm: int, seed: int) -> None:
    """Write one run for each of `runs` subjects, and an atlas on another grid.

    The voxels are 32-bit noise, which is zero outside the head and so packs to about 1.8 MB a
    volume at 2 mm. The subjects' files are hard links to one run, to spare the disk.
    """
    random = np.random.default_rng(seed)
    folder.mkdir()
    affine, points = _grid(np.array([-90, -126, -72]), voxel_mm)
    cubes = np.floor((points - _BRAIN_CENTRE) / 30) @ [100, 10, 1]
    inside = _depth(points) < 0.95
    codes, counts = np.unique(cubes[inside], return_counts=True)
    codes = codes[counts * voxel_mm**3 > 2000]
    labels = np.where(inside & np.isin(cubes, codes), np.searchsorted(codes, cubes) + 1, 0)
    atlas = nibabel.Nifti1Image(labels.astype(np.int16), affine)
    atlas.to_filename(folder / "atlas-cubes_dseg.nii.gz")

    first = folder / "sub-01/func"
    first.mkdir(parents=True)
    affine, points = _grid(_CORNER, voxel_mm)
    mask = nibabel.Nifti1Image((_depth(points) < 1).astype(np.uint8), affine)
    mask.to_filename(first / f"sub-01_task-rest_{_SPACE}_desc-brain_mask.nii.gz")
    bold = first / f"sub-01_task-rest_{_SPACE}_desc-preproc_bold.nii.gz"
    _write_bold(bold, _depth(points) < 1.3, affine, volumes, random)
    bold.with_suffix("").with_suffix(".json").write_text(json.dumps({"RepetitionTime": 2.0}))
    _write_confounds(first / "sub-01_task-rest_desc-confounds_timeseries.tsv", volumes, random)
    for subject in (f"sub-{number:02}" for number in range(2, runs + 1)):
        (folder / subject / "func").mkdir(parents=True)
        for path in first.iterdir():
            os.link(path, folder / subject / "func" / path.name.replace("sub-01", subject))


def _grid(corner: np.ndarray, voxel_mm: int) -> tuple[np.ndarray, np.ndarray]:
    affine = nibabel.affines.from_matvec(np.eye(3) * voxel_mm, corner)
    return affine, np.moveaxis(np.indices(_EXTENT // voxel_mm), 0, -1) * voxel_mm + corner


def _depth(points: np.ndarray) -> np.ndarray:
    """Return 0 at the centre of the brain, and 1 on its surface."""
    return np.linalg.norm((points - _BRAIN_CENTRE) / _BRAIN_RADII, axis=-1)


def _write_bold(
    path: Path, head: np.ndarray, affine: np.ndarray, volumes: int, random: np.random.Generator
) -> None:
    header = nibabel.Nifti1Header()
    header.set_data_shape((*head.shape, volumes))
    header.set_sform(affine, "mni")
    inside = np.flatnonzero(head.ravel(order="F"))
    volume = np.zeros(head.size, np.float32)
    with igzip.open(path, "wb") as file:
        header.write_to(file)
        for _ in range(volumes):
            volume[inside] = 1000 + 20 * random.standard_normal(len(inside), np.float32)
            file.write(volume.tobytes())


def _write_confounds(path: Path, volumes: int, random: np.random.Generator) -> None:
    bases = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]
    forms = ("", "_derivative1", "_power2", "_derivative1_power2")
    names = [base + form for base in (*bases, "csf", "white_matter") for form in forms]
    names += ["framewise_displacement", *(f"cosine{n:02}" for n in range(5))]
    values = random.uniform(0, 0.2, (volumes, len(names)))
    np.savetxt(path, values, delimiter="\t", header="\t".join(names), comments="")
    path.with_suffix(".json").write_text("{}")
