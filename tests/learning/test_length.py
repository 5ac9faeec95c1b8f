"""A scan's length does not move its score, and its halves say how far a second scan would."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedbold_common.data.cohort import Subject, standardise
from fedbold_common.encoders.lookup import make_encoder
from fedbold_common.encoders.windows import common_length, halves_of, windows_of
from fedbold_common.learning.adaptation import AdaptOptions, SiteKnowledge, adapt
from fedbold_common.learning.adaptation.motion import MotionReadings
from fedbold_common.learning.prediction import predict


def cut(cohort, places, length):
    subjects = list(cohort.subjects)
    for place in places:
        run = standardise(subjects[place].runs[0][:length])
        subjects[place] = replace(subjects[place], runs=(run,))
    return replace(cohort, subjects=tuple(subjects))


def of_length(*lengths):
    random = np.random.default_rng(lengths)
    return Subject("", tuple(standardise(random.normal(size=(n, 3))) for n in lengths))


@given(st.lists(st.integers(10, 300), min_size=1, max_size=3), st.integers(5, 150))
def test_windows_have_one_length_and_cover_the_scan(lengths, window):
    subject, total = of_length(*lengths), sum(lengths)
    first, second = halves_of(subject, window)
    for windows in (windows_of(subject, window), first + second):
        assert {each.time_points for each in windows} == {min(window, total)}
        assert len(windows) * window >= total - 0.2 * window - 1
        assert all(each.runs[0].std(axis=0) == pytest.approx(1, abs=1e-4) for each in windows)


@pytest.mark.parametrize(
    ("lengths", "window"),
    [([200] * 10, 100), ([200] * 19 + [25], 100), ([800] * 6 + [200] * 4, 200), ([45] * 5, 22)],
)
def test_the_window_suits_nearly_every_scan(lengths, window):
    assert common_length([*map(of_length, lengths)]) == window


def test_cutting_scans_moves_neither_source_features_nor_signs_of_motion(site):
    whole = site("target", 60, time_points=120).cohort
    short = cut(whole, range(60), 60)

    def shift(measure):
        """In deviations, along the subjects' own mean."""
        before, after = measure(whole), measure(short)
        return np.abs((after - before).mean(axis=0) / before.std(axis=0)).max()

    def strength(window):
        encoder = make_encoder("connectome", 40, {"window": window})
        mean = encoder.connectivity(whole.subjects).mean(axis=0)
        return lambda cohort: encoder.connectivity(cohort.subjects) @ mean

    assert shift(strength(60)) < 0.3 < 1 < shift(strength(0))
    assert shift(lambda cohort: MotionReadings.of(cohort, 60).proxies[1]) < 0.3


def test_a_scan_that_repeats_itself_scores_as_it_does_once(site, source_model):
    cohort = site("target", 20, time_points=120).cohort
    model, once = adapt(source_model, cohort).model, cut(cohort, range(3), 60).take(range(3))
    longer = tuple(replace(each, runs=each.runs * 4) for each in once.subjects)
    found = predict(model, replace(once, subjects=longer)).score
    assert found == pytest.approx(predict(model, once).score, abs=1e-4)


def test_a_scan_too_short_for_the_run_is_deferred(site, source_model):
    cohort = cut(cut(site("target", 20, time_points=120).cohort, [0], 59), [1], 60)
    result = adapt(source_model, cohort, AdaptOptions(prevalence=0.5))
    for answers in (result.predictions, predict(result.model, cohort.take(range(3)))):
        assert np.flatnonzero(answers.reason == "too short").tolist() == [0]
        assert answers.decision[0] == "defer"
        assert any("60 time points" in each and cohort.ids[0] in each for each in answers.warnings)


def halves(cohort):
    def half(rows):
        subjects = (replace(s, runs=(standardise(s.runs[0][rows]),)) for s in cohort.subjects)
        return replace(cohort, subjects=tuple(subjects))

    return half(slice(80)), half(slice(80, None))


def test_the_range_holds_a_second_scan_and_widens_for_a_shorter_one(site, source_model):
    first, second = halves(site("target", 100, time_points=160).cohort)
    result = adapt(source_model, first)
    answers, again = result.predictions, predict(result.model, second).score
    assert 0.85 < np.mean((answers.score_low < again) & (again < answers.score_high)) < 0.995
    shorter = predict(result.model, cut(second, [0], 50).take([0, 1]))
    assert np.diff(shorter.score_high - shorter.score_low) < -0.1
    assert answers.stable.any(axis=1).mean() > 0.5


def test_connections_that_differ_only_by_chance_do_not_explain_a_score(site, source_model):
    """Every scan is a stretch of one person's, so that no connection truly differs."""
    [person] = (cohort := site("target", 1, time_points=60 * 80).cohort).subjects
    stretches = enumerate(np.split(person.runs[0], 60))
    subjects = tuple(Subject(f"s{n}", (standardise(run),)) for n, run in stretches)
    answers = adapt(source_model, replace(cohort, subjects=subjects)).predictions
    assert answers.stable.mean() < 0.04
    assert (answers.score_high - answers.score_low).min() > 4


def test_only_scans_shorter_than_the_controls_are_shrunk_toward_them(site, source_model):
    healthy = site("target", 50, time_points=120, effect=0).cohort
    cohort, later = healthy.take(range(30)), cut(healthy.take(range(30, 50)), range(10), 60)
    plain = adapt(source_model, cohort)
    controlled = adapt(source_model, cohort, known=SiteKnowledge(controls=cohort.ids[:20]))
    unshrunk = predict(plain.model, later).score - plain.predictions.score[:20].mean()
    shrunk = predict(controlled.model, later).score
    assert shrunk[10:] == pytest.approx(unshrunk[10:], abs=1e-3)
    assert 0.8 < np.linalg.norm(shrunk[:10]) / np.linalg.norm(unshrunk[:10]) < 0.98
