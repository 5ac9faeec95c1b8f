"""The figures of `evaluation.json`. Each is a fraction, or None where it is undefined."""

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
    """The metrics of some subjects, with 95% intervals.

    Those from `accuracy` to `npv` score `prediction`, for deferred subjects too.
    """

    subjects: int
    positives: int
    auc: float | None
    """It scores `score`, or `probability` for `compare`. Ties count half."""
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
    """The mean gap between probability and the share of positives, in ten bins of equal width.

    Bins are weighted by size. Chance alone makes it large in a small cohort.
    """
    accuracy_at_half_coverage: float | None
    """The accuracy among the half whose probability is furthest from 0.5."""


class Decided(Metrics):
    """The metrics among the subjects who were not deferred, and their share."""

    coverage: float


class BeforeAdaptation(Metrics):
    """The metrics of `source_probability` at a threshold of 0.5, and the paired gain in AUC.

    No confound is removed from it, so motion can make it look the better.
    """

    auc_gain: float | None
    auc_gain_interval: list[float | None]


class Subgroup(Metrics):
    group: str


class Adjusted(TypedDict):
    """The model's AUC before and after covariates are regressed out of its score."""

    subjects: int
    model_auc: float | None
    """The AUC among the subjects who have a value."""
    adjusted_auc: float | None
    """The AUC of what a least-squares fit on the covariates leaves of the score."""
    adjusted_auc_interval: Interval


class CovariateFigures(Adjusted):
    """One covariate's figures.

    Numbers are a measure. Text among them, such as `>130`, is missing, with a warning, and a
    thousands separator is refused. Two values are two groups, of which the later in sorted order is
    higher. Text, or up to five whole numbers with three times as many subjects, is up to 20 groups
    in any letter case, and free text is refused. Empty cells, `n/a`, `NaN` and codes that cannot be
    measures are missing.
    """

    kind: Literal["numeric", "categorical"]
    missing: int
    correlation: float | None
    """Pearson's correlation with the score or, for groups, the correlation ratio."""
    auc: float | None
    """The covariate's own AUC, where 0.3 separates as well as 0.7.

    Groups are ranked by their share of positives, which flatters it.
    """
    auc_interval: Interval
    subgroups: list[Subgroup]
    """Each group, or each third of a measure (each half, below 60 subjects), and those missing."""


class Evaluation(Metrics):
    """The whole file."""

    format_version: int
    negatives: int
    label_column: str
    classes: dict[str, str]
    held_out: int
    """How many of these diagnoses `adapt` was given. Those subjects' answers are held out."""
    counts: dict[str, dict[str, dict[str, int]]]
    """For each true class, how many subjects got each prediction and each decision."""
    decided: Decided
    before_adaptation: BeforeAdaptation | None
    methods: dict[str, Metrics]
    """The metrics of each method of `compare`."""
    covariates: dict[str, CovariateFigures]
    covariates_together: Adjusted | None
    """All covariates are regressed out at once."""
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
