import numpy as np
import pytest
from nilearn import signal
from nilearn.interfaces.fmriprep import load_confounds_strategy

from fedbold_common.data.extraction.denoising import count_dummy_scans
from fedbold_common.errors import FedboldError

pytestmark = pytest.mark.filterwarnings("ignore")


def mean_correlation(series):
    matrix = np.corrcoef(series[np.isfinite(series[:, 0])].T)
    return matrix[np.triu_indices(len(matrix), 1)].mean()


@pytest.mark.parametrize(
    ("strategy", "run", "options"),
    [
        ("simple", {}, {}),
        ("simple", {"flagged": 2}, {"global_signal": True}),
        ("compcor", {"flagged": 1}, {}),
        ("scrubbing", {"flagged": 1, "moved": [4, 30, 35, 60, 66, 145]}, {}),
        ("scrubbing", {"moved": [5, 144], "std_dvars": 1 + (np.arange(150) == 70)}, {}),
        ("simple", {}, {"low_pass": 0.1}),
        ("simple", {}, {"high_pass": 0.01}),
        ("compcor", {}, {"high_pass": 0.01, "low_pass": 0.1}),
    ],
)
def test_the_strategies_give_nilearns_values(study, strategy, run, options):
    bold = study.add(study.noise() + np.linspace(0, 5, 150)[:, None], **run)
    extra = {"global_signal": "basic"} if options.get("global_signal") else {}
    confounds, kept = load_confounds_strategy(str(bold), strategy, **extra)
    band = {name: options.get(name) for name in ("high_pass", "low_pass")}
    means = study.series(denoise="none", dummy_scans=0)
    expected = np.full_like(means, np.nan)
    expected[slice(None) if kept is None else kept] = signal.clean(
        means, confounds=confounds, sample_mask=kept, standardize=None, t_r=2, **band
    )
    np.testing.assert_allclose(study.series(denoise=strategy, **options), expected, atol=1e-4)


@pytest.mark.parametrize("moved", [[40, 159], [1, 2, 100], [198, 199], list(range(80, 100))])
@pytest.mark.parametrize("band", [{"low_pass": 0.08}, {"high_pass": 0.01, "low_pass": 0.1}])
def test_what_a_censored_volume_holds_has_no_effect(study, moved, band):
    series = study.noise(200)
    study.add(series, moved=moved)
    calm = study.series(denoise="scrubbing", **band)
    series[moved] += 60
    study.add(series, moved=moved)
    np.testing.assert_array_equal(study.series(denoise="scrubbing", **band), calm)
    assert np.isnan(calm[moved]).all() and abs(mean_correlation(calm)) < 0.1


@pytest.mark.parametrize("denoise", ["none", "simple", "scrubbing"])
def test_the_threshold_censors_under_any_strategy(study, denoise):
    motion = np.where(np.arange(150) == 50, 0.3, 0.1)
    study.add(framewise_displacement=motion)
    assert not np.isnan(study.series(denoise=denoise)).any()
    censored = np.isnan(study.series(denoise=denoise, fd_threshold=0.2)[:, 0])
    assert np.flatnonzero(censored).tolist() == [50]


@pytest.mark.parametrize("flagged", [0, 1])
@pytest.mark.parametrize("denoise", ["none", "simple"])
def test_unflagged_dummy_scans_are_censored(study, denoise, flagged):
    series = study.noise()
    series[:3] += np.array([[120], [30], [8]])
    study.add(series, flagged=flagged)
    (run,) = study.extract(denoise=denoise)
    assert (run.dummy_scans, run.censored_points) == (3, 3)
    assert abs(mean_correlation(study.series(denoise=denoise))) < 0.05


def test_a_blank_first_volume_is_censored(study):
    study.add(np.vstack([np.full(study.regions, -1000), study.noise()]))
    assert [run.dummy_scans for run in study.extract()] == [1]


def test_a_number_of_dummy_scans_is_obeyed(study, caplog):
    study.add(study.noise() + 50 * (np.arange(150) < 3)[:, None], flagged=1)
    censored = [np.isnan(study.series(dummy_scans=n)[:, 0]).sum() for n in (5, 0)]
    assert censored == [5, 1]
    assert caplog.text.count("3 volumes look like dummy scans") == 1


def test_steady_runs_keep_their_first_volumes():
    random = np.random.default_rng(0)
    drifting = 1000 + random.normal(size=(500, 60, 1)).cumsum(axis=1) / 3
    runs = drifting + random.normal(0, 3, (500, 60, 1))
    assert sum(count_dummy_scans(run, 0) > 0 for run in runs) <= 1


def test_a_run_that_denoising_uses_up_is_named(study, caplog):
    study.add(study.noise(80))
    study.series()
    assert not caplog.text
    study.series(high_pass=0.01, low_pass=0.1)
    assert "degrees of freedom" in caplog.text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"high_pass": 0.1, "low_pass": 0.01}, "must be below --low-pass"),
        ({"high_pass": 128}, "half the sampling rate"),
        ({"low_pass": float("nan")}, "in hertz"),
        ({"fd_threshold": 0}, "in millimetres"),
        ({"dummy_scans": -1}, "from 0"),
        ({"jobs": 0}, "at least 1"),
        ({"denoise": "none", "global_signal": True}, "needs fMRIPrep's confounds"),
    ],
)
def test_options_out_of_range_are_refused(study, options, cause):
    study.add()
    with pytest.raises(FedboldError, match=cause):
        study.extract(**options)
    assert not study.out.exists()


@pytest.mark.parametrize(
    ("image", "table"),
    [
        ("part-mag_space", "part-mag_desc-confounds_timeseries"),
        ("echo-1_space", "desc-confounds_timeseries"),
        ("space", "desc-confounds_regressors"),
    ],
)
def test_the_table_is_found_under_each_of_fmripreps_names(study, image, table):
    folder = study.add().parent
    expected = study.series()
    for path in list(folder.iterdir()):
        name = path.name.replace("space", image).replace("desc-confounds_timeseries", table)
        path.rename(folder / name)
    np.testing.assert_array_equal(study.series(), expected)


def test_confounds_that_do_not_fit_are_refused(study):
    run = study.add().with_name("sub-01_task-rest")
    study.add_confounds(run, 149)
    with pytest.raises(FedboldError, match="149 rows, but the image has 150 volumes"):
        study.extract()
    study.add_confounds(run, 150, csf=np.full(150, np.nan))
    with pytest.raises(FedboldError, match="gaps in csf"):
        study.extract()
