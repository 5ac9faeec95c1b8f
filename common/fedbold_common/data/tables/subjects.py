"""Find a table's column of ids, and each subject's rows and values."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from statistics import fmean

from fedbold_common.data import cells
from fedbold_common.data.cells import Row, filled, letters, to_number, value_key
from fedbold_common.data.folders.names import ScanFile, session_key, sessions_of
from fedbold_common.data.messages import about, some
from fedbold_common.data.missing import known_motion
from fedbold_common.data.tables.ids import as_file, is_id_header, match_rows
from fedbold_common.data.tables.table import Table, read_table
from fedbold_common.errors import FedboldError

_log = logging.getLogger(__name__)
_SESSION_HEADER = re.compile(
    r"(?:ses|session|visit|timepoint|wave|(?:redcap)?event)(?:id|no|nr|number|code|name|label)?"
)

Sessions = Mapping[str, Collection[str]]
"""The sessions that were read of each subject, where their files name any."""


class _Evidence(IntEnum):
    """How unlikely it is that a column matches the scans' ids by accident."""

    SHORT_NUMBERS = 0
    LONG_NUMBERS = 1
    PADDED_OR_LETTERED = 2
    SPELLED = 3


@dataclass(frozen=True)
class Matched:
    """Each scan's `rows`, the id on each row of the table, and the `columns` that gave them."""

    rows: dict[str, set[int]]
    row_ids: Row
    columns: tuple[str, ...]


def match_subjects(
    table: Table,
    ids: Sequence[str],
    id_column: str | None,
    taken: Sequence[int],
    sessions: Sessions | None = None,
) -> Matched:
    """`taken` are columns known to hold something else. The columns of ids must all agree."""
    if id_column:
        named, others = [table.place(id_column)], []
        found = match_rows(ids, table.column(named[0]), is_chosen=True)
        findings = {named[0]: found} if found else {}
    else:
        places = [place for place in range(len(table.header)) if place not in taken]
        named = [place for place in places if is_id_header(table.header[place])]
        others = [place for place in places if place not in named]
        findings = _id_columns(table, ids, named, others)
    if not findings:
        seen = [
            f"{table.header[n]} has {some(filled(table.column(n))[:2]) or 'none'}" for n in named
        ]
        raise FedboldError(
            f"it matches no scan. The scans are called {some(ids, 2)}"
            + (f", and {some(seen, 3)}" if seen else "")
            + ". Give this site's table, or name its column of ids with --id-column."
        )
    columns = tuple(table.header[place] or f"column {place + 1}" for place in findings)
    if stray := _disagreement(*findings.values()):
        raise FedboldError(
            f"its columns {some(columns)} disagree on which row is {stray}. "
            "Choose one with --id-column, or delete the others."
        )
    rows: dict[str, set[int]] = {}
    for found in findings.values():
        rows |= {each: rows.get(each, set()) | own for each, own in found.items()}
    if rival := _rival_column(
        table, [each for each in ids if each not in rows], named, others, rows
    ):
        raise FedboldError(
            f"some scans are named as in {some(columns)}, and others as in {rival}. "
            "Name them alike, or choose one column with --id-column."
        )
    _log.info("Ids for %s come from %s.", some(table.header[n] for n in taken), some(columns))
    fullest = max(findings, key=lambda place: len(set(table.column(place))))
    row_ids = table.column(fullest)
    return Matched(_in_sessions(table, row_ids, rows, sessions or {}), row_ids, columns)


def match_further_table(
    table: Table,
    ids: Sequence[str],
    id_column: str | None,
    taken: Sequence[int],
    sessions: Sessions | None,
) -> Matched:
    """Match a table that may lack `id_column`, as MRIQC's does, if its ids are beyond doubt."""
    if not id_column or cells.name_key(id_column) in map(cells.name_key, table.header):
        return match_subjects(table, ids, id_column, taken, sessions)
    matched = match_subjects(table, ids, None, taken, sessions)
    if all(_is_short_number(matched.row_ids[row]) for own in matched.rows.values() for row in own):
        raise FedboldError(
            f"it has no column {id_column}, which --id-column names. If {matched.columns[0]} holds "
            "the scans' ids, give it that heading."
        )
    return matched


