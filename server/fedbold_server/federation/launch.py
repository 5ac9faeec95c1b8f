"""Plan a run, carry it out through `coordinator serve`, and publish what it made.

run = open_run(home, task, publish_as="encoder")
model = carry_out(home, run, Watch(tell=print))
"""

import time
from collections.abc import Sequence
from functools import partial

import httpx
from flwr.serverapp import ServerApp

from fedbold_common.encoders.lookup import allowed_plugins
from fedbold_common.errors import FedboldError
from fedbold_common.learning.pretraining import pretraining_task
from fedbold_common.learning.tasks import PretrainTask, Task
from fedbold_common.models.card import Description
from fedbold_common.models.model_file import Model
from fedbold_common.protocol.errors import RunStoppedError
from fedbold_common.protocol.peer import Peer
from fedbold_common.protocol.plan import RELEASE, Continuation, Plan, Stage, new_plan
from fedbold_common.records import now
from fedbold_server.federation import link, publishing
from fedbold_server.federation._flower import LinkGrid
from fedbold_server.federation.exchange import HeldUpError, require_enrolled
from fedbold_server.federation.execution import Execution
from fedbold_server.federation.run_store import FederatedRun, Finding, Position
from fedbold_server.federation.server_app import Watch, server_app
from fedbold_server.home import CoordinatorHome

_RETRY_SECONDS = 0.5
_UNFINISHED = ("running", "waiting", "stopped")


def open_run(
    home: CoordinatorHome,
    work: Task | Sequence[Stage],
    sites: Sequence[str] | None = None,
    publish_as: str | None = None,
    allow_non_private: bool = False,
    description: Description | None = None,
) -> FederatedRun:
    """Return the unfinished run that asks for just this, with its approvals, or a new one.

    `sites` and `publish_as` are for a single task, as stages name their own.
    """
    peers = home.members.peers(_sites_of(work) if isinstance(work, Sequence) else sites)
    plan = new_plan(work, peers, publish_as, description=description)
    protected = plan.noised or plan.stages[0].task.needs.public_scans
    if plan.publish_as and not (protected or allow_non_private):
        raise FedboldError(
            "This run adds no noise, so its result could reveal who was in the study. For "
            "consented scans, add --allow-non-private."
        )
    asked = partial(Plan.model_dump, exclude={"run", "continues"})
    for run in reversed(home.runs.all()):
        if asked(run.plan) == asked(plan) and run.status().state in _UNFINISHED:
            return run
    return _create(home, plan)


def resume_run(
    home: CoordinatorHome, run: FederatedRun, without: Sequence[str] = (), replace: bool = False
) -> FederatedRun:
    """Return the run less these sites, under a new plan if asked or if a masked stage has them."""
    _require_stopped(run)
    if strangers := set(without) - set(run.plan.names):
        raise FedboldError(f"Run {run.id} has no site called {', '.join(sorted(strangers))}.")
    masked = [each for each in execution_of(home, run).left() if not each.task.validates]
    if replace or any(name in each.stage.sites for each in masked for name in without):
        return replan(home, run, without)
    with run.taken():
        run.drop_sites(without)
    return run


def stop_run(run: FederatedRun, note: str = "It was stopped by `coordinator stop`.") -> None:
    """Ask the sites nothing more until the run is resumed."""
    _require_stopped(run)
    with run.taken():
        run.mark("stopped", note)


def replan(home: CoordinatorHome, run: FederatedRun, without: Sequence[str] = ()) -> FederatedRun:
    """Replace a stopped run by one under a new plan, which each site must approve.

    Finished stages are kept. So are the finished rounds of a run without noise. A stage with noise
    starts again, because each site's share of the noise depends on who takes part.
    """
    plan, gone = run.plan, {*without, *run.dropped_sites()}
    _require_stopped(run)
    with run.taken():
        stages = [
            stage.model_copy(update={"sites": sites})
            for stage in _unfinished_stages(home, run)
            if (sites := tuple(name for name in stage.sites if name not in gone))
            or not stage.task.validates
        ]
        if not _sites_of(stages):
            raise FedboldError(f"No site would be left in run {run.id}.")
        peers, continues = home.members.peers(_sites_of(stages)), _continuation(run)
        successor = new_plan(stages, peers, continues=continues, description=plan.description)
        new = _create(home, successor, run.position() if continues else None)
        run.mark("replaced", f"Run {new.id} took its place.")
        publishing.clear_handed_on(home.registry, run)
    return new


