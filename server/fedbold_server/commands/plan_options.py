"""The options that the commands which run a plan have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated

import click
import typer

from fedbold_common.cli import (
    EncoderOption,
    HomeOption,
    IntendedUseOption,
    JsonOption,
    PopulationOption,
    SeedOption,
)

if TYPE_CHECKING:
    from fedbold_common.learning.tasks import TrainTask
    from fedbold_common.models.card import Description
    from fedbold_server.federation.study_design import SiteSizes
    from fedbold_server.home import CoordinatorHome


_ROLES = "Who does what"
RunArgument = Annotated[str, typer.Argument(help="A run's id, from `coordinator status`.")]
ValidationEpsilonOption = Annotated[
    float | None, typer.Option(help="The privacy cost of validating.", show_default="2")
]
NameOption = Annotated[str, typer.Option(help="Publish the result under this name.")]
SitesOption = Annotated[
    str | None, typer.Option(help="Participants, such as NYU,UM,USM.", show_default="all enrolled")
]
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
    sizes: "SiteSizes"
    as_json: bool


def run_options(
    wait: Annotated[
        float,
        typer.Option(min=0, help="Seconds to wait for a site, before leaving the run to `serve`."),
    ] = 600,
    plan_only: Annotated[
        bool, typer.Option("--plan-only", help="Write the plan and its forecast; run nothing.")
    ] = False,
    subjects: Annotated[
        str | None,
        typer.Option(
            help="Labelled subjects, for the forecast: 60 at each site, or NYU=175,UM=110.",
            metavar="SIZES",
            show_default="100 at each",
        ),
    ] = None,
    plugin: Annotated[
        list[str] | None, typer.Option(help="Let this encoder from another package run here.")
    ] = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> RunOptions:
    from fedbold_common.encoders.lookup import allow_plugins
    from fedbold_server.federation.study_design import SiteSizes
    from fedbold_server.home import CoordinatorHome

    click.get_current_context().with_resource(allow_plugins(*plugin or ()))
    coordinator = CoordinatorHome.open(home)
    sizes = SiteSizes.stated(subjects, [peer.name for peer in coordinator.members.peers()])
    return RunOptions(coordinator, wait, plan_only, sizes, as_json)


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


def training_options(
    positive: Annotated[str, typer.Option(help="What the positive class is, in a word.")],
    negative: Annotated[str, typer.Option(help="What the other class is.")] = "control",
    encoder: EncoderOption = None,
    atlas: AtlasOption = None,
    regions: RegionsOption = None,
    seed: SeedOption = 0,
    epsilon: Annotated[
        float | None,
        typer.Option(
            help="The model's privacy cost, with pretraining and --from counted in.",
            show_default="2 for this training",
        ),
    ] = None,
    delta: DeltaOption = 1e-5,
    colluding_sites: ColludingOption = 1,
) -> "Callable[..., TrainTask]":
    from fedbold_common.data.cohort import Classes
    from fedbold_server.federation import planning

    return partial(
        planning.training_task,
        classes=Classes(positive=positive, negative=negative),
        epsilon=epsilon,
        delta=delta,
        colluding_sites=colluding_sites,
        encoder=encoder,
        atlas=planning.choose_atlas(atlas, regions) if atlas or regions else None,
        seed=seed,
    )


def sites_option(summary: str, default: str) -> typer.models.OptionInfo:
    return typer.Option(help=summary, metavar="SITES", show_default=default, rich_help_panel=_ROLES)
