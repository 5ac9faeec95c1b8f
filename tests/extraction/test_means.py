"""Region means are nilearn's, however an image is stored."""

import gzip
import tracemalloc

import nibabel
import numpy as np
import pytest
from nibabel import cifti2
from nilearn.maskers import NiftiLabelsMasker
from scipy.spatial.transform import Rotation

from fedbold_common.data.scans import read_cohort
from fedbold_common.errors import FedboldError

pytestmark = pytest.mark.filterwarnings("ignore")
RAW = {"denoise": "none", "dummy_scans": 0}


def affine(zooms, corner, degrees=0):
    turn = Rotation.from_euler("z", degrees, degrees=True).as_matrix()
    return nibabel.affines.from_matvec(turn * zooms, corner)


GRIDS = {
    "same": affine([3, 3, 3], [-18, -18, -18]),
    "ties": affine([1.5, 1.5, 1.5], [-10.5, -10.5, -10.5]),
    "flipped": affine([-2, 2, 2], [15.5, -14.5, -14.5]),
    "oblique": affine([2.4, 2.4, 3], [-15, -20, -18], 12),
}
LAYOUTS = [
    ("s1.nii.gz", nibabel.Nifti1Image, "<f4", "ties"),
    ("s1.nii.gz", nibabel.Nifti1Image, "<i2", "flipped"),
    ("s1.nii", nibabel.Nifti1Image, ">i2", "oblique"),
    ("s1.nii", nibabel.Nifti1Image, "u1", "same"),
    ("s1.nii.bz2", nibabel.Nifti1Image, ">f8", "ties"),
    ("s1.nii.gz", nibabel.Nifti2Image, "<u2", "oblique"),
    ("s1.img", nibabel.Nifti1Pair, "<i4", "flipped"),
]


@pytest.mark.parametrize(("name", "kind", "stored", "grid"), LAYOUTS)
def test_every_layout_gives_nilearns_means(study, name, kind, stored, grid):
    random = np.random.default_rng(0)
    study.save(study.atlas, np.pad(random.integers(0, 6, (7, 7, 7)) * 10, 3), GRIDS["same"])
    voxels = random.normal(900, 50, (15, 16, 17, 6))
    if "f" in stored:
        voxels[7, 7, 7], voxels[8, 7, 7, 2] = np.nan, np.inf
    image = kind(voxels, GRIDS[grid], kind.header_class(endianness=stored[0].replace("u", "<")))
    image.set_data_dtype(stored)
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"moves the voxels"))
    study.images.mkdir()
    image.to_filename(study.images / name)
    saved = nibabel.load(study.images / name)
    assert (saved.dataobj.slope != 1) == ("f" not in stored)
    expected = NiftiLabelsMasker(study.atlas, reports=False).fit_transform(saved)
    np.testing.assert_allclose(study.series(**RAW), expected, rtol=1e-6)


def test_time_on_a_fifth_axis_and_gzip_in_several_members(study):
    study.save(path := study.images / "s1.nii", study.slabs(study.noise())[:, :, :, None])
    content = path.read_bytes()
    path.with_suffix(".nii.gz").write_bytes(
        b"".join(map(gzip.compress, (content[:999], content[999:])))
    )
    path.unlink()
    np.testing.assert_allclose(study.series(), study.noise(), atol=1e-6)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
def test_a_cut_image_is_refused(study, suffix):
    bold = study.add(suffix=suffix)
    bold.write_bytes(bold.read_bytes()[:-5])
    with pytest.raises(FedboldError, match="cannot be read as a whole image"):
        study.extract()


def test_a_changed_byte_is_found_by_the_checksum(study):
    bold = study.add()
    content = bytearray(gzip.compress(gzip.decompress(bold.read_bytes()), compresslevel=0))
    content[-100] ^= 1
    bold.write_bytes(content)
    with pytest.raises(FedboldError, match="cannot be read as a whole image"):
        study.extract()


def test_an_unzipped_image_is_read_as_a_zipped_one(study):
    zipped = study.add()
    expected = study.series()
    zipped.unlink()
    study.add(suffix=".nii")
    np.testing.assert_array_equal(study.series(), expected)


