"""What sites can compute under a plan. Each task gives its job, its needs and its description.

Jobs are imported as they are made, so that reading a plan stays quick.
"""

import json
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, JsonValue

from fedbold_common.data.atlases import require_same_atlas
from fedbold_common.data.cohort import Atlas, Classes
from fedbold_common.encoder_names import BUILT_IN_ENCODERS
from fedbold_common.encoders.lookup import encoder_type, load_plugin, make_encoder
from fedbold_common.errors import FedboldError
from fedbold_common.job import Job
from fedbold_common.models.card import Card, Contributor, EncoderName, Kind, Recipe
from fedbold_common.models.model_file import Model
from fedbold_common.privacy.accounting import PrivacyTerms, mu_squared_of
from fedbold_common.records import Hex32, Record

Sites = tuple[Contributor, ...]

VALIDATION_EPSILON = 2.0
FEDERATION_EPSILON = 2.0
LONE_SITE_EPSILON = 4.0
NO_ENCODER_EPSILON = 8.0
"""For a lone site that has to learn networks from its own few scans."""


def default_epsilon(sites: int, has_encoder: bool) -> float:
    """Return a source model's epsilon, with its encoder's pretraining counted in."""
    if sites > 1:
        return FEDERATION_EPSILON
    return LONE_SITE_EPSILON if has_encoder else NO_ENCODER_EPSILON


class ModelReference(Record):
    """A model in the registry."""

    name: str
    sha256: Hex32
    privacy: PrivacyTerms | None = None
    """What it has spent already, which a training's terms count in and its sites do not pay."""


@dataclass(frozen=True)
class Needs:
    """What a site must have, and allow, to do a task."""

    code: str | None = None
    """An encoder or a statistic. The site's policy must name one that is not built in."""
    labels: bool = False
    classes: Classes | None = None
    parent: ModelReference | None = None
    public_scans: bool = False
    demographics: bool = False


class BaseTask(Record):
    """A subclass also has a `kind`, which names it in plans and policies, and `privacy` terms."""

    title: ClassVar[str]
    takes: ClassVar[Kind | None] = None
    """The kind of model that it can start from."""
    makes: ClassVar[Kind | None] = None
    """The kind of model that it ends in. With none, its result is a plain value."""
    trains: ClassVar[bool] = False
    """Whether it fits a model to labels, so that its subjects cannot validate that model."""
    validates: ClassVar[bool] = False
    """Whether each site does it alone, with no masks, on subjects who did not train."""
    part_of: ClassVar[str | None] = None
    """The kind of task that it only comes with, and that a site's policy allows it under."""

    atlas: Atlas

    @property
    @abstractmethod
    def needs(self) -> Needs: ...

    def job(
        self, sites: Sequence[Contributor], parent: Model | None = None, device: str = "auto"
    ) -> Job[Any]:
        """Make the job that the coordinator and each site run, from the model that it names."""
        named = self.needs.parent
        misstated = parent and named and named.privacy not in (None, parent.card.privacy)
        if misstated or (parent and parent.sha256) != (named and named.sha256):
            raise FedboldError("The model at hand is not the one that the plan names. Plan again.")
        return self._job(tuple(sites), parent, device)

    @abstractmethod
    def _job(self, sites: Sites, parent: Model | None, device: str) -> Job[Any]: ...

    @abstractmethod
    def describe(self, subjects: str) -> dict[str, str]:
        """Say under the approval screen's headings what is done with these subjects."""

    def max_visits(self, has_parent: bool) -> int | None:
        """Return how many times, at most, a site has to wait for the other sites' replies."""
        return 1

    def method(self, card: Card, where: str) -> str:
        """Return a sentence for a paper, given the run's card and words for the sites and terms."""
        return f"{self.title.capitalize()} took place {where}."


