"""Layouts that tools and people really write, each of which was once misread or refused."""

import json

import nibabel
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from fedbold_client.adapting import adapt_site, predict_site
from fedbold_common.data.arrays import cohort_from_arrays
from fedbold_common.data.atlases.known import known_atlas
from fedbold_common.data.labels import label_cohort, read_columns, read_id_list, read_labels
from fedbold_common.data.options import LabelOptions, ScanOptions
from fedbold_common.data.scans import read_cohort
from fedbold_common.errors import FedboldError
from fedbold_common.evaluation.covariates import Covariate
from fedbold_common.learning.adaptation.confounds import Column
from fedbold_common.learning.training import TrainingOptions, train

AAL = known_atlas("aal")
IN_AAL = ScanOptions(atlas="aal")


@pytest.fixture
def folder(tmp_path, scans):
    def fill(*names):
        for seed, name in enumerate(names):
            scans.save(tmp_path / "scans" / name, scans.make(seed, points=24))
        return tmp_path / "scans"

    return fill


@pytest.fixture
def table(tmp_path):
    def write(*lines):
        (tmp_path / "table.txt").write_text("\n".join(lines))
        return tmp_path / "table.txt"

    return write


def with_global_signal(series):
    return series + 10 * np.random.default_rng(9).normal(size=(len(series), 1))


@pytest.mark.parametrize("spoil", [np.array, with_global_signal])
@pytest.mark.parametrize(("atlas", "regions"), [("ho", 112), ("ho", 110), ("cc200", 190)])
def test_rows_that_nearly_fit_the_atlas_are_asked_about(tmp_path, scans, atlas, regions, spoil):
    series = spoil(scans.make(points=64, regions=regions))
    scans.save(tmp_path / f"P1_{atlas}.csv", series.T)
    with pytest.raises(FedboldError, match="--rows regions"):
        read_cohort(tmp_path)
    scans.expect(read_cohort(tmp_path, ScanOptions(rows="regions")), series)


@pytest.mark.parametrize(("atlas", "regions"), [("aal", 116), ("aal", 90), ("mine30", 30)])
def test_rows_that_fit_the_atlas_outrank_the_signal(tmp_path, scans, atlas, regions):
    series = with_global_signal(scans.make(points=60, regions=regions))
    scans.save(tmp_path / f"P1_atlas-{atlas}.csv", series.T)
    scans.expect(read_cohort(tmp_path), series)


def test_a_scan_as_long_as_its_atlas_that_lacks_a_region_is_not_turned(tmp_path, scans):
    scans.save(tmp_path / "P1_aal.csv", scans.make(points=116, regions=115))
    with pytest.raises(FedboldError, match="--rows time"):
        read_cohort(tmp_path)


@pytest.mark.parametrize(
    ("name", "first"),
    [("Subject{:03}", 1), ("dr_stage1_subject{:05}", 0), ("a2024_sub{:02}_ica", 1)],
)
def test_a_running_number_is_no_id(table, name, first):
    ids = [name.format(first + n) for n in range(3)]
    rows = [
        f"sub-001,a,{first}",
        "sub-002,b,n/a",
        f"sub-003,a,{first + 1}",
        f"sub-004,b,{first + 2}",
    ]
    path = table("participant_id,group,place", *rows)
    with pytest.raises(FedboldError, match=r"running number.*--id-column"):
        read_labels(LabelOptions(path, "group", "a"), ids)
    labels = read_labels(LabelOptions(path, "group", "a", id_column="place"), ids)
    assert list(labels.by_subject.values()) == [1, 1, 0]
    spelled = table("participant_id,group,scan", f"sub-002,a,{ids[0]}", f"sub-001,b,{ids[1]}")
    assert read_labels(LabelOptions(spelled, "group", "a"), ids).by_subject == {
        ids[0]: 1,
        ids[1]: 0,
    }
    with pytest.raises(FedboldError, match="running number"):
        read_id_list(table("sub-002"), ids)


def test_fsl_counts_from_zero(table):
    ids = [f"dr_stage1_subject{n:05}" for n in range(3)]
    with pytest.raises(FedboldError, match="counts from 0"):
        read_labels(LabelOptions(table("n,dx", "1,a", "2,b", "3,a"), "dx", "a", id_column="n"), ids)


