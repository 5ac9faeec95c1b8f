"""The list of subjects, and a view of each: the score, what drove it, and how far to trust it."""

from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np

from fedbold_client.evaluation_format import Evaluation
from fedbold_client.predictions import (
    LIST_SEPARATOR,
    NO_PAIR,
    PAIR_SEPARATOR,
    REMAINDER,
    SubjectTable,
)
from fedbold_client.run_folder import Run
from fedbold_common.decisions import DEFERRAL_REASONS
from fedbold_common.pages import count, decimal, percent
from fedbold_common.pages.charts import NEGATIVE, PALETTE, POSITIVE

TOP_CONNECTIONS = 6
_RING = 62
_COLOURS = (*PALETTE, "#8c510a", "#7b3294")


@dataclass(frozen=True)
class Node:
    """A network's place on the ring that connections are drawn across."""

    name: str
    x: float
    y: float
    colour: str


@dataclass(frozen=True)
class Part:
    """A share of a score. `path` draws it, where it is one pair of networks."""

    name: str
    value: float
    size: float
    """Relative to the subject's largest part."""
    path: str = ""

    @property
    def colour(self) -> str:
        return POSITIVE if self.value > 0 else NEGATIVE


def network_nodes(networks: tuple[str, ...]) -> list[Node]:
    names = sorted(set(networks))
    angles = 2 * np.pi * (np.arange(len(names)) + 0.25) / max(len(names), 1)
    places = np.round(_RING * np.c_[np.sin(angles), -np.cos(angles)]).tolist()
    return [
        Node(name, x, y, colour) for name, (x, y), colour in zip(names, places, cycle(_COLOURS))
    ]


def subject_list(table: SubjectTable, evaluation: Evaluation | None) -> dict[str, Any]:
    """List the subjects, the highest score first. Each links to the view of its row in `table`."""
    classes = {1: "positive", 0: "negative", None: ""}
    shown = {"Subject": table.subject.tolist()}
    if table.session is not None:
        shown["Session"] = table.session.tolist()
    if any(table.scanner):
        shown["Scanner"] = table.scanner.tolist()
    shown["Decision"] = np.where(table.unusual, "defer (unusual)", table.decision).tolist()
    if table.prediction is not None:
        shown["Prediction"] = [classes[each] for each in table.prediction.tolist()]
    if evaluation:
        shown["Label"] = [classes[evaluation["labels"].get(each)] for each in shown["Subject"]]
    text_columns = len(shown)
    for title, values, digits in (
        ("Score", table.score, 2),
        ("Percentile", table.percentile, 0),
        ("Probability", table.probability, 2),
        ("P-value", table.p_value, 3),
    ):
        if values is not None:
            shown[title] = [decimal(each, digits) for each in values]
    rows = list(zip(*shown.values(), strict=True))
    order = np.argsort(-table.score, kind="stable").tolist()
    return {
        "header": list(shown),
        "rows": [rows[row] for row in order],
        "links": [f"#subject-{row}" for row in order],
        "text_columns": text_columns,
    }


def subject_views(run: Run, nodes: list[Node]) -> list[dict[str, Any]]:
    """The views are in the order of the predictions."""
    stable = run.table.stable_connections
    parts = _parts(run.contributions, stable, nodes) if nodes else [[]] * len(run.table)
    return [{"facts": _facts(run.table, row), "parts": own} for row, own in enumerate(parts)]


