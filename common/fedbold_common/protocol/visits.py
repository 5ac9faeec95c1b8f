"""How often the sites must connect for a plan to end, if they are never connected together."""

import math

from fedbold_common.protocol.plan import Plan

APPROVAL_DAYS = 14
_SPARE_DAYS = 2


def max_visits(plan: Plan) -> int | None:
    """Count one visit to get ready, and those of each stage. A plug-in statistic's are unknown."""
    turns = {turn.task.kind: turn for turn in plan.turns}.values()
    counts = [turn.task.max_visits(has_parent=bool(turn.parent_name)) for turn in turns]
    return None if None in counts else 1 + sum(filter(None, counts)) - plan.first_round


def describe_visits(plan: Plan) -> str:
    if (visits := max_visits(plan)) is None:
        return "a site that uses `serve --once` connects once to get ready, and once for each round"
    daily = math.ceil(visits / (APPROVAL_DAYS - _SPARE_DAYS))
    return (
        f"with `serve --once`, at most {visits} by each site once all have approved. "
        f"{'One' if daily == 1 else daily} a day will end the plan within an approval's "
        f"{APPROVAL_DAYS} days."
    )
