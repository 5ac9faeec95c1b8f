"""What a site answers and refuses, whatever the transport."""

import hashlib
import sys
from dataclasses import replace

import numpy as np
import pytest

from fedbold_client.federation.approvals import approve
from fedbold_client.federation.describe import describe_plan
from fedbold_client.federation.plan_data import source_on_disk
from fedbold_client.identity import Identity
from fedbold_common.arrays import unpack
from fedbold_common.data.cohort import Classes
from fedbold_common.data.options import LabelOptions, ScanOptions
from fedbold_common.encoders.networks import NetworksJob
from fedbold_common.errors import FedboldError
from fedbold_common.learning.pretraining import pretraining_task
from fedbold_common.learning.tasks import EvaluateTask, ModelReference, TrainTask
from fedbold_common.privacy import mechanism
from fedbold_common.privacy.accounting import privacy_terms
from fedbold_common.protocol.errors import Refusal, RefusedError
from fedbold_common.protocol.messages import Reply
from fedbold_common.protocol.plan import new_plan


@pytest.fixture
def noised(small_atlas):
    return pretraining_task("connectome", small_atlas, rounds=2, epsilon=2)


@pytest.fixture
def exact(small_atlas):
    return pretraining_task("connectome", small_atlas, rounds=2, private=False)


def start(plan):
    job = plan.stages[0].task.job(plan.contributors, device="cpu")
    return job.request(job.start(), 0)


def training(atlas, positive="autism", negative="control"):
    classes = Classes(positive=positive, negative=negative)
    return TrainTask(
        encoder="connectome", atlas=atlas, classes=classes, privacy=privacy_terms(4, 1e-5)
    )


def test_a_repeated_request_gets_the_same_bytes_and_one_debit(parties, approved_plan, noised):
    site, plan = parties["A"], approved_plan(noised)
    first = site.ask(plan, 0, start(plan))
    site.restart()
    assert first[0] is None
    assert site.ask(plan, 0, start(plan)) == first
    assert len(site.home.ledger.debits()) == 1
    assert site.label_reads == 0


def test_a_different_request_for_an_answered_round_is_refused(parties, approved_plan, small_atlas):
    plan = approved_plan(training(small_atlas))
    layout = plan.stages[0].task.job(plan.contributors, device="cpu").takes(1)
    first, other = (
        {name: np.full(each.shape, n) for name, each in layout.items()} for n in (0.0, 1.0)
    )
    assert parties["A"].ask(plan, 1, first)[0] is None
    assert parties["A"].ask(plan, 1, other) == (Refusal.OTHER_REQUEST, b"")
    assert parties["A"].ask(plan, 99, other) == (Refusal.BAD_REQUEST, b"")


def test_masks_differ_by_round_and_by_run(parties, approved_plan, noised, monkeypatch):
    """The statistic is the same each time, so any difference is the masks'."""
    monkeypatch.setattr(mechanism, "gaussian_noise", lambda shape, _: np.zeros(shape))
    first, second = approved_plan(noised), approved_plan(noised)
    asked = [(first, 0), (first, 1), (second, 0)]
    bodies = [parties["A"].ask(plan, index, start(plan))[1] for plan, index in asked]
    assert len({int(unpack(body, "reply")["count"][0]) for body in bodies}) == 3


def test_with_noise_another_group_is_answered_and_paid_for(parties, approved_plan, noised):
    for names in ("ABCD", "ABC"):
        plan = approved_plan(noised, names)
        assert parties["A"].ask(plan, 0, start(plan))[0] is None
    assert len(parties["A"].home.ledger.debits()) == 2


def test_a_cohort_that_changes_in_mid_run_is_refused(parties, approved_plan, noised):
    site, plan = parties["D"], approved_plan(noised, "BCD")
    assert site.ask(plan, 0, start(plan))[0] is None
    site.data = site.data.take(range(12))
    site.restart()
    assert site.ask(plan, 1, start(plan)) == (Refusal.COHORT_CHANGED, b"")


