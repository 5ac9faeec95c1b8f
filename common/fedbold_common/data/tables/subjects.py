"""Find a table's column of ids, and each subject's rows and values."""

import logging
import re
from collections.abc import Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum

from fedbold_common.data import cells
from fedbold_common.data.cells import Row, filled, letters, value_key
from fedbold_common.data.messages import some
from fedbold_common.data.tables.ids import is_id_header, match_rows
from fedbold_common.data.tables.table import Table
from fedbold_common.errors import FedboldError

_log = logging.getLogger(__name__)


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
    table: Table, ids: Sequence[str], id_column: str | None, taken: Sequence[int]
) -> Matched:
    """`taken` are columns known to hold something else. The columns of ids must all agree."""
    if id_column:
        named, others = [table.place(id_column)], []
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
    return Matched(rows, table.column(fullest), columns)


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
            "Keep one row a subject."
        )
    return values
