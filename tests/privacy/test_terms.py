"""No subject moves another's term or score, to the last bit, whatever the model and the request."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from fedbold_common.data.cohort import Atlas
from fedbold_common.encoders.lookup import encoder_of
from fedbold_common.encoders.memo import remember_features
from fedbold_common.learning.cohort_table import CohortJob
from fedbold_common.learning.prediction import predict_unadapted
from fedbold_common.learning.pretraining import pretrain, pretraining_task
from fedbold_common.learning.training import TrainingOptions, train, training_job
from fedbold_common.learning.validation import EvaluateJob
from fedbold_common.models.card import Contributor
from fedbold_common.models.model_file import Model
from fedbold_common.privacy.accounting import privacy_terms
from fedbold_scenarios.synthetic import SyntheticSite, simulate

pytestmark = pytest.mark.usefixtures("plugin")

ATLAS = Atlas(size=12, name="synthetic")
TERMS = privacy_terms(2, 1e-5)
SITE = simulate(SyntheticSite("site", subjects=21, time_points=45), ATLAS)
ENCODERS = ["connectome", "graph", "lab:Careless"]
VALUES = ["cancelling", "huge", "denormal"]


def crafted(like, values, random, largest):
    """An array of the shape and type of `like`."""
    if values == "cancelling":
        array = random.choice([largest, -largest, 2, -1, 0], like.shape)
    else:
        scale = largest if values == "huge" else 9 * np.finfo(like.dtype).smallest_subnormal
        array = scale * random.uniform(-1, 1, like.shape)
        # Among ordinary values too, or every term would be zero.
        array = np.where(random.random(like.shape) < 0.5, array, random.normal(size=like.shape))
    return array.astype(like.dtype)


def crafted_model(model, values, random):
    largest = 2.0 ** random.choice([30, 127]) if values == "huge" else 2.0**30
    floats = {name: each for name, each in model.weights.items() if each.dtype.kind == "f"}
    chosen = [name for name in floats if random.random() < 0.5 and "running" not in name]
    weights = {name: crafted(floats[name], values, random, largest) for name in chosen}
    return Model(model.card, model.weights | weights)


def job_maker(kind, encoder, values, random):
    if kind == "pretrain":
        task = pretraining_task(encoder, ATLAS)
        return lambda: task.job([], None, "cpu")
    if kind == "cohort":
        return lambda: CohortJob([], TERMS)
    if kind == "validate":
        model = crafted_model(train(SITE, TrainingOptions(encoder)), values, random)
        return lambda: EvaluateJob(model, Contributor(name="A"), TERMS, "cpu")
    parent = None
    if kind == "train from":
        parent = crafted_model(pretrain({"A": SITE.cohort}, encoder), values, random)
    if kind == "continue":
        # A public head reads every edge, and a private one its networks.
        earlier = TrainingOptions(encoder, public=values != "huge")
        parent = crafted_model(train(SITE, earlier), values, random)
    options = TrainingOptions(encoder, parent=parent, device="cpu")
    return lambda: training_job([SITE], [], options)


def crafted_requests(job, values, random):
    """One for each kind of round."""
    layouts = {str(job.takes(index)): index for index in range(job.rounds)}
    return {
        index: {
            name: crafted(np.zeros(each.shape, each.dtype), values, random, 1e6)
            for name, each in job.takes(index).items()
        }
        for index in layouts.values()
    }


@pytest.mark.parametrize("values", VALUES)
@pytest.mark.parametrize(
    ("kind", "encoder"),
    [
        *product(["pretrain", "train", "train from", "continue", "validate"], ENCODERS),
        ("cohort", "connectome"),
    ],
)
def test_removing_any_subject_leaves_every_other_term_bit_for_bit(kind, encoder, values):
    random = np.random.default_rng([VALUES.index(values), ENCODERS.index(encoder), len(kind)])
    make, everyone = job_maker(kind, encoder, values, random), range(5 if encoder == "graph" else 9)
    requests = crafted_requests(make(), values, random)

    def run(indices):
        """A new job's sums, and the bytes of each subject's terms before they are bounded."""
        job, terms = make(), {}
        term = job.term

        def recorded(request, round_index, subject, label):
            found = term(request, round_index, subject, label)
            terms[round_index, subject] = [each.tobytes() for each in found.values()]
            return found

        job.term = recorded
        for index, request in requests.items():
            job.check_request(request, index)
        sums = [job.statistics(sent, index, SITE.take(indices)) for index, sent in requests.items()]
        return np.concatenate([each.ravel() for found in sums for each in found.values()]), terms

    whole, all_terms = run(everyone)
    assert len(all_terms) == len(everyone) * len(requests)
    assert whole.any()
    for removed in everyone:
        rest, terms = run(random.permutation([each for each in everyone if each != removed]))
        assert terms.items() < all_terms.items()
        assert np.array_equal(rest + run([removed])[0], whole)


@pytest.fixture
def cancelling():
    """A source model whose features are what rounding leaves of large, opposite products."""
    model = train(SITE)
    random, networks = np.random.default_rng(0), model.weights["networks"].shape
    components, alike = np.zeros((8, 78), np.float32), np.not_equal(*np.triu_indices(12))
    for row in components:
        places = np.sort(random.choice(np.flatnonzero(alike), 4, replace=False))
        row[places] = 2.0**30, 2, -(2.0**30), -1
    weights = {
        "reference": -1e4 * np.eye(1, 66, dtype=np.float32)[0],
        "networks": np.ones(networks, np.float32),
        "components": components,
        "head.weight": np.ones(8, np.float32),
        "head.bias": np.zeros(1, np.float32),
    }
    settings = model.card.settings | {"components": 8, "weakest_network_weight": 1.0}
    return Model(model.card.revised(settings=settings), weights)


def test_cancelling_weights_let_no_subject_move_validations_histogram_by_more_than_one(cancelling):
    def histogram(indices):
        job = EvaluateJob(cancelling, Contributor(name="A"), TERMS, "cpu")
        return job.statistics({}, 0, SITE.take(indices))["scores"]

    for size in range(2, 22):
        assert np.linalg.norm(histogram(range(size)) - histogram(range(1, size))) == 1


def test_a_centre_on_a_subjects_features_leaves_the_gradients_sensitivity_at_one():
    parent = pretrain({"A": SITE.cohort}, public=True, settings={"components": 0})
    card = parent.card.revised(settings=parent.card.settings | {"components": 8})
    components = np.random.default_rng(0).normal(size=(8, 78)).astype(np.float32)
    parent = Model(card, parent.weights | {"components": components})
    options = TrainingOptions(parent=parent)
    for size in range(2, 22):
        job, last = training_job([SITE], [], options), SITE.take([size - 1])
        # What rounding leaves of that subject's features is then scaled to unit length.
        sums = job.statistics({}, 0, last)
        centre, half = np.r_[sums["feature_sum"], sums["detail_sum"]], np.array([0.5])
        request = {"centre": centre, "prevalence": half, "detail": half, "head": 0 * centre}
        whole, rest = (
            training_job([SITE], [], options).statistics(request, 1, SITE.take(range(first, size)))
            for first in (0, 1)
        )
        assert np.linalg.norm(whole["gradient"] - rest["gradient"]) <= 1 + 1e-12


@pytest.mark.parametrize("encoder", [*ENCODERS, "cancelling"])
def test_a_source_models_score_does_not_depend_on_the_batch(encoder, cancelling):
    model = cancelling if encoder == "cancelling" else train(SITE, TrainingOptions(encoder))
    together = predict_unadapted(model, SITE.cohort).probability
    alone = [predict_unadapted(model, SITE.cohort.take([n])).probability[0] for n in range(21)]
    assert together.tolist() == alone


def test_threads_remembered_features_and_the_place_in_memory_change_no_bit():
    site = simulate(SyntheticSite("site", subjects=5, time_points=300), Atlas(size=200))
    model, subjects = train(site), site.cohort.subjects

    def features(subjects):
        return encoder_of(model.card).score(model.weights, subjects).features

    def shifted(run):
        moved = np.empty(run.size + 1, run.dtype)[1:].reshape(run.shape)
        moved[:] = run
        return moved

    with threadpool_limits(1):
        expected = features(subjects)
    with threadpool_limits(2):
        assert np.array_equal(features(subjects), expected)
        assert np.array_equal(features(subjects[:1]), expected[:1])
        moved = [replace(each, runs=tuple(map(shifted, each.runs))) for each in subjects]
        assert np.array_equal(features(moved), expected)
        with remember_features():
            encoder_of(model.card).connectivity(subjects[1:])
            assert np.array_equal(features(subjects), expected)