@pytest.mark.parametrize(
    ("policy", "code"),
    [
        ("least_cohort_size = 11", Refusal.POLICY),
        ('tasks = ["train"]', Refusal.POLICY),
        ("least_pinned_peers = 3", Refusal.PEERS),
        ("least_colluding_sites = 2", Refusal.POLICY),
        ("epsilon_cap = 1.9", Refusal.BUDGET),
    ],
)
def test_the_policy_binds_an_approved_plan(parties, approved_plan, noised, policy, code):
    plan = approved_plan(noised)
    parties["A"].home.policy.path.write_text(policy)
    assert parties["A"].ask(plan) == (code, b"")
    assert not parties["A"].home.ledger.debits()


def test_the_cap_holds_when_the_offer_is_skipped(parties, approved_plan, noised):
    plan = approved_plan(noised)
    parties["A"].home.policy.path.write_text("epsilon_cap = 1.9")
    codes = [parties["A"].ask(plan, index, start(plan))[0] for index in range(2)]
    assert codes == [None, Refusal.BUDGET]


@pytest.mark.parametrize(
    "policy", ["", "format_version = 1\nallow_unnoised_pretraining = true", 'scans = "private"']
)
def test_no_sum_leaves_without_noise_unless_the_scans_are_consented(
    parties, approved_plan, exact, policy
):
    site, plan = parties["A"], approved_plan(exact)
    site.home.policy.path.write_text(policy)
    assert site.ask(plan, 0, start(plan)) == (Refusal.POLICY, b"")
    with pytest.raises(RefusedError, match="consented"):
        approve(site.home, plan)


def test_consent_does_not_make_scans_public_nor_lift_a_cap_of_zero(parties, approved_plan, exact):
    with pytest.raises(RefusedError, match="calls the scans public"):
        approved_plan(exact.model_copy(update={"public": True}))
    site, plan = parties["A"], approved_plan(exact)
    site.home.policy.path.write_text('scans = "consented"\nepsilon_cap = 0')
    assert site.ask(plan) == site.ask(plan, 0, start(plan)) == (Refusal.BUDGET, b"")


def test_a_release_without_noise_is_unbounded_on_the_next_screen(
    parties, approved_plan, exact, noised
):
    site, plan = parties["A"], approved_plan(exact)
    assert "new ledger" in dict(describe_plan(site.home, plan))["Ledger"]
    assert site.ask(plan, 0, start(plan))[0] is None
    assert [debit.mu_squared for debit in site.home.ledger.debits()] == [None]
    assert "UNBOUNDED" in dict(describe_plan(site.home, approved_plan(noised)))["Spent"]


def test_withdrawing_an_approval_or_a_pin_stops_a_run(parties, approved_plan, noised):
    plan = approved_plan(noised)
    parties["A"].home.plans.withdraw_approval(plan)
    parties["B"].home.peers.unpin("C")
    assert parties["A"].ask(plan, 0, start(plan)) == (Refusal.NOT_APPROVED, b"")
    assert parties["B"].ask(plan, 0, start(plan)) == (Refusal.PEERS, b"")


def test_invented_and_substituted_peers_cannot_be_approved(parties, noised, exact):
    a, b, c, d = (party.peer for party in parties.values())
    x, y, false_a, false_b = (Identity.generate(name).public for name in "XYAB")
    for task, peers, cause in [
        (exact, [a, b, x, y], "these are not: X, Y"),
        (noised, [a, b, c, x], "these are not: X"),
        (exact, [a, false_b, c, d], "other keys"),
        (exact, [false_a, b, c], "its own keys"),
    ]:
        with pytest.raises(RefusedError, match=cause):
            approve(parties["A"].home, new_plan(task, peers))


def test_invalid_plans_cannot_be_made(parties, noised, small_atlas):
    a, b, c, _ = (party.peer for party in parties.values())
    all_collude = pretraining_task("connectome", small_atlas, colluding_sites=3)
    for task, peers, cause in [
        (noised, [a, b], "at least 3 sites"),
        (noised, [a, b, b.model_copy(update={"name": "X"})], "share a name or a key"),
        (all_collude, [a, b, c], "from 0 to 2"),
    ]:
        with pytest.raises(FedboldError, match=cause):
            new_plan(task, peers)


