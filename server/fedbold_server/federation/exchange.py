"""One request to every participant, and a signed reply from each, however long sites work.

A site connects anew after any fault, and is then asked again. That is safe: it repeats its saved
reply. So a site that has stayed connected since it was asked still has the request.
"""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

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
from fedbold_common.records import now
from fedbold_server.federation.waiting import Cause, Wait, WaitReport

NodeKeys = Callable[[], Mapping[Peer, bytes]]
"""Returns the key that each site connects with, or stops the run if one has been revoked."""

_MAX_ATTEMPTS = 20


def require_enrolled(peers: Iterable[Peer], keys: Mapping[Peer, bytes]) -> None:
    if gone := [peer.name for peer in peers if peer not in keys]:
        raise RunStoppedError(f"No longer enrolled with the plan's keys: {', '.join(gone)}.")


@dataclass(eq=False)
class _Awaited:
    peer: Peer
    connection: tuple[int, str] | None = None
    """The node that was last asked, and when it came online."""
    last_message: str = ""
    attempts: int = 0
    cause: Cause | None = None
    since: datetime = field(default_factory=now)
    held_up_seconds: float = 0.0

    def set_cause(self, cause: Cause | None) -> None:
        if cause != self.cause:
            self.cause, self.since = cause, now()


class Exchange:
    """`subject` says in words what is asked for, such as "round 2 of 4"."""

    def __init__(
        self,
        grid: Grid,
        node_keys: NodeKeys,
        report: WaitReport,
        subject: str,
        peers: Sequence[Peer],
        request: Request,
        body: bytes = b"",
    ) -> None:
        self._grid = grid
        self._node_keys = node_keys
        self._report = report
        self._subject = subject
        self._request = request
        self._record = {"header": request.to_bytes(), "body": body}
        self._digest = request.digest(body)
        self._awaited = {peer.name: _Awaited(peer) for peer in peers}
        self._sent: dict[str, _Awaited] = {}
        self._bodies: dict[str, bytes] = {}

    def run(self, patience: float) -> dict[str, bytes]:
        """Every participant's body by name. There is no partial result.

        `patience` is how many seconds a site may be away or undecided. Work has no limit.
        """
        began = last = time.monotonic()
        try:
            while self._awaited:
                self._ask()
                time.sleep(min(0.5, 0.02 + (last - began) / 10))
                self._collect()
                seconds, last = time.monotonic() - last, time.monotonic()
                self._count_wait(seconds, patience)
            self._node_keys()  # A site may have been revoked since it answered.
        finally:
            self._report.update([])
        return dict(sorted(self._bodies.items()))

    def _ask(self) -> None:
        keys = self._node_keys()
        require_enrolled((site.peer for site in self._awaited.values()), keys)
        online = {
            node.public_key: (node.node_id, node.last_activated_at)
            for node in self._grid.get_nodes()
        }
        due = []
        for site in self._awaited.values():
            if (connection := online.get(keys[site.peer])) is None:
                site.connection = None
                site.set_cause(Cause.ABSENT)
            elif connection != site.connection:
                site.set_cause(None)
                due.append((site, connection))
        absent = any(site.cause == Cause.ABSENT for site in self._awaited.values())
        # No site spends work or budget on a round that cannot finish yet.
        if not due or (absent and self._request.round_index is not None):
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
            site.set_cause(Cause.WORKING if site.attempts == 1 else Cause.ASKED_AGAIN)
            content = RecordDict({RECORD: ConfigRecord(dict(self._record))})
            messages.append(Message(content, connection[0], MESSAGE_TYPE))
        for (site, _), message_id in zip(due, self._grid.push_messages(messages), strict=True):
            self._sent[message_id], site.last_message = site, message_id

    def _collect(self) -> None:
        # Asked about a node that is away, Flower gives its message up, and drops a late reply.
        open_ids = [each for each, site in self._sent.items() if site.cause != Cause.ABSENT]
        for message in self._grid.pull_messages(open_ids) if open_ids else ():
            message_id = message.metadata.reply_to_message_id
            site = self._sent.pop(message_id, None)
            if site is None or site.peer.name not in self._awaited:
                continue
            is_latest = message_id == site.last_message
            if not message.has_error():
                self._receive(site, is_latest, *parts(message.content.config_records))
            elif is_latest:
                site.connection = None

    def _receive(self, site: _Awaited, is_latest: bool, header: bytes, body: bytes) -> None:
        name = site.peer.name
        reply = Reply.from_bytes(header, f"The reply of {name}")
        signature = bytes.fromhex(reply.signature or "")
        if reply.refusal == Refusal.NOT_APPROVED:
            # It connects anew once its operator has approved.
            site.attempts = 0
            if is_latest:
                site.set_cause(Cause.UNDECIDED)
        elif reply.refusal:
            raise RunStoppedError(f"{name} declined: {MEANINGS[reply.refusal]} ({reply.refusal}).")
        elif site.peer.signed(signed_content(self._digest, body), signature):
            self._bodies[name] = body
            del self._awaited[name]
        else:
            raise RunStoppedError(
                f"The reply of {name} is not signed with its key in the plan. Ask its operator "
                "whether the site's keys were replaced."
            )

    def _count_wait(self, seconds: float, patience: float) -> None:
        self._report.update(
            [
                Wait(site=name, subject=self._subject, cause=site.cause, since=site.since)
                for name, site in self._awaited.items()
                if site.cause
            ]
        )
        held_up = [
            site for site in self._awaited.values() if site.cause in (Cause.ABSENT, Cause.UNDECIDED)
        ]
        for site in held_up:
            site.held_up_seconds += seconds
        if any(site.held_up_seconds > patience for site in held_up):
            causes = "; ".join(f"{site.peer.name} ({site.cause})" for site in held_up)
            raise RunStoppedError(f"Waited {patience:g} s for {causes}.")
