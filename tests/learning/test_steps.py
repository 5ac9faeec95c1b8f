"""Each adaptation step does its own job, for the built-in encoders and for the smallest one."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from fedbold_common.encoders.head import HEAD_WEIGHT
from fedbold_common.encoders.lookup import encoder_of
from fedbold_common.encoders.losses import scale_free_consistency, scale_free_gradient
from fedbold_common.learning.adaptation import AdaptOptions, adapt
from fedbold_common.learning.adaptation.frozen import FrozenSite
from fedbold_common.learning.adaptation.mfe import pseudo_labels, shot_gradient
from fedbold_common.learning.adaptation.pipeline import Pipeline
from fedbold_common.learning.adaptation.signatures import scan_signatures
from fedbold_common.learning.adaptation.step import Batch
from fedbold_common.learning.training import TrainingOptions, train
from fedbold_common.models.model_file import Model


@pytest.fixture(scope="module")
def sources(site, source_model):
    graph = train(site("source", 60, time_points=80), TrainingOptions("graph", private=False))
    return {"connectome": source_model, "graph": graph}


def adapted(source, cohort, steps, **options):
    """What the run records, and its subjects once scored, with only these steps on the card."""
    card = source.card.revised(settings=source.card.settings | {"steps": steps})
    result = adapt(Model(card, source.weights), cohort, AdaptOptions(adjust=(), **options))
    site = FrozenSite.load(result.model.weights)
    pipeline, weights = Pipeline.thaw(site.about.scanners[0], site.arrays[0])
    batch = Batch(encoder_of(result.model.card), weights, cohort, networks=site.about.networks)
    batch.signatures = scan_signatures(cohort.subjects)
    pipeline.transform(batch)
    return result.steps, batch


def with_noise(source, size, seed):
    head = source.weights[HEAD_WEIGHT]
    noise = size * head.std() * np.random.default_rng(seed).normal(size=head.shape)
    weights = source.weights | {HEAD_WEIGHT: (head + noise).astype(np.float32)}
    return Model(source.card.revised(head_noise=0.01), weights)


@pytest.mark.parametrize(
    ("encoder", "titles"),
    [
        ("connectome", ["site centring", "privacy-noise filtering", "MFE", "smoothing"]),
        ("graph", ["batch-norm", "privacy-noise filtering", "MFE"]),
    ],
)
def test_a_default_run_takes_and_records_every_step(site, sources, encoder, titles):
    steps = adapt(with_noise(sources[encoder], 1, 0), site("target", 10).cohort).steps
    found = [title for step in steps for title in titles if step.startswith(title)]
    assert found == titles


@pytest.mark.parametrize("encoder", ["connectome", "graph"])
def test_centring_removes_what_the_scanner_adds_to_everyone(site, sources, encoder):
    cohort = site("target", 20, connectivity_offset=1.0, time_points=80).cohort
    before, after = (
        adapted(sources[encoder], cohort, steps)[1].features for steps in ([], ["centre"])
    )
    assert np.linalg.norm(before.mean(0)) > 0.5
    assert np.linalg.norm(after.mean(0)) < 0.1


def test_batch_norm_forgets_the_sources_statistics(site, sources):
    source, cohort = sources["graph"], site("target", 8, time_points=80).cohort
    stale = {name: array + 5 * ("running" in name) for name, array in source.weights.items()}

    def gap(steps):
        models = source, Model(source.card, stale)
        first, second = (adapted(each, cohort, steps)[1].logits for each in models)
        return np.abs(first - second).max()

    assert gap(["batch_norm"]) < 1e-5 < 0.05 < gap([])


@pytest.mark.parametrize(
    ("encoder", "first", "step", "size"),
    [
        ("connectome", "centre", "filter", 8),
        ("connectome", "centre", "smooth", 8),
        ("graph", "batch_norm", "filter", 20),
        ("graph", "centre", "smooth", 20),
    ],
)
def test_a_step_wins_back_accuracy_from_noise(site, sources, encoder, first, step, size):
    target, gains = site("target", 100 if encoder == "connectome" else 50, time_points=80), []
    for seed in range(6 if encoder == "connectome" else 3):
        noisy = with_noise(sources[encoder], size, seed)
        without, with_it = (
            roc_auc_score(target.labels, adapted(noisy, target.cohort, steps)[1].logits)
            for steps in ([first], [first, step])
        )
        gains.append(with_it - without)
    assert np.mean(gains) > 0.02


@pytest.mark.parametrize(("encoder", "first"), [("connectome", "centre"), ("graph", "batch_norm")])
def test_mfe_brings_the_branches_closer(site, sources, encoder, first):
    cohort = site("target", 20, time_points=80).cohort
    before, after = (
        scale_free_consistency(
            adapted(sources[encoder], cohort, [first, "mfe"], epochs=n)[1].by_branch.T
        )
        for n in (0, 10)
    )
    assert after < 0.9 * before


@pytest.mark.parametrize("encoder", ["connectome", "graph"])
def test_shot_keeps_the_ranking_and_grows_confident(site, sources, encoder):
    target, options = (
        site("target", 30, time_points=80),
        AdaptOptions(method="shot", prevalence=0.5, adjust=()),
    )
    before, after = (
        adapt(sources[encoder], target.cohort, replace(options, epochs=n)) for n in (0, 6)
    )
    assert after.steps[-1] == "SHOT"
    before, after = before.predictions.probability, after.predictions.probability
    assert roc_auc_score(target.labels, after) > 0.8
    assert np.abs(after - 0.5).mean() > 1.01 * np.abs(before - 0.5).mean()


def test_shot_relabels_by_cluster():
    features = np.array([[1.0, 0.1]] * 3 + [[0.1, 1.0]] * 3)
    logits = np.array([2.0, 2.0, -1.0, -2.0, -2.0, 1.0])
    assert pseudo_labels(features, logits).tolist() == [1, 1, 1, 0, 0, 0]


@given(st.integers(0, 1000), st.integers(2, 3), st.integers(2, 20))
def test_written_out_gradients_equal_autograds(seed, branches, subjects):
    values = np.random.default_rng(seed).normal(size=(branches, subjects))
    scores = torch.tensor(values, requires_grad=True)
    loss = scale_free_consistency(list(scores))
    found, gradient = scale_free_consistency(values), scale_free_gradient(values)
    assert found == pytest.approx(loss.item(), abs=1e-9)
    np.testing.assert_allclose(gradient, torch.autograd.grad(loss, scores)[0], atol=1e-7)

    def entropy(p):
        return torch.special.entr(p) + torch.special.entr(1 - p)

    labels, probabilities = (values[1] > 0).astype(float), scores[0].sigmoid()
    misfit = torch.nn.functional.binary_cross_entropy(probabilities, torch.tensor(labels))
    loss = entropy(probabilities).mean() - entropy(probabilities.mean()) + 0.3 * misfit
    expected = torch.autograd.grad(loss, scores)[0][0]
    np.testing.assert_allclose(shot_gradient(values[0], labels), expected, atol=1e-9)


def test_features_take_the_branches_memory_unless_a_step_still_holds_them(site, source_model):
    encoder, cohort = encoder_of(source_model.card, "cpu"), site("target", 6).cohort
    free, held = (Batch(encoder, source_model.weights, cohort) for _ in range(2))
    place, view = id(free.branches), held.branches[1]
    mean, before = held.branches.mean(axis=0), view.copy()
    assert id(free.final_features) == place
    np.testing.assert_array_equal([free.final_features, held.final_features], [mean, mean])
    np.testing.assert_array_equal(view, before)
