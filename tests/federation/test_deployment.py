"""A real coordinator and four real site processes on loopback, with TLS.

The tests share one deployment, and each leaves it whole for the next.
"""

import base64
import csv
import http.client
import json
import os
import shutil
import ssl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest
from filelock import FileLock
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.proto.fleet_pb2 import PushMessagesRequest
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects

from fedbold_client.federation import doctor
from fedbold_client.federation._flower import connect
from fedbold_client.federation.enrolment import flower_key, load_kit, request_enrolment
from fedbold_client.home import SiteHome
from fedbold_client.identity import Identity
from fedbold_client.trust import TrustedRegistry, errors
from fedbold_common.arrays import pack
from fedbold_common.data.cohort import Atlas
from fedbold_common.data.scans import read_cohort
from fedbold_common.learning.pretraining import pretraining_task
from fedbold_common.privacy.accounting import PrivacyTerms, epsilon_of, mu_squared_of
from fedbold_common.protocol.enrolment import SILENCE_SECONDS, MembershipProof, split_address
from fedbold_common.protocol.errors import RunStoppedError
from fedbold_common.protocol.messages import Request
from fedbold_common.protocol.plan import new_plan
from fedbold_scenarios.deployment import COORDINATOR, LocalDeployment
from fedbold_scenarios.simulation import simulate
from fedbold_scenarios.synthetic import SyntheticSite, write_sites
from fedbold_server.federation import link
from fedbold_server.federation._flower import KEY_HEADER, LinkGrid
from fedbold_server.federation.exchange import Exchange, Question
from fedbold_server.federation.launch import carry_out, open_run, replan
from fedbold_server.federation.server_app import Watch
from fedbold_server.federation.status import overview
from fedbold_server.federation.tls import CertificateAuthority
from fedbold_server.federation.waiting import WaitReport

ATLAS = Atlas(size=16, name="synthetic")
ATLAS_WORDS = ("--atlas", "synthetic", "--regions", "16")
THREE, FOUR = list("ABC"), list("ABCD")
PLANTED_ID = "9081726354"
# Ordinary settings that httpx cannot parse. Nothing listens on port 9.
PROXY_SETTINGS = {"no_proxy": "fd00::/8", "ALL_PROXY": "socks5://127.0.0.1:9"}


def label_words(folder):
    table = folder / "scans/phenotypes.csv"
    return ["--labels", str(table), "--label-column", "DX_GROUP", "--positive", "1"]


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deployment")
    sites = [SyntheticSite(name, 12 + 2 * n, time_points=60) for n, name in enumerate(FOUR)]
    write_sites(folder / "scans", sites, ATLAS)
    first = min((folder / "scans/A").iterdir())
    first.rename(first.with_name(f"A_{PLANTED_ID}_rois_synthetic.1D"))
    words = {name: [str(folder / "scans" / name), *label_words(folder)] for name in FOUR}
    with LocalDeployment(folder, words) as deployment:
        deployment.enrol_all()
        for name in FOUR:
            deployment.site(name).policy.path.write_text('scans = "consented"')
        # `serve` starts with neither the root key nor the targets key in reach.
        registry = deployment.home.registry
        registry.key_path("root").unlink()
        registry.key_path("targets").rename(folder / "targets.pem")
        timestamp = (registry.folder / "metadata/timestamp.json").read_bytes()
        deployment.start(COORDINATOR, *FOUR, settings=PROXY_SETTINGS)
        all_connected(deployment)
        assert (registry.folder / "metadata/timestamp.json").read_bytes() != timestamp
        (folder / "targets.pem").rename(registry.key_path("targets"))
        yield deployment
        started = family(deployment, *deployment.processes)
    assert not [process for process in started if is_alive(process)]


def all_connected(live):
    live.wait_until(lambda: live.connected() == set(FOUR))


def family(live, *names):
    parents = [psutil.Process(live.processes[name].pid) for name in names]
    return [each for parent in parents for each in (parent, *parent.children(recursive=True))]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def session(live):
    with link.connect(live.home) as client, link.flower_run(client) as run:
        yield LinkGrid(client, run)


def exchange(live, grid, request, body=b"", tell=print):
    report = WaitReport(live.folder, tell)
    return Exchange(
        grid,
        live.home.members.node_keys,
        report,
        request.title,
        request.plan.participants,
        [Question(request, body)],
    )