@pytest.mark.parametrize(("left", "is_lost"), [(1, True), (15, True), (16, False)])
@pytest.mark.parametrize("cut_by", ["mask", "zeros", "NaN"])
def test_a_region_needs_half_of_its_voxels(study, cut_by, left, is_lost):
    mask, voxels = np.ones((16, 4, 4)), study.slabs(study.noise())
    mask[:2].reshape(-1)[left:] = 0
    if cut_by != "mask":
        voxels[mask == 0], mask = -1000 if cut_by == "zeros" else np.nan, None
    study.add(voxels, mask=mask)
    assert np.isnan(study.series()).all(axis=0).tolist() == [is_lost] + [False] * 7


def test_a_region_that_is_mostly_out_of_view_is_lost(study):
    labels = np.pad(study.slabs(np.arange(1, 9)), ((0, 3), (0, 0), (0, 0)), "edge")
    study.save(study.atlas, labels)
    study.add()
    assert np.isnan(study.series()).all(axis=0).tolist() == [False] * 7 + [True]


def test_memory_does_not_grow_with_the_image(study):
    study.save(study.atlas, np.indices((24, 24, 24))[0] // 3 + 1)
    peaks = []
    for volumes in (50, 500):
        voxels = np.random.default_rng(0).random((24, 24, 24, volumes), np.float32)
        study.save(study.images / "s1.nii", voxels)
        tracemalloc.start()
        study.extract(study.root / str(volumes))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < voxels.nbytes / 20


def brain(left, right, vertices=40):
    surface = cifti2.BrainModelAxis.from_surface
    thalamus = cifti2.BrainModelAxis.from_mask(np.ones((2, 2, 2)), "thalamus_left", np.eye(4))
    parts = surface(left, vertices, "cortex_left"), surface(right, vertices, "cortex_right")
    return parts[0] + parts[1] + thalamus


def save_cifti(path, values, rows, columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.Cifti2Image(values, (rows, columns)).to_filename(path)


@pytest.fixture
def dense(study, monkeypatch):
    """The atlas has the medial wall, in each side's first five vertices, and the run does not."""
    monkeypatch.setattr("fedbold_common.data.extraction.surfaces._BLOCK_VALUES", 1000)
    names = ["???", "L_front", "L_back", "R_front", "R_back", "Thalamus", "Medial_Wall", "Unused"]
    table = {key: (name, (0, 0, 0, 0)) for key, name in enumerate(names)}
    keys = np.repeat([0, 1, 2, 6, 3, 4, 5], [5, 15, 20, 5, 15, 20, 8]).astype(np.float32)
    study.atlas = study.root / "tpl-fsLR_atlas-five_dseg.dlabel.nii"
    save_cifti(study.atlas, keys[None], cifti2.LabelAxis(["map"], [table]), brain(*[range(40)] * 2))
    values = np.random.default_rng(0).normal(1000, 5, (150, 78)).astype(np.float32)
    values[:, :3], values[:, 50:65] = 0, np.nan
    study.add()
    path = study.images / "sub-01/func/sub-01_task-rest_space-fsLR_den-91k_bold.dtseries.nii"
    save_cifti(path, values, cifti2.SeriesAxis(0, 0.8, 150), brain(*[range(5, 40)] * 2))
    return path, values


def test_dense_cifti_is_read_with_a_dlabel_atlas(study, dense):
    spans = [(3, 15), (15, 35), (35, 50), (50, 70), (70, 78)]
    expected = np.array([dense[1][:, a:b].mean(axis=1, dtype=float) for a, b in spans]).T
    np.testing.assert_allclose(study.series(**RAW), expected, rtol=1e-8)
    (run,) = study.extract()
    cohort = read_cohort(study.out)
    assert run.file.name == "sub-01_task-rest_space-fsLR_den-91k_seg-five_timeseries.tsv"
    assert (run.denoising, run.empty_regions, cohort.repetition_time) == ("simple", 1, 0.8)
    assert cohort.atlas.regions == ("L_front", "L_back", "R_front", "R_back", "Thalamus")


def test_cifti_of_another_density_or_with_a_volume_atlas_is_refused(study, dense):
    path, values = dense
    save_cifti(path, values, cifti2.SeriesAxis(0, 0.8, 150), brain(*[range(5, 40)] * 2, 60))
    with pytest.raises(FedboldError, match="have 60 vertices, and the atlas's have 40"):
        study.extract()
    with pytest.raises(FedboldError, match="only dense CIFTI series"):
        study.extract(atlas_image=study.root / "atlas-toy_dseg.nii.gz", pattern="*.dtseries.nii")
