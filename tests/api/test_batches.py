"""In Python too, an answer depends on the subject and the run alone."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from fedbold import Costs, FedboldError, SiteScans, SourceFreeClassifier
from fedbold_common.data.cohort import standardise
from fedbold_scenarios.synthetic import SyntheticSite, simulate


@pytest.fixture
def model(arrays):
    return SourceFreeClassifier(epsilon=None).fit(*arrays[:2])


@pytest.fixture(scope="module")
def site(small_atlas):
    """As from files: with measured motion, amplitudes, and two runs for some."""
    made, random = (
        simulate(SyntheticSite("read", 40, effect=0.6), small_atlas),
        np.random.default_rng(0),
    )
    subjects = (
        replace(
            each,
            runs=tuple(map(standardise, np.split(each.runs[0], 1 + n % 2))),
            mean_fd=random.uniform(0.05, 0.5),
            amplitude=random.uniform(10, 30),
        )
        for n, each in enumerate(made.cohort.subjects)
    )
    return SiteScans(replace(made.cohort, subjects=tuple(subjects)), made.labels)


def test_a_new_scan_in_a_batch_changes_nobody_elses_answer(arrays, model):
    *seen, new = arrays[2]
    motion, age = np.random.default_rng(0).uniform(0.05, 0.5, (2, 39))
    model.adapt(seen, mean_fd=motion, covariates={"age": age})
    about = {"mean_fd": [0.2], "covariates": {"age": [0.3]}}
    expected = np.r_[model.decision_function([new], **about), model.decision_function(seen)]
    unknown = [np.nan] * 39
    about = {"mean_fd": [0.2, *unknown], "covariates": {"age": [0.3, *unknown]}}
    assert np.array_equal(model.decision_function([new, *seen], **about), expected)
    with pytest.raises(FedboldError, match="adjusted for age"):
        model.answers([new, *seen])
    # What is given anew is used, and the rest is remembered.
    moved = model.decision_function(seen[:2], mean_fd=[motion[0], motion[1] + 1e-9])
    assert moved == pytest.approx(expected[1:3], abs=0.05)
    assert abs(model.decision_function(seen[:1], mean_fd=[0.1]) - expected[1]) > 1e-3


def test_a_site_and_its_arrays_get_the_same_answers(site, model):
    adapted_on_arrays = model.adapt(site.X[:30]).decision_function(site)
    model.adapt(site[:30])
    loaded, expected = SourceFreeClassifier.load(model.model_), model.answers(site)
    assert np.array_equal(adapted_on_arrays, expected.score)
    for X in (site.X, pickle.loads(pickle.dumps(site.X))):
        assert model.answers(X).subjects == site.ids
        assert np.array_equal(model.decision_function(X), expected.score)
        assert loaded.decision_function(X) == pytest.approx(expected.score, abs=1e-3)
    plain = [np.array(each) for each in site.X[:30:2]]
    assert np.array_equal(model.decision_function(plain + site.X[30:])[:15], expected.score[:30:2])


def test_an_array_that_was_changed_is_taken_as_it_now_is(site, model):
    X = site.X[:2]
    X[0][:] = X[0][:, ::-1].copy()
    assert type(X[1] * 2) is np.ndarray
    assert model.decision_function(X)[0] == model.decision_function([np.array(X[0])])[0]
    assert model.decision_function(X)[0] != model.decision_function(site)[0]


def test_covariates_are_removed_unless_adjust_says_otherwise(arrays, model):
    X = arrays[2]
    age = model.adapt(X).decision_function(X) + np.random.default_rng(0).normal(size=40)
    with pytest.raises(FedboldError, match="would be ignored"):
        model.answers(X, covariates={"age": age})
    with pytest.raises(FedboldError, match="would be ignored"):
        model.adapt(X, covariates={"age": age}, adjust=["motion"])
    scores = model.adapt(X, covariates={"age": age}).decision_function(X)
    assert abs(np.corrcoef(scores, age)[0, 1]) < 0.01


def test_nothing_makes_a_guess_of_who_the_patients_are_a_fact(arrays, tmp_path):
    X, y, X_target, y_target = arrays
    model = SourceFreeClassifier(epsilon=None).fit(X, 2 - y)
    model.save(tmp_path / "model")
    loaded = SourceFreeClassifier.load(tmp_path / "model")
    assert loaded.positive is None
    for each in (loaded, model.set_params(positive=1)):
        for known in ({"prevalence": 0.1}, {"controls": y_target == 0}, {"costs": Costs(3)}):
            with pytest.raises(FedboldError, match="who the patients are"):
                each.adapt(X_target, **known)
    assert loaded.adapt(X_target, prevalence=0.5).score(X_target, 2 - y_target) > 0.75
