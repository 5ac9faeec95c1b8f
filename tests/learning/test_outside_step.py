"""A step of adaptation is added from outside, in this one file."""

import numpy as np
import pytest

import fedbold
from fedbold_common.encoders.lookup import allow_plugins
from fedbold_common.learning.adaptation import AdaptOptions, adapt
from fedbold_common.learning.prediction import predict
from fedbold_common.learning.training import TrainingOptions, train


def strengths(batch):
    return np.array([np.corrcoef(each.runs[0].T).mean() for each in batch.cohort.subjects])


class RemoveStrength(fedbold.Step):
    def fit(self, target):
        self.arrays["line"] = np.polyfit(strengths(target), target.logits, 1)
        target.done("removal of mean connectivity")

    def transform(self, batch):
        batch.add(-np.polyval(self.arrays["line"], strengths(batch)))


class DropWidest(fedbold.Step):
    after = "confounds"

    def fit(self, target):
        self.arrays["widest"] = target.features.std(axis=0).argsort()[-50:]

    def transform(self, batch):
        def drop(branches):
            branches[..., self.arrays["widest"]] = 0

        batch.correct(drop)


class TooLate(DropWidest):
    after = "smooth"


class Nowhere(DropWidest):
    after = "centring"


def with_steps(source, *kinds):
    names = [f"{__name__}:{kind.__name__}" for kind in kinds]
    settings = source.card.settings | {"steps": [*source.card.settings["steps"], *names]}
    return fedbold.Model(source.card.revised(settings=settings), source.weights), names


@pytest.mark.parametrize("encoder", ["connectome", "graph"])
def test_outside_steps_adapt_are_saved_and_score_later_scans(site, encoder, tmp_path):
    source = train(site("source", 20, time_points=80), TrainingOptions(encoder, private=False))
    source, names = with_steps(source, RemoveStrength, DropWidest)
    cohort = site("target", 12, time_points=80).cohort
    with allow_plugins(*names):
        result = adapt(source, cohort, AdaptOptions(epochs=1, adjust="none"))
        result.model.save(tmp_path / "adapted.safetensors")
        alone = predict(fedbold.Model.load(tmp_path / "adapted.safetensors"), cohort.take([3]))

    answers = result.predictions
    strength = [np.corrcoef(each.runs[0].T).mean() for each in cohort.subjects]
    assert "removal of mean connectivity" in result.steps
    assert np.corrcoef(answers.score, strength)[0, 1] == pytest.approx(0, abs=1e-6)
    assert np.count_nonzero(~answers.features.any(axis=0)) >= 50
    assert alone.score == pytest.approx(answers.score[3], abs=1e-4)
    assert alone.contributions.sum() == pytest.approx(alone.score[0])


def test_a_step_that_a_model_names_runs_only_if_it_is_allowed(site, source_model):
    (source, names), cohort = with_steps(source_model, RemoveStrength), site("target", 6).cohort
    with pytest.raises(fedbold.FedboldError, match=r"no adaptation step .* site's policy"):
        adapt(source, cohort)
    with allow_plugins(*names):
        adapted = adapt(source, cohort).model
    with pytest.raises(fedbold.FedboldError, match=r"no adaptation step .* site's policy"):
        predict(adapted, cohort)


@pytest.mark.parametrize(
    ("kind", "message"),
    [(TooLate, 'after = "confounds"'), (Nowhere, "to one of .* centre,"), (dict, "subclass of")],
)
def test_a_step_that_cannot_work_is_explained(site, source_model, kind, message, monkeypatch):
    monkeypatch.setitem(globals(), kind.__name__, kind)
    source, names = with_steps(source_model, kind)
    with allow_plugins(*names), pytest.raises(fedbold.FedboldError, match=message):
        adapt(source, site("target", 6).cohort)


def test_the_estimator_runs_a_step_that_its_caller_names_and_no_other(site, tmp_path):
    name, path = f"{__name__}:RemoveStrength", tmp_path / "adapted.safetensors"
    source, target = site("source", 20), site("target", 8)
    X, X_target = ([each.runs[0] for each in both.cohort.subjects] for both in (source, target))
    model = fedbold.SourceFreeClassifier(epsilon=None, settings={"steps": ["centre", "mfe", name]})
    model.fit(X, source.labels).adapt(X_target).save(path, adapted=True)
    assert "removal of mean connectivity" in model.adaptation_.steps

    with pytest.raises(fedbold.FedboldError, match=f"needs the plug-in '{name}'"):
        fedbold.SourceFreeClassifier.load(path)
    loaded = fedbold.SourceFreeClassifier.load(path, plugin=name).decision_function(X_target)
    assert loaded == pytest.approx(model.decision_function(X_target), abs=1e-4)
