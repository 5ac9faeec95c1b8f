"""A whole study on real processes, among sites that are never connected at the same time."""

import itertools
import json
import multiprocessing

import numpy as np
import pytest

from fedbold_common.arrays import pack
from fedbold_common.data.cohort import Atlas, Classes
from fedbold_common.learning.tasks import TrainTask
from fedbold_common.models.card import Contributor
from fedbold_common.privacy.accounting import epsilon_of, privacy_terms
from fedbold_common.protocol.visits import max_visits
from fedbold_scenarios.deployment import COORDINATOR, LocalDeployment
from fedbold_scenarios.synthetic import SyntheticSite, write_sites
from fedbold_server.federation.status import overview

ATLAS = Atlas(size=16, name="synthetic")
STUDY = (
    "study --name asd --positive autism --atlas synthetic --regions 16 --validate-at A,B,C "
    "--validation-epsilon 8 --wait 0"
)
# Each visit is a process of its own, forked from one that has done the slow imports.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    ["fedbold_client.cli", "fedbold_client.federation.serve", "fedbold_common.learning.validation"]
)


@pytest.fixture
def live(tmp_path):
    sites = [SyntheticSite(name, 40, time_points=60, effect=1.0) for name in "ABC"]
    write_sites(tmp_path / "scans", sites, ATLAS)
    labels = ["--labels", tmp_path / "scans/phenotypes.csv", "--label-column", "DX_GROUP"]
    words = {name: [tmp_path / "scans" / name, *labels, "--positive", "1"] for name in "ABC"}
    with LocalDeployment(tmp_path, words) as deployment:
        deployment.enrol_all()
        yield deployment


def test_a_study_among_sites_that_take_turns(live, cli):
    def hub(line, **options):
        return cli("coordinator", *line.split(), "--home", live.home.path, **options)

    def start_service():
        live.start(COORDINATOR)
        live.wait_until(lambda: overview(live.home)["serving"])

    def visit(name):
        assert live.connected() == set()
        words = ["serve", *live.sites[name], "--once", "--home", live.folder / name]
        command = f"from fedbold_client.cli import app; app({list(map(str, words))})"
        (process := PROCESSES.Process(target=exec, args=(command,))).start()
        process.join(300)
        assert process.exitcode == 0

    start_service()
    assert "carries it on as sites connect" in hub(STUDY, fails=True)
    (run,) = live.home.runs.all()
    key = live.home.registry.key_path("targets")
    key.rename(live.folder / "targets.pem")  # The service does without it.
    for name in "ABC":
        visit(name)
        assert "its operator has not approved" in hub("status")
        cli("site-client", "approve", run.plan.sha256, "--yes", "--home", live.folder / name)

    for visits, name in enumerate(itertools.cycle("CBA"), 1):
        visit(name)
        assert live.home.registry.catalogue().history == {}
        if visits == 4:
            # A round is answered in part. The service is killed, and a command comes and goes.
            assert list(run.folder.glob("replies/*/*"))
            live.kill(COORDINATOR)
            start_service()
            assert "(it is not connected)" in hub(STUDY, fails=True)
        if run.status().state != "waiting":
            break
        assert visits < 3 * max_visits(run.plan)
    assert "Every round is done" in hub("status")

    assert "Stop `coordinator serve` first" in hub("rotate --tls", fails=True)
    live.stop(COORDINATOR)
    (live.folder / "targets.pem").rename(key)
    result = json.loads(hub(f"{STUDY} --json"))
    assert result["run"] == run.id
    assert [each["site"]["name"] for each in result["by_site"]] == list("ABC")
    assert live.home.registry.get("asd@1").sha256 == result["sha256"]
    assert not [*run.folder.glob("**/*.reply"), *live.home.registry.folder.glob("stages/*")]

    for name in "ABC":
        site, promised = live.site(name), epsilon_of(run.plan.mu_squared_of(name), 1e-5)
        saved = sorted(site.plans.folder(run.plan).glob("*.reply"))
        debits = [each.what for each in site.ledger.debits()]
        sent = [each.detail for each in site.log.read().entries if each.release]
        assert len(saved) == len(debits) == len(set(debits)) == len(sent) == len(set(sent))
        assert site.ledger.noised_epsilon() == pytest.approx(promised, abs=0.01)


def test_new_tls_keys_admit_a_site_once_it_has_the_new_roster(live, cli, monkeypatch):
    def site(*words, **options):
        return cli("site-client", *words, "--home", live.folder / "A", **options)

    monkeypatch.setattr("fedbold_client.federation.serve._SHORTEST_PAUSE_SECONDS", 0)
    old_key = (live.home.authority.folder / "ca.key").read_bytes()
    roster = cli("coordinator", "rotate", "--tls", "--home", live.home.path).strip()
    assert (live.home.authority.folder / "ca.key").read_bytes() != old_key
    live.start(COORDINATOR)
    live.wait_until(lambda: overview(live.home)["serving"])
    assert "is not the kit's" in site("serve", *live.sites["A"], "--once", fails=True)
    site("enroll", "--roster", roster, typed="y\n")
    site("serve", *live.sites["A"], "--once")
    assert live.site("A").registry.overview().notice is None


@pytest.mark.parametrize(("subjects", "visits"), [(50, 3), (450, 4), (5000, 6)])
def test_rounds_that_are_asked_at_once_get_the_request_that_they_would_have(subjects, visits):
    classes, terms = Classes(positive="autism", negative="control"), privacy_terms(2, 1e-5, 1)
    task = TrainTask(encoder="connectome", atlas=ATLAS, classes=classes, privacy=terms)
    job, random = task.job([Contributor(name=name) for name in "ABC"]), np.random.default_rng(0)
    state, asked, made = job.start(), {}, 0
    for index in range(job.rounds):
        request = pack(job.request(state, index))
        if index not in asked:
            asked |= dict.fromkeys(range(index, index + job.rounds_at_once(state, index)), request)
            made += 1
        assert asked[index] == request
        total = {name: random.normal(size=each.shape) for name, each in job.gives(index).items()}
        state = job.update(state, total | {"count": np.array([float(subjects)])}, index)
    assert sorted(asked) == list(range(job.rounds))
    assert made == visits <= task.max_visits(has_parent=False)
