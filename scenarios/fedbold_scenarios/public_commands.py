"""`scenario public-model` and `scenario public-encoder`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from fedbold_client.options import optional_label_options, scan_options, tell_about
from fedbold_common import files
from fedbold_common.cli import (
    DeviceOption,
    EncoderOption,
    IntendedUseOption,
    JsonOption,
    PopulationOption,
    home_folder,
    option_groups,
    print_json,
    progress_bars,
)
from fedbold_common.data.options import LabelOptions, ScanOptions
from fedbold_common.errors import FedboldError

if TYPE_CHECKING:
    from fedbold_common.models.card import Description
    from fedbold_common.models.model_file import Model

app = typer.Typer()

DataOption = Annotated[
    Path | None,
    typer.Option(
        help="Public region series, such as ADHD-200's, in one folder a site.",
        show_default="ABIDE I, through nilearn",
    ),
]
PublicOption = Annotated[
    bool, typer.Option("--public", help="State that anyone may have the scans in --data.")
]
PipelineOption = Annotated[
    Literal["dparsf", "cpac"] | None,
    typer.Option(help="ABIDE's preprocessing: to fetch, or of --data.", show_default="dparsf"),
]


class Destination:
    """A file, a name in a registry, or both. A fault in either is found before any download."""

    def __init__(self, out: Path | None, name: str | None, home: Path | None) -> None:
        from fedbold_common.protocol.registry_format import require_model_name
        from fedbold_server.registry import Registry

        self.out, self.name = out, name
        if out is None and name is None:
            raise FedboldError(
                "Give --out FILE.safetensors for a file, or --name NAME to sign it into a "
                "coordinator's registry."
            )
        if out:
            files.require_new_file(out)
        if name is not None:
            require_model_name(name)
            self.registry = Registry(home_folder(home, "coordinator"))
            self.registry.catalogue()

    def deliver(self, model: "Model", as_json: bool) -> None:
        from fedbold_common.models.describe import describe_card

        if self.out:
            model.save(self.out)
        if self.name:
            self.registry.publish(model, self.name)
        if as_json:
            print_json({"sha256": model.sha256, "card": model.card.model_dump(mode="json")})
            return
        for heading, text in describe_card(model.card):
            print(f"{heading}: {text}")
        for done, place in (("Wrote", self.out), ("Published", self.name)):
            if place:
                print(f"{done} {place} with SHA-256 {model.sha256}")


def destination_options(
    out: Annotated[Path | None, typer.Option(help="A new .safetensors file for it.")] = None,
    name: Annotated[
        str | None, typer.Option(help="Sign it into the coordinator's registry under this name.")
    ] = None,
    home: Annotated[
        Path | None, typer.Option(envvar="FEDBOLD_HOME", help="The coordinator's home folder.")
    ] = None,
) -> Destination:
    return Destination(out, name, home)


def description_options(
    intended_use: IntendedUseOption = None,
    population: PopulationOption = None,
    data_terms: Annotated[
        str | None,
        typer.Option(help="The scans' licence and credit, for the card.", show_default="ABIDE's"),
    ] = None,
) -> "Description":
    from fedbold_common.models.card import Description

    return Description.given(
        intended_use=intended_use, population=population, data_terms=data_terms
    )


@app.command()
@option_groups(
    destination=destination_options,
    description=description_options,
    scans=scan_options,
    labels=optional_label_options,
)
def public_model(
    destination: Destination,
    description: "Description",
    scans: ScanOptions,
    labels: LabelOptions | None,
    data: DataOption = None,
    public: PublicOption = False,
    pipeline: PipelineOption = None,
    class_names: Annotated[
        str | None, typer.Option(help="Words for the card, positive first, such as adhd,control.")
    ] = None,
    encoder: EncoderOption = None,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Train an autism model on public ABIDE, and validate it by leaving out each site.

    For another diagnosis, give --data and --labels.
    """
    from fedbold_common.models.class_names import parse_class_names
    from fedbold_scenarios import public_models

    source = public_models.PublicScans(data, public, scans, pipeline)
    names = parse_class_names(class_names) if class_names else None
    with progress_bars() as progress:
        model, cohort = public_models.public_model(
            source, encoder, description, device, progress, labels=labels, class_names=names
        )
    tell_about(cohort)
    destination.deliver(model, as_json)


@app.command()
@option_groups(destination=destination_options, description=description_options, scans=scan_options)
def public_encoder(
    destination: Destination,
    description: "Description",
    scans: ScanOptions,
    data: DataOption = None,
    public: PublicOption = False,
    pipeline: PipelineOption = None,
    encoder: EncoderOption = None,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Pretrain an encoder on public scans, for a coordinator's registry or as a file."""
    from fedbold_scenarios import public_models

    source = public_models.PublicScans(data, public, scans, pipeline)
    with progress_bars() as progress:
        model, cohort = public_models.public_encoder(source, encoder, description, device, progress)
    tell_about(cohort)
    destination.deliver(model, as_json)
