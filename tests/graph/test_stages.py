import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from fedbold_common.arrays import Checkpoint
from fedbold_common.data.cohort import Atlas, Cohort
from fedbold_common.encoders.head import HEAD_BIAS, HEAD_WEIGHT
from fedbold_common.encoders.lookup import make_encoder
from fedbold_common.encoders.schedule import Schedule
from fedbold_common.encoders.views import VIEW_NAMES
from fedbold_common.errors import FedboldError
from fedbold_common.learning.adaptation import AdaptOptions
from fedbold_common.learning.adaptation.pipeline import STEPS
from fedbold_common.learning.adaptation.step import Batch, Target
from fedbold_common.progress import silent
from fedbold_scenarios.synthetic import SyntheticSite, simulate

default_only = pytest.mark.parametrize("recipe", ["default"], indirect=True, scope="session")


def adapt(
    encoder,
    weights,
    subjects,
    recipe="default",
    epochs=2,
    seed=0,
    noise=0.0,
    path=None,
    progress=silent,
):
    """Run just the steps that change the network, which leave all that they learn in `weights`."""
    target = Target(
        encoder,
        encoder.target_weights(weights),
        Cohort(subjects, Atlas(size=encoder.regions)),
        options=AdaptOptions(recipe, epochs, seed),
        head_noise=noise,
        checkpoint=Checkpoint(path),
        progress=progress,
    )
    for name in ["mfe"] if recipe == "paper" else encoder.settings.steps:
        STEPS[name]().fit_transform(target)
    return target


def logits_of(encoder, weights, subjects):
    if "averages_views" in weights:
        return Batch(encoder, weights, Cohort(subjects, Atlas(size=encoder.regions))).logits
    return encoder.score(weights, subjects).logits


def same(first, second):
    return first.keys() == second.keys() and all((first[n] == second[n]).all() for n in first)


def test_a_source_model_is_linear_in_its_features(encoder, source, awkward_subjects):
    expected = encoder.features(source, awkward_subjects) @ source[HEAD_WEIGHT] + source[HEAD_BIAS]
    np.testing.assert_allclose(encoder.score(source, awkward_subjects).logits, expected, atol=1e-4)


def test_training_learns(encoder, source, sites):
    logits = encoder.score(source, sites["B"].cohort.subjects).logits
    assert roc_auc_score(sites["B"].labels, logits) > 0.9


def test_a_scan_scores_the_same_alone_and_in_a_batch(encoder, recipe, source, awkward_subjects):
    for weights in (source, adapt(encoder, source, awkward_subjects, recipe).weights):
        together = logits_of(encoder, weights, awkward_subjects)
        alone = [logits_of(encoder, weights, [subject])[0] for subject in awkward_subjects]
        assert np.isfinite(together).all()
        np.testing.assert_allclose(together, alone, rtol=0, atol=1e-6)


def test_one_seed_gives_one_result(encoder, recipe, sites):
    subjects, labels = sites["A"].cohort.subjects, sites["A"].labels

    def run(seed):
        schedule = Schedule(recipe, 1, seed)
        source = encoder.fit(encoder.initial_weights(0), subjects, labels, schedule, silent)
        return adapt(encoder, source, subjects, recipe, 1, seed).weights

    assert same(run(1), run(1))
    assert not same(run(1), run(2))


