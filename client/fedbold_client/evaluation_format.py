"""The figures of `evaluation.json`, which docs/evaluation.md explains. None means undefined."""

import itertools
import json
from pathlib import Path
from typing import Literal, NotRequired

from pydantic import TypeAdapter
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12.

from fedbold_common import files
from fedbold_common.errors import FedboldError
from fedbold_common.records import require_known_version

EVALUATION = "evaluation.json"
EVALUATION_VERSION = 2

Interval = list[float] | None


class Metrics(TypedDict, total=False):
    subjects: int
    positives: int
    auc: float | None
    auc_interval: Interval
    accuracy: float | None
    accuracy_interval: Interval
    balanced_accuracy: float | None
    balanced_accuracy_interval: Interval
    f1: float | None
    f1_interval: Interval
    sensitivity: float | None
    sensitivity_interval: Interval
    specificity: float | None
    specificity_interval: Interval
    ppv: float | None
    ppv_interval: Interval
    npv: float | None
    npv_interval: Interval
    calibration_error: float | None
    accuracy_at_half_coverage: float | None


class Decided(Metrics):
    coverage: float


class BeforeAdaptation(Metrics):
    auc_gain: float | None
    auc_gain_interval: list[float | None]


class Subgroup(Metrics):
    group: str


class Adjusted(TypedDict):
    """The model's AUC before and after covariates are regressed out of its score."""

    subjects: int
    model_auc: float | None
    adjusted_auc: float | None
    adjusted_auc_interval: Interval


class CovariateFigures(Adjusted):
    kind: Literal["numeric", "categorical"]
    missing: int
    correlation: float | None
    auc: float | None
    auc_interval: Interval
    subgroups: list[Subgroup]


class Evaluation(Metrics):
    format_version: int
    negatives: int
    label_column: str
    classes: dict[str, str]
    held_out: int
    counts: dict[str, dict[str, dict[str, int]]]
    """For each true class, how many subjects got each prediction and each decision."""
    decided: Decided
    before_adaptation: BeforeAdaptation | None
    methods: dict[str, Metrics]
    covariates: dict[str, CovariateFigures]
    covariates_together: Adjusted | None
    warnings: list[str]
    unlabelled: list[str]
    labels_without_prediction: list[str]
    labels: NotRequired[dict[str, int]]
    """Each subject's label, which is stored for the report and never printed."""


def read_evaluation(folder: Path) -> Evaluation | None:
    path = folder / EVALUATION
    if not path.exists():
        return None
    try:
        stored = json.loads(path.read_bytes())
        require_known_version(stored["format_version"], EVALUATION_VERSION, str(path))
        # In version 1, adaptation was given no diagnoses.
        return TypeAdapter(Evaluation).validate_python({"held_out": 0} | stored)
    except (ValueError, KeyError, TypeError) as error:
        raise FedboldError(f"{path} is damaged. Run `site-client evaluate` again.") from error


def save_evaluation(folder: Path, evaluation: Evaluation) -> None:
    """Write the file. An earlier, different evaluation is kept under a number."""
    path, content = folder / EVALUATION, json.dumps(evaluation, indent=2, allow_nan=False).encode()
    if path.exists() and (earlier := path.read_bytes()) != content:
        spare = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(1))
        files.write_bytes(next(each for each in spare if not each.exists()), earlier)
    files.write_bytes(path, content)
