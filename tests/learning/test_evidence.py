"""A model is as sure as its evidence allows."""

from dataclasses import replace

import numpy as np
import pytest

from fedbold_common.data.labels import label_cohort
from fedbold_common.data.options import LabelOptions
from fedbold_common.data.scans import read_cohort
from fedbold_common.evaluation.metrics import auc, expected_calibration_error
from fedbold_common.job import run_here
from fedbold_common.learning.adaptation import AdaptOptions, SiteKnowledge, adapt
from fedbold_common.learning.evidence import exact_evidence, private_evidence, with_validation
from fedbold_common.learning.prediction import predict
from fedbold_common.learning.tasks import EvaluateTask, ModelReference
from fedbold_common.learning.training import TrainingOptions, train, train_together
from fedbold_common.models.card import Contributor, Evidence, Figures, SiteFigures, Validation
from fedbold_common.models.describe import describe_card
from fedbold_common.models.model_file import Model
from fedbold_common.privacy import mechanism
from fedbold_common.privacy.accounting import privacy_terms
from fedbold_common.privacy.mechanism import unit_rows

USUAL = 0.78
HALF = AdaptOptions(prevalence=0.5)


@pytest.fixture(autouse=True)
def _seeded_noise(monkeypatch):
    random = np.random.default_rng(0)
    monkeypatch.setattr(mechanism, "gaussian_noise", lambda shape, _: random.standard_normal(shape))


def shuffled(labelled):
    return replace(labelled, labels=np.random.default_rng(1).permutation(labelled.labels))


def decided(answers):
    return np.mean(answers.decision != "defer")


@pytest.mark.parametrize(("subjects", "prevalence"), [(40, 0.5), (200, 0.2), (600, 0.5)])
def test_chance_seldom_passes_for_evidence_and_a_real_difference_does(subjects, prevalence):
    random, noise = np.random.default_rng(0), 1 / subjects
    labels = (np.arange(subjects) < prevalence * subjects).astype(int)

    def separations(effect):
        rows = random.normal(size=(subjects, 78)) * np.geomspace(1, 0.2, 78)
        rows[:, :4] += effect * labels[:, None]
        rows = unit_rows(rows - rows.mean(axis=0))
        gradient = (labels - prevalence) / (1 - prevalence) @ rows / subjects
        gradient += random.normal(0, noise, 78)
        return [
            private_evidence(gradient, subjects, prevalence, noise, USUAL).separation,
            exact_evidence(rows, labels, np.zeros(subjects), False, USUAL).separation,
        ]

    assert (np.mean([np.array(separations(0)) > 0.2 for _ in range(100)], axis=0) <= 0.07).all()
    assert separations(3) == [USUAL, USUAL]


@pytest.mark.parametrize(
    "options",
    [
        TrainingOptions(private=False),
        TrainingOptions(epsilon=30),
        TrainingOptions("graph", private=False, epochs=1),
        TrainingOptions("graph", epsilon=30),
    ],
    ids=["connectome", "private connectome", "graph", "private graph"],
)
def test_a_model_of_shuffled_labels_decides_for_nobody(site, options):
    source, target = site("source", 60, effect=0.6, time_points=80), site("t", 20, time_points=80)
    model = train(shuffled(source), options)
    answers = adapt(model, target.cohort, replace(HALF, epochs=1)).predictions
    assert {*answers.reason[~answers.unusual]} == {"unproven"}
    assert np.abs(answers.probability - 0.5).max() < 0.15
    real = train(source, options).card.evidence
    assert (real.basis, 0.65 < real.auc < 0.72) == ("assumed", True)


def test_nothing_but_labels_or_a_stated_auc_makes_an_unproven_model_decide(site, source_model):
    none = Evidence(separation=0, basis="lowered", at_training=0)
    model, target = source_model.copy_with(evidence=none), site("target", 60, time_points=80)
    cohort, healthy = target.cohort, target.cohort.take(np.flatnonzero(target.labels == 0)).ids
    for result in (
        adapt(model, cohort, AdaptOptions(prevalence=0.1)),
        adapt(model, cohort, known=SiteKnowledge(controls=healthy)),
    ):
        assert decided(result.predictions) == decided(predict(result.model, cohort)) == 0
        assert auc(target.labels, result.predictions.prediction) > 0.55
    labels = SiteKnowledge(labels=dict(zip(cohort.ids, target.labels.tolist(), strict=True)))
    assert decided(adapt(model, cohort, known=labels).predictions) > 0.2
    assert decided(adapt(model, cohort, replace(HALF, expected_auc=0.8)).predictions) > 0.5


