"""One release in a privacy officer's words."""

import math
import re
from datetime import datetime

from fedbold_client.home import SiteHome
from fedbold_client.home.consent import withdrawn_in
from fedbold_client.home.lineage import DESCENDANT, ITSELF, Lineage, Outcome
from fedbold_client.home.log import Entry
from fedbold_client.home.releases import Part, Release, plan_of
from fedbold_common.data.messages import counted
from fedbold_common.models.card import purpose_of
from fedbold_common.protocol.plan import Plan

Facts = dict[str, list[str]]
_NOT_RECORDED = "Not recorded"


def describe_release(
    home: SiteHome, release: Release, log: list[Entry], lineage: Lineage
) -> dict[str, object]:
    """Return a title, and the lines under each heading."""
    facts: Facts
    if not release.entries:
        entered = release.entered_at and f"Entered by the operator on {when(release.entered_at)}"
        facts = {"What": [entered or "Cards that name this site, and fit no release above"]}
    elif plan_of(release.entries[0]):
        facts = _under_plan(release, log)
    else:
        facts = _file(release)
    facts["Subjects"] = [_subjects(home, release, part) for part in release.parts]
    if release.epsilon is not None:
        bounded = math.isfinite(release.epsilon)
        facts["Epsilon"] = [f"{release.epsilon:.3g}" if bounded else "unbounded"]
    outcomes = _each_once(release)
    models = list(map(str, outcomes))
    if release.title.startswith("Bundle"):
        models = ["Not known here. The recipient may fit any model to it."]
    elif any(each.model.name for each in outcomes):
        where = f"In the registry at {lineage.location}, for enrolled sites and anyone with a copy"
        facts["Models"], facts["Published"] = models, [where]
    none = (
        "None in the registry, as this site last saw it" if lineage.location else "Not known here"
    )
    facts.setdefault("Models", models or [none])
    withdrawn = ((part, withdrawn_in(home, part)) for part in release.parts)
    facts["Consent"] = [
        _of(release, part, words if len(release.parts) > 1 else f"It {words}")
        for part, words in withdrawn
        if words
    ]
    date = f", {release.entries[0].time:%Y-%m-%d}" if release.entries else ""
    return {"title": release.title + date, "facts": [each for each in facts.items() if each[1]]}


def _each_once(release: Release) -> list[Outcome]:
    """List a model under its closest relation to any of the stages."""
    outcomes = [each for part in release.parts for each in part.outcomes]
    outcomes.sort(key=lambda each: (each.relation != ITSELF, each.relation != DESCENDANT))
    closest: dict[str, Outcome] = {}
    for each in outcomes:
        closest.setdefault(each.model.label, each)
    return list(closest.values())


def _under_plan(release: Release, log: list[Entry]) -> Facts:
    first, last, plan = release.entries[0], release.entries[-1], release.plan
    sizes = {entry.sha256: entry.size or 0 for entry in release.entries}
    kinds = dict.fromkeys(entry.what.removesuffix(" sent") for entry in release.entries)
    what = " and ".join(kinds).replace("masked update", "masked sums")
    replies = f"{len(sizes)} {'reply' if len(sizes) == 1 else 'replies'}"
    period = " to ".join(dict.fromkeys([when(first.time), when(last.time)]))
    enrolments = [each for each in log if each.what == "enrolled" and each.time <= last.time]
    address = f" {enrolments[-1].detail.partition(',')[0]}" if enrolments else ""
    approvals = [
        f"{who(each)}, on {when(each.time)}"
        for each in log
        if each.what == "plan approved" and plan_of(each) == plan_of(first)
    ]
    return {
        "Purpose": [_purpose(plan) if plan else _NOT_RECORDED],
        "Approved by": approvals or [_NOT_RECORDED],
        "What left": [f"{replies} with {what} ({sum(sizes.values()):,} bytes), {period}"],
        "To whom": [f"The coordinator{address}"],
        "Sites in the plan": [", ".join(plan.names)] if plan else [],
    }


def _purpose(plan: Plan) -> str:
    tasks = [stage.task for stage in plan.stages]
    if any(task.trains for task in tasks):
        return purpose_of(plan.classes, plan.description)
    parent = tasks[0].needs.parent
    work = (
        f"{tasks[0].title.capitalize()} of {parent.name}" if parent else tasks[0].title.capitalize()
    )
    return purpose_of(None, plan.description, None if tasks[0].makes == "encoder" else work)


def _file(release: Release) -> Facts:
    first, purpose = release.entries[0], release.entries[0].purpose
    made = [each.model for each in release.parts[0].outcomes if each.relation == ITSELF]
    approval = f"{who(first)}, who gave the command on {when(first.time)}"
    if first.what == "bundle shared":
        what, _, to = first.detail.partition(", for ")
        what, approval = f"The {what}, one row each", f"{approval}, under `allow_sharing`"
    else:
        what = "One file that holds a model"
        to = "Not recorded: the operator passes such a file on by hand"
        if any(each.name for each in made):
            to = "The coordinator, who published it. The operator may have given it to others too."
        if not purpose and (card := next((each.card for each in made if each.card), None)):
            purpose = purpose_of(card.classes, card)
    return {
        "Purpose": [purpose or _NOT_RECORDED],
        "Approved by": [approval],
        "What left": [f"{what} ({first.size or 0:,} bytes)"],
        "To whom": [to],
    }


def _subjects(home: SiteHome, release: Release, part: Part) -> str:
    kept = home.scan_marks.load(part.key) if part.key else None
    stated = release.entries and re.search(r"of (\d+) subjects", release.entries[0].detail)
    if kept is None:
        words = stated[1] if stated else _NOT_RECORDED
    elif len(kept.ids) and part.exact:
        words = f"{len(kept.ids):,}"
    else:
        words = f"Up to {len(kept.runs):,}: the home counted {counted(len(kept.runs), 'scan')}"
    return _of(release, part, words)


def _of(release: Release, part: Part, words: str) -> str:
    """Name the stage, where there are several."""
    if len(release.parts) == 1:
        return words
    return f"{part.title.capitalize()}: {words}"


def who(entry: Entry) -> str:
    return entry.by or "An operator (not recorded)"


def when(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M}"
