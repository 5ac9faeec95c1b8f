"""`train` and `pretrain`: make a model file from this site's scans."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import click
import typer

from fedbold_client.commands.adapt import table_options
from fedbold_client.commands.home import confirm_new_ledger, site_home
from fedbold_client.options import label_options, scan_options, tell_about
from fedbold_client.site_files import SiteFiles
from fedbold_common.cli import (
    DataArgument,
    DeviceOption,
    EncoderOption,
    HomeOption,
    IntendedUseOption,
    JsonOption,
    PopulationOption,
    RecipeChoice,
    SeedOption,
    option_groups,
    print_json,
    progress_bars,
    tell,
)
from fedbold_common.data.options import LabelOptions, ScanOptions

if TYPE_CHECKING:
    from fedbold_client.home import SiteHome
    from fedbold_common.data.cohort import Atlas
    from fedbold_common.learning.training import TrainingOptions
    from fedbold_common.models.model_file import Model

app = typer.Typer()

OutOption = Annotated[Path, typer.Option(help="The model file to write, such as asd.safetensors.")]
RecipeOption = Annotated[RecipeChoice, typer.Option(help="`paper` follows the SCDA paper's text.")]
DeltaOption = Annotated[float, typer.Option(help="The privacy guarantee's delta.")]
PublicOption = Annotated[
    bool, typer.Option("--public", help="State that the scans are public, and add no noise.")
]
NoPrivacyOption = Annotated[
    bool, typer.Option("--no-privacy", help="Add no noise, for consented scans.")
]
YesOption = Annotated[bool, typer.Option("--yes", help="Do not ask before starting a new ledger.")]


@dataclass(frozen=True)
class TrainingChoices:
    """The site's home, and how to train. Which encoder fits is known only once scans are read."""

    home: "SiteHome"
    options: "TrainingOptions"
    seeks_encoder: bool

    def options_for(self, atlas: "Atlas") -> "TrainingOptions":
        """Find the encoder as `train_at_site` would, and tell the operator which it is."""
        from fedbold_client.training import registry_encoder

        if not self.seeks_encoder:
            return self.options
        start = registry_encoder(self.home, self.options, atlas)
        tell(start.message)
        return replace(self.options, parent=start.model)


def training_choices(
    encoder: EncoderOption = None,
    start: Annotated[
        str | None,
        typer.Option(
            "--from",
            help="An encoder, or a source model to continue: its name, its file, or `none`.",
            show_default="the registry's encoder, if one fits",
        ),
    ] = None,
    public: PublicOption = False,
    no_privacy: NoPrivacyOption = False,
    epsilon: Annotated[
        float | None,
        typer.Option(
            help="The model's privacy cost, with that of --from counted in; less is safer.",
            show_default="4 for this training, or 8 with no encoder",
        ),
    ] = None,
    delta: DeltaOption = 1e-5,
    recipe: RecipeOption = RecipeChoice.default,
    epochs: Annotated[
        int | None, typer.Option(min=1, help="For the graph encoder with --no-privacy.")
    ] = None,
    seed: SeedOption = 0,
    device: DeviceOption = "auto",
    home: HomeOption = None,
) -> TrainingChoices:
    from fedbold_client.model_source import open_model
    from fedbold_common.learning.starting_point import NO_ENCODER
    from fedbold_common.learning.training import TrainingOptions

    site = site_home(home)
    click.get_current_context().with_resource(site.plugins())
    options = TrainingOptions(
        encoder=encoder,
        parent=open_model(start, site) if start and start != NO_ENCODER else None,
        private=not no_privacy,
        epsilon=epsilon,
        delta=delta,
        recipe=recipe.value,
        epochs=epochs,
        seed=seed,
        device=device,
        public=public,
    )
    return TrainingChoices(site, options, seeks_encoder=options.private and start is None)


