import numpy as np
import pytest

from fedbold_common.encoders.head import HEAD_WEIGHT
from fedbold_common.encoders.lookup import make_encoder
from fedbold_common.encoders.views import VIEW_NAMES
from fedbold_common.models.card import Card


@pytest.fixture(scope="module")
def cohorts(sites):
    return [site.cohort for site in sites.values()]


@pytest.fixture(scope="module")
def job_of(encoder, recipe, cohorts):
    def make(rounds=1, epochs=1, **settings):
        changed = make_encoder("graph", 16, encoder.settings.model_dump() | settings)
        atlas = cohorts[0].atlas
        card = Card(kind="encoder", encoder="graph", recipe=recipe, atlas=atlas, cohort_size=0)
        job = changed.pretraining_job(card, rounds, 0)
        job.adam = job.adam.lasting(epochs)
        return job

    return make


def run_rounds(job, cohorts):
    state = job.start()
    for index in range(job.rounds):
        parts = [job.statistics(job.request(state, index), index, each) for each in cohorts]
        total = {name: sum(part[name] for part in parts) for name in parts[0]}
        assert all(np.abs(array).max() < 1e8 for array in total.values())
        state = job.update(state, total, index)
    return state


def test_a_round_is_the_size_weighted_mean_of_the_sites(job_of, cohorts):
    alone = [run_rounds(job_of(), [each]) for each in cohorts]
    together = run_rounds(job_of(), cohorts)
    assert together.pop("cohort_size") == 96
    for name, array in together.items():
        expected = np.average([each[name] for each in alone], axis=0, weights=[24, 40, 32])
        np.testing.assert_allclose(array, expected, rtol=1e-5, atol=1e-6)


def test_the_encoder_is_the_mean_branch_or_the_chosen_one(job_of, cohorts):
    name, state = "first.embedding", run_rounds(job_of(rounds=3, epochs=2), cohorts)
    weights = job_of().result(state).weights
    mean = np.mean([state[f"{view}.{name}"] for view in VIEW_NAMES], axis=0)
    np.testing.assert_allclose(weights[name], mean, atol=1e-6)
    assert HEAD_WEIGHT not in weights

    chosen = job_of(start_branch="slicing").result(state).weights[name]
    assert np.array_equal(chosen, state[f"slicing.{name}"])
    assert not np.array_equal(chosen, weights[name])


def test_batch_norm_statistics_never_leave_a_site(encoder, job_of, cohorts):
    job = job_of()
    sent = job.contribute(job.start(), 0, cohorts[0])
    assert set(sent) == {*job.start(), "loss", "count"}
    assert not [name for name in sent if "running" in name]
    untrained = job.result(job.start() | {"cohort_size": sent["count"]}).weights
    for name, array in encoder.initial_weights(0).items():
        np.testing.assert_allclose(untrained[name], array, rtol=1e-4, atol=1e-5)


def test_every_round_trains(job_of, cohorts):
    job, name = job_of(rounds=5), "slicing.first.embedding"
    for index in range(5):
        sent = job.statistics(job.start(), index, cohorts[0].take(range(4)))
        assert not np.allclose(sent[name] / 4, job.start()[name])


@pytest.mark.parametrize("recipe", ["default"], indirect=True, scope="session")
def test_default_pretraining_keeps_features_varied(encoder, job_of, cohorts):
    def effective_rank(weights):
        features = encoder.features(weights, cohorts[1].subjects)
        variances = np.linalg.svd(features - features.mean(0), compute_uv=False) ** 2
        return variances.sum() ** 2 / (variances**2).sum()

    job = job_of(encoder.pretraining_rounds, epochs=None)
    before = effective_rank(encoder.initial_weights(0))
    assert effective_rank(job.result(run_rounds(job, cohorts)).weights) > 0.7 * before
