"""A site's conditions for a plan, which it checks at approval and before every answer."""

from datetime import datetime

from fedbold_client.home import SiteHome
from fedbold_client.home.plans import ServedCohort
from fedbold_client.home.policy import PolicyFile
from fedbold_common.encoder_names import BUILT_IN_ENCODERS
from fedbold_common.errors import FedboldError
from fedbold_common.learning.tasks import Task
from fedbold_common.protocol.errors import Refusal, RefusedError
from fedbold_common.protocol.plan import RELEASE, Plan, Turn


def approve(home: SiteHome, plan: Plan, shown: ServedCohort | None = None) -> datetime:
    """Approve a plan for the cohort that was shown, or that `serve` has now. Return its expiry."""
    require_acceptable(home, plan)
    return home.plans.approve(plan, cohort_to_approve(home, plan, shown or home.plans.served()))


def cohort_to_approve(home: SiteHome, plan: Plan, served: ServedCohort | None) -> ServedCohort:
    """Return what `serve` found, with the labels only if the plan uses them."""
    needs_labels = plan.needs_labels_of(home.keys.require().name)
    if needs_labels and not (served and served.labels):
        raise FedboldError(
            "The plan needs labels. Start `site-client serve` with them first, so that you can "
            "check them here."
        )
    if served is None:
        raise FedboldError(
            "An approval covers the scans that are served. Start `site-client serve` first."
        )
    return served if needs_labels else served.without_labels()


def require_acceptable(home: SiteHome, plan: Plan) -> None:
    if plan.release != RELEASE:
        raise RefusedError(
            Refusal.OTHER_RELEASE,
            f"The plan is for fedbold {plan.release} and this is {RELEASE}. Install the same "
            "release as the coordinator; keys and enrolment are kept.",
        )
    _require_pinned_peers(home, plan)
    for turn in plan.turns_of(home.keys.require().name):
        if not turn.task.validates:
            _require_enough_peers(home.policy, turn)
        _require_allowed(home.policy, turn.task)


def _require_enough_peers(file: PolicyFile, turn: Turn) -> None:
    policy, terms, others = file.load(), turn.task.privacy, len(turn.peers) - 1
    if others < policy.least_pinned_peers:
        raise RefusedError(
            Refusal.PEERS,
            f"The plan has {others} other sites {turn.task.kind}, and `least_pinned_peers` "
            f"in {file.path} is {policy.least_pinned_peers}.",
        )
    if terms and (terms.colluding_sites or 0) < policy.least_colluding_sites:
        raise RefusedError(
            Refusal.POLICY,
            f"The plan's epsilon holds against {terms.colluding_sites} colluding sites, and "
            f"`least_colluding_sites` in {file.path} is {policy.least_colluding_sites}.",
        )


def _require_allowed(file: PolicyFile, task: Task) -> None:
    policy, needs, where = file.load(), task.needs, file.path
    if needs.code and needs.code not in (*BUILT_IN_ENCODERS, *policy.plugins):
        raise RefusedError(Refusal.POLICY, f"`plugins` in {where} does not name {needs.code!r}.")
    if (kind := task.part_of or task.kind) not in policy.tasks:
        raise RefusedError(Refusal.POLICY, f"`tasks` in {where} does not allow {kind}.")
    if task.privacy is None and policy.scans == "private":
        raise RefusedError(
            Refusal.POLICY,
            "The plan adds no noise, so its sums can reveal who took part. A site answers it only "
            f'if `scans` in {where} is "consented" or "public", which its privacy officer decides.',
        )
    if needs.public_scans and policy.scans != "public":
        raise RefusedError(
            Refusal.POLICY,
            f'The plan calls the scans public, and `scans` in {where} is "{policy.scans}".',
        )


def _require_pinned_peers(home: SiteHome, plan: Plan) -> None:
    own, pinned = home.keys.require().public, home.peers.all()
    if own not in plan.participants:
        raise RefusedError(Refusal.PEERS, f"The plan does not list {own.name} with its own keys.")
    others = [peer for peer in plan.participants if peer != own]
    for peer in others:
        if pinned.get(peer.name, peer) != peer:
            raise RefusedError(
                Refusal.PEERS,
                f"The plan gives {peer.name} other keys than those pinned here. Do not approve "
                f"it; ask the operator of {peer.name} directly.",
            )
    # A site that the coordinator invented would add none of its share of the noise.
    if unknown := [peer.name for peer in others if peer.name not in pinned]:
        raise RefusedError(
            Refusal.PEERS,
            f"Every participant must be pinned, and these are not: {', '.join(unknown)}. Get each "
            "identity from its own operator, and give it to `site-client pin`.",
        )
