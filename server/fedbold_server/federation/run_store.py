"""A run on the coordinator's disk: its plan, its checkpoint and how it last ended."""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

import numpy as np
from filelock import FileLock, Timeout
from pydantic import Field, JsonValue

from fedbold_common import files
from fedbold_common.arrays import Arrays, Checkpoint
from fedbold_common.errors import FedboldError
from fedbold_common.models.card import Description
from fedbold_common.models.model_file import Model
from fedbold_common.protocol.plan import Plan, Stage, Turn
from fedbold_common.protocol.processes import exclusive, is_held
from fedbold_common.records import Document, now
from fedbold_server.federation.waiting import forget_waits

State = Literal["running", "waiting", "stopped", "finished", "replaced"]
"""A run is running while a command has it, and waiting while `coordinator serve` does."""

_OPEN_FILE = "open.json"
_HANDOVER_SECONDS = 60


class Status(Document):
    state: State
    created_at: datetime
    rounds: int
    rounds_done: int
    note: str = ""


class OpenRun(Document):
    """Marks a run that goes on, with or without a command, and holds what that command allowed."""

    sites: tuple[str, ...]
    plugins: tuple[str, ...]
    opened_ns: int


@dataclass(frozen=True)
class KeptReplies:
    """The checked replies to one request, which wait on disk for the other sites' replies."""

    folder: Path

    def load(self, site: str) -> bytes | None:
        return path.read_bytes() if (path := self._path(site)).exists() else None

    def keep(self, site: str, body: bytes) -> None:
        files.write_bytes(self._path(site), body)

    def forget(self, site: str) -> None:
        self._path(site).unlink(missing_ok=True)

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _path(self, site: str) -> Path:
        return self.folder / f"{site}.reply"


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
    LOCK = "lock"

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.plan_path = folder / "plan.json"
        self.model_path = folder / "model.safetensors"
        self.parent_path = folder / "parent.safetensors"
        self.report_path = folder / "report.html"
        self.lock_path = folder / self.LOCK
        self.plan = Plan.load(self.plan_path)
        self.id = self.plan.run
        self.readiness = KeptReplies(folder / "replies" / "offer")
        self._checkpoint = Checkpoint(folder / "checkpoint.safetensors")

    def status(self) -> Status:
        status = Status.load(self.folder / "status.json")
        if status.state == "running" and not is_held(self.lock_path):
            if self.is_open:
                return status.model_copy(update={"state": "waiting"})
            return status.model_copy(update={"state": "stopped", "note": "Its command was killed."})
        return status

    def mark(self, state: State, note: str = "") -> None:
        if state != "running":
            (self.folder / _OPEN_FILE).unlink(missing_ok=True)
        if state in ("finished", "replaced"):
            shutil.rmtree(self.folder / "replies", ignore_errors=True)
        self._amend(state=state, note=note)

    @property
    def is_open(self) -> bool:
        return (self.folder / _OPEN_FILE).exists()

    def open(self, plugins: Sequence[str]) -> None:
        """Mark it as running, which it stays until it is marked otherwise."""
        forget_waits(self.folder)
        self.mark("running")
        opened = OpenRun(
            sites=tuple(self.plan.names), plugins=tuple(plugins), opened_ns=time.time_ns()
        )
        opened.save(self.folder / _OPEN_FILE)

    def carrier_lock(self) -> FileLock:
        """Return the lock of whoever asks the sites: a command, or else `coordinator serve`."""
        return FileLock(self.folder / "carrier.lock", mode=files.OWNER_ONLY)

    @contextmanager
    def taken(self) -> Iterator[None]:
        """Hold the run for one command. The service lets go when it sees the first lock."""
        with exclusive(self.lock_path, f"Run {self.id} is running. End its command first."):
            try:
                carrying = self.carrier_lock().acquire(timeout=_HANDOVER_SECONDS)
            except Timeout as error:
                raise FedboldError(
                    f"`coordinator serve` does not let go of run {self.id}. Restart it."
                ) from error
            with carrying:
                yield

    def replies_to(self, request_digest: bytes) -> KeptReplies:
        return KeptReplies(self.folder / "replies" / request_digest.hex())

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

    def open_runs(self) -> dict[Path, OpenRun]:
        """Return the runs that go on, by their folders. No plan is read, so it is quick."""
        found = {}
        for path in sorted(self.folder.glob(f"[!.]*/{_OPEN_FILE}")):
            with suppress(FileNotFoundError, FedboldError):
                found[path.parent] = OpenRun.load(path)
        return found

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
