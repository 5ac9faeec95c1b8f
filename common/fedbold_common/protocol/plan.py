"""A plan fixes everything about one run, as a list of stages. Operators approve its hash."""

import hashlib
import math
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from itertools import pairwise
from typing import Any, Self

from pydantic import Field, ValidationError, model_validator

from fedbold_common.data.cohort import Atlas, Classes
from fedbold_common.errors import FedboldError
from fedbold_common.job import Job
from fedbold_common.learning.tasks import ModelReference, Task
from fedbold_common.models.card import Contributor, Description
from fedbold_common.models.model_file import Model
from fedbold_common.privacy.accounting import mu_squared_of, privacy_terms
from fedbold_common.protocol.peer import Peer, SiteName
from fedbold_common.protocol.registry_format import Name
from fedbold_common.records import Document, Hex32, Record, canonical_json

MIN_SITES = 3
MAX_SITES = 256
DEFAULT_COLLUDING_SITES = 1
HELD_OUT_ONE_IN = 4
RELEASE = ".".join(version("fedbold").split(".")[:2])
"""Parties whose major and minor versions agree do the same arithmetic."""


class Stage(Record):
    """One task at some sites. It starts from the model that the stage before it published."""

    task: Task
    sites: tuple[SiteName, ...]
    publish_as: Name | None


class Continuation(Record):
    """The stopped run whose finished rounds a plan builds on."""

    plan: Hex32
    first_round: int = Field(ge=1)
    contributors: tuple[Contributor, ...]


@dataclass(frozen=True)
class Turn:
    """One job of a plan: a whole stage under masks, or one site's turn to validate."""

    index: int
    stage: Stage
    peers: tuple[Peer, ...]
    follows: Stage | None
    """The stage whose model this one starts from."""

    @property
    def task(self) -> Task:
        return self.stage.task

    @property
    def contributors(self) -> list[Contributor]:
        return [peer.contributor for peer in self.peers]

    @property
    def title(self) -> str:
        return self.task.title + (f" at {self.peers[0].name}" if self.task.validates else "")

    @property
    def parent_name(self) -> str | None:
        named = self.task.needs.parent
        return self.follows.publish_as if self.follows else named.name if named else None

    def task_from(self, parent: Model | None) -> Task:
        """Return the task, naming `parent` if that is a result which the plan could not know."""
        if not (self.follows and parent):
            return self.task
        # Else a card that claimed less noise would leave this stage more than was approved.
        # Its colluding sites can be fewer than the plan's, where its own parent's were.
        claimed, approved = (
            terms and (terms.epsilon, terms.delta)
            for terms in (parent.card.privacy, self.follows.task.privacy)
        )
        if claimed != approved or parent.card.public_data:
            raise FedboldError(f"{self.parent_name} lacks the privacy terms of the plan's stage.")
        # No operator approved this card. A site compares a parent's ancestors with its own scans,
        # so invented ones would be a question about those.
        invented = parent.card.ancestors and self.follows.task.takes is None
        if invented or parent.card.kind != self.follows.task.makes:
            raise FedboldError(f"{self.parent_name} is not what the plan's stage makes.")
        reference = ModelReference(name=str(self.parent_name), sha256=parent.sha256)
        return self.task.model_copy(update={"parent": reference})

    def job(self, parent: Model | None, device: str) -> Job[Any]:
        return self.task_from(parent).job(self.contributors, parent, device)

    @property
    def mu_squared(self) -> float:
        """The most that it spends. Training's terms count its parent's in."""
        if self.task.privacy is None:
            return math.inf
        parent = self.follows.task if self.follows else self.task.needs.parent
        earlier = parent.privacy if parent and self.task.trains else None
        return mu_squared_of(self.task.privacy) - (mu_squared_of(earlier) if earlier else 0)


