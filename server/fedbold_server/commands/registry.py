"""Commands that make and keep the signed registry."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedbold_common.cli import HomeOption, IntendedUseOption, PopulationOption, home_folder, tell

if TYPE_CHECKING:
    from fedbold_server.registry import Registry

app = typer.Typer()


@app.command()
def init(
    days: Annotated[float, typer.Option(help="How long the registry lasts unrefreshed.")] = 90,
    root_key: Annotated[
        Path | None, typer.Option(help="Write the root key to this file, not into the home.")
    ] = None,
    home: HomeOption = None,
) -> None:
    """Make the signing keys and an empty registry."""
    from fedbold_server.registry import Registry

    registry = Registry.create(home_folder(home, "coordinator"), days, root_key)
    tell(f"Made the registry {registry.folder}.")
    tell(f"Keep {root_key or registry.key_path('root')} offline: only `rotate` needs it.")
    tell("Give each site this fingerprint, by another way than the registry itself:")
    print(registry.fingerprint())


@app.command()
def fingerprint(home: HomeOption = None) -> None:
    """Print the fingerprint that sites pin."""
    print(_open(home).fingerprint())


@app.command()
def publish(
    model_file: Annotated[Path, typer.Argument(metavar="MODEL", help="A .safetensors model.")],
    name: Annotated[str, typer.Option(help="What sites will call it.")],
    class_names: Annotated[
        str | None,
        typer.Option(
            metavar="POSITIVE,NEGATIVE", help="Words for the card, such as autism,control."
        ),
    ] = None,
    intended_use: IntendedUseOption = None,
    population: PopulationOption = None,
    allow_non_private: Annotated[
        bool,
        typer.Option("--allow-non-private", help="Accept a model or encoder with no noise."),
    ] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Take the name from another sort of model.")
    ] = False,
    home: HomeOption = None,
) -> None:
    """Show a model's card, and sign the model as the next version of a name."""
    from fedbold_common.models.card import Description
    from fedbold_common.models.class_names import parse_class_names, with_class_names
    from fedbold_common.models.describe import describe_card
    from fedbold_common.models.model_file import Model

    registry, model = _open(home), Model.load(model_file)
    if class_names is not None:
        model = with_class_names(model, parse_class_names(class_names))
    if stated := Description.given(intended_use=intended_use, population=population).stated():
        model = model.copy_with(**stated)
    for heading, text in describe_card(model.card):
        print(f"{heading}: {text}")
    listing = registry.publish(model, name, allow_non_private, replace)
    print(published_line(registry, name, listing.sha256))
    tell(str(registry.first_expiry()))


def published_line(registry: "Registry", name: str, sha256: str) -> str:
    from fedbold_server.registry import reason_to_hold

    catalogue = registry.catalogue()
    version, current = catalogue.version_number(name, sha256), catalogue.current_number(name)
    if held := catalogue.held(name, sha256):
        instead = f"{name}@{current} stays current" if current else f"{name} has no current version"
        return (
            f"HELD BACK: {name}@{version}, with SHA-256 {sha256}. {held} So {instead}. "
            f"`coordinator promote {name}@{version}` makes it current all the same."
        )
    line = f"Published {name} with SHA-256 {sha256}, as version {version}"
    if poor := reason_to_hold(registry.get(f"{name}@{version}"), None):
        line += (
            f"\nWARNING: {poor} These weights were current already. "
            f"`coordinator withdraw {name}@{version}` takes them out of use."
        )
    return line


@app.command()
def promote(
    version: Annotated[str, typer.Argument(metavar="NAME@N", help="A version, such as asd@3.")],
    home: HomeOption = None,
) -> None:
    """Make a version current: one that was held back, or an earlier one."""
    _open(home).promote(version)
    print(f"{version} is current.")


