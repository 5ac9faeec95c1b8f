"""Turn a plan's task into the job that the coordinator and each site run."""

from collections.abc import Sequence

from fedbold_common.data.atlases import require_same_atlas
from fedbold_common.encoders.lookup import make_encoder
from fedbold_common.errors import FedboldError
from fedbold_common.job import Job, run_here
from fedbold_common.learning.private_training import TrainJob
from fedbold_common.learning.tasks import PretrainTask, Task, TrainTask
from fedbold_common.learning.validation import EvaluateJob
from fedbold_common.models.card import Card, Contributor
from fedbold_common.models.model_file import Model

__all__ = ["Job", "make_job", "run_here"]


def make_job(
    task: Task, sites: Sequence[Contributor], parent: Model | None = None, device: str = "auto"
) -> Job[Model]:
    """`parent` is the model that the task names, where it names one."""
    if isinstance(task, PretrainTask):
        encoder = make_encoder(task.encoder, task.atlas.size, task.settings, device)
        card = task.card(encoder.settings, tuple(sites), 0)
        return encoder.pretraining_job(card, task.rounds, task.seed)
    if (parent and parent.sha256) != (task.parent and task.parent.sha256):
        raise FedboldError("The model at hand is not the one that the plan names. Plan again.")
    if isinstance(task, TrainTask):
        card = Card(
            kind="source",
            encoder=task.encoder,
            settings=task.settings,
            atlas=task.atlas,
            classes=task.classes,
            sites=tuple(sites),
            cohort_size=0,
            privacy=task.privacy,
        )
        return TrainJob(card, task.seed, parent, device)
    assert parent is not None
    (site,) = sites
    require_same_atlas(task.atlas, parent.card.atlas, "The plan")
    return EvaluateJob(parent, site, task.privacy, device)
