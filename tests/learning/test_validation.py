"""One site's noised validation: close to the truth, honest about its error, and blind to motion."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import ndtr

from fedbold_common.data.cohort import Atlas
from fedbold_common.evaluation.histograms import histogram_metrics
from fedbold_common.evaluation.metrics import auc
from fedbold_common.job import run_here
from fedbold_common.learning.prediction import predict_unadapted
from fedbold_common.learning.tasks import EvaluateTask, ModelReference
from fedbold_common.learning.training import TrainingOptions, train
from fedbold_common.models.card import Contributor, Validation
from fedbold_common.models.describe import describe_card
from fedbold_common.privacy import mechanism
from fedbold_common.privacy.accounting import privacy_terms
from fedbold_scenarios.synthetic import SyntheticSite, simulate

SITE = simulate(SyntheticSite("site", subjects=150, time_points=20), Atlas(size=4))
MODEL = train(SITE, TrainingOptions(private=False))


@pytest.fixture
def validate(monkeypatch):
    """Validate on given scores and log motion, with seeded noise."""
    random = np.random.default_rng(0)
    monkeypatch.setattr(mechanism, "gaussian_noise", lambda shape, _: random.standard_normal(shape))

    def run(scores, motion, epsilon=2):
        parent = ModelReference(name="model", sha256=MODEL.sha256)
        task = EvaluateTask(
            atlas=MODEL.card.atlas, parent=parent, privacy=privacy_terms(epsilon, 1e-5)
        )
        job = task.job([Contributor(name="other")], MODEL)
        values = np.column_stack([scores, motion])
        job._score_and_motion = dict(zip(SITE.cohort.subjects, values, strict=True)).get
        return run_here(job, [SITE]).card.validation

    return run


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (-0.4, 0.2), (3, 4)])
def test_the_intervals_cover_the_truth_whatever_the_scores_scale(validate, offset, scale):
    random, truth = np.random.default_rng(1), ndtr(0.8 / 2**0.5)
    found = [
        validate(
            offset + scale * (random.normal(size=150) + 0.8 * SITE.labels),
            random.normal(-2, 0.6, 150),
        )
        for _ in range(80)
    ]
    assert np.mean([each.auc for each in found]) == pytest.approx(truth, abs=0.03)
    assert np.mean([each.auc_interval[0] < truth < each.auc_interval[1] for each in found]) >= 0.89
    assert np.mean([np.ptp(each.auc_interval) for each in found]) < 0.26


def test_a_score_that_only_follows_head_motion_validates_near_chance(validate):
    random, found = np.random.default_rng(2), []
    for _ in range(20):
        restlessness = random.normal(size=150) + SITE.labels
        scores = restlessness + random.normal(size=150)  # Its own AUC is 0.69.
        found.append(validate(scores, 0.5 * restlessness - 2.3, epsilon=8).auc)
    assert np.mean(found) == pytest.approx(0.5, abs=0.04)


def test_noise_widens_the_interval_and_can_hide_a_class():
    counts = np.array([[20, 15, 12, 10, 8, 5], [5, 8, 10, 12, 15, 20.0]])
    exact, noised = (np.ptp(histogram_metrics(counts, noise).auc_interval) for noise in (0, 4))
    assert noised > 1.3 * exact
    assert histogram_metrics(counts * [[1], [0.05]], 4) is None


def test_stored_figures_from_training_sites_are_not_shown_as_validation():
    stored = Validation(
        auc=0.93,
        balanced_accuracy=0.9,
        subjects=50,
        sites=[Contributor(name="A")],
        privacy=privacy_terms(4, 1e-5),
        independent=False,
    )
    shown = dict(describe_card(MODEL.card.revised(validation=stored)))["Validation"]
    assert shown.startswith("None.")
    assert "0.93" not in shown


def test_with_little_noise_it_matches_the_models_own_scores(site, source_model):
    data = site("A", 300, effect=0.1)
    still = replace(
        data.cohort,
        subjects=tuple(
            replace(each, mean_fd=0.1 + n % 7 / 50) for n, each in enumerate(data.cohort.subjects)
        ),
    )
    parent = ModelReference(name="model", sha256=source_model.sha256)
    task = EvaluateTask(atlas=still.atlas, parent=parent, privacy=privacy_terms(100, 1e-5))
    job = task.job([Contributor(name="A")], source_model)
    found = run_here(job, [replace(data, cohort=still)]).card.validation
    direct = auc(data.labels, predict_unadapted(source_model, still).score)
    assert found.auc == pytest.approx(direct, abs=0.03)
    assert found.subjects == pytest.approx(300, abs=3)