def test_a_resumed_adaptation_equals_an_unbroken_one(encoder, recipe, source, sites, tmp_path):
    job = encoder, source, sites["A"].cohort.subjects, recipe, 3

    def interrupt(stage, done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        adapt(*job, path=tmp_path / "state", progress=interrupt)
    reported = []
    resumed = adapt(
        *job, path=tmp_path / "state", progress=lambda _, done, __: reported.append(done)
    )
    unbroken = adapt(*job)
    assert reported == [2, 3]
    assert same(resumed.weights, unbroken.weights)
    assert resumed.curves == unbroken.curves


def test_the_papers_inference_averages_probabilities(encoder, source, sites):
    subjects = sites["A"].cohort.subjects
    weights = adapt(encoder, source, subjects, "paper").weights
    weights[f"warping.{HEAD_BIAS}"] += 3
    branches = [{name: weights[f"{view}.{name}"] for name in source} for view in VIEW_NAMES]
    expected = np.mean([expit(logits_of(encoder, each, subjects)) for each in branches], axis=0)
    np.testing.assert_allclose(expit(logits_of(encoder, weights, subjects)), expected)


def test_adaptation_replaces_stale_batch_norm_statistics(encoder, recipe, source, sites):
    stale = {name: array + 5 * ("running" in name) for name, array in source.items()}
    subjects = sites["A"].cohort.subjects
    assert same(*(adapt(encoder, each, subjects, recipe).weights for each in (stale, source)))


@default_only
def test_a_long_default_adaptation_transfers_and_does_not_collapse(encoder, source, sites):
    subjects, labels = sites["C"].cohort.subjects, sites["C"].labels
    before = encoder.score(source, subjects).logits
    adapted = adapt(encoder, source, subjects, epochs=30)
    after = logits_of(encoder, adapted.weights, subjects)
    assert roc_auc_score(labels, after) > 0.8
    assert after.std() > 0.7 * before.std()
    losses = adapted.curves["consistency loss"]
    assert np.mean(losses[-10:]) < np.mean(losses[:10])


@default_only
def test_probabilities_stay_modest_when_labels_are_noise(encoder, sites):
    labels = np.random.default_rng(0).permutation(sites["B"].labels)
    subjects = sites["B"].cohort.subjects
    weights = encoder.fit(encoder.initial_weights(0), subjects, labels, Schedule(), silent)
    assert encoder.score(weights, sites["C"].cohort.subjects).logits.std() < 0.6


@default_only
def test_importance_finds_the_region_that_the_head_reads(encoder, sites):
    weights = encoder.initial_weights(0)
    head = np.zeros((16, 128))
    head[5] = np.random.default_rng(0).normal(size=128)
    weights |= {HEAD_WEIGHT: head.ravel(), HEAD_BIAS: np.zeros(1)}
    subjects = sites["A"].cohort.subjects
    target = adapt(encoder, weights, subjects)
    importance = encoder.region_importance(target.weights, subjects)
    assert importance.argmax() == 5
    assert importance.min() >= 0


@pytest.mark.parametrize(
    ("regions", "settings", "absent"),
    [
        (16, {"spatial_attention": False}, "spatial"),
        (16, {"temporal_attention": False}, "temporal"),
        (16, {"temporal_attention": False, "readout": "mean"}, "temporal"),
        (400, {"views": ["warping", "slicing"]}, "receptive_field"),
    ],
)
def test_ablations_leave_their_part_out(regions, settings, absent):
    site = simulate(SyntheticSite("A", 4, time_points=70), Atlas(size=regions))
    subjects = site.cohort.subjects
    encoder = make_encoder("graph", regions, settings, "cpu")
    source = encoder.fit(encoder.initial_weights(0), subjects, site.labels, Schedule(), silent)
    weights = adapt(encoder, source, subjects).weights
    assert not any(absent in name for name in weights)
    assert np.isfinite(logits_of(encoder, weights, subjects)).all()


@pytest.mark.parametrize(
    "settings",
    [
        {"views": ["warping"]},
        {"views": ["warping", "warping"]},
        {"views": ["warping", "slicing"], "start_branch": "receptive_field"},
    ],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(FedboldError, match="Bad setting"):
        make_encoder("graph", 16, settings)


def test_weights_of_another_atlas_and_a_lone_subject_are_refused(encoder, source, sites):
    subjects = sites["A"].cohort.subjects
    with pytest.raises(FedboldError, match=r"do(es)? not fit its (atlas|card)"):
        make_encoder("graph", 17, encoder.settings.model_dump()).score(source, subjects)
    with pytest.raises(FedboldError, match="two subjects or more"):
        adapt(encoder, source, subjects[:1])


@default_only
def test_adaptation_undoes_noise_on_the_head(encoder, source, sites):
    subjects, labels = sites["C"].cohort.subjects, sites["C"].labels
    head = source[HEAD_WEIGHT]
    gains = []
    for seed in range(4):
        noise = 15 * head.std() * np.random.default_rng(seed).normal(size=head.shape)
        noisy = source | {HEAD_WEIGHT: head + noise}
        adapted = adapt(encoder, noisy, subjects, epochs=0, noise=0.005).weights
        before, after = (logits_of(encoder, each, subjects) for each in (noisy, adapted))
        gains.append(roc_auc_score(labels, after) - roc_auc_score(labels, before))
    assert np.mean(gains) > 0.03


def test_a_cohort_with_no_signal_adapts_to_finite_weights(
    encoder, recipe, source, awkward_subjects
):
    weights = adapt(encoder, source, awkward_subjects[-1:] * 5, recipe).weights
    assert all(np.isfinite(array).all() for array in weights.values())
