"""When a run's models reach the registry: unlisted while it lasts, and signed once it ends."""

from collections.abc import Sequence

from fedbold_common import files
from fedbold_common.errors import FedboldError
from fedbold_common.models.model_file import Model
from fedbold_common.protocol.plan import Stage
from fedbold_common.protocol.registry_format import stage_file
from fedbold_server.federation.run_store import FederatedRun
from fedbold_server.registry import Registry

_UNFINISHED = "Its plan was replaced before it ended."


def hand_on(registry: Registry, model: Model) -> None:
    """Let the next stage's sites fetch a model by its hash. That takes no signing key."""
    if not (path := registry.folder / stage_file(model.sha256)).exists():
        files.write_bytes(path, model.to_bytes(), files.WORLD_READABLE)


def clear_handed_on(registry: Registry, run: FederatedRun) -> None:
    for stage in run.plan.stages[:-1]:
        if stage.task.makes and (path := run.stage_path(stage)).exists():
            (registry.folder / stage_file(Model.load(path).sha256)).unlink(missing_ok=True)


def publish_ended(registry: Registry, run: FederatedRun) -> None:
    """Publish each name's last result. If the model is held back, so is what led to it."""
    if not (stages := _last_of_each_name(run.plan.stages)):
        return
    *earlier, last = stages
    version = _publish(registry, run, last, None)
    held = registry.catalogue().held(str(last.publish_as), _result(run, last).sha256)
    for stage in earlier:
        _publish_step(registry, run, stage, held and f"It led to {version}, which is held back.")


def publish_replaced(registry: Registry, run: FederatedRun, finished: Sequence[Stage]) -> str:
    """Publish a replaced plan's finished stages, and return the last one's name and version."""
    versions = [
        _publish_step(registry, run, stage, _UNFINISHED) for stage in _last_of_each_name(finished)
    ]
    return versions[-1]


def _publish_step(registry: Registry, run: FederatedRun, stage: Stage, hold: str | None) -> str:
    """An encoder scores nobody, so it is held back only where it would replace another."""
    catalogue, name = registry.catalogue(), str(stage.publish_as)
    if number := catalogue.version_number(name, _result(run, stage).sha256):
        return f"{name}@{number}"
    harmless = stage.task.makes == "encoder" and name not in catalogue.models
    return _publish(registry, run, stage, None if harmless else hold)


def _publish(registry: Registry, run: FederatedRun, stage: Stage, hold: str | None) -> str:
    model, name = _result(run, stage), str(stage.publish_as)
    try:
        # A result without privacy terms was allowed when the run was opened or, for an evaluated
        # model, when that was published.
        registry.publish(model, name, allow_non_private=True, hold=hold)
    except FedboldError as error:
        raise FedboldError(f"{error} The finished model is {run.stage_path(stage)}.") from error
    return f"{name}@{registry.catalogue().version_number(name, model.sha256)}"


def _last_of_each_name(stages: Sequence[Stage]) -> list[Stage]:
    return list({stage.publish_as: stage for stage in stages if stage.publish_as}.values())


def _result(run: FederatedRun, stage: Stage) -> Model:
    return Model.load(run.stage_path(stage))
