"""The argument of docs/differential-privacy.md, one step a test."""

from dataclasses import replace

import dp_accounting
import numpy as np
import pytest
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedbold_common.data.cohort import Atlas, Classes, Subject, standardise
from fedbold_common.job import run_here
from fedbold_common.learning.pretraining import pretraining_task
from fedbold_common.learning.tasks import CohortTask, EvaluateTask, ModelReference, TrainTask
from fedbold_common.learning.training import TrainingOptions, train
from fedbold_common.models.card import Contributor
from fedbold_common.privacy import accounting, mechanism
from fedbold_scenarios.synthetic import SyntheticSite, simulate

ATLAS = Atlas(size=12, name="synthetic")
SITE = simulate(SyntheticSite("site", subjects=12, time_points=60), ATLAS)
JOBS = [
    *(f"{kind} {name}" for kind in ("pretrain", "train") for name in ("connectome", "graph")),
    "continue connectome",
    "cohort",
    "evaluate",
]


def job_of(kind, sites=1, colluding=None, epsilon=4):
    terms = accounting.privacy_terms(epsilon, 1e-5, colluding)
    parent = None
    if kind.startswith("pretrain"):
        task = pretraining_task(
            kind.split()[1], ATLAS, rounds=2, epsilon=epsilon, colluding_sites=colluding
        )
    elif kind == "cohort":
        task = CohortTask(atlas=ATLAS, classes=SITE.classes, privacy=terms)
    elif kind == "evaluate":
        parent = train(SITE, TrainingOptions(private=False))
        reference = ModelReference(name="model", sha256=parent.sha256)
        task = EvaluateTask(atlas=ATLAS, parent=reference, privacy=terms)
    else:
        classes = Classes(positive="1", negative="2")
        task = TrainTask(encoder=kind.split()[1], atlas=ATLAS, classes=classes, privacy=terms)
        if kind.startswith("continue"):
            parent = train(SITE, TrainingOptions(public=True))
            reference = ModelReference(name="model", sha256=parent.sha256)
            task = task.model_copy(update={"parent": reference})
    return task.job([Contributor(name=str(n)) for n in range(sites)], parent)


@st.composite
def extreme_runs(draw):
    random = np.random.default_rng(draw(st.integers(0, 1000)))
    points = draw(st.sampled_from([20, 41, 400]))
    run = random.normal(size=(points, ATLAS.size))
    shape = draw(st.sampled_from(["noise", "one signal", "spike", "half flat", "all flat"]))
    if shape == "one signal":
        run = run[:, :1] * random.choice([-1, 1], ATLAS.size)
    elif shape == "spike":
        run[points // 2] *= 1e8
    elif shape != "noise":
        run[:, : ATLAS.size if shape == "all flat" else ATLAS.size // 2] = 3
    return standardise(run * draw(st.sampled_from([1e-30, 1, 1e30])))


@pytest.mark.parametrize("kind", JOBS)
@given(
    runs=st.lists(extreme_runs(), min_size=1, max_size=3),
    label=st.integers(0, 1),
    removed=st.integers(0, 11),
    state_scale=st.sampled_from([1, -1, 1e6]),
    number=st.none() | st.floats(),
)
def test_one_subject_moves_no_statistic_past_its_sensitivity(
    kind, runs, label, removed, state_scale, number
):
    job = job_of(kind)
    known = {"age": number, "mean_fd": number, "sex": "male"} if kind == "cohort" else {}
    subjects = (Subject("extreme", tuple(runs), **known), *SITE.cohort.subjects)
    larger = replace(
        SITE, cohort=replace(SITE.cohort, subjects=subjects), labels=np.r_[label, SITE.labels]
    )
    smaller = SITE.take(index for index in range(12) if index != removed)
    state = job.start()
    for round_index in range(job.rounds):
        # The bound must hold for whatever state a coordinator sends.
        sent = {name: state_scale * array for name, array in state.items()}
        usual = job.statistics(sent, round_index, SITE)
        releases = job.gives(round_index)
        assert usual.keys() == releases.keys()
        for neighbour in (larger, smaller):
            for name, array in job.statistics(sent, round_index, neighbour).items():
                moved = np.linalg.norm(array - usual[name])
                assert moved <= releases[name].sensitivity * (1 + 1e-12), name
        state = job.update(state, usual, round_index)


@pytest.mark.parametrize("kind", JOBS)
@pytest.mark.parametrize(("sites", "colluding"), [(1, None), (5, 2)])
def test_the_noise_that_is_sent_meets_epsilon_by_another_accountant(
    kind, sites, colluding, monkeypatch
):
    if kind == "evaluate":
        sites, colluding = 1, None  # A site validates alone.
    monkeypatch.setattr(mechanism, "gaussian_noise", lambda shape, _: np.ones(shape))
    job, accountant = job_of(kind, sites, colluding), dp_accounting.pld.PLDAccountant()
    state = job.start()
    for round_index in range(job.rounds):
        plain = job.statistics(state, round_index, SITE)
        for name, sent in job.contribute(
            job.request(state, round_index), round_index, SITE
        ).items():
            honest_noise = (sent - plain[name]).min() * np.sqrt(sites - (colluding or 0))
            sensitivity = job.gives(round_index)[name].sensitivity
            accountant.compose(dp_accounting.GaussianDpEvent(honest_noise / sensitivity))
        state = job.update(state, plain, round_index)
    assert accountant.get_epsilon(1e-5) == pytest.approx(4, abs=0.01)
    assert sum(map(job.round_mu_squared, range(job.rounds))) == pytest.approx(job.mu_squared)


@pytest.mark.parametrize("kind", JOBS[:-2])
def test_a_model_depends_on_its_subjects_through_the_noised_sums_alone(kind):
    job, sent = job_of(kind), []
    contribute = job.contribute
    job.contribute = lambda *arguments: sent.append(contribute(*arguments)) or sent[-1]
    model = run_here(job, [SITE])
    coordinator = job_of(kind)
    state = coordinator.start()
    for round_index, total in enumerate(sent):
        state = coordinator.update(state, total, round_index)
    assert coordinator.result(state).sha256 == model.sha256


def test_the_noise_is_standard_normal():
    assert scipy.stats.kstest(mechanism.gaussian_noise((200_000,), b"key"), "norm").statistic < 0.01


def test_under_a_secret_only_the_same_sums_get_the_same_noise():
    job, fewer = job_of("pretrain connectome"), SITE.take(range(11))

    def noise(data, secret):
        sent, plain = job.contribute({}, 0, data, secret), job.statistics({}, 0, data)
        return np.concatenate([sent[name] - plain[name] for name in sent])

    first = noise(SITE, b"one")
    assert np.array_equal(first, noise(SITE, b"one"))
    for other in (noise(fewer, b"one"), noise(SITE, b"two"), noise(SITE, None)):
        assert not (first == other).any()


def test_no_seed_reproduces_the_noise():
    def head():
        np.random.seed(0)
        torch.manual_seed(0)
        return train(SITE, TrainingOptions(seed=0)).weights["head.weight"]

    assert not np.allclose(head(), head(), rtol=0.01)


@pytest.mark.parametrize(("epsilon", "worst"), [(8, 0.88), (4, 0.74)])
def test_the_worst_case(epsilon, worst):
    terms = accounting.privacy_terms(epsilon, 1e-5)
    assert accounting.worst_case_auc(terms) == pytest.approx(worst, abs=0.005)
