"""`adapt` and `predict`: answers for this site's unlabelled scans."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedbold_client.options import optional_label_options, scan_options, tell_about
from fedbold_client.site_files import SiteFiles
from fedbold_common.cli import (
    DataArgument,
    DeviceOption,
    HomeOption,
    JsonOption,
    RecipeChoice,
    SeedOption,
    home_folder,
    option_groups,
    print_json,
    progress_bars,
    tell,
)
from fedbold_common.data.options import LabelOptions, ScanOptions
from fedbold_common.decisions import Costs

if TYPE_CHECKING:
    from fedbold_client.run_folder import Run

app = typer.Typer()

OutOption = Annotated[Path, typer.Option(help="A new folder for the results.")]
AdjustOption = Annotated[
    str,
    typer.Option(
        metavar="LIST",
        help="Confounds to remove. A table's columns, such as age,sex, are removed besides "
        "motion. none removes nothing, as the papers do.",
    ),
]
TableOption = Annotated[
    Path | None,
    typer.Option(
        help="Table that holds the columns to adjust for, and --scanner-column.",
        show_default="that of motion or labels, or participants.tsv in DATA",
    ),
]
ScannerColumnOption = Annotated[
    str | None, typer.Option(help="The column that tells scanners apart, where folders do not.")
]

RANKS_ONLY = (
    "Nobody is called positive or negative. To turn ranks into calls, give `adapt` --prevalence, "
    "--controls or --labels."
)


def table_options(
    table: TableOption = None,
    scanner_column: ScannerColumnOption = None,
    one_scanner: Annotated[
        bool, typer.Option("--one-scanner", help="Treat all of the scans as one scanner's.")
    ] = False,
) -> SiteFiles:
    return SiteFiles(table, scanner_column, one_scanner)


def cost_options(
    false_positive_cost: Annotated[
        float, typer.Option(help="The cost of calling a control positive.")
    ] = Costs.false_positive,
    false_negative_cost: Annotated[
        float, typer.Option(help="The cost of calling a patient negative.")
    ] = Costs.false_negative,
    defer_cost: Annotated[
        float, typer.Option(help="The cost of giving no answer.")
    ] = Costs.deferred_positive,
) -> Costs:
    return Costs(false_positive_cost, false_negative_cost, defer_cost, defer_cost)


@app.command()
@option_groups(
    costs=cost_options, scans=scan_options, labels=optional_label_options, tables=table_options
)
def adapt(
    data: DataArgument,
    model: Annotated[
        str, typer.Option(help="A source model: its name in the trusted registry, or its file.")
    ],
    out: OutOption,
    costs: Costs,
    scans: ScanOptions,
    labels: LabelOptions | None,
    tables: SiteFiles,
    prevalence: Annotated[
        float | None, typer.Option(help="The share of patients among these scans, such as 0.2.")
    ] = None,
    controls: Annotated[
        Path | None, typer.Option(help="File of the ids of known controls among them, one a line.")
    ] = None,
    adjust: AdjustOption = "motion",
    false_positive_rate: Annotated[
        float, typer.Option(help="With --controls: the share of healthy people called positive.")
    ] = 0.1,
    expected_auc: Annotated[
        float | None,
        typer.Option(help="The model's AUC here, where known. It sets how bold probabilities are."),
    ] = None,
    recipe: Annotated[
        RecipeChoice | None,
        typer.Option(help="`paper` follows the SCDA paper's text.", show_default="the model's"),
    ] = None,
    epochs: Annotated[int | None, typer.Option(min=0, max=10_000, help="Epochs of MFE.")] = None,
    seed: SeedOption = 0,
    device: DeviceOption = "auto",
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Adapt a model to this site's scans, and score each subject.

    Subjects are only ranked, unless --prevalence, --controls or --labels says something of the
    cohort. Each scanner is adapted on its own.
    """
    from fedbold_client.adapting import adapt_site
    from fedbold_common.learning.adaptation import AdaptOptions

    options = AdaptOptions(
        recipe.value if recipe else None,
        epochs,
        seed,
        device,
        prevalence,
        expected_auc,
        costs,
        adjust=adjust.split(","),
        false_positive_rate=false_positive_rate,
    )
    site_files = replace(tables, controls=controls, labels=labels)
    with progress_bars() as progress:
        run = adapt_site(
            home_folder(home, "site"),
            data,
            model,
            out,
            options,
            scans,
            progress,
            site_files=site_files,
        )
    _show(run, out, as_json)


@app.command()
@option_groups(scans=scan_options)
def predict(
    data: DataArgument,
    adapted: Annotated[Path, typer.Option(help="The folder that `adapt` wrote.")],
    out: OutOption,
    scans: ScanOptions,
    table: TableOption = None,
    scanner_column: ScannerColumnOption = None,
    device: DeviceOption = "auto",
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Predict new scans with a finished run's frozen model."""
    from fedbold_client.adapting import predict_site

    home = home_folder(home, "site")
    with progress_bars() as progress:
        run = predict_site(
            home,
            data,
            adapted,
            out,
            device,
            scans,
            progress,
            site_files=SiteFiles(table, scanner_column),
        )
    _show(run, out, as_json)


def _show(run: "Run", out: Path, as_json: bool) -> None:
    from fedbold_common.models.describe import printable
    from fedbold_common.pages import decimal, span

    summary, found = run.summary, run.evaluation
    tell_about(summary)
    for note in (*summary.model.notices, *summary.notes, *[RANKS_ONLY] * summary.ranks_only):
        tell(note)
    for warning in found["warnings"] if found else ():
        tell(f"Warning: {warning}")
    if as_json:
        print_json(summary.model_dump(mode="json"))
        return
    decisions, scanners = Counter(run.table.decision), Counter(run.table.scanner)
    calls = (
        f"{decisions['positive']} positive, {decisions['negative']} negative, "
        f"{decisions['defer']} deferred"
    )
    if not summary.model.verified_at:
        print(f"Model: {printable(summary.model.name)} (unsigned)")
    print(f"Subjects: {summary.subjects} ({'ranked' if summary.ranks_only else calls})")
    if summary.confidence:
        print(f"Confidence: {summary.confidence}")
    if len(summary.scanners) > 1:
        sizes = (f"{each.name} ({scanners[each.name]})" for each in summary.scanners)
        print(f"Scanners: {', '.join(sizes)}")
    if found and found["auc"] is not None:
        print(
            f"Held-out AUC on {found['subjects']} labelled subjects: {decimal(found['auc'])} "
            f"({span(found['auc_interval'])})"
        )
    print(f"Predictions: {out / 'predictions.csv'}\nReport: {out / 'report.html'}")
