"""Scans in one atlas, read for a model in another."""

import gzip
import json

import nibabel
import numpy as np
import pytest

from fedbold_common.data import atlases
from fedbold_common.data.arrays import cohort_from_arrays
from fedbold_common.data.atlases.geometry import PIECES, pack_image
from fedbold_common.data.atlases.known import KNOWN
from fedbold_common.data.cohort import Atlas, standardise
from fedbold_common.data.extraction import extract
from fedbold_common.data.formats.label_images import atlas_name
from fedbold_common.data.options import ExtractOptions, ScanOptions
from fedbold_common.data.scans import read_cohort
from fedbold_common.errors import FedboldError
from fedbold_common.models.card import Card
from fedbold_common.models.model_file import Model
from fedbold_scenarios.atlas_table import piece_table

AAL, CC200, SCHAEFER = map(atlases.known_atlas, ("aal", "cc200", "schaefer100"))
GRID = np.array([[12, 0, 0, -72], [0, 12, 0, -108], [0, 0, 12, -60], [0, 0, 0, 1.0]])


def field(points):
    """One brain's activity, smooth in space, as it is at these MNI coordinates."""
    random = np.random.default_rng(0)
    waves, phases = random.normal(size=(3, 60)) / 45, random.uniform(0, 7, 60)
    return (random.normal(size=(50, 60)) @ np.cos(points @ waves + phases).T).round(4)


def seen_by(atlas):
    return field(atlases.region_centroids(atlas))


def likeness(cohort):
    """The median correlation of the covered regions with the activity where they lie."""
    run = cohort.subjects[0].runs[0]
    covered = run.any(axis=0)
    truth = standardise(field(atlases.region_centroids(cohort.atlas)[covered]))
    return np.median((run[:, covered] * truth).mean(axis=0))


def blocks(path, side=2, scale=1, affine=GRID):
    """Save an atlas of cubes that fill the head. Returns their centres."""
    voxels = np.indices((12, 16, 12))
    labels = 1 + np.ravel_multi_index(voxels // side, (12 // side, 16 // side, 12 // side))
    path.parent.mkdir(exist_ok=True)
    nibabel.Nifti1Image((scale * labels).astype(np.int16), affine).to_filename(path)
    centres = [voxels[:, labels == label].mean(axis=1) for label in np.unique(labels)]
    return nibabel.affines.apply_affine(GRID, centres)


@pytest.mark.parametrize("source", KNOWN, ids=lambda known: known.name)
def test_every_known_atlas_maps_onto_every_other(tmp_path, scans, source):
    scans.save(tmp_path / f"s1_atlas-{source.name}.tsv", seen_by(source.atlas()))
    for target in KNOWN:
        cohort = read_cohort(tmp_path, atlas=target.atlas())
        assert cohort.atlas == target.atlas() and likeness(cohort) > 0.95
        assert (cohort.mapping is None) == (source is target)


def test_names_lie_on_their_side():
    for atlas in (known.atlas() for known in KNOWN):
        for name, (x, _, _) in zip(atlas.regions, atlases.region_centroids(atlas), strict=True):
            assert not (name.startswith("LH_") or name.endswith("_L")) or x < 1
            assert not (name.startswith("RH_") or name.endswith("_R")) or x > -1
    assert atlases.region_networks(SCHAEFER)[::99] == ["Visual", "Default"]


def test_the_table_is_what_the_command_computes(shared):
    computed = piece_table(shared / "atlases")
    assert gzip.decompress(computed) == gzip.decompress(PIECES.read_bytes())


def test_a_subject_is_mapped_alone_and_lost_regions_cover_nothing(tmp_path, scans):
    series = seen_by(CC200)
    scans.save(tmp_path / "s1_cc200.tsv", series)
    alone = read_cohort(tmp_path, atlas=AAL)
    scans.save(
        tmp_path / "s2_cc200.tsv", series[::-1] * (atlases.region_centroids(CC200)[:, 2] < 45)
    )
    both = read_cohort(tmp_path, atlas=AAL)
    np.testing.assert_array_equal(both.subjects[0].runs, alone.subjects[0].runs)
    assert not both.subjects[1].runs[0][:, AAL.regions.index("Paracentral_Lobule_L")].any()
    assert both.subjects[0].lost_regions == 0 < both.subjects[1].lost_regions
    assert "covering 108 of its 116 regions (93%)" in both.warnings[0]
    in_memory = atlases.map_cohort(cohort_from_arrays([series], atlas="cc200"), AAL)
    np.testing.assert_allclose(in_memory.subjects[0].runs, alone.subjects[0].runs, atol=1e-5)
    assert in_memory.mapping == alone.mapping


OLD_NAMES = [name.replace("pCunPCC", "PCC").replace("OperIns", "Oper") for name in SCHAEFER.regions]


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("Schaefer20187Networks100Parcels", range(100)),
        ("Schaefer2018p100n7", None),
        ("schaefer100", [f"7Networks_{name}" for name in SCHAEFER.regions]),
        ("mine", OLD_NAMES),
        ("4S156Parcels", [*SCHAEFER.regions, *(f"LH-Nucleus{n}" for n in range(56))]),
    ],
)
def test_schaefer_as_tools_name_it(tmp_path, scans, name, header):
    series = seen_by(SCHAEFER)
    spare = scans.make(points=50, regions=len(header) - 100 if header else 0)
    scans.save(tmp_path / f"sub-1_seg-{name}_timeseries.tsv", np.hstack([series, spare]), header)
    assert likeness(read_cohort(tmp_path, atlas=AAL)) > 0.95
    scans.expect(read_cohort(tmp_path, atlas=SCHAEFER), series)
    assert read_cohort(tmp_path).atlas.size == 100 + spare.shape[1]


