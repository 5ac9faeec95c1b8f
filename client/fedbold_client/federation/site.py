"""How a site answers a request. `Site.answer` is the one way out for anything a run sends."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp

from fedbold_client.federation.approvals import require_acceptable
from fedbold_client.federation.plan_data import CohortChangedError, DataSource, PlanData
from fedbold_client.federation.replies import Participation, SavedReplies
from fedbold_client.home import SiteHome
from fedbold_client.home.consent import require_consent
from fedbold_client.home.log import Release
from fedbold_client.home.plans import ServedCohort
from fedbold_client.home.releases import turn_key
from fedbold_common.arrays import pack, unpack
from fedbold_common.errors import FedboldError
from fedbold_common.job import Job, SiteData, unlabelled
from fedbold_common.models.model_file import Model
from fedbold_common.protocol import masks
from fedbold_common.protocol.errors import Refusal, RefusedError, refusing
from fedbold_common.protocol.messages import (
    RECORD,
    Readiness,
    Reply,
    Request,
    parts,
    signed_content,
)
from fedbold_common.protocol.plan import Plan, Turn

_CHANGED_IN_MID_RUN = (
    "The scans or labels differ from those that this run began with. Serve the same ones, or ask "
    "the coordinator for a new plan."
)


@dataclass
class _Work:
    """One turn's job, and its subjects once a sound request has called for them."""

    turn: Turn
    parent: Model | None
    job: Job[Any]
    data: SiteData | None = None


