"""A study's tables and charts, from its summary: for the terminal, and for report.html."""

from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from fedbold_common.pages import write_page
from fedbold_common.pages.charts import DEFERRED, NEGATIVE, PALETTE, POSITIVE, Axis, Chart, Plot
from fedbold_scenarios.studies.methods import citation
from fedbold_scenarios.studies.scoring import grouped

Entry = Mapping[str, Any]
TextTable = tuple[list[str], list[list[str]]]
"""A header and its rows."""


def means_table(summary: Entry) -> TextTable:
    """Tabulate each method's means over tasks, in percent."""
    header = ["Method", "Tasks", "AUC by size", "AUC", "Accuracy", "Balanced"]
    if any(entry["paired"] for entry in summary["methods"]):
        header.append("AUC difference")
    rows = []
    for entry in summary["methods"]:
        means, paired = [entry["weighted_mean"]["auc"], *entry["mean"].values()], entry["paired"]
        row = [_name(entry), str(entry["tasks"]), *(_cell(each, 100, 1) for each in means)]
        if paired:
            row.append(f"{100 * paired['auc_difference']:+.1f} (p {paired['p_value']:.3f})")
        rows.append(row)
    return header, rows


def check_tables(summary: Entry) -> dict[str, TextTable]:
    """Tabulate each check's figures, under the check's name."""
    tables = {}
    for entries in grouped(summary["checks"], itemgetter("check")):
        names = list(dict.fromkeys(name for entry in entries for name in entry["figures"]))
        rows = [
            [_name(entry), entry["case"], *(_cell(entry["figures"].get(name)) for name in names)]
            for entry in entries
        ]
        tables[entries[0]["check"]] = ["Method", "Case", *names], rows
    return tables


def _name(entry: Entry) -> str:
    return ": ".join(filter(None, (entry["group"], entry["method"])))


def _cell(mean: Entry | None, scale: int = 1, digits: int = 3) -> str:
    if not mean or mean["value"] is None:
        return "n/a"
    value, deviation = scale * mean["value"], mean["seed_deviation"]
    if deviation is not None:
        return f"{value:z.{digits}f} +-{scale * deviation:.{digits}f}"
    return f"{value:z.{0 if scale == 1 and value.is_integer() else digits}f}"


def write_report(
    path: Path, summary: Entry, grid: Sequence[Entry], convergence: Sequence[Entry]
) -> None:
    """Write report.html, from the summary and the rows of grid.csv and convergence.csv."""
    papers = {method["published"] for method in summary["study"]["methods"]} - {None}
    compared = any(entry["published"] for entry in summary["tasks"])
    write_page(
        path,
        Path(__file__).with_name("report.html"),
        summary=summary,
        groups=[_group(entries) for entries in grouped(summary["methods"], itemgetter("group"))],
        citations=sorted(set(map(citation, papers))) if compared else [],
        checks=check_tables(summary),
        trade_offs=list(_trade_offs(summary)),
        grids=[_grid_chart(rows) for rows in grouped(grid, itemgetter("method"))],
        curves=[_curves(rows) for rows in grouped(convergence, itemgetter("method"))],
    )


def _group(entries: Sequence[Entry]) -> Entry:
    honest = [entry for entry in entries if not entry["uses_target_labels"]]
    return {
        "name": entries[0]["group"],
        "entries": entries,
        "best": max(honest, key=lambda entry: entry["weighted_mean"]["auc"]["value"] or 0),
        "charts": [
            _mean_chart(entries, "auc", "AUC"),
            _mean_chart(entries, "accuracy", "Accuracy"),
        ],
    }