@pytest.mark.parametrize(
    ("name", "header", "remedy"),
    [
        ("schaefer100", range(100), "7- and 17-network.*--atlas schaefer100x7"),
        ("Schaefer201817Networks100Parcels", range(100), "7-network order only.*--atlas-image"),
        ("Schaefer117", [f"LH_VisCent_{n}_a" for n in range(100)], "7-network order only"),
        ("mine", sorted(OLD_NAMES), "--atlas-image"),
        ("mine", SCHAEFER.regions[:99], "--atlas-image"),
        ("cc200", [f"Mean_{n}" for n in range(1, 191)], "ADHD-200.*--atlas-image"),
        ("cc200", range(199), "--atlas-image"),
        ("ho", range(48), "--atlas-image"),
    ],
)
def test_an_atlas_in_doubt_is_refused(tmp_path, scans, name, header, remedy):
    path = tmp_path / f"sub-1_seg-{name}_timeseries.tsv"
    scans.save(path, scans.make(regions=len(header)), header)
    for target in (AAL, SCHAEFER):
        with pytest.raises(FedboldError, match=remedy):
            read_cohort(path, ScanOptions(fill_absent=True), target)


def test_the_operator_can_settle_the_order(tmp_path, scans):
    scans.save(tmp_path / "sub-1_seg-schaefer100_timeseries.tsv", seen_by(SCHAEFER), range(100))
    assert likeness(read_cohort(tmp_path, ScanOptions(atlas="schaefer100x7"), AAL)) > 0.95
    assert any("17-network" in warning for warning in read_cohort(tmp_path).warnings)
    with pytest.raises(FedboldError, match="schaefer100x7"):
        cohort_from_arrays([seen_by(SCHAEFER)], atlas="schaefer100")


@pytest.mark.parametrize(
    "stored",
    [
        Atlas(size=200, name="cc200", regions=CC200.regions),
        Atlas(size=200, name="CC200"),
        Atlas(size=111, name="ho", regions=tuple(row["code"] for row in KNOWN[1].rows)),
        Atlas(size=100, name="mine", regions=tuple(OLD_NAMES)),
        atlases.known_atlas("aal90"),
    ],
    ids=atlases.describe,
)
def test_cards_with_no_geometry_of_their_own_map_too(tmp_path, scans, stored):
    scans.save(tmp_path / "s1_atlas-schaefer400x7.tsv", seen_by(KNOWN[5].atlas()))
    cohort = read_cohort(tmp_path, atlas=stored)
    assert cohort.atlas == stored and likeness(cohort) > 0.95
    assert list(json.loads(stored.model_dump_json())) == ["size", "name", "regions"]


def test_a_model_carries_its_image_to_other_sites(tmp_path, scans, command):
    scans.save(tmp_path / "source/s1.tsv", field(blocks(tmp_path / "coarse.nii.gz", side=4)))
    own = read_cohort(
        tmp_path / "source", ScanOptions(atlas_image=tmp_path / "coarse.nii.gz")
    ).atlas
    path = tmp_path / "m.safetensors"
    Model(Card(kind="source", encoder="connectome", atlas=own, cohort_size=9), {}).save(path)
    carried = Model.load(path).card.atlas

    scans.save(tmp_path / "known/s1_cc200.tsv", seen_by(CC200))
    assert likeness(read_cohort(tmp_path / "known", atlas=carried)) > 0.8
    fine = tmp_path / "fine.nii"
    scans.save(tmp_path / "other/s1.tsv", field(blocks(fine, scale=3)))
    assert likeness(read_cohort(tmp_path / "other", ScanOptions(atlas_image=fine), AAL)) > 0.95
    line = ["check", tmp_path / "other", "--model", path, "--json"]
    assert "--atlas-image" in command("site-client", *line, fails=True).stderr
    found = json.loads(command("site-client", *line, "--atlas-image", fine).stdout)
    assert (found["atlas_mapping"]["source_regions"], found["atlas_mapping"]["share"]) == (288, 1)


