"""What the commands that run a plan share: their options, and how they report."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import click
import typer

from fedbold_common.cli import (
    HomeOption,
    IntendedUseOption,
    JsonOption,
    PopulationOption,
    print_json,
    tell,
)
from fedbold_server.commands.registry import published_line

if TYPE_CHECKING:
    from fedbold_common.models.card import Description
    from fedbold_server.federation.runs import FederatedRun
    from fedbold_server.home import CoordinatorHome

NameOption = Annotated[str, typer.Option(help="Publish the result under this name.")]
SitesOption = Annotated[
    str | None, typer.Option(help="Participants, such as NYU,UM,USM.", show_default="all enrolled")
]
PositiveOption = Annotated[str, typer.Option(help="What the positive class is, in a word.")]
NegativeOption = Annotated[str, typer.Option(help="What the other class is.")]
AtlasOption = Annotated[str | None, typer.Option(help="The scans' atlas.", show_default="aal")]
RegionsOption = Annotated[
    int | None, typer.Option(min=2, max=1000, help="The size of an atlas that is not built in.")
]
DeltaOption = Annotated[float, typer.Option(help="The privacy guarantee's delta.")]
ColludingOption = Annotated[
    int, typer.Option(min=0, help="How many sites may collude with you while epsilon still holds.")
]


@dataclass(frozen=True)
class RunOptions:
    home: "CoordinatorHome"
    wait: float
    plan_only: bool
    as_json: bool


def run_options(
    wait: Annotated[
        float, typer.Option(min=0, help="Seconds to wait for a site that is away or undecided.")
    ] = 600,
    plan_only: Annotated[
        bool, typer.Option("--plan-only", help="Write the plan and print its path; run nothing.")
    ] = False,
    plugin: Annotated[
        list[str] | None, typer.Option(help="Let this encoder from another package run here.")
    ] = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> RunOptions:
    from fedbold_common.encoders.lookup import allow_plugins
    from fedbold_server.home import CoordinatorHome

    click.get_current_context().with_resource(allow_plugins(*plugin or ()))
    return RunOptions(CoordinatorHome.open(home), wait, plan_only, as_json)


def card_options(
    intended_use: IntendedUseOption = None,
    population: PopulationOption = None,
    repetition_time: Annotated[
        float | None,
        typer.Option(
            help="In seconds.", show_default="what the sites state", rich_help_panel="For the card"
        ),
    ] = None,
    preprocessing: Annotated[
        str | None,
        typer.Option(
            help="A few words.", show_default="what the sites state", rich_help_panel="For the card"
        ),
    ] = None,
) -> "Description":
    from fedbold_common.models.card import Description

    return Description.given(
        intended_use=intended_use,
        population=population,
        repetition_time=repetition_time,
        preprocessing=preprocessing,
    )


def names(sites: str | None) -> list[str]:
    return (sites or "").replace(",", " ").split()


def carry_out_and_show(run: "FederatedRun", options: RunOptions) -> None:
    from fedbold_common.models.describe import describe_card
    from fedbold_common.protocol.processes import interrupt_on_terminate
    from fedbold_common.terminal import print_table
    from fedbold_server.federation.launch import carry_out, steps_of
    from fedbold_server.federation.server_app import Watch
    from fedbold_server.report import RESULTS_HEADER, result_rows, write_study_report

    plan = run.plan
    facts: dict[str, object] = {"run": run.id, "plan": plan.sha256, "plan_file": str(run.plan_path)}
    tell(f"Run {run.id} has the plan {plan.sha256}")
    for stage in plan.stages if len(plan.stages) > 1 else ():
        tell(f"  {stage.task.kind}: {', '.join(stage.sites)}")
    tell(f"Each of {', '.join(plan.names)} approves it: site-client approve {plan.sha256}")
    if options.plan_only:
        print_json(facts) if options.as_json else print(run.plan_path)
        return

    interrupt_on_terminate()
    model = carry_out(options.home, run, Watch(tell, patience=options.wait))
    results = [each.figures for each in steps_of(options.home, run).validation()]
    write_study_report(options.home, run, run.report_path)
    if trained := [each.site.name for each in results if each.subjects == "training"]:
        tell(f"{', '.join(trained)} trained the model, so their figures are not on its card.")
    if options.as_json:
        facts |= {"sha256": model.sha256, "card": model.card.model_dump(mode="json")}
        by_site = [each.model_dump(mode="json") for each in results]
        print_json(facts | {"by_site": by_site, "report": str(run.report_path)})
        return
    for heading, text in describe_card(model.card):
        print(f"{heading}: {text}")
    if results:
        print()
        print_table(RESULTS_HEADER, result_rows(results))
        print()
    if plan.publish_as:
        print(published_line(options.home.registry, plan.publish_as, model.sha256))
    print(f"Report: {run.report_path}")
