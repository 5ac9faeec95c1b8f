"""A federation on one machine: the deployment's two Flower apps, with real keys, plans and masks.

encoder = simulate(pretraining_task("connectome", atlas), {"NYU": nyu, "UM": um, "USM": usm})
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from fedbold_client.federation.approvals import approve
from fedbold_client.federation.plan_data import DataSource
from fedbold_client.federation.site import Site, client_app
from fedbold_client.home import SiteHome
from fedbold_client.home.peers import PeerList
from fedbold_common import files
from fedbold_common.data.atlases import map_cohort
from fedbold_common.data.cohort import Atlas, LabelledCohort
from fedbold_common.data.messages import about
from fedbold_common.errors import FedboldError
from fedbold_common.job import SiteData, labelled, unlabelled
from fedbold_common.learning.tasks import Task
from fedbold_common.models.card import Contributor
from fedbold_common.models.model_file import Model
from fedbold_common.progress import Progress, silent
from fedbold_common.protocol.errors import RunStoppedError
from fedbold_common.protocol.peer import is_site_name
from fedbold_common.protocol.plan import Plan, Stage, new_plan
from fedbold_scenarios._flower_engine import run_engine
from fedbold_server.federation.execution import Execution
from fedbold_server.federation.run_store import RunStore
from fedbold_server.federation.server_app import Watch, server_app

# A rehearsal spends nobody's budget, and may try cohorts that a real site would decline.
_POLICY = """
least_cohort_size = 1
least_colluding_sites = 0
epsilon_cap = 1000
scans = "public"
"""


def simulate(
    task: Task | Sequence[Stage],
    cohorts: Mapping[str, SiteData],
    parent: Model | None = None,
    progress: Progress = silent,
    device: str = "auto",
    on_message: Callable[[int], None] = lambda size: None,
) -> Model:
    """Run a task or a whole study among the named sites, under Flower's simulation engine.

    Parameters
    ----------
    task : Task or sequence of Stage
        A study's stages name their sites by the keys of `cohorts`.
    cohorts : mapping of str to Cohort or LabelledCohort
        Each site's data. One in another atlas is mapped onto the task's, as at a real site.
    parent : Model, optional
        The model that the task, or the study's first stage, names.
    on_message : callable, optional
        Called with the size in bytes of each request and each reply.

    Returns
    -------
    Model
        Its card lists the sites by name alone, since their keys are thrown away.

    Examples
    --------
    >>> simulate(pretraining_task("connectome", atlas), {"NYU": nyu, "UM": um, "USM": usm})
    """
    atlas = task[0].task.atlas if isinstance(task, Sequence) else task.atlas
    sources = {name: _source(name, data, atlas) for name, data in cohorts.items()}
    # A folder's name may hold what a site's name cannot.
    aliases = {name: name if is_site_name(name) else f"site.{n}" for n, name in enumerate(cohorts)}
    with files.scratch_folder() as root:
        homes = {name: SiteHome(root / str(number)) for number, name in enumerate(cohorts)}
        plan = new_plan(
            task, [home.keys.create(aliases[name]).public for name, home in homes.items()]
        )
        first = plan.turns[0]
        if not all(stage.task.makes for stage in plan.stages):
            raise FedboldError("`simulate` runs only stages that make a model.")
        job = first.job(parent, device)
        published = {str(first.parent_name): parent} if parent else {}
        # Making the job has shown that the caller allows this code.
        code = parent.card.encoder if parent else first.task.needs.code
        sites = [
            Site(home, sources[name], lambda _: None, device, published.__getitem__)
            for name, home in homes.items()
        ]
        for (name, home), site in zip(homes.items(), sites, strict=True):
            if plan.needs_labels_of(aliases[name]):
                with about(name):
                    labelled(cohorts[name])
            site.survey()
            _pin_and_approve(home, plan, str(code))
        run = RunStore(root / "runs").create(plan, job.rounds, parent=parent)
        execution = Execution(run, lambda model, name: published.update({name: model}), device)
        client = client_app(lambda context: sites[int(context.node_config["partition-id"])])
        node_keys = {peer: peer.name.encode() for peer in plan.participants}
        server = server_app(execution, Watch(progress=progress), lambda: node_keys)
        try:
            run_engine(server, client, [alias.encode() for alias in aliases.values()], on_message)
        except RunStoppedError:
            for name, site in zip(cohorts, sites, strict=True):
                if site.last_failure:
                    raise FedboldError(f"{name}: {site.last_failure}") from site.last_failure
            raise
        model = execution.conclude()
    assert isinstance(model, Model)
    used = {site.name for site in model.card.sites if site in plan.contributors}
    named = [Contributor(name=name) for name, alias in aliases.items() if alias in used]
    return Model(model.card.revised(sites=named or model.card.sites), model.weights)


def _source(name: str, data: SiteData, atlas: Atlas) -> DataSource:
    with about(name):
        cohort = map_cohort(unlabelled(data), atlas)
    if not isinstance(data, LabelledCohort):
        return DataSource(lambda _: cohort)
    return DataSource(lambda _: cohort, lambda _: replace(data, cohort=cohort))


def _pin_and_approve(home: SiteHome, plan: Plan, code: str) -> None:
    own = home.keys.require().public
    PeerList(peers=tuple(peer for peer in plan.participants if peer != own)).save(home.peers.path)
    home.policy.path.write_text(f'{_POLICY}plugins = ["{code}"]')
    approve(home, plan)