def carry_out(home: CoordinatorHome, run: FederatedRun, watch: Watch) -> Model | Finding:
    """Run the rounds that are left, and then publish.

    If its patience runs out or it is interrupted, `coordinator serve` carries the run on.
    """
    _require_stopped(run)
    require_own_release(run)
    _stop_rivals(home, run, watch)
    execution = execution_of(home, run)
    with run.taken():
        try:
            run.open(allowed_plugins())
            if execution.left():
                node_keys = partial(enrolled_keys, home, run)
                node_keys()  # Before waiting for anything.
                run_on_sites(home, server_app(execution, watch, node_keys), watch)
            result = execution.conclude()
            publishing.publish_ended(home.registry, run)
        except HeldUpError as error:
            raise HeldUpError(f"{error}\n{_goes_on(run)}") from error
        except (FedboldError, OSError) as error:
            run.mark("stopped", str(error))
            raise RunStoppedError(
                f"{error}\nRun {run.id} stopped {run.progress()}. `coordinator resume {run.id}` "
                "goes on; add --without SITE to do so without a site, or --new-plan."
            ) from error
        except KeyboardInterrupt:
            watch.tell(_goes_on(run))
            raise
        except BaseException as error:
            run.mark("stopped", f"Its command failed ({type(error).__name__}).")
            raise
        run.mark("finished", _outcome(home, run, result))
        publishing.clear_handed_on(home.registry, run)
    return result


def _goes_on(run: FederatedRun) -> str:
    return (
        f"Run {run.id} waits {run.progress()}. `coordinator serve` carries it on as sites connect. "
        f"`coordinator resume {run.id}` follows it and publishes, or with --without SITE leaves a "
        f"site out; `coordinator stop {run.id}` halts it."
    )


def _outcome(home: CoordinatorHome, run: FederatedRun, result: Model | Finding) -> str:
    if not (isinstance(result, Model) and (name := run.plan.publish_as)):
        return ""
    catalogue = home.registry.catalogue()
    version = f"{name}@{catalogue.version_number(name, result.sha256)}"
    held = catalogue.held(name, result.sha256)
    return f"Held back as {version}. {held}" if held else f"Published as {name}."


def _stop_rivals(home: CoordinatorHome, run: FederatedRun, watch: Watch) -> None:
    """A command given again with other options is a correction: the first must spend no more."""
    for other in map(FederatedRun, home.runs.open_runs()):
        same_name = run.plan.publish_as and other.plan.publish_as == run.plan.publish_as
        if same_name and other.id != run.id and other.status().state == "waiting":
            stop_run(other, f"Run {run.id} publishes under the same name.")
            watch.tell(f"Stopped run {other.id}, which publishes under the same name.")


def require_own_release(run: FederatedRun) -> None:
    if run.plan.release != RELEASE:
        raise FedboldError(
            f"Run {run.id} was planned by fedbold {run.plan.release}, and this is {RELEASE}. Go on "
            f"with `coordinator resume {run.id} --new-plan`."
        )


def execution_of(home: CoordinatorHome, run: FederatedRun) -> Execution:
    return Execution(run, lambda model, _: publishing.hand_on(home.registry, model))


def enrolled_keys(home: CoordinatorHome, run: FederatedRun) -> dict[Peer, bytes]:
    """Revoking any site that is still in a run stops it, even in a stage that does not ask it."""
    keys, dropped = home.members.node_keys(), run.dropped_sites()
    require_enrolled((peer for peer in run.plan.participants if peer.name not in dropped), keys)
    return keys


