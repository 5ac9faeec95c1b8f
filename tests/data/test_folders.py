"""From a folder to subjects: names, choices, runs, exclusions and findings."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from fedbold_common.data.folders.names import parse_name
from fedbold_common.data.options import ScanOptions
from fedbold_common.data.quality.duplicates import duplicates, require_distinct
from fedbold_common.data.quality.outliers import outliers
from fedbold_common.data.scans import read_cohort
from fedbold_common.errors import FedboldError


@pytest.mark.parametrize(
    ("name", "subject", "atlas"),
    [
        ("UM_1_0050272_rois_aal.1D", "UM_1_0050272", "aal"),
        (
            "sub-0050952_task-rest_seg-4S156Parcels_stat-mean_timeseries.tsv",
            "sub-0050952",
            "4S156Parcels",
        ),
        ("sub-UM_1_0050272_task-rest_timeseries.tsv", "sub-UM_1_0050272", None),
        ("sub-01_T1w.json", "sub-01", None),
        ("sfnwmrda0010001_session_1_rest_2_cc200_TCs.1D", "0010001", "cc200"),
        ("ROISignals_S1-1-0001.mat", "S1-1-0001", None),
        ("0050952_run2_AAL_timeseries.csv", "0050952", "AAL"),
        ("P17/func/timeseries.npy", "P17", None),
        ("=1+1 <b>.csv", "=1+1 <b>", None),
    ],
)
def test_names(name, subject, atlas):
    file = parse_name(Path(name))
    assert (file.subject, file.atlas) == (subject, atlas)


def bids(scans, folder, name, seed, **sidecar):
    subject = name.partition("_")[0]
    path = folder / subject / "func" / f"{name}_timeseries.tsv"
    scans.save(path, scans.make(seed), scans.names)
    path.with_suffix(".json").write_text(json.dumps(sidecar))
    return path


def test_other_files_in_the_folder(tmp_path, scans):
    for number in (10, 9):
        scans.pcp(tmp_path / f"site{number % 2}", f"s{number}", scans.make(number))
    scans.save(tmp_path / "s9_corr.csv", np.corrcoef(scans.make().T))
    (tmp_path / "run").mkdir()
    for name, text in {
        "phenotypes.csv": "a,b\n1,2",
        "clinic 2024.csv": "Subject ID,age,dx\n1,9,1\n2,8,2\n3,7,1",
        "labels.csv": "who,dx\ns9,1",
        "groups.csv": "id,dx\n1,1\n2,2\n3,1",
        "notes.txt": "Scanned in May.",
        "README": "",
        "._s9_rois_aal.1D": "\0",
        "run/summary.json": "{}",
        "run/predictions.csv": "",
        "run/features.npy": "",
    }.items():
        (tmp_path / name).write_text(text)
    cohort = read_cohort(tmp_path)
    assert cohort.ids == ["s9", "s10"]
    assert "Passed over 6 files" in cohort.warnings[-1]
    assert "s9_corr.csv (a connectivity matrix)" in cohort.warnings[-1]


@pytest.mark.parametrize(
    ("flag", "entity"), [("task", "task"), ("session", "ses"), ("variant", "desc")]
)
def test_the_operator_chooses(tmp_path, scans, flag, entity):
    for seed, name in enumerate([f"sub-1_{entity}-a", f"sub-1_{entity}-b", f"sub-2_{entity}-a"]):
        bids(scans, tmp_path, name, seed)
    with pytest.raises(FedboldError, match=f"several {flag}s.*--{flag}"):
        read_cohort(tmp_path)
    with pytest.raises(FedboldError, match=f"no scan has {flag} c"):
        read_cohort(tmp_path, ScanOptions(**{flag: "c"}))
    cohort = read_cohort(tmp_path, ScanOptions(**{flag: "B"}))
    scans.expect(cohort, scans.make(1))
    assert [(e.subject, e.reason) for e in cohort.exclusions] == [
        ("sub-2", f"no scan with {flag} B")
    ]


def test_sessions_pool_as_runs(tmp_path, scans):
    for session in (1, 2):
        bids(scans, tmp_path, f"sub-1_ses-{session}", session)
    scans.expect(read_cohort(tmp_path, ScanOptions(session="all")), scans.make(1), scans.make(2))


def test_xcp_d(tmp_path, scans):
    folder, tail = tmp_path / "sub-1/func", "space-fsLR_seg-Gordon_den-91k_stat"
    runs, header = [scans.make(n, regions=4) for n in (1, 2)], ["L_a", "L_b", "R_a", "R_b"]
    for run, series in {"run-1_": runs[0], "run-2_": runs[1], "": np.vstack(runs)}.items():
        start = f"sub-1_task-rest_{run}"
        scans.save(folder / f"{start}{tail}-mean_timeseries.tsv", series, header)
        for other in (f"{tail}-coverage_bold", f"{tail}-pearsoncorrelation_relmat", "design"):
            (folder / f"{start}{other}.tsv").write_text("Node\tvalue\n")
        motion = "framewise_displacement\n"
        (folder / f"{start}motion.tsv").write_text(
            motion + "n/a\n0.1\n" + ("0.5\n" if "2" in run else "")
        )
        (folder / f"{start}outliers.tsv").write_text(motion + "1\n" + "0\n" * (len(series) - 1))
    (tmp_path / "sub-2_task-rest_motion.tsv").write_text("")
    cohort = read_cohort(tmp_path)
    scans.expect(cohort, runs[0][1:], runs[1][1:])
    assert cohort.subjects[0].mean_fd == pytest.approx(0.2)
    assert cohort.subjects[0].censored_points == 2
    assert [each.subject for each in cohort.exclusions] == ["sub-2"]


def test_dparsf_writes_each_scan_twice(tmp_path, scans):
    savemat(tmp_path / "ROISignals_Sub_001.mat", {"ROISignals": scans.make()})
    scans.save(tmp_path / "ROISignals_Sub_001.txt", scans.make())
    scans.save(tmp_path / "ROICorrelation_Sub_001.txt", np.eye(116))
    scans.expect(read_cohort(tmp_path, ScanOptions(atlas="aal")), scans.make())


@pytest.mark.parametrize("other", ["A/s1_run-1.csv", "B/s1_run-2.tsv"])
def test_two_scans_are_never_merged_by_id(tmp_path, scans, other):
    scans.save(tmp_path / "A/s1_run-1.tsv", scans.make(1), scans.names)
    scans.save(tmp_path / other, scans.make(2), scans.names)
    with pytest.raises(FedboldError, match="same subject id"):
        read_cohort(tmp_path)


def test_every_exclusion_has_a_reason(tmp_path, scans):
    for seed, fd in enumerate([0.1, 0.9, None, 0.1]):
        bids(scans, tmp_path / "data", f"sub-0{seed}", seed, FDMean=fd, RepetitionTime=2)
    scans.pcp(tmp_path / "data", "short", scans.make(points=10))
    scans.pcp(tmp_path / "data", "flat", np.ones((40, 116)))
    (tmp_path / "data/packed7_rois_aal.1D.gz").write_text("")
    (tmp_path / "data/broken9.csv").write_text("")
    (tmp_path / "out.txt").write_text("subject\n3  # withdrew\nbroken9\nstranger\n")
    cohort = read_cohort(tmp_path / "data", ScanOptions(max_fd=0.5, exclude=tmp_path / "out.txt"))
    assert (cohort.ids, cohort.repetition_time) == (["sub-00"], 2)
    reasons = {each.subject: each.reason for each in cohort.exclusions}
    expected = {
        "broken9": "--exclude",
        "flat": "116 of 116",
        "packed7": "format",
        "short": "too short",
        "sub-01": "0.9 mm",
        "sub-02": "needs its head motion",
        "sub-03": "--exclude",
    }
    assert list(reasons) == list(expected)
    assert all(words in reasons[each] for each, words in expected.items())
    assert "stranger" in cohort.warnings[-2]


def test_motion_from_a_table(tmp_path, scans):
    for number in (1, 2, 3):
        scans.pcp(tmp_path, f"NYU_005000{number}", scans.make(number))
    table = tmp_path / "phenotypes.csv"
    table.write_text("SUB_ID;fd\n50001;0,1\n50002;0,7\n50003;-9999\n")
    cohort = read_cohort(tmp_path, ScanOptions(max_fd=0.2, motion_table=table, motion_column="FD"))
    assert [(each.id, each.mean_fd) for each in cohort.subjects] == [("NYU_0050001", 0.1)]


@pytest.mark.parametrize(
    "options",
    [
        {"preprocessing": "/data/study"},
        {"preprocessing": "like NYU_0050001"},
        {"repetition_time": 2000},
        {"max_fd": float("nan")},
        {"columns": "0-115"},
        {"motion_column": "fd"},
    ],
)
def test_unsound_options(tmp_path, scans, options):
    scans.pcp(tmp_path, "NYU_0050001", scans.make())
    with pytest.raises(FedboldError, match="--" + next(iter(options)).replace("_", "-")):
        read_cohort(tmp_path, ScanOptions(**options))


def test_duplicates_and_outliers_are_reported_and_kept(tmp_path, scans):
    mixing = np.random.default_rng(0).normal(size=(3, 116))
    series = [scans.make(n, 60, 3) @ mixing + scans.make(n + 50, 60) / 2 for n in range(12)]
    for number, each in enumerate(
        [*series, scans.make(99, 60), (7 * series[2][:50] + 900).round(1)]
    ):
        scans.pcp(tmp_path, f"s{number}", each)
    cohort = read_cohort(tmp_path)
    assert (len(cohort), duplicates(cohort), outliers(cohort)) == (14, [("s2", "s13")], ["s12"])
    assert "s2 and s13" in cohort.warnings[0]
    with pytest.raises(FedboldError, match="s2 and s13"):
        require_distinct(cohort)


@given(
    points=st.integers(1, 60),
    flat=st.integers(0, 116),
    scale=st.sampled_from([1e-30, 1.0, 1e30]),
    name=st.sampled_from(["a0", "s1b", "z9"]),
)
def test_a_newcomer_changes_no_other_subject(tmp_path_factory, scans, points, flat, scale, name):
    folder = tmp_path_factory.mktemp("site")
    scans.pcp(folder, "s1", scans.make(1, 24))
    scans.pcp(folder, "s2", scans.make(2, 19))
    before = read_cohort(folder)
    scans.pcp(folder, name, scale * scans.make(1, points) * (np.arange(116) >= flat))
    after = read_cohort(folder)
    assert np.array_equal(after.subjects[after.ids.index("s1")].runs, before.subjects[0].runs)
    assert before.exclusions[0] in after.exclusions
    assert (name in after.ids) == (points >= 20 and flat <= 58)
