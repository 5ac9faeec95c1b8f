import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone

from fedbold_common.data.atlases import known_atlas
from fedbold_common.data.cohort import Atlas, Cohort, Subject, standardise
from fedbold_common.decisions import Costs
from fedbold_common.errors import FedboldError
from fedbold_common.sharing import three_way
from fedbold_common.sharing.features import pearson_edges, tangent_edges
from fedbold_common.sharing.jda import JDA, TCA, Span, sharing_spans
from fedbold_common.sharing.methods import (
    METHODS,
    default_features,
    fit_predict,
    make_estimator,
    site_features,
)
from fedbold_common.sharing.propagation import propagate, transitions
from fedbold_common.sharing.three_way import ThreeWayJDA
from fedbold_scenarios.synthetic import SyntheticSite, simulate


def run_method(name, source, labels, target, settings=None):
    source, target = (site_features(edges, default_features(name)) for edges in (source, target))
    return fit_predict(make_estimator(name, settings), source, labels, target)


def site(name, **settings):
    labelled = simulate(SyntheticSite(name, **settings), Atlas(size=16))
    return pearson_edges(labelled.cohort), labelled.labels


@pytest.fixture(scope="module")
def task():
    return (*site("A", subjects=50, effect=0.5), *site("B", subjects=40, effect=0.5))


def dense_directions(source, labels, target, pseudo_labels, count, regulariser):
    """Equations 8, 11 and 14 as printed, with features-square matrices."""
    X = np.vstack([source, target]).astype(float)
    X = (X / np.sqrt(X.var(axis=0).sum())).T
    groups = [(np.ones(len(source)), np.ones(len(target)))]
    if pseudo_labels is not None:
        groups += [(labels == label, pseudo_labels == label) for label in (0, 1)]
    signs = [np.r_[one / one.sum(), -1.0 * other / other.sum()] for one, other in groups]
    mmd = sum(np.outer(each, each) for each in signs)
    centring = np.eye(X.shape[1]) - 1 / X.shape[1]
    _, vectors = scipy.linalg.eigh(X @ centring @ X.T, X @ mmd @ X.T + regulariser * np.eye(len(X)))
    return vectors[:, ::-1][:, :count]


def assert_same_directions(found, expected):
    cosines = (found * expected).sum(0) / np.linalg.norm(found, axis=0)
    np.testing.assert_allclose(np.abs(cosines) / np.linalg.norm(expected, axis=0), 1, atol=1e-6)


def test_tca_matches_the_dense_solution(task):
    source, labels, target, _ = task
    found = TCA(n_components=6).fit(source, labels, target).components_
    assert_same_directions(found, dense_directions(source, labels, target, None, 6, 0.1))


def test_jda_matches_the_dense_solution_with_conditional_mmd(task):
    source, labels, target, _ = task
    jda = JDA(n_components=6, max_iter=2).fit(source, labels, target)
    expected = dense_directions(source, labels, target, jda.history_[0] >= 0.5, 6, 0.1)
    assert_same_directions(jda.components_, expected)


def test_a_weaker_regulariser_closes_the_gap_between_sites(task):
    source, labels, target, _ = task

    def gap(regulariser):
        tca = TCA(regulariser=regulariser).fit(source, labels, target)
        return np.linalg.norm(tca.transform(source).mean(0) - tca.transform(target).mean(0))

    assert gap(0.001) < 0.2 * gap(1000)


@pytest.mark.parametrize("name", METHODS)
def test_every_method_finds_a_planted_effect_at_another_site(task, name):
    source, labels, target, truth = task
    assert (run_method(name, source, labels, target).predictions == truth).mean() > 0.65


@pytest.mark.parametrize("name", ["svm", "tca", "jda", "dalsc", "jda-3wd"])
def test_estimators_clone_and_ignore_the_order_of_subjects(task, name):
    source, labels, target, _ = task
    estimator = make_estimator(name).fit(source, labels, target)
    backwards = clone(estimator).fit(source, labels, target[::-1])
    np.testing.assert_allclose(
        backwards.predict_proba(target), estimator.predict_proba(target), atol=1e-3
    )
    if name != "svm":
        np.testing.assert_allclose(estimator.predict_proba(target)[:, 1], estimator.history_[-1])


def test_iteration_stops_when_no_label_changes(task):
    estimator = ThreeWayJDA().fit(*task[:3])
    assert estimator.converged_ and len(estimator.history_) < estimator.max_iter
    assert ((estimator.history_[-1] >= 0.5) == (estimator.history_[-2] >= 0.5)).all()


def test_difference_degrees_and_similarity_follow_equations_15_and_17():
    printed = 1 / np.exp(-np.log2(abs(0.2 - 0.7) / (0.2 + 0.7)))
    assert three_way.difference_degrees(np.array([0.2, 0.7])) == pytest.approx([printed])
    assert three_way.difference_degrees(np.array([0.0, 0.0, 1.0])).tolist() == [0, 1, 1]
    similarity = three_way.fuzzy_similarity(np.array([[0, 0, 0], [1, 1, 1], [0, 0.3, 0.6]]))
    np.testing.assert_allclose(similarity[0], [1, 0, 1 - np.sqrt(0.45 / 3)], atol=1e-12)


def test_delta_decides_whose_opinion_counts(task):
    source, labels, target, _ = task
    alone, together = (
        ThreeWayJDA(delta=delta, max_iter=1).fit(source, labels, target) for delta in (1, 0.3)
    )
    margins = alone.svm_.decision_function(alone.embedding_)
    assert (np.argsort(alone.history_[0]) == np.argsort(margins)).all()
    assert (np.argsort(together.history_[0]) != np.argsort(margins)).any()