def rounds_task(rounds, seed):
    return pretraining_task("graph", ATLAS, private=False, rounds=rounds, seed=seed)


def approved_run(live, task, sites=THREE, publish_as=None):
    run = open_run(live.home, task, sites, publish_as, allow_non_private=True)
    live.approve(run.plan)
    return run


def cohorts(live, names):
    return {name: read_cohort(live.folder / "scans" / name, atlas=ATLAS) for name in names}


def answered(live, name, plan):
    return len(list(live.site(name).plans.folder(plan).glob("*.reply")))


@contextmanager
def coordinator_command(live, *words):
    line = [Path(sys.executable).with_name("coordinator"), *words, "--home", live.home.path]
    with (live.folder / "coordinator.commands.out").open("ab") as output:
        process = subprocess.Popen(
            line, stdout=output, stderr=output, env=os.environ | PROXY_SETTINGS
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def test_from_enrolment_to_a_signed_encoder_and_an_adapted_model(live, cli, tmp_path):
    def site(name, *words, **options):
        return cli("site-client", *words, "--home", live.folder / name, **options)

    assert "FIX" not in site("A", "doctor", live.folder / "scans/A")
    words = ("pretrain", "--name", "enc", "--sites", "A,B,C", *ATLAS_WORDS)
    with coordinator_command(live, *words) as pretraining:
        for name in THREE:
            live.wait_until(lambda name=name: "enc" in site(name, "approve").split())
            plan = live.home.runs.all()[-1].plan
            assert "not approved" in site(name, "approve", plan.short_hash, typed="n", fails=True)
            assert plan.sha256 in site(name, "approve", plan.short_hash, typed="y")
        assert pretraining.wait(timeout=600) == 0
    encoder = live.home.registry.get("enc")
    assert list(encoder.card.sites) == plan.contributors
    assert encoder.card.privacy.colluding_sites == 1
    assert {"plan received", "plan approved", "masked update sent"} <= {
        entry["what"] for entry in json.loads(site("B", "log", "--json"))
    }

    model, out = tmp_path / "asd.safetensors", tmp_path / "run"
    labels = label_words(live.folder)
    site("B", "train", live.folder / "scans/B", *labels, "--from", "enc", "--out", model)
    cli("coordinator", "publish", model, "--name", "asd", "--home", live.home.path)
    assert live.home.registry.get("asd").card.parent == encoder.sha256
    site("D", "adapt", live.folder / "scans/D", "--model", "asd", "--out", out)
    with (out / "predictions.csv").open() as table:
        assert len(list(csv.DictReader(table))) == 18


@pytest.mark.parametrize("encoder", ["connectome", "graph"])
def test_private_pretraining_training_and_evaluation_debit_each_site(live, cli, encoder):
    ledger = SiteHome(live.folder / "D").ledger
    before = mu_squared(ledger.noised_epsilon())

    def run(*words):
        words = (*words, "--sites", "A,C,D", "--json", "--home", live.home.path)
        plan = json.loads(cli("coordinator", *words, "--plan-only"))["plan_file"]
        for name in "ACD":
            cli("site-client", "approve", plan, "--yes", "--home", live.folder / name)
        return json.loads(cli("coordinator", *words))

    def spent():
        return epsilon_of(mu_squared(ledger.noised_epsilon()) - before, 1e-5)

    parent, name = f"{encoder}-encoder", f"{encoder}-model"
    run("pretrain", "--name", parent, "--encoder", encoder, *ATLAS_WORDS)
    assert spent() == pytest.approx(1, abs=0.01)
    card = run("train", "--name", name, "--from", parent, "--positive", "autism")["card"]
    assert (card["encoder"], card["parent"]) == (encoder, live.home.registry.get(parent).sha256)
    assert card["privacy"] == {"epsilon": 2, "delta": 1e-5, "colluding_sites": 1}
    assert spent() == pytest.approx(2, abs=0.01)

    found = run("evaluate", name, "--name", f"{name}-checked", "--epsilon", "3")
    assert [(row["site"]["name"], row["subjects"]) for row in found["by_site"]] == [
        (site, "training") for site in "ACD"
    ]
    assert live.home.registry.get(f"{name}-checked").card.validation is None
    assert spent() == pytest.approx(3.7, abs=0.1)


def mu_squared(epsilon):
    return epsilon and mu_squared_of(PrivacyTerms(epsilon=epsilon, delta=1e-5))


def test_the_sum_is_the_weighted_mean(live):
    run = approved_run(live, rounds_task(1, seed=1))
    job = run.plan.stages[0].task.job(run.plan.contributors)
    carry_out(live.home, run, Watch())

    plain = [
        job.contribute(job.request(job.start(), 0), 0, each)
        for each in cohorts(live, THREE).values()
    ]
    state = run.position().state
    for name in job.start():
        means = [each[name] / each["count"].item() for each in plain]
        expected = np.average(means, axis=0, weights=[12, 14, 16])
        np.testing.assert_allclose(state[name], expected, rtol=0, atol=1e-5)


def test_an_unapproved_or_altered_plan_gets_no_answer(live):
    plan = approved_run(live, pretraining_task("connectome", ATLAS, epsilon=0.5)).plan
    a, b, c, d = live.home.members.peers()
    weaker = pretraining_task("connectome", ATLAS, epsilon=5, colluding_sites=1)
    others = [
        new_plan(plan.stages[0].task, [a, b, d]),
        new_plan(weaker, [a, b, c]).model_copy(update={"run": plan.run}),
        new_plan(plan.stages[0].task, [a, b, c, d]).model_copy(update={"run": plan.run}),
    ]
    state = pack(plan.stages[0].task.job(plan.contributors).start())

    def ask(other):
        def heard(message):
            if message.startswith("Waiting for A"):
                raise RunStoppedError(message)

        with pytest.raises(RunStoppedError, match="A: its operator has not approved"):
            exchange(live, grid, Request(plan=other, round_index=0), state, heard).run(600)

    with session(live) as grid:
        for other in others:
            ask(other)
    assert not any(answered(live, name, other) for name in FOUR for other in others)


def test_a_reply_whose_signature_does_not_hold_stops_the_run(live):
    plan = approved_run(live, pretraining_task("connectome", ATLAS, epsilon=0.5)).plan
    with session(live) as grid:
        asking = exchange(live, grid, Request(plan=plan))
        asking._questions[0].digest = bytes(32)
        with pytest.raises(RunStoppedError, match="is not signed with its key"):
            asking.run(600)


def test_a_site_recovers_from_a_run_that_stops_while_its_message_arrives(live, monkeypatch):
    request = Request(plan=approved_run(live, pretraining_task("connectome", ATLAS, seed=1)).plan)
    with monkeypatch.context() as patch, session(live) as grid:
        patch.setattr("flwr.superlink.grid.http_grid.push_objects", lambda *_, **__: None)
        key = live.home.members.enrolled()["A"].flower_key.encode()
        node = next(node.node_id for node in grid.get_nodes() if node.public_key == key)
        grid.push_messages([Message(RecordDict({"never": ConfigRecord()}), node, "train")])
        time.sleep(1)
    with session(live) as grid:
        assert list(exchange(live, grid, request).run(600)) == THREE


def test_unenrolled_substituted_and_revoked_keys_are_refused(live, cli, tmp_path):
    def faults(home, kit):
        return [
            each.check for each in doctor.examine_connection(SiteHome(home), kit) if not each.ok
        ]

    kit, home = load_kit(SiteHome(live.folder / "D")), ("--home", live.home.path)
    request_enrolment(SiteHome(tmp_path / "stranger"), "X")
    assert faults(tmp_path / "stranger", kit) == ["enrolment"]
    shutil.copytree(live.folder / "D/keys", tmp_path / "D/keys")
    assert faults(tmp_path / "D", kit) == []
    shutil.copy(tmp_path / "stranger/keys/flower.key", tmp_path / "D/keys")
    assert faults(tmp_path / "D", kit) == ["enrolment"]
    other_authority = CertificateAuthority(tmp_path / "tls").certificate().decode()
    other_kit = kit.model_copy(update={"ca_certificate": other_authority})
    assert faults(live.folder / "D", other_kit) == ["certificate"]

    cli("coordinator", "revoke", "D", *home)
    assert faults(live.folder / "D", kit) == ["enrolment"]
    assert "only to enrolled sites" in live.site("D").registry.overview().notice
    said = live.folder / "D.out"
    live.wait_until(lambda: "was revoked" in said.read_text())
    request_enrolment(SiteHome(live.folder / "D"), "D").save(tmp_path / "D.json")
    cli("coordinator", "enroll", tmp_path / "D.json", *home)
    live.wait_until(lambda: "Connected" in said.read_text().rpartition("was revoked")[2])


def status_of(live, method, path, headers=None, address=None):
    authority = ssl.create_default_context(cadata=live.home.authority.certificate().decode())
    host, port = split_address(address or live.address)
    connection = http.client.HTTPSConnection(host, port, context=authority)
    connection.request(
        method, path, b"", {"content-type": "application/protobuf", **(headers or {})}
    )
    with connection.getresponse() as response:
        connection.close()
        return response.status


def test_the_registry_needs_proof_of_an_enrolled_key(live, tmp_path, monkeypatch):
    def status(proof, path="/registry/metadata/1.root.json"):
        return status_of(live, "GET", path, proof and proof.to_headers())

    kit, key = load_kit(live.site("A")), live.site("A").keys.require().signing_key
    proof = MembershipProof.sign("A", key, kit.ca_certificate)
    assert status(proof) == 200
    for path in ["/docs", "/registry/../tls/ca.key", "/registry/%2e%2e/sites.json"]:
        assert status(proof, path) == 404
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: proof.signed_at - 400)
        stale = MembershipProof.sign("A", key, kit.ca_certificate)
    for_a_mirror = MembershipProof.sign("A", key, "another authority")
    other_key = MembershipProof.sign("A", Identity.generate("A").signing_key, kit.ca_certificate)
    assert {status(each) for each in (None, stale, for_a_mirror, other_key)} == {401}

    def pin_without_keys():
        place, fingerprint = kit.registry_url, kit.registry_fingerprint
        return TrustedRegistry.pin(tmp_path, place, fingerprint, kit.ca_certificate.encode())

    with pytest.raises(errors.UnreachableError, match="only to enrolled sites"):
        pin_without_keys()
    live.stop(COORDINATOR)
    with monkeypatch.context() as patch:
        patch.setitem(live.sites, COORDINATOR, ["--public-registry"])
        live.start(COORDINATOR)
    live.wait_until(lambda: overview(live.home)["serving"])
    assert pin_without_keys().overview().notice is None
    live.stop(COORDINATOR)
    live.start(COORDINATOR)
    all_connected(live)