class Site:
    def __init__(
        self,
        home: SiteHome,
        source: DataSource,
        tell: Callable[[str], None],
        device: str = "auto",
        fetch: Callable[[str], Model] | None = None,
    ) -> None:
        """`tell` speaks to the site's own operator.

        The model that a stage starts from never comes in a message. It is fetched from the site's
        registry, unless a simulation gives `fetch`, which takes its name.
        """
        self._home = home
        self._identity = home.keys.require()
        self._source = source
        self._tell = tell
        self._device = device
        self._fetch = fetch
        self._data: PlanData | None = None
        self._work: _Work | None = None
        self._last_told = ""
        self.last_failure: Exception | None = None

    def survey(self) -> None:
        """Read the site's files, so that the next approval screen shows them as they are."""
        if self._source.files:
            self._home.plans.set_served_files(self._source.files)
        served, cohort, labels = self._source.survey()
        with refusing(Refusal.DATA):
            require_consent(self._home, cohort)
        if served.labels:
            self._home.class_marks.record(served.labels.sha256, cohort, labels)
        self._home.plans.set_served(served)

    def answer(self, header: bytes, body: bytes) -> tuple[bytes, bytes]:
        """A reply's header and body. Whatever goes wrong, only a code leaves."""
        about = "an unreadable request"
        release: Release | None = None
        try:
            with refusing(Refusal.BAD_REQUEST):
                request = Request.from_bytes(header, "The coordinator's request")
            about, digest = request.title, request.digest(body)
            with self._home.plugins():
                sent = self._respond(request, body, digest)
            signature = self._identity.signing_key.sign(signed_content(digest, sent))
            reply, what, detail = Reply(signature=signature.hex()), "readiness sent", about
            if request.round_index is not None:
                turn = request.plan.turns[request.turn]
                what = "masked update sent" if len(turn.peers) > 1 else "noised histograms sent"
                release = "noised" if turn.task.privacy else "unnoised"
            told = f"{about}: {what}."
        except Exception as error:
            self.last_failure = error
            code = error.code if isinstance(error, RefusedError) else Refusal.FAILED
            reply, sent = Reply(refusal=code), b""
            what, detail = "refusal sent", f"{about}: {code}"
            cause = error if isinstance(error, FedboldError | OSError) else repr(error)
            told = f"{about}: declined ({code}). {cause}"
        self._home.log.record(what, detail, reply.to_bytes() + sent, release)
        if told != self._last_told:
            self._tell(told)
            self._last_told = told
        return reply.to_bytes(), sent

    def _respond(self, request: Request, body: bytes, digest: bytes) -> bytes:
        """Each check looks at the request or at the data, never both: else it would be a query."""
        plan, round_index = request.plan, request.round_index
        approved, replies = self._require_approved(plan), SavedReplies(self._home, plan)
        known = self._data and (self._data.plan, self._data.approved)
        if round_index is None or known != (plan, approved):
            self._data = self._work = None
        turns = [turn for turn in plan.turns_of(self._identity.name) if turn.index >= request.turn]
        if round_index is None:
            return self._get_ready(self._read(plan, approved, replies), turns, replies)

        if not turns or turns[0].index != request.turn or round_index < plan.first_round:
            raise RefusedError(Refusal.BAD_REQUEST, "The plan has no such round for this site.")
        turn, work = turns[0], self._work_on(turns[0], request.parent)
        with refusing(Refusal.BAD_REQUEST):
            state = unpack(body, "The coordinator's request")
            work.job.check_request(state, round_index)
        if (saved := replies.saved(turn, round_index, digest)) is not None:
            return saved
        parent = work.parent.sha256 if work.parent else None
        replies.require_same_parent(turn, parent)
        data = self._read(plan, approved, replies)
        if request.cohort_tags.get(self._identity.name) != data.tag:
            raise RefusedError(Refusal.COHORT_CHANGED, _CHANGED_IN_MID_RUN)
        if work.data is None:
            used = data.subjects_for(turn, work.parent)
            self._home.scan_marks.record(turn_key(plan, turn), unlabelled(used))
            work.data = used
        # A home that has forgotten this round gives the same reply, and not another under its mask.
        secret, key = self._identity.secret("noise", digest), self._identity.masking_key
        sums = work.job.contribute(state, round_index, work.data, secret)
        sent = pack(masks.mask(masks.encode(sums, len(turn.peers)), key, turn.peers, digest))
        start = Participation(cohort=data.tag, parent=parent)
        replies.pay(turn, round_index, digest + sent, work.job.round_mu_squared(round_index), start)
        return sent

    def _read(self, plan: Plan, approved: ServedCohort, replies: SavedReplies) -> PlanData:
        """Every stage has the same cohort, or a held-out subject might already have trained."""
        try:
            self._data = self._data or PlanData(self._home, self._source, plan, approved)
        except CohortChangedError as error:
            self.survey()
            if replies.cohorts():
                raise RefusedError(Refusal.COHORT_CHANGED, _CHANGED_IN_MID_RUN) from error
            raise RefusedError(Refusal.NOT_APPROVED, f"{error} {_remedy(plan)}") from error
        if replies.cohorts() - {self._data.tag}:
            raise RefusedError(Refusal.COHORT_CHANGED, _CHANGED_IN_MID_RUN)
        with refusing(Refusal.DATA):
            require_consent(self._home, self._data.cohort)
        return self._data

    def _get_ready(self, data: PlanData, turns: list[Turn], replies: SavedReplies) -> bytes:
        """Decline now, rather than spend on a run that cannot finish."""
        costs = {}
        for turn in turns:
            # The model that a later stage starts from does not exist yet.
            work = None if turn.follows else self._work_on(turn, None)
            used = data.subjects_for(turn, work.parent if work else None)
            self._tell(f"For {turn.task.title}, this site uses {len(unlabelled(used))} subjects.")
            costs[turn.index] = work.job.mu_squared if work else turn.mu_squared
        if (owed := replies.owed(costs)) > 1e-9:
            with refusing(Refusal.BUDGET):
                self._home.ledger.require_room(owed)
        labels = data.approved.labels
        ready = Readiness(cohort_tag=data.tag, stated=labels.stated if labels else None)
        return ready.model_dump_json().encode()

    def _work_on(self, turn: Turn, parent_sha256: str | None) -> _Work:
        if named := turn.task.needs.parent:
            parent_sha256 = named.sha256
        work = self._work
        if work and work.turn == turn and (work.parent and work.parent.sha256) == parent_sha256:
            return work
        with refusing(Refusal.PARENT):
            parent = self._parent(turn, parent_sha256)
            if (parent and parent.sha256) != parent_sha256:
                raise FedboldError(
                    f"The registry's {turn.parent_name!r} is not the model that the "
                    "coordinator names. Ask for a new plan."
                )
            task = turn.task_from(parent)
        with refusing(Refusal.BAD_REQUEST):
            self._work = _Work(turn, parent, task.job(turn.contributors, parent, self._device))
        return self._work

    def _parent(self, turn: Turn, sha256: str | None) -> Model | None:
        if turn.parent_name is None:
            return None
        if self._fetch:
            return self._fetch(turn.parent_name)
        if not turn.follows:
            return self._home.registry.fetch(turn.parent_name).model
        if sha256 is None:
            raise FedboldError("The request does not name the model of the stage before.")
        return self._home.registry.stage_result(sha256)

    def _require_approved(self, plan: Plan) -> ServedCohort:
        plans = self._home.plans
        plans.receive(plan)
        if (approved := plans.approved_cohort(plan)) is None:
            expired = "Its approval has expired. " if plans.state(plan) == "expired" else ""
            raise RefusedError(Refusal.NOT_APPROVED, expired + _remedy(plan))
        require_acceptable(self._home, plan)
        return approved


def client_app(site_of: Callable[[Context], Site]) -> ClientApp:
    """Return the Flower app, which a deployment and a simulation both run."""
    app = ClientApp()

    @app.train()
    def answer(message: Message, context: Context) -> Message:
        header, body = site_of(context).answer(*parts(message.content.config_records))
        content = RecordDict({RECORD: ConfigRecord({"header": header, "body": body})})
        return Message(content, reply_to=message)

    return app


def _remedy(plan: Plan) -> str:
    return f"Read it with `site-client approve {plan.sha256}`."