class Plan(Document):
    format_version: int = 3
    run: str = Field(pattern=r"^[0-9a-f]{16}$")
    release: str = Field(pattern=r"^\d{1,6}\.\d{1,6}$")
    stages: tuple[Stage, ...] = Field(min_length=1)
    participants: tuple[Peer, ...] = Field(min_length=1, max_length=MAX_SITES)
    continues: Continuation | None = None
    description: Description = Description()
    _as_stored: bytes | None = None

    @classmethod
    def migrate(cls, fields: dict[str, Any], version: int) -> dict[str, Any]:
        """Up to version 2, a plan had one task, which could be a study of several stages."""
        if version == 1:
            return fields
        try:
            task, name = fields.pop("task"), fields.pop("publish_as")
            sites = [peer["name"] for peer in fields["participants"]]
            alone = [{"task": task, "sites": sites, "publish_as": name}]
            return fields | {"stages": task["stages"] if task["kind"] == "study" else alone}
        except (KeyError, TypeError) as error:
            raise ValueError("it lacks a task, a name or participants") from error

    @model_validator(mode="wrap")
    @classmethod
    def _keep_hash(cls, fields: Any, validate: Callable[[Any], Self]) -> Self:
        """Approvals and logs know a plan by its hash, so migration must not change that."""
        plan = validate(fields)
        if isinstance(fields, dict) and fields.get("format_version") in (1, 2):
            plan._as_stored = canonical_json(fields)
        return plan

    @property
    def is_migrated(self) -> bool:
        """Whether an earlier release made it, so that no card names it."""
        return self._as_stored is not None

    def to_bytes(self) -> bytes:
        return self._as_stored or super().to_bytes()

    @model_validator(mode="after")
    def _check(self) -> Self:
        for field in ("name", "signing", "masking"):
            if len({getattr(peer, field) for peer in self.participants}) < len(self.participants):
                raise ValueError("two participants share a name or a key")
        if {name for stage in self.stages for name in stage.sites} != set(self.names):
            raise ValueError("the stages' sites are not the participants")
        for stage in self.stages:
            _check_stage(stage)
        if len(self.stages) > 1:
            _check_sequence(self.stages)
        _check_parts(self.stages)
        if self.noised and self.continues:
            raise ValueError("a run with noise cannot continue another")
        if any(each.mu_squared <= 0 for each in self.turns):
            raise ValueError("the model before it leaves nothing of the epsilon for training")
        return self

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.to_bytes()).hexdigest()

    @property
    def short_hash(self) -> str:
        """A name for logs and lists. A coordinator can make two plans that share it."""
        return self.sha256[:12]

    @property
    def kind(self) -> str:
        """The word for the plan in logs and lists."""
        return "study" if len(self.stages) > 1 else self.stages[0].task.kind

    @property
    def atlas(self) -> Atlas:
        return self.stages[0].task.atlas

    @property
    def noised(self) -> bool:
        return all(stage.task.privacy for stage in self.stages)

    @property
    def publish_as(self) -> str | None:
        return self.stages[-1].publish_as

    @property
    def classes(self) -> Classes | None:
        """The words for the classes, if a stage has any."""
        return next(filter(None, (stage.task.needs.classes for stage in self.stages)), None)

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
    def turns(self) -> list[Turn]:
        found: list[Turn] = []
        for before, stage in zip((None, *self.stages), self.stages, strict=False):
            follows = before if before and before.task.makes else None
            peers = tuple(peer for peer in self.participants if peer.name in stage.sites)
            for group in [(peer,) for peer in peers] if stage.task.validates else [peers]:
                found.append(Turn(len(found), stage, group, follows))
        return found

    @property
    def first_model_turn(self) -> Turn:
        """The only turn that may start from a model from outside the plan."""
        turns = self.turns
        return next((each for each in turns if each.task.makes), turns[0])

    def turns_of(self, name: str) -> list[Turn]:
        return [each for each in self.turns if any(peer.name == name for peer in each.peers)]

    def needs_labels_of(self, name: str) -> bool:
        return any(stage.task.needs.labels for stage in self.stages if name in stage.sites)

    def holds_out(self, name: str) -> bool:
        """Whether a site both trains and validates, and so keeps some subjects for the latter."""
        tasks = [stage.task for stage in self.stages if name in stage.sites]
        return any(task.trains for task in tasks) and any(task.validates for task in tasks)

    def mu_squared_of(self, name: str, costs: dict[int, float] | None = None) -> float:
        """Return the most that the plan costs any one subject of a site."""
        return max(self.mu_squared_by_group(name, costs))

    def mu_squared_by_group(
        self, name: str, costs: dict[int, float] | None = None
    ) -> tuple[float, float]:
        """Return the cost to a site's subjects who validate, and to those who do anything else.

        `costs` has each turn's by its index, in place of the most that it may spend.
        """
        spent = {True: 0.0, False: 0.0}
        for turn in self.turns_of(name):
            spent[turn.task.validates] += costs[turn.index] if costs else turn.mu_squared
        both = sum(spent.values())
        return (spent[True], spent[False]) if self.holds_out(name) else (both, both)


