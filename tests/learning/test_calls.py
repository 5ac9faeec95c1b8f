"""Ranks become calls only through a prevalence, controls or labels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedbold_common.decisions import Costs
from fedbold_common.encoders.head import HEAD_WEIGHT
from fedbold_common.errors import FedboldError
from fedbold_common.evaluation.metrics import auc
from fedbold_common.learning.adaptation import AdaptOptions, SiteKnowledge, adapt
from fedbold_common.learning.adaptation.calibration import SiteRule, min_controls
from fedbold_common.learning.adaptation.networks import networks_of
from fedbold_common.learning.prediction import predict
from fedbold_common.learning.training import TrainingOptions, train
from fedbold_common.models.model_file import Model


def labels_of(target, count):
    return dict(zip(target.cohort.ids[:count], target.labels[:count].tolist(), strict=True))


def test_with_nothing_known_subjects_are_only_ranked(site, source_model):
    cohort = site("target", 20).cohort
    result = adapt(source_model, cohort)
    for answers in (result.predictions, predict(result.model, cohort)):
        assert answers.probability is None and answers.prediction is None
        assert {*answers.decision, *answers.reason} == {"defer", "ranks only"}
        ranks = np.argsort(np.argsort(answers.score))
        assert answers.percentile == pytest.approx(5 * ranks + 2.5, abs=0.01)


@given(st.integers(0, 40), st.sampled_from([0.05, 0.1, 0.2, 0.29]))
def test_of_exchangeable_controls_at_most_the_stated_share_is_positive(extra, rate):
    """Each of them in turn is the newcomer, which makes the guarantee exact."""
    logits = np.arange(min_controls(rate) + extra + 1.0)
    called = 0
    for newcomer in range(len(logits)):
        rule = SiteRule.fit(logits, logits != newcomer, None, Costs(), rate)
        answers = rule.answers(logits[[newcomer]], np.zeros(1, bool))
        assert answers["prediction"] == (answers["score"] > rule.cut())
        called += answers["prediction"].sum()
    assert rate * len(logits) - 1 < called <= rate * len(logits) + 1e-9


@pytest.mark.parametrize("prevalence", [0.2, 0.7])
def test_controls_set_the_threshold_at_any_prevalence(site, source_model, prevalence):
    target = site("target", 130, prevalence=prevalence, time_points=80)
    healthy = np.flatnonzero(target.labels == 0)
    known = SiteKnowledge(controls=target.cohort.take(healthy[:19]).ids)
    answers = adapt(source_model, target.cohort, known=known).predictions
    assert answers.score[healthy[:19]].mean() == pytest.approx(0, abs=1e-9)
    assert answers.prediction[healthy[19:]].mean() < 0.25
    assert answers.prediction[target.labels == 1].mean() > 0.45
    assert answers.probability is None
    assert ((answers.decision == "positive") == (answers.p_value <= 0.1))[~answers.unusual].all()


def test_a_run_on_healthy_volunteers_is_the_reference_for_later_patients(site, source_model):
    volunteers, random, rates = (
        site("target", 80, prevalence=0).cohort,
        np.random.default_rng(0),
        [],
    )
    for _ in range(8):
        reference, later = map(volunteers.take, np.split(random.permutation(80), [29]))
        model = adapt(source_model, reference, known=SiteKnowledge(controls=reference.ids)).model
        rates.append(predict(model, later).prediction.mean())
    assert np.mean(rates) < 0.14
    assert predict(model, site("target", 30, prevalence=1).cohort).prediction.mean() > 0.5


@pytest.mark.parametrize("prevalence", [0.2, 0.8])
def test_labels_calibrate_and_keep_the_ranking(site, source_model, prevalence):
    target = site("target", 80, prevalence=prevalence, time_points=80)
    known = SiteKnowledge(labels=labels_of(target, 20))
    answers = adapt(source_model, target.cohort, known=known).predictions
    assert answers.probability[20:].mean() == pytest.approx(target.labels[:20].mean(), abs=0.08)
    assert answers.score == pytest.approx(adapt(source_model, target.cohort).predictions.score)


def test_a_labelled_subject_is_answered_without_their_own_label(site, source_model):
    target = site("target", 30)
    labels = labels_of(target, 10)
    first, other = target.cohort.ids[0], 20

    def probabilities(label):
        known = SiteKnowledge(labels=labels | {first: label})
        return adapt(source_model, target.cohort, known=known).predictions.probability

    healthy, ill = probabilities(0), probabilities(1)
    assert healthy[0] == pytest.approx(ill[0])
    assert healthy[other] < ill[other] - 0.01


def test_many_labels_improve_a_head_that_misses_the_disorder(site, source_model):
    reversed_head = {HEAD_WEIGHT: -source_model.weights[HEAD_WEIGHT]}
    model = Model(source_model.card, source_model.weights | reversed_head)
    target = site("target", 110, time_points=80)
    result = adapt(model, target.cohort, known=SiteKnowledge(labels=labels_of(target, 70)))
    assert "a head improved by labels" in result.steps
    before = auc(target.labels[70:], adapt(model, target.cohort).predictions.score[70:])
    after = auc(target.labels[70:], result.predictions.score[70:])
    assert after > before + 0.1
    assert auc(target.labels[:70], result.predictions.score[:70]) < after + 0.12
    later = predict(result.model, target.cohort.take([100]))
    assert later.probability == pytest.approx(result.predictions.probability[100:101], abs=1e-4)


@pytest.mark.parametrize(
    ("known", "message"),
    [
        (lambda ids: {"controls": ids[:8]}, "at least 9 known controls.*lists 8.*to 0.12"),
        (lambda ids: {"labels": dict.fromkeys(ids[:9], 1)}, "at least 10 labels"),
        (lambda ids: {"labels": dict.fromkeys(ids, 2)}, "holds 2"),
        (lambda ids: {"controls": ids, "labels": {ids[0]: 1}}, "has as positive"),
        (lambda ids: {"controls": [*ids, "nobody"]}, "names nobody, with no scan"),
    ],
)
def test_too_little_or_contrary_knowledge_is_refused(site, source_model, known, message):
    cohort = site("target", 12).cohort
    with pytest.raises(FedboldError, match=message):
        adapt(source_model, cohort, known=SiteKnowledge(**known(cohort.ids)))


@pytest.mark.parametrize(("encoder", "most_left"), [("connectome", 0.2), ("graph", 0.35)])
def test_connections_account_for_the_score(site, encoder, most_left):
    source = train(site("source", 30, time_points=80), TrainingOptions(encoder, private=False))
    cohort = site("target", 30, time_points=80).cohort
    result = adapt(source, cohort, AdaptOptions(epochs=1))
    answers, alone = result.predictions, predict(result.model, cohort.take([3]))
    assert answers.contributions.shape == (30, len(answers.network_pairs) + 1)
    assert answers.contributions.sum(axis=1) == pytest.approx(answers.score)
    assert answers.contributions[:, -1].std() < most_left
    assert alone.contributions == pytest.approx(answers.contributions[3:4], abs=1e-3)
    assert (answers.score_low < answers.score_high).all()


def test_a_head_on_one_pair_of_networks_is_explained_by_that_pair(site, source_model):
    cohort = site("target", 30).cohort
    networks = np.array(networks_of(cohort.atlas, cohort.subjects))
    pair = tuple(sorted(set(networks))[1:3])
    ends = zip(*(networks[each] for each in np.triu_indices(len(networks), 1)), strict=True)
    head = np.array([sorted(each) == list(pair) for each in ends], np.float32)
    card = source_model.card
    card = card.revised(settings=card.settings | {"steps": ["centre"]})
    answers = adapt(Model(card, source_model.weights | {HEAD_WEIGHT: head}), cohort).predictions
    own = answers.contributions[:, answers.network_pairs.index(pair)]
    assert own == pytest.approx(answers.score, abs=0.15)
    assert np.count_nonzero(answers.contributions[:, :-1].any(axis=0)) == 1
