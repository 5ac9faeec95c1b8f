"""The folder that `adapt` and `predict` write. It holds patient data, for its owner alone.

predictions.csv, predictions.parquet    a `SubjectTable`
contributions.csv, .parquet             each score, split between pairs of networks
summary.json                            a `Summary`
details.json                            `Details`, for the report's figures
evaluation.json                         an `Evaluation`, once labels have been given
adapted.safetensors                     the frozen model that `predict` uses (adapt only)
report.html
"""

import math
import platform
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

import numpy as np
from pydantic import AwareDatetime, Field, JsonValue, ValidationError

from fedbold_client.evaluation_format import Evaluation, save_evaluation
from fedbold_client.origin import Origin
from fedbold_client.predictions import (
    CONTRIBUTIONS,
    SubjectTable,
    read_predictions,
    write_predictions,
)
from fedbold_common.data.cohort import AtlasMapping, Exclusion
from fedbold_common.errors import FedboldError
from fedbold_common.models.describe import describe_evidence
from fedbold_common.records import Document, Record, explain, now

SUMMARY = "summary.json"
DETAILS = "details.json"
ADAPTED_MODEL = "adapted.safetensors"
REPORT = "report.html"

_Part = TypeVar("_Part", bound=Document)


def versions() -> dict[str, str]:
    packages = ("fedbold", "numpy", "torch")
    return {"python": platform.python_version(), **{name: version(name) for name in packages}}


class Thresholds(Record):
    """The probabilities at which a subject's answer changes.

    `prediction` is 1 from `prediction` up, and `decision` defers between `beta` and `alpha`.
    """

    prediction: float
    alpha: float
    beta: float


class ScannerSummary(Record):
    """One scanner, as it was adapted. The only scanner of a run may have no `name`."""

    name: str = ""
    subjects: int
    controls: int = 0
    labels: int = 0
    prevalence: float | None = None
    """Stated, or measured on the labels."""
    cut: float | None = None
    """The score above which `prediction` is 1."""
    thresholds: Thresholds | None = None


class Summary(Document):
    format_version: int = 2
    kind: Literal["adapt", "predict"]
    created: AwareDatetime = Field(default_factory=now)
    versions: dict[str, str] = Field(default_factory=versions)
    model: Origin
    adapted_sha256: str
    home: Path | None
    """Where `predict` looks for withdrawals."""
    settings: dict[str, JsonValue]
    """The adaptation's `AdaptOptions`."""
    scan_options: dict[str, JsonValue]
    steps: tuple[str, ...]
    scanners: tuple[ScannerSummary, ...]
    thresholds: Thresholds | None
    """Those of the only scanner, where it gives probabilities."""
    subjects: int
    regions: int
    exclusions: tuple[Exclusion, ...]
    warnings: tuple[str, ...]
    notes: tuple[str, ...] = ()
    atlas_mapping: AtlasMapping | None = None

    @classmethod
    def migrate(cls, fields: dict[str, Any], version: int) -> dict[str, Any]:
        """Version 1 had one scanner, removed no confound, and took half of a cohort to be ill."""
        try:
            settings, thresholds = fields["settings"], fields["thresholds"]
            scanner = {
                "subjects": fields["subjects"],
                "prevalence": settings.get("prevalence") or 0.5,
                "cut": math.log(thresholds["prediction"] / (1 - thresholds["prediction"])),
                "thresholds": thresholds,
            }
            return fields | {"settings": settings | {"adjust": []}, "scanners": [scanner]}
        except (KeyError, TypeError, AttributeError, ZeroDivisionError) as error:
            raise ValueError("its settings or thresholds are damaged") from error

    @property
    def ranks_only(self) -> bool:
        return not any(each.controls or each.prevalence for each in self.scanners)

    @property
    def confidence(self) -> str | None:
        """A statement of what the probabilities and decisions rest on, if the run has any."""
        if self.ranks_only:
            return None
        text = describe_evidence(self.model.card)
        if stated := self.settings.get("expected_auc"):
            text = f"An AUC of {stated} is expected, because --expected-auc says so."
        if labels := sum(each.labels for each in self.scanners):
            return f"{text} This site's {labels} labels then corrected that expectation."
        if self.settings.get("recipe") == "paper" or self.settings.get("method") == "shot":
            return f"{text} This method is not calibrated, so its probabilities only rank."
        return text


class Details(Document):
    """`predict` fills in `networks` alone."""

    format_version: int = 2
    curves: dict[str, list[float]] = Field(default_factory=dict)
    region_importance: list[float] = Field(default_factory=list)
    embedding: list[tuple[float, float]] = Field(default_factory=list)
    """The features' first two principal components, in the order of the predictions."""
    networks: tuple[str, ...] = ()
    """Each region's network."""
    exact_contributions: bool = True


@dataclass(frozen=True, eq=False)
class Run:
    """What `adapt` or `predict` found, in today's form whichever release stored it."""

    summary: Summary
    details: Details
    table: SubjectTable
    contributions: dict[str, np.ndarray]
    """A column for each pair of networks and for the remainder. Release 0.1 wrote none."""
    evaluation: Evaluation | None = None

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read a run without its evaluation, so that a damaged one can be made again."""
        summary = read_summary(folder)
        details = _read(folder / DETAILS, Details) if (folder / DETAILS).exists() else Details()
        table = SubjectTable.from_columns(read_predictions(folder))
        stored = read_predictions(folder, CONTRIBUTIONS) if details.networks else {}
        contributions = {name: np.array(each) for name, each in stored.items() if name != "subject"}
        return cls(summary, details, table, contributions)

    def save(self, folder: Path) -> None:
        self.summary.save(folder / SUMMARY)
        self.details.save(folder / DETAILS)
        write_predictions(folder, self.table.to_columns())
        if self.contributions:
            columns = {"subject": self.table.subject, **self.contributions}
            write_predictions(folder, columns, CONTRIBUTIONS)
        if self.evaluation:
            save_evaluation(folder, self.evaluation)


def read_summary(folder: Path) -> Summary:
    return _read(folder / SUMMARY, Summary)


def _read(path: Path, kind: type[_Part]) -> _Part:
    if not path.is_file():
        raise FedboldError(f"{path.parent} has no {path.name}. Give a folder that `adapt` wrote.")
    try:
        return kind.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise FedboldError(f"{path} {explain(error, 'run')}") from error
