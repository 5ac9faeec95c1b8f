"""Pretraining learns networks, and private heads gain by them."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedbold_common.connectivity import to_edges, unit
from fedbold_common.data.cohort import Atlas, Classes, Cohort, LabelledCohort, Subject, standardise
from fedbold_common.encoders import networks
from fedbold_common.encoders.lookup import encoder_of, make_encoder
from fedbold_common.encoders.memo import remember_features
from fedbold_common.evaluation.metrics import auc
from fedbold_common.learning import private_head
from fedbold_common.learning.prediction import predict_unadapted
from fedbold_common.learning.pretraining import pretrain
from fedbold_common.learning.training import TrainingOptions, train, train_together
from fedbold_common.privacy import mechanism
from fedbold_scenarios.synthetic import SyntheticSite, simulate

ENCODERS = ["connectome", "graph"]


@pytest.fixture(autouse=True)
def _seeded_noise(monkeypatch):
    random = np.random.default_rng(0)
    monkeypatch.setattr(mechanism, "gaussian_noise", lambda shape, _: random.standard_normal(shape))


@pytest.fixture(scope="module")
def unlabelled(site):
    return {name: site(name, 80, time_points=70, connectivity_offset=0.1).cohort for name in "ABC"}


def test_the_networks_are_the_planted_ones():
    random = np.random.default_rng(0)
    planted = np.linalg.qr(random.normal(size=(80, 3))).Q
    mean = to_edges(planted * [3, 2, 1] @ planted.T)
    found = networks.leading_networks(mean, 3)
    assert (np.abs(np.diag(found.T @ planted)) > 0.98).all()
    assert (found.max(axis=0) > -found.min(axis=0)).all()


@given(st.integers(2, 20), st.integers(1, 20), st.integers(0, 99))
def test_a_head_gives_the_same_scores_on_edges_as_on_networks(regions, count, seed):
    random = np.random.default_rng(seed)
    edges = random.normal(size=(4, regions * (regions - 1) // 2)).astype(np.float32)
    basis = networks.leading_networks(edges[0], min(count, regions))
    features = networks.between_networks(edges, basis)
    weight = random.normal(size=features.shape[1]).astype(np.float32)
    assert edges @ networks.onto_edges(weight, basis) == pytest.approx(features @ weight, abs=1e-3)
    if count >= regions:
        assert np.linalg.norm(features, axis=1) == pytest.approx(
            np.linalg.norm(edges, axis=1), 1e-4
        )


def test_more_noise_or_fewer_subjects_give_fewer_networks(unlabelled):
    def count(cohorts, epsilon):
        model = pretrain(cohorts, epsilon=epsilon)
        assert model.weights["networks"].shape == (40, model.card.settings["networks"])
        return model.card.settings["networks"]

    few = {"A": unlabelled["A"].take(range(30))}
    assert count(unlabelled, 4) == 12 > count(unlabelled, 1) > count(few, 1) == 8


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize("regions", [2, 5, 150])
@pytest.mark.parametrize("public", [False, True])
def test_any_atlas_size_pretrains_and_trains(encoder, regions, public, monkeypatch):
    monkeypatch.setattr("fedbold_common.encoders.networks.MIN_FOR_COMPONENTS", 10)
    site = simulate(SyntheticSite("site", 12, time_points=45), Atlas(size=regions))
    parent = pretrain({"site": site.cohort}, encoder, public=public, rounds=2)
    assert bool(parent.card.settings["components"]) == public
    for options in (TrainingOptions(parent=parent), TrainingOptions(encoder)):
        model = train(site, options)
        encoder_of(model.card).require_weights(model)
        assert np.isfinite(predict_unadapted(model, site.cohort).probability).all()


def test_public_scans_give_the_principal_components_of_site_centred_features(unlabelled):
    model = pretrain(unlabelled, public=True)
    plain = encoder_of(model.card).with_networks(model.card.settings["networks"])
    by_site = [plain.features(model.weights, each.subjects) for each in unlabelled.values()]
    rows = np.concatenate([unit(features - features.mean(0)) for features in by_site])
    best = np.square(np.linalg.svdvals(rows)[:40]).sum()
    assert np.square(rows @ model.weights["components"].T).sum() == pytest.approx(best, rel=0.01)


def test_a_small_public_cohort_gives_networks_alone(unlabelled):
    settings = pretrain({"A": unlabelled["A"]}, public=True).card.settings
    assert (settings["networks"], settings["components"]) == (12, 0)


def coupled_site(seed, subjects=70, regions=80):
    """Eight networks under much noise. In patients, the first two are coupled."""
    random, labels = np.random.default_rng(seed), np.arange(subjects) % 2
    scans = []
    for index, label in enumerate(labels):
        activity = random.normal(size=(70, 8))
        activity[:, 0] += 0.5 * label * activity[:, 1]
        series = activity[:, np.arange(regions) % 8] + 1.5 * random.normal(size=(70, regions))
        scans.append(Subject(str(index), (standardise(series),)))
    classes = Classes(positive="patient", negative="control")
    return LabelledCohort(Cohort(tuple(scans), Atlas(size=regions)), labels, classes)


@pytest.mark.parametrize("encoder", ENCODERS)
def test_networks_make_a_noised_head_more_accurate(encoder):
    source, target, *others = map(coupled_site, range(5))

    def mean_auc(options):
        models = (train(source, options) for _ in range(4))
        found = (predict_unadapted(model, target.cohort).probability for model in models)
        return np.mean([auc(target.labels, probability) for probability in found])

    with remember_features():
        parent = pretrain({str(n): each.cohort for n, each in enumerate(others)}, encoder)
        without = mean_auc(TrainingOptions(encoder, {"networks": 0}, epsilon=4))
        assert mean_auc(TrainingOptions(parent=parent)) > without + 0.1


def test_the_default_epsilon_counts_pretraining_in(site, unlabelled):
    parent, source = pretrain(unlabelled), site("source", 30)
    thirds = {name: source.take(range(start, 30, 3)) for start, name in enumerate("XYZ")}
    models = [
        parent,
        train_together(thirds, TrainingOptions(parent=parent)),
        train(source, TrainingOptions(parent=parent)),
        train(source),
    ]
    assert [model.card.privacy.epsilon for model in models] == [1, 2, 4, 8]


def test_with_no_privacy_the_connectome_head_reads_every_edge(site, unlabelled):
    options = TrainingOptions(parent=pretrain(unlabelled), private=False)
    model = train(site("source", 30), options)
    assert model.weights["head.weight"].shape == (780,)
    encoder_of(model.card).require_weights(model)


def descended(rows, positive, steps):
    gradients, head = np.zeros((0, rows.shape[1])), np.zeros(rows.shape[1])
    for _ in range(private_head.GRADIENT_ROUNDS):
        gradient = private_head.gradient(rows, positive, 0.5, head) / len(rows)
        gradients = np.vstack([gradients, gradient])
        head = private_head.descend(gradients, steps)
    return head


def nuisance_and_signal(nuisance):
    """The classes differ along two directions, and everyone varies along the first."""
    random = np.random.default_rng(0)
    positive = np.arange(4000) % 2 == 0
    rows = random.normal(size=(4000, 78)) * np.r_[nuisance, np.ones(77)]
    rows[:, :2] += np.where(positive, 0.6, -0.6)[:, None]
    return unit(rows), positive


def test_one_step_is_the_difference_between_the_class_means():
    rows, positive = nuisance_and_signal(3)
    difference = rows[positive].mean(0) - rows[~positive].mean(0)
    assert unit(descended(rows, positive, 1)) == pytest.approx(unit(difference))


@pytest.mark.parametrize("nuisance", [3, 6, 10, 20])
def test_more_steps_take_weight_off_a_nuisance_however_strong(nuisance):
    rows, positive = nuisance_and_signal(nuisance)
    one, two, four = (auc(positive, rows @ descended(rows, positive, n)) for n in (1, 2, 4))
    assert min(two, four) > one + 0.02


def test_only_a_cohort_with_little_noise_takes_several_steps(site, monkeypatch):
    taken, descend = [], private_head.descend
    monkeypatch.setattr(
        private_head, "descend", lambda *given: taken.append(given[1]) or descend(*given)
    )
    source = site("source", 100)
    for epsilon in (2, 11, 40):
        train(source, TrainingOptions(epsilon=epsilon))
    assert taken[:: private_head.GRADIENT_ROUNDS] == [1, 2, 4]


def test_remembered_features_are_the_same_and_safe_to_overwrite(site):
    subjects = site("source", 6).cohort.subjects
    encoder = make_encoder("connectome", 40)
    other = encoder.revised(source_shrinkage=0.5)
    expected = [each.connectivity(subjects) for each in (encoder, other)]
    with remember_features():
        encoder.connectivity(subjects[2:4])[:] = 0
        assert np.array_equal([each.connectivity(subjects) for each in (encoder, other)], expected)
        namesake = replace(subjects[0], runs=subjects[1].runs)
        assert np.array_equal(encoder.connectivity([namesake])[0], expected[0][1])
