"""Commands that run a plan across sites. Given again, each resumes its unfinished run."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from fedbold_common.cli import (
    EncoderOption,
    HomeOption,
    SeedOption,
    option_groups,
    print_json,
    tell,
)
from fedbold_server.commands.plan_options import (
    AtlasOption,
    ColludingOption,
    DeltaOption,
    NameOption,
    RegionsOption,
    RunArgument,
    RunOptions,
    SitesOption,
    ValidationEpsilonOption,
    card_options,
    names,
    run_options,
    sites_option,
    training_options,
)
from fedbold_server.commands.registry import published_line

if TYPE_CHECKING:
    from fedbold_common.learning.tasks import TrainTask
    from fedbold_common.models.card import Description
    from fedbold_common.models.model_file import Model
    from fedbold_server.federation.run_store import FederatedRun

app = typer.Typer()


@app.command()
@option_groups(description=card_options, options=run_options, training=training_options)
def study(
    name: NameOption,
    training: "Callable[..., TrainTask]",
    parent: Annotated[
        str | None,
        typer.Option("--from", help="An encoder or a model, in place of pretraining."),
    ] = None,
    sites: SitesOption = None,
    validate_at: Annotated[
        str | None, sites_option("Sites that validate.", "the last one in five, by name")
    ] = None,
    unlabelled: Annotated[str | None, sites_option("Sites that only pretrain.", "none")] = None,
    train_at: Annotated[str | None, sites_option("Sites that train.", "the rest")] = None,
    pretrain_at: Annotated[
        str | None, sites_option("Sites that pretrain.", "all but those that only validate")
    ] = None,
    validation_epsilon: ValidationEpsilonOption = None,
    cohort_epsilon: Annotated[
        float | None,
        typer.Option(help="The privacy cost of the cohort's table; 0 for none.", show_default="1"),
    ] = None,
    *,
    description: "Description",
    options: RunOptions,
) -> None:
    """Pretrain, train, validate and publish a model, with one approval from each site."""
    from fedbold_server.federation import planning
    from fedbold_server.federation.launch import open_run
    from fedbold_server.federation.study_design import Choices, design_study

    home = options.home
    task = training(home, parent=parent or planning.NO_ENCODER)
    roles = planning.Roles.among(
        [peer.name for peer in home.members.peers(names(sites))],
        *map(names, (unlabelled, pretrain_at, train_at, validate_at)),
        trained_parent=planning.sites_that_trained(home, task.parent),
    )
    named = bool(validate_at or train_at), bool(pretrain_at)
    choices = Choices(validation_epsilon, cohort_epsilon, *named)
    planned = design_study(home, name, roles, task, options.sizes, choices, tell)
    carry_out_and_show(open_run(home, planned, description=description), options)


@app.command()
@option_groups(description=card_options, options=run_options)
def pretrain(
    name: NameOption,
    sites: SitesOption = None,
    encoder: EncoderOption = None,
    atlas: AtlasOption = None,
    regions: RegionsOption = None,
    rounds: Annotated[
        int | None, typer.Option(min=1, max=1000, show_default="the encoder's")
    ] = None,
    recipe: Annotated[Literal["default", "paper"], typer.Option()] = "default",
    seed: SeedOption = 0,
    epsilon: Annotated[
        float | None, typer.Option(help="The privacy cost to a subject.", show_default="1")
    ] = None,
    delta: DeltaOption = 1e-5,
    colluding_sites: ColludingOption = 1,
    public: Annotated[
        bool, typer.Option("--public", help="Add no noise, for scans that anyone may download.")
    ] = False,
    no_privacy: Annotated[
        bool, typer.Option("--no-privacy", help="Add no noise, for consented scans.")
    ] = False,
    allow_non_private: Annotated[
        bool, typer.Option("--allow-non-private", help="Publish an encoder that has no noise.")
    ] = False,
    *,
    description: "Description",
    options: RunOptions,
) -> None:
    """Pretrain an encoder on the sites' unlabelled scans, and publish it."""
    from fedbold_common.learning.pretraining import pretraining_task
    from fedbold_server.federation.launch import open_run
    from fedbold_server.federation.planning import choose_atlas

    task = pretraining_task(
        encoder,
        choose_atlas(atlas, regions),
        rounds=rounds,
        recipe=recipe,
        seed=seed,
        private=not no_privacy,
        public=public,
        epsilon=epsilon,
        delta=delta,
        colluding_sites=colluding_sites,
    )
    run = open_run(options.home, task, names(sites), name, allow_non_private, description)
    carry_out_and_show(run, options)


@app.command()
@option_groups(description=card_options, options=run_options, training=training_options)
def train(
    name: NameOption,
    training: "Callable[..., TrainTask]",
    parent: Annotated[
        str | None,
        typer.Option(
            "--from",
            help="An encoder in the registry, a source model to continue, or `none`.",
            show_default="the registry's encoder, if one fits",
        ),
    ] = None,
    sites: SitesOption = None,
    *,
    description: "Description",
    options: RunOptions,
) -> None:
    """Train a private classifier on the sites' labelled scans, and publish it."""
    from fedbold_server.federation.launch import open_run

    task = training(options.home, parent=parent, tell=tell)
    run = open_run(options.home, task, names(sites), name, description=description)
    carry_out_and_show(run, options)


