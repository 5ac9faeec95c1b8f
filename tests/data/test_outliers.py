import gc
import weakref

import numpy as np

from fedbold_common.data.cohort import Subject, standardise
from fedbold_common.data.quality import outliers
from fedbold_common.data.quality.outliers import OutlierRule


def subjects():
    series = np.random.default_rng(0).normal(size=(12, 60, 16))
    return [Subject(str(n), (standardise(run),)) for n, run in enumerate(series)]


def test_editing_one_result_does_not_change_the_next():
    site = subjects()
    rule, unusual = OutlierRule.fit(site)
    mean_edges, flags = rule.mean_edges.copy(), unusual.copy()
    rule.mean_edges[:], unusual[:] = 9, ~flags
    rule, unusual = OutlierRule.fit(site)
    np.testing.assert_array_equal(rule.mean_edges, mean_edges)
    np.testing.assert_array_equal(unusual, flags)


def test_subjects_in_another_order_keep_their_flags_and_are_not_measured_again(monkeypatch):
    site = subjects()
    site[3] = Subject("odd", (standardise(site[3].runs[0] + 3 * site[3].runs[0][:, :1]),))
    assert OutlierRule.fit(site)[1].nonzero()[0].tolist() == [3]
    monkeypatch.setattr(outliers, "pearson_edges", None)
    assert OutlierRule.fit(site[2:] + site[:2])[1].nonzero()[0].tolist() == [1]


def test_fitting_keeps_no_scan_alive():
    site = subjects()
    OutlierRule.fit(site)
    first = weakref.ref(site[0])
    del site
    gc.collect()
    assert first() is None
