"""Commands by which a site takes part in runs, and accounts for what it sent."""

import sys
import textwrap
from contextlib import suppress
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedbold_client.commands.adapt import table_options
from fedbold_client.commands.home import existing_site_home, site_home
from fedbold_client.options import optional_label_options, scan_options, tell_about
from fedbold_client.site_files import SiteFiles
from fedbold_common.cli import (
    DeviceOption,
    HomeOption,
    JsonOption,
    option_groups,
    print_json,
    tell,
)
from fedbold_common.data.options import DemographicOptions, LabelOptions, ScanOptions
from fedbold_common.errors import FedboldError
from fedbold_common.table_output import print_table

if TYPE_CHECKING:
    from fedbold_client.home import SiteHome

app = typer.Typer()


def _table_option(summary: str, default: str | bool = False) -> typer.models.OptionInfo:
    return typer.Option(help=summary, show_default=default, rich_help_panel="For a study's table")


def demographic_options(
    age_column: Annotated[
        str | None, _table_option("Age in years, in the labels' table, or `none`.", "age")
    ] = None,
    sex_column: Annotated[
        str | None, _table_option("Sex, in the labels' table, or `none`.", "sex")
    ] = None,
    female: Annotated[str | None, _table_option("Its code, if not F or female.")] = None,
    male: Annotated[str | None, _table_option("Its code, if not M or male.")] = None,
) -> DemographicOptions:
    return DemographicOptions(age_column, sex_column, female, male)


@app.command()
@option_groups(
    scans=scan_options,
    labels=optional_label_options,
    demographics=demographic_options,
    site_files=table_options,
)
def serve(
    data: Annotated[Path, typer.Argument(help="Folder of this site's scans.")],
    scans: ScanOptions,
    labels: LabelOptions | None,
    demographics: DemographicOptions,
    site_files: SiteFiles,
    once: Annotated[
        bool,
        typer.Option("--once", help="Answer what is waiting, and exit: for cron or a batch job."),
    ] = False,
    device: DeviceOption = "auto",
    home: HomeOption = None,
) -> None:
    """Dial the coordinator and answer approved plans, until stopped.

    Labels are used only for an approved plan that trains or evaluates.
    """
    from fedbold_client.federation import serve as service
    from fedbold_client.federation.plan_data import source_on_disk
    from fedbold_common.protocol.processes import interrupt_on_terminate

    interrupt_on_terminate()
    source = source_on_disk(data, scans, labels, tell_about, demographics, site_files)
    if once:
        service.serve_once(site_home(home), source, tell, device)
        return
    with suppress(KeyboardInterrupt):
        service.serve(site_home(home), source, tell, device)
    tell("Stopped.")


@app.command()
def approve(
    plan: Annotated[
        str | None,
        typer.Argument(
            help="A plan's hash (12 digits will find it) or file. With none, lists plans."
        ),
    ] = None,
    yes: Annotated[
        bool, typer.Option("--yes", help="Approve a file or a whole hash without asking.")
    ] = False,
    withdraw: Annotated[bool, typer.Option("--withdraw", help="Take an approval back.")] = False,
    home: HomeOption = None,
) -> None:
    """Read a plan and approve it. The site answers no other."""
    from fedbold_client.federation import approvals

    site = site_home(home)
    if plan is None:
        if yes or withdraw:
            raise FedboldError("Name the plan by its hash. `site-client approve` lists them.")
        _list_plans(site)
        return
    chosen = site.plans.find(plan)
    if withdraw:
        site.plans.withdraw_approval(chosen)
        tell(f"This site answers no further round of plan {chosen.short_hash}.")
        return
    from fedbold_client.federation.describe import describe_plan
    from fedbold_client.federation.plan_data import served_source
    from fedbold_client.federation.self_check import check_self

    # Finding two plans with the same first 12 digits takes a coordinator about 2**24 tries.
    abridged = not Path(plan).is_file() and plan.lower() != chosen.sha256
    if abridged and yes:
        raise FedboldError(
            "With --yes, give the plan's file or all 64 digits of its hash: two plans can be made "
            "to share the first few. Leave out --yes to read the plan that these digits name."
        )
    served = site.plans.served()
    _print_rows(describe_plan(site, chosen))
    approvals.require_acceptable(site, chosen)
    findings = check_self(site, chosen, served_source(site))
    _print_rows([each.row for each in sorted(findings, key=lambda each: not each.ok)])
    sys.stdout.flush()
    shown = approvals.cohort_to_approve(site, chosen, served)
    if abridged:
        tell("If anyone else has checked this plan, compare all 64 digits of its hash with theirs.")
    if not (yes or typer.confirm("Do you approve this plan?", err=True)):
        raise FedboldError("The plan was not approved.")
    expiry = approvals.approve(site, chosen, shown)
    tell(f"Approved plan {chosen.short_hash}, for {shown}, until {expiry:%Y-%m-%d %H:%M} UTC.")


