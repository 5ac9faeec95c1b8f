"""What an approval binds, and that no mask covers two replies."""

import json
import shutil
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest

from fedbold_client.federation.approvals import approve
from fedbold_client.federation.describe import describe_plan
from fedbold_client.federation.plan_data import source_on_disk
from fedbold_common.arrays import unpack
from fedbold_common.data.cohort import Classes
from fedbold_common.data.options import LabelOptions, ScanOptions
from fedbold_common.learning.pretraining import pretraining_task
from fedbold_common.learning.tasks import TrainTask
from fedbold_common.privacy.accounting import privacy_terms
from fedbold_common.protocol.errors import Refusal
from fedbold_common.protocol.plan import Plan, new_plan
from fedbold_common.records import now


@pytest.fixture
def pretraining(small_atlas):
    return pretraining_task("connectome", small_atlas, rounds=2, epsilon=2)


@pytest.fixture
def training(small_atlas):
    classes = Classes(positive="autism", negative="control")
    return TrainTask(
        encoder="connectome", atlas=small_atlas, classes=classes, privacy=privacy_terms(4, 1e-5)
    )


@pytest.fixture
def on_disk(parties, site_folders, tmp_path):
    """Site A, serving copies of 16 of its 24 scans and its label table."""
    site, scans = parties["A"], sorted((site_folders / "A").iterdir())
    site.scans, site.table = tmp_path / "scans", tmp_path / "labels.csv"
    site.scans.mkdir()
    site.later_scans = scans[::3]
    for scan in set(scans) - set(site.later_scans):
        shutil.copy(scan, site.scans)
    shutil.copy(site_folders / "phenotypes.csv", site.table)
    labels = LabelOptions(site.table, "DX_GROUP", "1")
    site.source = source_on_disk(site.scans, ScanOptions(), labels, lambda _: None)
    site.restart()
    return site


def share_a_mask(first, second):
    """Whether subtracting two replies leaves numbers that can be read."""
    difference = unpack(first, "reply")["edge_sum"] - unpack(second, "reply")["edge_sum"]
    return np.median(np.abs(difference.astype(np.int64) / 2**28)) < 1e6


def back_up(site, folder):
    shutil.copytree(site.home.path, folder)

    def restore():
        shutil.rmtree(site.home.path)
        shutil.copytree(folder, site.home.path)
        site.restart()

    return restore


@pytest.mark.parametrize("version", [1, 2])
def test_another_spelling_of_a_plan_has_other_masks(parties, approved_plan, pretraining, version):
    site, plan = parties["A"], approved_plan(pretraining)
    fields = json.loads(plan.to_bytes()) | {"format_version": version, "publish_as": None}
    fields["task"] = fields.pop("stages")[0]["task"]
    respelt = Plan.from_fields(fields, "The plan")
    assert respelt.stages == plan.stages
    assert respelt.sha256 != plan.sha256
    approve(site.home, respelt)
    (first, one), (second, other) = site.ask(plan, 0, {}), site.ask(respelt, 0, {})
    assert (first, second) == (None, None)
    assert not share_a_mask(one, other)


def test_a_restored_home_repeats_the_reply_that_it_forgot(
    parties, approved_plan, pretraining, tmp_path
):
    site, plan = parties["A"], approved_plan(pretraining)
    restore = back_up(site, tmp_path / "backup")
    first = site.ask(plan, 0, {})
    restore()
    assert first[0] is None
    assert site.ask(plan, 0, {}) == first


def test_a_restored_home_with_other_subjects_has_other_masks(parties, pretraining, tmp_path):
    site, plan = parties["D"], new_plan(pretraining, [parties[name].peer for name in "BCD"])
    restore = back_up(site, tmp_path / "backup")
    approve(site.home, plan)
    _, first = site.ask(plan, 0, {})
    site.data = site.data.take(range(12))
    restore()
    approve(site.home, plan)
    assert not share_a_mask(first, site.ask(plan, 0, {})[1])


def test_a_request_with_the_tag_of_another_cohort_is_refused(parties, approved_plan, pretraining):
    site, plan = parties["D"], approved_plan(pretraining, "BCD")
    earlier = {"D": site.cohort_tag(plan)}
    site.data = site.data.take(range(12))
    site.restart()
    approve(site.home, plan)
    for tags in (earlier, {}):
        assert site.ask(plan, 0, {}, cohort_tags=tags) == (Refusal.COHORT_CHANGED, b"")