class _EncoderTask(BaseTask):
    encoder: EncoderName
    settings: dict[str, JsonValue] = Field(default_factory=dict)
    seed: int = Field(default=0, ge=0)

    def _settings_in_words(self) -> str:
        usual: dict[str, object] = {}
        if self.encoder in BUILT_IN_ENCODERS:
            usual = encoder_type(self.encoder).settings_type().model_dump(mode="json")
        changed = {name: value for name, value in self.settings.items() if usual.get(name) != value}
        return f"{json.dumps(changed) if changed else 'the defaults'}, seed {self.seed}"

    def _card(self, sites: Sites, **fields: Any) -> Card:
        """Return the card that the job completes."""
        shared = {"kind": self.makes, "encoder": self.encoder, "atlas": self.atlas}
        return Card.model_validate(shared | fields | {"sites": sites, "cohort_size": 0})


class PretrainTask(_EncoderTask):
    """With `privacy` unset, no noise is added. `public` says that anyone may have the scans."""

    title = "pretraining"
    makes = "encoder"

    kind: Literal["pretrain"] = "pretrain"
    rounds: int = Field(ge=1, le=1000)
    recipe: Recipe = "default"
    privacy: PrivacyTerms | None = None
    public: bool = False

    @property
    def needs(self) -> Needs:
        return Needs(self.encoder, public_scans=self.public)

    def _job(self, sites: Sites, parent: Model | None, device: str) -> Job[Any]:
        encoder = make_encoder(self.encoder, self.atlas.size, self.settings, device)
        card = self._card(
            sites,
            settings=encoder.settings.model_dump(mode="json"),
            recipe=self.recipe,
            privacy=self.privacy,
            public_data=self.public,
        )
        return encoder.pretraining_job(card, self.rounds, self.seed)

    def describe(self, subjects: str) -> dict[str, str]:
        return {
            "Task": f"pretrain a {self.encoder} encoder on the scans of {subjects}; no labels are "
            "used",
            "Leaves": "sums over their scans, under masks.",
            "Settings": f"{self._settings_in_words()}, {self.recipe} recipe, rounds {self.rounds}",
        }

    def max_visits(self, has_parent: bool) -> int:
        return self.rounds

    def method(self, card: Card, where: str) -> str:
        return f"An encoder was pretrained without labels {where}."


class TrainTask(_EncoderTask):
    """`privacy` is the whole cost to a subject, with that of a noised `parent` counted in."""

    title = "training"
    takes = "encoder"
    makes = "source"
    trains = True

    kind: Literal["train"] = "train"
    classes: Classes
    parent: ModelReference | None = None
    privacy: PrivacyTerms

    @property
    def needs(self) -> Needs:
        return Needs(self.encoder, labels=True, classes=self.classes, parent=self.parent)

    def _job(self, sites: Sites, parent: Model | None, device: str) -> Job[Any]:
        from fedbold_common.learning.private_training import TrainJob

        card = self._card(sites, settings=self.settings, classes=self.classes, privacy=self.privacy)
        return TrainJob(card, self.seed, parent, device)

    def max_visits(self, has_parent: bool) -> int:
        from fedbold_common.learning.private_head import PrivateHead

        return PrivateHead.rounds + (not has_parent)

    def describe(self, subjects: str) -> dict[str, str]:
        rows = {
            "Task": f"train a {self.encoder} classifier on the scans and labels of {subjects}",
            "Leaves": "sums over their scans and labels, under masks.",
            "Settings": self._settings_in_words(),
        }
        if self.parent and self.parent.privacy:
            rows["Earlier"] = (
                f"{self.parent.name} has spent epsilon {self.parent.privacy.epsilon:.3g}. For a "
                f"person who was in that too, the new model's is {self.privacy.epsilon:.3g}."
            )
        return rows

    def method(self, card: Card, where: str) -> str:
        if card.steps:
            return (
                f"A classifier of {self.classes.positive} against {self.classes.negative} was "
                f"continued from an earlier model, as its step {len(card.steps)}, {where}, the "
                "earlier steps included."
            )
        return (
            f"A linear classifier of {self.classes.positive} against {self.classes.negative} was "
            f"trained {where}, any pretraining included."
        )


