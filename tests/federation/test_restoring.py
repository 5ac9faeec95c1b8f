"""A site's old backup, or its new home, releases nothing until its ledger holds all it spent."""

import shutil
from dataclasses import replace

import pytest

from fedbold_client.federation.approvals import approve
from fedbold_client.home import SiteHome
from fedbold_client.home.ledger import BudgetError
from fedbold_client.training import train_at_site
from fedbold_common.data.cohort import Classes
from fedbold_common.data.options import LabelOptions, ScanOptions
from fedbold_common.learning.tasks import TrainTask
from fedbold_common.learning.training import TrainingOptions
from fedbold_common.privacy.accounting import privacy_terms
from fedbold_common.protocol.errors import Refusal
from fedbold_common.protocol.plan import new_plan
from fedbold_server.federation.planning import Roles, plan_study


@pytest.fixture
def registry(direct_hub):
    return direct_hub.home.registry


@pytest.fixture
def training(small_atlas):
    classes = Classes(positive="autism", negative="control")
    terms = privacy_terms(2, 1e-5, 1)
    return TrainTask(encoder="connectome", atlas=small_atlas, classes=classes, privacy=terms)


@pytest.fixture
def study(direct_hub, training):
    def carry_out(name="asd", sites="ABCD"):
        stages = plan_study(name, Roles.among(sites), training, privacy_terms(2, 1e-5))
        direct_hub.carry_out(direct_hub.open(stages))

    return carry_out


def back_up(party):
    """Returns what restores the party's home to this moment."""
    path = party.home.path
    copy = shutil.copytree(path, path.with_suffix(".backup"))

    def restore():
        shutil.rmtree(path)
        shutil.copytree(copy, path)
        party.home = SiteHome(path)
        party.restart()

    return restore


def train(party, out, epsilon=1):
    labels = LabelOptions("unread.csv", "dx", "1")
    options = TrainingOptions(epsilon=epsilon, device="cpu")
    return train_at_site(party.home.path, party.data, out, options, ScanOptions(), labels)


def record(site, name, tmp_path):
    (path := tmp_path / "record.html").unlink(missing_ok=True)
    site(name, "record", "--out", path)
    return path.read_text()


def test_an_old_backup_releases_nothing_and_says_why(parties, study, training, site, tmp_path):
    a = parties["A"]
    plan = new_plan(training, [parties[name].peer for name in "ABC"])
    approve(a.home, plan)
    restore = back_up(a)
    study()
    assert "cannot be relied on" not in record(site, "A", tmp_path)
    restore()
    with pytest.raises(BudgetError, match="training for 'asd'"):
        train(a, tmp_path / "model")
    assert not (tmp_path / "model").exists()
    assert a.ask(plan, 0, {}) == (Refusal.BUDGET, b"")
    assert a.ask(plan) == (Refusal.BUDGET, b"")
    page = record(site, "A", tmp_path)
    assert "cannot be relied on" in page
    assert "Nothing about any subject" not in page
    assert "FIX  ledger" in site("A", "doctor", fails=True)
    assert "site-client reconcile" in site("A", "log", fails=True)


@pytest.mark.parametrize(("sites", "name"), [("ABCD", "D"), ("ABC", "A")])
def test_reconciling_brings_back_what_was_spent(parties, study, site, tmp_path, sites, name):
    """The second study has the first one's terms, so the first one's debits must not cover it."""
    party = parties[name]
    study("first", sites)
    restore = back_up(party)
    study("second", sites)
    assert party.home.ledger.check_registry().missing == []
    spent = party.home.ledger.noised_epsilon()
    restore()
    assert "Nothing was entered" in site(name, "reconcile", typed="n", fails=True)
    assert party.home.ledger.noised_epsilon() < spent
    for _ in range(2):
        site(name, "reconcile", "--yes")
        assert party.home.ledger.noised_epsilon() == pytest.approx(spent)
    assert "ok   ledger" in site(name, "doctor", fails=True)
    assert "Entered by the operator" in record(site, name, tmp_path)
    train(party, tmp_path / "model")


def test_a_replaced_file_counts_and_an_unpublished_one_does_not_hide_it(
    parties, registry, tmp_path
):
    a = parties["A"]
    train(a, tmp_path / "unpublished", 4)
    restore = back_up(a)
    registry.publish(train(a, tmp_path / "a", 4).copy_with(population="Adults"), "asd")
    registry.publish(train(parties["B"], tmp_path / "b"), "asd")
    assert a.home.ledger.check_registry().missing == []
    restore()
    with pytest.raises(BudgetError, match=r"training for 'asd' \(epsilon 4\)"):
        train(a, tmp_path / "more")


def test_a_new_machine_enters_its_earlier_spending(parties, registry, site, tmp_path):
    a = parties["A"]
    registry.publish(train(a, tmp_path / "published", 4), "asd")
    train(a, tmp_path / "given away", 2)
    spent = a.home.ledger.noised_epsilon()
    a = replace(a, home=SiteHome(tmp_path / "new"))
    a.home.keys.create("A")
    a.home.registry.pin(a.home.path, registry.folder, registry.fingerprint())
    with pytest.raises(BudgetError, match="reconcile"):
        train(a, tmp_path / "more")
    for bad in ("0", "-1", "nan"):
        assert "Give a value from" in site("new", "reconcile", "--epsilon", bad, fails=True)
    site("new", "reconcile", "--epsilon", "2", "--note", "a model for B", "--yes")
    assert a.home.ledger.noised_epsilon() == pytest.approx(spent)
    assert "UNBOUNDED" in site("new", "reconcile", "--epsilon", "inf", "--yes")


def test_an_entered_debit_does_not_stand_in_for_a_lost_ledger(parties, site, tmp_path):
    train(parties["A"], tmp_path / "first", 8)
    parties["A"].home.ledger.path.unlink()
    site("A", "reconcile", "--epsilon", "0.01", "--yes")
    with pytest.raises(BudgetError, match="lacks some of"):
        train(parties["A"], tmp_path / "second")


def test_with_no_registry_in_reach_a_site_trains_and_its_record_says_so(
    parties, registry, site, tmp_path
):
    shutil.rmtree(registry.folder)
    assert "could not be checked" in record(site, "A", tmp_path)
    train(parties["A"], tmp_path / "model")
