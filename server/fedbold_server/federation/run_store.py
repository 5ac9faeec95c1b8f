"""A run on the coordinator's disk: its plan, its checkpoint and how it last ended."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field, JsonValue

from fedbold_common import files
from fedbold_common.arrays import Arrays, Checkpoint
from fedbold_common.errors import FedboldError
from fedbold_common.models.card import Description
from fedbold_common.models.model_file import Model
from fedbold_common.protocol.plan import Plan, Stage, Turn
from fedbold_common.protocol.processes import is_held
from fedbold_common.records import Document, now

State = Literal["running", "stopped", "finished", "replaced"]


class Status(Document):
    state: State
    created_at: datetime
    rounds: int
    rounds_done: int
    note: str = ""


class SiteNotes(Document):
    """What sites stated for the card, and which of them the run goes on without."""

    stated: dict[str, Description] = Field(default_factory=dict)
    dropped: tuple[str, ...] = ()


class Finding(Document):
    """The result of a stage that makes no model."""

    value: JsonValue


@dataclass(frozen=True, eq=False)
class Position:
    """The state after `rounds_done` rounds of a turn, or before it if none is done."""

    turn: int
    rounds_done: int
    state: Arrays


class FederatedRun:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.plan_path = folder / "plan.json"
        self.model_path = folder / "model.safetensors"
        self.parent_path = folder / "parent.safetensors"
        self.report_path = folder / "report.html"
        self.lock_path = folder / "lock"
        self.plan = Plan.load(self.plan_path)
        self.id = self.plan.run
        self._checkpoint = Checkpoint(folder / "checkpoint.safetensors")

    def status(self) -> Status:
        status = Status.load(self.folder / "status.json")
        if status.state == "running" and not is_held(self.lock_path):
            return status.model_copy(update={"state": "stopped", "note": "Its command was killed."})
        return status

    def mark(self, state: State, note: str = "") -> None:
        self._amend(state=state, note=note)

    def position(self) -> Position:
        arrays = self._checkpoint.load()
        if arrays is None:
            raise FedboldError(f"{self._checkpoint.path} is missing. Restore it from a backup.")
        state = {
            name.removeprefix("state/"): array
            for name, array in arrays.items()
            if name.startswith("state/")
        }
        return Position(int(arrays.get("step", 0)), int(arrays["rounds_done"]), state)

    def save_position(self, position: Position, rounds: int | None = None) -> None:
        """Given its turn's `rounds`, the status shows it too."""
        arrays = {"step": np.array(position.turn), "rounds_done": np.array(position.rounds_done)}
        arrays |= {f"state/{name}": array for name, array in position.state.items()}
        self._checkpoint.save(arrays)
        if rounds is not None:
            self._amend(rounds=rounds, rounds_done=position.rounds_done)

    def progress(self) -> str:
        """How far it got, in words."""
        position, turns = self.position(), self.plan.turns
        if position.turn >= len(turns):
            return "after its last round"
        within = f" of {turns[position.turn].title}" if len(turns) > 1 else ""
        if position.rounds_done == 0:
            return f"before the first round{within}"
        return f"after {position.rounds_done} of {self.status().rounds} rounds{within}"

    def stage_path(self, stage: Stage) -> Path:
        """Return the path of a stage's result."""
        if not stage.task.makes:
            return self.folder / f"{stage.task.kind}.json"
        last = stage == self.plan.stages[-1]
        return self.model_path if last else self.folder / f"{stage.task.kind}.safetensors"

    def site_result(self, turn: Turn) -> Checkpoint:
        return Checkpoint(self.folder / f"step-{turn.index + 1}.safetensors")

    def dropped_sites(self) -> tuple[str, ...]:
        return self._site_notes().dropped

    def drop_sites(self, names: Sequence[str]) -> None:
        """Go on without these sites' validation."""
        self._amend_site_notes(dropped=tuple(dict.fromkeys([*self.dropped_sites(), *names])))

    def stated_by_sites(self) -> dict[str, Description]:
        return self._site_notes().stated

    def note_stated(self, stated: dict[str, Description]) -> None:
        self._amend_site_notes(stated=self.stated_by_sites() | stated)

    def _site_notes(self) -> SiteNotes:
        path = self.folder / "sites.json"
        return SiteNotes.load(path) if path.exists() else SiteNotes()

    def _amend_site_notes(self, **changes: object) -> None:
        self._site_notes().model_copy(update=changes).save(self.folder / "sites.json")

    def _amend(self, **changes: object) -> None:
        path = self.folder / "status.json"
        Status.load(path).model_copy(update=changes).save(path)


@dataclass(frozen=True)
class RunStore:
    folder: Path

    def create(
        self, plan: Plan, rounds: int, start: Position | None = None, parent: Model | None = None
    ) -> FederatedRun:
        """`rounds` and `parent` are those of the first turn."""
        folder = files.private_folder(self.folder) / plan.run
        with files.new_folder(folder) as draft:
            plan.save(draft / "plan.json")
            status = Status(state="stopped", created_at=now(), rounds=rounds, rounds_done=0)
            status.save(draft / "status.json")
            run = FederatedRun(draft)
            run.save_position(start or Position(0, 0, {}), rounds)
            if parent:
                parent.save(run.parent_path)
        return FederatedRun(folder)

    def all(self) -> list[FederatedRun]:
        """Oldest first."""
        paths = sorted(self.folder.glob("[!.]*/plan.json"), key=lambda path: path.stat().st_mtime)
        return [FederatedRun(path.parent) for path in paths]

    def find(self, reference: str) -> FederatedRun:
        """The run whose id, or whose plan's hash, starts with `reference`."""
        found = [
            run
            for run in self.all()
            if run.id.startswith(reference) or run.plan.sha256.startswith(reference)
        ]
        if len(found) != 1:
            raise FedboldError(
                f"{reference!r} does not name one run. `coordinator status` lists them."
            )
        return found[0]