def test_validation_at_another_site_raises_confidence(site):
    model = train(site("a", 80, effect=0.7, time_points=80), TrainingOptions(private=False))
    other, target = map(
        site("b", 160, effect=0.7, time_points=80).take, np.split(np.arange(160), 2)
    )
    parent = ModelReference(name="model", sha256=model.sha256)
    task = EvaluateTask(atlas=model.card.atlas, parent=parent, privacy=privacy_terms(4, 1e-5))
    validated = run_here(task.job([Contributor(name="b")], model), [other])
    before, after = (adapt(each, target.cohort, HALF).predictions for each in (model, validated))
    errors = [expected_calibration_error(target.labels, x.probability) for x in (before, after)]
    assert errors[1] < 0.1 < errors[0]
    assert decided(before) + 0.05 < decided(after)
    assert "validation at other sites" in dict(describe_card(validated.card))["Confidence"]
    few = SiteKnowledge(labels=dict(zip(target.cohort.ids[:12], target.labels, strict=False)))
    told = adapt(validated, target.cohort, HALF, known=few).predictions
    assert np.abs(told.probability - after.probability).mean() < 0.04


@pytest.mark.parametrize(
    ("at_training", "found", "margin", "subjects", "low", "high"),
    [
        (USUAL, 0.92, 0.05, "new", 0.87, 0.93),
        (USUAL, 0.92, 0.40, "new", 0.70, 0.78),
        (USUAL, 0.92, 0.05, "held out", 0.70, 0.71),
        (USUAL, 0.50, 0.04, "held out", 0.50, 0.56),
        (USUAL, 0.20, 0.04, "new", 0.50, 0.56),
        (0.0, 0.62, 0.20, "new", 0.50, 0.52),
        (0.0, 0.80, 0.08, "new", 0.74, 0.82),
    ],
)
def test_validation_counts_by_its_uncertainty(at_training, found, margin, subjects, low, high):
    site = Contributor(name="B")
    interval = found - margin, min(found + margin, 1)
    figures = Figures(subjects=100, auc=found, auc_interval=interval)
    by_site = (SiteFigures(site=site, subjects=subjects, figures=figures),)
    validation = Validation(**dict(figures), sites=(site,), privacy=None, by_site=by_site)
    before = Evidence(separation=at_training, basis="assumed", at_training=at_training)
    after = with_validation(before, validation)
    assert low <= after.auc <= high
    assert with_validation(after, validation) == after


def test_a_model_of_several_sites_is_validated_by_leaving_each_out(site):
    sites = {name: site(name, 30, effect=0.7, time_points=80) for name in "ABC"}
    sites["healthy"] = site("healthy", 8, prevalence=0, time_points=80)
    options = TrainingOptions(private=False)
    card = Model.from_bytes(train_together(sites, options).to_bytes(), "model").card
    assert [each.site.name for each in card.validation.by_site] == ["A", "B", "C"]
    without = train_together({name: sites[name] for name in ("B", "C", "healthy")}, options)
    exact = auc(sites["A"].labels, adapt(without, sites["A"].cohort).predictions.score)
    assert card.validation.by_site[0].figures.auc == pytest.approx(exact, abs=1e-3)
    low, high = card.validation.auc_interval
    assert 0.8 < low < card.evidence.auc < high and card.evidence.basis == "left out"
    assert "each site left out" in dict(describe_card(card))["Validation"]


def test_a_difference_that_holds_at_no_other_site_gives_no_confidence(site):
    first, second = (site(name, 60, effect=0.7, time_points=80) for name in "AB")
    sites = {"A": first, "B": replace(second, labels=1 - second.labels)}
    assert train_together(sites, TrainingOptions(private=False)).card.evidence.auc < 0.55


def test_a_continued_model_keeps_most_of_its_parents_evidence(site):
    sites = {name: site(name, 40, effect=0.7, time_points=80) for name in "ABC"}
    parent = train_together(sites, TrainingOptions(public=True))
    later = site("D", 30, effect=0.7, time_points=80)
    card = train(later, TrainingOptions(parent=parent, epsilon=4)).card
    assert card.validation is None and card.evidence.basis == "continued"
    assert 0.8 < card.evidence.auc < parent.card.evidence.auc


def test_the_output_and_the_report_say_what_the_confidence_rests_on(
    site_folders, command, tmp_path
):
    labels = LabelOptions(site_folders / "phenotypes.csv", "DX_GROUP", "1")
    source = shuffled(label_cohort(read_cohort(site_folders / "A"), labels))
    train(source, TrainingOptions(private=False)).save(model := tmp_path / "model.safetensors")
    options = ["--model", model, "--prevalence", 0.3, "--out", tmp_path / "run"]
    printed = command("site-client", "adapt", site_folders / "B", *options).stdout
    assert "0 positive, 0 negative, 24 deferred" in printed
    for text in (printed, (tmp_path / "run/report.html").read_text()):
        assert "show little or no difference" in text and "too near chance to decide" in text


def test_scanners_that_differ_in_their_share_of_patients_are_no_evidence():
    random, scanners = np.random.default_rng(0), np.repeat([0, 1, 2], [60, 60, 1])
    labels = (random.random(121) < 0.25 + 0.5 * scanners).astype(int)
    rows = random.normal(size=(121, 50)) + scanners[:, None]
    assert exact_evidence(rows, labels, np.zeros(121), False, USUAL).separation > 0.5
    assert exact_evidence(rows, labels, scanners, False, USUAL).separation == 0