def test_an_image_must_fit_the_scans_and_the_brain(tmp_path, scans):
    options = ScanOptions(atlas_image=tmp_path / "atlas.nii")
    series = field(blocks(options.atlas_image, side=4, scale=2))
    codes = [f"Mean_{2 * n + 2}" for n in range(36)]
    path = scans.save(tmp_path / "scans/s1.1D", series[:, 1:], codes[1:])
    with pytest.raises(FedboldError, match=r"lacks 1 of.*--fill-absent"):
        read_cohort(path, options)
    with pytest.raises(FedboldError, match=r"35 regions.*not the 36"):
        read_cohort(scans.save(path, series[:, 1:]), options)
    blocks(tmp_path / "native.nii", side=4, affine=np.eye(4))
    with pytest.raises(FedboldError, match=r"cover only \d of the 116.*MNI space"):
        read_cohort(scans.save(path, series), ScanOptions(atlas_image=tmp_path / "native.nii"), AAL)


def test_a_known_atlas_in_another_order_is_not_blurred(shared, tmp_path, scans):
    image = nibabel.load(shared / "atlases/schaefer100x7MNI.nii.gz")
    order = np.random.default_rng(0).permutation(100)
    labels = np.r_[0, np.argsort(order) + 1][image.get_fdata().astype(int)].astype(np.int16)
    nibabel.Nifti1Image(labels, image.affine).to_filename(tmp_path / "seventeen.nii.gz")
    series = seen_by(SCHAEFER)
    path = scans.save(tmp_path / "s1_schaefer100x7.tsv", series[:, order])
    cohort = read_cohort(path, ScanOptions(atlas_image=tmp_path / "seventeen.nii.gz"))
    assert cohort.atlas == SCHAEFER
    scans.expect(cohort, series)


def test_extract_passes_its_atlas_along(tmp_path):
    blocks(tmp_path / "cubes.nii.gz")
    points = nibabel.affines.apply_affine(GRID, np.indices((12, 16, 12)).reshape(3, -1).T)
    (tmp_path / "in/s1").mkdir(parents=True)
    bold = nibabel.Nifti1Image(field(points).T.reshape(12, 16, 12, -1), GRID)
    bold.to_filename(tmp_path / "in/s1/s1_bold.nii")
    extract(tmp_path / "in", tmp_path / "out", ExtractOptions(tmp_path / "cubes.nii.gz"))
    for folder in ("out", "out/s1"):
        cohort = read_cohort(tmp_path / folder, atlas=AAL)
        assert (cohort.mapping.source, cohort.mapping.covered) == ("cubes", 116)
        assert likeness(cohort) > 0.95 and not any("Passed" in each for each in cohort.warnings)


@pytest.mark.parametrize(
    "damage",
    [{"voxels": "no base64"}, {"shape": (9999, 9999, 9999)}, {"affine": (0.0,) * 16}, {}],
)
def test_a_crafted_image_is_refused(tmp_path, scans, damage):
    image = pack_image(np.arange(8).reshape(2, 2, 2), np.eye(4)).model_copy(update=damage)
    scans.pcp(tmp_path, "s1", scans.make())
    with pytest.raises(FedboldError, match="label image is damaged"):
        read_cohort(tmp_path, atlas=Atlas(size=7 if damage else 3, image=image))


def test_a_model_with_no_geometry_still_takes_its_own_atlas(tmp_path, scans):
    series, path = seen_by(SCHAEFER), tmp_path / "named/s1_atlas-schaefer100.tsv"
    scans.save(path, series, SCHAEFER.regions)
    scans.expect(read_cohort(path, atlas=Atlas(size=100, name="schaefer100")), series)
    series = field(blocks(tmp_path / "cubes.nii", side=4))
    options = ScanOptions(atlas_image=tmp_path / "cubes.nii")
    path = scans.save(tmp_path / "s2.tsv", series)
    scans.expect(read_cohort(path, options, Atlas(size=36, name="cubes")), series)


def test_names_outrank_order_within_one_image(tmp_path, scans):
    options = ScanOptions(atlas_image=tmp_path / "cubes.nii")
    series = field(blocks(options.atlas_image, side=4))
    names = [f"{'LR'[n % 2]}_area{n}" for n in range(36)]
    own = read_cohort(scans.save(tmp_path / "s1.tsv", series, names), options).atlas
    path = scans.save(tmp_path / "s1.tsv", series[:, ::-1], names[::-1])
    scans.expect(read_cohort(path, options, own), series)


@pytest.mark.parametrize("prefix", ["", "sub-01_", "sub-NYU50952_ses-2_"])
def test_an_atlas_is_never_named_after_a_subject(prefix, tmp_path):
    assert atlas_name(tmp_path / f"{prefix}parcels.nii.gz", {1: "1", 2: "2"}, None) == "parcels"
