"""Which releases hold a person, and what follows once they withdraw. None of it leaves the site."""

from typing import Literal

from fedbold_client.home.lineage import DESCENDANT, FIGURES, ITSELF, Lineage
from fedbold_client.home.releases import Part, releases_of
from fedbold_client.home.scan_marks import Marks
from fedbold_client.home.site_home import SiteHome
from fedbold_common.cli import tell
from fedbold_common.data.cohort import Cohort
from fedbold_common.data.messages import counted, some
from fedbold_common.errors import FedboldError
from fedbold_common.models.model_file import Model

Answer = Literal["yes", "through its parent", "probably", "probably not", "no", "unknown"]
CANNOT_BE_RULED_OUT: tuple[Answer, ...] = ("yes", "through its parent", "probably", "unknown")


def holds(home: SiteHome, part: Part, person: Marks) -> Answer:
    """Say whether a person went into one part of a release."""
    if (kept := home.scan_marks.load(part.key) if part.key else None) is None:
        return "unknown"
    if kept.overlaps(person):
        return "yes" if part.exact else "probably"
    if len(kept.ids):
        return "no"
    # With no ids, a scan that was since preprocessed again would be missed.
    return "probably not" if len(person.runs) else "unknown"


def answers_for(home: SiteHome, parts: list[Part], person: Marks) -> list[Answer]:
    """Answer for each part. One that left them out can still begin from a model that has them."""
    own = [holds(home, part, person) for part in parts]
    reached = {
        each.model.sha256
        for part, answer in zip(parts, own, strict=True)
        for each in part.outcomes
        if answer in CANNOT_BE_RULED_OUT and each.relation == DESCENDANT
    }
    made = (
        {each.model.sha256 for each in part.outcomes if each.relation == ITSELF} for part in parts
    )
    return [
        "through its parent" if answer not in CANNOT_BE_RULED_OUT and results & reached else answer
        for answer, results in zip(own, made, strict=True)
    ]


def set_withdrawn(home: SiteHome, person: Marks, has_withdrawn: bool) -> None:
    """Record a withdrawal, or take it back. The log says that it happened, and not to whom."""
    store, was_withdrawn = home.scan_marks.withdrawn, withdrawal_of(home, person) is not None
    if has_withdrawn:
        store.save(_key(person), person)
        if not was_withdrawn:
            home.log.record("consent withdrawn", "by one subject")
    elif was_withdrawn:
        store.remove(_key(person))
        home.log.record("consent's withdrawal undone", "for one subject")
    else:
        raise FedboldError("No withdrawal is recorded under that id, so nothing was undone.")


def withdrawal_of(home: SiteHome, person: Marks) -> Marks | None:
    """Return the marks that were kept when this person withdrew, which outlast their files."""
    return home.scan_marks.withdrawn.load(_key(person))


def _key(person: Marks) -> str:
    return str(person.ids[0].tobytes().hex())


def withdrawn_in(home: SiteHome, part: Part) -> str | None:
    """Say in words how many people in this part have withdrawn, unless none has."""
    answers = [holds(home, part, each) for each in home.scan_marks.withdrawn.all()]
    if count := answers.count("yes"):
        return f"holds {counted(count, 'subject')} whose consent was withdrawn"
    if count := sum(each in CANNOT_BE_RULED_OUT for each in answers):
        return f"may hold {counted(count, 'subject')} whose consent was withdrawn"
    return None


def parent_notice(home: SiteHome, parent: Model | str) -> str | None:
    """Warn of a model, or the registry's with this hash, that holds somebody who has withdrawn."""
    if not (people := home.scan_marks.withdrawn.all()):
        return None
    sha256 = parent if isinstance(parent, str) else parent.sha256
    lineage = Lineage(home, None if isinstance(parent, str) else parent)
    answers = {
        "sure" if outcome.sure and answer == "yes" else "unsure"
        for release in releases_of(home, lineage)
        for part in release.parts
        for outcome in part.outcomes
        if outcome.model.sha256 == sha256 and outcome.relation != FIGURES
        for answer in (holds(home, part, each) for each in people)
        if answer in CANNOT_BE_RULED_OUT
    }
    if not answers:
        return None
    verb = "holds" if "sure" in answers else "may hold"
    return (
        f"The model that this starts from {verb} a subject of this site whose consent was "
        "withdrawn, and so would its result. Ask your privacy officer, or start from another. "
        "No other party is told."
    )


def tell_if_withdrawn(home: SiteHome, parent: Model) -> None:
    if notice := parent_notice(home, parent):
        tell(notice)


def require_consent(home: SiteHome, cohort: Cohort) -> None:
    """Refuse a cohort with anybody who has withdrawn, under their id or with their scan."""
    if not (people := home.scan_marks.withdrawn.all()):
        return
    marks = (Marks.of(cohort.take([index])) for index in range(len(cohort)))
    named = zip(cohort.ids, marks, strict=True)
    if gone := [name for name, own in named if any(map(own.overlaps, people))]:
        raise FedboldError(
            f"Consent was withdrawn for {some(gone)}. Move their scans out of the folder, and "
            "start again. If it was given anew, run `site-client consent SUBJECT --undo`."
        )
