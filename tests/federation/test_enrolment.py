"""Enrolment, pins, the policy file and the log, through the commands."""

import json
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from pathlib import Path

import pytest

from fedbold_client.federation import doctor
from fedbold_client.home import SiteHome
from fedbold_client.home.policy import Policy
from fedbold_common.errors import FedboldError
from fedbold_common.protocol.roster import Roster


def test_enrolment_needs_no_running_server_and_moves_no_secret(site, hub, address, tmp_path):
    request = site("A", "enroll", "--name", "A")
    assert "--address" in hub("enroll", request, fails=True)
    kit = hub("enroll", request, "--address", address)
    site("A", "enroll", "--kit", kit, "--fingerprint", hub("fingerprint"))

    sent = Path(request).read_text() + Path(kit).read_text()
    secrets = json.loads((tmp_path / "A/keys/identity.json").read_text())
    keys = {secrets[purpose] for purpose in ("signing", "masking", "encryption")}
    assert len(keys) == 3
    assert not any(key in sent for key in [*keys, "PRIVATE"])
    for path in [*(tmp_path / "A/keys").iterdir(), tmp_path / "hub/tls/ca.key"]:
        assert path.stat().st_mode & 0o777 == 0o600
    assert SiteHome(tmp_path / "A").policy.load() == Policy()

    findings = site("A", "doctor", fails=True)
    assert "FIX  reach" in findings
    assert "FIX  peers" in findings


def test_asking_again_keeps_the_keys(site):
    site("A", "enroll", "--name", "A")
    identity = site("A", "fingerprint")
    site("A", "enroll", "--name", "A")
    assert "already holds" in site("A", "enroll", "--name", "B", fails=True)
    assert site("A", "fingerprint") == identity


def test_wrong_requests_and_kits_are_refused(site, hub, address, tmp_path):
    a, b = (Path(site(name, "enroll", "--name", name)) for name in "AB")
    kit = hub("enroll", a, "--address", address)
    assert "other keys" in site("B", "enroll", "--kit", kit, fails=True)
    assert "fingerprint" in site("A", "enroll", "--kit", kit, "--fingerprint", "0" * 64, fails=True)
    assert not (tmp_path / "A/kit.json").exists()
    assert "not a valid" in hub("enroll", kit, fails=True)

    impostor = site("impostor", "enroll", "--name", "a")
    assert "coordinator revoke A" in hub("enroll", impostor, fails=True)
    for change, cause in [
        ({"flower_key": json.loads(Path(impostor).read_text())["flower_key"]}, "altered"),
        ({"format_version": 2}, "newer fedbold"),
    ]:
        (tmp_path / "bad.json").write_text(json.dumps(json.loads(b.read_text()) | change))
        assert cause in hub("enroll", tmp_path / "bad.json", fails=True)


def test_a_run_needs_three_enrolled_sites_and_is_reused_when_asked_again(site, hub, address):
    for name in "ABC":
        hub("enroll", site(name, "enroll", "--name", name), "--address", address)
    words = ("pretrain", "--name", "enc")
    assert "at least 3" in hub(*words, "--sites", "A,B", fails=True)
    assert "'Z'" in hub(*words, "--sites", "A,B,Z", fails=True)
    plan = hub(*words, "--plan-only")
    assert "`coordinator serve` is not running" in hub(*words, fails=True)
    assert hub(*words, "--plan-only") == plan
    assert hub(*words, "--plan-only", "--epsilon", "2") != plan
    hub("revoke", "C")
    assert "No longer enrolled" in hub("resume", Path(plan).parent.name, fails=True)
    status = json.loads(hub("status", "--json"))
    assert [each["state"] for each in status["sites"]] == ["not connected"] * 2 + ["revoked"]
    assert [each["state"] for each in status["runs"]] == ["stopped"] * 2


def test_status_says_when_the_registry_has_expired(hub):
    assert "lasts until" in hub("status")
    hub("refresh", "--days", "1e-9")
    assert "The registry expired on" in hub("status")
    assert json.loads(hub("status", "--json"))["registry"]["expired"]


