"""`share` and `compare`: source-sharing mode."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fedbold_client.commands.adapt import AdjustOption, OutOption, cost_options, table_options
from fedbold_client.commands.home import site_home
from fedbold_client.options import label_options, optional_label_options, scan_options, tell_about
from fedbold_client.site_files import SiteFiles
from fedbold_common.cli import (
    DataArgument,
    DeviceOption,
    HomeOption,
    JsonOption,
    SeedOption,
    option_groups,
    print_json,
    progress_bars,
    tell,
)
from fedbold_common.data.options import LabelOptions, ScanOptions
from fedbold_common.decisions import Costs
from fedbold_common.errors import FedboldError
from fedbold_common.table_output import print_table

app = typer.Typer()


@app.command()
@option_groups(labels=label_options, scans=scan_options)
def share(
    data: DataArgument,
    to: Annotated[str, typer.Option(help="The pinned site that alone can open the bundle.")],
    out: Annotated[Path, typer.Option(help="A new file for the bundle.")],
    labels: LabelOptions,
    scans: ScanOptions,
    purpose: Annotated[
        str | None, typer.Option(help="Why, for this site's privacy record. It stays here.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask before writing.")] = False,
    home: HomeOption = None,
) -> None:
    """Export each subject's features and diagnosis to one peer, if the site's policy allows it."""
    from fedbold_client.sharing.export import prepare_export

    with progress_bars() as progress:
        export = prepare_export(site_home(home), data, labels, to, out, scans, progress)
    tell_about(export.labelled.cohort)
    tell(export.statement())
    if not (yes or typer.confirm("Write the bundle?", err=True)):
        raise FedboldError("The export was declined, and nothing was written.")
    export.write(purpose)
    print(f"Bundle for {to}: {out}")


@app.command()
@option_groups(
    labels=optional_label_options, costs=cost_options, scans=scan_options, tables=table_options
)
def compare(
    data: DataArgument,
    bundle: Annotated[Path, typer.Option(help="The file that a pinned peer's `share` wrote.")],
    out: OutOption,
    adapted: Annotated[
        Path | None, typer.Option(help="The folder that `adapt` wrote for the same scans.")
    ] = None,
    *,
    labels: LabelOptions | None,
    method: Annotated[
        list[str] | None,
        typer.Option(
            help="Run this beside jda-3wd: svm, random-forest, tca, jda or dalsc. May be repeated.",
            show_default="all",
        ),
    ] = None,
    alpha: Annotated[
        float | None, typer.Option(help="The positive region's threshold, in place of costs.")
    ] = None,
    beta: Annotated[float | None, typer.Option(help="The negative region's threshold.")] = None,
    costs: Costs,
    prevalence: Annotated[
        float | None,
        typer.Option(help="The share of patients here.", show_default="that of --adapted, or 0.5"),
    ] = None,
    scans: ScanOptions,
    adjust: AdjustOption = "motion",
    tables: SiteFiles,
    seed: SeedOption = 0,
    device: DeviceOption = "auto",
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run the sharing methods on a bundle and these scans, beside an adapted source-free run.

    These methods compute on the CPU, whatever --device says.
    """
    from fedbold_client.sharing.comparison import CompareOptions, compare_site

    given = {"alpha": alpha, "beta": beta, "prevalence": prevalence}
    three_way: dict[str, object] = {name: v for name, v in given.items() if v is not None}
    if costs != Costs():
        three_way["costs"] = costs
    options = CompareOptions(
        adapted,
        labels,
        scans,
        method or CompareOptions.methods,
        three_way,
        seed,
        adjust.split(","),
        tables,
    )
    with progress_bars() as progress:
        summary = compare_site(site_home(home), data, bundle, out, options, progress)
    for exclusion in summary["exclusions"]:
        tell(f"Excluded {exclusion['subject']}: {exclusion['reason']}")
    for warning in summary["warnings"]:
        tell(f"Warning: {warning}")
    for note in summary["notes"]:
        tell(note)
    if as_json:
        print_json(summary)
    else:
        _print_comparison(summary)
        print(f"Predictions: {out / 'predictions.csv'}\nReport: {out / 'report.html'}")


def _print_comparison(summary: dict[str, Any]) -> None:
    from fedbold_common.pages import decimal

    regions, evaluation = summary["agreement"], summary["evaluation"]
    counts = ", ".join(f"{region['subjects']} {name}" for name, region in regions.items())
    print(f"Subjects: {summary['subjects']} ({counts})")
    if summary["model"]:
        agree, compared = (sum(r[key] for r in regions.values()) for key in ("agree", "compared"))
        print(f"jda-3wd and the source-free run agree on {agree} of {compared}")
    if evaluation:
        p_values = {name: test["p_value"] for name, test in evaluation["paired_tests"].items()}
        shown = ("auc", "accuracy", "balanced_accuracy")
        rows = [
            [
                name,
                *(decimal(scores[metric], 3) for metric in shown),
                decimal(p_values.get(name), 3),
            ]
            for name, scores in evaluation["methods"].items()
        ]
        against = f"McNemar p against {evaluation['reference']}"
        print_table(("Method", "AUC", "Accuracy", "Balanced", against), rows)
