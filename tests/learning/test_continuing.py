"""Public models, and training that continues from a source model."""

from dataclasses import replace

import numpy as np
import pytest

import fedbold
from fedbold_common.data.cohort import Classes
from fedbold_common.encoders.lookup import encoder_of
from fedbold_common.encoders.memo import remember_features
from fedbold_common.errors import FedboldError
from fedbold_common.evaluation.metrics import auc
from fedbold_common.job import run_here
from fedbold_common.learning.adaptation import AdaptOptions, adapt
from fedbold_common.learning.prediction import predict_unadapted
from fedbold_common.learning.private_head import detail_share
from fedbold_common.learning.training import TrainingOptions, train, train_together
from fedbold_common.learning.validation import EvaluateJob
from fedbold_common.models.card import Contributor
from fedbold_common.models.class_names import with_class_names
from fedbold_common.models.model_file import Model
from fedbold_common.privacy import mechanism
from fedbold_common.privacy.accounting import privacy_terms


def accuracy(model, target):
    return auc(target.labels, predict_unadapted(model, target.cohort).score)


def adapted_accuracy(model, target):
    return auc(target.labels, adapt(model, target.cohort, AdaptOptions(epochs=0)).predictions.score)


@pytest.fixture(scope="module")
def public(site):
    return train(site("source", 100), TrainingOptions(public=True))


def test_a_public_model_says_so_and_is_as_good_as_one_with_no_privacy(site, public, source_model):
    assert public.card.public_data and public.card.privacy is None
    assert not source_model.card.public_data
    assert accuracy(public, site("far")) > accuracy(source_model, site("far")) - 0.02


def test_a_public_model_holds_nothing_of_other_scans(source_model):
    with pytest.raises(FedboldError, match="cannot be public"):
        TrainingOptions(public=True, parent=source_model)
    with pytest.raises(FedboldError, match="contradict"):
        TrainingOptions(public=True, epsilon=4)


@pytest.fixture(autouse=True)
def _seeded_noise(monkeypatch):
    random = np.random.default_rng(0)
    monkeypatch.setattr(mechanism, "gaussian_noise", lambda shape, _: random.normal(size=shape))
    with remember_features():
        yield


@pytest.fixture(scope="module")
def target(site):
    return site("target", 200)


@pytest.fixture(scope="module")
def large(site):
    return {name: site(name, 100) for name in "XYZ"}


def flipped(labelled):
    return replace(labelled, labels=1 - labelled.labels)


@pytest.mark.parametrize("epsilon", [0.05, 4, 100])
def test_a_small_site_cannot_spoil_a_good_model_even_with_its_labels_backwards(
    epsilon, site, public, target
):
    options = TrainingOptions(parent=public, epsilon=epsilon)
    model = train(flipped(site("small", 12)), options)
    assert accuracy(model, target) > accuracy(public, target) - 0.02


@pytest.mark.parametrize("weakness", ["no signal", "noise", "backwards"])
def test_a_weak_parent_does_not_hold_back_a_large_study(weakness, site, large, target):
    few = site("few", 40, effect=0.0 if weakness == "no signal" else 0.25)
    terms = {"epsilon": 1} if weakness == "noise" else {"public": True}
    parent = train(flipped(few) if weakness == "backwards" else few, TrainingOptions(**terms))
    afresh = train_together(large, TrainingOptions(epsilon=8))
    continued = train_together(large, TrainingOptions(parent=parent, epsilon=8))
    assert accuracy(continued, target) > accuracy(afresh, target) - 0.02
    assert accuracy(parent, target) < 0.85


@pytest.mark.parametrize("encoder", ["connectome", "graph"])
@pytest.mark.parametrize("waiver", [{"public": True}, {"private": False}, {"epsilon": 8}])
def test_two_sites_in_turn_do_better_than_the_first_alone(encoder, waiver, site, target):
    first, second = site("first", 20, time_points=60), site("second", 80, time_points=60)
    parent = train(first, TrainingOptions(encoder, **waiver), site=Contributor(name="first"))
    options = TrainingOptions(parent=parent, **({"epsilon": 20} if "epsilon" in waiver else waiver))
    model = train(second, options, site=Contributor(name="second"))
    card, target = model.card, target.take(range(80))
    # Until it is adapted, a graph model's batch norm is another site's, which blurs any gain.
    measure = adapted_accuracy if encoder == "graph" else accuracy
    assert measure(model, target) > measure(parent, target)
    assert [each.name for each in card.training_sites] == ["first", "second"]
    assert (card.parent, card.public_data) == (parent.sha256, "public" in waiver)
    assert (card.privacy is None) == ("epsilon" not in waiver)
    encoder_of(card).require_weights(Model.from_bytes(model.to_bytes(), "the model"))


def test_a_private_head_is_finer_the_less_noise_each_subject_has(site):
    source = site("source", 100)
    sizes = [
        train(source, TrainingOptions(epsilon=epsilon)).weights["head.weight"].size
        for epsilon in (4, 100)
    ]
    assert sizes == [78, 780]
    shares = [detail_share(noise) for noise in (0.004, 0.002, 0.001, 0.0001)]
    assert shares[0] == 0 < shares[1] < shares[2] < 0.95 < shares[3]


def test_a_parent_must_be_a_source_model_of_the_same_classes(site, public):
    labelled = site("next", 12)
    parent = with_class_names(public, Classes(positive="autism", negative="control"))
    for positive, negative in [("control", "autism"), ("depression", "control")]:
        other = replace(labelled, classes=Classes(positive=positive, negative=negative))
        with pytest.raises(FedboldError, match="model of 'autism' against 'control'"):
            train(other, TrainingOptions(parent=parent))
    with pytest.raises(FedboldError, match="adapted model"):
        train(labelled, TrainingOptions(parent=adapt(public, labelled.cohort).model))
    with pytest.raises(FedboldError, match="trains only its head"):
        TrainingOptions(parent=public, private=False, epochs=3)


def test_in_python_the_patients_must_be_named_before_a_model_is_continued(site, public):
    parent = with_class_names(public, Classes(positive="autism", negative="control"))
    labelled = site("next", 12)
    X, y = [each.runs[0] for each in labelled.cohort.subjects], 2 - labelled.labels
    with pytest.raises(FedboldError, match="who the patients are"):
        fedbold.SourceFreeClassifier(pretrained=parent).fit(X, y)
    card = fedbold.SourceFreeClassifier(pretrained=parent, positive=1).fit(X, y).model_.card
    assert (len(card.steps), card.privacy.epsilon) == (2, 4)


@pytest.mark.parametrize("waiver", [{}, {"public": True}])
def test_private_validation_of_a_public_parent_leaves_no_trace_in_its_child(
    site, public, waiver, monkeypatch
):
    """The child's epsilon does not count that validation, and a public child has none."""
    job = EvaluateJob(public, Contributor(name="X"), privacy_terms(8, 1e-5))
    validated = run_here(job, [site("X", 100)])
    assert validated.card.evidence.separation != public.card.evidence.separation
    monkeypatch.setattr(mechanism, "gaussian_noise", lambda shape, _: np.zeros(shape))
    first, second = (
        train(site("small", 30), TrainingOptions(parent=parent, **waiver)).card
        for parent in (public, validated)
    )
    assert first == second.revised(parent=first.parent, ancestors=first.ancestors)
