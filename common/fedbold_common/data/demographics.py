"""Each subject's age and sex, from the table that holds the diagnoses.

Every cell is judged alone. If one subject's row could change how another's is read, a private sum
would lose its bound.
"""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fedbold_common.data.cells import letters, to_number, value_key
from fedbold_common.data.cohort import Cohort, Sex
from fedbold_common.data.messages import about
from fedbold_common.data.options import DemographicOptions, LabelOptions
from fedbold_common.data.tables.subjects import match_subjects, subject_values
from fedbold_common.data.tables.table import Table, read_table
from fedbold_common.errors import FedboldError

_NO_COLUMN = "none"
_AGE_HEADERS = ("ageatscan", "age", "ageyears", "ageinyears", "ageyrs")
_SEX_HEADERS = ("sex", "gender")
_SEXES: dict[str, Sex] = {"f": "female", "female": "female", "m": "male", "male": "male"}
_MAX_AGE = 120


def with_demographics(cohort: Cohort, labels: LabelOptions, options: DemographicOptions) -> Cohort:
    """Return the cohort with the age and sex of each subject whose row states them clearly."""
    with about(labels.table):
        table = read_table(Path(labels.table), labels.column)
        taken = [table.place(labels.column)]
        rows = match_subjects(table, cohort.ids, labels.id_column, taken, cohort.sessions).rows
        ages = _cells(table, options.age_column, _AGE_HEADERS, rows)
        sexes = _cells(table, options.sex_column, _SEX_HEADERS, rows)
    # Studies number the sexes both ways round, so a number means only what the operator says.
    codes: dict[str | None, Sex] = {options.female: "female", options.male: "male"}
    meaning = _SEXES | {value_key(code): sex for code, sex in codes.items() if code}
    subjects = tuple(
        replace(
            each,
            age=_years(ages.get(each.id, "")),
            sex=meaning.get(value_key(sexes.get(each.id, ""))),
        )
        for each in cohort.subjects
    )
    return replace(cohort, subjects=subjects)


def describe_demographics(cohort: Cohort) -> str:
    """Say what was read, so that the site's own operator can check it."""
    ages = [each.age for each in cohort.subjects if each.age is not None]
    sexes = [each.sex for each in cohort.subjects]
    age = "No age was read: `serve --age-column` names the column."
    if ages:
        age = f"{len(ages)} have an age, from {min(ages):.0f} to {max(ages):.0f} years."
    sex = "No sex was read: `serve` takes --sex-column and, for codes, --female and --male."
    if any(sexes):
        sex = f"{sexes.count('female')} are female and {sexes.count('male')} are male."
    return f"{age} {sex}"


def _cells(
    table: Table, name: str | None, usual: tuple[str, ...], rows: dict[str, set[int]]
) -> dict[str, str]:
    headers = {letters(cell): cell for cell in table.header}
    name = name or next((headers[each] for each in usual if each in headers), _NO_COLUMN)
    if name == _NO_COLUMN:
        return {}
    place = table.place(name)
    found: dict[str, str] = {}
    for subject, own in rows.items():
        with suppress(FedboldError):  # Rows that disagree leave the value unknown.
            found |= subject_values(table, place, {subject: own})
    return found


def _years(cell: str) -> float | None:
    number = to_number(re.sub(r"\+$", "", cell))  # BIDS writes the oldest as 89+.
    return number if number is not None and 0 < number <= _MAX_AGE else None
