"""Commands that admit sites and keep the coordinator's port open to them."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedbold_common.cli import HomeOption, JsonOption, print_json, tell

if TYPE_CHECKING:
    from fedbold_common.protocol.roster import Roster
    from fedbold_server.home import CoordinatorHome

app = typer.Typer()

AddressOption = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="What sites dial.", show_default="as last given"),
]


@app.command()
def enroll(
    requests: Annotated[
        list[Path], typer.Argument(help="The files that `site-client enroll` wrote.")
    ],
    out: Annotated[
        Path | None, typer.Option(help="Where to write the roster.", show_default="in the home")
    ] = None,
    address: AddressOption = None,
    home: HomeOption = None,
) -> None:
    """Admit sites, and write the roster to send to all of them."""
    from fedbold_common.files import require_new_file
    from fedbold_common.protocol.enrolment import EnrolmentRequest

    coordinator, asked = _open(home), [EnrolmentRequest.load(path) for path in requests]
    if out:
        require_new_file(out)
    hand_out(coordinator.enrol(asked, address), out or coordinator.roster_path)


@app.command()
def roster(
    out: Annotated[
        Path | None, typer.Option(help="Where to write it.", show_default="in the home")
    ] = None,
    address: AddressOption = None,
    home: HomeOption = None,
) -> None:
    """Write the roster of all enrolled sites, and show its fingerprint."""
    from fedbold_common.files import require_new_file

    coordinator = _open(home)
    if out:
        require_new_file(out)
    hand_out(coordinator.enrol([], address), out or coordinator.roster_path)


def hand_out(made: "Roster", path: Path) -> None:
    made.save(path)
    tell(f"Enrolled: {', '.join(site.name for site in made.sites) or 'none yet'}.")
    tell(f"On a call with their operators, read out the fingerprint {made.fingerprint}")
    tell("Before that, send each this roster, which holds no secret:")
    print(path)


@app.command()
def revoke(name: str, home: HomeOption = None) -> None:
    """End a site's enrolment. Its key is refused at once, and a run that includes it stops."""
    _open(home).members.revoke(name)
    tell(f"Revoked {name}. A run that includes it goes on with `coordinator resume --without`.")


@app.command()
def restored(
    yes: Annotated[bool, typer.Option("--yes", help="Confirm without asking.")] = False,
    home: HomeOption = None,
) -> None:
    """After a restore or a move: show what the home holds, and take it into use."""
    from fedbold_common.errors import FedboldError

    coordinator = _open(home)
    members, catalogue = coordinator.members.all(), coordinator.registry.catalogue()
    changes = [
        *(each.revoked_at or each.enrolled_at for each in members),
        *(each.published_at for each in catalogue.models.values()),
        *(each.withdrawn_at for each in catalogue.withdrawn.values()),
    ]
    for heading, names in {
        "Last change": [f"{max(changes):%Y-%m-%d %H:%M} UTC"] if changes else [],
        "Enrolled": [each.site.name for each in members if not each.revoked_at],
        "Revoked": [each.site.name for each in members if each.revoked_at],
        "Published": list(catalogue.models),
        "Withdrawn": sorted({each.name for each in catalogue.withdrawn.values()}),
    }.items():
        print(f"{heading}: {', '.join(names) or 'none'}", flush=True)
    tell("This home knows of no later change. Any later `revoke` or `withdraw` must be repeated.")
    if not (yes or typer.confirm("Should all these sites and models be in use?", err=True)):
        raise FedboldError("Nothing was changed. Revoke or withdraw, then run this again.")
    coordinator.confirm_restore()
    tell("The sites are admitted again, and accept the registry.")


@app.command()
def serve(
    address: AddressOption = None,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT",
            help="What to bind, behind a forwarded port.",
            show_default="the address's port, on every interface unless it is loopback",
        ),
    ] = None,
    public_registry: Annotated[
        bool,
        typer.Option("--public-registry", help="Let anyone who reaches the port read the models."),
    ] = False,
    home: HomeOption = None,
) -> None:
    """Offer one TLS port to the sites and keep the registry fresh, until stopped."""
    from fedbold_common.protocol.processes import interrupt_on_terminate
    from fedbold_server.federation import serve as service

    interrupt_on_terminate()
    with suppress(KeyboardInterrupt):
        service.serve(_open(home), tell, address, listen, public_registry)
    tell("Stopped.")


@app.command()
def status(as_json: JsonOption = False, home: HomeOption = None) -> None:
    """Show the registry's life, the sites, every run, and whom a run waits for."""
    from fedbold_common.table_output import print_table
    from fedbold_server.federation.status import overview

    found = overview(_open(home))
    if as_json:
        print_json(found)
        return
    print(f"Serving at {found['address']}." if found["serving"] else "Not serving.")
    for note in filter(None, [found["restored"], found["registry"]["note"]]):
        print(note)
    print(f"\nSites: {len(found['sites'])}")
    if found["sites"]:
        rows = [(site["name"], site["state"], site["fingerprint"]) for site in found["sites"]]
        print_table(("Site", "State", "Fingerprint"), rows)
    print(f"\nRuns: {len(found['runs'])}")
    for run in found["runs"]:
        print(
            f"  {run['run']}  {run['created_at']}  {run['task']:<8}  {run['state']:<8}  "
            f"{run['rounds_done']} of {run['rounds']} rounds  plan {run['plan'][:12]}  "
            f"{', '.join(run['sites'])}"
        )
        for note in filter(None, [run["note"], *(wait["note"] for wait in run["waiting"])]):
            print(f"      {note}")


def _open(home: Path | None) -> "CoordinatorHome":
    from fedbold_server.home import CoordinatorHome

    return CoordinatorHome.open(home)
