"""Metrics of a binary classifier, as fractions.

Labels and predictions are 1 for the positive class and 0 for the other. A metric that the data
leaves undefined, such as the AUC of one class, is NaN; `json_ready` turns that into null.

The curves use NumPy alone, as loading SciPy and scikit-learn would double the time of `evaluate`.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

METRIC_NAMES = {
    "auc": "AUC",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "f1": "F1",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "npv": "NPV",
}
RESAMPLES = 2000
CALIBRATION_BINS = 10
MIN_CLASS_SIZE = 10
"""Below it, a bootstrap interval is too narrow to lean on."""

Interval = tuple[float, float]


def auc(labels: ArrayLike, scores: ArrayLike) -> float:
    """The chance that a positive subject outscores a negative one. A tie counts half."""
    positive, values = np.asarray(labels, bool), np.asarray(scores, float)
    if np.isnan(values).any():
        return math.nan
    # A search is several times quicker for sorted cases.
    cases, controls = np.sort(values[positive]), np.sort(values[~positive])
    wins = controls.searchsorted(cases, "left").sum() + controls.searchsorted(cases, "right").sum()
    return _ratio(wins / 2, len(cases) * len(controls))


def classification_metrics(
    labels: ArrayLike, probabilities: ArrayLike, predictions: ArrayLike
) -> dict[str, float]:
    """Every metric in `METRIC_NAMES`, as a fraction, or NaN where it is undefined.

    Parameters
    ----------
    labels, predictions : array of shape (subjects,)
        1 for the positive class and 0 for the other.
    probabilities : array of shape (subjects,)
        Or any scores that are higher for the positive class.

    Examples
    --------
    >>> classification_metrics([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.9], [0, 1, 0, 1])["auc"]
    0.75
    """
    cells = 2 * np.asarray(labels, bool) + np.asarray(predictions, bool)
    true_no, false_yes, false_no, true_yes = np.bincount(cells, minlength=4).tolist()
    sensitivity = _ratio(true_yes, true_yes + false_no)
    specificity = _ratio(true_no, true_no + false_yes)
    return {
        "auc": auc(labels, probabilities),
        "accuracy": _ratio(true_yes + true_no, len(cells)),
        "balanced_accuracy": (sensitivity + specificity) / 2,
        "f1": _ratio(2 * true_yes, 2 * true_yes + false_yes + false_no),
        "sensitivity": sensitivity,
        "specificity": specificity,
        "ppv": _ratio(true_yes, true_yes + false_yes),
        "npv": _ratio(true_no, true_no + false_no),
    }


def bootstrap(
    statistics: Callable[..., Mapping[str, float]], *columns: ArrayLike, seed: int = 0
) -> dict[str, Interval]:
    """95% percentile intervals of `statistics(*columns)`, resampling subjects."""
    arrays = [np.asarray(column) for column in columns]
    random, count = np.random.default_rng(seed), len(arrays[0])
    draws = []
    for _ in range(RESAMPLES):
        rows = random.integers(count, size=count)
        draws.append(statistics(*(array[rows] for array in arrays)))
    return {name: _central([draw[name] for draw in draws]) for name in draws[0]}


def bootstrap_intervals(
    labels: ArrayLike, probabilities: ArrayLike, predictions: ArrayLike, seed: int = 0
) -> dict[str, Interval]:
    """A 95% interval for each of `classification_metrics`.

    Resampling a perfect or a null score gives no width, which would claim certainty. Those get the
    exact binomial interval for the number of subjects behind them.
    """
    intervals = bootstrap(classification_metrics, labels, probabilities, predictions, seed=seed)
    truth, answers = np.asarray(labels, bool), np.asarray(predictions, bool)
    smaller_class = min(truth.sum(), (~truth).sum())
    subjects = {
        "auc": smaller_class,
        "accuracy": len(truth),
        "balanced_accuracy": smaller_class,
        "f1": (truth | answers).sum(),
        "sensitivity": truth.sum(),
        "specificity": (~truth).sum(),
        "ppv": answers.sum(),
        "npv": (~answers).sum(),
    }
    for name, (low, high) in intervals.items():
        if low == 1 or high == 0:
            bound = 0.025 ** (1 / int(subjects[name]))
            intervals[name] = (bound, 1.0) if low == 1 else (0.0, 1 - bound)
    return intervals


def metrics_with_intervals(
    labels: ArrayLike, probabilities: ArrayLike, predictions: ArrayLike | None, seed: int = 0
) -> dict[str, Any]:
    """`auc`, `auc_interval`, `accuracy`, `accuracy_interval` and so on, ready for JSON.

    With no `predictions`, all but the AUC are None.
    """
    if predictions is None:
        found = metrics_with_intervals(labels, probabilities, labels, seed)
        return {name: value if name.startswith("auc") else None for name, value in found.items()}
    intervals = bootstrap_intervals(labels, probabilities, predictions, seed)
    result: dict[str, Any] = {}
    for name, value in classification_metrics(labels, probabilities, predictions).items():
        result[name] = json_ready(value)
        result[f"{name}_interval"] = None if math.isnan(value) else json_ready(intervals[name])
    return result


def roc_curve(labels: ArrayLike, scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """False and true positive rates, from the highest threshold down. Needs both classes."""
    positive = np.asarray(labels, bool)
    _, ranks = np.unique(-np.asarray(scores, float), return_inverse=True)
    false, true = (np.bincount(ranks + 1, each).cumsum() for each in (~positive, positive))
    return false / false[-1], true / true[-1]


def calibration_curve(
    labels: ArrayLike, probabilities: ArrayLike, bins: int = CALIBRATION_BINS
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Mean probability, share of positives and size of each occupied bin of equal width."""
    columns = np.array([probabilities, labels, np.ones_like(labels)], float)
    sums = (np.histogram(columns[0], bins, (0, 1), weights=each)[0] for each in columns)
    stated, observed, sizes = sums
    used = sizes > 0
    return stated[used] / sizes[used], observed[used] / sizes[used], sizes[used]