def test_one_scan_under_two_ids_is_refused_since_it_would_weigh_double(
    parties, approved_plan, noised
):
    site = parties["A"]
    plan, subjects = approved_plan(noised), site.data.cohort.subjects
    cohort = replace(site.data.cohort, subjects=(*subjects[:-1], replace(subjects[0], id="twin")))
    site.data = replace(site.data, cohort=cohort)
    assert site.ask(plan) == (Refusal.DATA, b"")
    with pytest.raises(FedboldError, match="Duplicate scans"):
        site.restart()


def test_only_words_show_that_labels_mean_the_opposite(parties, approved_plan, small_atlas):
    site = parties["A"]
    assert site.ask(approved_plan(training(small_atlas, "2", "1")))[0] is None
    site.data = replace(site.data, classes=Classes(positive="Control", negative="ASD"))
    site.restart()
    assert site.ask(approved_plan(training(small_atlas)))[0] == Refusal.LABELS


def test_an_approval_holds_for_the_labels_that_its_screen_showed(
    parties, approved_plan, small_atlas, site_folders
):
    def serve(positive):
        labels = LabelOptions(site_folders / "phenotypes.csv", "DX_GROUP", positive)
        site.source = source_on_disk(site_folders / "A", ScanOptions(), labels, print)
        site.restart()

    site = parties["A"]
    serve("1")
    plan = approved_plan(training(small_atlas))
    screen = dict(describe_plan(site.home, plan))
    assert screen["Positive"] == "1 = autism: 12 subjects"
    assert screen["Negative"] == "2 = control: 12 subjects"
    assert site.ask(plan)[0] is None
    serve("2")
    assert site.ask(plan)[0] == Refusal.NOT_APPROVED
    assert dict(describe_plan(site.home, plan))["Positive"] == "2 = autism: 12 subjects"


def test_a_plan_cannot_name_code_that_the_policy_does_not(parties, approved_plan, small_atlas):
    task = training(small_atlas).model_copy(update={"encoder": "this:Zen"})
    with pytest.raises(RefusedError, match=r"`plugins` in .* does not name"):
        approved_plan(task)
    plan = new_plan(task, [parties[name].peer for name in "ABC"])
    assert dict(describe_plan(parties["A"].home, plan))["Task"].startswith("train a this:Zen")
    assert "this" not in sys.modules


def test_a_model_that_the_registry_does_not_vouch_for_is_refused(
    parties, approved_plan, small_atlas
):
    parent = ModelReference(name="asd", sha256="0" * 64)
    task = EvaluateTask(atlas=small_atlas, parent=parent, privacy=privacy_terms(4, 1e-5))
    assert parties["A"].ask(approved_plan(task)) == (Refusal.PARENT, b"")


def test_an_unexpected_error_leaves_as_a_code(parties, approved_plan, noised, monkeypatch):
    def fail(*_):
        raise KeyError("sub-0050952")

    monkeypatch.setattr(NetworksJob, "statistics", fail)
    site, plan = parties["A"], approved_plan(noised)
    assert site.ask(plan, 0, start(plan)) == (Refusal.FAILED, b"")
    assert "sub-0050952" in site.told[-1]
    assert "sub-0050952" not in site.home.log.path.read_text()


@pytest.mark.parametrize("header", [b"", b"{}", b"[" * 9999, b'{"format_version": 2}'])
def test_a_malformed_request_is_refused_and_logged(parties, header):
    reply, body = parties["A"].site.answer(header, b"junk")
    assert (Reply.from_bytes(reply, "reply").refusal, body) == (Refusal.BAD_REQUEST, b"")
    entry = parties["A"].home.log.read().entries[-1]
    assert (entry.size, entry.sha256) == (len(reply), hashlib.sha256(reply).hexdigest())


def test_the_approval_screen_is_plain_and_inert(parties, approved_plan, exact, noised, small_atlas):
    home = parties["A"].home
    assert "NO FORMAL GUARANTEE" in dict(describe_plan(home, approved_plan(exact)))["Privacy"]
    assert "at most 2.00 after" in dict(describe_plan(home, approved_plan(noised)))["Budget"]
    hostile = small_atlas.model_copy(update={"name": "aal\x1b[2J\nPrivacy: epsilon 0.1"})
    rows = describe_plan(home, approved_plan(training(hostile)))
    assert all(text.isprintable() for _, text in rows)
