"""Commands that give a site its identity, its peers and its coordinator."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedbold_client.commands.home import site_home
from fedbold_common.cli import HomeOption, tell
from fedbold_common.errors import FedboldError

if TYPE_CHECKING:
    from fedbold_client.home import SiteHome

app = typer.Typer()


@app.command()
def enroll(
    name: Annotated[
        str | None, typer.Option(help="Step one: this site's name. Makes keys and a request.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="Where to write the request.", show_default="NAME.request.json in home"),
    ] = None,
    roster: Annotated[
        Path | None,
        typer.Option(help="Step two: the coordinator's roster. Pins it and every site on it."),
    ] = None,
    kit: Annotated[
        Path | None, typer.Option(help="Step two: take only the coordinator from the roster.")
    ] = None,
    fingerprint: Annotated[
        str | None,
        typer.Option(
            help="The roster's fingerprint as you heard it or, with --kit, the registry's."
        ),
    ] = None,
    confirmed_by: Annotated[
        str | None,
        typer.Option(
            metavar="UM,USM", help="Sites whose operators read out the roster's --fingerprint."
        ),
    ] = None,
    home: HomeOption = None,
) -> None:
    """Make this site's keys and a request to enrol, or accept the coordinator's answer."""
    from fedbold_client.federation.enrolment import install_kit, read_kit, request_enrolment
    from fedbold_common.files import require_new

    site = site_home(home)
    if roster and not (name or out or kit):
        _accept_roster(site, roster, fingerprint, confirmed_by)
    elif kit and not (name or out or roster or confirmed_by):
        install_kit(site, installed := read_kit(site, kit), fingerprint)
        tell(f"Enrolled at {installed.address}. Next: `site-client pin`, then `doctor`.")
        if fingerprint is None:
            tell(f"Confirm with the coordinator its fingerprint, {installed.registry_fingerprint}")
    elif name and not (kit or roster or fingerprint or confirmed_by):
        if out:
            require_new(out)
        request = request_enrolment(site, name)
        request.save(out := out or site.path / f"{name}.request.json")
        tell(f"{name} has the fingerprint {request.site.fingerprint}")
        tell(f"Its keys stay in {site.keys.folder}, and its policy is {site.policy.path}.")
        tell("To join a federation, send the coordinator this request, which holds no secret:")
        print(out)
    else:
        raise FedboldError(
            "Give one of --name NAME, to make a request, and later --roster FILE or --kit FILE."
        )


def _accept_roster(
    site: "SiteHome", path: Path, fingerprint: str | None, confirmed_by: str | None
) -> None:
    from fedbold_client.federation.roster import accept_roster, review_roster
    from fedbold_common.protocol.roster import Roster

    roster = Roster.load(path)
    changes = review_roster(site, roster)
    print(f"This roster of {len(roster.sites)} sites holds this site's own keys.")
    if changes.new_coordinator:
        print(f"Coordinator: {roster.address}")
    for heading, peers in [
        ("New", changes.added),
        ("With other keys than before", changes.rekeyed),
        ("No longer listed", changes.removed),
    ]:
        if peers:
            print(f"{heading}: {', '.join(peer.name for peer in peers)}")
    print(f"Fingerprint: {roster.fingerprint}", flush=True)
    names = (confirmed_by or "").replace(",", " ").split()
    if fingerprint is None:
        fingerprint, names = roster.fingerprint, _roll_call(changes.to_confirm)
    accept_roster(site, roster, fingerprint, names)
    tell(f"Enrolled at {roster.address}. Pinned: {', '.join(site.peers.all()) or 'none'}.")


def _roll_call(names: list[str]) -> list[str]:
    """Those among `names` whose operators read out the same fingerprint."""
    tell("Compare it on a call, or in another way that does not pass through the coordinator.")
    try:
        if not typer.confirm("Does the coordinator's operator read out the same?", err=True):
            raise FedboldError("The roster was not confirmed, so nothing was pinned.")
        return [name for name in names if typer.confirm(f"Does the operator of {name}?", err=True)]
    except typer.Abort:
        raise FedboldError(
            "Nothing was pinned. Answer at a terminal, or add --fingerprint with what the others "
            "read out and --confirmed-by with their sites."
        ) from None


@app.command()
def fingerprint(home: HomeOption = None) -> None:
    """Print this site's identity, for other operators to pin."""
    identity = site_home(home).keys.require()
    tell(f"{identity.name} has the fingerprint {identity.fingerprint}")
    tell("Send this line to the other operators yourself, not through the coordinator:")
    print(identity.public.to_line())


@app.command()
def pin(
    identities: Annotated[
        list[str] | None,
        typer.Argument(help="Lines from `site-client fingerprint`. With none, lists the pins."),
    ] = None,
    home: HomeOption = None,
) -> None:
    """Pin other sites' identities, which their operators sent you directly."""
    from fedbold_common.protocol.peer import Peer
    from fedbold_common.table_output import print_table

    site = site_home(home)
    for peer in [Peer.from_line(line) for line in identities or ()]:
        site.peers.pin(peer)
    rows = [(name, peer.fingerprint) for name, peer in site.peers.all().items()]
    print_table(("Pinned site", "Fingerprint"), rows)


@app.command()
def unpin(name: str, home: HomeOption = None) -> None:
    """Forget a pinned site."""
    site_home(home).peers.unpin(name)
    tell(f"{name} is no longer pinned.")
