"""A difference between scanners is not taken for the diagnosis, nor the other way round."""

from dataclasses import replace

import numpy as np
import pytest

import fedbold
from fedbold_common.data.cohort import LabelledCohort, standardise
from fedbold_common.errors import FedboldError
from fedbold_common.evaluation.metrics import auc
from fedbold_common.learning.adaptation import SiteKnowledge, adapt
from fedbold_common.learning.confounding import explained_share, with_scanners
from fedbold_common.learning.cross_validation import cross_validate
from fedbold_common.learning.prediction import predict_unadapted
from fedbold_common.learning.training import TrainingOptions, train, train_together

OPEN, PRIVATE = TrainingOptions(private=False), TrainingOptions()
LAYOUTS = {
    "flat": lambda site, label: (),
    "by site": lambda site, label: (site,),
    "by diagnosis": lambda site, label: (("controls", "patients")[label],),
}


def joined(*sites, layout="flat"):
    subjects = tuple(
        replace(subject, folder=LAYOUTS[layout](subject.id.partition("_")[0], label))
        for site in sites
        for subject, label in zip(site.cohort.subjects, site.labels, strict=True)
    )
    labels = np.concatenate([each.labels for each in sites])
    return LabelledCohort(replace(sites[0].cohort, subjects=subjects), labels, sites[0].classes)


@pytest.fixture(scope="module")
def two_scanners(brain_site):
    def make(north, south, size=30, **settings):
        return [
            brain_site(name, size, prevalence=share, **settings)
            for name, share in (("north", north), ("south", south))
        ]

    return make


@pytest.mark.parametrize("options", [OPEN, PRIVATE], ids=["open", "private"])
@pytest.mark.parametrize("layout", [*LAYOUTS, "two sites"])
def test_patients_of_one_scanner_and_controls_of_another_are_refused(two_scanners, layout, options):
    sites = two_scanners(1, 0, 20)
    with pytest.raises(FedboldError, match=r"come from different scanners: .*20 patients of 20"):
        if layout == "two sites":
            train_together(dict(zip("AB", sites, strict=True)), options)
        else:
            train(joined(*sites, layout=layout), options)


@pytest.mark.parametrize("layout", ["flat", "by site", "two sites"])
def test_with_no_privacy_the_classes_are_compared_within_scanners(two_scanners, layout):
    sites = two_scanners(0.8, 0.2, effect=0)
    if layout == "two sites":
        model = train_together(dict(zip("AB", sites, strict=True)), OPEN)
    else:
        model = train(joined(*sites, layout=layout), OPEN)
    pooled = train(replace(joined(*sites), scanners=np.full(60, "")), OPEN)
    later = joined(*(each.take(range(30, 60)) for each in two_scanners(1, 0, 60, effect=0)))
    gaps = []
    for each in (model, pooled):
        scores = predict_unadapted(each, later.cohort).score
        gaps.append(abs(scores[:30].mean() - scores[30:].mean()) / scores[:30].std())
    assert gaps[0] < gaps[1] / 3


def test_cross_validation_does_not_credit_the_scanner(two_scanners):
    mixed = joined(*two_scanners(0.8, 0.2, effect=0))
    assert cross_validate(mixed, OPEN)["auc"] < 0.65
    assert cross_validate(replace(mixed, scanners=np.full(60, "")), OPEN)["auc"] > 0.7


@pytest.mark.parametrize("layout", ["flat", "by site", "two sites"])
def test_with_privacy_unequal_shares_of_patients_are_refused(two_scanners, layout):
    def private(sites):
        if layout == "two sites":
            return train_together(dict(zip("AB", sites, strict=True)))
        return train(joined(*sites, layout=layout))

    with pytest.raises(FedboldError, match=r"would learn the scanner: .*24 patients of 30"):
        private(two_scanners(0.8, 0.2))
    assert private(two_scanners(0.6, 0.4)).card.privacy


def test_python_takes_the_scanners(two_scanners):
    mixed = joined(*two_scanners(1, 0, 20))
    X = [each.runs[0] for each in mixed.cohort.subjects]
    with pytest.raises(FedboldError, match="come from different scanners"):
        fedbold.SourceFreeClassifier().fit(X, mixed.labels)
    fedbold.SourceFreeClassifier().fit(X, mixed.labels, scanners=["one"] * 40)


def test_a_strong_simulated_disorder_is_only_warned_of(site):
    found = with_scanners(joined(site("north", 40, effect=2), layout="by diagnosis"))
    assert set(found.scanners) == {""}
    assert explained_share(found.labels, found.labels) == 1


@pytest.mark.parametrize("folders", [("groupA", "groupB"), ("controls", "patients"), None])
def test_classes_whose_scans_differ_in_length_stay_one_scanner(brain_site, folders):
    labelled = brain_site("north", 80, time_points=200)
    subjects = [
        replace(
            each,
            runs=(standardise(each.runs[0][: 50 if label else 200]),),
            folder=(folders[label],) if folders else (),
        )
        for each, label in zip(labelled.cohort.subjects, labelled.labels, strict=True)
    ]
    uneven = replace(labelled, cohort=replace(labelled.cohort, subjects=tuple(subjects)))
    answers = adapt(train(brain_site("source", 40), OPEN), uneven.cohort).predictions
    assert set(answers.scanner) == set(with_scanners(uneven).scanners) == {""}
    assert auc(labelled.labels, answers.score) > 0.65


@pytest.mark.parametrize("given", ["controls", "labels"])
def test_known_subjects_from_another_scanner_are_refused(brain_site, given):
    model, own = train(brain_site("source", 20), OPEN), brain_site("north", 40)
    borrowed = brain_site("south", 12, prevalence=0 if given == "controls" else 0.5)

    def known(labelled, **more):
        labels = dict(zip(labelled.cohort.ids, labelled.labels, strict=True))
        if given == "controls":
            return SiteKnowledge(controls=[each for each in labels if not labels[each]], **more)
        return SiteKnowledge(labels=labels, **more)

    cohort = joined(own, borrowed).cohort
    with pytest.raises(FedboldError, match="from the other scans as another scanner's would"):
        adapt(model, cohort, known=known(borrowed))
    insisted = known(borrowed, scanners=dict.fromkeys(cohort.ids, ""))
    assert "another scanner's" in adapt(model, cohort, known=insisted).predictions.warnings[-1]
    assert not adapt(model, own.cohort, known=known(own.take(range(30)))).predictions.warnings
