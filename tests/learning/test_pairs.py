"""Two visits of one person under two ids are named, kept in one fold, and not counted twice."""

from dataclasses import replace

import numpy as np
import pytest

from fedbold_common.data.checking import check_site
from fedbold_common.data.cohort import LabelledCohort, standardise
from fedbold_common.data.options import ScanOptions
from fedbold_common.data.quality.pairs import likely_pairs, people
from fedbold_common.errors import FedboldError
from fedbold_common.learning import cross_validation
from fedbold_common.learning.adaptation import SiteKnowledge, adapt
from fedbold_common.learning.adaptation.labels import KnownLabels
from fedbold_common.learning.pretraining import pretrain
from fedbold_common.learning.training import TrainingOptions, train, train_together


@pytest.fixture(scope="module")
def visits(site):
    """Forty people, of whom the first few came back. Their later visits come last."""
    whole = site("north", 40, time_points=450)

    def make(returned, times=1):
        who = [(place, 0) for place in range(40)]
        who += [(place, visit + 1) for visit in range(times) for place in range(returned)]
        subjects = tuple(
            replace(
                whole.cohort.subjects[place],
                id=f"scan{number}",
                runs=(standardise(np.split(whole.cohort.subjects[place].runs[0], 3)[visit]),),
            )
            for number, (place, visit) in enumerate(who)
        )
        labels = whole.labels[[place for place, _ in who]]
        return LabelledCohort(replace(whole.cohort, subjects=subjects), labels, whole.classes)

    return make


def test_just_the_visits_of_one_person_pair_up(visits):
    assert likely_pairs(visits(0).cohort.subjects) == []
    assert likely_pairs(visits(3).cohort.subjects) == [(0, 40), (1, 41), (2, 42)]
    thrice = likely_pairs(visits(2, times=2).cohort.subjects)
    assert people(44, thrice)[40:].tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize("effect", [0.6, 2])
def test_a_shared_disorder_or_scanner_stops_nothing(site, effect):
    subjects = site("north", 40, effect=effect).cohort.subjects + site("south", 12).cohort.subjects
    assert len(likely_pairs(subjects)) <= 2


def test_check_names_them(visits, tmp_path):
    for each in visits(2).cohort.subjects:
        np.save(tmp_path / f"{each.id}.npy", each.runs[0])
    found = check_site(tmp_path, ScanOptions())
    assert found["likely_pairs"] == [("scan0", "scan40"), ("scan1", "scan41")]
    assert "scan0 and scan40, scan1 and scan41" in found["warnings"][0] and not found["errors"]


@pytest.mark.parametrize("stage", ["private", "open", "two sites", "pretrain", "labels"])
def test_more_than_a_few_stop_whatever_counts_subjects(visits, source_model, stage):
    twice = visits(40)
    known = SiteKnowledge(labels=dict(zip(twice.cohort.ids, twice.labels, strict=True)))
    halves = {"A": twice.take(range(40)), "B": twice.take(range(40, 80))}
    with pytest.raises(FedboldError, match=r"80 subjects seem to be only 4\d people.*_run-1"):
        {
            "private": lambda: train(twice),
            "open": lambda: train(twice, TrainingOptions(private=False)),
            "two sites": lambda: train_together(halves),
            "pretrain": lambda: pretrain({"A": twice.cohort}),
            "labels": lambda: adapt(source_model, twice.cohort, known=known),
        }[stage]()


def test_one_labelled_visit_each_is_enough(visits, source_model):
    twice = visits(40)
    known = SiteKnowledge(labels=dict(zip(twice.cohort.ids[:40], twice.labels, strict=False)))
    assert len(adapt(source_model, twice.cohort, known=known).predictions.probability) == 80


def test_cross_validation_keeps_a_pair_in_one_fold(visits, monkeypatch):
    trained_on = []

    def recording(labelled, *given, **more):
        trained_on.append({*labelled.cohort.ids})
        return train(labelled, *given, **more)

    monkeypatch.setattr(cross_validation, "train", recording)
    cross_validation.cross_validate(visits(4), TrainingOptions(private=False))
    assert len(trained_on) == 5
    for ids in trained_on:
        assert all((f"scan{n}" in ids) == (f"scan{40 + n}" in ids) for n in range(4))


def test_labels_keep_a_pair_in_one_fold(visits, source_model, monkeypatch):
    labelled, held, folds = visits(4), [], KnownLabels.folds

    def recording(self):
        held.extend(places for _, places in folds(self))
        return folds(self)

    monkeypatch.setattr(KnownLabels, "folds", recording)
    known = SiteKnowledge(labels=dict(zip(labelled.cohort.ids, labelled.labels, strict=True)))
    order = []
    of = KnownLabels.of.__func__
    monkeypatch.setattr(
        KnownLabels, "of", classmethod(lambda cls, t: order.append(t.cohort.ids) or of(cls, t))
    )
    adapt(source_model, labelled.cohort, known=known)
    assert held
    for ids in ({order[-1][place] for place in places} for places in held):
        assert all((f"scan{n}" in ids) == (f"scan{40 + n}" in ids) for n in range(4))