@pytest.mark.parametrize(
    "layout",
    [
        "{}_REST1_LR.txt {}_REST1_RL.txt",
        "{}_rfMRI_REST1_LR.txt {}_rfMRI_REST2_LR.txt",
        "{}/Results/rfMRI_REST1_LR/ts.txt {}/Results/rfMRI_REST1_RL/ts.txt",
        "{}/functional/BOLD_rsfMRI.txt",
        "site/{}/functional/timeseries.txt",
        "{}/ts_mni152.txt",
        "{}/dr/dr_stage1_subject00000.txt",
        "{}/run_1/clean.txt {}/run_2/clean.txt",
    ],
)
def test_ids_follow_from_the_whole_folder(folder, layout):
    ids, names = ["900101", "900102", "900103"], layout.split()
    cohort = read_cohort(folder(*(name.format(each) for each in ids for name in names)), IN_AAL)
    assert (cohort.ids, {len(each.runs) for each in cohort.subjects}) == (ids, {len(names)})


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("P01_a P01_b P02_a P02_b", "one person"),
        ("P01-LR P01-RL P02-LR", "one person"),
        ("P01a P01b P01c P02a", "one person"),
        ("P1_scan1 P1_scan2 P2_scan1", "one person"),
        ("P1/20200101/clean P1/20210101/clean P2/20200505/clean", "same subject id"),
        ("101_1 101_2 102_1", "one person"),
        ("P01 P01_retest P02", "one person"),
        ("A/alice B/alice C/bob", "same subject id"),
        ("A/P1 B/P1 C/P1 D/P2", "same subject id"),
        ("A/P1 A/P2 B/P1 B/P2 C/P1 C/P2", "same subject id"),
        ("P1/visit1/clean P1/visit2/clean P2/visit1/clean", "same subject id"),
        ("P1/ses-1/clean P1/ses-2/clean P2/ses-1/clean", "several sessions"),
    ],
)
def test_names_that_may_be_one_person_or_two_are_refused(folder, names, cause):
    with pytest.raises(FedboldError, match=cause):
        read_cohort(folder(*(f"{name}.txt" for name in names.split())), IN_AAL)


@pytest.mark.parametrize(
    "names", ["A_001 A_002 B_001 B_002", "2024_P01 2024_P02", "P01_asd P02_td", "a_P01 b_P01 a_P02"]
)
def test_ids_that_share_a_part_stay_apart(folder, names):
    assert len(read_cohort(folder(*(f"{n}.txt" for n in names.split())), IN_AAL)) == len(
        names.split()
    )


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize(
    ("heading", "column"),
    [
        ("Subject", np.repeat([801, 802], 24)),
        ("participant_id", np.tile(["sub-1", "sub-2"], 24)),
        ("who", np.repeat(["ann", "bob"], 24)),
        ("pid", np.repeat([7, 3], 24)),
        ("Run", np.repeat([1, 2], 24)),
        ("time", np.tile(np.arange(24) * 0.8, 2)),
    ],
)
def test_stacked_scans_are_refused(tmp_path, scans, heading, column, is_first):
    frame = pd.DataFrame(scans.make(points=48), columns=scans.names)
    frame.insert(0 if is_first else 116, heading, column)
    frame.to_csv(tmp_path / "all.csv", index=False)
    for read in (lambda: read_cohort(tmp_path), lambda: cohort_from_arrays([frame])):
        with pytest.raises(FedboldError, match=f"column {heading} divides"):
            read()


def test_stacked_scans_are_refused_when_transposed_too(tmp_path, scans):
    frame = pd.DataFrame(scans.make(points=48), columns=scans.names)
    frame.assign(Subject=np.repeat([1, 2], 24)).T.to_csv(tmp_path / "all.csv", header=False)
    with pytest.raises(FedboldError, match="row Subject divides"):
        read_cohort(tmp_path)