@app.command()
def models(
    name: Annotated[str | None, typer.Argument(help="List the versions of this model.")] = None,
    home: HomeOption = None,
) -> None:
    """List the registry's models, or the history of one."""
    from fedbold_common.errors import FedboldError
    from fedbold_common.protocol.registry_format import HISTORY_HEADER, split_version
    from fedbold_common.table_output import print_table

    catalogue = _open(home).catalogue()
    if name is None:
        rows = [
            (each, *row)
            for each in catalogue.history
            for row in catalogue.history_rows(each)[(catalogue.current_number(each) or 0) - 1 :]
        ]
        print_table(("Name", *HISTORY_HEADER), rows)
    elif (name := split_version(name)[0]) in catalogue.history:
        print_table(HISTORY_HEADER, catalogue.history_rows(name))
        for number, version in enumerate(catalogue.history[name], 1):
            if version.held:
                tell(f"{name}@{number} is held back. {version.held}")
    else:
        raise FedboldError(f"No model was published as {name!r}. `coordinator models` lists them.")


@app.command()
def withdraw(
    name: Annotated[
        str, typer.Argument(help="A name, for all of its versions, or one: asd@3, or its SHA-256.")
    ],
    reason: Annotated[str, typer.Option(help="Shown to the sites' operators.")] = "",
    home: HomeOption = None,
) -> None:
    """Withdraw a model for good, with its copies and the models made from it."""
    registry = _open(home)
    before = registry.catalogue().models
    for sha256, withdrawal in registry.withdraw(name, reason).items():
        why = f", a copy or descendant of {withdrawal.origin}" if withdrawal.origin else ""
        print(f"Withdrew {withdrawal.name} with SHA-256 {sha256}{why}")
    after = registry.catalogue()
    for each in before:
        if after.models.get(each) != before[each] and (number := after.current_number(each)):
            print(f"{each}@{number} is current again.")
    tell("A site that works from a copy of the registry learns this only from a new copy.")


@app.command()
def rotate(
    root_key: Annotated[
        Path | None, typer.Option(help="The root key, where it is kept outside the home.")
    ] = None,
    replace_root: Annotated[
        bool, typer.Option("--replace-root", help="Replace the root key too, in its own file.")
    ] = False,
    tls: Annotated[
        bool, typer.Option("--tls", help="Replace the TLS keys instead. Sites need a new roster.")
    ] = False,
    home: HomeOption = None,
) -> None:
    """Replace the targets and online keys. The fingerprint stays the same."""
    from fedbold_common.errors import FedboldError
    from fedbold_server.commands.sites import hand_out
    from fedbold_server.home import CoordinatorHome

    if tls:
        if root_key or replace_root:
            raise FedboldError(
                "Give --tls alone, and rotate the registry's keys in another command."
            )
        coordinator = CoordinatorHome.open(home)
        roster = coordinator.renew_tls()
        tell("Replaced the TLS keys. No site connects until it has accepted the new roster.")
        hand_out(roster, coordinator.roster_path)
        return
    registry = _open(home)
    registry.rotate(root_key, replace_root)
    tell("Replaced the targets and online keys. Sites follow with the fingerprint that they have.")
    if replace_root:
        tell(f"{root_key or registry.key_path('root')} is a new root key. Back it up.")
    elif root_key is None:
        tell("The root key lies in the home. If it may have been copied, add --replace-root.")
    tell(str(registry.first_expiry()))


@app.command()
def refresh(
    days: Annotated[
        float | None, typer.Option(help="How long it then lasts.", show_default="as at init")
    ] = None,
    home: HomeOption = None,
) -> None:
    """Sign the registry again, so that it does not expire."""
    from fedbold_server.home import CoordinatorHome

    registry = _open(home)
    CoordinatorHome(registry.home).members.require_current()
    registry.refresh(days)
    tell(str(registry.first_expiry()))


def _open(home: Path | None) -> "Registry":
    from fedbold_server.registry import Registry

    return Registry(home_folder(home, "coordinator"))
