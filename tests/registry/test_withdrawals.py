"""A withdrawal reaches every copy and descendant, at the coordinator and at a site."""

from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from fedbold_client.cli import app as site_client
from fedbold_client.trust import errors
from fedbold_common.errors import FedboldError
from fedbold_common.models.model_file import Model
from fedbold_server.cli import app as coordinator


@pytest.fixture
def family(registry, make_model):
    """`twin` has the weights of `encoder`, and nothing on its card to say so."""
    encoder = make_model(2.0, kind="encoder", classes=None)
    twin = Model(encoder.card.revised(cohort_size=51), encoder.weights)
    child = make_model(3.0, parent=encoder.sha256, ancestors=encoder.ancestry)
    models = {
        "childs_copy": child.copy_with(cohort_size=52),
        "twins_child": make_model(4.0, parent=twin.sha256),
        "child": child,
        "twin": twin,
        "encoder": encoder,
    }
    for name, model in models.items():
        registry.publish(model, name)
    return SimpleNamespace(**models)


def test_a_withdrawal_cascades_and_spares_the_rest(registry, folder_site, family):
    for name in vars(family):
        folder_site.fetch(name)
    withdrawn = registry.withdraw("encoder", "consent ended")
    assert {each.name for each in withdrawn.values()} == vars(family).keys()
    for name in vars(family):
        with pytest.raises(errors.WithdrawnError, match="consent ended"):
            folder_site.fetch(name)
    assert folder_site.overview().models.keys() == registry.catalogue().models.keys() == {"asd"}
    assert len(list(registry.folder.glob("targets/*"))) == 1
    assert not list(folder_site.home.glob("trust/models/*"))


def test_a_withdrawal_does_not_reach_ancestors(registry, family):
    assert {each.name for each in registry.withdraw("child").values()} == {"child", "childs_copy"}


def test_a_lost_file_does_not_hold_up_a_withdrawal(registry, family):
    next(registry.folder.glob("targets/*.encoder.*")).unlink()
    assert family.child.sha256 in registry.withdraw("encoder")


def test_no_copy_or_descendant_is_published_later(registry, family, make_model):
    registry.withdraw("child")
    grandchild = make_model(5.0, ancestors=family.child.copy_with(cohort_size=9).ancestry)
    for model in (make_model(3.0), grandchild):
        with pytest.raises(FedboldError, match="the withdrawn 'child"):
            registry.publish(model, "new")


@pytest.mark.parametrize(
    ("words", "given"),
    [
        (["train", "--out", "new.safetensors", "--from"], "encoder"),
        (["train", "--out", "new.safetensors", "--from"], "twin"),
        (["check", "--model"], "child"),
        (["audit", "--model"], "child"),
    ],
)
def test_a_file_is_refused_like_a_name(
    registry, folder_site, make_model, site_folders, tmp_path, monkeypatch, words, given
):
    encoder = make_model(2.0, kind="encoder", classes=None)
    registry.publish(encoder, "encoder")
    registry.withdraw("encoder")
    never_published = {
        "twin": Model(encoder.card.revised(cohort_size=51), encoder.weights),
        "child": make_model(3.0, parent=encoder.sha256),
    }
    monkeypatch.chdir(tmp_path)
    never_published.get(given, encoder).save(tmp_path / "given.safetensors")
    labels = f"--labels {site_folders}/phenotypes.csv --label-column DX_GROUP --positive 1".split()
    line = [*words, "given.safetensors", site_folders / "A", *labels, "--home", folder_site.home]
    if words[0] == "audit":
        line += ["--non-members", site_folders / "B"]
    done = CliRunner().invoke(site_client, list(map(str, line)))
    assert isinstance(done.exception, errors.WithdrawnError), done.output


def test_class_names_make_a_copy_that_names_its_original(registry, make_model, tmp_path):
    def publish(model, name, words):
        model.save(path := tmp_path / "model.safetensors")
        line = ["publish", path, "--name", name, "--class-names", words, "--home", registry.home]
        return str(CliRunner().invoke(coordinator, list(map(str, line))).exception)

    publish(make_model(), "named", "autism, control")
    named = registry.get("named")
    assert (named.card.classes.positive, named.card.classes.negative) == ("autism", "control")
    assert named.card.lineage == {make_model().sha256}
    assert "positive class first" in publish(named, "swapped", "control,autism")
    assert "no classes" in publish(make_model(kind="encoder", classes=None), "e", "autism,control")
    assert named.sha256 in registry.withdraw("asd")


def test_a_withdrawal_reaches_what_was_made_from_an_unpublished_original(
    registry, folder_site, make_model
):
    """A site continues from its own file, of which the registry has only a copy."""
    original = make_model(2.0)
    child, unpublished = (
        make_model(value, parent=original.sha256, ancestors=original.ancestry)
        for value in (3.0, 4.0)
    )
    registry.publish(original.copy_with(population="Adults"), "first")
    registry.publish(child, "child")
    assert child.sha256 in registry.withdraw("first")
    with pytest.raises(errors.WithdrawnError):
        folder_site.require_not_withdrawn(unpublished)