@app.command()
@option_groups(options=run_options)
def evaluate(
    model: Annotated[str, typer.Argument(help="A source model in the registry.")],
    name: Annotated[
        str | None, typer.Option(help="Publish it with the figures on its card, under this name.")
    ] = None,
    sites: Annotated[
        str | None,
        typer.Option(help="One labelled site or more.", show_default="those that did not train it"),
    ] = None,
    epsilon: ValidationEpsilonOption = None,
    delta: DeltaOption = 1e-5,
    *,
    options: RunOptions,
) -> None:
    """Validate a model on labelled scans, site by site, with head motion removed."""
    from fedbold_server.federation import planning
    from fedbold_server.federation.launch import open_run

    home = options.home
    task = planning.evaluation_task(home, model, planning.validation_terms(epsilon, delta))
    chosen = names(sites) or planning.sites_that_did_not_train(home, model)
    carry_out_and_show(open_run(home, task, chosen, name), options)


@app.command()
@option_groups(options=run_options)
def resume(
    run: RunArgument,
    without: Annotated[
        str | None, typer.Option(help="Go on without these sites, such as UM,KKI.")
    ] = None,
    new_plan: Annotated[
        bool, typer.Option("--new-plan", help="Go on under a new plan, which sites approve anew.")
    ] = False,
    *,
    options: RunOptions,
) -> None:
    """Take a waiting or stopped run to its end, and publish its result."""
    from fedbold_server.federation.launch import resume_run

    found = resume_run(options.home, options.home.runs.find(run), names(without), new_plan)
    carry_out_and_show(found, options)


@app.command()
def stop(run: RunArgument, home: HomeOption = None) -> None:
    """Halt a run that `serve` is carrying on. `resume` takes it up again."""
    from fedbold_server.federation.launch import stop_run
    from fedbold_server.home import CoordinatorHome

    stop_run(found := CoordinatorHome.open(home).runs.find(run))
    tell(f"Run {found.id} stopped {found.progress()}.")


@app.command()
def report(
    run: RunArgument,
    out: Annotated[Path, typer.Option(help="A new file for the page, such as study.html.")],
    home: HomeOption = None,
) -> None:
    """Write a finished run's report: its sites, privacy terms, results and methods."""
    from fedbold_common.files import require_new_file
    from fedbold_server.home import CoordinatorHome
    from fedbold_server.report import write_study_report

    coordinator = CoordinatorHome.open(home)
    require_new_file(out)
    write_study_report(coordinator, coordinator.runs.find(run), out)
    print(out)


def carry_out_and_show(run: "FederatedRun", options: RunOptions) -> None:
    from fedbold_common.models.model_file import Model
    from fedbold_common.protocol.processes import interrupt_on_terminate
    from fedbold_common.protocol.visits import describe_visits
    from fedbold_server.federation.launch import carry_out
    from fedbold_server.federation.server_app import Watch

    plan = run.plan
    facts: dict[str, object] = {"run": run.id, "plan": plan.sha256, "plan_file": str(run.plan_path)}
    tell(f"Run {run.id} has the plan {plan.sha256}")
    for stage in plan.stages if len(plan.stages) > 1 else ():
        tell(f"  {stage.task.kind}: {', '.join(stage.sites)}")
    facts["forecast"] = forecast = options.sizes.forecast(plan)
    if forecast:
        tell("\n  ".join(["Forecast:", *forecast]))
    tell(f"Visits: {describe_visits(plan)}")
    tell(f"Each of {', '.join(plan.names)} approves it: site-client approve {plan.sha256}")
    if options.plan_only:
        print_json(facts) if options.as_json else print(run.plan_path)
        return

    interrupt_on_terminate()
    model = carry_out(options.home, run, Watch(tell, patience=options.wait))
    if isinstance(model, Model):
        _show_model(run, model, options, facts)
    else:
        print_json(facts | {"result": model.value})


def _show_model(
    run: "FederatedRun", model: "Model", options: RunOptions, facts: dict[str, object]
) -> None:
    from fedbold_common.models.describe import describe_card
    from fedbold_common.table_output import print_table
    from fedbold_server.federation.launch import execution_of
    from fedbold_server.report import RESULTS_HEADER, result_rows, write_study_report

    results = [each.figures for each in execution_of(options.home, run).validation()]
    write_study_report(options.home, run, run.report_path)
    if trained := [each.site.name for each in results if each.subjects == "training"]:
        tell(f"{', '.join(trained)} trained the model, so their figures are not on its card.")
    if options.as_json:
        facts |= {"sha256": model.sha256, "card": model.card.model_dump(mode="json")}
        by_site = [each.model_dump(mode="json") for each in results]
        held = options.home.registry.catalogue().held(run.plan.publish_as or "", model.sha256)
        if facts.setdefault("held_back", held):
            tell(published_line(options.home.registry, str(run.plan.publish_as), model.sha256))
        print_json(facts | {"by_site": by_site, "report": str(run.report_path)})
        return
    for heading, text in describe_card(model.card):
        print(f"{heading}: {text}")
    if results:
        print()
        print_table(RESULTS_HEADER, result_rows(run.plan, results))
        print()
    if name := run.plan.publish_as:
        print(published_line(options.home.registry, name, model.sha256))
    print(f"Report: {run.report_path}")
