"""Series that cannot be brains in their atlas are refused, and changed units are noticed."""

from dataclasses import replace

import numpy as np
import pytest

import fedbold
from fedbold_common.data.atlases import known_atlas, map_cohort
from fedbold_common.data.checking import check_site
from fedbold_common.data.cohort import Atlas, standardise
from fedbold_common.data.options import ScanOptions
from fedbold_common.data.quality.plausibility import implausibility
from fedbold_common.errors import FedboldError
from fedbold_common.learning.adaptation import AdaptOptions, adapt
from fedbold_common.learning.prediction import predict
from fedbold_common.learning.pretraining import pretrain
from fedbold_common.learning.training import TrainingOptions, train, train_together
from fedbold_scenarios.synthetic import SyntheticSite, simulate

AAL = known_atlas("aal")
AS_TEXT = np.argsort([str(each) for each in range(1, 117)])
SHUFFLED = np.random.default_rng(0).permutation(116)
OPEN = TrainingOptions(private=False)


def spoilt(labelled, spoil, atlas=None):
    subjects = [
        replace(each, runs=(standardise(spoil(each.runs[0])),)) for each in labelled.cohort.subjects
    ]
    cohort = replace(
        labelled.cohort, subjects=tuple(subjects), atlas=atlas or labelled.cohort.atlas
    )
    return replace(labelled, cohort=cohort)


@pytest.fixture(scope="module")
def brain_model(brain_site):
    return train(brain_site("source", 20), OPEN)


@pytest.fixture(params=["train", "together", "pretrain", "adapt"])
def stage(request, brain_site, brain_model):
    return {
        "train": train,
        "together": lambda data: train_together({"A": brain_site("other", 10), "B": data}, OPEN),
        "pretrain": lambda data: pretrain({"A": data.cohort}),
        "adapt": lambda data: adapt(brain_model, data.cohort),
    }[request.param]


@pytest.mark.parametrize(
    ("order", "words"),
    [
        (AS_TEXT, r"sorted as text \(1, 10"),
        (np.argsort(AAL.regions), "sorted by name"),
        (np.r_[0:116:2, 1:116:2], "grouped by hemisphere"),
        (SHUFFLED, "shuffled"),
    ],
)
def test_regions_in_another_order_are_refused(brain_site, stage, order, words):
    with pytest.raises(FedboldError, match=f"not in the order of .*They look {words}"):
        stage(spoilt(brain_site("site", 10), lambda run: run[:, order]))


@pytest.mark.parametrize("kind", ["white", "smooth", "with a global signal", "each shuffled"])
def test_noise_is_refused(brain_site, stage, kind):
    random = np.random.default_rng(0)
    spoil = {
        "white": lambda run: random.normal(size=run.shape),
        "smooth": lambda run: np.add(*random.normal(size=(101, 116))[[range(100), range(1, 101)],]),
        "with a global signal": lambda run: (
            random.normal(size=run.shape) + random.normal(size=(len(run), 1))
        ),
        "each shuffled": lambda run: random.permutation(run, axis=1),
    }[kind]
    with pytest.raises(FedboldError, match="share no pattern of connectivity"):
        stage(spoilt(brain_site("site", 10), spoil))


@pytest.mark.parametrize("means", [0, 500])
def test_fit_refuses_transposed_arrays(site, means):
    labelled, offsets = site("site", 10), means * np.random.default_rng(0).random(40)
    X = [(each.runs[0] + offsets).T for each in labelled.cohort.subjects]
    with pytest.raises(FedboldError, match="look transposed"):
        fedbold.SourceFreeClassifier().fit(X, labelled.labels)


@pytest.mark.parametrize("options", [OPEN, TrainingOptions(epsilon=16)], ids=["open", "private"])
@pytest.mark.parametrize("order", [AS_TEXT, SHUFFLED], ids=["as text", "shuffled"])
def test_the_model_tells_the_order_of_an_atlas_with_no_coordinates(brain_site, options, order):
    def unnamed(name, size, columns=slice(None)):
        return spoilt(brain_site(name, size), lambda run: run[:, columns], Atlas(size=116))

    model = train(unnamed("source", 80), options)
    assert not adapt(model, unnamed("site", 10).cohort).predictions.warnings
    with pytest.raises(FedboldError, match="unlike that of the scans which the model learnt from"):
        adapt(model, unnamed("site", 10, order).cohort)