def _parts(
    contributions: dict[str, np.ndarray], stable: np.ndarray | None, nodes: list[Node]
) -> list[list[Part]]:
    """Only `stable` pairs are named. A run that compared no halves names the largest."""
    pairs = [(first, second) for place, first in enumerate(nodes) for second in nodes[place:]]
    columns = [f"{first.name}{PAIR_SEPARATOR}{second.name}" for first, second in pairs]
    titles = [
        f"Within {first.name}" if first is second else column
        for (first, second), column in zip(pairs, columns, strict=True)
    ]
    paths = [_path(*pair) for pair in pairs]
    subjects: list[list[Part]] = []
    shares = np.column_stack([contributions[name] for name in columns])
    for row, (values, remainder) in enumerate(zip(shares, contributions[REMAINDER], strict=True)):
        held = columns if stable is None else stable[row].split(LIST_SEPARATOR)
        order = np.argsort(-np.abs(values))
        if not (top := [pair for pair in order if columns[pair] in held][:TOP_CONNECTIONS]):
            subjects.append([])
            continue
        parts = [(titles[pair], round(values[pair], 2), paths[pair]) for pair in top]
        if others := len(pairs) - len(top):
            parts.append(
                (count(others, "other pair"), round(values.sum() - values[top].sum(), 2), "")
            )
        # The remainder takes the rounding too, so that the figures shown add up.
        left = round(values.sum() + remainder, 2) - sum(value for _, value, _ in parts)
        parts.append(("Tied to no connection", left, ""))
        largest = max(abs(value) for _, value, _ in parts) or 1.0
        subjects.append([Part(n, float(v), abs(v) / largest, path) for n, v, path in parts])
    return subjects


def _path(first: Node, second: Node) -> str:
    """A chord between two networks, or a loop inside the ring for connections within one."""
    start = f"M{first.x:g} {first.y:g}"
    if first is not second:
        bend = f"{(first.x + second.x) / 5:.0f} {(first.y + second.y) / 5:.0f}"
        return f"{start}Q{bend} {second.x:g} {second.y:g}"
    x, y = first.x, first.y
    sides = (f"{0.45 * x + side * y:.0f} {0.45 * y - side * x:.0f}" for side in (0.45, -0.45))
    return f"{start}C{' '.join(sides)} {x:g} {y:g}"


def _facts(table: SubjectTable, row: int) -> list[tuple[str, str]]:
    facts = {"Scanner": table.scanner[row], "Score": decimal(table.score[row])}
    if table.score_low is not None and table.score_high is not None:
        low, high = decimal(table.score_low[row]), decimal(table.score_high[row])
        if table.stable_connections is None:  # A run of release 0.2.
            facts["Score"] += f", and from {low} to {high} across the views of MFE"
        else:
            facts["A second scan"] = f"would score from {low} to {high}, nine times in ten"
    if table.session is not None:
        facts |= {"Session": table.session[row], "Change": _change(table, row)}
    if table.probability is not None:
        facts["Probability"] = percent(table.probability[row])
    if table.p_value is not None:
        p_value = table.p_value[row]
        facts["Against the controls"] = f"a control scores this high with p = {p_value:.3f}"
    facts["Head motion"] = _motion(table, row)
    facts["Why deferred"] = DEFERRAL_REASONS.get(table.reason[row], "")
    if table.known[row]:
        facts["Known to adaptation"] = "The diagnosis was given, so this answer is held out."
    if table.stable_connections is not None and table.stable_connections[row] == NO_PAIR:
        facts["What drove the score"] = (
            "No connection holds in both halves of this scan, so none is named."
        )
    return [(name, text) for name, text in facts.items() if text]


def _change(table: SubjectTable, row: int) -> str:
    if table.change is None or table.session is None or np.isnan(table.change[row]):
        return ""
    verdicts = {"yes": "more than", "no": "no more than"}
    verdict = verdicts.get("" if table.beyond_repeat is None else table.beyond_repeat[row])
    change = f"{table.change[row]:+z.2f} since session {table.session[row - 1]}"
    return f"{change}, which is {verdict} a repeat scan would show" if verdict else change


def _motion(table: SubjectTable, row: int) -> str:
    mean_fd = table.mean_fd[row]
    measured = "not measured" if np.isnan(mean_fd) else f"{mean_fd:.2f} mm mean displacement"
    if table.motion_percentile is None:
        return measured
    basis, percentile = "by its series, " if np.isnan(mean_fd) else "", table.motion_percentile[row]
    return f"{measured}; {basis}more than {percentile:.0f}% of the scanner's subjects"
