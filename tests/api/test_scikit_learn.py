"""What scikit-learn's users expect of an estimator: splits, features, weights and metadata."""

import numpy as np
import pytest
import sklearn
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline

import fedbold
from fedbold import FedboldError, SourceFreeClassifier

pytestmark = pytest.mark.filterwarnings("ignore:.*labels with no scan here")


def test_splitters_take_a_site_and_keep_its_atlas_and_ids(site_folders):
    labels = {"label_column": "DX_GROUP", "positive": 1}
    site = fedbold.read_site(site_folders / "A", site_folders / "phenotypes.csv", **labels)
    model = SourceFreeClassifier(epsilon=None)

    def score(fitted, X, y):
        assert fitted.model_.card.atlas == site.cohort.atlas
        assert {*fitted.answers(X).subjects} < {*site.ids}
        return fitted.score(X, y)

    assert cross_val_score(model, site, site.y, scoring=score, error_score="raise").mean() > 0.7
    search = GridSearchCV(model, {"epsilon": [None]}, scoring="roc_auc", cv=3, error_score="raise")
    assert search.fit(site, site.y).best_score_ > 0.8
    assert site[site.y == 1].y.all() and site[2:4].ids == site.ids[2:4]


@pytest.mark.parametrize("epsilon", [None, 100])
def test_features_and_weights_lie_on_edges(arrays, epsilon):
    X, y, X_target, _ = arrays
    model = SourceFreeClassifier(epsilon=epsilon, positive=1).fit(X, 2 - y)
    for _ in ("the source model", "the adapted one"):
        features, scores = model.transform(X_target), model.decision_function(X_target)
        assert features.shape == (40, 120) and model.coef_.shape == (1, 120)
        assert np.corrcoef(features @ model.coef_[0], scores)[0, 1] > 0.95
        model.adapt(X_target)
    assert model.adapt(X + X_target, scanners=np.repeat([1, 2], 40)).coef_.shape == (2, 120)


def test_with_no_privacy_the_weights_are_the_whole_source_model(arrays):
    X, y, X_target, y_target = arrays
    model = SourceFreeClassifier(epsilon=None)
    assert not hasattr(model, "coef_")
    pipeline = make_pipeline(model, LogisticRegression()).fit(X, y)
    assert np.corrcoef(pipeline.decision_function(X_target), y_target)[0, 1] > 0.6
    rest = model.decision_function(X_target) - model.transform(X_target) @ model.coef_[0]
    assert np.ptp(rest) < 1e-3


def test_the_graph_encoder_gives_its_own_features(arrays):
    model = SourceFreeClassifier("graph", epsilon=None, epochs=0, random_state=None)
    X = arrays[2][:12]
    for fitted in (lambda: model.fit(*arrays[:2]), lambda: model.adapt(X, epochs=1)):
        linear = fitted().transform(X) @ model.coef_[0]
        assert np.corrcoef(linear, model.decision_function(X))[0, 1] > 0.9


def test_no_random_state_draws_a_new_seed_each_time(arrays):
    def weights(random_state):
        model = SourceFreeClassifier("graph", epsilon=None, epochs=0, random_state=random_state)
        return model.fit(arrays[0][:12], arrays[1][:12]).model_.weights_sha256

    assert weights(None) != weights(None)
    assert weights(np.random.RandomState(1)) == weights(np.random.RandomState(1))


def test_plugins_can_be_given_as_classes(arrays, tmp_path):
    class Edges(fedbold.Encoder):
        feature_count = 120

        def features(self, weights, subjects):
            return fedbold.connectivity([list(each.runs) for each in subjects])

    class Nothing(fedbold.Step):
        def fit(self, target):
            target.done("nothing")

    X, y, X_target, y_target = arrays
    model = SourceFreeClassifier(Edges, epsilon=None, settings={"steps": ["centre", Nothing]})
    sklearn.clone(model).fit(X, y).save(tmp_path / "model")
    with pytest.raises(FedboldError, match=r"needs the plug-in '.*:Nothing'"):
        SourceFreeClassifier.load(tmp_path / "model", plugin=Edges)
    loaded = SourceFreeClassifier.load(tmp_path / "model", plugin=[Edges, Nothing])
    assert loaded.adapt(X_target, prevalence=0.5).score(X_target, y_target) > 0.75
    assert "nothing" in loaded.adaptation_.steps
    shuffled = model.fit(X, np.random.default_rng(0).permutation(y)).adapt(X_target, prevalence=0.5)
    assert {*shuffled.answers(X_target).decision} == {"defer"}


def test_motion_is_routed_as_metadata(arrays):
    X, y, X_target, y_target = arrays
    motion = np.random.default_rng(0).uniform(0.05, 0.5, 40)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(SourceFreeClassifier(epsilon=None))
        given = {"params": {"mean_fd": motion}, "error_score": "raise"}
        assert cross_val_score(pipeline, X, y, **given).mean() > 0.7
        model = pipeline.fit(X, y, mean_fd=motion)[-1]
        model.adapt(X_target[:30], prevalence=0.5, mean_fd=motion[:30])
        later, about = X_target[30:], {"mean_fd": motion[30:]}
        for method in ("decision_function", "predict_proba", "transform"):
            routed = getattr(pipeline, method)(later, **about)
            assert np.array_equal(routed, getattr(model, method)(later, **about))
            assert not np.array_equal(routed, getattr(model, method)(later))
        right = pipeline.predict(later, **about) == y_target[30:]
        assert pipeline.score(later, y_target[30:], **about) == right.mean()
