"""Score a run's predictions against the site's labels. The result stays in the run folder."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedbold_client.evaluation_format import (
    EVALUATION_VERSION,
    Evaluation,
    Metrics,
    save_evaluation,
)
from fedbold_client.predictions import SubjectTable, read_predictions
from fedbold_client.report import write_report
from fedbold_client.run_folder import SUMMARY, Run
from fedbold_common.data.cohort import Classes
from fedbold_common.data.labels import Labels, read_columns, read_labels
from fedbold_common.data.messages import about, some
from fedbold_common.data.options import LabelOptions
from fedbold_common.errors import FedboldError
from fedbold_common.evaluation import metrics
from fedbold_common.evaluation.covariates import Covariate, assess_covariate, assess_together
from fedbold_common.evaluation.metrics import MIN_CLASS_SIZE
from fedbold_common.models.class_names import are_reversed


def evaluate_run(folder: Path, options: LabelOptions, covariates: Sequence[str] = ()) -> Evaluation:
    """Score what `adapt`, `predict` or `compare` wrote, and save the figures beside it.

    The report of `adapt` or `predict` is written again with them.
    """
    run = Run.load(folder) if _holds_run(folder) else None
    compared = {} if run else read_predictions(folder)
    table = run.table if run else SubjectTable.from_columns(compared)
    chosen = run.summary.scan_options.get("session") if run else None
    sessions = dict.fromkeys(table.subject.tolist(), str(chosen).split(",") if chosen else ())
    if table.session is not None:
        # A subject is scored at their first visit, which is the last to be entered here.
        visits = zip(table.subject[::-1].tolist(), table.session[::-1].tolist(), strict=True)
        sessions |= {subject: [session] * bool(session) for subject, session in visits}
    labels = read_labels(options, list(sessions), sessions)
    ids = table.labelled(labels.by_subject)[0].subject.tolist()
    cells = read_columns(options.table, covariates, ids, options.id_column, sessions)
    with about(options.table):
        named = [
            Covariate.from_cells(name, [column.get(subject, "") for subject in ids])
            for name, column in cells.items()
        ]
        trained = run.summary.model.card.classes if run else None
        evaluation = _evaluate(table, labels, options.column, trained, named)
    evaluation["methods"] = _methods(compared, labels.by_subject)
    save_evaluation(folder, evaluation)
    if run:
        write_report(folder, replace(run, evaluation=evaluation))
    del evaluation["labels"]
    return evaluation


def with_evaluation(run: Run, labels: Labels, label_column: str) -> Run:
    """Score a run that is in memory."""
    trained = run.summary.model.card.classes
    return replace(run, evaluation=_evaluate(run.table, labels, label_column, trained))


def _holds_run(folder: Path) -> bool:
    """The output of `compare` is no run: it has a summary and a report of its own."""
    path = folder / SUMMARY
    try:
        return path.exists() and json.loads(path.read_bytes()).get("kind") in ("adapt", "predict")
    except (ValueError, AttributeError) as error:
        raise FedboldError(f"{path} is damaged. Make the run again.") from error


def _evaluate(
    everyone: SubjectTable,
    labels: Labels,
    label_column: str,
    trained: Classes | None,
    named: Sequence[Covariate] = (),
) -> Evaluation:
    table, truth = everyone.labelled(labels.by_subject)
    if table.score_is_derived and table.probability is not None:
        table = replace(table, score=table.probability)
    covariates = _with_scanner_and_motion(named, table)
    figures = {
        "format_version": EVALUATION_VERSION,
        "subjects": len(truth),
        "positives": truth.sum(),
        "negatives": len(truth) - truth.sum(),
        "label_column": label_column,
        "classes": labels.classes.model_dump(),
        "held_out": np.count_nonzero(table.known),
        **_metrics(truth, table.score, table.probability, table.prediction),
        "counts": {"positive": _counts(table, truth == 1), "negative": _counts(table, truth == 0)},
        "decided": _decided(truth, table),
        "before_adaptation": _before_adaptation(truth, table),
        "methods": {},
        "covariates": {
            each.name: assess_covariate(each, truth, table.score, table.prediction)
            for each in covariates
        },
        "covariates_together": assess_together(covariates, truth, table.score),
        "warnings": _warnings(truth, labels.classes, trained, covariates),
        "unlabelled": labels.unlabelled,
        "labels_without_prediction": labels.without_scan,
        "labels": labels.by_subject,
    }
    return metrics.json_ready(figures)


def _metrics(
    truth: np.ndarray,
    score: np.ndarray,
    probability: np.ndarray | None,
    prediction: np.ndarray | None,
) -> dict[str, Any]:
    found = metrics.metrics_with_intervals(truth, score, prediction)
    if probability is None:
        return found | {"calibration_error": None, "accuracy_at_half_coverage": None}
    return found | {
        "calibration_error": metrics.expected_calibration_error(truth, probability),
        "accuracy_at_half_coverage": metrics.accuracy_at_coverage(
            truth, probability, 0.5, prediction
        ),
    }


def _counts(table: SubjectTable, rows: np.ndarray) -> dict[str, Counter[str]]:
    answers = {"prediction": table.prediction, "decision": table.decision}
    return {
        name: Counter(map(str, column[rows]))
        for name, column in answers.items()
        if column is not None
    }


def _decided(truth: np.ndarray, table: SubjectTable) -> dict[str, Any]:
    decided = table.decision != "defer"
    counts = {"subjects": decided.sum(), "coverage": decided.mean()}
    if not decided.any():
        return counts | {"accuracy": None, "accuracy_interval": None}
    answers = table.decision[decided] == "positive"
    return counts | metrics.metrics_with_intervals(truth[decided], table.score[decided], answers)


def _before_adaptation(truth: np.ndarray, table: SubjectTable) -> dict[str, Any] | None:
    if (before := table.source_probability) is None:
        return None
    gain, interval = metrics.auc_difference(truth, table.score, before)
    found = _metrics(truth, before, before, before >= 0.5)
    return found | {"auc_gain": gain, "auc_gain_interval": interval}


def _methods(columns: Mapping[str, list[Any]], labels: Mapping[str, int]) -> dict[str, Metrics]:
    """Score each further pair of probability and prediction columns that `compare` wrote."""
    methods = {}
    for name, probabilities in columns.items():
        method = name.removesuffix("_probability")
        if predictions := columns.get(f"{method}_prediction"):
            truth = [labels.get(subject) for subject in columns["subject"]]
            rows = np.array([truth, probabilities, predictions], float)
            known, stated, called = rows[:, ~np.isnan(rows).any(axis=0)]
            if len(known):
                methods[method] = {
                    "subjects": len(known),
                    **_metrics(known, stated, stated, called),
                }
    return metrics.json_ready(methods)


def _with_scanner_and_motion(named: Sequence[Covariate], table: SubjectTable) -> list[Covariate]:
    """These are the usual confounds, so they are checked unasked wherever the run knows them."""
    found = list(named)
    scanners, places = np.unique(table.scanner, return_inverse=True)
    if len(scanners) > 1 and all(each.name != "scanner" for each in named):
        found.append(Covariate("scanner", places.astype(float), tuple(scanners.tolist())))
    motion = Covariate("mean_fd", table.mean_fd)
    repeated = any(
        each.name == motion.name or np.allclose(each.values, motion.values, equal_nan=True)
        for each in found
    )
    return found if repeated or not motion.known.any() else [*found, motion]


def _warnings(
    truth: np.ndarray, classes: Classes, trained: Classes | None, covariates: list[Covariate]
) -> list[str]:
    warnings = []
    smaller = int(np.bincount(truth, minlength=2).min())
    if smaller == 0:
        warnings.append(
            f"Every labelled subject is {'positive' if truth[0] else 'negative'}, so AUC and "
            "balanced accuracy are undefined. They need subjects of both classes."
        )
    elif smaller < MIN_CLASS_SIZE:
        warnings.append(
            f"The smaller class has only {smaller} of the labelled subjects. Below "
            f"{MIN_CLASS_SIZE}, the figures are less certain than their intervals suggest."
        )
    if trained and are_reversed(classes, trained):
        warnings.append(
            f"The model was trained with {trained.positive} as positive, but here "
            f"{classes.positive} is positive and {classes.negative} negative. Unless this site "
            "codes diagnoses differently, every figure is reversed: check --positive."
        )
    warnings += [
        f"{each.name} holds text or codes ({some(each.unreadable)}), counted as missing."
        for each in covariates
        if each.unreadable
    ]
    return warnings