def test_a_member_cannot_send_in_anothers_name(live):
    with connect(load_kit(live.site("A")), flower_key(live.site("A"))) as connection:
        connection.begin()
        for sender in (1, connection.node.node_id + 1):
            message = {"metadata": {"src_node_id": sender}}
            request = PushMessagesRequest(node=connection.node, messages_list=[message])
            with pytest.raises(httpx.HTTPStatusError, match="403"):
                connection._client.PushMessages(request)


def test_a_request_goes_to_the_plans_key_and_not_to_its_name(live):
    plan = approved_run(live, pretraining_task("connectome", ATLAS, seed=4)).plan
    namesake = (*plan.participants[:2], Identity.generate("C").public)
    request = Request(plan=plan.model_copy(update={"participants": namesake}))
    with session(live) as grid, pytest.raises(RunStoppedError, match="plan's keys: C"):
        exchange(live, grid, request).run(600)
    assert request.plan not in live.site("C").plans.known()


def test_only_the_homes_owner_can_start_a_run_and_the_public_port_never_can(live):
    path = link.address_path(live.home)
    assert path.stat().st_mode & 0o777 == 0o600
    address = link.LinkAddress.load(path)
    private, secret = f"127.0.0.1:{address.port}", {link.SECRET_HEADER: address.secret}
    key = {KEY_HEADER: base64.b64encode(live.home.members.enrolled()["A"].flower_key.encode())}
    assert status_of(live, "GET", link.NODES_PATH, secret, private) == 200
    assert status_of(live, "POST", "/v1/control/list-nodes", secret, private) == 404
    for path in [
        link.RUNS_PATH,
        "/v1/control/list-nodes",
        "/v1/runtime/acquire-task",
        "/v1/fleet/get-fab",
        "/v1/fleet/../runtime/acquire-task",
        "/v1/fleet/..%2Fruntime%2Facquire-task",
    ]:
        for headers in ({}, {link.SECRET_HEADER: "0" * 64}):
            assert status_of(live, "POST", path, headers, private) == 401
        assert status_of(live, "POST", path, key | secret) == 404
    # Naming an enrolled key is not enough without its signature.
    assert status_of(live, "POST", "/v1/fleet/pull-messages", key) == 401

    listening = {
        connection.laddr.ip
        for process in family(live, *live.processes)
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
    assert listening == {"127.0.0.1"}


def run_with_faults(live, run, faults, patience=600):
    """Carry out a run. `faults` maps a round to what happens while C holds its reply to it.

    A site logs a reply before sending it, so the lock on its log holds the reply back.
    """
    lock, told, outcomes = FileLock(live.site("C").log.lock().lock_file, thread_local=False), [], []

    def strike(number):
        try:
            live.wait_until(lambda: all(answered(live, name, run.plan) == number for name in THREE))
            faults.pop(number)(lock.release)
        finally:
            lock.release()

    def before_round(stage, done, total):
        if done + 1 in faults and not lock.is_locked:
            lock.acquire()
            outcomes.append(helper.submit(strike, done + 1))

    with ThreadPoolExecutor(1) as helper:
        try:
            carry_out(live.home, run, Watch(told.append, before_round, patience))
        finally:
            for outcome in outcomes:
                outcome.result()
    assert not faults
    return "\n".join(told)


def test_kills_and_a_dropped_connection_lose_no_round(live):
    def restart(name):
        def fault(release):
            live.kill(name)
            release()
            live.start(name)

        return fault

    def drop_in_mid_upload(release):
        live.relays["C"].drop_after(20_000)

    task = rounds_task(4, seed=2)
    run = approved_run(live, task, publish_as="unbroken")
    told = run_with_faults(
        live, run, {2: restart("C"), 3: restart(COORDINATOR), 4: drop_in_mid_upload}
    )

    assert live.relays["C"].drops == 1
    assert "Waiting for `coordinator serve`" in told
    assert "asked again after a lost message or connection (round 2 of 4; since" in told
    assert run.status().state == "finished"
    resumed, unbroken = live.home.registry.get("unbroken"), simulate(task, cohorts(live, THREE))
    assert resumed.weights.keys() == unbroken.weights.keys()
    for name, array in unbroken.weights.items():
        np.testing.assert_array_equal(resumed.weights[name], array)
    log = live.site("A").log.read()
    third = [
        each.sha256 for each in log.entries if each.detail == f"plan {run.plan.short_hash}, round 3"
    ]
    # Its reply was kept through the restart, unless that came first.
    assert (len(third) <= 2, len(set(third)), log.faults) == (True, 1, [])


def waits(live, run):
    [found] = [each for each in overview(live.home)["runs"] if each["run"] == run.id]
    return [(wait["site"], wait["subject"], wait["cause"]) for wait in found["waiting"]]


def test_work_has_no_time_limit_even_after_a_lost_message(live, monkeypatch):
    run, pull, lose = approved_run(live, rounds_task(1, seed=5)), LinkGrid.pull_messages, []

    def pull_or_lose(grid, message_ids):
        # Flower answers an id that it does not know with its own error for a lost message.
        if not (lose and len(message_ids) == 1):
            return pull(grid, message_ids)
        [error] = pull(grid, [lose.pop()])
        vars(error.metadata)["_reply_to_message_id"] = message_ids[0]
        return [error]

    def work_on(release):
        live.wait_until(lambda: waits(live, run) == [("C", "round 1 of 1", "it is working")])
        lose.append("unknown")
        time.sleep(SILENCE_SECONDS + 1)

    monkeypatch.setattr(LinkGrid, "pull_messages", pull_or_lose)
    told = run_with_faults(live, run, {1: work_on}, patience=1)
    assert "asked again" in told
    assert "not connected" not in told


def test_a_site_whose_replies_are_never_readable_stops_the_run_and_is_named(live, monkeypatch):
    def unreadable(*_, **__):
        raise ValueError("Unexpected format for object content.")

    monkeypatch.setattr(
        "fedbold_server.federation._flower.pull_and_inflate_object_from_tree", unreadable
    )
    monkeypatch.setattr("fedbold_server.federation.exchange._MAX_ATTEMPTS", 2)
    run = approved_run(live, pretraining_task("connectome", ATLAS, seed=9))
    with pytest.raises(RunStoppedError, match=r"[ABC] was asked 2 times for readiness"):
        carry_out(live.home, run, Watch())


def test_a_frozen_site_is_named_and_the_service_goes_on_when_it_is_back(live):
    run = approved_run(live, rounds_task(1, seed=6))
    try:
        with pytest.raises(RunStoppedError, match=r"Waited 1 s for C \(it is not connected\)"):
            run_with_faults(live, run, {1: lambda _: live.freeze("C")}, patience=1)
        assert live.connected() == set("ABD")
    finally:
        live.thaw("C")
    live.wait_until(lambda: "Every round is done" in run.status().note)
    carry_out(live.home, run, Watch())


def test_revoking_a_site_stops_its_run_even_if_it_has_answered(live):
    run = approved_run(live, rounds_task(1, seed=7), publish_as="revoked")
    with pytest.raises(RunStoppedError, match="No longer enrolled with the plan's keys: A"):
        run_with_faults(live, run, {1: lambda _: live.home.members.revoke("A")})
    assert "revoked" not in live.home.registry.catalogue().models
    live.home.members.admit([request_enrolment(live.site("A"), "A")])
    all_connected(live)


def test_status_names_who_is_awaited_and_a_killed_command(live, cli):
    run = open_run(live.home, pretraining_task("connectome", ATLAS, seed=8), THREE)
    with coordinator_command(live, "resume", run.id):
        live.wait_until(lambda: sum("not approved" in each[2] for each in waits(live, run)) == 3)
        said = cli("coordinator", "status", "--home", live.home.path)
    assert "Waiting for B: its operator has not approved" in said
    assert f"(readiness for plan {run.plan.short_hash}; since 20" in said
    assert (run.status().state, len(waits(live, run))) == ("waiting", 3)
    cli("coordinator", "stop", run.id, "--home", live.home.path)
    assert (run.status().state, waits(live, run)) == ("stopped", [])


def test_a_run_names_a_lost_site_and_goes_on_without_it(live):
    task = rounds_task(3, seed=3)
    first = approved_run(live, task, FOUR)

    def lose_d(stage, done, total):
        if done == 1:
            live.stop("D")

    all_connected(live)
    with pytest.raises(RunStoppedError, match=r"for D \(it is not connected\)"):
        carry_out(live.home, first, Watch(progress=lose_d, patience=1))
    assert (first.status().state, first.status().rounds_done) == ("waiting", 1)

    successor = replan(live.home, first, without=["D"])
    live.approve(successor.plan)
    model = carry_out(live.home, successor, Watch())
    assert [site.name for site in model.card.sites] == FOUR
    assert (first.status().state, answered(live, "A", successor.plan)) == ("replaced", 2)
    live.start("D")
    all_connected(live)


def test_a_subject_id_in_a_file_name_and_in_an_error_never_reaches_the_coordinator(
    live, cli, monkeypatch
):
    received, pull = [], LinkGrid.pull_messages

    def pull_and_keep(grid, message_ids):
        messages = list(pull(grid, message_ids))
        for message in messages:
            received.extend(part.deflate() for part in get_all_nested_objects(message).values())
        return messages

    monkeypatch.setattr(LinkGrid, "pull_messages", pull_and_keep)
    run = approved_run(live, pretraining_task("connectome", ATLAS, epsilon=0.25))
    scan = live.folder / f"scans/A/A_{PLANTED_ID}_rois_synthetic.1D"
    content = scan.read_bytes()
    scan.write_text(f"The export of {PLANTED_ID} failed.")
    heard = cli("coordinator", "resume", run.id, "--home", live.home.path, fails=True)
    heard += cli("coordinator", "status", "--home", live.home.path)
    scan.write_bytes(content)
    heard += cli("coordinator", "resume", run.id, "--home", live.home.path)

    assert "A declined: it cannot read its scans" in heard
    assert PLANTED_ID in (live.folder / "A.out").read_text().rpartition("declined (data)")[2]
    assert any(b'"refusal":"data"' in part for part in received)
    kept = [path for path in live.home.path.rglob("*") if path.is_file()]
    kept += live.folder.glob("coordinator*.out")
    for part in [heard.encode(), *received, *(path.read_bytes() for path in kept)]:
        assert PLANTED_ID.encode() not in part
