"""Match subject ids as tables spell them to ids as file names spell them."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from fedbold_common.data.cells import is_missing, letters
from fedbold_common.data.folders.names import SCAN_SUFFIXES, ScanFile, parse_name, running_number
from fedbold_common.data.messages import some
from fedbold_common.errors import FedboldError

_ID_HEADER = re.compile(
    r"(?:src)?(?:sub|subj|subject|participant|patient|file|scan|scandir)"
    r"(?:id|ids|no|nr|number|code|name|key)?|(?:study|record|case|person|e|r|pt)?id|mrn|ursi"
    r"|(?:f?mri?|imaging|bids)(?:id|no|nr|number|code|name)|(?:pseudo|nda)?guid"
)


def is_id_header(cell: str) -> bool:
    return bool(_ID_HEADER.fullmatch(letters(cell)))


def as_file(text: str) -> ScanFile | None:
    """A cell that names a scan's file, or a BIDS run as MRIQC's tables do."""
    if text.lower().endswith(SCAN_SUFFIXES):
        return parse_name(Path(text))
    run = re.fullmatch(r"(sub-[^/]+_(?:ses|task|run|acq)-[^./]+)(?:\.nii(?:\.gz)?)?", text, re.I)
    return parse_name(Path(f"{run[1]}.tsv")) if run else None


def _bare(text: str) -> str:
    """An id without what BIDS, a file name or a spreadsheet adds to it."""
    text = text.strip().lstrip("'")
    if file := as_file(text):
        text = file.subject
    text = re.sub(r"(_sub\d+)_ica$", r"\1", text)
    if re.fullmatch(r"[1-9]\d{0,2}(?:[,. \N{NO-BREAK SPACE}]\d{3})+", text):
        return re.sub(r"\D", "", text)
    return re.sub(r"^sub(?:[-_ ]|(?=\d))|(?<=\d)[.,]0+$", "", text.casefold())


def id_key(text: str) -> tuple[str, ...]:
    """An id's words and numbers, without case, punctuation or leading zeros."""
    joined = re.sub(r"(?<=[^\W\d_])[\W_]+(?=[^\W\d_])", "", _bare(text))
    return tuple(part.lstrip("0") or "0" for part in re.findall(r"\d+|[^\W\d_]+", joined))


def _bids_label(text: str) -> str:
    """BIDS allows no punctuation in a label, so `S1-1-0001` becomes `sub-S110001`."""
    return letters(_bare(text))


def id_number(text: str) -> str | None:
    """The longest number in an id, such as 50272 in `UM_1_0050272`."""
    if number := running_number(text):
        return number
    numbers = re.findall(r"\d+", _bare(text))
    return (max(reversed(numbers), key=len).lstrip("0") or "0") if numbers else None


def sort_key(text: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda number: number[0].zfill(24), text.casefold()), text


def match_rows(
    ids: Sequence[str], column: Sequence[str], is_chosen: bool = False
) -> dict[str, set[int]]:
    """The rows of `column` that name each of `ids`. Ids with no row are left out.

    Two spellings match if their words and numbers do, or if one is a number alone and the other's
    longest number. No row is given to two ids. A tool's running number is matched as a number only
    in a column that the operator has chosen.
    """
    keys = [() if is_missing(cell) else id_key(cell) for cell in column]

    def names_several(subject: str, rows: set[int]) -> bool:
        return len({keys[row] for row in rows} - {(id_number(subject),)}) > 1

    found = _candidate_rows(ids, column, keys)
    claims = Counter(row for rows in found.values() for row in rows)
    owners: dict[int, str] = {}
    for each, rows in found.items():
        if names_several(each, rows) or any(claims[row] > 1 for row in rows):
            exact = {row for row in rows if column[row].strip() == each}
            rows = found[each] = exact or {row for row in rows if keys[row] == id_key(each)} or rows
        if names_several(each, rows):
            raise FedboldError(
                f"the scan {each} could be any of {some(sorted({column[row] for row in rows}))}. "
                "Spell the ids as the file names do."
            )
        if running_number(each):
            _require_same_count(each, [column[row] for row in rows], column, is_chosen)
        for row in sorted(rows):
            if owners.setdefault(row, each) != each:
                raise FedboldError(
                    f"the id {column[row]} fits two scans, {owners[row]} and {each}. Spell the ids "
                    "as the file names do or, if these are one person, name the files as runs."
                )
    return {each: rows for each, rows in found.items() if rows}


def _require_same_count(
    subject: str, own: list[str], column: Sequence[str], is_chosen: bool
) -> None:
    if not is_chosen and (numbers := [cell for cell in own if id_key(cell) != id_key(subject)]):
        raise FedboldError(
            f"{subject} is a tool's running number, and need not be {numbers[0]}. Spell it as "
            f"{subject} or, in a table, name the column of the tool's numbers with --id-column."
        )
    if is_chosen and not own and running_number(subject) == "0" and "1" in map(id_number, column):
        raise FedboldError(
            f"it has no row for {subject}, so it may count from 1 where the tool counts from 0. "
            "Count from 0, with a row for that subject."
        )


def _candidate_rows(
    ids: Sequence[str], column: Sequence[str], keys: Sequence[tuple[str, ...]]
) -> dict[str, set[int]]:
    by_key: dict[tuple[str, ...], set[int]] = defaultdict(set)
    by_number: dict[str | None, set[int]] = defaultdict(set)
    by_label: dict[str, set[int]] = defaultdict(set)
    for row, key in enumerate(keys):
        if key:
            by_label[_bids_label(column[row])].add(row)
            by_key[key].add(row)
            by_number[id_number(column[row])].add(row)
    found = {}
    for each in ids:
        key, number = id_key(each), id_number(each)
        found[each] = set(by_key[key])
        if not found[each] and each.startswith("sub-") and len(_bids_label(each)) > 4:
            found[each] |= by_label[_bids_label(each)]
        if number:
            found[each] |= by_number[number] if key == (number,) else by_key[number,]
    return found
