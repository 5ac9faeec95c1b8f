"""The list of subjects, and a view of each: the answer, how sure it is, and what drove it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fedbold_client.evaluation_format import Evaluation
from fedbold_client.predictions import NO_PAIR, SubjectTable
from fedbold_client.report.confounds import high_motion
from fedbold_client.report.limits import Limits
from fedbold_client.report.score_parts import Node, score_parts
from fedbold_client.run_folder import Run
from fedbold_common.decisions import DEFERRAL_REASONS
from fedbold_common.models.card import Card
from fedbold_common.pages import decimal, percent

_DECISIONS = {"positive": "positive", "negative": "negative", "defer": "deferred"}
_FILTERS = ("Scanner", "Decision", "Known diagnosis", "Motion")


def condition(card: Card) -> dict[str, Any]:
    """What a positive answer stands for. A card may have only a table's code for it."""
    positive = card.classes.positive if card.classes else ""
    if any(letter.isalpha() for letter in positive):
        return {"name": f"“{positive}”", "is_named": True}
    return {"name": f"class “{positive}”" if positive else "the positive class", "is_named": False}


def subject_list(run: Run, limits: Mapping[str, Limits | None]) -> dict[str, Any]:
    """List the subjects, the highest score first. Each links to the view of its row."""
    table, shown = run.table, _text_columns(run)
    text_columns = len(shown)
    filters = [
        {"title": title, "column": column, "options": sorted(set(values) - {""})}
        for column, (title, values) in enumerate(shown.items())
        if title in _FILTERS and len(set(values)) > 1
    ]
    for row in np.flatnonzero(table.unusual | (table.reason == "too short")):
        shown["Decision"][row] = "deferred", table.reason[row] or "unusual"
    if table.probability is not None:
        shown["Probability"] = [
            *map(_probability, table.probability, map(limits.get, table.scanner))
        ]
    for title, values, digits in (
        ("P-value", table.p_value, 3),
        ("Score", table.score, 2),
        ("Percentile", table.percentile, 0),
    ):
        if values is not None:
            shown[title] = [decimal(each, digits) for each in values]
    rows = list(zip(*shown.values(), strict=True))
    order = np.argsort(-table.score, kind="stable").tolist()
    return {
        "header": list(shown),
        "rows": [rows[row] for row in order],
        "order": order,
        "links": [f"#subject-{row}" for row in order],
        "text_columns": text_columns,
        "filters": filters,
    }


def _text_columns(run: Run) -> dict[str, list[Any]]:
    table, classes = run.table, {1: "positive", 0: "negative", None: ""}
    shown: dict[str, list[Any]] = {"Subject": table.subject.tolist()}
    if table.session is not None:
        shown["Session"] = table.session.tolist()
    if len(set(table.scanner)) > 1:
        shown["Scanner"] = table.scanner.tolist()
    shown["Decision"] = [_DECISIONS[each] for each in table.decision]
    if run.evaluation:
        labels = run.evaluation["labels"]
        shown["Known diagnosis"] = [classes[labels.get(each)] for each in shown["Subject"]]
    if (restless := high_motion(table)).any():
        shown["Motion"] = np.where(restless, "high", "").tolist()
    return shown


def subject_views(
    run: Run, nodes: list[Node], limits: Mapping[str, Limits | None]
) -> list[dict[str, Any]]:
    """The views are in the order of the predictions."""
    table, restless = run.table, high_motion(run.table)
    stable = table.stable_connections
    parts = score_parts(run.contributions, stable, nodes) if nodes else [[]] * len(table)
    prevalences = {each.name: each.prevalence for each in run.summary.scanners}
    return [
        {
            "decision": _DECISIONS[table.decision[row]],
            "is_restless": restless[row],
            "facts": [
                (name, text)
                for name, text in (
                    _certainty(run, row, limits[scanner], prevalences[scanner]) | _scan(table, row)
                ).items()
                if text
            ],
            "parts": parts[row],
        }
        for row, scanner in enumerate(table.scanner)
    ]


def _probability(value: float, limits: Limits | None) -> str:
    """Rounding must show no certainty, and must not carry a subject onto a threshold."""
    text = percent(min(max(value, 0.01), 0.99))
    if (
        limits
        and limits.low < value < limits.high
        and text in map(percent, (limits.low, limits.high))
    ):
        return percent(np.clip(value, limits.low + 0.001, limits.high - 0.001), 1)
    return text


def _certainty(
    run: Run, row: int, limits: Limits | None, prevalence: float | None
) -> dict[str, str]:
    table = run.table
    facts = {"Why deferred": DEFERRAL_REASONS.get(table.reason[row], "")}
    if table.probability is not None:
        facts["Probability"] = f"{_probability(table.probability[row], limits)} of being positive"
        if prevalence:
            facts["Probability"] += f", assuming that {percent(prevalence)} of those scanned are"
    if table.p_value is not None:
        p_value = table.p_value[row]
        facts["Against the controls"] = f"a control scores this high with p = {p_value:.3f}"
        if table.decision[row] == "negative":
            facts["Against the controls"] += ". Many patients also lie in the controls' range."
    if table.known[row]:
        facts["Known to adaptation"] = "The diagnosis was given, so this answer is held out."
    elif limits:
        facts["Thresholds"] = str(limits)
    if run.evaluation:
        facts["At this site"] = _record(run.evaluation, table.decision[row])
    return facts


def _record(evaluation: Evaluation, decision: str) -> str:
    """How the same decision turned out for the subjects whose diagnosis is known."""
    got = {truth: each["decision"].get(decision, 0) for truth, each in evaluation["counts"].items()}
    if decision == "defer" or not (total := sum(got.values())):
        return ""
    return f"{got[decision]} of {total} {decision} decisions agreed with the known diagnosis"


def _scan(table: SubjectTable, row: int) -> dict[str, str]:
    facts = {"Score": decimal(table.score[row])}
    if table.percentile is not None:
        facts["Score"] += f", above {table.percentile[row]:.0f}% of the scanner's subjects"
    if table.score_low is not None and table.score_high is not None:
        low, high = decimal(table.score_low[row]), decimal(table.score_high[row])
        if table.stable_connections is None:  # A run of release 0.2.
            facts["Across views of the scan"] = f"from {low} to {high}"
        else:
            facts["A second scan"] = f"would score from {low} to {high}, nine times in ten"
    if table.session is not None:
        facts["Change"] = _change(table, row)
    facts |= {"Head motion": _motion(table, row), "Scanner": table.scanner[row]}
    if table.stable_connections is not None and table.stable_connections[row] == NO_PAIR:
        facts["What drove the score"] = (
            "No connection holds in both halves of this scan, so none is named."
        )
    return facts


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
