"""Everything that has left a site, joined up from its log, ledger, plans, marks and cards."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime

from fedbold_client.home.lineage import Known, Lineage, Outcome
from fedbold_client.home.log import Entry
from fedbold_client.home.site_home import SiteHome
from fedbold_common.privacy.accounting import DEFAULT_DELTA, epsilon_of
from fedbold_common.protocol.plan import Plan, Turn


@dataclass(frozen=True)
class Part:
    """A file, or one stage of a plan. `key` names the marks of its subjects, if any were kept.

    If it is not `exact`, they are those of all who were served, whom the stage may not have used.
    """

    title: str
    key: str | None = None
    exact: bool = True
    outcomes: list[Outcome] = field(default_factory=list)


@dataclass(frozen=True)
class Release:
    """A file, or all the replies under a plan. With no `entries`, the log does not have it."""

    title: str
    parts: list[Part]
    epsilon: float | None = None
    entries: list[Entry] = field(default_factory=list)
    plan: Plan | None = None
    entered_at: datetime | None = None


def plan_of(entry: Entry) -> str | None:
    """Return the short hash of the plan that an entry is about."""
    found = re.match(r"plan ([0-9a-f]{12})", entry.detail)
    return found[1] if found else None


def turn_key(plan: Plan, turn: Turn) -> str:
    return f"{plan.sha256}-{turn.task.kind}"


def releases_of(home: SiteHome, lineage: Lineage) -> list[Release]:
    """Return the log's releases, oldest first, and then those that only others know of."""
    groups: dict[object, list[Entry]] = defaultdict(list)
    for entry in home.log.read().entries:
        if entry.release:
            groups[plan_of(entry) or entry.sha256].append(entry)
    plans = home.plans.known()
    found = [
        _under_plan(home, lineage, group, plans)
        if plan_of(group[0])
        else _file(home, lineage, group)
        for group in groups.values()
    ]
    for debit in home.ledger.debits():
        if debit.entered:
            part = Part(debit.what, outcomes=lineage.of_hashes(filter(None, [debit.sha256])))
            spent = debit.mu_squared
            epsilon = math.inf if spent is None else epsilon_of(spent, DEFAULT_DELTA)
            found.append(Release("A release entered later", [part], epsilon, entered_at=debit.time))
    explained = {each.model.sha256 for one in found for part in one.parts for each in part.outcomes}
    if others := [
        Outcome(each, "its card names this site")
        for each in lineage.models
        if each.name and each.sha256 not in explained and _names_site(each, home)
    ]:
        found.append(Release("Not in this home's log", [Part("unknown", outcomes=others)]))
    return found


def _names_site(model: Known, home: SiteHome) -> bool:
    own = home.keys.contributor()
    names = {site.name.casefold() for step in model.steps for site in step.sites}
    return own is not None and own.name.casefold() in names


def _file(home: SiteHome, lineage: Lineage, entries: list[Entry]) -> Release:
    first, sha256 = entries[0], str(entries[0].sha256)
    # Version 0.2 kept a model's marks only under the hash of its weights, which a card gives.
    step = lineage.step(sha256)
    keys = filter(None, [sha256, step.weights_sha256 if step else None])
    key = next((each for each in keys if home.scan_marks.has(each)), None)
    if first.what == "bundle shared":
        return Release(
            f"Bundle {sha256[:12]}", [Part("features and diagnosis", key)], math.inf, entries
        )
    task = "pretraining" if first.detail.startswith("encoder") else "training"
    epsilon = float(first.detail.split()[-1]) if first.release == "noised" else math.inf
    part = Part(task, key, outcomes=lineage.of_hashes([sha256]))
    return Release(f"Model file {sha256[:12]}", [part], epsilon, entries)


def _under_plan(
    home: SiteHome, lineage: Lineage, entries: list[Entry], plans: list[Plan]
) -> Release:
    short_hash = str(plan_of(entries[0]))
    debits = [each for each in home.ledger.debits() if f", plan {short_hash}" in each.what]
    spent = epsilon_of(sum(each.mu_squared or 0 for each in debits), DEFAULT_DELTA)
    epsilon = spent if entries[0].release == "noised" else math.inf
    plan = next((each for each in plans if each.short_hash == short_hash), None)
    site, parts = home.keys.contributor(), []
    if plan and site:
        paid = {each.what.partition(",")[0] for each in debits}
        # Version 0.1 made no debit for a plan without noise, which has one stage.
        for turn in (
            each for each in plan.turns_of(site.name) if each.task.kind in paid or not paid
        ):
            keys = turn_key(plan, turn), plan.sha256
            key = next((each for each in keys if home.scan_marks.has(each)), None)
            outcomes = lineage.of_turn(plan, turn, site, plans) if turn.task.makes else []
            parts.append(Part(turn.task.title, key, key == keys[0], outcomes))
    return Release(f"Plan {short_hash}", parts or [Part("unknown")], epsilon, entries, plan)
