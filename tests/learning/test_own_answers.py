"""An answer depends on the subject and the run alone."""

from dataclasses import replace

import numpy as np
import pytest

from fedbold_common.data.cohort import Atlas
from fedbold_common.errors import FedboldError
from fedbold_common.evaluation.metrics import auc
from fedbold_common.learning.adaptation import AdaptOptions, SiteKnowledge, adapt, labels
from fedbold_common.learning.prediction import predict
from fedbold_common.learning.training import TrainingOptions, train
from fedbold_common.models.model_file import Model
from fedbold_scenarios.synthetic import SyntheticSite, simulate


def renamed(cohort, decimals=None):
    """The same scans under new ids, perhaps saved with fewer digits."""
    subjects = (
        replace(each, id=f"{n:03}", runs=(each.runs[0].round(decimals),) if decimals else each.runs)
        for n, each in enumerate(cohort.subjects)
    )
    return replace(cohort, subjects=tuple(subjects))


def diagnoses(cohort, values, chosen):
    return {cohort.ids[place]: int(values[place]) for place in np.flatnonzero(chosen)}


@pytest.mark.parametrize(("encoder", "subjects"), [("connectome", 300), ("graph", 40)])
def test_the_order_and_the_names_of_the_files_change_nothing(encoder, subjects):
    source, target = (
        simulate(SyntheticSite(name, size, time_points=70, effect=0.5), Atlas(size=16))
        for name, size in (("source", 40), ("target", subjects))
    )
    model = train(source, TrainingOptions(encoder, private=False))

    def answers(order):
        cohort = renamed(target.cohort.take(order))
        known = SiteKnowledge(labels=diagnoses(cohort, target.labels[order], order < 25))
        result, back = adapt(model, cohort, AdaptOptions(epochs=1), known=known), np.argsort(order)
        found = result.predictions
        assert found.subjects == cohort.ids
        columns = found.score, found.probability, found.contributions, result.source_probability
        return np.column_stack(columns)[back]

    shuffle = np.random.default_rng(0).permutation(subjects)
    assert answers(shuffle) == pytest.approx(answers(np.arange(subjects)), abs=1e-9)


@pytest.mark.parametrize("decimals", [None, 3])
def test_scans_that_were_labelled_keep_their_held_out_answers(
    site, source_model, monkeypatch, decimals
):
    # By chance, one run in forty takes a head from shuffled labels. This is that run.
    monkeypatch.setattr(labels, "auc_difference", lambda *_: (1, (1, 1)))
    cohort = site("target", 60, time_points=80).cohort
    values = np.random.default_rng(0).permutation(60) % 2
    known = SiteKnowledge(labels=diagnoses(cohort, values, np.arange(60) < 50))
    result = adapt(source_model, cohort, known=known)
    assert "a head improved by labels" in result.steps
    stored = Model.from_bytes(result.model.to_bytes(), "run")
    again, first = predict(stored, renamed(cohort, decimals)), result.predictions
    assert auc(values[:50], again.score[:50]) < 0.75
    assert again.score == pytest.approx(first.score, abs=5e-3)
    assert again.probability == pytest.approx(first.probability, abs=1e-3)
    assert predict(stored, cohort.take([3])).score == pytest.approx(first.score[3:4], abs=1e-3)


def test_controls_who_are_scored_again_are_still_ranked_among_the_others(site, source_model):
    target = site("target", 40, time_points=80)
    controls = target.cohort.take(np.flatnonzero(target.labels == 0)[:12]).ids
    result = adapt(source_model, target.cohort, known=SiteKnowledge(controls=controls))
    again = predict(result.model, renamed(target.cohort))
    is_control = np.isin(target.cohort.ids, controls)
    assert sorted(again.p_value[is_control]) == pytest.approx(np.arange(1, 13) / 12)
    assert np.array_equal(again.decision, result.predictions.decision)


def test_covariates_that_nothing_would_use_are_refused(site, source_model):
    cohort = site("target", 12).cohort
    known = SiteKnowledge({"age": dict.fromkeys(cohort.ids, 9.0)})
    with pytest.raises(FedboldError, match="`adjust` names none of them"):
        adapt(source_model, cohort, known=known)