def _create(home: CoordinatorHome, plan: Plan, start: Position | None = None) -> FederatedRun:
    """Whatever would stop the run at its first job, or at publishing, stops it now."""
    first, parent = plan.first_model_turn, None
    if named := first.task.needs.parent:
        parent = home.registry.get(named.name)
        if parent.sha256 != named.sha256:
            raise FedboldError(f"{named.name!r} was replaced after the plan was made.")
    job = first.job(parent, "cpu")
    for stage in plan.stages:
        if stage.publish_as and stage.task.makes:
            classes = stage.task.needs.classes or (parent.card.classes if parent else None)
            home.registry.require_successor(stage.publish_as, stage.task.makes, plan.atlas, classes)
    if first.index:
        job = plan.turns[0].job(None, "cpu")
    return home.runs.create(plan, job.rounds, start, parent)


def _sites_of(stages: Sequence[Stage]) -> list[str]:
    return sorted({name for stage in stages for name in stage.sites})


def _unfinished_stages(home: CoordinatorHome, run: FederatedRun) -> list[Stage]:
    """The first of them names the model that it starts from, which is published for that."""
    turns = run.plan.turns
    turn = turns[min(run.position().turn, len(turns) - 1)]
    start = Model.load(run.stage_path(turn.follows)) if turn.follows else None
    task = turn.task_from(start)
    place = run.plan.stages.index(turn.stage)
    if start and (parent := task.needs.parent):
        version = publishing.publish_replaced(home.registry, run, run.plan.stages[:place])
        named = {"name": version, "privacy": start.card.privacy}
        task = task.model_copy(update={"parent": parent.model_copy(update=named)})
    if isinstance(task, PretrainTask) and run.plan.release != RELEASE:
        task = _with_todays_settings(task)
    later = run.plan.stages[place + 1 :]
    return [turn.stage.model_copy(update={"task": task}), *later]


def _continuation(run: FederatedRun) -> Continuation | None:
    """Only a run without noise, by this release, can hand its finished rounds on."""
    plan, done = run.plan, run.position().rounds_done
    if plan.noised or plan.release != RELEASE or not 0 < done < run.status().rounds:
        return None
    earlier = plan.continues.contributors if plan.continues else ()
    if done > plan.first_round:
        earlier = tuple(dict.fromkeys([*earlier, *plan.contributors]))
    return Continuation(plan=plan.sha256, first_round=done, contributors=earlier)


def _with_todays_settings(task: PretrainTask) -> PretrainTask:
    """A task spells out its release's defaults, which another release may not be able to run."""
    terms = task.privacy.model_dump() if task.privacy else {"private": False}
    return pretraining_task(task.encoder, task.atlas, recipe=task.recipe, seed=task.seed, **terms)


def _require_stopped(run: FederatedRun) -> None:
    if (status := run.status()).state not in ("stopped", "waiting"):
        raise FedboldError(f"Run {run.id} is {status.state}. {status.note}".strip())


def run_on_sites(home: CoordinatorHome, app: ServerApp, watch: Watch) -> None:
    """If `serve` restarts or stalls, wait for it and call `app` again, which must resume."""
    reached = told = False
    waited = 0.0
    while True:
        attempt_began = time.monotonic()
        try:
            with link.connect(home) as client, link.flower_run(client) as run:
                reached, told = True, False
                grid = LinkGrid(client, run)
                try:
                    return app(grid, grid.context)
                finally:
                    attempt_began = time.monotonic()
        except (httpx.HTTPError, link.NotServingError) as error:
            if isinstance(error, link.NotServingError) and not reached:
                raise
            if not told:
                watch.tell(
                    f"Waiting for `coordinator serve`: it does not answer ({error}; since "
                    f"{now():%Y-%m-%d %H:%M:%S} UTC)."
                )
                told = True
            time.sleep(_RETRY_SECONDS)
            waited += time.monotonic() - attempt_began
            if waited > watch.patience:
                raise HeldUpError(
                    f"Waited {watch.patience:g} s for `coordinator serve`. See that it runs."
                ) from error