def _print_rows(rows: list[tuple[str, str]]) -> None:
    for heading, text in rows:
        first = f"{heading}:".ljust(13)
        print(textwrap.fill(text, 100, initial_indent=first, subsequent_indent=" " * 13))


def _list_plans(home: "SiteHome") -> None:
    rows = [
        (
            plan.short_hash,
            home.plans.state(plan),
            plan.kind,
            plan.publish_as or "",
            ", ".join(plan.names),
        )
        for plan in home.plans.known()
    ]
    print_table(("Plan", "State", "Task", "Result", "Participants"), rows)
    tell("`site-client approve PLAN` shows one in full. Plans arrive while `serve` runs.")


@app.command()
@option_groups(scans=scan_options)
def doctor(
    scans: ScanOptions,
    data: Annotated[Path | None, typer.Argument(help="Folder of scans, to check too.")] = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Check keys, peers, reach, certificate, clock, enrolment, versions, ledger and data."""
    from fedbold_client.federation.doctor import examine
    from fedbold_common.data.scans import read_cohort

    read = (lambda: read_cohort(data, scans)) if data else None
    findings = list(examine(site_home(home), read))
    if as_json:
        print_json([asdict(finding) for finding in findings])
    else:
        for finding in findings:
            print(f"{'ok ' if finding.ok else 'FIX'}  {finding.check:<12} {finding.message}")
    if data is None:
        tell("The scans were not checked. Give their folder: `site-client doctor DATA`.")
    if not all(finding.ok for finding in findings):
        raise typer.Exit(1)


@app.command()
def log(as_json: JsonOption = False, home: HomeOption = None) -> None:
    """Show every plan, approval and outgoing message, and check that none was edited."""
    site = existing_site_home(home)
    reading = site.log.read()
    entries = reading.entries
    if as_json:
        print_json([entry.model_dump(mode="json") for entry in entries])
    else:
        rows = []
        for _, repeats in groupby(entries, lambda entry: (entry.what, entry.detail, entry.sha256)):
            first, *again = repeats
            note = (
                f" ({len(again) + 1} times, to {again[-1].time:%Y-%m-%d %H:%M:%S})" if again else ""
            )
            size = "" if first.size is None else f"{first.size:,}"
            when = f"{first.time:%Y-%m-%d %H:%M:%S}"
            rows.append((when, first.what, size, (first.sha256 or "")[:12], first.detail + note))
        print_table(("When (UTC)", "What", "Bytes", "SHA-256", "Detail"), rows)
        print(f"\nPrivacy budget spent: {site.ledger.statement()}")
    for number in reading.torn:
        tell(f"Line {number} was cut short by a crash or a full disk. The other entries are whole.")
    if site.outbox.waiting():
        tell("A command stopped after its debit. Give it again, and it finishes at no cost.")
    if faults := [*reading.faults, *filter(None, [site.ledger.damage()])]:
        raise FedboldError(" ".join(faults))


@app.command()
def record(
    out: Annotated[Path, typer.Option(help="A new file for the page, such as record.html.")],
    plan: Annotated[
        str | None,
        typer.Option(help="Say what this plan would send.", show_default="each undecided one"),
    ] = None,
    home: HomeOption = None,
) -> None:
    """Write a page for the privacy officer: what has left, to whom, and the budget left."""
    from fedbold_client.record import write_privacy_record
    from fedbold_common.files import require_new_file

    site = existing_site_home(home)
    require_new_file(out)
    write_privacy_record(site, out, site.plans.find(plan) if plan else None)
    print(out)
