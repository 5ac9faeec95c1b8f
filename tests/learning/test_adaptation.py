from dataclasses import replace

import numpy as np
import pytest
import torch

from fedbold_common.data.cohort import Atlas, Subject, standardise
from fedbold_common.decisions import Costs
from fedbold_common.encoders.head import HEAD_WEIGHT
from fedbold_common.errors import FedboldError
from fedbold_common.evaluation.metrics import auc
from fedbold_common.learning.adaptation import AdaptOptions, adapt
from fedbold_common.learning.prediction import predict
from fedbold_common.learning.pretraining import pretrain
from fedbold_common.learning.training import TrainingOptions, train
from fedbold_common.models.model_file import Model

HALF = AdaptOptions(prevalence=0.5)


def with_runs(cohort, index, *runs):
    subjects = list(cohort.subjects)
    subjects[index] = Subject(subjects[index].id, tuple(map(standardise, runs)))
    return replace(cohort, subjects=tuple(subjects))


def test_adaptation_finds_the_planted_effect_on_another_scanner(site, source_model):
    target = site("target", repetition_time=3.0, time_points=90, connectivity_offset=0.5)
    result = adapt(source_model, target.cohort, HALF)
    assert auc(target.labels, result.predictions.probability) > 0.85
    assert (result.predictions.prediction == target.labels).mean() > 0.75
    losses = result.curves["consistency loss"]
    assert losses[-1] < losses[0]
    assert "privacy-noise filtering" not in result.steps


@pytest.mark.parametrize("encoder", ["connectome", "graph"])
def test_a_scan_gets_one_answer_alone_in_a_batch_and_in_adapt(site, encoder):
    source = train(site("source"), TrainingOptions(encoder))
    cohort = site("target", 12).cohort
    result = adapt(source, cohort, replace(HALF, epochs=2))
    saved = Model.from_bytes(result.model.to_bytes(), "saved")
    alone = [predict(saved, cohort.take([index])).probability[0] for index in range(12)]
    batch = predict(saved, cohort)
    assert alone == pytest.approx(result.predictions.probability, abs=1e-5)
    assert batch.probability == pytest.approx(result.predictions.probability, abs=1e-5)
    assert batch.decision.tolist() == result.predictions.decision.tolist()


@pytest.mark.parametrize("size", [10, 60])
def test_newcomers_are_scored_like_the_subjects_adapted_on(site, source_model, size):
    target = site("target", size + 80)
    result = adapt(source_model, target.cohort.take(range(size)), HALF)
    later = target.take(range(size, size + 80))
    answers = predict(result.model, later.cohort)
    assert auc(later.labels, answers.probability) > 0.85
    assert 0.6 < answers.probability.std() / result.predictions.probability.std() < 1.6
    assert answers.unusual.mean() < 0.03


def test_adaptation_wins_back_accuracy_from_privacy_noise(site, source_model):
    target, random = site("target", 100), np.random.default_rng(0)
    head = source_model.weights[HEAD_WEIGHT]
    gains = []
    for _ in range(5):
        noisy = head + 8 * head.std() * random.normal(size=head.shape).astype(np.float32)
        card = source_model.card.revised(head_noise=0.01)
        result = adapt(Model(card, source_model.weights | {HEAD_WEIGHT: noisy}), target.cohort)
        after = auc(target.labels, result.predictions.score)
        gains.append(after - auc(target.labels, result.source_probability))
    assert np.mean(gains) > 0.05
    assert "privacy-noise filtering" in result.steps


@pytest.mark.parametrize("prevalence", [0.2, 0.8])
def test_a_stated_prevalence_moves_probabilities_and_threshold(site, source_model, prevalence):
    target = site("target", 100, prevalence=prevalence)
    blind = adapt(source_model, target.cohort, HALF).predictions
    told = adapt(source_model, target.cohort, AdaptOptions(prevalence=prevalence)).predictions
    assert told.probability.mean() == pytest.approx(prevalence, abs=0.03)
    assert told.prediction.mean() == pytest.approx(prevalence, abs=0.11)
    assert (told.prediction == target.labels).mean() > (blind.prediction == target.labels).mean()
    assert told.prediction[told.decision == "positive"].all()
    assert not told.prediction[told.decision == "negative"].any()


def test_dearer_deferral_defers_fewer(site, source_model):
    cohort = site("target").cohort

    def deferred(cost):
        options = replace(HALF, costs=Costs(deferred_positive=cost, deferred_negative=cost))
        return (adapt(source_model, cohort, options).predictions.decision == "defer").sum()

    assert deferred(0.25) > deferred(0.4) > deferred(0.5) == 0


@pytest.mark.parametrize("global_signal", [0, 5])
def test_a_subject_unlike_the_rest_is_deferred(site, source_model, global_signal):
    random = np.random.default_rng(0)
    odd = random.normal(size=(150, 40)) + global_signal * random.normal(size=(150, 1))
    cohort = with_runs(site("target", 30).cohort, 3, odd)
    never = Costs(deferred_positive=1, deferred_negative=1)
    answers = adapt(source_model, cohort, replace(HALF, costs=never)).predictions
    assert np.flatnonzero(answers.decision == "defer").tolist() == [3]


def test_flat_regions_short_scans_and_split_runs_change_little(site, source_model):
    cohort = site("target", 30).cohort
    clean = adapt(source_model, cohort, HALF).predictions.probability
    for place in range(5):
        flat = cohort.subjects[place].runs[0].copy()
        flat[:, :2] = 7
        cohort = with_runs(cohort, place, flat)
    cohort = with_runs(cohort, 5, *np.split(cohort.subjects[5].runs[0], 2))
    cohort = with_runs(cohort, 6, cohort.subjects[6].runs[0][:25])
    rough = adapt(source_model, cohort, HALF).predictions.probability
    assert np.isfinite(rough).all()
    assert np.abs(rough - clean)[:5].mean() < 0.05
    assert rough[5] == pytest.approx(clean[5], abs=0.08)


def test_one_seed_gives_one_result(site, source_model):
    cohort = site("target", 20).cohort
    assert adapt(source_model, cohort).model.sha256 == adapt(source_model, cohort).model.sha256


def test_mistakes_are_named(site, source_model):
    cohort = site("target", 10).cohort
    with pytest.raises(FedboldError, match="at least 5 subjects"):
        adapt(source_model, cohort.take(range(4)))
    with pytest.raises(FedboldError, match="no 'paper' recipe"):
        adapt(source_model, cohort, AdaptOptions(recipe="paper"))
    with pytest.raises(FedboldError, match="kind is 'encoder'"):
        adapt(pretrain({"site": cohort}), cohort)
    with pytest.raises(FedboldError, match="kind is 'source'"):
        predict(source_model, cohort)
    with pytest.raises(FedboldError, match="atlas"):
        adapt(source_model, replace(cohort, atlas=Atlas(size=40, name="other")))
    with pytest.raises(FedboldError, match="as a fraction"):
        AdaptOptions(prevalence=20)
    with pytest.raises(FedboldError, match="no device 'cuda:99'"):
        adapt(source_model, cohort, AdaptOptions(device="cuda:99"))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_the_gpu_agrees_with_the_cpu(site):
    def answers(device):
        model = train(site("source"), TrainingOptions(private=False, device=device))
        return adapt(model, site("target").cohort, AdaptOptions(device=device)).predictions

    assert answers("cuda").score == pytest.approx(answers("cpu").score, abs=0.02)
