"""Homes from each release open whole: keys, pins, registry, plans, runs, ledger and log."""

import json
import re
from pathlib import Path

import pytest

from fedbold_common.models.model_file import Model

LABELS = "--labels scans/phenotypes.csv --label-column DX_GROUP --positive 1"


def trust_the_folder(run, printed, site):
    """An enrolled site's registry is at the coordinator's port, where nothing listens now."""
    fingerprint = printed["fingerprint"]
    run(f"site-client trust coordinator/registry --fingerprint {fingerprint} --home {site}")


def test_the_coordinator_keeps_its_fingerprint_sites_and_runs(run, printed):
    assert run("coordinator fingerprint --home coordinator") == printed["fingerprint"]
    status = json.loads(run("coordinator status --json --home coordinator"))
    for part, key in [("sites", "name"), ("runs", "run")]:
        found = {each[key]: each for each in status[part]}
        assert len(found) == len(printed["status"][part])
        for expected in printed["status"][part]:
            assert expected.items() <= found[expected[key]].items()


def test_a_stopped_run_keeps_its_plan(run, printed, release):
    stopped = [each for each in printed["status"]["runs"] if each["state"] == "stopped"]
    assert len(stopped) == {"0.1.0": 2, "0.2.0": 3}[release]
    for each in stopped:
        line = f"coordinator resume {each['run']} --plan-only --json --home coordinator"
        assert json.loads(run(line))["plan"] == each["plan"]


def test_a_stopped_run_goes_on_under_a_new_plan_and_a_finished_one_has_a_report(
    run, printed, release
):
    for each in printed["status"]["runs"]:
        if each["state"] == "stopped":
            line = f"coordinator resume {each['run']} --home coordinator"
            assert release != "0.1.0" or "--new-plan" in run(line, fails=True)
            assert json.loads(run(f"{line} --new-plan --plan-only --json"))["plan"] != each["plan"]
        elif each["state"] == "finished":
            run(f"coordinator report {each['run']} --out {each['run']}.html --home coordinator")
            assert each["plan"] in Path(f"{each['run']}.html").read_text()


def test_releases_without_noise_count_as_unbounded(run):
    """Release 0.1.0 made no debit for them."""
    assert "UNBOUNDED, by 2 releases" in run("site-client log --home A")
    run("site-client record --out record.html --home A")
    page = Path("record.html").read_text()
    assert page.count(">unbounded<") == 2
    assert ">8<" in page


def test_the_coordinators_keys_still_sign_for_a_site_that_pinned_them(run, stored, release):
    path = stored / "models/connectome-private.safetensors"
    run("coordinator rotate --home coordinator")
    run("coordinator refresh --home coordinator")
    run(f"coordinator publish {path} --name again --home coordinator")
    listed = json.loads(run("site-client models --json --home TARGET"))["models"]
    assert len(listed) == {"0.1.0": 13, "0.2.0": 16}[release]
    assert listed["again"]["sha256"] == Model.load(path).sha256
    for name in listed:
        assert listed[name]["sha256"] in run(f"site-client models {name} --json --home TARGET")


def test_a_withdrawal_still_holds(run):
    line = "site-client adapt scans/TARGET --model withdrawn --out run --home TARGET"
    assert "superseded" in run(line, fails=True)
    line = "coordinator publish models/withdrawn.safetensors --name back --home coordinator"
    assert "withdrawn" in run(line, fails=True).replace("withdrawn.safetensors", "")


def test_a_verified_model_works_with_the_registry_gone(run, stored):
    (stored / "coordinator").rename(stored / "elsewhere")
    run("site-client adapt scans/TARGET --model connectome-open --out run --home TARGET")
    assert json.loads((stored / "run/summary.json").read_text())["model"]["notice"]


def test_an_enrolment_request_and_its_kit_are_still_good(run, printed):
    kit = run("coordinator enroll GONE/GONE.request.json --home coordinator")
    run(f"site-client enroll --kit {kit} --fingerprint {printed['fingerprint']} --home GONE")
    run("site-client enroll --kit coordinator/kits/A.kit.json --home A")


@pytest.mark.parametrize("site", "ABC")
def test_a_site_keeps_its_identity_pins_and_log(run, printed, site):
    assert run(f"site-client fingerprint --home {site}") == printed["identities"][site]
    pins = run(f"site-client pin --home {site}")
    for other in printed["status"]["sites"][:3]:
        assert other["name"] == site or other["fingerprint"] in pins
    entries = json.loads(run(f"site-client log --json --home {site}"))
    for found, expected in zip(entries, printed["logs"][site], strict=True):
        assert (expected | {"format_version": 3}).items() <= found.items()


def test_a_released_identity_can_be_pinned_by_a_new_site(run, printed):
    run("site-client enroll --name NEW --home NEW")
    pins = run(f"site-client pin {printed['identities']['A']} --home NEW")
    assert printed["status"]["sites"][0]["fingerprint"] in pins


def test_a_site_knows_each_plan_by_the_same_hash(run, stored, release):
    listed = {line.split()[0]: line for line in run("site-client approve --home A").splitlines()}
    hashes = [path.parent.name for path in stored.glob("A/plans/*/plan.json")]
    assert len(hashes) == {"0.1.0": 6, "0.2.0": 7}[release]
    for each in hashes:
        assert "not approved" not in listed[each[:12]]
        run(f"site-client approve {each} --withdraw --home A")
    assert run("site-client approve --home A").count("not approved") == len(hashes)


def test_the_budget_that_was_spent_stays_spent(run, printed):
    (spent,) = re.findall(r"epsilon [\d.]+", printed["budgets"]["A"])
    assert spent in run("site-client log --home A")
    trust_the_folder(run, printed, "A")
    line = f"site-client train scans/A {LABELS} --epsilon 12 --out new.safetensors --home A"
    assert "cap" in run(f"{line} --from none", fails=True)


def test_a_policy_is_still_obeyed_and_the_log_goes_on(run, printed):
    share = f"site-client share scans/A {LABELS} --out new.bundle --yes"
    assert "allow_sharing" in run(f"{share} --to A --home B", fails=True)
    run(f"{share} --to B --home A")
    assert len(json.loads(run("site-client log --json --home A"))) > len(printed["logs"]["A"])


@pytest.mark.parametrize("release", ["0.2.0"])
def test_an_accepted_roster_needs_no_second_confirmation(run, printed):
    line = f"site-client enroll --roster roster.json --fingerprint {printed['roster']}"
    run(f"{line} --home C")
    assert "does not list" in run(f"{line} --home GONE", fails=True)


@pytest.mark.parametrize("release", ["0.2.0"])
def test_a_model_that_was_paid_for_and_not_logged_is_neither_lost_nor_forgotten(run, stored):
    (kept,) = stored.glob("CRASHED/outbox/*")
    content = kept.read_bytes()
    assert Model.load(kept).card.privacy.epsilon == 8
    assert "epsilon 8.00" in run("site-client log --home CRASHED")
    run(f"site-client train scans/A {LABELS} --out new.safetensors --yes --home CRASHED")
    assert content in [
        path.read_bytes() for path in (kept, Path("new.safetensors")) if path.exists()
    ]
