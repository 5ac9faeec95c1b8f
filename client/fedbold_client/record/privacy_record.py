"""The page is made from the site's policy, ledger and log, none of which names a subject."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from pydantic_core import to_json

from fedbold_client.federation.approvals import require_acceptable
from fedbold_client.federation.describe import describe_plan
from fedbold_client.home import SiteHome
from fedbold_client.home.log import Entry
from fedbold_client.home.policy import Policy
from fedbold_common.errors import FedboldError
from fedbold_common.pages import write_page
from fedbold_common.privacy.accounting import DEFAULT_DELTA, PrivacyTerms, epsilon_of, mu_squared_of
from fedbold_common.protocol.plan import Plan

_PLAN = re.compile(r"plan ([0-9a-f]{12})")
_BY_HAND = "The operator's own command"


def write_privacy_record(home: SiteHome, path: Path, offer: Plan | None = None) -> None:
    """Write the record. It says what would leave under `offer`, and under any undecided plan."""
    log, policy, identity = home.log.read(), home.policy.load(), home.keys.load()
    plans = {plan.short_hash: plan for plan in home.plans.known()}
    decided = {_plan_of(entry) for entry in log.entries if entry.what == "plan approved"}
    offers = [offer] if offer else [plan for key, plan in plans.items() if key not in decided]
    unchecked = home.ledger.check_registry().notice
    damage = home.ledger.damage()
    write_page(
        path,
        Path(__file__).with_name("record.html"),
        site=identity.name if identity else None,
        fingerprint=identity.fingerprint if identity else None,
        faults=[*log.faults, *filter(None, [damage])],
        unchecked=unchecked,
        torn=log.torn,
        unnoised=home.ledger.unnoised_releases(),
        budget=None if damage else _budget(home, policy),
        releases=[*_releases(home, log.entries, plans), *_entered(home)],
        offers=[_offer(home, plan) for plan in offers],
        decisions=[
            (_when(entry.time), entry.what, entry.detail)
            for entry in log.entries
            if not entry.release and entry.what not in ("readiness sent", "refusal sent")
        ],
        notices=sum(entry.what in ("readiness sent", "refusal sent") for entry in log.entries),
        policy=[
            (name, to_json(getattr(policy, name)).decode(), field.description)
            for name, field in Policy.model_fields.items()
            if field.description
        ],
    )


def _budget(home: SiteHome, policy: Policy) -> dict[str, float]:
    """Epsilons do not add, so `left` is the largest one that a further release could have."""
    cap = policy.epsilon_cap
    whole = mu_squared_of(PrivacyTerms(epsilon=cap, delta=DEFAULT_DELTA)) if cap else 0.0
    left = whole - sum(debit.mu_squared or 0 for debit in home.ledger.debits())
    return {
        "spent": home.ledger.noised_epsilon(),
        "cap": cap,
        # Rounded down to the digits shown, so that a release of just that much is allowed.
        "left": math.floor(100 * epsilon_of(left, DEFAULT_DELTA) + 1e-6) / 100,
    }


def _releases(
    home: SiteHome, entries: list[Entry], plans: dict[str, Plan]
) -> list[tuple[str, ...]]:
    """One row for each file, and one for all the replies under each plan."""
    groups: dict[object, list[Entry]] = defaultdict(list)
    for entry in entries:
        if entry.release:
            groups[_plan_of(entry) or entry.sha256].append(entry)
    rows: list[tuple[str, ...]] = []
    for group in groups.values():
        first, distinct = group[0], {entry.sha256: entry.size or 0 for entry in group}
        if short_hash := _plan_of(first):
            what, to, approval = _under_plan(entries, plans.get(short_hash), short_hash)
            what = f"{len(distinct)} {'reply' if len(distinct) == 1 else 'replies'}: {what}"
            debits = [each for each in home.ledger.debits() if short_hash in each.what]
            cost = f"{epsilon_of(sum(each.mu_squared or 0 for each in debits), DEFAULT_DELTA):.3g}"
        elif first.what == "bundle shared":
            what, _, to = first.detail.partition(", for ")
            what, approval, cost = f"A bundle: {what}", f"{_BY_HAND}, and `allow_sharing`", ""
        else:
            kind, _, terms = first.detail.partition(", ")
            what = f"A file that holds a model ({kind}), SHA-256 {str(first.sha256)[:12]}"
            to, approval, cost = "Whomever the operator gave it", _BY_HAND, terms.split()[-1]
        cost = cost if first.release == "noised" else "unbounded"
        rows.append((_when(first.time), what, to, approval, f"{sum(distinct.values()):,}", cost))
    return rows


def _entered(home: SiteHome) -> Iterator[tuple[str, ...]]:
    for debit in home.ledger.debits():
        if debit.entered:
            spent = debit.mu_squared
            cost = "unbounded" if spent is None else f"{epsilon_of(spent, DEFAULT_DELTA):.3g}"
            approval = f"Entered by the operator on {_when(debit.time)}"
            yield "Unknown", debit.what, "Not recorded here", approval, "", cost


def _under_plan(entries: list[Entry], plan: Plan | None, short_hash: str) -> tuple[str, str, str]:
    """What was sent, to whom, and under which approval."""
    own = [entry for entry in entries if _plan_of(entry) == short_hash]
    kinds = dict.fromkeys(entry.what.removesuffix(" sent") for entry in own if entry.release)
    what = " and ".join(kinds).replace("masked update", "masked sums")
    enrolments = [
        entry for entry in entries if entry.what == "enrolled" and entry.time <= own[-1].time
    ]
    to = "The coordinator" + (f" {enrolments[-1].detail.partition(',')[0]}" if enrolments else "")
    approval = f"Plan {short_hash}"
    if plan:
        approval += f" ({plan.kind} with {', '.join(plan.names)})"
    approved = [_when(entry.time) for entry in own if entry.what == "plan approved"]
    return what, to, f"{approval}, approved {' and '.join(approved) or 'at an unknown time'}"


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


def _plan_of(entry: Entry) -> str | None:
    found = _PLAN.match(entry.detail)
    return found[1] if found else None


def _when(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M}"
