"""Read each session of a subject as a visit of its own."""

from collections import defaultdict
from dataclasses import replace
from itertools import count
from pathlib import Path

from fedbold_common.data.cohort import Atlas, Cohort, Subject
from fedbold_common.data.options import ScanOptions
from fedbold_common.data.scans import Survey, read_cohort, survey
from fedbold_common.data.tables.ids import sort_key
from fedbold_common.progress import Progress

EACH = "each"
"""The `session` that asks for it."""


def read_visits(
    path: Path, options: ScanOptions, atlas: Atlas, progress: Progress, edge_copies: int = 0
) -> list[Cohort]:
    """A cohort of everyone's first usable visit, then one of the second visits, and so on.

    The first holds the exclusions and warnings of all. With another `session`, it is the only one.
    """
    if options.session != EACH:
        return [read_cohort(path, options, atlas, progress, edge_copies)]
    surveys: list[Survey] = []
    for visit in count():
        found = survey(path, replace(options, session="all"), atlas, progress, edge_copies, visit)
        if not found.is_empty:
            found.require_cohort()
        surveys.append(found)
        if visit + 1 >= max(map(len, found.sessions.values())):
            break
    cohorts = [each.cohort for each in surveys if each.cohort] or [surveys[0].require_cohort()]
    visits: dict[str, list[Subject]] = defaultdict(list)
    for subject in (subject for cohort in cohorts for subject in cohort.subjects):
        visits[subject.id].append(subject)
    exclusions = (
        replace(each, reason=f"session {own[visit]}: {each.reason}")
        if len(own := found.sessions.get(each.subject, ())) > max(visit, 1)
        else each
        for visit, found in enumerate(surveys)
        for each in found.exclusions
        if not visit or len(found.sessions.get(each.subject, ())) > visit
    )
    first = replace(
        cohorts[0],
        exclusions=tuple(exclusions),
        warnings=tuple(dict.fromkeys(each for found in surveys for each in found.warnings)),
    )
    ordered = [visits[each] for each in sorted(visits, key=sort_key)]
    return [
        replace(first, subjects=tuple(own[visit] for own in ordered if visit < len(own)))
        for visit in range(max(map(len, ordered)))
    ]