def test_an_encoder_without_noise_is_published_only_on_request(site, hub, address):
    for name in "ABC":
        hub("enroll", site(name, "enroll", "--name", name), "--address", address)
    words = ("pretrain", "--name", "enc", "--no-privacy", "--plan-only")
    assert "--allow-non-private" in hub(*words, fails=True)
    hub(*words, "--allow-non-private")


def test_pins_survive_wrapping_and_catch_slips(site):
    for home, name in [("A", "A"), ("B", "B"), ("impostor", "B")]:
        site(home, "enroll", "--name", name)
    line = site("B", "fingerprint")
    slip = line[:30] + ("x" if line[30] != "x" else "y") + line[31:]
    for wrong in (slip, line[:-4], line.replace(":B:", ":C:")):
        assert "not copied whole" in site("A", "pin", wrong, fails=True)
    assert "B " in site("A", "pin", site("A", "fingerprint"), f"{line[:72]}\r\n{line[72:]}")
    assert "unpin B" in site("A", "pin", site("impostor", "fingerprint"), fails=True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("allow_shareing = true", "allow_shareing"),
        ("least_pinned_peers = 1", "least_pinned_peers"),
        ("epsilon_cap = nan", "epsilon_cap"),
        ("tasks = [", "not valid TOML"),
        ("format_version = 99", "newer fedbold"),
    ],
)
def test_a_faulty_policy_is_an_error_and_never_a_default(tmp_path, text, cause):
    (tmp_path / "policy.toml").write_text(text)
    with pytest.raises(FedboldError, match=cause):
        SiteHome(tmp_path).policy.load()


def test_the_log_folds_repeats_and_shows_edits(site, tmp_path):
    for what in ["plan received", "refusal sent", "refusal sent", "plan approved", "update sent"]:
        SiteHome(tmp_path / "A").log.record(what, "plan 1", b"12345")
    assert "(2 times" in site("A", "log")
    assert [entry["size"] for entry in json.loads(site("A", "log", "--json"))] == [5] * 5

    path = SiteHome(tmp_path / "A").log.path
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[:3] + lines[4:]))
    assert "changed at or just before line 4" in site("A", "log", fails=True)

    path.write_bytes(b"".join(lines)[:-20])
    assert len(json.loads(site("A", "log", "--json"))) == 4
    SiteHome(tmp_path / "A").log.record("after the power cut")
    assert "after the power cut" in site("A", "log")
    log = SiteHome(tmp_path / "A").log.read()
    assert (log.torn, log.faults) == ([5], [])

    path.write_bytes(b"".join([*lines[:2], lines[2][:-20] + b"\n", *lines[3:]]))
    assert "changed at or just before line 4" in site("A", "log", fails=True)


@pytest.mark.parametrize(("ahead", "cause"), [(30, "ahead of"), (-400, "behind")])
def test_the_doctor_names_a_wrong_clock(ahead, cause):
    theirs = format_datetime(datetime.now(UTC) - timedelta(seconds=ahead), usegmt=True)
    with pytest.raises(FedboldError, match=cause):
        doctor._clock(theirs)


def test_one_request_gives_a_roster_as_several_do(site, hub, address, tmp_path):
    hub("enroll", site("A", "enroll", "--name", "A"), "--address", address, "--out", tmp_path / "1")
    assert [each.name for each in Roster.load(tmp_path / "1").sites] == ["A"]
    hub("enroll", site("B", "enroll", "--name", "B"), "--out", tmp_path / "2")
    site("B", "enroll", "--kit", tmp_path / "2", "--fingerprint", hub("fingerprint"))
    assert SiteHome(tmp_path / "B").peers.all() == {}
    site("B", "enroll", "--roster", tmp_path / "2", typed="y\ny\n")
    assert list(SiteHome(tmp_path / "B").peers.all()) == ["A"]


def test_the_policy_invites_editing(site, tmp_path):
    site("A", "enroll", "--name", "A")
    text = (tmp_path / "A/policy.toml").read_text()
    assert "Edit it" in text.splitlines()[0]
    assert "Do not edit" not in text