def _in_sessions(
    table: Table, row_ids: Row, rows: dict[str, set[int]], sessions: Sessions
) -> dict[str, set[int]]:
    """Leave out the rows of other sessions, by each column that knows a subject's own."""
    if not any(sessions.values()):
        return rows
    in_ids = [file.entities.get("ses", "") if file else "" for file in map(as_file, row_ids)]
    headed = [n for n, cell in enumerate(table.header) if _SESSION_HEADER.fullmatch(letters(cell))]
    for column in (*map(table.column, headed), in_ids):
        keys = ["" if cells.is_missing(cell) else session_key(cell) for cell in column]
        known = set(keys)
        for each, own in rows.items():
            if known & (read := {*map(session_key, sessions.get(each, ()))}):
                rows[each] = {row for row in own if keys[row] in {*read, ""}}
    return rows


def _rival_column(
    table: Table, unmatched: list[str], named: list[int], others: list[int], matched: Sized
) -> str | None:
    """A column that would have matched more scans, had other scans not outvoted it.

    Otherwise adding one scan could silently take the labels from many.
    """
    with suppress(FedboldError):
        for place, found in (
            _id_columns(table, unmatched, named, others).items() if unmatched else ()
        ):
            if _evidence(table, place, found) or len(found) >= len(matched):
                return table.header[place] or f"column {place + 1}"
    return None


def _id_columns(
    table: Table, ids: Sequence[str], named: list[int], others: list[int]
) -> dict[int, dict[str, set[int]]]:
    """The columns that have a say, and what each finds. `named` ones are headed like ids."""
    findings, refusal = _try_columns(table, ids, named)
    evidence = {place: _evidence(table, place, found) for place, found in findings.items()}
    best = max(evidence.values(), default=None)
    if best is _Evidence.SPELLED or (refusal and not findings):
        others = []
    unnamed, other_refusal = _try_columns(
        table, ids, [place for place in others if _could_be_ids(table, place, best is not None)]
    )
    if not findings and not unnamed and (refusal := refusal or other_refusal):
        raise refusal
    if best:
        # Short numbers may be only the table's own count, unless a better column bears them out.
        sure = [findings[place] for place in findings if evidence[place]]
        findings = {
            place: found
            for place, found in findings.items()
            if evidence[place]
            or (
                not _disagreement(found, *sure) and any(found.keys() & each.keys() for each in sure)
            )
        }
        unnamed = {n: found for n, found in unnamed.items() if _evidence(table, n, found) > best}
    return findings | unnamed


def _evidence(table: Table, place: int, found: dict[str, set[int]]) -> _Evidence:
    column = table.column(place)
    matched = [column[row] for rows in found.values() for row in rows]
    plain = [cell for cell in matched if re.fullmatch(r"(?:0|[1-9]\d*)(?:[.,]0+)?", cell)]
    if 2 * len(plain) < len(matched):
        spelled = sum(
            letters(column[row]) == letters(each) for each in found for row in found[each]
        )
        return _Evidence.SPELLED if 2 * spelled > len(matched) else _Evidence.PADDED_OR_LETTERED
    return _Evidence(2 * sum(map(_is_short_number, plain)) < len(plain))


def _is_short_number(cell: str) -> bool:
    return bool(re.fullmatch(r"-?(?:0|[1-9]\d{0,2}|\d+[.,]\d*[1-9]\d*)(?:[.,]0+)?", cell))


