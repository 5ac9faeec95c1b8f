"""The files that say what a site knows of its subjects. Commands import this, so it stays light."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from fedbold_common.data.options import LabelOptions, ScanOptions
from fedbold_common.errors import FedboldError

if TYPE_CHECKING:
    from fedbold_common.data.cohort import Cohort, LabelledCohort
    from fedbold_common.learning.adaptation import SiteKnowledge

_USUAL_TABLES = ("participants.tsv", "phenotypes.csv")


@dataclass(frozen=True)
class SiteFiles:
    """Where to read a `SiteKnowledge` from.

    Parameters
    ----------
    table : Path, optional
        Holds `scanner_column` and the columns to adjust for. Unset, it is the table of motion or
        of labels, or else `participants.tsv` or `phenotypes.csv` in the folder of scans.
    scanner_column : str, optional
    one_scanner : bool
        States that all scans come from one scanner, whatever their folders and data suggest.
    controls : Path, optional
        Ids of known controls, one a line.
    labels : LabelOptions, optional
    """

    table: Path | None = None
    scanner_column: str | None = None
    one_scanner: bool = False
    controls: Path | None = None
    labels: LabelOptions | None = None

    def __post_init__(self) -> None:
        if self.one_scanner and self.scanner_column:
            raise FedboldError(
                "`one_scanner` and `scanner_column` contradict each other. Give one."
            )

    def read(
        self, data: Path, scans: ScanOptions, cohort: "Cohort", adjust: Sequence[str]
    ) -> tuple["SiteKnowledge", list[str]]:
        """What is known of `cohort`, and warnings."""
        from fedbold_common.data.labels import read_columns, read_id_list, read_labels
        from fedbold_common.data.messages import some
        from fedbold_common.learning.adaptation import SiteKnowledge
        from fedbold_common.learning.adaptation.options import MOTION

        ids, sessions, columns, warnings = cohort.ids, cohort.sessions, {}, []
        if names := [name for name in (*adjust, self.scanner_column) if name and name != MOTION]:
            table, labels = self._table(data, scans, names), self.labels
            id_column = scans.id_column or (labels.id_column if labels else None)
            columns = read_columns(table, names, ids, id_column, sessions)
        scanners = columns[self.scanner_column] if self.scanner_column else None
        controls: set[str] = set()
        if self.controls:
            left_out = [each.subject for each in cohort.exclusions]
            listed, strangers = read_id_list(self.controls, [*ids, *left_out])
            if not (controls := listed - {*left_out}):
                raise FedboldError(
                    f"{self.controls} names nobody among these scans. Give ids such as {ids[0]}, "
                    "one a line."
                )
            if strangers:
                warnings.append(f"--controls lists ids with no scan here: {some(strangers)}.")
        known = SiteKnowledge(
            covariates=columns,
            scanners=dict.fromkeys(ids, "") if self.one_scanner else scanners,
            controls=controls,
            labels=read_labels(self.labels, ids, sessions).by_subject if self.labels else {},
        )
        return known, warnings

    def with_scanners(
        self, data: Path, scans: ScanOptions, labelled: "LabelledCohort"
    ) -> "LabelledCohort":
        """Name the scanners of a source's subjects: as stated, or else from folders and data."""
        from fedbold_common.learning.confounding import with_scanners

        return with_scanners(labelled, self.read(data, scans, labelled.cohort, ())[0].scanners)

    def _table(self, data: Path, scans: ScanOptions, names: Sequence[str]) -> Path:
        usual = [path for name in _USUAL_TABLES if (path := Path(data, name)).is_file()]
        for table in (self.table, scans.motion_table, self.labels and self.labels.table, *usual):
            if table:
                return Path(table)
        raise FedboldError(f"No table is given for the column {names[0]}. Name one with `table`.")
