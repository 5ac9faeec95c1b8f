"""A plan fixes everything about one run. Operators compare and approve its hash."""

import hashlib
import math
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError, model_validator

from fedbold_common.data.cohort import Classes
from fedbold_common.errors import FedboldError
from fedbold_common.learning.tasks import (
    EvaluateTask,
    ModelReference,
    PretrainTask,
    Task,
    TrainTask,
)
from fedbold_common.models.card import Contributor, Description
from fedbold_common.models.model_file import Model
from fedbold_common.privacy.accounting import mu_squared_of, privacy_terms
from fedbold_common.protocol.peer import Peer
from fedbold_common.protocol.registry_format import Name
from fedbold_common.protocol.study import Stage, Study
from fedbold_common.records import Document, Hex32, Record, canonical_json

LEAST_SITES = 3
MOST_SITES = 256
DEFAULT_COLLUDING_SITES = 1
HELD_OUT_ONE_IN = 4
RELEASE = ".".join(version("fedbold").split(".")[:2])
"""Parties whose major and minor versions agree do the same arithmetic."""


class Continuation(Record):
    """The stopped run whose finished rounds a plan builds on."""

    plan: Hex32
    first_round: int = Field(ge=1)
    contributors: tuple[Contributor, ...]


@dataclass(frozen=True)
class Step:
    """One job of a plan: a stage under masks, or one site's validation."""

    index: int
    stage: Stage
    peers: tuple[Peer, ...]
    follows: Stage | None
    """The stage whose result this one starts from."""

    @property
    def task(self) -> Task:
        return self.stage.task

    @property
    def contributors(self) -> list[Contributor]:
        return [peer.contributor for peer in self.peers]

    @property
    def title(self) -> str:
        if self.task.kind == "evaluate":
            return f"validation at {self.peers[0].name}"
        return f"{self.task.kind}ing"

    @property
    def parent_name(self) -> str | None:
        named: ModelReference | None = getattr(self.task, "parent", None)
        if self.follows:
            return self.follows.publish_as
        return named.name if named else None

    def task_from(self, parent: Model | None) -> Task:
        """The task, naming `parent` if that is a result which the plan could not know."""
        if not (self.follows and parent):
            return self.task
        made, card = self.follows.task, parent.card
        # Else a card that claimed less noise would leave this step more than was approved.
        if card.privacy != made.privacy or card.public_data:
            raise FedboldError(f"{self.parent_name} lacks the privacy terms of the plan's stage.")
        reference = ModelReference(name=str(self.parent_name), sha256=parent.sha256)
        return self.task.model_copy(update={"parent": reference})

    @property
    def mu_squared(self) -> float:
        """The most that it spends."""
        if self.task.privacy is None:
            return math.inf
        earlier = self.follows.task.privacy if self.follows and self.task.kind == "train" else None
        return mu_squared_of(self.task.privacy) - (mu_squared_of(earlier) if earlier else 0)


