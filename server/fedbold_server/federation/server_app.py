"""The Flower ServerApp, which a deployment and a simulation both run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from flwr.app import Context
from flwr.serverapp import Grid, ServerApp
from pydantic import ValidationError

from fedbold_common.arrays import Arrays, ArraySpec, pack, require_layout, unpack
from fedbold_common.job import Job
from fedbold_common.progress import Progress, silent
from fedbold_common.protocol.errors import RunStoppedError
from fedbold_common.protocol.masks import unmasked_sum
from fedbold_common.protocol.messages import Readiness, Request
from fedbold_common.protocol.peer import Peer
from fedbold_common.protocol.plan import Turn
from fedbold_server.federation.exchange import Exchange, NodeKeys
from fedbold_server.federation.execution import Execution
from fedbold_server.federation.run_store import FederatedRun, Position
from fedbold_server.federation.waiting import WaitReport


@dataclass(frozen=True)
class Watch:
    """Who hears of a run, and how many seconds they will wait for a site."""

    tell: Callable[[str], None] = lambda message: None
    progress: Progress = silent
    patience: float = 600.0


Ask = Callable[[str, Sequence[Peer], Request, bytes], dict[str, bytes]]
"""Takes words for what is asked, the sites, the request and its body. Returns their bodies."""


def server_app(execution: Execution, watch: Watch, node_keys: NodeKeys) -> ServerApp:
    """An app that takes a run from its checkpoint through its last turn."""
    app, run = ServerApp(), execution.run

    @app.main()
    def main(grid: Grid, _: Context) -> None:
        report = WaitReport(run.folder, watch.tell)

        def ask(
            about: str, peers: Sequence[Peer], request: Request, body: bytes
        ) -> dict[str, bytes]:
            exchange = Exchange(grid, node_keys, report, about, peers, request, body)
            return exchange.run(watch.patience)

        if left := execution.left():
            tags = _offer(run, left, ask, watch)
            for turn in left:
                _run_turn(execution, turn, tags, ask, watch)

    return app


def _offer(run: FederatedRun, left: list[Turn], ask: Ask, watch: Watch) -> dict[str, str]:
    """Have every site approve and get ready before any spends, and return their cohort tags."""
    peers = list(dict.fromkeys(peer for each in left for peer in each.peers))
    request = Request(plan=run.plan, turn=left[0].index)
    replies = ask(f"readiness for plan {run.plan.short_hash}", peers, request, b"")
    try:
        ready = {name: Readiness.model_validate_json(body) for name, body in replies.items()}
    except ValidationError as error:
        raise RunStoppedError("A site's answer to the offer cannot be read.") from error
    run.note_stated({name: each.stated for name, each in ready.items() if each.stated})
    watch.tell(f"Ready: {', '.join(replies)}.")
    return {name: each.cohort_tag for name, each in ready.items()}


def _run_turn(
    execution: Execution, turn: Turn, tags: dict[str, str], ask: Ask, watch: Watch
) -> None:
    run, job, parent = execution.run, execution.job(turn), execution.parent(turn)
    position = run.position()
    if position.turn != turn.index or position.rounds_done == 0:
        position = Position(turn.index, 0, job.start())
    run.save_position(position, job.rounds)
    within = ""
    if len(run.plan.turns) > 1:
        within = f" of {turn.title}"
        run.mark("running", f"Step {turn.index + 1} of {len(run.plan.turns)}: {turn.title}.")
    watch.progress(f"Federated {turn.title}", position.rounds_done, job.rounds)
    for index in range(position.rounds_done, job.rounds):
        about = f"round {index + 1} of {job.rounds}{within}"
        request = Request(
            plan=run.plan,
            turn=turn.index,
            round_index=index,
            parent=parent.sha256 if parent else None,
            cohort_tags={peer.name: tags[peer.name] for peer in turn.peers},
        )
        replies = ask(about, turn.peers, request, pack(job.request(position.state, index)))
        total = _total(replies, job, index)
        state = job.update(dict(position.state), total, index)
        if not all(np.isfinite(array).all() for array in state.values()):
            raise RunStoppedError(f"The weights are not finite after {about}.")
        position = Position(turn.index, index + 1, state)
        run.save_position(position, job.rounds)
        watch.tell(f"Finished {about}{_loss(total)}.")
        watch.progress(f"Federated {turn.title}", index + 1, job.rounds)
    execution.finish(turn, job, position.state)


def _total(replies: dict[str, bytes], job: Job[Any], round_index: int) -> Arrays:
    declared = {
        name: ArraySpec(each.shape, "uint64") for name, each in job.gives(round_index).items()
    }
    masked = [unpack(body, f"The reply of {name}") for name, body in replies.items()]
    for name, arrays in zip(replies, masked, strict=True):
        require_layout(arrays, declared, f"The reply of {name}")
    return unmasked_sum(masked)


def _loss(total: Arrays) -> str:
    if "loss" not in total or "count" not in total:
        return ""
    subjects = total["count"].sum()
    return f": loss {total['loss'].sum() / subjects:.4f} over {subjects:.0f} subjects"
