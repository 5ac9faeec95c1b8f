"""One request to every participant, and a signed reply from each, however long sites work.

A site connects anew after any fault, and is then asked again. That is safe: it repeats its saved
reply. So a site that has stayed connected since it was asked still has the request.

Each reply is kept on disk as it comes, so the sites need never be connected at the same time.
"""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from fedbold_common.protocol.errors import MEANINGS, Refusal, RunStoppedError
from fedbold_common.protocol.messages import (
    MESSAGE_TYPE,
    RECORD,
    Reply,
    Request,
    parts,
    signed_content,
)
from fedbold_common.protocol.peer import Peer
from fedbold_server.federation.run_store import KeptReplies
from fedbold_server.federation.waiting import Cause, Wait, WaitReport

NodeKeys = Callable[[], Mapping[Peer, bytes]]
"""Returns the key that each site connects with, or stops the run if one has been revoked."""

Connection = tuple[int, str]
"""A node, and when it came online."""

_MAX_ATTEMPTS = 20
_POLL_SECONDS = 0.1


class HeldUpError(RunStoppedError):
    """Nothing is wrong, but the run has to wait for longer than its caller would."""


class DeclinedError(RunStoppedError):
    def __init__(self, site: str, refusal: Refusal) -> None:
        super().__init__(f"{site} declined: {MEANINGS[refusal]} ({refusal}).")
        self.site = site


def require_enrolled(peers: Iterable[Peer], keys: Mapping[Peer, bytes]) -> None:
    if gone := [peer.name for peer in peers if peer not in keys]:
        raise RunStoppedError(f"No longer enrolled with the plan's keys: {', '.join(gone)}.")


class Question:
    """A request with its body, and the place where its replies are kept."""

    def __init__(self, request: Request, body: bytes = b"", kept: KeptReplies | None = None):
        self.request, self.body, self.kept = request, body, kept
        self.header, self.digest = request.to_bytes(), request.digest(body)

    def kept_reply(self, site: str) -> bytes | None:
        return self.kept.load(site) if self.kept else None


@dataclass(eq=False)
class _Awaited:
    peer: Peer
    unanswered: list[Question]
    connection: Connection | None = None
    """The one on which it was last asked."""
    last_message: str = ""
    attempts: int = 0
    cause: Cause | None = None
    since: datetime = field(default_factory=lambda: datetime.now(UTC))
    asked_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    """A refusal dates from then: the site may have approved and reconnected before it arrives."""
    held_up_seconds: float = 0.0

    def set_cause(self, cause: Cause | None) -> None:
        if cause != self.cause:
            self.cause, self.since = cause, datetime.now(UTC)