class Plan(Document):
    format_version: int = 2
    run: str = Field(pattern=r"^[0-9a-f]{16}$")
    release: str = Field(pattern=r"^\d{1,6}\.\d{1,6}$")
    publish_as: Name | None
    task: Annotated[PretrainTask | TrainTask | EvaluateTask | Study, Field(discriminator="kind")]
    participants: tuple[Peer, ...] = Field(min_length=1, max_length=MOST_SITES)
    continues: Continuation | None = None
    description: Description = Description()
    _as_stored: bytes | None = None

    @model_validator(mode="wrap")
    @classmethod
    def _keep_hash(cls, fields: Any, validate: Callable[[Any], Self]) -> Self:
        """Approvals and logs know a plan by its hash, so migration must not change that."""
        plan = validate(fields)
        if isinstance(fields, dict) and fields.get("format_version") == 1:
            plan._as_stored = canonical_json(fields)
        return plan

    def to_bytes(self) -> bytes:
        return self._as_stored or super().to_bytes()

    @model_validator(mode="after")
    def _check(self) -> Self:
        sites = len(self.participants)
        for field in ("name", "signing", "masking"):
            if len({getattr(peer, field) for peer in self.participants}) < sites:
                raise ValueError("two participants share a name or a key")
        if {name for stage in self.stages for name in stage.sites} != set(self.names):
            raise ValueError("the stages' sites are not the participants")
        for stage in self.stages:
            _check_stage(stage)
        if self.task.privacy and self.continues:
            raise ValueError("a run with noise cannot continue another")
        if any(step.mu_squared <= 0 for step in self.steps if step.follows):
            raise ValueError("pretraining leaves nothing of the epsilon for training")
        return self

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.to_bytes()).hexdigest()

    @property
    def short_hash(self) -> str:
        """A name for logs and lists. A coordinator can make two plans that share it."""
        return self.sha256[:12]

    @property
    def names(self) -> list[str]:
        return [peer.name for peer in self.participants]

    @property
    def contributors(self) -> list[Contributor]:
        return [peer.contributor for peer in self.participants]

    @property
    def first_round(self) -> int:
        return self.continues.first_round if self.continues else 0

    @property
    def stages(self) -> tuple[Stage, ...]:
        if isinstance(self.task, Study):
            return self.task.stages
        return (Stage(task=self.task, sites=tuple(self.names), publish_as=self.publish_as),)

    @property
    def steps(self) -> list[Step]:
        steps: list[Step] = []
        for follows, stage in zip((None, *self.stages), self.stages, strict=False):
            peers = tuple(peer for peer in self.participants if peer.name in stage.sites)
            groups = [(peer,) for peer in peers] if stage.task.kind == "evaluate" else [peers]
            steps += [Step(n, stage, group, follows) for n, group in enumerate(groups, len(steps))]
        return steps

    def steps_of(self, name: str) -> list[Step]:
        return [step for step in self.steps if any(peer.name == name for peer in step.peers)]

    @property
    def classes(self) -> Classes | None:
        """The words for the classes, if the plan trains."""
        tasks = [stage.task for stage in self.stages]
        return next((task.classes for task in tasks if isinstance(task, TrainTask)), None)

    def needs_labels_of(self, name: str) -> bool:
        return any(name in stage.sites and stage.task.kind != "pretrain" for stage in self.stages)

    def holds_out(self, name: str) -> bool:
        """Whether a site both trains and validates, and so keeps some subjects for the latter."""
        kinds = {stage.task.kind for stage in self.stages if name in stage.sites}
        return {"train", "evaluate"} <= kinds

    def on_same_subjects(self, step: Step, name: str) -> list[Step]:
        """Return a site's steps that use the subjects whom `step` uses, with `step` among them."""
        validates = step.task.kind == "evaluate"
        return [
            each
            for each in self.steps_of(name)
            if not self.holds_out(name) or (each.task.kind == "evaluate") == validates
        ]

    def mu_squared_of(self, name: str, costs: dict[int, float] | None = None) -> float:
        """Return the most that the plan costs any one subject of a site.

        Steps on the same subjects add up, and steps on different subjects do not. `costs` has
        each step's by its index, in place of the most that it may spend.
        """
        steps = self.steps_of(name)
        spent = costs or {step.index: step.mu_squared for step in steps}
        groups = [self.on_same_subjects(step, name) for step in steps]
        return max((sum(spent[step.index] for step in group) for group in groups), default=0.0)


def _check_stage(stage: Stage) -> None:
    sites, terms = len(set(stage.sites)), stage.task.privacy
    if terms:
        privacy_terms(terms.epsilon, terms.delta)
    if stage.task.kind == "evaluate" and sites:
        return
    if sites < LEAST_SITES:
        raise ValueError(
            f"it takes at least {LEAST_SITES} sites to {stage.task.kind}, not {sites}: with fewer, "
            "a site could work out another's update from the sum"
        )
    if terms and (terms.colluding_sites is None or terms.colluding_sites >= sites):
        raise ValueError(f"the number of colluding sites must be from 0 to {sites - 1}")


def new_plan(
    task: Task | Study,
    participants: list[Peer],
    publish_as: str | None = None,
    continues: Continuation | None = None,
    description: Description | None = None,
) -> Plan:
    fields: dict[str, Any] = {
        "run": secrets.token_hex(8),
        "release": RELEASE,
        "publish_as": publish_as,
        "task": task if isinstance(task, Study) else with_colluding_sites(task),
        "participants": sorted(participants, key=lambda peer: peer.name),
        "continues": continues,
        "description": description or Description(),
    }
    try:
        return Plan(**fields)
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise FedboldError(f"This plan is not valid: {cause}.") from error


def with_colluding_sites(task: Task) -> Task:
    """Fill in the default, where sites share the noise and the task leaves the number open."""
    if task.kind == "evaluate" or task.privacy is None or task.privacy.colluding_sites is not None:
        return task
    terms = task.privacy.model_copy(update={"colluding_sites": DEFAULT_COLLUDING_SITES})
    return task.model_copy(update={"privacy": terms})
