"""`site-client evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from fedbold_client.options import label_options
from fedbold_common.cli import JsonOption, option_groups, print_json, tell
from fedbold_common.data.options import LabelOptions

app = typer.Typer()


@app.command()
@option_groups(labels=label_options)
def evaluate(
    run: Annotated[Path, typer.Argument(help="A folder that adapt, predict or compare wrote.")],
    labels: LabelOptions,
    covariates: Annotated[
        list[str] | None,
        typer.Option(help="Columns of the label table to check as confounds, such as AGE,SEX."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Score a run against the site's labels, and add the figures to its report."""
    from fedbold_client.evaluation import evaluate_run
    from fedbold_client.evaluation_format import EVALUATION
    from fedbold_client.report.evaluation_text import notes, tables, unmatched
    from fedbold_common.table_output import print_table

    names = [name.strip() for given in covariates or () for name in given.split(",")]
    evaluation = evaluate_run(run, labels, [name for name in names if name])
    if as_json:
        print_json(evaluation)
    else:
        for table in tables(evaluation):
            print(f"{table.title}\n")
            print_table(table.header, table.plain_rows())
            print()
    for note in notes(evaluation) + unmatched(evaluation):
        tell(note)
    for warning in evaluation["warnings"]:
        tell(f"Warning: {warning}")
    tell(f"Saved {run / EVALUATION}.")
