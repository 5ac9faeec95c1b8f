"""The charts of a run's report."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
from numpy.typing import ArrayLike

from fedbold_client.evaluation_format import Decided
from fedbold_client.predictions import SubjectTable
from fedbold_client.report.limits import Limits
from fedbold_client.run_folder import Run
from fedbold_common.evaluation import metrics
from fedbold_common.pages.charts import (
    DEFERRED,
    INK,
    NEGATIVE,
    PALETTE,
    POSITIVE,
    Axis,
    Chart,
    Plot,
    Shape,
)

# A shape beside each colour, for print in grey.
_DECISIONS: dict[str, tuple[str, str, Shape]] = {
    "negative": ("Negative", NEGATIVE, "down"),
    "defer": ("Deferred", DEFERRED, "dot"),
    "positive": ("Positive", POSITIVE, "up"),
}


def histograms(run: Run, limits: Mapping[str, Limits | None]) -> list[Chart]:
    """Scanners that decide at the same limits share a chart."""
    sharing = defaultdict(list)
    for name, each in limits.items():
        if (run.table.scanner == name).any():
            sharing[each].append(name)
    return [
        _histogram(run.table, names, each, ", ".join(names) if len(sharing) > 1 else "")
        for each, names in sharing.items()
    ]


def _histogram(
    table: SubjectTable, scanners: list[str], limits: Limits | None, whose: str
) -> Chart:
    own, measure = np.isin(table.scanner, scanners), limits.measure if limits else "score"
    values, cuts = getattr(table, measure)[own], [limits.low, limits.high] if limits else []
    edges = _bin_edges(values, cuts or [0, 0], 0.2 if measure == "probability" else 2)
    top = 1.05 * np.histogram(values, edges)[0].max()
    across = Axis("Score", edges[0], edges[-1])
    if measure == "probability":
        edges = edges.clip(0, 1)
        across = Axis("Probability of the positive class", edges[0], edges[-1], "percent")
    plot, low = Plot(across, Axis("Subjects", 0, top, "whole"), height=250), 0 * edges[1:]
    for decision, (label, colour, _) in _DECISIONS.items():
        high = low + np.histogram(values[table.decision[own] == decision], edges)[0]
        plot.bars(edges, low, high, colour, label if limits else "")
        low = high
    for cut in set(cuts):
        plot.guide([cut, cut], [0, top], INK)
    caption = "A higher score is more like the patients that the model was trained on."
    if limits:
        caption = f"Dashed lines are the thresholds that decide: {limits}."
        if np.isin(table.reason[own], ("unusual", "too short")).any():
            caption += " An unusual or short scan is deferred wherever it lies."
        if (table.known[own] == "label").any():
            caption += " A labelled subject's thresholds leave out their label, and can differ."
    return plot.chart(("Decisions" if limits else "Scores") + (whose and f" at {whose}"), caption)


def _bin_edges(values: np.ndarray, cuts: Sequence[float], min_range: float) -> np.ndarray:
    """About twenty equal bins, whose edges fall on the cuts unless those nearly meet."""
    (low, high), everything = cuts, np.r_[values, cuts]
    width = max(np.ptp(everything), min_range) / 20
    if between := round((high - low) / width):
        width = (high - low) / between
    first, last = np.floor((np.array([everything.min(), everything.max()]) - high) / width)
    return high + width * np.arange(first - 1, last + 3)


def adaptation_charts(run: Run) -> list[Chart | None]:
    """A run of `predict` has none."""
    if not run.details.embedding or run.table.source_probability is None:
        return []
    # Only an encoder with layers can collapse as it is tuned, which its curves would show.
    curves = run.details.curves if "probability spread" in run.details.curves else {}
    return [
        _against_motion(run.table),
        _before_and_after(run.table.source_probability, run.table),
        _embedding(np.array(run.details.embedding), run.table),
        *(_curve(name, values) for name, values in curves.items() if values),
    ]


def _against_motion(table: SubjectTable) -> Chart | None:
    if np.isfinite(motion := table.mean_fd).all():
        across = Axis.around("Mean framewise displacement (mm)", motion)
    elif table.motion_percentile is not None:
        motion = table.motion_percentile
        across = Axis("Head motion, as a percentile of the scanner's subjects", 0, 100)
    else:
        return None
    plot = Plot(across, Axis.around("Score", table.score))
    _scatter(plot, motion, table.score, table)
    caption = "One mark a subject. A cloud that rises or falls means that the score follows motion."
    return plot.chart("Scores against head motion", caption)


def _before_and_after(before: np.ndarray, table: SubjectTable) -> Chart:
    after = table.score
    plot = Plot(Axis.around("Probability before adaptation", before), Axis.around("Score", after))
    _scatter(plot, before, after, table)
    caption = (
        "One mark a subject. Marks along one rising line mean that adaptation kept the subjects' "
        "order, and a cloud that it changed the order."
    )
    return plot.chart("Scores before and after", caption)


def _embedding(points: np.ndarray, table: SubjectTable) -> Chart:
    x, y = points.T
    plot = Plot(Axis.around("First component", x, False), Axis.around("Second component", y, False))
    if len(scanners := np.unique(table.scanner)) > 1:
        for name, colour in zip(scanners, cycle(PALETTE)):
            own = table.scanner == name
            plot.points(x[own], y[own], colour, label=name[:30])
    else:
        _scatter(plot, x, y, table)
    caption = (
        "The first two principal components of the adapted features. Subjects who lie close are "
        "alike; a separate cluster may mark another scanner or protocol."
    )
    return plot.chart("Map of the subjects", caption)


def _curve(name: str, values: Sequence[float]) -> Chart:
    epochs = np.arange(1, len(values) + 1)
    plot = Plot(Axis("Epoch", 0, len(values), "whole"), Axis.around("", values))
    plot.line(epochs, values)
    if len(values) < 20:
        plot.points(epochs, values, NEGATIVE)
    caption = "It shows how the fit went. It uses no labels, so it says nothing of accuracy."
    return plot.chart(name.replace("_", " ").capitalize(), caption)


def _scatter(plot: Plot, x: np.ndarray, y: np.ndarray, table: SubjectTable) -> None:
    for decision, (label, colour, shape) in _DECISIONS.items():
        chosen = table.decision == decision
        plot.points(x[chosen], y[chosen], colour, shape, "" if table.prediction is None else label)


def accuracy_charts(table: SubjectTable, labels: np.ndarray, decided: Decided) -> list[Chart]:
    """`table` holds the labelled subjects alone."""
    scores = {"This run": table.score}
    if table.source_probability is not None:
        scores["Before adaptation"] = table.source_probability
    charts = [roc_chart(labels, scores)] if 0 < labels.sum() < len(labels) else []
    if table.probability is not None:
        curve = metrics.coverage_curve(labels, table.probability, table.prediction)
        charts += [_calibration(labels, table.probability), _coverage(*curve, decided)]
    return charts


def roc_chart(labels: ArrayLike, scores: Mapping[str, ArrayLike]) -> Chart:
    """One ROC curve a name. Needs both classes."""
    plot = Plot(Axis("False-positive rate", 0, 1), Axis("Sensitivity", 0, 1))
    plot.guide([0, 1], [0, 1])
    for place, ((name, values), colour) in enumerate(zip(scores.items(), cycle(PALETTE))):
        # The first is the wider, so that it shows where another runs over it.
        label, width = f"{name} ({metrics.auc(labels, values):.2f})", 1.4 if place else 3
        plot.line(*metrics.roc_curve(labels, values), colour, width, label)
    caption = "Higher and further left is better; the dashed line is chance. AUC is in brackets."
    return plot.chart("ROC curve", caption)


def _calibration(labels: np.ndarray, probability: np.ndarray) -> Chart:
    stated, observed, sizes = metrics.calibration_curve(labels, probability)
    plot = Plot(
        Axis("Probability of the positive class", 0, 1), Axis("Share that is positive", 0, 1)
    )
    plot.guide([0, 1], [0, 1])
    plot.line(stated, observed, width=1)
    plot.discs(stated, observed, np.sqrt(4 + 50 * sizes / sizes.max()), NEGATIVE)
    caption = (
        "Subjects grouped by probability; a larger dot holds more of them. On the dashed line, "
        "a probability means what it says."
    )
    return plot.chart("Calibration", caption)


def _coverage(coverage: np.ndarray, accuracy: np.ndarray, decided: Decided) -> Chart:
    # Accuracy over the first few subjects is noise.
    coverage, accuracy = (values[len(values) // 10 :] for values in (coverage, accuracy))
    plot = Plot(
        Axis("Subjects decided, the surest first", 0, 1, "percent"),
        Axis("Accuracy", min(0.4, accuracy.min(), decided["accuracy"] or 0.4), 1, "percent"),
    )
    plot.guide([0, 1], [accuracy[-1]] * 2)
    plot.line(coverage, accuracy)
    if decided["accuracy"] is not None:
        plot.points(
            decided["coverage"], decided["accuracy"], POSITIVE, "up", "This run's decisions"
        )
    caption = "Deferring pays where the curve lies above the dashed line, the accuracy over all."
    return plot.chart("Accuracy against coverage", caption)
