"""Head motion and covariates leave the scores."""

from dataclasses import replace

import numpy as np
import pytest

from fedbold_common.data.cohort import Subject, standardise
from fedbold_common.errors import FedboldError
from fedbold_common.evaluation.metrics import auc
from fedbold_common.learning.adaptation import AdaptOptions, SiteKnowledge, adapt
from fedbold_common.learning.adaptation.confounds import RemoveConfounds
from fedbold_common.learning.prediction import predict
from fedbold_common.learning.training import TrainingOptions, train

UNADJUSTED = AdaptOptions(adjust="none", epochs=1)
DEFAULT = AdaptOptions(epochs=1)


def shaken(labelled, patients_move=0.0):
    """Bursts of one spatial pattern, whose size is the subject's displacement."""
    random = np.random.default_rng(1)
    pattern = random.normal(size=labelled.cohort.atlas.size)
    subjects = []
    for subject, label in zip(labelled.cohort.subjects, labelled.labels, strict=True):
        fd, [run] = 0.1 * np.exp(0.5 * random.normal() + patients_move * label), subject.runs
        bursts = 1.6 * random.normal(size=len(run)) * (random.random(len(run)) < 0.3)
        raw = 5 * (run + 7 * fd * bursts[:, None] * pattern)
        amplitude = float(np.median(raw.std(axis=0)))
        subjects.append(Subject(subject.id, (standardise(raw),), fd, amplitude=amplitude))
    return replace(labelled, cohort=replace(labelled.cohort, subjects=tuple(subjects)))


def forgetting(cohort, every=1, **fields):
    subjects = (
        each if n % every else replace(each, **fields) for n, each in enumerate(cohort.subjects)
    )
    return replace(cohort, subjects=tuple(subjects))


def follows(scores, values):
    return abs(np.corrcoef(scores, np.argsort(np.argsort(values)))[0, 1])


@pytest.fixture(scope="module")
def confounded(site):
    source = shaken(site("source", 80, time_points=80), patients_move=1.5)
    return {
        "connectome": train(source, TrainingOptions(private=False)),
        "graph": train(source, TrainingOptions("graph", private=False, epochs=1)),
    }


@pytest.fixture(scope="module")
def target(site):
    return shaken(site("target", 70, time_points=80))


@pytest.fixture(scope="module")
def displacement(target):
    return [each.mean_fd for each in target.cohort.subjects]


@pytest.mark.parametrize("encoder", ["connectome", "graph"])
def test_motion_is_removed_by_default(confounded, target, displacement, encoder):
    before, after = (adapt(confounded[encoder], target.cohort, o) for o in (UNADJUSTED, DEFAULT))
    assert follows(before.predictions.score, displacement) > 0.3
    assert follows(after.predictions.score, displacement) < 0.1
    assert auc(target.labels, after.predictions.score) > auc(
        target.labels, before.predictions.score
    )
    assert not after.predictions.notes
    removal = after.steps.index("removal of head motion")
    assert removal < after.steps.index("MFE under mutual consistency")
    alone = predict(after.model, target.cohort.take([7]))
    assert alone.score == pytest.approx(after.predictions.score[7:8], abs=1e-4)


def test_motion_leaves_the_features_before_later_steps_see_them(
    confounded, target, displacement, monkeypatch
):
    def explained():
        features = adapt(confounded["connectome"], target.cohort, DEFAULT).predictions.features
        ranks = np.argsort(np.argsort(displacement))
        return np.linalg.norm((ranks - ranks.mean()) @ features)

    removed = explained()
    monkeypatch.setattr(RemoveConfounds, "fit", lambda step, target: None)
    assert removed < explained() / 3


@pytest.mark.parametrize(
    ("every", "fields", "most", "note"),
    [
        (2, {"mean_fd": None}, 0.2, "Head motion of 35 subjects was estimated"),
        (1, {"mean_fd": None}, 0.2, "Head motion was estimated"),
        (1, {"mean_fd": None, "amplitude": 1.0}, 0.35, "Head motion was estimated"),
    ],
)
def test_unmeasured_motion_is_estimated(
    confounded, target, displacement, every, fields, most, note
):
    cohort = forgetting(target.cohort, every, **fields)
    answers = adapt(confounded["connectome"], cohort, DEFAULT).predictions
    assert follows(answers.score, displacement) < most
    assert follows(answers.motion_percentile, displacement) > 0.7
    assert answers.notes[0].startswith(note)


def test_the_frozen_correction_holds_for_later_scans(confounded, target, displacement):
    result = adapt(confounded["connectome"], target.cohort.take(range(40)), DEFAULT)
    later = target.cohort.take(range(40, 70))
    assert follows(predict(result.model, later).score, displacement[40:]) < 0.3
    unmeasured = predict(result.model, forgetting(later, mean_fd=None))
    assert follows(unmeasured.score, displacement[40:]) < 0.35
    assert unmeasured.notes


def test_columns_are_removed_and_needed_again(site, source_model):
    cohort = site("target", 40).cohort
    plain = adapt(source_model, cohort, UNADJUSTED).predictions.score
    ages = 1e6 * (20 + plain + np.random.default_rng(0).normal(size=40))
    columns = {
        "age": dict(zip(cohort.ids, ages, strict=True)),
        "sex": {each: "mM"[n % 2] if plain[n] > 0 else "F" for n, each in enumerate(cohort.ids)},
    }
    known = SiteKnowledge(covariates=columns)
    result = adapt(source_model, cohort, AdaptOptions(adjust="age, sex"), known=known)
    assert "removal of head motion, age, sex" in result.steps
    for confound in (ages, plain > 0):
        assert np.corrcoef(result.predictions.score, confound)[0, 1] == pytest.approx(0, abs=1e-6)

    first = cohort.take([0])
    again = predict(result.model, first, known=known)
    assert again.score == pytest.approx(result.predictions.score[:1], abs=1e-4)
    unseen = SiteKnowledge(covariates=columns | {"sex": {first.ids[0]: "other"}})
    assert "sex has no usable value" in predict(result.model, first, known=unseen).warnings[0]
    with pytest.raises(FedboldError, match="adjusted for age"):
        predict(result.model, first)
    with pytest.raises(FedboldError, match="3 regressors, too many for 8"):
        adapt(
            source_model, cohort.take(range(8)), AdaptOptions(adjust="motion,age,sex"), known=known
        )


@pytest.mark.parametrize("adjust", ["none,age", "", ","])
def test_an_unclear_list_is_refused(adjust):
    with pytest.raises(FedboldError, match="none alone"):
        AdaptOptions(adjust=adjust)
