from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg

from fedbold_common.encoders.connectome.edges import edge_features
from fedbold_common.errors import FedboldError
from fedbold_common.evaluation.metrics import auc
from fedbold_common.learning.cross_validation import cross_validate
from fedbold_common.learning.prediction import predict_unadapted
from fedbold_common.learning.pretraining import pretrain
from fedbold_common.learning.training import TrainingOptions, train, train_together


def test_edges_are_the_matrix_logarithm(site):
    subject = site("source", 2).cohort.subjects[0]
    points = subject.runs[0] / np.linalg.norm(subject.runs[0], axis=1, keepdims=True)
    moments = points.T @ points
    correlation = moments / np.sqrt(np.outer(moments.diagonal(), moments.diagonal()))
    edges = scipy.linalg.logm(0.3 * correlation + 0.7 * np.eye(40))[np.triu_indices(40, 1)]
    edges -= edges.mean()
    found = edge_features([subject], 0.7)[0, 0]
    assert found == pytest.approx(edges / np.linalg.norm(edges), abs=1e-5)


def test_federated_pretraining_equals_pooled_without_noise(site):
    cohorts = {name: site(name, size).cohort for name, size in zip("ABC", (8, 14, 20), strict=True)}
    everyone = tuple(subject for cohort in cohorts.values() for subject in cohort.subjects)
    federated = pretrain(cohorts, public=True)
    pooled = pretrain({"all": replace(cohorts["A"], subjects=everyone)}, public=True)
    assert federated.weights["reference"] == pytest.approx(pooled.weights["reference"], abs=1e-6)
    assert federated.card.cohort_size == 42
    assert [each.name for each in federated.card.sites] == ["A", "B", "C"]


@pytest.mark.parametrize("encoder", ["connectome", "graph"])
def test_private_training_together_learns_the_effect(site, encoder):
    sites = {name: site(name, 80, effect=0.6, time_points=80) for name in "ABC"}
    model = train_together(sites, TrainingOptions(encoder, epsilon=30))
    target = site("target", effect=0.6)
    assert auc(target.labels, predict_unadapted(model, target.cohort).probability) > 0.8


def test_cross_validation_scores_held_out_subjects(site):
    options = TrainingOptions(private=False)
    assert cross_validate(site("source", 80), options)["auc"] > 0.85
    assert cross_validate(site("source", 80, effect=0), options)["auc"] < 0.65


def test_mistakes_are_named(site, source_model):
    labelled = site("source", 12)
    with pytest.raises(FedboldError, match="0 positive and 12 negative"):
        train(replace(labelled, labels=np.zeros(12, int)))
    with pytest.raises(FedboldError, match="without noise from scans that are not public"):
        train(labelled, TrainingOptions(parent=source_model))
    with pytest.raises(FedboldError, match="`private=False`"):
        TrainingOptions(recipe="paper")
    with pytest.raises(FedboldError, match="contradict"):
        TrainingOptions(private=False, epsilon=4)
    for epsilon in (0, -1, float("nan"), float("inf")):
        with pytest.raises(FedboldError, match="`epsilon` is"):
            train(labelled, TrainingOptions(epsilon=epsilon))