class Exchange:
    """`subject` says in words what is asked for, such as "round 2 of 4".

    Each site answers all `questions` in a row. The later ones are asked ahead of their time, and
    their replies are only kept.
    """

    def __init__(
        self,
        grid: Grid,
        node_keys: NodeKeys,
        report: WaitReport,
        subject: str,
        peers: Sequence[Peer],
        questions: Sequence[Question],
    ) -> None:
        self._grid = grid
        self._node_keys = node_keys
        self._report = report
        self._subject = subject
        self._questions = questions
        self._awaited: dict[str, _Awaited] = {}
        self._sent: dict[str, tuple[_Awaited, Question]] = {}
        self._bodies: dict[str, bytes] = {}
        for peer in peers:
            if (reply := questions[0].kept_reply(peer.name)) is not None:
                self._bodies[peer.name] = reply
            if unanswered := [each for each in questions if each.kept_reply(peer.name) is None]:
                self._awaited[peer.name] = site = _Awaited(peer, unanswered)
                if wait := report.saved(peer.name, subject):
                    site.cause, site.since = wait.cause, wait.since

    def run(self, patience: float) -> dict[str, bytes]:
        """Every participant's body by name. There is no partial result.

        `patience` is how many seconds a site may be away or undecided. Work has no limit.
        """
        began = last = time.monotonic()
        while self._awaited:
            self._ask(self._due())
            time.sleep(min(0.5, 0.02 + (last - began) / 10))
            self._collect()
            seconds, last = time.monotonic() - last, time.monotonic()
            self._count_wait(seconds, patience)
        self._node_keys()  # A site may have been revoked since it answered.
        return dict(sorted(self._bodies.items()))

    def first_connected(self, patience: float) -> Peer:
        """Wait for any one of the sites, and ask it nothing."""
        while not (due := self._due()):
            time.sleep(_POLL_SECONDS)
            self._count_wait(_POLL_SECONDS, patience)
        self._report.update([])
        return due[0][0].peer

    def _due(self) -> list[tuple[_Awaited, Connection]]:
        """Return the sites that have not been asked on their present connection."""
        keys = self._node_keys()
        require_enrolled((site.peer for site in self._awaited.values()), keys)
        online = {
            node.public_key: (node.node_id, node.last_activated_at)
            for node in self._grid.get_nodes()
        }
        due = []
        for site in self._awaited.values():
            undecided = site.cause == Cause.UNDECIDED
            if (connection := online.get(keys[site.peer])) is None:
                site.connection = None
                site.set_cause(Cause.UNDECIDED if undecided else Cause.ABSENT)
            elif undecided and site.since >= datetime.fromisoformat(connection[1]):
                continue
            elif connection != site.connection:
                site.set_cause(None)
                due.append((site, connection))
        return due

    def _ask(self, due: list[tuple[_Awaited, Connection]]) -> None:
        if not due:
            return
        messages = []
        for site, connection in due:
            if site.attempts == _MAX_ATTEMPTS:
                raise RunStoppedError(
                    f"{site.peer.name} was asked {site.attempts} times for {self._subject}, and no "
                    "answer arrived. Its operator can see why in the messages of `site-client "
                    "serve`."
                )
            site.connection, site.attempts = connection, site.attempts + 1
            site.asked_at = datetime.now(UTC)
            site.set_cause(Cause.WORKING if site.attempts == 1 else Cause.ASKED_AGAIN)
            question = site.unanswered[0]
            record = ConfigRecord({"header": question.header, "body": question.body})
            messages.append(Message(RecordDict({RECORD: record}), connection[0], MESSAGE_TYPE))
        for (site, _), message_id in zip(due, self._grid.push_messages(messages), strict=True):
            self._sent[message_id], site.last_message = (site, site.unanswered[0]), message_id

    def _collect(self) -> None:
        # Asked about a node that is away, Flower gives its message up, and drops a late reply.
        open_ids = [each for each, (site, _) in self._sent.items() if site.cause != Cause.ABSENT]
        for message in self._grid.pull_messages(open_ids) if open_ids else ():
            message_id = message.metadata.reply_to_message_id
            site, question = self._sent.pop(message_id, (None, None))
            if site is None or site.unanswered[:1] != [question]:
                continue
            is_latest = message_id == site.last_message
            if not message.has_error():
                self._receive(site, is_latest, *parts(message.content.config_records))
            elif is_latest:
                site.connection = None

    def _receive(self, site: _Awaited, is_latest: bool, header: bytes, body: bytes) -> None:
        name, question = site.peer.name, site.unanswered[0]
        reply = Reply.from_bytes(header, f"The reply of {name}")
        signature = bytes.fromhex(reply.signature or "")
        if reply.refusal == Refusal.NOT_APPROVED:
            # It connects anew once its operator has approved.
            site.attempts = 0
            if is_latest:
                site.cause, site.since = Cause.UNDECIDED, site.asked_at
        elif reply.refusal:
            raise DeclinedError(name, reply.refusal)
        elif site.peer.signed(signed_content(question.digest, body), signature):
            if question.kept:
                question.kept.keep(name, body)
            if question is self._questions[0]:
                self._bodies[name] = body
            site.unanswered.pop(0)
            site.connection, site.attempts = None, 0
            if not site.unanswered:
                del self._awaited[name]
        else:
            raise RunStoppedError(
                f"The reply of {name} is not signed with its key in the plan. Ask its operator "
                "whether the site's keys were replaced."
            )

    def _count_wait(self, seconds: float, patience: float) -> None:
        waits = [
            Wait(site=name, subject=self._subject, cause=site.cause, since=site.since)
            for name, site in self._awaited.items()
            if site.cause
        ]
        self._report.update(waits)
        held_up = [self._awaited[each.site] for each in waits if each.holds_up]
        for site in held_up:
            site.held_up_seconds += seconds
        # Work that is under way is heard out, since its site may not be back for a day.
        all_idle = len(held_up) == len(self._awaited)
        if all_idle and any(site.held_up_seconds > patience for site in held_up):
            causes = "; ".join(f"{site.peer.name} ({site.cause})" for site in held_up)
            raise HeldUpError(f"Waited {patience:g} s for {causes}.")
