"""How a site answers a request. `Site.answer` is the one way out for anything a run sends."""

from collections.abc import Callable
from dataclasses import dataclass

from fedbold_client.federation.answers import Answers, Participation
from fedbold_client.federation.approvals import require_acceptable
from fedbold_client.federation.holdings import CohortChangedError, Holdings, PlanData
from fedbold_client.home import SiteHome
from fedbold_client.home.ledger import BudgetError
from fedbold_client.home.log import Release
from fedbold_client.home.plans import ServedCohort
from fedbold_common.arrays import pack, unpack
from fedbold_common.errors import FedboldError
from fedbold_common.job import SiteData, unlabelled
from fedbold_common.learning.jobs import Job, make_job
from fedbold_common.models.model_file import Model
from fedbold_common.protocol import masks
from fedbold_common.protocol.errors import Refusal, RefusedError, refusing
from fedbold_common.protocol.messages import Readiness, Reply, Request, signed_content
from fedbold_common.protocol.plan import Plan, Step

_CHANGED_IN_MID_RUN = (
    "The scans or labels differ from those that this run began with. Serve the same ones, or ask "
    "the coordinator for a new plan."
)


@dataclass
class _Work:
    """One step's job, and its subjects once a sound request has called for them."""

    step: Step
    parent: Model | None
    job: Job
    data: SiteData | None = None


class Site:
    def __init__(
        self,
        home: SiteHome,
        holdings: Holdings,
        tell: Callable[[str], None],
        device: str = "auto",
        fetch: Callable[[str], Model] | None = None,
    ) -> None:
        """`tell` speaks to the site's own operator.

        The model that a step starts from never comes in a message. It is fetched by name, from
        the site's registry unless a simulation gives `fetch`.
        """
        self._home = home
        self._identity = home.keys.require()
        self._holdings = holdings
        self._tell = tell
        self._device = device
        self._fetch = fetch or (lambda name: home.registry.fetch(name).model)
        self._data: PlanData | None = None
        self._work: _Work | None = None
        self._last_told = ""
        self.last_failure: Exception | None = None

    def survey(self) -> None:
        """Read the site's files, so that the next approval screen shows them as they are."""
        self._home.plans.set_served(self._holdings.survey().served)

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
                step = request.plan.steps[request.step]
                what = "masked update sent" if len(step.peers) > 1 else "noised histograms sent"
                release = "noised" if step.task.privacy else "unnoised"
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
        approved, answers = self._require_approved(plan), Answers(self._home, plan)
        known = self._data and (self._data.plan, self._data.approved)
        if round_index is None or known != (plan, approved):
            self._data = self._work = None
        steps = [step for step in plan.steps_of(self._identity.name) if step.index >= request.step]
        if round_index is None:
            return self._get_ready(self._read(plan, approved, answers), steps, answers)

        if not steps or steps[0].index != request.step or round_index < plan.first_round:
            raise RefusedError(Refusal.BAD_REQUEST, "The plan has no such round for this site.")
        step, work = steps[0], self._work_on(steps[0], request.parent)
        with refusing(Refusal.BAD_REQUEST):
            state = unpack(body, "The coordinator's request")
            work.job.check_request(state, round_index)
        if (saved := answers.saved(step, round_index, digest)) is not None:
            return saved
        parent = work.parent.sha256 if work.parent else None
        answers.require_same_parent(step, parent)
        data = self._read(plan, approved, answers)
        if request.cohort_tags.get(self._identity.name) != data.tag:
            raise RefusedError(Refusal.COHORT_CHANGED, _CHANGED_IN_MID_RUN)
        if work.data is None:
            work.data = data.for_step(step, work.parent)
        # A home that has forgotten this round gives the same reply, and not another under its mask.
        secret = self._identity.secret("noise", digest)
        sums = work.job.contribute(state, round_index, work.data, secret)
        encoded = masks.encode(sums, len(step.peers))
        sent = pack(masks.mask(encoded, self._identity.masking_key, step.peers, digest))
        cost, start = (
            work.job.round_mu_squared(round_index),
            Participation(cohort=data.tag, parent=parent),
        )
        try:
            answers.pay(step, round_index, digest + sent, cost, start)
        except BudgetError as error:
            raise RefusedError(Refusal.BUDGET, str(error)) from error
        return sent

    def _read(self, plan: Plan, approved: ServedCohort, answers: Answers) -> PlanData:
        """Every stage has the same cohort, or a held-out subject might already have trained."""
        try:
            self._data = self._data or PlanData(self._home, self._holdings, plan, approved)
        except CohortChangedError as error:
            self.survey()
            if answers.cohorts():
                raise RefusedError(Refusal.COHORT_CHANGED, _CHANGED_IN_MID_RUN) from error
            raise RefusedError(Refusal.NOT_APPROVED, f"{error} {_remedy(plan)}") from error
        if answers.cohorts() - {self._data.tag}:
            raise RefusedError(Refusal.COHORT_CHANGED, _CHANGED_IN_MID_RUN)
        return self._data

    def _get_ready(self, data: PlanData, steps: list[Step], answers: Answers) -> bytes:
        """Decline now, rather than spend on a run that cannot finish."""
        costs = {}
        for step in steps:
            # The model that a later stage starts from does not exist yet.
            work = None if step.follows else self._work_on(step, None)
            used = data.for_step(step, work.parent if work else None)
            self._tell(f"To {step.task.kind}, this site uses {len(unlabelled(used))} subjects.")
            costs[step.index] = work.job.mu_squared if work and work.job.noised else step.mu_squared
        if (owed := answers.owed(costs)) > 1e-9:
            with refusing(Refusal.BUDGET):
                self._home.ledger.require_room(owed)
        labels, trains = data.approved.labels, any(step.task.kind == "train" for step in steps)
        ready = Readiness(cohort_tag=data.tag, stated=labels.stated if labels and trains else None)
        return ready.model_dump_json().encode()

    def _work_on(self, step: Step, parent_sha256: str | None) -> _Work:
        if named := getattr(step.task, "parent", None):
            parent_sha256 = named.sha256
        work = self._work
        if work and work.step == step and (work.parent and work.parent.sha256) == parent_sha256:
            return work
        with refusing(Refusal.PARENT):
            parent = self._fetch(step.parent_name) if step.parent_name else None
            if (parent and parent.sha256) != parent_sha256:
                raise FedboldError(
                    f"The registry's {step.parent_name!r} is not the model that the coordinator "
                    "names. Ask for a new plan."
                )
            task = step.task_from(parent)
        with refusing(Refusal.BAD_REQUEST):
            self._work = _Work(
                step, parent, make_job(task, step.contributors, parent, self._device)
            )
        return self._work

    def _require_approved(self, plan: Plan) -> ServedCohort:
        plans = self._home.plans
        plans.receive(plan)
        if (approved := plans.approved_cohort(plan)) is None:
            expired = "Its approval has expired. " if plans.state(plan) == "expired" else ""
            raise RefusedError(Refusal.NOT_APPROVED, expired + _remedy(plan))
        require_acceptable(self._home, plan)
        return approved


def _remedy(plan: Plan) -> str:
    return f"Read it with `site-client approve {plan.sha256}`."
