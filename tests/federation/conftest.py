"""Four sites in this process that have pinned each other, with no network between them."""

from contextlib import suppress
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from fedbold_client.federation.approvals import approve
from fedbold_client.federation.enrolment import request_enrolment
from fedbold_client.federation.plan_data import DataSource, PlanData
from fedbold_client.federation.site import Site
from fedbold_client.home import SiteHome
from fedbold_common.arrays import pack
from fedbold_common.data.cohort import LabelledCohort
from fedbold_common.errors import FedboldError
from fedbold_common.protocol.errors import RunStoppedError
from fedbold_common.protocol.messages import Reply, Request
from fedbold_common.protocol.peer import Peer
from fedbold_common.protocol.plan import new_plan
from fedbold_common.protocol.processes import free_port
from fedbold_scenarios.synthetic import SyntheticSite, simulate
from fedbold_server.federation import launch, server_app
from fedbold_server.federation.server_app import Watch
from fedbold_server.home import CoordinatorHome
from fedbold_server.registry import Registry


@dataclass
class Party:
    home: SiteHome
    peer: Peer
    data: LabelledCohort
    told: list = field(default_factory=list)
    label_reads: int = 0
    source: DataSource | None = None
    registry: dict | None = None

    def restart(self):
        source = self.source or DataSource(lambda atlas: self.data.cohort, self._label)
        self.site = Site(
            self.home,
            source,
            self.told.append,
            "cpu",
            self.registry.__getitem__ if self.registry else None,
        )
        self.site.survey()
        self.label_reads = 0

    def cohort_tag(self, plan):
        """What it would answer an offer with, though it is not asked."""
        if approved := self.home.plans.approved_cohort(plan):
            with suppress(FedboldError):
                return PlanData(self.home, self.site._source, plan, approved).tag
        return "0" * 64

    def ask(self, plan, round_index=None, state=None, **more):
        """The refusal, if any, and the body."""
        if round_index is not None and "cohort_tags" not in more:
            more["cohort_tags"] = {self.peer.name: self.cohort_tag(plan)}
        request = Request(plan=plan, round_index=round_index, **more).to_bytes()
        header, body = self.site.answer(request, b"" if state is None else pack(state))
        return Reply.from_bytes(header, "reply").refusal, body

    def _label(self, cohort):
        self.label_reads += 1
        return self.data


@pytest.fixture
def parties(tmp_path, small_atlas):
    parties = {}
    for number, name in enumerate("ABCD"):
        data = simulate(SyntheticSite(name, subjects=10 + number, time_points=60), small_atlas)
        home = SiteHome(tmp_path / name)
        parties[name] = Party(home, home.keys.create(name).public, data)
        parties[name].restart()
    for party in parties.values():
        for other in parties.values():
            party.home.peers.pin(other.peer)
    return parties


@pytest.fixture
def approved_plan(parties):
    def make(task, names="ABC"):
        plan = new_plan(task, [parties[name].peer for name in names])
        for name in names:
            if task.privacy is None:
                parties[name].home.policy.path.write_text('scans = "consented"')
            approve(parties[name].home, plan)
        return plan

    return make


@pytest.fixture
def direct_hub(parties, tmp_path, monkeypatch):
    """A coordinator that calls the sites directly. `stop_at` loses that many-th request."""
    Registry.create(tmp_path / "hub")
    hub = SimpleNamespace(home=CoordinatorHome.open(tmp_path / "hub"), asked=[], stop_at=None)
    for name, party in parties.items():
        hub.home.enrol([request_enrolment(party.home, name)], "127.0.0.1:9")
        party.home.registry.pin(
            party.home.path, hub.home.registry.folder, hub.home.registry.fingerprint()
        )

    class DirectExchange:
        def __init__(self, grid, keys, report, about, peers, questions):
            request, body = questions[0].request, questions[0].body
            self.keys, self.peers, self.request, self.body = keys, peers, request, body

        def first_connected(self, patience):
            return self.peers[0]

        def run(self, patience):
            assert set(self.peers) <= self.keys().keys()
            bodies = {}
            for peer in self.peers:
                header, bodies[peer.name] = parties[peer.name].site.answer(
                    self.request.to_bytes(), self.body
                )
                assert Reply.from_bytes(header, "reply").refusal is None, parties[peer.name].told
            hub.asked.append((self.request, self.body, list(bodies)))
            if len(hub.asked) == hub.stop_at:
                raise RunStoppedError("Lost.")
            return bodies

    def approved(run):
        for name in run.plan.names:
            approve(parties[name].home, run.plan)
        return run

    monkeypatch.setattr(server_app, "Exchange", DirectExchange)
    monkeypatch.setattr(launch, "run_on_sites", lambda home, app, watch: app(None, None))
    hub.approved = approved
    hub.open = lambda *given, **more: approved(launch.open_run(hub.home, *given, **more))
    hub.carry_out = lambda run: launch.carry_out(hub.home, run, Watch())
    return hub


@pytest.fixture(scope="session")
def cli():
    """Run a command in this process, and return what it printed or the message it failed with."""
    from fedbold_client.cli import app as site_client
    from fedbold_server.cli import app as coordinator

    def run(program, *arguments, fails=False, typed=None):
        app = coordinator if program == "coordinator" else site_client
        done = CliRunner().invoke(app, [str(each) for each in arguments], input=typed)
        if not isinstance(done.exception, FedboldError | SystemExit | None):
            raise done.exception
        assert (done.exit_code != 0) == fails, f"{done.output}{done.exception}"
        return f"{done.output}{done.exception}" if fails else done.stdout

    return run


@pytest.fixture
def site(cli, tmp_path):
    return lambda name, *words, **options: cli(
        "site-client", *words, "--home", tmp_path / name, **options
    ).strip()


@pytest.fixture
def hub(cli, tmp_path):
    def run(*words, **options):
        return cli("coordinator", *words, "--home", tmp_path / "hub", **options).strip()

    run("init")
    return run


@pytest.fixture
def address():
    return f"127.0.0.1:{free_port()}"
