"""The card that describes a model. It holds no subject id and no path."""

import math
from typing import Annotated, Any, Literal

from pydantic import Field, JsonValue, ValidationError

from fedbold_common.data.cohort import Atlas, Classes
from fedbold_common.errors import FedboldError
from fedbold_common.privacy.accounting import PrivacyTerms
from fedbold_common.records import Document, Hex32, Record

EncoderName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_.:-]{0,199}$")]
"""A built-in encoder, an entry point or `module:Class`."""
DEFAULT_ENCODER = "connectome"
MIN_SEPARATION_TO_DECIDE = 0.2
"""An AUC of 0.56. Below it, a decision would rest on the prevalence and not on the scan."""
Kind = Literal["encoder", "source", "adapted"]
Recipe = Literal["default", "paper"]
Subjects = Literal["new", "held out", "training", "left out"]
"""Whom a site validated on: its subjects did not train the model, some did not, or they did.

A site that was "left out" validated a model that was trained on the other sites in the same way.
"""


class Contributor(Record):
    name: str
    fingerprint: str | None = None


class Description(Record):
    """What a model's makers state about it. None of it is read from a subject's files."""

    intended_use: str | None = Field(default=None, max_length=500)
    population: str | None = Field(default=None, max_length=500)
    repetition_time: float | None = Field(default=None, gt=0)
    preprocessing: str | None = Field(default=None, max_length=500)
    data_terms: str | None = Field(default=None, max_length=500)

    @classmethod
    def given(cls, **fields: object) -> "Description":
        """From what a user typed."""
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            first = error.errors()[0]
            raise FedboldError(f"`{first['loc'][0]}`: {first['msg']}.") from error

    def stated(self) -> dict[str, object]:
        """The fields that were given, for `Card.revised`."""
        return self.model_dump(exclude_none=True)


class Figures(Record):
    """Metrics with 95% intervals. They are None where privacy noise hides a class."""

    subjects: int
    auc: float | None = None
    auc_interval: tuple[float, float] | None = None
    balanced_accuracy: float | None = None
    balanced_accuracy_interval: tuple[float, float] | None = None


class SiteFigures(Record):
    site: Contributor
    subjects: Subjects
    figures: Figures


class Validation(Figures):
    """The figures of all validating sites together. Version 1 had no intervals, and no table."""

    sites: tuple[Contributor, ...]
    privacy: PrivacyTerms | None
    """None where a model with no privacy was validated by leaving each of its sites out."""
    by_site: tuple[SiteFigures, ...] = ()
    motion_removed: bool = False
    independent: bool = True
    """False where version 1 put figures from training sites here. They are not validation."""


class Evidence(Record):
    """What calibration expects of a model. `learning/evidence.py` weighs it."""

    separation: float = Field(ge=0, le=10)
    """The distance between the classes' mean scores at a new site, in class deviations."""
    basis: Literal["assumed", "lowered", "left out", "held out", "other sites", "continued"]
    at_training: float = Field(ge=0, le=10)
    """The separation before any later validation."""

    @property
    def auc(self) -> float:
        return (1 + math.erf(self.separation / 2)) / 2


class Ancestor(Record):
    """A model that another was made from or is a copy of, with its own privacy terms."""

    sha256: Hex32
    kind: Kind
    sites: tuple[Contributor, ...]
    privacy: PrivacyTerms | None
    public_data: bool
    data_terms: str | None = None
    weights_sha256: Hex32 | None = None
    """Copies share it. Up to version 2 it was not recorded, and a head had only one training."""
    plan: Hex32 | None = None


class TrainingStep(Record):
    """One training of a model that was continued. `privacy` is what that step cost by itself.

    A private first step counts its pretraining in, and any validation before the second step.
    """

    sites: tuple[Contributor, ...]
    subjects: int = Field(ge=0)
    effective_subjects: float = Field(ge=0, le=1e9)
    """How many subjects with no noise would have taught it as much."""
    privacy: PrivacyTerms | None
    public_data: bool


class Card(Document):
    format_version: int = 3
    kind: Kind
    encoder: EncoderName
    settings: dict[str, JsonValue] = Field(default_factory=dict)
    recipe: Recipe = "default"
    atlas: Atlas
    classes: Classes | None = None
    parent: Hex32 | None = None
    ancestors: tuple[Ancestor, ...] = ()
    """Oldest first. Version 1 recorded only the hash of the parent."""
    sites: tuple[Contributor, ...] = ()
    cohort_size: int = Field(ge=0)
    privacy: PrivacyTerms | None = None
    head_noise: float = Field(default=0.0, ge=0)
    """The deviation of the privacy noise on each weight of the head, for each training subject."""
    feature_length: float | None = Field(default=None, gt=0)
    """The usual length of the features that the head was fitted on. A private head's is one."""
    steps: tuple[TrainingStep, ...] = ()
    """A continued model's trainings, oldest first. `sites` and `cohort_size` are the last's."""
    public_data: bool = False
    intended_use: str | None = None
    population: str | None = None
    repetition_time: float | None = None
    preprocessing: str | None = None
    data_terms: str | None = None
    """The licence and the credit of its scans. Those of its ancestors bind it too."""
    validation: Validation | None = None
    evidence: Evidence | None = None
    """Versions 1 and 2 had none."""
    plan: Hex32 | None = None
    """The plan whose run made the weights, by which a site knows what came of its replies."""

    @classmethod
    def migrate(cls, fields: dict[str, Any], version: int) -> dict[str, Any]:
        if isinstance(settings := fields.get("settings"), dict):
            # It said how a graph encoder's weights had been perturbed, and changes no answer.
            fields["settings"] = {name: each for name, each in settings.items() if name != "blur"}
        return fields

    @property
    def lineage(self) -> set[str]:
        """The hash of every model that this one was made from or is a copy of."""
        return {each.sha256 for each in self.ancestors} | ({self.parent} if self.parent else set())

    @property
    def training_sites(self) -> tuple[Contributor, ...]:
        """The sites of all steps."""
        earlier = (site for step in self.steps for site in step.sites)
        return tuple(dict.fromkeys([*earlier, *self.sites]))

    def revised(self, **changes: object) -> "Card":
        return Card.model_validate({**dict(self), **changes})


def purpose_of(classes: Classes | None, stated: Card | Description, work: str | None = None) -> str:
    """Say what a model is for. With no classes it is an encoder, unless `work` says otherwise."""
    if classes:
        work = f"A classifier of {classes.positive!r} against {classes.negative!r}"
    parts = [
        work or "An encoder for later classifiers, from scans with no labels",
        f"Intended use: {stated.intended_use or 'not stated'}",
        *([f"Population: {stated.population}"] if stated.population else []),
    ]
    return " ".join(f"{each.removesuffix('.')}." for each in parts)