@pytest.mark.parametrize("kind", [object, str])
@pytest.mark.parametrize("turn", [np.array, np.transpose])
def test_names_beside_a_matlab_matrix_are_obeyed(tmp_path, scans, kind, turn):
    labels = np.array(scans.names[::-1], kind)
    savemat(tmp_path / "P1.mat", {"series": turn(scans.make()[:, ::-1]), "labels": labels})
    scans.expect(read_cohort(tmp_path, IN_AAL), scans.make())


def test_a_row_of_totals_is_no_region(tmp_path, scans):
    series = scans.make(regions=3)
    frame = pd.DataFrame(series, columns=["pcc", "mpfc", "ins"])
    frame.assign(Total=series.sum(axis=1)).T.to_csv(tmp_path / "P7.csv")
    scans.expect(read_cohort(tmp_path), series)


def test_a_column_that_names_one_run_is_no_region(tmp_path, scans):
    series = scans.make(regions=3)
    frame = pd.DataFrame(series, columns=["a", "b", "c"]).assign(subject_id=7, run=1)
    frame.to_csv(tmp_path / "P7.csv", index=False)
    scans.expect(read_cohort(tmp_path), series)


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame.sort_index(axis=1),
        lambda frame: frame.sort_index(axis=1).T,
        lambda frame: (
            frame.iloc[:, ::-1].reset_index(names="Unnamed: 0").assign(csf=frame.iloc[:, 0])
        ),
        lambda frame: frame.set_axis(range(116), axis=1),
        lambda frame: frame.set_axis([f"V{n + 1}" for n in range(116)], axis=1).sort_index(axis=1),
        lambda frame: frame.set_axis(pd.to_timedelta(frame.index, "s")).astype("Float64"),
    ],
)
def test_frames_give_what_files_give(scans, change):
    frame = change(pd.DataFrame(scans.make(), columns=scans.names))
    scans.expect(cohort_from_arrays([frame], atlas=AAL), scans.make())


def test_frames_in_an_unknown_atlas_follow_the_first(scans):
    frame = pd.DataFrame(scans.make(regions=3), columns=["pcc", "mpfc", "ins"])
    cohort = cohort_from_arrays([frame, frame.sort_index(axis=1)])
    assert cohort.atlas.regions == ("pcc", "mpfc", "ins")
    np.testing.assert_array_equal(*(each.runs for each in cohort.subjects))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("participant_id,session_id", "sub-{},ses-0{}"),
        ("subject,Visit", "{},V{}"),
        ("bids_name,age", "sub-{}_ses-{}_task-rest_bold,30"),
    ],
)
def test_a_row_is_chosen_by_id_and_session(folder, table, header, row):
    data = folder(*(f"sub-{n}_ses-{visit}_aal.txt" for n in (31, 32, 33) for visit in (1, 2)))
    rows = [
        (31, 1, "a,0.1"),
        (31, 2, "a,0.2"),
        (32, 1, "b,0.3"),
        (32, 2, "a,0.4"),
        (33, 2, "b,0.5"),
    ]
    path = table(f"{header},dx,fd", *(f"{row.format(n, visit)},{rest}" for n, visit, rest in rows))
    for session, labels, motion in (("1", [1, 0], [0.1, 0.3]), ("2", [1, 1, 0], [0.2, 0.4, 0.5])):
        options = ScanOptions(session=session, motion_table=path, motion_column="fd")
        labelled = label_cohort(read_cohort(data, options), LabelOptions(path, "dx", "a"))
        assert labelled.labels.tolist() == labels
        assert [each.mean_fd for each in labelled.cohort.subjects] == motion
    with pytest.raises(FedboldError, match="rows conflict"):
        label_cohort(read_cohort(data, ScanOptions(session="all")), LabelOptions(path, "dx", "a"))


def test_the_id_column_holds_for_the_motion_table(folder, table, command):
    data = folder(*(f"sub-00{n}_aal.txt" for n in (1, 2, 3)))
    path = table("record_id,mri_no,fd", "1,3,0.1", "2,1,0.6", "3,2,0.6")
    motion = ["--motion-table", path, "--motion-column", "fd", "--max-fd", 0.3]
    found = json.loads(
        command("site-client", "check", data, "--json", "--id-column", "mri_no", *motion).stdout
    )
    assert [each["subject"] for each in found["exclusions"]] == ["sub-001", "sub-002"]
    assert "by the column fd" in found["exclusions"][0]["reason"]