def _check_stage(stage: Stage) -> None:
    sites, terms = len(set(stage.sites)), stage.task.privacy
    parent = stage.task.needs.parent
    for each in filter(None, (terms, parent.privacy if parent else None)):
        privacy_terms(each.epsilon, each.delta)
    if stage.publish_as and not stage.task.makes:
        raise ValueError("only a model can be published")
    if stage.task.validates and sites:
        return
    if sites < MIN_SITES:
        raise ValueError(
            f"it takes at least {MIN_SITES} sites to {stage.task.kind}, not {sites}: with fewer, "
            "a site could work out another's update from the sum"
        )
    if terms and (terms.colluding_sites is None or terms.colluding_sites >= sites):
        raise ValueError(f"the number of colluding sites must be from 0 to {sites - 1}")


def _check_parts(stages: Sequence[Stage]) -> None:
    sites: dict[str, set[str]] = {stage.task.kind: set(stage.sites) for stage in stages}
    for task, own in ((stage.task, set(stage.sites)) for stage in stages):
        if task.part_of and sites.get(task.part_of) != own:
            raise ValueError(f"{task.title} is for just the sites that {task.part_of}")


def _check_sequence(stages: Sequence[Stage]) -> None:
    tasks = [stage.task for stage in stages]
    if len({task.kind for task in tasks}) < len(tasks) or any(
        first.makes and (first.makes != second.takes or second.needs.parent)
        for first, second in pairwise(tasks)
    ):
        raise ValueError("each stage of a study has its own task, and starts from the one before")
    if any(task.privacy is None or task.needs.public_scans for task in tasks):
        raise ValueError("every stage of a study adds noise")
    if any(stage.task.makes and stage.publish_as is None for stage in stages):
        raise ValueError("every model of a study is published")
    classes = {task.needs.classes for task in tasks} - {None}
    if len({task.atlas for task in tasks}) > 1 or len(classes) > 1:
        raise ValueError("every stage of a study has the same atlas and classes")


def new_plan(
    work: Task | Sequence[Stage],
    participants: Sequence[Peer],
    publish_as: str | None = None,
    continues: Continuation | None = None,
    description: Description | None = None,
) -> Plan:
    """Plan some stages, or one task for all participants whose result is `publish_as`."""
    peers = tuple(sorted(participants, key=lambda peer: peer.name))
    try:
        if not isinstance(work, Sequence):
            sites = tuple(peer.name for peer in peers)
            work = [Stage(task=_with_colluding_sites(work), sites=sites, publish_as=publish_as)]
        return Plan(
            run=secrets.token_hex(8),
            release=RELEASE,
            stages=tuple(work),
            participants=peers,
            continues=continues,
            description=description or Description(),
        )
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise FedboldError(f"This plan is not valid: {cause}.") from error


def _with_colluding_sites(task: Task) -> Task:
    """Fill in the default, where sites share the noise and the task leaves the number open."""
    if task.validates or task.privacy is None or task.privacy.colluding_sites is not None:
        return task
    terms = task.privacy.model_copy(update={"colluding_sites": DEFAULT_COLLUDING_SITES})
    return task.model_copy(update={"privacy": terms})
