"""Diagnoses and other columns of a site's table, matched to its scans."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedbold_common.data.cells import is_missing, read_lines, to_number, value_key
from fedbold_common.data.cohort import Classes, Cohort, Exclusion, LabelledCohort
from fedbold_common.data.messages import about, counted, some
from fedbold_common.data.options import LabelOptions
from fedbold_common.data.quality import require_distinct
from fedbold_common.data.tables.ids import is_id_header, match_rows
from fedbold_common.data.tables.subjects import (
    Sessions,
    match_further_table,
    match_subjects,
    subject_values,
)
from fedbold_common.data.tables.table import read_table
from fedbold_common.errors import FedboldError

_PLACEHOLDER = re.compile(
    r"-9+|99+|-?777+|-?888+|\?+|#.+|pending|unknown|missing|withheld|unclear|tbd|excluded"
)


@dataclass(frozen=True)
class Labels:
    """`by_subject` is 1 for the positive class and 0 for the other."""

    by_subject: dict[str, int]
    classes: Classes
    unlabelled: tuple[str, ...]
    without_scan: tuple[str, ...]
    id_columns: tuple[str, ...] = ()


def read_columns(
    table: Path | str,
    columns: Sequence[str],
    ids: Sequence[str],
    id_column: str | None = None,
    sessions: Sessions | None = None,
) -> dict[str, dict[str, str]]:
    """Each column's text for each of `ids`. Empty and `n/a` cells are left out."""
    if not columns:
        return {}
    with about(table):
        read = read_table(Path(table), columns[0])
        places = {name: read.place(name) for name in columns}
        matched = match_further_table(read, ids, id_column, list(places.values()), sessions).rows
        return {name: subject_values(read, place, matched) for name, place in places.items()}


def read_id_list(path: Path | str, ids: Sequence[str]) -> tuple[set[str], list[str]]:
    """Those of `ids` that a file names, one a line, and its entries that name none of them."""
    with about(path):
        lines = [line.partition("#")[0].strip() for line in read_lines(Path(path))]
        if crowded := [line for line in lines if re.search(r"[,;\t]\s*[^\s,;]|\d +\S", line)]:
            raise FedboldError(
                f"the line {crowded[0][:60]!r} holds more than an id. Give one id a line, "
                "with any remark after a #."
            )
        entries = [line.strip('",; ') for line in lines if line and not is_id_header(line)]
        matched = match_rows(ids, entries)
    used = set().union(*matched.values())
    return set(matched), [entry for row, entry in enumerate(entries) if row not in used]


def read_labels(
    options: LabelOptions, ids: Sequence[str], sessions: Sessions | None = None
) -> Labels:
    """Read the diagnoses of these subjects from a table, at the `sessions` that were read."""
    with about(options.table):
        table = read_table(Path(options.table), options.column)
        place = table.place(options.column)
        matched = match_subjects(table, ids, options.id_column, [place], sessions)
        row_ids = matched.row_ids
        values = subject_values(table, place, matched.rows)
        rows = {
            row: value
            for row, value in enumerate(table.column(place))
            if row_ids[row] and not is_missing(value)
        }
        meaning, classes = _classes(options, list(rows.values()), list(values.values()))
        keys = {each: value_key(values[each]) for each in ids if each in values}
        by_subject = {each: meaning[key] for each, key in keys.items() if key in meaning}
        if not by_subject:
            raise FedboldError(f"no scanned subject has a label in {options.column}. Fill it in.")
    scanned = {row_ids[row] for own in matched.rows.values() for row in own}
    return Labels(
        by_subject,
        classes,
        unlabelled=tuple(each for each in ids if each not in by_subject),
        without_scan=tuple(
            dict.fromkeys(row_ids[row] for row in rows if row_ids[row] not in scanned)
        ),
        id_columns=matched.columns,
    )


def _classes(
    options: LabelOptions, column: Sequence[str], scanned: Sequence[str]
) -> tuple[dict[str, int], Classes]:
    """Read the classes off the whole table, so that they do not depend on who was scanned."""
    spelled = {
        value_key(value): value if to_number(value) is None else value_key(value)
        for value in sorted(set(column), reverse=True)
    }
    holds = f"{options.column} holds {some(sorted(spelled.values()), 12) or 'nothing'}"

    def chosen(flag: str, text: str) -> list[str]:
        whole = value_key(text) in spelled and re.search(r"[^\d\s,]", text)
        keys = [value_key(part) for part in ([text] if whole else text.split(",")) if part.strip()]
        # A site may lack one of several codes, but a word that is never used is a slip.
        unused = [key for key in keys if key not in spelled]
        if len(unused) == len(keys) or not all(key.isdecimal() for key in unused):
            raise FedboldError(f"no row has {flag} {some(unused)}: {holds}. Choose among those.")
        return list(dict.fromkeys(keys))

    positive = chosen("--positive", options.positive)
    if options.negative is not None:
        negative = chosen("--negative", options.negative)
        if both := set(positive) & set(negative):
            raise FedboldError(f"{some(sorted(both))} cannot be both --positive and --negative.")
    else:
        negative = [
            key for key in spelled if key not in positive and not _PLACEHOLDER.fullmatch(key)
        ]
        if len(negative) != 1 or not {*map(value_key, scanned)} <= {*positive, *negative}:
            raise FedboldError(
                f"{holds}, so it is unclear who the controls are. Name their value with "
                "--negative. Subjects with any other value are then left out."
            )
    names = [",".join(spelled.get(key, key) for key in keys) for keys in (positive, negative)]
    meaning = dict.fromkeys(positive, 1) | dict.fromkeys(negative, 0)
    return meaning, Classes(positive=names[0], negative=names[1])


def label_cohort(cohort: Cohort, options: LabelOptions) -> LabelledCohort:
    """Join a table of diagnoses to a cohort. A scan that is there twice is refused.

    Parameters
    ----------
    cohort : Cohort
    options : LabelOptions
        The table, its column of diagnoses, and the value of patients.

    Returns
    -------
    LabelledCohort
        Subjects with no label become exclusions.

    Examples
    --------
    >>> options = LabelOptions(Path("phenotypes.csv"), "DX_GROUP", positive="1")  # doctest: +SKIP
    >>> label_cohort(read_cohort("NYU"), options).labels  # doctest: +SKIP
    """
    return attach_labels(cohort, read_labels(options, cohort.ids, cohort.sessions))


def attach_labels(cohort: Cohort, labels: Labels) -> LabelledCohort:
    """Keep the subjects who have a label, and list the others as excluded."""
    kept = cohort.take(n for n, each in enumerate(cohort.ids) if each in labels.by_subject)
    require_distinct(kept)
    reason = f"no label of either class ({labels.classes.positive} or {labels.classes.negative})"
    kept = replace(
        kept,
        exclusions=(*cohort.exclusions, *(Exclusion(each, reason) for each in labels.unlabelled)),
    )
    if spare := labels_without_scan(cohort, labels):
        warning = f"{counted(len(spare), 'label')} with no scan here: {some(spare)}."
        kept = replace(kept, warnings=(*kept.warnings, warning))
    values = np.array([labels.by_subject[each] for each in kept.ids], dtype=np.int64)
    return LabelledCohort(kept, values, labels.classes)


def labels_without_scan(cohort: Cohort, labels: Labels) -> list[str]:
    """`labels.without_scan`, less the subjects whose scans were found and excluded."""
    try:
        excluded = match_rows([each.subject for each in cohort.exclusions], labels.without_scan)
    except FedboldError:
        excluded = {}
    rows = set().union(*excluded.values())
    return [each for row, each in enumerate(labels.without_scan) if row not in rows]