def expected_calibration_error(
    labels: ArrayLike, probabilities: ArrayLike, bins: int = CALIBRATION_BINS
) -> float:
    """The mean gap between the positive class's probability and its frequency, over bins."""
    stated, observed, sizes = calibration_curve(labels, probabilities, bins)
    return float(np.average(np.abs(stated - observed), weights=sizes))


def coverage_curve(
    labels: ArrayLike, probabilities: ArrayLike, predictions: ArrayLike | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Coverage and accuracy as subjects are decided, the most confident first.

    Confidence is a probability's distance from one half. Equally confident subjects share their
    mean accuracy, so the order of rows changes nothing.
    """
    values = np.asarray(probabilities, float)
    answers = values >= 0.5 if predictions is None else np.asarray(predictions, bool)
    _, ranks, sizes = np.unique(-np.abs(values - 0.5), return_inverse=True, return_counts=True)
    right = np.repeat(np.bincount(ranks, answers == np.asarray(labels, bool)) / sizes, sizes)
    decided = np.arange(1, len(values) + 1)
    return decided / len(values), right.cumsum() / decided


def accuracy_at_coverage(
    labels: ArrayLike,
    probabilities: ArrayLike,
    coverage: float = 0.5,
    predictions: ArrayLike | None = None,
) -> float:
    """Accuracy among the most confident `coverage` of the subjects."""
    covered, accuracy = coverage_curve(labels, probabilities, predictions)
    return float(accuracy[covered.searchsorted(coverage)])


def paired_test(labels: ArrayLike, first: ArrayLike, second: ArrayLike) -> dict[str, float]:
    """McNemar's exact two-sided test of two methods' predictions for the same subjects."""
    from scipy.stats import binomtest

    truth = np.asarray(labels, bool)
    first_right, second_right = np.asarray(first, bool) == truth, np.asarray(second, bool) == truth
    wins, losses = (
        int((first_right & ~second_right).sum()),
        int((~first_right & second_right).sum()),
    )
    return {
        "only_first_right": wins,
        "only_second_right": losses,
        "accuracy_difference": _ratio(wins - losses, len(truth)),
        "p_value": float(binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0,
    }


def auc_difference(
    labels: ArrayLike, first: ArrayLike, second: ArrayLike, seed: int = 0
) -> tuple[float, Interval]:
    """The first scores' AUC less the second's, and its paired 95% bootstrap interval."""

    def difference(truth: ArrayLike, one: ArrayLike, other: ArrayLike) -> dict[str, float]:
        return {"auc": auc(truth, one) - auc(truth, other)}

    interval = bootstrap(difference, labels, first, second, seed=seed)["auc"]
    return difference(labels, first, second)["auc"], interval


def json_ready(value: Any) -> Any:
    """`value` in plain Python types, with None for every NaN in it."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: json_ready(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_ready(item) for item in value]
    return None if isinstance(value, float) and math.isnan(value) else value


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else math.nan


def _central(draws: list[float]) -> Interval:
    if np.isnan(draws).all():
        return math.nan, math.nan
    low, high = np.nanquantile(draws, [0.025, 0.975])
    return float(low), float(high)