def _could_be_ids(table: Table, place: int, has_rival: bool) -> bool:
    """Short numbers could be ages or scores: under `..._id` they may only object to a rival."""
    column = table.column(place)
    stated = [cell for cell in column if not cells.is_missing(cell)]
    is_distinct = len(set(stated)) == len(stated) > 1
    if not any(map(_is_short_number, column)):
        return is_distinct if has_rival else len(set(column)) > len(column) / 4
    heading = re.search(r"(?:^|_)(?:id|no|nr|number|code)$", cells.name_key(table.header[place]))
    return has_rival and is_distinct and bool(heading)


def _disagreement(*findings: dict[str, set[int]]) -> str | None:
    """A scan that two columns give other rows, or whose row one of them gives to another scan."""
    matched: dict[str, set[int]] = {}
    owners: dict[int, str] = {}
    for found in findings:
        for each, rows in found.items():
            is_taken = any(owners.setdefault(row, each) != each for row in rows)
            if is_taken or not rows & matched.setdefault(each, rows):
                return each
    return None


def _try_columns(
    table: Table, ids: Sequence[str], places: Sequence[int]
) -> tuple[dict[int, dict[str, set[int]]], FedboldError | None]:
    findings, refusal = {}, None
    for place in places:
        try:
            if found := match_rows(ids, table.column(place)):
                findings[place] = found
        except FedboldError as error:
            refusal = refusal or error
    return findings, refusal


def subject_values(table: Table, place: int, matched: dict[str, set[int]]) -> dict[str, str]:
    """Each subject's value in one column. Rows that disagree are refused."""
    column = table.column(place)
    values, conflicts = {}, []
    for each, rows in matched.items():
        stated = [row for row in sorted(rows) if not cells.is_missing(column[row])]
        if len({value_key(column[row]) for row in stated}) > 1:
            where = some(f"{column[row]} on {table.lines[row]}" for row in stated)
            conflicts.append(f"{each} ({where})")
        elif stated:
            values[each] = column[stated[0]]
    if conflicts:
        raise FedboldError(
            f"its rows conflict in {table.header[place]} for {some(conflicts)}. "
            "Keep one row a subject, or one a session, with a column `session` that spells them as "
            "the file names do."
        )
    return values


def read_motion(
    path: Path, column: str, scans: Mapping[str, list[ScanFile]], id_column: str | None
) -> dict[str, float]:
    """Each subject's mean framewise displacement, where it is known."""
    with about(path):
        table = read_table(path, column)
        place = table.place(column)
        sessions = {each: sessions_of(files) for each, files in scans.items()}
        matched = match_further_table(table, list(scans), id_column, [place], sessions)
        runs, owners = {}, {}
        for each, all_rows in matched.rows.items():
            for run, rows in _by_run(all_rows, matched.row_ids, scans[each]).items():
                name = f"{each}, run {run}" if run else each
                runs[name], owners[name] = rows, each
        values = defaultdict(list)
        for name, cell in subject_values(table, place, runs).items():
            value = to_number(cell)
            if value is None or not math.isfinite(value):
                raise FedboldError(f"{column} is {cell!r} for {name}. Give millimetres, or n/a.")
            if known_motion(value) is not None:
                values[owners[name]].append(value)
    return {each: fmean(own) for each, own in values.items()}


def _by_run(rows: set[int], row_ids: Row, scans: list[ScanFile]) -> dict[str, set[int]]:
    """Group a subject's rows by the run that they name, and leave out runs that were not read.

    Rows of two sessions or tasks that the scans' names do not tell apart stay together, and so
    have to agree.
    """
    groups = defaultdict(set)
    for row in rows:
        if not (named := as_file(row_ids[row])):
            groups[""].add(row)
            continue
        for scan in scans:
            parts = list(zip(named.run, scan.run, strict=True))
            if all(
                ours.casefold() == theirs.casefold() for ours, theirs in parts if ours and theirs
            ):
                known = [ours for n, (ours, theirs) in enumerate(parts) if theirs or n > 1]
                groups["_".join(filter(None, known))].add(row)
    return groups