@app.command()
@option_groups(
    labels=label_options, choices=training_choices, scans=scan_options, site_files=table_options
)
def train(
    data: DataArgument,
    out: OutOption,
    labels: LabelOptions,
    choices: TrainingChoices,
    scans: ScanOptions,
    site_files: SiteFiles,
    class_names: Annotated[
        str | None, typer.Option(help="Words for the card, positive first, such as autism,control.")
    ] = None,
    intended_use: IntendedUseOption = None,
    population: PopulationOption = None,
    data_terms: Annotated[
        str | None, typer.Option(help="For the card: the scans' licence and credit.")
    ] = None,
    yes: YesOption = False,
    cross_validation: Annotated[
        bool,
        typer.Option("--cross-validate", help="Also print held-out metrics, which stay here."),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Train a source model on labelled scans, with differential privacy."""
    from fedbold_client.training import require_held_out, train_at_site
    from fedbold_common.data.labels import label_cohort
    from fedbold_common.data.scans import read_cohort
    from fedbold_common.models.card import Description
    from fedbold_common.models.class_names import parse_class_names

    home, parent = choices.home, choices.options.parent
    names = parse_class_names(class_names) if class_names else None
    description = Description.given(
        intended_use=intended_use, population=population, data_terms=data_terms
    )
    home.outbox.require_free(out)
    confirm_new_ledger(home, yes)
    metrics = None
    with progress_bars() as progress:
        atlas = parent.card.atlas if parent else None
        labelled = label_cohort(read_cohort(data, scans, atlas, progress), labels)
        labelled = replace(site_files, labels=labels).with_scanners(data, scans, labelled)
        tell_about(labelled.cohort)
        positives = int(labelled.labels.sum())
        tell(f"Training on {positives} positive and {len(labelled.labels) - positives} negative.")
        options = choices.options_for(labelled.cohort.atlas)
        if cross_validation:
            from fedbold_common.learning.cross_validation import cross_validate

            require_held_out(home, options, labelled.cohort)
            metrics = cross_validate(labelled, options, progress, home.keys.contributor())
        model = train_at_site(
            home.path,
            labelled,
            out,
            options,
            scans,
            labels,
            progress,
            class_names=names,
            description=description,
            seek_encoder=False,
        )
    _show(model, out, as_json, metrics)


@app.command()
@option_groups(scans=scan_options)
def pretrain(
    data: DataArgument,
    out: OutOption,
    scans: ScanOptions,
    encoder: EncoderOption = None,
    public: PublicOption = False,
    no_privacy: NoPrivacyOption = False,
    epsilon: Annotated[
        float | None, typer.Option(help="The privacy budget; less is safer.", show_default="1")
    ] = None,
    delta: DeltaOption = 1e-5,
    name: Annotated[str, typer.Option(help="What the card calls these scans.")] = "one site",
    rounds: Annotated[
        int | None, typer.Option(min=1, max=1000, help="Rounds of sums over the scans.")
    ] = None,
    recipe: RecipeOption = RecipeChoice.default,
    seed: SeedOption = 0,
    device: DeviceOption = "auto",
    home: HomeOption = None,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Pretrain an encoder on this machine, without labels."""
    from fedbold_client.training import pretrain_at_site
    from fedbold_common.data.scans import read_cohort

    site = site_home(home)
    site.outbox.require_free(out)
    confirm_new_ledger(site, yes)
    with progress_bars() as progress:
        cohort = read_cohort(data, scans, None, progress)
        tell_about(cohort)
        model = pretrain_at_site(
            site,
            cohort,
            out,
            name,
            private=not no_privacy,
            encoder=encoder,
            public=public,
            rounds=rounds,
            recipe=recipe.value,
            seed=seed,
            epsilon=epsilon,
            delta=delta,
            device=device,
            progress=progress,
        )
    _show(model, out, as_json)


def _show(model: "Model", out: Path, as_json: bool, metrics: dict[str, Any] | None = None) -> None:
    from fedbold_common.evaluation.metrics import METRIC_NAMES
    from fedbold_common.models.describe import describe_card

    tell(f"Wrote {out}.")
    if as_json:
        card = model.card.model_dump(mode="json")
        print_json({"sha256": model.sha256, "card": card, "cross_validation": metrics})
        return
    for heading, text in describe_card(model.card):
        print(f"{heading}: {text}")
    if metrics:
        print("\nCross-validation, with 95% intervals. It has no noise, so keep it at this site.")
        for name, title in METRIC_NAMES.items():
            if metrics[name] is not None:
                low, high = metrics[f"{name}_interval"]
                print(f"{title}: {metrics[name]:.3f} ({low:.3f} to {high:.3f})")
