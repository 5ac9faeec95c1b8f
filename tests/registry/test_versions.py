"""Which version of a name is current, and how a site follows that."""

import errno
import os
import shutil

import pytest

from fedbold_client.trust import TrustedRegistry, errors
from fedbold_common.data.cohort import Classes
from fedbold_common.errors import FedboldError
from fedbold_common.models.card import Contributor, Validation
from fedbold_common.privacy.accounting import PrivacyTerms
from fedbold_server.commands.registry import published_line


def validated(model, auc):
    validation = Validation(
        subjects=80,
        auc=auc,
        auc_interval=auc and (auc - 0.2, auc + 0.2),
        sites=(Contributor(name="USM"),),
        privacy=PrivacyTerms(epsilon=2, delta=1e-5),
    )
    return model.copy_with(validation=validation)


def standings(registry, name="asd"):
    return [row[-1] for row in registry.catalogue().history_rows(name)]


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        (None, 0.41, "below chance"),
        (0.7, 0.41, "below chance"),
        (0.7, 0.6, "the current one's an AUC of 0.70"),
        (0.7, 0.72, None),
        (None, 0.55, None),
        (0.7, None, None),
    ],
)
def test_validation_decides_whether_a_version_becomes_current(
    registry, folder_site, make_model, before, after, reason
):
    good, new = validated(make_model(2), before), validated(make_model(3), after)
    for model in (good, new, new):
        registry.publish(model, "asd")
    assert folder_site.fetch("asd").sha256 == (good if reason else new).sha256
    assert standings(registry)[1:] == (
        ["current", "held back"] if reason else ["replaced", "current"]
    )
    named = folder_site.fetch("asd@3")
    assert (named.sha256, named.name, named.version) == (new.sha256, "asd", 3)
    assert reason in named.notice if reason else named.notice is None

    registry.promote("asd@3")
    assert (folder_site.fetch("asd").sha256, folder_site.fetch("asd@3").notice) == (
        new.sha256,
        None,
    )


def test_a_poor_validation_of_the_current_weights_reaches_their_users(registry, make_model):
    registry.publish(validated(make_model(), 0.41), "asd")
    assert registry.get("asd").card.validation.auc == 0.41
    assert "withdraw asd@2" in published_line(registry, "asd", registry.get("asd").sha256)


def test_a_first_version_that_is_held_back_says_so(registry, folder_site, make_model):
    registry.publish(validated(make_model(2), 0.41), "adhd")
    for fetch in (registry.get, folder_site.fetch):
        with pytest.raises(FedboldError, match=r"adhd@1 is held back.*0\.41"):
            fetch("adhd")
    registry.withdraw("adhd")
    assert standings(registry, "adhd") == ["withdrawn"]


def test_a_rollback_reaches_a_site_and_an_old_registry_cannot_undo_it(
    registry, site, make_model, tmp_path
):
    first, bad = make_model(), make_model(3)
    for model in (validated(make_model(2), 0.41), bad, validated(bad, 0.6)):
        registry.publish(model, "asd")
    assert site.fetch("asd").version == 4
    shutil.copytree(registry.folder, tmp_path / "old")

    registry.withdraw("asd@4", "swapped classes")
    assert standings(registry) == ["current", "held back", "withdrawn", "withdrawn"]
    back = site.fetch("asd")
    assert (back.sha256, back.version, back.notice) == (first.sha256, 1, None)
    assert site.overview().versions == {"asd": 1}
    with pytest.raises(errors.WithdrawnError, match="swapped classes"):
        site.fetch("asd@4")

    shutil.copytree(tmp_path / "old", registry.folder, dirs_exist_ok=True)
    for name in ("asd", "asd@1", "asd@4"):
        with pytest.raises(errors.RollbackError):
            site.fetch(name)


def test_a_site_that_is_cut_off_after_a_withdrawal_goes_back_too(registry, site, place, make_model):
    first = site.fetch("asd")
    registry.publish(make_model(2), "asd")
    site.fetch("asd")
    registry.publish(make_model(3), "asd")
    registry.withdraw("asd@3")
    registry.withdraw("asd@2")
    site.overview()
    place.cut_off()
    assert site.fetch("asd").sha256 == site.fetch("asd@1").sha256 == first.sha256
    with pytest.raises(errors.WithdrawnError):
        site.fetch("asd@3")


def test_nothing_comes_back_for_a_whole_name_or_from_another_diagnosis(registry, make_model):
    registry.publish(make_model(), "kept")
    registry.publish(make_model(2), "asd")
    registry.withdraw("asd")
    for value, word in enumerate(("autism", "adhd"), 3):
        model = make_model(value, classes=Classes(positive=word, negative="control"))
        registry.publish(model, "other", replace=True)
    registry.withdraw("other@2")
    registry.refresh()
    assert list(registry.catalogue().models) == ["kept"]


def test_an_earlier_version_is_checked_against_its_signed_hash(registry, folder_site, make_model):
    registry.publish(make_model(2), "asd")
    (path,) = registry.folder.glob(f"targets/{make_model().sha256}.*")
    path.write_bytes(make_model(3).to_bytes())
    with pytest.raises(errors.AlteredError):
        folder_site.fetch("asd@1")


def test_going_back_without_a_withdrawal(registry, folder_site, make_model):
    registry.publish(make_model(2), "asd")
    registry.promote("asd@1")
    assert folder_site.fetch("asd").sha256 == make_model().sha256
    assert "gone back to version 1" in folder_site.require_not_withdrawn(make_model(2))


@pytest.mark.parametrize("name", ["asd@0", "asd@2", "adhd@1", "asd@", "asd@one", "asd@1@1"])
def test_a_version_that_does_not_exist_is_named(registry, folder_site, make_model, name):
    for use in (registry.get, registry.promote, registry.withdraw, folder_site.fetch):
        with pytest.raises(FedboldError, match=name[:3]):
            use(name)
    with pytest.raises(FedboldError, match="cannot name a model"):
        registry.publish(make_model(2), name)


def test_a_home_needs_no_links(registry, tmp_path, monkeypatch):
    def unsupported(*_, **__):
        raise OSError(errno.EPERM, "Operation not permitted")

    for kind in ("symlink", "link"):
        monkeypatch.setattr(os, kind, unsupported)
    site = TrustedRegistry.pin(tmp_path / "B", registry.folder, registry.fingerprint())
    registry.rotate()
    assert site.fetch("asd").notice is None
