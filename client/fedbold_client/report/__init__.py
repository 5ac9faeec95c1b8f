"""The report of a run: one HTML file that needs no network and runs no script."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedbold_client.evaluation_format import Evaluation, read_evaluation
from fedbold_client.predictions import SubjectTable
from fedbold_client.report import charts, evaluation_text, glass_brain
from fedbold_client.report.subject_views import Node, network_nodes, subject_list, subject_views
from fedbold_client.report.verdict import judge, motion_correlation
from fedbold_client.run_folder import REPORT, Details, Run
from fedbold_common import files
from fedbold_common.data.atlases import region_centroids, region_names
from fedbold_common.data.cohort import Atlas
from fedbold_common.models.describe import describe_card
from fedbold_common.pages import count, decimal, percent, render

TOP_REGIONS = 10
FEW_SUBJECTS = 20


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
    return render(
        Path(__file__).with_name("templates") / "run.html",
        summary=summary,
        table=table,
        scanners=[
            (s.name, s.subjects, s.controls, s.labels, percent(s.prevalence), decimal(s.cut))
            for s in summary.scanners
        ],
        few_subjects=FEW_SUBJECTS,
        decisions=Counter(table.decision.tolist()),
        verdict=judge(card, evaluation, table),
        histogram=charts.score_histogram(run),
        card=describe_card(card),
        quality=_quality(table),
        adaptation=charts.adaptation_charts(run),
        regions=_regions(np.array(details.region_importance), card.atlas),
        networks=_networks(details, nodes, card.atlas),
        evaluation=evaluation,
        evidence=evaluation and _evidence(evaluation, table),
        subjects=subject_list(table, evaluation),
        views=subject_views(run, nodes),
    )


def _quality(table: SubjectTable) -> list[tuple[str, str]]:
    def affected(values: np.ndarray) -> str:
        subjects = count(int(np.count_nonzero(values)), "subject")
        return f"{subjects}, with up to {values.max()} each" if values.any() else "none"

    unusual = table.subject[table.unusual]
    return [
        ("Time points a subject", _extent(table.time_points, 0)),
        ("Flat or missing regions", affected(table.lost_regions)),
        ("Censored time points", affected(table.censored_points)),
        ("Head motion", _motion(table)),
        (
            "Unlike the rest of the site",
            f"{', '.join(unusual)} (deferred)" if len(unusual) else "none",
        ),
    ]


def _motion(table: SubjectTable) -> str:
    measured = table.mean_fd[~np.isnan(table.mean_fd)]
    text = "Not given with the scans."
    if len(measured):
        whose = count(len(measured), "subject")
        text = f"Mean framewise displacement of {whose}: {_extent(measured, 2)} mm."
    if len(measured) < len(table) and table.motion_percentile is not None:
        text += f" {'For the others it' if len(measured) else 'It'} is estimated from the series."
    correlation, subjects = motion_correlation(table)
    if subjects >= FEW_SUBJECTS:
        text += f" Its correlation with the score is {decimal(correlation)}."
    return text


def _extent(values: np.ndarray, digits: int) -> str:
    low, middle, high = (decimal(each, digits) for each in np.quantile(values, [0, 0.5, 1]))
    return low if low == high else f"median {middle}, from {low} to {high}"


def _regions(importance: np.ndarray, atlas: Atlas) -> dict[str, Any] | None:
    if not importance.any():
        return None
    top = np.argsort(-importance, kind="stable")[:TOP_REGIONS]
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
        "confusion": evaluation_text.confusion(evaluation),
        "glossary": evaluation_text.glossary(),
        "charts": charts.accuracy_charts(labelled, labels, evaluation["decided"]),
    }
