"""Commands that pin a registry and list its models."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedbold_common.cli import HomeOption, JsonOption, home_folder, print_json, tell

if TYPE_CHECKING:
    from fedbold_client.trust.trusted_registry import Overview, VerifiedModel

app = typer.Typer()


@app.command()
def trust(
    registry: Annotated[str, typer.Argument(help="The registry's folder or URL.")],
    fingerprint: Annotated[str, typer.Option(help="What `coordinator fingerprint` prints.")],
    ca_certificate: Annotated[
        Path | None, typer.Option(help="A PEM file, for a server with its own authority.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Stop trusting the registry pinned before.")
    ] = False,
    home: HomeOption = None,
) -> None:
    """Pin the coordinator's registry by its fingerprint."""
    from fedbold_client.trust import TrustedRegistry

    authority = ca_certificate.read_bytes() if ca_certificate else None
    site = home_folder(home, "site")
    pinned = TrustedRegistry.pin(site, registry, fingerprint, authority, replace=replace)
    overview = pinned.overview()
    tell(f"This site trusts the registry at {overview.location}.")
    _print_overview(overview, as_json=False)


@app.command()
def models(
    name: Annotated[
        str | None, typer.Argument(help="Fetch asd or asd@3 for use offline, and show its card.")
    ] = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """List the trusted registry's models, or fetch one."""
    from fedbold_client.trust import TrustedRegistry

    registry = TrustedRegistry(home_folder(home, "site"))
    if name is None:
        _print_overview(registry.overview(), as_json)
    else:
        verified = registry.fetch(name)
        _print_model(verified, registry.history(verified.name), as_json)


def _print_overview(overview: "Overview", as_json: bool) -> None:
    from pydantic_core import to_jsonable_python

    from fedbold_common.table_output import print_table

    if overview.notice:
        tell(overview.notice)
    if as_json:
        print_json(to_jsonable_python(overview))
        return
    rows = [
        [
            name,
            str(overview.versions[name]),
            each.kind,
            each.encoder,
            f"{each.atlas or 'unnamed'} ({each.regions})",
            "no guarantee" if each.epsilon is None else f"epsilon {each.epsilon:g}",
            f"{each.published_at:%Y-%m-%d}",
            each.sha256[:12],
            "yes" if name in overview.fetched else "no",
        ]
        for name, each in overview.models.items()
    ]
    if rows:
        header = [
            "Name",
            "Version",
            "Kind",
            "Encoder",
            "Atlas",
            "Privacy",
            "Published",
            "SHA-256",
            "Fetched",
        ]
        print_table(header, rows)
    else:
        tell("It lists no model.")
    for sha256, gone in overview.withdrawn.items():
        reason = f": {gone.reason!r}" if gone.reason else ""
        print(f"{gone.name} ({sha256[:12]}) was withdrawn on {gone.withdrawn_at:%Y-%m-%d}{reason}")


def _print_model(
    verified: "VerifiedModel", history: list[tuple[str, str, str, str]], as_json: bool
) -> None:
    from fedbold_common.models.describe import describe_card
    from fedbold_common.protocol.registry_format import HISTORY_HEADER
    from fedbold_common.table_output import print_table

    if verified.notice:
        tell(verified.notice)
    card = verified.model.card
    if as_json:
        identity = {"name": verified.name, "sha256": verified.sha256, "version": verified.version}
        print_json(identity | {"card": card.model_dump(mode="json")})
        return
    for heading, text in [*describe_card(card), ("SHA-256", verified.sha256)]:
        print(f"{heading}: {text}")
    print()
    print_table(HISTORY_HEADER, history)
