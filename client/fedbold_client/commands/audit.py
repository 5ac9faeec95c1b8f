"""`audit`: membership-inference attacks on a model or a way of training one."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedbold_client.commands.train import TrainingChoices, training_choices
from fedbold_client.options import optional_label_options, scan_options, tell_about
from fedbold_common.cli import DataArgument, JsonOption, option_groups, print_json, progress_bars
from fedbold_common.data.options import LabelOptions, ScanOptions
from fedbold_common.errors import FedboldError
from fedbold_common.table_output import print_table

if TYPE_CHECKING:
    from fedbold_common.learning.privacy.audit import Audit

app = typer.Typer()

CAVEAT = "These are the scores of particular attacks, not a guarantee: a better one may exist."


@app.command()
@option_groups(labels=optional_label_options, choices=training_choices, scans=scan_options)
def audit(
    data: DataArgument,
    labels: LabelOptions | None,
    choices: TrainingChoices,
    scans: ScanOptions,
    model: Annotated[
        str | None, typer.Option(help="Attack this model, a name or a file, made from DATA.")
    ] = None,
    non_members: Annotated[
        Path | None, typer.Option(help="With --model: scans of the same scanner that it never saw.")
    ] = None,
    pretraining: Annotated[
        bool, typer.Option("--pretraining", help="Attack what `pretrain` makes, not `train`.")
    ] = False,
    repeats: Annotated[int, typer.Option(min=1, max=1000, help="Models to train.")] = 16,
    as_json: JsonOption = False,
) -> None:
    """Measure how well an attacker can tell who was in the study.

    With no --model, it trains on random halves of DATA as `train` would, and attacks each model.
    Nothing is written and no privacy budget is spent. The figures should stay at this site.
    """
    from fedbold_client.model_source import open_model
    from fedbold_common.data.labels import label_cohort
    from fedbold_common.data.scans import read_cohort
    from fedbold_common.job import SiteData, labelled, unlabelled
    from fedbold_common.learning.privacy import audit

    if (model is None) != (non_members is None):
        raise FedboldError(
            "--model and --non-members go together: an attack must tell members from others. "
            "Without both, the audit retrains on halves of DATA."
        )
    home, options = choices.home, choices.options
    target = open_model(model, home) if model else options.parent

    def read(folder: Path) -> SiteData:
        cohort = read_cohort(folder, scans, target.card.atlas if target else None)
        site = label_cohort(cohort, labels) if labels else cohort
        tell_about(unlabelled(site))
        return site

    with progress_bars() as progress:
        if target and non_members:
            found = audit.audit_model(target, read(data), read(non_members), options.device)
        elif pretraining:
            found = audit.audit_pretraining(read(data), options, repeats, progress)
        else:
            site = labelled(read(data))
            options = choices.options_for(site.cohort.atlas)
            found = audit.audit_training(site, options, repeats, progress)
    _show(found, as_json)
    if found.exceeds_guarantee:
        raise FedboldError(
            "An attack does better than the stated epsilon allows. Do not publish. With --model, "
            "check that members and non-members come from the same scanner."
        )


def _show(found: "Audit", as_json: bool) -> None:
    if as_json:
        best = asdict(found.attacks[found.strongest])
        print_json({"strongest": found.strongest, **best, **asdict(found), "caveat": CAVEAT})
        return
    rows = dict(sorted(found.attacks.items(), key=lambda item: -item[1].auc))
    if found.guarantee:
        rows["worst case that epsilon allows"] = found.guarantee
    print_table(
        ("Attack", "AUC", "Members found at 1% false positives"),
        [(name, f"{row.auc:.3f}", f"{row.true_positive_rate:.3f}") for name, row in rows.items()],
    )
    print(
        f"\nModels: {found.models}, each with {found.members} members and {found.non_members} "
        f"non-members. An AUC of 0.5 is a coin toss.\n{CAVEAT}"
    )
