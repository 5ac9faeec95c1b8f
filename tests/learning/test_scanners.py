"""Each scanner is adapted on its own, and scans from none of them are noticed."""

from dataclasses import replace

import numpy as np
import pytest

from fedbold_common.errors import FedboldError
from fedbold_common.learning.adaptation import (
    AdaptOptions,
    SiteKnowledge,
    adapt,
    scanners,
    signatures,
)
from fedbold_common.learning.adaptation.signatures import scan_signatures
from fedbold_common.learning.prediction import predict, predict_unadapted

HALF = AdaptOptions(prevalence=0.5, epochs=2)


def filed(*sites, folder=lambda name, label, subject: ()):
    """One cohort of several sites, interleaved, with each subject in the folder given."""
    subjects = [
        replace(subject, folder=folder(subject.id.partition("_")[0], label, subject.id))
        for site in sites
        for subject, label in zip(site.cohort.subjects, site.labels, strict=True)
    ]
    return replace(sites[0].cohort, subjects=tuple(sorted(subjects, key=lambda s: s.id[-3:])))


@pytest.fixture
def found(source_model):
    def find(cohort):
        scores = predict_unadapted(source_model, cohort).score
        members = scanners.find_scanners(cohort, scan_signatures(cohort.subjects), scores, None)
        return {name: len(places) for name, places in members.items()}

    return find


@pytest.fixture(scope="module")
def pair(site):
    return site("north", 30), site("south", 24)


@pytest.fixture(scope="module")
def together(source_model, pair):
    return adapt(source_model, filed(*pair, folder=lambda name, *_: (name,)), HALF)


def test_comparing_folders_measures_a_scan_once_for_each_shorter_length(site, monkeypatch):
    lengths = {"a": 120, "b": 120, "c": 80, "d": 80, "e": 80}
    sites = (site(name, 12, time_points=length) for name, length in lengths.items())
    cohort = filed(*sites, folder=lambda name, *_: (name,))
    rows, measured, real = scan_signatures(cohort.subjects), [], signatures.thinned
    monkeypatch.setattr(signatures, "thinned", lambda each: measured.append(each.id) or real(each))
    assert len(scanners.by_folder(cohort, rows, lambda *_: False)) == 5
    assert sorted(measured) == sorted(each for each in cohort.ids if each[0] in "ab")


def test_two_scanners_get_the_answers_that_they_get_alone(source_model, pair, together):
    flat = filed(*pair)
    column = {each: each.partition("_")[0].upper() for each in flat.ids}
    column[flat.ids[-1]] = f" {column[flat.ids[-1]].title()}."
    stated = adapt(source_model, flat, HALF, known=SiteKnowledge(scanners=column))
    for each in pair:
        alone = adapt(source_model, each.cohort, HALF).predictions
        rows = [flat.ids.index(subject) for subject in alone.subjects]
        for joint in (together.predictions, stated.predictions):
            assert joint.probability[rows] == pytest.approx(alone.probability, abs=1e-9)
            assert joint.percentile[rows] == pytest.approx(alone.percentile)
            assert len(set(joint.scanner[rows])) == 1


@pytest.mark.parametrize(
    "folder",
    [
        lambda name, label, subject: ("data", name),
        lambda name, label, subject: (name, subject, "ses-1", "func"),
        lambda name, label, subject: (("Controls", "ASD")[label], name),
        lambda name, label, subject: (name, f"arm{label}"),
    ],
)
def test_site_folders_separate_scanners_at_any_depth(found, pair, folder):
    assert found(filed(*pair, folder=folder)) == {"north": 30, "south": 24}


@pytest.mark.parametrize(
    ("effect", "folder"),
    [
        (0.25, lambda name, label, subject: (subject,)),
        (0.25, lambda name, label, subject: (f"batch{int(subject[-1]) % 3}",)),
        (0.25, lambda name, label, subject: (f"arm{label}",)),
        (2.0, lambda name, label, subject: (("healthy_controls", "Patients")[label],)),
        (2.0, lambda name, label, subject: (f"ses-{label}",)),
        (2.0, lambda name, label, subject: (("site1_TD", "site1-ASD")[label],)),
        (0.25, lambda name, label, subject: (f"site1_{subject}",)),
    ],
)
def test_other_folders_do_not(found, site, effect, folder):
    assert found(filed(site("north", 40, effect=effect), folder=folder)) == {"": 40}


def test_a_scanner_with_too_few_scans_is_named(found, site, pair):
    with pytest.raises(FedboldError, match="needs 5 subjects, but site-west has only west_"):
        found(filed(pair[0], site("west", 2), folder=lambda name, *_: (f"site-{name}",)))


def test_an_unexplained_split_that_drives_the_scores_is_refused(site, source_model, pair):
    flat = filed(pair[0], site("south", 24, prevalence=1))
    with pytest.raises(FedboldError, match=r"two groups .*24 subjects \(south_.*`scanner_column`"):
        adapt(source_model, flat, HALF)
    one = SiteKnowledge(scanners=dict.fromkeys(flat.ids, ""))
    assert set(adapt(source_model, flat, HALF, known=one).predictions.scanner) == {""}


def test_a_strong_disorder_is_no_second_scanner(site, source_model):
    assert not adapt(source_model, site("north", 60, effect=0.8).cohort).predictions.warnings


def test_predict_picks_the_scanner_of_a_single_scan(site, together):
    for name in ("north", "south"):
        later = site(name, 34).cohort
        for index in range(30, 34):
            assert predict(together.model, later.take([index])).scanner.tolist() == [name]
    stranger = SiteKnowledge(scanners={later.ids[0]: "west"})
    with pytest.raises(FedboldError, match="the run has only north, south"):
        predict(together.model, later.take([0]), known=stranger)


def test_predict_refuses_a_drifted_batch_but_not_a_batch_of_patients(site, source_model, pair):
    model = adapt(source_model, pair[0].cohort).model
    with pytest.raises(FedboldError, match="adapt on the new scans"):
        predict(model, pair[1].cohort)
    mostly_own = filed(site("north", 60), site("south", 8), folder=lambda name, *_: (name,))
    with pytest.raises(FedboldError, match="8 scans"):
        predict(model, mostly_own)
    assert len(predict(model, site("north", 20, prevalence=1).cohort).score) == 20


def test_a_batch_of_unusual_scans_is_refused_with_no_reference():
    rows = np.zeros((113, 3))
    scanners.require_no_drift(rows, None, np.arange(113) < 5)
    with pytest.raises(FedboldError, match="52 of these 113"):
        scanners.require_no_drift(rows, None, np.arange(113) < 52)