def test_part_of_a_hash_shows_a_plan_but_approves_none_unseen(parties, pretraining, site):
    plan = new_plan(pretraining, [parties[name].peer for name in "ABC"])
    assert parties["A"].ask(plan)[0] == Refusal.NOT_APPROVED
    for digits in (12, 63):
        assert "all 64 digits" in site("A", "approve", plan.sha256[:digits], "--yes", fails=True)
    assert parties["A"].ask(plan)[0] == Refusal.NOT_APPROVED
    assert plan.sha256 in site("A", "approve", plan.short_hash, typed="y\n")
    assert parties["A"].ask(plan)[0] is None
    site("A", "approve", plan.short_hash, "--withdraw")
    site("A", "approve", plan.sha256.upper(), "--yes")
    assert parties["A"].ask(plan)[0] is None


def test_a_site_keeps_no_two_plans_with_one_short_hash(parties, pretraining, monkeypatch):
    monkeypatch.setattr(Plan, "short_hash", property(lambda plan: plan.sha256[:1]))
    site, peers = parties["A"], [parties[name].peer for name in "ABC"]
    codes = [site.ask(new_plan(pretraining, peers))[0] for _ in range(17)]
    kept = [plan.short_hash for plan in site.home.plans.known()]
    assert len(kept) == len(set(kept)) == 17 - codes.count(Refusal.BAD_REQUEST)


@pytest.mark.parametrize("task", ["pretraining", "training"])
@pytest.mark.parametrize("offered", [True, False])
def test_scans_added_after_the_screen_wait_for_a_new_approval(
    on_disk, approved_plan, request, task, offered
):
    site, plan = on_disk, approved_plan(request.getfixturevalue(task))
    for scan in site.later_scans:
        shutil.copy(scan, site.scans)
    assert site.ask(plan, None if offered else 0, {}) == (Refusal.NOT_APPROVED, b"")
    assert "was for 16 subjects" in site.told[-1]
    assert dict(describe_plan(site.home, plan))["Cohort"].startswith("24 subjects")
    approve(site.home, plan)
    assert site.ask(plan)[0] is None
    assert any("uses 24 subjects" in each for each in site.told)


def test_a_scan_replaced_under_the_same_name_needs_a_new_approval(
    on_disk, approved_plan, pretraining
):
    plan = approved_plan(pretraining)
    shutil.copy(on_disk.later_scans[0], min(on_disk.scans.iterdir()))
    assert on_disk.ask(plan)[0] == Refusal.NOT_APPROVED


def test_labels_that_change_places_need_a_new_approval_only_where_they_are_used(
    parties, approved_plan, pretraining, training
):
    site, plans = parties["A"], [approved_plan(pretraining), approved_plan(training)]
    site.data = replace(site.data, labels=1 - site.data.labels)
    assert site.data.labels.sum() == 5
    assert [site.ask(plan)[0] for plan in plans] == [None, Refusal.NOT_APPROVED]


def test_an_approval_before_serve_has_started_is_refused(parties, pretraining, site, tmp_path):
    shutil.rmtree(parties["A"].home.path / "plans", ignore_errors=True)
    new_plan(pretraining, [parties[name].peer for name in "ABC"]).save(tmp_path / "plan.json")
    said = site("A", "approve", tmp_path / "plan.json", "--yes", fails=True)
    assert "Start `site-client serve` first" in said


def test_an_approval_expires_and_a_new_one_resumes_the_run(
    parties, approved_plan, pretraining, monkeypatch, site
):
    def wait(days):
        later = now() + timedelta(days=days)
        monkeypatch.setattr("fedbold_client.home.plans.now", lambda: later, raising=False)

    party, plan = parties["A"], approved_plan(pretraining)
    wait(13)
    first = party.ask(plan, 0, {})
    assert first[0] is None
    wait(15)
    assert party.ask(plan, 1, {}) == (Refusal.NOT_APPROVED, b"")
    assert "expired" in site("A", "approve")
    approve(party.home, plan)
    assert party.ask(plan, 0, {}) == first
    assert party.ask(plan, 1, {})[0] is None
