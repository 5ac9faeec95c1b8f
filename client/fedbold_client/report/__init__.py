"""The report of a run: one HTML file that makes no request, and reads without its script."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedbold_client.evaluation_format import Evaluation, read_evaluation
from fedbold_client.predictions import SubjectTable
from fedbold_client.report import charts, evaluation_text, glass_brain
from fedbold_client.report.confounds import FEW_SUBJECTS
from fedbold_client.report.limits import decision_limits
from fedbold_client.report.score_parts import Node, network_nodes
from fedbold_client.report.subject_views import condition, subject_list, subject_views
from fedbold_client.report.verdict import judge
from fedbold_client.run_folder import REPORT, Details, Run
from fedbold_common import files
from fedbold_common.data.atlases import region_centroids, region_names
from fedbold_common.data.cohort import Atlas
from fedbold_common.models.describe import describe_card
from fedbold_common.pages import count, decimal, percent, render

TOP_REGIONS = 10
MIN_REGION_WEIGHT = 1.5
"""A region is named only if it weighs this many times the average, and is an outlier."""


def write_run_report(folder: Path) -> Path:
    """Write `report.html` from the folder's files, with its evaluation if it has one."""
    write_report(folder, replace(Run.load(folder), evaluation=read_evaluation(folder)))
    return folder / REPORT


def write_report(folder: Path, run: Run) -> None:
    """Write a run's report into its folder."""
    files.write_bytes(folder / REPORT, render_report(run).encode(errors="replace"))


def render_report(run: Run) -> str:
    """A run's report, as one HTML page."""
    summary, details, table, evaluation = run.summary, run.details, run.table, run.evaluation
    card, nodes = summary.model.card, network_nodes(details.networks)
    limits, (verdict, explanation) = decision_limits(run), judge(run)
    return render(
        Path(__file__).with_name("templates") / "run.html",
        summary=summary,
        table=table,
        condition=condition(card),
        scanners=[
            (
                each.name,
                str(limits[each.name] or "nobody"),
                *(each.subjects, each.controls, each.labels, percent(each.prevalence)),
            )
            for each in summary.scanners
        ],
        few_subjects=FEW_SUBJECTS,
        decisions=Counter(table.decision.tolist()),
        verdict=verdict,
        explanation=explanation,
        histograms=charts.histograms(run, limits),
        card=[row for row in describe_card(card) if row[0] != "Confidence" or summary.ranks_only],
        quality=_quality(table),
        adaptation=charts.adaptation_charts(run),
        regions=_regions(np.array(details.region_importance), card.atlas),
        networks=_networks(details, nodes, card.atlas),
        evaluation=evaluation,
        evidence=evaluation and _evidence(evaluation, table),
        subjects=subject_list(run, limits),
        views=subject_views(run, nodes, limits),
    )


def _quality(table: SubjectTable) -> list[tuple[str, str]]:
    def affected(values: np.ndarray) -> str:
        subjects = count(int(np.count_nonzero(values)), "subject")
        return f"{subjects}, with up to {values.max()} each" if values.any() else "none"

    def deferred(scans: np.ndarray) -> str:
        return f"{count(int(scans.sum()), 'scan')}, deferred" if scans.any() else "none"

    return [
        ("Time points a subject", _extent(table.time_points, 0)),
        ("Flat or missing regions", affected(table.lost_regions)),
        ("Censored time points", affected(table.censored_points)),
        ("Head motion", _motion(table)),
        ("Unlike the rest of the site", deferred(table.unusual)),
        ("Too short", deferred(table.reason == "too short")),
    ]


def _motion(table: SubjectTable) -> str:
    measured = table.mean_fd[~np.isnan(table.mean_fd)]
    text = "Not given with the scans."
    if len(measured):
        whose = count(len(measured), "subject")
        text = f"Mean framewise displacement of {whose}: {_extent(measured, 2)} mm."
    if len(measured) < len(table) and table.motion_percentile is not None:
        text += f" {'For the others it' if len(measured) else 'It'} is estimated from the series."
    return text


def _extent(values: np.ndarray, digits: int) -> str:
    low, middle, high = (decimal(each, digits) for each in np.quantile(values, [0, 0.5, 1]))
    return low if low == high else f"median {middle}, from {low} to {high}"


def _regions(importance: np.ndarray, atlas: Atlas) -> dict[str, Any] | None:
    """The regions that stand out. A ranking of near ties would be noise."""
    if not importance.any():
        return None
    lower, upper = np.quantile(importance, [0.25, 0.75])
    fence = max(upper + 1.5 * (upper - lower), MIN_REGION_WEIGHT * importance.mean())
    top = np.argsort(-importance, kind="stable")[: min(TOP_REGIONS, (importance > fence).sum())]
    if not len(top):
        return None
    names, centroids = region_names(atlas), region_centroids(atlas)
    return {
        "ranking": [(names[region], importance[region] / importance.mean()) for region in top],
        "views": [] if centroids is None else glass_brain.numbered_regions(centroids[top]),
    }


def _networks(details: Details, nodes: list[Node], atlas: Atlas) -> dict[str, Any]:
    centroids, colours = region_centroids(atlas), {node.name: node.colour for node in nodes}
    views = []
    if nodes and centroids is not None:
        views = glass_brain.coloured_regions(centroids, [colours[n] for n in details.networks])
    return {"nodes": nodes, "views": views, "exact": details.exact_contributions}


def _evidence(evaluation: Evaluation, table: SubjectTable) -> dict[str, Any]:
    labelled, labels = table.labelled(evaluation["labels"])
    return {
        "tables": evaluation_text.tables(evaluation),
        "notes": evaluation_text.notes(evaluation),
        "unmatched": evaluation_text.unmatched(evaluation),
        "confusion": evaluation_text.confusion(evaluation),
        "glossary": evaluation_text.glossary(),
        "charts": charts.accuracy_charts(labelled, labels, evaluation["decided"]),
    }