def test_a_table_without_the_id_column_needs_ids_beyond_doubt(table):
    assert read_columns(table("id,age", "sub-1,30"), ["age"], ["sub-1"], "mri_no")["age"]
    with pytest.raises(FedboldError, match="no column mri_no"):
        read_columns(table("record_id,age", "1,30"), ["age"], ["sub-1"], "mri_no")


@pytest.mark.parametrize("ending", ["confounds.csv", "desc-confounds_timeseries.tsv", "qc.txt"])
def test_a_pattern_that_spells_a_name_is_obeyed(folder, ending):
    data = folder(
        *(f"77{n}/run_1/77{n}_task-Rest_{end}" for n in (1, 2) for end in (ending, "motion.txt"))
    )
    assert read_cohort(data, ScanOptions(pattern=f"*_{ending}")).ids == ["771", "772"]
    assert read_cohort(next(data.rglob(f"771_*{ending}"))).ids == ["771"]
    with pytest.raises(FedboldError, match="spell its ending"):
        read_cohort(data, ScanOptions(pattern="77*"))


@pytest.mark.parametrize("code", ["999", "999.0", "9999", "-1", "-9", "-99", "777", "888", "998"])
def test_a_code_for_a_missing_value_is_no_measure(code):
    ages = {"a": "24", "b": "47", "c": "30.5", "d": "59"}
    coded, blank = ({"age": ages | {"e": cell}} for cell in (code, ""))
    column = Column.fit("age", "abcde", coded)
    assert column == Column.fit("age", "abcde", blank)
    assert np.isnan(column.values("e", coded)).all()


@pytest.mark.parametrize(
    "cells", ["85 99 120 88", "-1 0.4 -0.3 1.2", "640 999 1200", "60 77 71 66"]
)
def test_a_measure_that_looks_like_a_code_stays(cells):
    assert Covariate.from_cells("x", cells.split()).known.all()


def test_codes_in_motion_and_in_series(tmp_path, scans, table):
    series = scans.make()
    series[7] = -999
    scans.save(tmp_path / "scans/P1_aal.csv", series)
    options = ScanOptions(motion_table=table("id,fd", "P1,999"), motion_column="fd")
    cohort = read_cohort(tmp_path / "scans", options)
    scans.expect(cohort, np.delete(series, 7, axis=0))
    assert cohort.subjects[0].mean_fd is None


@pytest.mark.parametrize(
    "lines",
    [
        ['"id" "group" "age"', '"2" "sub-1" "a" 30', '"1" "sub-2" "b" NA'],
        ["id,group", "2,sub-1,a", "1,sub-2,b"],
        ["group\tage", "sub-1\ta\t30", "sub-2\tb\t31"],
        ["group age", "sub-1 a 30", "sub-2 b 31"],
        ["id,group", "sub-1,a,", "sub-2,b,"],
    ],
)
def test_a_header_one_cell_short_means_row_names(table, lines):
    labels = read_labels(LabelOptions(table(*lines), "group", "a"), ["sub-1", "sub-2"])
    assert labels.by_subject == {"sub-1": 1, "sub-2": 0}


@pytest.mark.parametrize("heading", ["id", "code"])
def test_a_decimal_comma_in_every_row_shifts_no_label(table, heading):
    path = table(f"{heading},dx,sex,age", "P1,1,2,30,5", "P2,2,1,31,5")
    with pytest.raises(FedboldError):
        read_labels(LabelOptions(path, "dx", "1"), ["P1", "P2"])


@pytest.mark.parametrize(
    "name", ["a_sub001_timecourses_ica_s1_.nii", "a_sub01_timecourses_ica_s1_.img", "P1.nii.gz"]
)
def test_an_image_of_two_dimensions_is_a_table(tmp_path, scans, name):
    series = scans.make(points=60, regions=53)
    images = {name: series, "a_mean_timecourses_ica_s1_.nii": series + 1}
    for file, values in (
        images | {"a_sub001_component_ica_s1_.nii": np.ones((3, 3, 3, 53))}
    ).items():
        nibabel.save(nibabel.Nifti1Image(values, np.eye(4)), tmp_path / file)
    scans.expect(read_cohort(tmp_path), series)


