"""The command that says what holds one subject, and records that they have withdrawn."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedbold_client.commands.home import existing_site_home
from fedbold_client.options import scan_options
from fedbold_common.cli import HomeOption, JsonOption, option_groups, print_json, tell
from fedbold_common.data.options import ScanOptions
from fedbold_common.errors import FedboldError
from fedbold_common.table_output import print_table

if TYPE_CHECKING:
    from fedbold_client.home import SiteHome
    from fedbold_client.home.lineage import Lineage
    from fedbold_client.home.scan_marks import Marks

app = typer.Typer()

_MEANINGS = {
    "through its parent": "they were left out of it, but it started from a model that another row "
    "says holds them, or may.",
    "probably": "they were among the scans served, and the home did not note who was held out or "
    "had no label.",
    "probably not": "the home kept marks of scans but no ids, and these scans are not among them. "
    "That holds only if they are the same files, read with the same options.",
    "unknown": "the home did not note who was in it, as before version 0.3, or knows them only by "
    "their scans, which need DATA. Unless your own records say otherwise, take it as yes.",
}


@app.command()
@option_groups(scans=scan_options)
def consent(
    subject: Annotated[str, typer.Argument(help="The subject's id, as the scans' files give it.")],
    scans: ScanOptions,
    data: Annotated[
        Path | None, typer.Argument(help="Folder with their scans, to find them under any id.")
    ] = None,
    withdraw: Annotated[
        bool, typer.Option("--withdraw", help="Record that they have withdrawn their consent.")
    ] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Take that record back.")] = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Say which releases and published models hold a subject. Nothing leaves the site."""
    from fedbold_client.home.consent import (
        CANNOT_BE_RULED_OUT,
        answers_for,
        set_withdrawn,
        withdrawal_of,
    )
    from fedbold_client.home.lineage import Lineage
    from fedbold_client.home.releases import releases_of
    from fedbold_client.home.scan_marks import Marks

    if withdraw and undo:
        raise FedboldError("--withdraw and --undo contradict each other. Give one.")
    site = existing_site_home(home)
    notices = [site.ledger.check_registry().notice, site.ledger.damage(), *site.log.read().faults]
    lineage = Lineage(site)
    person = _read(site, lineage, subject, data, scans) if data else Marks.of_id(subject)
    if earlier := withdrawal_of(site, person):
        person = earlier.joined(person) if data else earlier
    parts = [(release, part) for release in releases_of(site, lineage) for part in release.parts]
    answers = answers_for(site, [part for _, part in parts], person)
    rows: list[dict[str, Any]] = [
        {
            "release": release.title,
            "date": f"{release.entries[0].time:%Y-%m-%d}" if release.entries else None,
            "part": part.title,
            "holds": answer,
            "models": [
                {"model": each.model.label, "sha256": each.model.sha256, "words": str(each)}
                for each in part.outcomes
                if answer in CANNOT_BE_RULED_OUT
            ],
        }
        for (release, part), answer in zip(parts, answers, strict=True)
    ]
    # A mistyped id must not pass for a person who is in nothing.
    if not (data or earlier or any(row["holds"] == "yes" for row in rows)):
        doubt = f"No release from {site} lists the id {subject!r}, which may be spelt otherwise."
        if all(row["holds"] == "no" for row in rows):
            raise FedboldError(f"{doubt} Give the folder with their scans as DATA, to be sure.")
        notices.append(doubt)
    if withdraw or undo:
        set_withdrawn(site, person, withdraw)
    has_withdrawn = withdrawal_of(site, person) is not None
    if as_json:
        print_json({"withdrawn": has_withdrawn, "registry": lineage.location, "releases": rows})
    else:
        _print(rows, lineage.location, has_withdrawn)
    for notice in filter(None, notices):
        tell(f"{notice} So this answer may lack releases or models.")


def _read(
    home: "SiteHome", lineage: "Lineage", subject: str, data: Path, scans: ScanOptions
) -> "Marks":
    """A release's marks are in its own atlas, so the scans are read in each that was used."""
    from fedbold_client.home.scan_marks import Marks
    from fedbold_common.data.messages import some
    from fedbold_common.data.scans import read_cohort
    from fedbold_common.data.tables.ids import id_key, id_number

    cohorts = [read_cohort(data, scans)]
    own = cohorts[0]
    ids = [*own.ids, *(each.subject for each in own.exclusions)]
    # A table often has only the number, such as 50102 for Olin_0050102.
    numbered = [each for each in ids if id_number(each) == subject.strip().lstrip("0")]
    if id_key(subject) not in map(id_key, ids):
        if len(numbered) != 1:
            like = some(numbered or own.ids)
            raise FedboldError(f"{data} has no subject {subject!r}. Give an id such as {like}.")
        tell(f"The scans name this subject {(subject := numbered[0])}.")
    wanted = id_key(subject)
    cards = [each.card for each in lineage.models if each.card]
    atlases = {each.atlas for each in home.plans.known()} | {each.atlas for each in cards}
    for atlas in atlases - {own.atlas}:
        with suppress(FedboldError):
            cohorts.append(read_cohort(data, scans, atlas))
    person = Marks.of_id(subject)
    for cohort in cohorts:
        theirs = (index for index, each in enumerate(cohort.ids) if id_key(each) == wanted)
        person = person.joined(Marks.of(cohort.take(theirs)))
    return person


def _print(rows: list[dict[str, Any]], registry: str | None, has_withdrawn: bool) -> None:
    table = [(row["date"] or "", row["release"], row["part"], row["holds"]) for row in rows]
    print_table(("Date", "Release", "Part", "Holds them"), table)
    for answer, meaning in _MEANINGS.items():
        if any(row["holds"] == answer for row in rows):
            print(f"\n{answer.capitalize()}: {meaning}")
    if any(row["models"] for row in rows):
        print(f"\nModels, in the registry at {registry}:" if registry else "\nModels:")
        for row in (each for each in rows if each["models"]):
            print(f"  {row['release']}, {row['part']} ({row['holds']})")
            print(*(f"    {each['words']}" for each in row["models"]), sep="\n")
    else:
        print("\nThis home knows of no model that holds them.")
    print("\nCopies outside the registry, and models made from those, cannot be seen from here.")
    if has_withdrawn:
        print(
            "Their withdrawal is recorded, and this site puts them in no further release. Move "
            "their scans out, and restart `serve`. What has left cannot be recalled: ask the "
            "coordinator to withdraw its models, and a bundle's recipient to delete it."
        )
    else:
        print("No withdrawal is recorded. --withdraw records one.")
