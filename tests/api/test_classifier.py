"""`SourceFreeClassifier` as a scikit-learn user meets it."""

import pickle

import nibabel
import numpy as np
import pytest
from nilearn.maskers import MultiNiftiLabelsMasker
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks

import fedbold
from fedbold import FedboldError, Model, SourceFreeClassifier
from fedbold_server.registry import Registry


@pytest.fixture
def fitted(arrays):
    return SourceFreeClassifier(epsilon=None).fit(*arrays[:2])


@pytest.mark.parametrize("encoder", ["connectome", "graph"])
def test_fit_adapt_and_predict(arrays, encoder):
    X, y, X_target, y_target = arrays
    model = SourceFreeClassifier(encoder=encoder, epsilon=None).fit(X, y)
    probabilities = model.adapt(X_target, prevalence=0.5).predict_proba(X_target)
    assert probabilities.shape == (40, 2) and np.allclose(probabilities.sum(axis=1), 1)
    assert roc_auc_score(y_target, probabilities[:, 1]) > 0.85
    assert roc_auc_score(y_target, model.decision_function(X_target)) > 0.85
    assert model.score(X_target, y_target) > 0.75
    assert model.predict_proba(X_target[3:4]) == pytest.approx(probabilities[3:4], abs=1e-5)


def test_privacy_is_on_by_default_and_its_noise_ignores_the_seed(arrays):
    one, other = (SourceFreeClassifier().fit(*arrays[:2]).model_ for _ in range(2))
    assert one.card.privacy and one.sha256 != other.sha256
    assert SourceFreeClassifier(epsilon=3).fit(*arrays[:2]).model_.card.privacy.epsilon == 3


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_no_attributes_set_in_init,
        estimator_checks.check_parameters_default_constructible,
        estimator_checks.check_get_params_invariance,
        estimator_checks.check_set_params,
        estimator_checks.check_estimator_cloneable,
        estimator_checks.check_valid_tag_types,
    ],
)
def test_scikit_learns_checks_that_need_no_table(check):
    check("SourceFreeClassifier", SourceFreeClassifier())


def test_it_works_in_clone_cross_validation_and_grid_search(arrays, fitted):
    X, y = arrays[:2]
    assert is_classifier(fitted)
    with pytest.raises(NotFittedError):
        clone(fitted).predict(X)
    for scoring in ("accuracy", "roc_auc"):
        assert cross_val_score(fitted, X, y, scoring=scoring, error_score="raise").mean() > 0.7
    assert cross_val_predict(fitted, X, y, method="predict_proba").shape == (40, 2)
    search = GridSearchCV(fitted, {"epsilon": [0.01, None]}, scoring="roc_auc", error_score="raise")
    assert search.fit(X, y).cv_results_["mean_test_score"][1] > 0.8
    assert search.best_estimator_.adapt(arrays[2], prevalence=0.5).predict(arrays[2]).shape == (40,)
    assert np.array_equal(pickle.loads(pickle.dumps(fitted)).predict(X), fitted.predict(X))


def test_it_follows_nilearns_masker_and_ends_a_pipeline(arrays, fitted):
    X, y = arrays[:2]
    atlas = nibabel.Nifti1Image(np.arange(1, 17, dtype=np.int32).reshape(4, 2, 2), np.eye(4))
    images = [nibabel.Nifti1Image(series.T.reshape(4, 2, 2, -1), np.eye(4)) for series in X[:2]]
    series = MultiNiftiLabelsMasker(atlas, standardize=None).fit_transform(images)
    assert fitted.predict_proba(series) == pytest.approx(fitted.predict_proba(X[:2]), abs=1e-4)
    drop_volumes = FunctionTransformer(lambda scans: [each[5:] for each in scans])
    assert make_pipeline(drop_volumes, clone(fitted)).fit(X, y).score(X, y) > 0.9


@pytest.mark.parametrize(
    ("patient", "control"), [(1, 0), (1, 2), ("autism", "control"), (True, False), (1.0, -1.0)]
)
def test_any_two_labels_give_the_same_answers_and_survive_a_file(
    arrays, fitted, tmp_path, patient, control
):
    X, y, X_target, _ = arrays
    expected = fitted.adapt(X_target, prevalence=0.2)
    model = SourceFreeClassifier(epsilon=None, positive=patient)
    model.fit(X, [patient if label else control for label in y]).save(str(tmp_path / "source"))
    model.adapt(X_target, prevalence=0.2).save(tmp_path / "adapted", adapted=True)
    again = SourceFreeClassifier.load(str(tmp_path / "source")).adapt(X_target, prevalence=0.2)

    column = sorted([patient, control]).index(patient)
    for each in (model, again, SourceFreeClassifier.load(tmp_path / "adapted")):
        assert each.classes_.tolist() == sorted([patient, control])
        assert np.array_equal(each.predict(X_target) == patient, expected.predict(X_target))
        assert each.predict_proba(X_target)[:, column] == pytest.approx(
            expected.predict_proba(X_target)[:, 1]
        )
        assert (2 * column - 1) * each.decision_function(X_target) == pytest.approx(
            expected.decision_function(X_target)
        )


def test_numbers_count_by_value_whatever_their_type(arrays, fitted):
    X, y = arrays[:2]
    model = SourceFreeClassifier(epsilon=None, positive=1, random_state=np.int64(0))
    assert np.array_equal(model.fit(X, y.astype(float)).predict(X), fitted.predict(X))
    assert model.set_params(epsilon=np.int64(3)).fit(X, y).model_.card.privacy.epsilon == 3


