"""The command that brings a restored or new ledger up to what the site really spent."""

from typing import Annotated

import typer

from fedbold_client.commands.home import existing_site_home
from fedbold_common.cli import HomeOption, tell
from fedbold_common.errors import FedboldError

app = typer.Typer()


@app.command()
def reconcile(
    epsilon: Annotated[
        float | None,
        typer.Option(help="Also enter a release that no card shows, at delta 1e-5; inf: no noise."),
    ] = None,
    note: Annotated[str, typer.Option(help="What that release was. Name no subject.")] = "",
    yes: Annotated[bool, typer.Option("--yes", help="Enter them without asking.")] = False,
    home: HomeOption = None,
) -> None:
    """Enter earlier spending in the ledger, after a restore or the loss of a machine."""
    ledger = existing_site_home(home).ledger
    check = ledger.check_registry()
    if check.notice:
        tell(check.notice)
    stated = None if epsilon is None else ledger.stated_debit(epsilon, note)
    lines = [*map(str, check.missing), *([f"{stated.what}, epsilon {epsilon:g}"] if stated else [])]
    for line in lines:
        print(f"To enter: {line}", flush=True)
    if not lines:
        tell("Nothing to enter. For a release that no card shows, give --epsilon.")
    elif yes or typer.confirm("Enter these? A debit cannot be taken back.", err=True):
        ledger.enter(check.missing, stated)
    else:
        raise FedboldError("Nothing was entered.")
    print(f"Privacy budget spent: {ledger.statement()}")
