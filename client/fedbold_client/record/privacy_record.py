"""The page is made from the site's policy, releases and log, and names no subject."""

import math
from pathlib import Path

from pydantic_core import to_json

from fedbold_client.federation.approvals import require_acceptable
from fedbold_client.federation.describe import describe_plan
from fedbold_client.home import SiteHome
from fedbold_client.home.lineage import Lineage
from fedbold_client.home.policy import Policy
from fedbold_client.home.releases import plan_of, releases_of
from fedbold_client.record.release_facts import describe_release, when, who
from fedbold_common.errors import FedboldError
from fedbold_common.pages import write_page
from fedbold_common.privacy.accounting import (
    DEFAULT_DELTA,
    PrivacyTerms,
    epsilon_of,
    mu_squared_of,
    worst_case_auc,
)
from fedbold_common.protocol.plan import Plan

_NOTICES = ("readiness sent", "refusal sent")


def write_privacy_record(home: SiteHome, path: Path, offer: Plan | None = None) -> None:
    """Write the record. It says what would leave under `offer`, and under any undecided plan."""
    log, policy, identity = home.log.read(), home.policy.load(), home.keys.load()
    decided = {plan_of(entry) for entry in log.entries if entry.what == "plan approved"}
    undecided = [plan for plan in home.plans.known() if plan.short_hash not in decided]
    unchecked = home.ledger.check_registry().notice
    damage, lineage = home.ledger.damage(), Lineage(home)
    write_page(
        path,
        Path(__file__).with_name("record.html"),
        site=identity.name if identity else None,
        fingerprint=identity.fingerprint if identity else None,
        faults=[*log.faults, *filter(None, [damage])],
        unchecked=unchecked,
        torn=log.torn,
        unnoised=home.ledger.unnoised_releases(),
        withdrawn=len(home.scan_marks.withdrawn.all()),
        budget=None if damage else _budget(home, policy),
        releases=[
            describe_release(home, each, log.entries, lineage)
            for each in releases_of(home, lineage)
        ],
        offers=[_offer(home, plan) for plan in ([offer] if offer else undecided)],
        decisions=[
            (
                when(entry.time),
                entry.what,
                "" if entry.what == "plan received" else who(entry),
                entry.detail,
            )
            for entry in log.entries
            if not entry.release and entry.what not in _NOTICES
        ],
        notices=sum(entry.what in _NOTICES for entry in log.entries),
        policy=[
            (name, to_json(getattr(policy, name)).decode(), field.description)
            for name, field in Policy.model_fields.items()
            if field.description and name != "format_version"
        ],
    )


def _budget(home: SiteHome, policy: Policy) -> dict[str, float]:
    """Epsilons do not add, so `left` is the largest one that a further release could have."""
    cap = policy.epsilon_cap
    whole = mu_squared_of(PrivacyTerms(epsilon=cap, delta=DEFAULT_DELTA)) if cap else 0.0
    spent = sum(debit.mu_squared or 0 for debit in home.ledger.debits())
    epsilon = home.ledger.noised_epsilon()
    return {
        "spent": epsilon,
        "auc": worst_case_auc(PrivacyTerms(epsilon=epsilon, delta=DEFAULT_DELTA)) if epsilon else 0,
        "cap": cap,
        # Rounded down to the digits shown, so that a release of just that much is allowed.
        "left": math.floor(100 * epsilon_of(whole - spent, DEFAULT_DELTA) + 1e-6) / 100,
        "share": 100 * spent / whole if whole else 100,
    }


def _offer(home: SiteHome, plan: Plan) -> dict[str, object]:
    obstacle = None
    try:
        require_acceptable(home, plan)
        if not home.plans.is_approved(plan):
            home.ledger.require_room(plan.mu_squared_of(home.keys.require().name))
    except FedboldError as error:
        obstacle = str(error)
    return {
        "short_hash": plan.short_hash,
        "approved": home.plans.is_approved(plan),
        "obstacle": obstacle,
        "rows": describe_plan(home, plan),
    }
