"""Adding one subject's file changes no other subject, or else stops the command."""

import numpy as np
import pytest

from fedbold_common.data.labels import read_labels
from fedbold_common.data.options import LabelOptions, ScanOptions
from fedbold_common.data.scans import read_cohort, survey
from fedbold_common.errors import FedboldError

NAMES = (
    "sub-{}_task-rest_clean.tsv",
    "sub-{}_task-rest_bold.tsv",
    "sub-{}_task-rest_timeseries.tsv",
    "sub-{}_task-rest_run-2_timeseries.tsv",
    "sub-{}_task-rest_quality.tsv",
    "sub-{}.csv",
    "ROISignals_{}.txt",
    "P{}_rois_aal.1D",
    "P{}/func/timeseries.txt",
)
OPTIONS = ScanOptions(atlas="aal")


@pytest.mark.parametrize("newcomer", NAMES)
def test_a_new_file_leaves_the_others_as_they_were(tmp_path, scans, newcomer):
    for number, name in enumerate(NAMES[:2] * 2):
        scans.save(tmp_path / name.format(number), scans.make(number))
    before = read_cohort(tmp_path, OPTIONS).subjects
    scans.save(tmp_path / newcomer.format(99), scans.make(99))
    after = {each.id: each for each in read_cohort(tmp_path, OPTIONS).subjects}
    assert len(before) == 4
    for subject in before:
        np.testing.assert_array_equal(subject.runs, after[subject.id].runs)


def test_a_subject_whose_pipeline_wrote_no_series_is_only_left_out(tmp_path, scans):
    scans.save(tmp_path / "sub-1_task-rest_timeseries.tsv", scans.make())
    (tmp_path / "sub-2_task-rest_desc-xcp_quality.tsv").write_text("sub\tmeanFD\nsub-2\t0.2\n")
    (tmp_path / "sub-2_task-rest_framewise-displacement-jenkinson.1D").write_text("0.2\n" * 40)
    found = survey(tmp_path, OPTIONS)
    assert (found.errors, [each.subject for each in found.exclusions]) == ([], ["sub-2"])


def test_a_new_scan_does_not_silently_take_the_labels_from_others(tmp_path):
    table = tmp_path / "labels.csv"
    rows = [f"sub-A{n:02},MR{n + 500}x,{n % 2}" for n in range(12)]
    table.write_text("\n".join(["participant_id,accession,dx", *rows]))
    options, ids = LabelOptions(table, "dx", "1"), [f"MR{n + 500}x" for n in range(6)]
    assert len(read_labels(options, ids).by_subject) == 6
    with pytest.raises(FedboldError, match="as in participant_id, and others as in accession"):
        read_labels(options, [*ids, "sub-A11"])
