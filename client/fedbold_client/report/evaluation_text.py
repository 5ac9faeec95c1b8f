"""An evaluation as tables and sentences, for the terminal and the report alike."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fedbold_client.evaluation_format import EVALUATION, Adjusted, Evaluation, Metrics
from fedbold_common.data.messages import some
from fedbold_common.evaluation.metrics import METRIC_NAMES
from fedbold_common.pages import UNDEFINED, count, decimal, percent, span

Cell = str | tuple[str, str]
"""A text, or a value and its interval."""

_NAMES = METRIC_NAMES | {
    "calibration_error": "Calibration error",
    "accuracy_at_half_coverage": "Accuracy at 50% coverage",
}
_MEANINGS = {
    "auc": "How often a positive subject outscores a negative one; 0.50 is chance",
    "accuracy": "Predictions that are right",
    "balanced_accuracy": "The mean of sensitivity and specificity; 50% is chance",
    "f1": "The harmonic mean of sensitivity and PPV",
    "sensitivity": "Positive subjects predicted positive",
    "specificity": "Negative subjects predicted negative",
    "ppv": "Positive predictions that are right",
    "npv": "Negative predictions that are right",
    "calibration_error": "The mean gap between a probability and how often it comes true",
    "accuracy_at_half_coverage": "Accuracy among the half whose probability is furthest from 0.5",
}


@dataclass(frozen=True)
class Table:
    title: str
    explanation: str
    header: list[str]
    rows: list[list[Cell]]
    text_columns: int = 1

    def plain_rows(self) -> list[list[str]]:
        return [[c if isinstance(c, str) else " ".join(c) for c in row] for row in self.rows]


def tables(evaluation: Evaluation) -> list[Table]:
    built = [_metrics(evaluation), _methods(evaluation), *_covariates(evaluation)]
    return [table for table in built if table.rows]


def glossary() -> list[tuple[str, str]]:
    return [(_NAMES[name], meaning) for name, meaning in _MEANINGS.items()]


def confusion(evaluation: Evaluation) -> list[list[str | int]]:
    """Each decision, with how many truly positive and truly negative subjects got it."""
    titles = {"positive": "Positive", "defer": "Deferred", "negative": "Negative"}
    return [
        [title, *(counts["decision"].get(decision, 0) for counts in evaluation["counts"].values())]
        for decision, title in titles.items()
    ]


def notes(evaluation: Evaluation) -> list[str]:
    lines = []
    before, decided = evaluation["before_adaptation"], evaluation["decided"]
    if before and before["auc_gain"] is not None:
        lines.append(
            f"Adaptation changed the AUC by {before['auc_gain']:+z.2f} "
            f"({span(before['auc_gain_interval'])}). The score before it has no confound removed."
        )
    if decided["subjects"]:
        lines.append(
            f"Accuracy among the {count(decided['subjects'], 'decided subject')} is "
            f"{percent(decided['accuracy'])} ({span(decided['accuracy_interval'], '%')}), "
            f"against {percent(evaluation['accuracy'])} if nobody is deferred."
        )
    elif evaluation["accuracy"] is None:
        lines.append("The run only ranks its subjects, so the AUC is its only metric.")
    else:
        lines.append("Every labelled subject was deferred.")
    if known := evaluation["held_out"]:
        lines.append(
            f"Adaptation knew the diagnosis of {known} of these subjects. Their answers are held "
            "out: each comes from the other subjects' diagnoses."
        )
    return lines


def unmatched(evaluation: Evaluation) -> list[str]:
    """Name the subjects who have a scan or a label, but not both."""
    return [
        f"{what}: {some(ids)}." + ("" if len(ids) <= 8 else f" {EVALUATION} lists them all.")
        for ids, what in (
            (evaluation["unlabelled"], "Left out for want of a label"),
            (evaluation["labels_without_prediction"], "In the table but not in this run"),
        )
        if ids
    ]


def _cell(figures: Mapping[str, Any], name: str) -> Cell:
    if figures.get(name) is None:
        return UNDEFINED
    interval = figures.get(f"{name}_interval")
    if name.endswith(("auc", "f1", "error", "correlation")):
        value, extent = decimal(figures[name]), span(interval)
    else:
        value, extent = percent(figures[name]), span(interval, "%")
    return (value, f"({extent})") if interval else value


def _metrics(evaluation: Evaluation) -> Table:
    columns: dict[str, Metrics] = {"This run": evaluation}
    if before := evaluation["before_adaptation"]:
        columns = {"After adaptation": evaluation, "Before adaptation": before}
    classes = evaluation["classes"]
    return Table(
        f"Metrics on {count(evaluation['subjects'], 'labelled subject')}, with 95% intervals",
        f"The column {evaluation['label_column']} has {evaluation['positives']} positive "
        f"({classes['positive']}) and {evaluation['negatives']} negative ({classes['negative']}). "
        + (
            ""
            if evaluation["accuracy"] is None
            else "These figures cover everyone: a deferred subject counts with the yes or no that "
            "the model gives if it must, which is the column prediction in predictions.csv."
        ),
        ["Metric", *columns],
        [
            [title, *(_cell(each, name) for each in columns.values())]
            for name, title in _NAMES.items()
            if name == "auc" or evaluation.get(name) is not None
        ],
    )


def _methods(evaluation: Evaluation) -> Table:
    shown = ("auc", "accuracy", "balanced_accuracy")
    return Table(
        "Methods",
        "Each method on the labelled subjects that it answered.",
        ["Method", "Subjects", *(METRIC_NAMES[name] for name in shown)],
        [
            [method, str(figures["subjects"]), *(_cell(figures, name) for name in shown)]
            for method, figures in evaluation["methods"].items()
        ],
    )


def _covariates(evaluation: Evaluation) -> list[Table]:
    covariates = evaluation["covariates"]
    rows: list[tuple[str, Adjusted]] = list(covariates.items())
    if together := evaluation["covariates_together"]:
        rows.append(("All together", together))
    shown: tuple[str, ...] = ("auc", "correlation", "model_auc", "adjusted_auc")
    confounds = Table(
        "Could something else explain it?",
        "A covariate whose own AUC is far from 0.50, on either side, tells the classes apart with "
        "no model. If the model's AUC falls towards 0.50 once the covariate is regressed out of "
        "its score, the model may be measuring that covariate.",
        ["Covariate", "Subjects", "Own AUC", "Correlation", "Model's AUC", "Regressed out"],
        [
            [name, str(each["subjects"]), *(_cell(each, key) for key in shown)]
            for name, each in rows
        ],
    )
    calls = () if evaluation["accuracy"] is None else ("accuracy", "sensitivity", "specificity")
    shown = ("auc", *calls)
    subgroups = Table(
        "Subgroups",
        "A model can work for one group and fail for another. Small groups have wide intervals.",
        ["Covariate", "Group", "Positives", *(METRIC_NAMES[name] for name in shown)],
        [
            [
                "" if place else name,
                group["group"],
                f"{group['positives']} of {group['subjects']}",
                *(_cell(group, key) for key in shown),
            ]
            for name, each in covariates.items()
            for place, group in enumerate(each["subgroups"])
        ],
        text_columns=2,
    )
    return [confounds, subgroups]
