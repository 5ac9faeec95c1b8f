"""The rest of `import fedbold`."""

import doctest
import inspect
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

import fedbold

LABELS = {"label_column": "DX_GROUP", "positive": 1}


def test_importing_loads_no_library():
    code = "import sys, fedbold; print(*(name.partition('.')[0] for name in sys.modules))"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "torch", "sklearn", "pydantic", "fedbold_common"} & set(loaded)


def test_every_public_name_exists_and_is_in_the_docs():
    page = (Path(__file__).parents[2] / "docs/reference/api.md").read_text()
    assert dir(fedbold) == sorted(fedbold.__all__)
    for name in fedbold.__all__:
        assert getattr(fedbold, name).__name__ == name and f"::: fedbold.{name}\n" in page
    assert not hasattr(fedbold, "absent")


def test_every_public_method_has_a_docstring():
    """Ruff asks for none in a module whose name starts with an underscore."""
    for public in (fedbold.SourceFreeClassifier, fedbold.SiteScans):
        for name, method in inspect.getmembers(public, inspect.isroutine):
            assert name.startswith("_") or inspect.getdoc(method), name


@pytest.mark.parametrize("name", ["SourceFreeClassifier", "audit", "connectivity", "pretrain"])
def test_docstrings_name_each_parameter_and_their_examples_run(name):
    public = getattr(fedbold, name)
    for parameter in inspect.signature(public).parameters:
        assert f"{parameter} :" in public.__doc__ or f"**{parameter}" in public.__doc__
    names = {"np": np} | {each: getattr(fedbold, each) for each in fedbold.__all__}
    example = doctest.DocTestParser().get_doctest(public.__doc__, names, name, None, None)
    outcome = doctest.DocTestRunner().run(example)
    assert outcome.attempted and not outcome.failed


@pytest.mark.filterwarnings("ignore:.*labels with no scan here")
def test_a_site_that_was_read_serves_as_scans_and_brings_its_atlas(site_folders):
    table = str(site_folders / "phenotypes.csv")
    source, target = (fedbold.read_site(f"{site_folders}/{n}", table, **LABELS) for n in "AB")
    assert (len(source.X), source.X[0].shape, source.y.sum()) == (24, (100, 16), 12)
    assert source.ids[0].startswith("A_") and np.isnan(source.mean_fd).all()
    model = fedbold.SourceFreeClassifier(epsilon=None).fit(source, source.y)
    assert model.model_.card.atlas.name == "synthetic"
    assert model.predict_proba(target) == pytest.approx(model.predict_proba(target.X), abs=1e-4)
    assert model.adapt(target, prevalence=0.5).score(target, target.y) > 0.7
    assert model.answers(target).subjects == target.ids


def test_reading_warns_of_whom_it_leaves_out_and_names_mistakes(site_folders, tmp_path):
    first = fedbold.read_site(site_folders / "A").ids[0]
    (tmp_path / "ids.txt").write_text(first)
    with pytest.warns(UserWarning, match=f"Excluded {first}"):
        assert len(fedbold.read_site(site_folders / "A", exclude=str(tmp_path / "ids.txt"))) == 23
    with pytest.raises(fedbold.FedboldError, match="no option 'maxfd'"):
        fedbold.read_site(site_folders / "A", maxfd=1)
    with pytest.raises(fedbold.FedboldError, match="Give all three"):
        fedbold.read_site(site_folders / "A", "phenotypes.csv", label_column="DX_GROUP")


@pytest.mark.parametrize(
    "name", ["SourceSVM", "SourceForest", "TCA", "JDA", "DALSC", "ThreeWayJDA"]
)
def test_a_sharing_estimator_takes_its_target_by_keyword_in_a_pipeline(arrays, name):
    X, y, X_target, y_target = arrays
    source, target = (fedbold.connectivity(each, "tangent") for each in (X, X_target))
    pipeline = make_pipeline(getattr(fedbold, name)())
    pipeline.fit(source, y, **{f"{name.lower()}__X_target": target})
    assert roc_auc_score(y_target, pipeline.predict_proba(target)[:, 1]) > 0.8


def test_the_audit_finds_the_members_of_an_open_model_and_fewer_of_a_private_one(arrays):
    open_, private = (
        fedbold.audit(fedbold.SourceFreeClassifier(epsilon=epsilon), *arrays[:2], repeats=8)
        for epsilon in (None, 0.5)
    )
    assert open_.guarantee is None and open_.attacks[open_.strongest].auc > 0.85
    assert private.attacks[private.strongest].auc < 0.75 and not private.exceeds_guarantee