def test_another_order_is_warned_of_after_mapping(brain_site):
    def mapped(labelled):
        return replace(labelled, cohort=map_cohort(labelled.cohort, known_atlas("cc200")))

    model, site = train(mapped(brain_site("source", 20)), OPEN), brain_site("site", 10)
    assert not adapt(model, mapped(site).cohort).predictions.warnings
    answers = adapt(model, mapped(spoilt(site, lambda run: run[:, SHUFFLED])).cohort).predictions
    assert "unlike that of the scans which the model learnt from" in answers.warnings[0]


def test_check_reports_it(tmp_path):
    for number, series in enumerate(np.random.default_rng(0).normal(size=(10, 60, 16))):
        np.save(tmp_path / f"sub-{number}.npy", series)
    assert "white noise" in check_site(tmp_path, ScanOptions())["errors"][0]


@pytest.mark.parametrize("atlas", [Atlas(size=8), Atlas(size=16), Atlas(size=64), AAL])
def test_small_simulated_cohorts_stay_usable(atlas):
    for seed, (points, effect) in enumerate([(40, 0), (60, 0.2), (150, 2)]):
        site = SyntheticSite("A", 10, time_points=points, effect=effect)
        assert implausibility(simulate(site, atlas, seed).cohort) is None


def test_one_planted_edge_is_not_noise(site):
    random = np.random.default_rng(0)

    def planted(run):
        series = random.normal(size=run.shape)
        series[:, 1] += series[:, 0]
        return series

    assert implausibility(spoilt(site("site", 10), planted).cohort) is None


@pytest.fixture(scope="module")
def later(site, source_model):
    """Scores later scans of an adapted scanner, after a change of their units."""
    random = np.random.default_rng(0)
    whole = site("north", 60).cohort
    subjects = [
        replace(each, amplitude=random.lognormal(3, 0.25), mean_fd=random.lognormal(-2, 0.6))
        for each in whole.subjects
    ]
    first = replace(whole, subjects=tuple(subjects[:40]))
    model = adapt(source_model, first, AdaptOptions(prevalence=0.5)).model

    def score(field, change, changed=20, count=20):
        batch = [
            replace(each, **{field: change(getattr(each, field))}) if place < changed else each
            for place, each in enumerate(subjects[40 : 40 + count])
        ]
        return predict(model, replace(whole, subjects=tuple(batch)))

    return score


@pytest.mark.parametrize("factor", [0.001, 0.1, 10])
@pytest.mark.parametrize(("field", "words"), [("amplitude", "amplitude"), ("mean_fd", "motion")])
def test_predict_refuses_other_units(later, field, words, factor):
    with pytest.raises(FedboldError, match=f"{words} is .* its units have changed"):
        later(field, lambda value: factor * value)


@pytest.mark.parametrize("count", [1, 20])
@pytest.mark.parametrize("field", ["amplitude", "mean_fd"])
def test_one_scan_in_other_units_gets_no_call(later, field, count):
    usual, answers = later(field, float, 1, count), later(field, lambda x: 1000 * x, 1, count)
    assert not usual.warnings and not usual.unusual[0]
    assert answers.unusual[0] and answers.decision[0] == "defer"
    assert answers.subjects[0] in answers.warnings[-1]
    assert answers.decision[1:].tolist() == usual.decision[1:].tolist()


def test_lesser_changes_of_units_are_warned_of(later):
    assert "times that of" in later("amplitude", lambda value: 2 * value).warnings[0]
    assert "came z-scored" in later("amplitude", lambda value: 1.0).warnings[0]
    assert not later("mean_fd", lambda value: 1.5 * value).warnings