def test_costs_give_the_thresholds_of_equation_22(task):
    costs = Costs(false_positive=6, false_negative=4, deferred_positive=1, deferred_negative=1.5)
    estimator = ThreeWayJDA(costs=costs).fit(*task[:3])
    assert (estimator.alpha_, estimator.beta_) == pytest.approx((4.5 / 5.5, 1.5 / 4.5))


def test_regions_follow_the_thresholds_and_only_the_boundary_is_relabelled(task):
    narrow, wide = (
        ThreeWayJDA(alpha=alpha, beta=1 - alpha, max_iter=1).fit(*task[:3])
        for alpha in (0.51, 0.65)
    )
    assert set(wide.regions_) == {"positive", "boundary", "negative"}
    assert (wide.history_[0][wide.regions_ == "positive"] >= 0.65).all()
    assert (wide.history_[0][wide.regions_ == "negative"] <= 0.35).all()
    changed = ~np.isclose(narrow.history_[0], wide.history_[0], atol=1e-9, rtol=0)
    assert (changed == (wide.regions_ == "boundary")).all()


@pytest.mark.parametrize(("alpha", "beta"), [(0.6, 0.4), (0.5, 0.1), (0.95, 0.5), (1, 0)])
def test_no_width_of_the_boundary_drifts_to_one_class_even_without_an_effect(alpha, beta):
    source, labels = site("A", effect=0, prevalence=0.2)
    target, _ = site("B", effect=0, connectivity_offset=2)
    answer = run_method("jda-3wd", source, labels, target, {"alpha": alpha, "beta": beta})
    assert 0.25 < answer.predictions.mean() < 0.75


@pytest.mark.parametrize("prevalence", [0.2, 0.8])
def test_a_stated_prevalence_is_about_the_share_called_positive(task, prevalence):
    answer = run_method("jda-3wd", *task[:3], {"prevalence": prevalence})
    assert answer.predictions.mean() == pytest.approx(prevalence, abs=0.12)
    assert not answer.predictions[answer.regions == "negative"].any()
    assert answer.predictions[answer.regions == "positive"].all()


@pytest.mark.parametrize(("alpha", "beta"), [(0.7, 0.6), (0.4, 0.3), (0.6, 0.4)])
def test_no_prediction_contradicts_its_region(task, alpha, beta):
    answer = run_method("jda-3wd", *task[:3], {"alpha": alpha, "beta": beta})
    assert set(answer.predictions[answer.regions == "positive"]) == {1}
    assert set(answer.predictions[answer.regions == "negative"]) == {0}


@given(st.integers(0, 10_000), st.integers(2, 30), st.floats(0.05, 0.95))
def test_propagation_holds_the_class_mass_and_the_settled_subjects(seed, subjects, spread):
    random = np.random.default_rng(seed)
    steps = transitions(random.random((subjects, subjects)).round())
    beliefs, free = random.random(subjects), random.random(subjects) < 0.6
    result = propagate(steps, beliefs, free, spread)
    assert result.mean() == pytest.approx(beliefs.mean())
    assert (result[~free] == beliefs[~free]).all()


def test_edges_are_pearson_correlations_of_the_cerebrum_and_survive_flat_regions():
    series = np.random.default_rng(0).normal(size=(6, 30, 116))
    series[0, :, 3] = 1
    subjects = tuple(Subject(str(n), (standardise(each),)) for n, each in enumerate(series))
    edges = pearson_edges(Cohort(subjects, known_atlas("aal")))
    expected = np.corrcoef(series[1, :, :90].T)[np.triu_indices(90, 1)]
    np.testing.assert_allclose(edges[1], expected, atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(tangent_edges(edges), axis=1), 1, atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"alpha": 0.7}, "both alpha and beta"),
        ({"alpha": 0.4, "beta": 0.6}, "alpha above beta"),
        ({"alpha": 0.7, "beta": 0.3, "costs": {"false_positive": 2}}, "in their place"),
        ({"delta": float("nan")}, "delta"),
        ({"n_components": 0}, "n_components"),
        ({"gamma": 1}, "no setting 'gamma'"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(FedboldError, match=message):
        make_estimator("jda-3wd", settings)


def test_bad_data_is_refused(task):
    source, labels, target, _ = task
    with pytest.raises(FedboldError, match="labels 1 and 0"):
        JDA().fit(source, labels + 1, target)
    with pytest.raises(FedboldError, match="one atlas"):
        JDA().fit(source, labels, target[:, :10])
    with pytest.raises(FedboldError, match="5 or more"):
        JDA().fit(source, labels, target[:2])


def test_many_subjects_get_the_dense_problems_directions():
    source, target = np.random.default_rng(0).normal(size=(2, 60, 90)) * np.linspace(1, 3, 90)
    labels = np.arange(60) % 2
    first, second = (JDA(6, max_iter=n).fit(source, labels, target + 0.3) for n in (1, 2))
    expected = dense_directions(source, labels, target + 0.3, first.history_[0] >= 0.5, 6, 0.1)
    assert_same_directions(second.components_, expected)


def test_only_fits_on_the_same_arrays_share_a_span():
    source, target, other = np.random.default_rng(0).normal(size=(3, 8, 20))
    with sharing_spans():
        span = Span.of(source, target)
        assert Span.of(source, target) is span
        assert Span.of(source, other).target is other
    assert Span.of(source, other) is not Span.of(source, other)