def test_labels_1_and_2_work_until_it_matters_who_the_patients_are(arrays):
    X, y, X_target, y_target = arrays
    model = SourceFreeClassifier(epsilon=None).fit(X, 2 - y)
    assert model.adapt(X_target, prevalence=0.5).score(X_target, 2 - y_target) > 0.75
    with pytest.raises(FedboldError, match=r"who the patients are.* `positive`"):
        model.adapt(X_target, prevalence=0.2)


def test_each_adaptation_starts_from_the_source_and_fit_forgets_it(arrays, fitted):
    X, y, X_target, _ = arrays
    unadapted = fitted.predict_proba(X_target)
    first = fitted.adapt(X_target, prevalence=0.5).predict_proba(X_target)
    fitted.adapt(X, prevalence=0.5).adapt(X_target, prevalence=0.5)
    assert np.array_equal(fitted.predict_proba(X_target), first)
    assert np.array_equal(fitted.fit(X, y).predict_proba(X_target), unadapted)
    assert not hasattr(fitted, "adaptation_") and not np.allclose(first, unadapted)


def test_saving_replaces_nothing_and_never_leaks_a_target_unasked(arrays, tmp_path):
    model, path = SourceFreeClassifier().fit(*arrays[:2]).adapt(arrays[2]), tmp_path / "asd"
    with pytest.raises(FedboldError, match="holds its subjects' features"):
        model.save(path)
    model.save(path, adapted=False)
    with pytest.raises(FedboldError, match="already exists"):
        model.save(path, adapted=True)
    listing = Registry.create(tmp_path / "coordinator").publish(Model.load(str(path)), "asd")
    assert listing.sha256 == model.source_model_.sha256
    assert SourceFreeClassifier.load(model.model_).epsilon is not None


def test_a_file_cannot_choose_what_is_imported(fitted):
    hostile = Model(fitted.model_.card.revised(encoder="this:s"), fitted.model_.weights)
    with pytest.raises(FedboldError, match="needs the plug-in 'this:s'"):
        SourceFreeClassifier.load(hostile)


def test_default_epsilons_are_the_commands_and_none_always_means_no_noise(arrays):
    X, y, X_target, _ = arrays
    private, open_ = fedbold.pretrain(X_target), fedbold.pretrain(X_target, epsilon=None)
    models = [SourceFreeClassifier(pretrained=each).fit(X, y).model_ for each in (None, private)]
    assert [each.card.privacy.epsilon for each in (private, *models)] == [1, 8, 4]
    assert open_.card.privacy is None and not open_.card.public_data
    with pytest.raises(FedboldError, match=r"without noise.* give `epsilon=None`"):
        SourceFreeClassifier(pretrained=open_).fit(X, y)


def test_training_starts_from_a_pretrained_encoder_or_its_file(arrays, tmp_path):
    X, y, X_target, _ = arrays
    encoder = fedbold.pretrain({"north": X_target[:20], "south": X_target[20:]}, public=True)
    encoder.save(str(tmp_path / "encoder.safetensors"))
    assert [site.name for site in encoder.card.sites] == ["north", "south"]
    for given in (encoder, str(tmp_path / "encoder.safetensors")):
        model = clone(SourceFreeClassifier(pretrained=given)).fit(X, y)
        assert model.model_.card.parent == encoder.sha256
    with pytest.raises(FedboldError, match="as `pretrained`"):
        SourceFreeClassifier.load(encoder)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X, y: ([X[0]] * 12, [0, 1] * 6), "Duplicate scans"),
        (lambda X, y: ([np.corrcoef(each.T) for each in X], y), "connectivity matrix"),
        (lambda X, y: (fedbold.connectivity(X), y), "not vectors of connectivity"),
        (lambda X, y: ([X[0][:, :9], *X[1:]], y), "regions"),
        (lambda X, y: ([each[:5] for each in X], y), "time points"),
        (lambda X, y: ([], []), "no subjects"),
        (lambda X, y: ("scans/", y), "read_site"),
        (lambda X, y: (X, y[1:]), "40 subjects"),
        (lambda X, y: (X, np.arange(40) % 3), "two classes"),
        (lambda X, y: (X, [np.nan, *y[1:]]), "missing"),
        (lambda X, y: (X, np.arange(40) == 0), "each class"),
    ],
)
def test_the_librarys_guards_reach_python(arrays, spoil, message):
    with pytest.raises(FedboldError, match=message):
        SourceFreeClassifier().fit(*spoil(*arrays[:2]))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"epsilon": 0}, "epsilon"),
        ({"epsilon": float("inf")}, "epsilon"),
        ({"encoder": "grpah"}, "grpah"),
        ({"settings": {"colour": 1}}, "colour"),
        ({"atlas": "aal"}, "116"),
        ({"epsilon": "none"}, "epsilon"),
        ({"random_state": -1}, "`random_state` is -1"),
        ({"encoder": 3}, "`encoder` is 3"),
        ({"positive": 7}, "`positive` is 7"),
        ({"device": "cuda:99"}, "no device"),
    ],
)
def test_a_bad_parameter_is_named(arrays, parameters, message):
    with pytest.raises(FedboldError, match=message):
        SourceFreeClassifier(**parameters).fit(*arrays[:2])


def test_adaptation_refuses_too_few_people_and_another_atlas(arrays, fitted):
    with pytest.raises(FedboldError, match="at least 5"):
        fitted.adapt([arrays[2][0]] * 12)
    with pytest.raises(FedboldError, match="9 regions"):
        fitted.adapt([each[:, :9] for each in arrays[2]])
