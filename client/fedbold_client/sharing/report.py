"""The report.html of `compare`."""

from pathlib import Path
from typing import Any

import numpy as np

from fedbold_client.report.charts import roc_chart
from fedbold_client.sharing.scores import REGIONS, SOURCE_FREE, Columns, column, scored_rows
from fedbold_common.models.card import Card
from fedbold_common.models.describe import privacy_statement
from fedbold_common.pages import decimal, write_page
from fedbold_common.pages.charts import DEFERRED, NEGATIVE, POSITIVE, Axis, Chart, Plot
from fedbold_common.sharing.methods import THREE_WAY

_COLOURS = dict(zip(REGIONS, (POSITIVE, DEFERRED, NEGATIVE), strict=True))


def write_report(
    path: Path, summary: dict[str, Any], columns: Columns, truth: dict[str, int]
) -> None:
    model = summary["model"]
    names = [THREE_WAY, *([SOURCE_FREE] if model else [])]
    others = [name for name in summary["settings"] if name != THREE_WAY]
    write_page(
        path,
        Path(__file__).with_name("report.html"),
        summary=summary,
        privacy=model and privacy_statement(Card.model_validate(model["card"])),
        charts=[_roc(columns, truth, [*names, *others]), _side_by_side(columns) if model else None],
        subject_header=["Subject", "Region", *names, *others],
        subject_rows=[
            [subject, columns["region"][row], *(_cell(columns, n, row) for n in (*names, *others))]
            for row, subject in enumerate(columns["subject"])
        ],
    )


def _cell(columns: Columns, method: str, row: int) -> tuple[str, str]:
    prediction = columns[column(method, "prediction")][row]
    answer = {1: "positive", 0: "negative", None: ""}[prediction]
    return answer, decimal(columns[column(method, "probability")][row])


def _side_by_side(columns: Columns) -> Chart:
    theirs = np.array(columns[column(SOURCE_FREE, "probability")], float)
    ours, regions = np.array(columns["probability"]), np.array(columns["region"])

    plot = Plot(Axis("Source-free probability", 0, 1), Axis(f"{THREE_WAY} probability", 0, 1))
    plot.guide([0, 1], [0, 1])
    for region, colour in _COLOURS.items():
        plot.points(theirs[regions == region], ours[regions == region], colour, label=region)
    caption = "One dot a subject, coloured by three-way region. On the dashed line the two agree."
    return plot.chart("The two answers, subject by subject", caption)


def _roc(columns: Columns, truth: dict[str, int], names: list[str]) -> Chart | None:
    rows = scored_rows(columns, truth)
    labels = [truth[columns["subject"][row]] for row in rows]
    if len(set(labels)) < 2:
        return None
    scores = {name: [columns[column(name, "probability")][row] for row in rows] for name in names}
    return roc_chart(labels, scores)