def _mean_chart(entries: Sequence[Entry], metric: str, title: str) -> Chart:
    """The papers give plain means, so their figures stand beside ours only for a single task."""
    entries, is_single = entries[::-1], all(entry["tasks"] == 1 for entry in entries)
    papers = [entry["published"] if is_single else None for entry in entries]
    published = np.array([(paper or {}).get(metric) for paper in papers], float)
    means = [entry["weighted_mean"][metric] for entry in entries]
    intervals = np.array([mean["interval"] or [None, None] for mean in means], float)
    rows = Axis.named("", [entry["method"] for entry in entries])
    values = Axis.around(f"{title} (%)", 100 * np.r_[0.5, intervals.ravel(), published])
    plot = Plot(values, rows, height=70 + 24 * len(entries))
    plot.guide([50, 50], [rows.low, rows.high])
    for row, entry in enumerate(entries):
        colour = DEFERRED if entry["uses_target_labels"] else NEGATIVE
        plot.line(100 * intervals[row], [row, row], colour)
        plot.points(100 * np.array([means[row]["value"]], float), [row], colour)
    plot.points(100 * published, range(len(entries)), POSITIVE, "up", "The paper's figure")
    dots = "means" if is_single else "means weighted by the target's size,"
    caption = f"Dots are {dots} and lines are 95% intervals; the dashed line is 50%."
    return plot.chart(title, caption)


def _trade_offs(summary: Entry) -> Iterator[Chart]:
    """Set each audited method's AUC beside the attack's, for each group and audited site."""
    methods = {method["name"]: method for method in summary["study"]["methods"]}
    aucs = {_name(each): each["weighted_mean"]["auc"]["value"] for each in summary["methods"]}
    audits = [entry for entry in summary["checks"] if entry["check"] == "audit"]
    for entries in grouped(audits, itemgetter("group", "case")):
        levels = [_epsilon(methods[entry["method"]]) for entry in entries]
        plot = Plot(Axis.named("Epsilon", levels), Axis("AUC", 0.3, 1.02, "percent"))
        lines = {"Diagnosis at another site": [aucs[_name(entry)] for entry in entries]}
        for label, figure in (("Strongest attack", "attack AUC"), ("Worst case", "worst case AUC")):
            lines[label] = [entry["figures"][figure]["value"] for entry in entries]
        for label, colour in zip(lines, (NEGATIVE, POSITIVE, DEFERRED), strict=True):
            plot.line(range(len(levels)), lines[label], colour, label=label)
            plot.points(range(len(levels)), lines[label], colour)
        caption = f"The attack guesses who was among the training subjects of {entries[0]['case']}."
        yield plot.chart("Accuracy and attack success against epsilon", caption)


def _epsilon(method: Entry) -> str:
    if not method["privacy"]:
        return "none"
    return f"{method['epsilon']:g}" if method["epsilon"] else "default"


def _grid_chart(rows: Sequence[Entry]) -> Chart:
    means = {
        (cell[0]["alpha"], cell[0]["beta"]): 100 * float(np.mean([row["accuracy"] for row in cell]))
        for cell in grouped(rows, itemgetter("alpha", "beta"))
    }
    alphas, betas = (sorted(set(values)) for values in zip(*means, strict=True))
    plot = Plot(
        Axis.named("Alpha", [f"{each:g}" for each in alphas]),
        Axis.named("Beta", [f"{each:g}" for each in betas]),
    )
    # The shades span three points at least, so that a spread of one is not magnified.
    low, spread = min(means.values()), max(np.ptp(list(means.values())), 3)
    for (alpha, beta), mean in means.items():
        plot.cell(alphas.index(alpha), betas.index(beta), f"{mean:.1f}", (mean - low) / spread)
    caption = (
        "Mean accuracy (%) over the tasks. Picking a cell by it would use the target's labels."
    )
    return plot.chart(f"{rows[0]['method']}: accuracy by thresholds", caption)


def _curves(rows: Sequence[Entry]) -> Chart:
    first_seed = [row for row in rows if row["seed"] == rows[0]["seed"]]
    tasks = grouped(first_seed, itemgetter("source", "target"))
    plot = Plot(
        Axis("Round", 1, max(row["round"] for row in first_seed), "whole"),
        Axis.around("Accuracy (%)", [100 * row["accuracy"] for row in first_seed]),
    )
    for rounds, colour in zip(tasks, PALETTE, strict=False):
        accuracies, label = [100 * row["accuracy"] for row in rounds], "{source} to {target}"
        plot.line(range(1, len(rounds) + 1), accuracies, colour, label=label.format(**rounds[0]))
    caption = "A line ends when no label changes, or at the last round allowed."
    if len(tasks) > len(PALETTE):
        caption += f" These are the first {len(PALETTE)} tasks; convergence.csv has them all."
    return plot.chart(f"{rows[0]['method']}: accuracy by round", caption)
