"""The Flower ServerApp, which a deployment and a simulation both run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
from flwr.app import Context
from flwr.serverapp import Grid, ServerApp
from pydantic import ValidationError

from fedbold_common.arrays import Arrays, ArraySpec, pack, require_layout, unpack
from fedbold_common.errors import FedboldError
from fedbold_common.job import Job
from fedbold_common.progress import Progress, silent
from fedbold_common.protocol.errors import RunStoppedError
from fedbold_common.protocol.masks import unmasked_sum
from fedbold_common.protocol.messages import Readiness, Request
from fedbold_common.protocol.peer import Peer
from fedbold_common.protocol.plan import Turn
from fedbold_server.federation.exchange import DeclinedError, Exchange, NodeKeys, Question
from fedbold_server.federation.execution import Execution
from fedbold_server.federation.run_store import FederatedRun, KeptReplies, Position
from fedbold_server.federation.waiting import WaitReport


@dataclass(frozen=True)
class Watch:
    """Who hears of a run, and how many seconds they will wait for a site."""

    tell: Callable[[str], None] = lambda message: None
    progress: Progress = silent
    patience: float = 600.0


Ask = Callable[[str, Sequence[Peer], Sequence[Question]], Exchange]
"""Takes words for what is asked, the sites and the questions."""


def server_app(execution: Execution, watch: Watch, node_keys: NodeKeys) -> ServerApp:
    """An app that takes a run from its checkpoint through its last turn."""
    app, run = ServerApp(), execution.run

    @app.main()
    def main(grid: Grid, _: Context) -> None:
        if not (left := execution.left()):
            return
        ask = partial(Exchange, grid, node_keys, WaitReport(run.folder, watch.tell))
        try:
            tags = _offer(run, left, ask, watch)
            while left := execution.left():
                _run_turn(execution, _next_turn(run, left, ask, watch), tags, ask, watch)
        except DeclinedError as error:
            run.readiness.forget(error.site)  # When the run is resumed, it looks at its data anew.
            raise

    return app


def _offer(run: FederatedRun, left: list[Turn], ask: Ask, watch: Watch) -> dict[str, str]:
    """Have every site approve and get ready before any spends, and return their cohort tags."""
    peers = list(dict.fromkeys(peer for each in left for peer in each.peers))
    request = Request(plan=run.plan, turn=left[0].index)
    were_ready = all(run.readiness.load(peer.name) for peer in peers)
    about = f"readiness for plan {run.plan.short_hash}"
    replies = ask(about, peers, [Question(request, kept=run.readiness)]).run(watch.patience)
    try:
        ready = {name: Readiness.model_validate_json(body) for name, body in replies.items()}
    except ValidationError as error:
        for name in replies:
            run.readiness.forget(name)
        raise RunStoppedError("A site's answer to the offer cannot be read.") from error
    run.note_stated({name: each.stated for name, each in ready.items() if each.stated})
    if not were_ready:
        watch.tell(f"Ready: {', '.join(replies)}.")
    return {name: each.cohort_tag for name, each in ready.items()}


def _next_turn(run: FederatedRun, left: list[Turn], ask: Ask, watch: Watch) -> Turn:
    """Sites validate alone, so they do it in the order in which they turn up."""
    position = run.position()
    turns = {each.peers[0]: each for each in left if each.stage == left[0].stage}
    if begun := [each for each in left if each.index == position.turn and position.rounds_done]:
        return begun[0]
    if len(turns) == 1:
        return left[0]
    waiting = ask(left[0].task.title, list(turns), [Question(Request(plan=run.plan))])
    return turns[waiting.first_connected(watch.patience)]


def _run_turn(
    execution: Execution, turn: Turn, tags: dict[str, str], ask: Ask, watch: Watch
) -> None:
    run, job, parent = execution.run, execution.job(turn), execution.parent(turn)
    execution.hand_on(turn)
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
        body = pack(job.request(position.state, index))
        # Rounds with one request are answered in one visit.
        at_once = range(index, index + job.rounds_at_once(position.state, index))
        requests = [request.model_copy(update={"round_index": each}) for each in at_once]
        kept = [run.replies_to(each.digest(body)) for each in requests]
        questions = list(map(Question, requests, repeat(body), kept))
        total = _total(ask(about, turn.peers, questions).run(watch.patience), job, index, kept[0])
        state = job.update(dict(position.state), total, index)
        if not all(np.isfinite(array).all() for array in state.values()):
            raise RunStoppedError(f"The weights are not finite after {about}.")
        position = Position(turn.index, index + 1, state)
        run.save_position(position, job.rounds)
        kept[0].clear()
        watch.tell(f"Finished {about}{_loss(total)}.")
        watch.progress(f"Federated {turn.title}", index + 1, job.rounds)
    execution.finish(turn, job, position.state)


def _total(replies: dict[str, bytes], job: Job[Any], round_index: int, kept: KeptReplies) -> Arrays:
    declared = {
        name: ArraySpec(each.shape, "uint64") for name, each in job.gives(round_index).items()
    }
    masked = []
    for name, body in replies.items():
        try:
            masked.append(unpack(body, f"The reply of {name}"))
            require_layout(masked[-1], declared, f"The reply of {name}")
        except FedboldError:
            kept.forget(name)
            raise
    return unmasked_sum(masked)


def _loss(total: Arrays) -> str:
    if "loss" not in total or "count" not in total:
        return ""
    subjects = total["count"].sum()
    return f": loss {total['loss'].sum() / subjects:.4f} over {subjects:.0f} subjects"