class EvaluateTask(BaseTask):
    """Each site validates alone, with its own noise."""

    title = "validation"
    takes = "source"
    makes = "source"
    validates = True

    kind: Literal["evaluate"] = "evaluate"
    parent: ModelReference | None = None
    privacy: PrivacyTerms

    @property
    def needs(self) -> Needs:
        return Needs(labels=True, parent=self.parent)

    def _job(self, sites: Sites, parent: Model | None, device: str) -> Job[Any]:
        from fedbold_common.learning.validation import EvaluateJob

        if parent is None:
            raise FedboldError("The plan names no model to validate.")
        (site,) = sites
        require_same_atlas(self.atlas, parent.card.atlas, "The plan")
        return EvaluateJob(parent, site, self.privacy, device)

    def describe(self, subjects: str) -> dict[str, str]:
        return {
            "Task": f"evaluate a model on the scans and labels of {subjects}",
            "Leaves": "histograms of scores and head motion, with this site's own noise and no "
            "masks. The coordinator learns roughly how well the model does here, and the size of "
            "each class.",
        }


class CohortTask(BaseTask):
    """Counts the subjects who train, by class, sex, age and head motion."""

    title = "the cohort's table"
    part_of = "train"

    kind: Literal["cohort"] = "cohort"
    classes: Classes
    privacy: PrivacyTerms

    @property
    def needs(self) -> Needs:
        return Needs(labels=True, classes=self.classes, demographics=True)

    def _job(self, sites: Sites, parent: Model | None, device: str) -> Job[Any]:
        from fedbold_common.learning.cohort_table import CohortJob

        return CohortJob(sites, self.privacy)

    def describe(self, subjects: str) -> dict[str, str]:
        return {
            "Task": f"count {subjects} by class, and within a class by sex, age and head motion, "
            f"for the study's report (epsilon {self.privacy.epsilon:g}, part of the total below)",
            "Leaves": "noised counts, under masks.",
        }

    def method(self, card: Card, where: str) -> str:
        return f"The training subjects were counted by class, sex, age and head motion {where}."


class StatisticTask(BaseTask):
    """A `Job` from another package, made as `statistic(sites, privacy)`.

    It has `classes` if it needs labels. All that a site checks is here, so that reading the plan
    imports nothing.
    """

    title = "the statistic"

    kind: Literal["statistic"] = "statistic"
    statistic: str = Field(pattern=r"^[A-Za-z0-9_.]{1,100}:[A-Za-z0-9_]{1,100}$")
    """Its `module:Class`."""
    classes: Classes | None = None
    privacy: PrivacyTerms

    @property
    def needs(self) -> Needs:
        return Needs(self.statistic, labels=self.classes is not None, classes=self.classes)

    def _job(self, sites: Sites, parent: Model | None, device: str) -> Job[Any]:
        job = load_plugin(self.statistic, Job, "outside statistic")(sites, self.privacy)
        if job.needs_labels != self.needs.labels:
            raise FedboldError(f"Give `classes` just if {self.statistic} needs labels.")
        allowed = mu_squared_of(self.privacy) * (1 + 1e-9)
        if (job.sites, job.terms) != (sites, self.privacy) or job.mu_squared > allowed:
            raise FedboldError(f"{self.statistic} does not keep the plan's terms. Tell its author.")
        return job

    def max_visits(self, has_parent: bool) -> None:
        return None

    def describe(self, subjects: str) -> dict[str, str]:
        inputs = "scans and labels" if self.classes else "scans"
        return {
            "Task": f"compute the plug-in statistic {self.statistic} on the {inputs} of {subjects}",
            "Leaves": f"sums over their {inputs}, under masks.",
        }


Task = Annotated[
    PretrainTask | TrainTask | EvaluateTask | CohortTask | StatisticTask,
    Field(discriminator="kind"),
]