HASH = "_hash-0a1b+2c3d"
REGRESSORS = "# C-PAC\n# Nuisance regressors:\n# RotY\tGlobalSignalMean0\n1\t2\n"
JENKINSON = {"framewise-displacement-jenkinson.1D": "0.125\n" * 40}
SIDECARS = {
    "C-PAC 1.8.5": JENKINSON
    | {"framewise-displacement-power.1D": "0.25\n" * 40, "reg-36P_regressors.1D": REGRESSORS},
    "C-PAC 1.8.7": {
        "motion.tsv": "Framewise displacement Jenkinson\tFramewise displacement power\n"
        + "0.125\t0.25\n" * 40,
        "desc-summary_motion.tsv": "Parameters\tValues\nMeanFD_Power\t0.25\n",
        "reg-36P_desc-confounds_timeseries.1D": REGRESSORS,
        "reg-other_desc-confounds_timeseries.1D": "# RotY\n1\n",
    },
    "XCP-D": {
        "motion.tsv": f"rmsd{HASH}\tframewise_displacement{HASH}\n" + "0.125\t0.25\n" * 40,
        "design.tsv": f"global_signal{HASH}\n1\n",
    },
}


def with_sidecars(tmp_path, scans, sidecars, subject="sub-1"):
    header = [name + HASH for name in scans.names]
    scans.save(tmp_path / f"{subject}_task-rest_reg-36P_timeseries.tsv", scans.make(), header)
    for ending, text in sidecars.items():
        (tmp_path / f"{subject}_task-rest_{ending}").write_text(text)
    return read_cohort(tmp_path)


@pytest.mark.parametrize("tool", SIDECARS)
def test_sidecars_give_powers_displacement_and_the_denoising(tmp_path, scans, tool):
    cohort = with_sidecars(tmp_path, scans, SIDECARS[tool])
    assert (cohort.subjects[0].mean_fd, cohort.atlas) == (0.25, AAL)
    assert cohort.preprocessing == "global signal regression"


@pytest.mark.parametrize("ending", ["", HASH])
def test_xcp_d_censors_by_its_denoising_column(tmp_path, scans, ending):
    header = "\t".join(name + ending for name in ("framewise_displacement", "denoising", "exact_9"))
    flags = header + "\n1\t1\t1" * 2 + "\n0\t1\t1" * 3 + "\n0\t0\t1" * 35
    scans.expect(with_sidecars(tmp_path, scans, {"outliers.tsv": flags}), scans.make()[5:])


def test_two_measures_of_motion_are_never_mixed(tmp_path, scans, table):
    with_sidecars(tmp_path / "scans", scans, JENKINSON, "sub-2")
    cohort = with_sidecars(tmp_path / "scans", scans, SIDECARS["C-PAC 1.8.5"])
    assert [each.mean_fd for each in cohort.subjects] == [0.25, None]
    options = ScanOptions(motion_table=table("id,rms", "sub-2,0.125"), motion_column="rms")
    assert [each.mean_fd for each in read_cohort(tmp_path / "scans", options).subjects] == [
        None,
        0.125,
    ]


def test_predict_takes_motion_only_as_adapt_did(tmp_path, site_folders, table):
    labels = LabelOptions(site_folders / "phenotypes.csv", "DX_GROUP", "1")
    source = label_cohort(read_cohort(site_folders / "A"), labels)
    train(source, TrainingOptions(private=False)).save(model := tmp_path / "m.safetensors")
    data, home, run = site_folders / "B", tmp_path / "home", tmp_path / "run"
    rows = (
        f"{each},{0.1 + n / 50},{0.05 + n / 100}" for n, each in enumerate(read_cohort(data).ids)
    )
    path = table("id,power,rms", *rows)
    power, rms = (ScanOptions(motion_table=path, motion_column=each) for each in ("power", "rms"))
    adapt_site(home, data, str(model), run, scans=power)
    assert predict_site(home, data, run, tmp_path / "same", scans=power).table.mean_fd[0] == 0.1
    with pytest.raises(FedboldError, match="from the column power"):
        predict_site(home, data, run, tmp_path / "other", scans=rms)
