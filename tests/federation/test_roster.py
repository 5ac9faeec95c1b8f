"""A roster pins every site at once, and a coordinator who cheats with it is caught."""

import json
import re
from pathlib import Path

import pytest

from fedbold_client.federation.plan_data import DataSource
from fedbold_client.federation.site import Site
from fedbold_client.home import SiteHome
from fedbold_client.identity import Identity
from fedbold_common.learning.pretraining import pretraining_task
from fedbold_common.protocol.errors import Refusal
from fedbold_common.protocol.messages import Reply, Request
from fedbold_common.protocol.plan import new_plan
from fedbold_common.protocol.roster import Roster


@pytest.fixture
def roster(site, hub, address):
    requests = [site(name, "enroll", "--name", name) for name in "ABCD"]
    return Roster.load(Path(hub("enroll", *requests, "--address", address)))


@pytest.fixture
def offer(site, tmp_path):
    """Give a site a roster, with what its operator types or the options that stand for that."""

    def run(name, roster, *words, **options):
        roster.save(path := tmp_path / "offered.json")
        return site(name, "enroll", "--roster", path, *words, **options)

    return run


def heard(roster, names):
    return "--fingerprint", roster.fingerprint, "--confirmed-by", ",".join(names)


def with_sites(roster, *sites):
    return Roster(**dict(roster) | {"sites": sites})


def pins(tmp_path, name):
    return "".join(sorted(SiteHome(tmp_path / name).peers.all()))


@pytest.fixture
def assert_answers_nothing(cli, tmp_path, small_atlas):
    def check(name, roster):
        plan, home = (
            new_plan(pretraining_task("connectome", small_atlas), list(roster.sites)),
            SiteHome(tmp_path / name),
        )
        plan.save(path := tmp_path / "plan.json")
        said = cli("site-client", "approve", path, "--yes", "--home", home.path, fails=True)
        assert "pinned" in said
        untouched = DataSource(pytest.fail, pytest.fail)
        header, body = Site(home, untouched, print).answer(
            Request(plan=plan, round_index=0).to_bytes(), b""
        )
        assert (Reply.from_bytes(header, "reply").refusal, body) == (Refusal.NOT_APPROVED, b"")

    return check


def test_one_command_a_site_pins_the_coordinator_and_all_others(roster, offer, site, hub, tmp_path):
    assert re.fullmatch(r"([A-Z2-7]{5}-){4}[A-Z2-7]{5}", roster.fingerprint)
    assert roster.fingerprint in offer("A", roster, typed="y\n" * 4)
    spoken = roster.fingerprint.lower().replace("-", " ")
    offer("B", roster, "--fingerprint", spoken, "--confirmed-by", "a, C,D")
    assert (pins(tmp_path, "A"), pins(tmp_path, "B")) == ("BCD", "ACD")
    assert json.loads(site("A", "models", "--json"))["fingerprint"] == hub("fingerprint")
    assert roster.fingerprint in site("A", "log", "--json")


@pytest.mark.parametrize(
    ("words", "typed", "cause"),
    [
        ((), "", "--confirmed-by"),
        ((), "n\n", "not confirmed"),
        (("--fingerprint", "x"), "", "not 'x'"),
    ],
)
def test_an_unconfirmed_roster_changes_nothing(roster, offer, tmp_path, words, typed, cause):
    before = sorted((tmp_path / "A").rglob("*"))
    assert cause in offer("A", roster, *words, typed=typed, fails=True)
    assert sorted((tmp_path / "A").rglob("*")) == before


def test_two_different_rosters_are_caught(roster, offer, assert_answers_nothing):
    a, _, c, d = roster.sites
    forged = with_sites(roster, a, Identity.generate("B").public, c, d)
    # B's operator cannot be made to vouch for the forgery, and reads out another fingerprint.
    refusal = offer("B", forged, *heard(forged, "ACD"), fails=True)
    assert "other keys than this site's" in refusal
    assert forged.fingerprint not in refusal
    assert "hold different rosters" in offer("A", forged, *heard(roster, "BCD"), fails=True)
    assert_answers_nothing("A", forged)


def test_the_fingerprint_covers_everything_but_order(roster):
    a, *others = roster.sites
    other_key = Identity.generate("A").public.signing
    variants = [with_sites(roster, *others)]
    variants += [
        with_sites(roster, a.model_copy(update={field: other_key}), *others)
        for field in ("signing", "masking", "encryption")
    ]
    variants += [
        Roster(**dict(roster) | {field: "localhost:1"})
        for field in ("address", "ca_certificate", "registry_root")
    ]
    assert len({each.fingerprint for each in [roster, *variants]}) == len(variants) + 1
    assert with_sites(roster, *others, a).fingerprint == roster.fingerprint


@pytest.mark.parametrize("later", [False, True])
def test_a_site_of_the_coordinators_own_is_caught(roster, offer, assert_answers_nothing, later):
    if later:
        offer("A", roster, *heard(roster, "BCD"))
    padded = with_sites(roster, *roster.sites, Identity.generate("E").public)
    assert "No operator of E" in offer("A", padded, *heard(padded, "BCD"), fails=True)
    typed = "y\n" * (1 if later else 4) + "n\n"
    assert "No operator of E" in offer("A", padded, typed=typed, fails=True)
    assert_answers_nothing("A", padded)


def test_a_second_entry_under_a_members_name_is_refused(roster, site, tmp_path):
    fields = roster.model_dump(mode="json")
    fields["sites"].append(Identity.generate("b").public.model_dump())
    (path := tmp_path / "doubled.json").write_text(json.dumps(fields))
    assert "share a name or a key" in site("A", "enroll", "--roster", path, fails=True)


def test_a_later_roster_shows_and_asks_only_what_changed(roster, offer, site, hub, tmp_path):
    offer("A", roster, *heard(roster, "BCD"))
    site("X", "enroll", "--name", "X")
    site("A", "pin", site("X", "fingerprint"))
    hub("revoke", "C")
    hub("revoke", "D")
    hub("enroll", site("new-D", "enroll", "--name", "D"), site("E", "enroll", "--name", "E"))
    later = Roster.load(Path(hub("roster")))
    assert "No operator of D" in offer("A", later, *heard(later, "BE"), fails=True)
    shown = offer("A", later, *heard(later, "DE")).splitlines()[1:-1]
    assert shown == ["New: E", "With other keys than before: D", "No longer listed: C"]
    assert pins(tmp_path, "A") == "BDEX"
    assert SiteHome(tmp_path / "A").peers.all()["D"] in later.sites


def test_one_bad_request_enrols_nobody(site, hub, address):
    requests = [site(home, "enroll", "--name", name) for home, name in ["AA", "BB", "Cb"]]
    assert "already enrolled" in hub("enroll", *requests, "--address", address, fails=True)
    assert json.loads(hub("status", "--json"))["sites"] == []
