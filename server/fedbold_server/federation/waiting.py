"""Whom a run waits for, for what and since when: told as it runs, and kept on disk."""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from enum import StrEnum
from pathlib import Path

from fedbold_common.protocol.errors import MEANINGS, Refusal
from fedbold_common.records import Document, Record, now

_FILE = "waiting.json"
_WORTH_SHOWING = timedelta(seconds=2)
_WORTH_TELLING = timedelta(seconds=10)
_TELL_AGAIN_SECONDS = 60


class Cause(StrEnum):
    ABSENT = "it is not connected"
    UNDECIDED = MEANINGS[Refusal.NOT_APPROVED]
    WORKING = "it is working"
    ASKED_AGAIN = "it is working, and was asked again after a lost message or connection"


class Wait(Record):
    site: str
    subject: str
    cause: Cause
    since: datetime

    def __str__(self) -> str:
        return (
            f"Waiting for {self.site}: {self.cause} ({self.subject}; since "
            f"{self.since:%Y-%m-%d %H:%M:%S} UTC)."
        )

    @property
    def holds_up(self) -> bool:
        """Whether it lasts until the site's operator or scheduler acts."""
        return self.cause in (Cause.ABSENT, Cause.UNDECIDED)

    def declined_after(self, moment: datetime) -> bool:
        return self.cause == Cause.UNDECIDED and self.since >= moment

    def is_notable(self, after: timedelta = _WORTH_SHOWING) -> bool:
        """Any wait but for a moment's ordinary work."""
        return self.cause != Cause.WORKING or now() - self.since >= after


class Waits(Document):
    waits: tuple[Wait, ...]


class WaitReport:
    def __init__(self, run_folder: Path, tell: Callable[[str], None]) -> None:
        self._path = run_folder / _FILE
        self._tell = tell
        self._saved = list(current_waits(run_folder))
        self._told_at: dict[Wait, float] = dict.fromkeys(self._saved, time.monotonic())

    def saved(self, site: str, subject: str) -> Wait | None:
        """Return a wait that was under way when the run was last carried."""
        return next((w for w in self._saved if (w.site, w.subject) == (site, subject)), None)

    def update(self, waits: list[Wait]) -> None:
        if waits != self._saved:
            Waits(waits=tuple(waits)).save(self._path)
            self._saved = waits
        moment = time.monotonic()
        self._told_at = {
            wait: told_at
            for wait, told_at in self._told_at.items()
            if moment - told_at < _TELL_AGAIN_SECONDS
        }
        for wait in waits:
            if wait not in self._told_at and wait.is_notable(_WORTH_TELLING):
                self._told_at[wait] = moment
                self._tell(str(wait))


def current_waits(run_folder: Path) -> tuple[Wait, ...]:
    """Meaningful only while the run is running or waiting."""
    with suppress(FileNotFoundError):
        return Waits.load(run_folder / _FILE).waits
    return ()


def forget_waits(run_folder: Path) -> None:
    (run_folder / _FILE).unlink(missing_ok=True)


def may_ask_soon(run_folder: Path, site: str, connected_at: datetime) -> bool:
    """Whether a site that stays may be asked more: it owes a reply, or nobody holds the run up."""
    waits = current_waits(run_folder)
    owes = any(each.site == site and not each.declined_after(connected_at) for each in waits)
    return owes or not any(each.holds_up for each in waits)
