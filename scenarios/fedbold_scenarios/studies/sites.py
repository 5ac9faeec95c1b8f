"""The sites that a study names, read once each. `cpac:NYU` is site NYU of the folder `cpac`."""

import csv
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from fedbold_common.data.cells import name_key, to_number, value_key
from fedbold_common.data.cohort import Atlas, Classes, Cohort, LabelledCohort
from fedbold_common.data.demographics import with_demographics
from fedbold_common.data.labels import Labels, attach_labels, read_columns, read_labels
from fedbold_common.data.messages import about, some
from fedbold_common.data.options import DemographicOptions, LabelOptions
from fedbold_common.data.quality.duplicates import duplicates
from fedbold_common.data.scans import read_cohort
from fedbold_common.data.tables.table import read_table
from fedbold_common.errors import FedboldError
from fedbold_common.progress import Progress, silent
from fedbold_scenarios.studies.study import FolderSettings, LabelTable, Study

if TYPE_CHECKING:
    from fedbold_scenarios.studies.abide import AbideDownload

EVERY_SITE = "*"
_MISSING_CODES = (-999, -9999)


@dataclass(frozen=True)
class StudySite:
    name: str
    folder: str = ""

    def __str__(self) -> str:
        return f"{self.folder}:{self.name}" if self.folder else self.name

    def is_called_like(self, other: "StudySite") -> bool:
        return self.name.casefold() == other.name.casefold()


class StudySites:
    """Finds and reads a study's sites. With no `data`, ABIDE is fetched into `scratch`."""

    def __init__(
        self,
        study: Study,
        data: Path | None,
        folders: Mapping[str, Path],
        scratch: Path,
        progress: Progress = silent,
    ) -> None:
        self.study, self.data, self.folders = study, data, folders
        self.scratch, self.progress = scratch, progress
        self.cohorts: dict[StudySite, Cohort] = {}
        self.labelled_cohorts: dict[StudySite, LabelledCohort] = {}
        self._labels: dict[StudySite, Labels] = {}
        self._columns: dict[tuple[StudySite, str], dict[str, str]] = {}
        self._fetchers: dict[str, AbideDownload] = {}
        self._atlas: Atlas | None = None

    def find(self, spellings: Sequence[str]) -> list[StudySite]:
        """The sites that a study's list names, where `*` stands for all of a folder's."""
        found = []
        for spelling in spellings:
            folder, _, name = spelling.rpartition(":")
            present = self._site_names(folder)
            if name not in present and not (name == EVERY_SITE and present):
                raise FedboldError(
                    f"{self._path(folder)} has no site folder {name!r}. It has "
                    f"{', '.join(present) or 'none'}. Give a folder of site folders with --data, "
                    "or name your own sites in a study file."
                )
            found += [StudySite(each, folder) for each in present if name in (each, EVERY_SITE)]
        return list(dict.fromkeys(found))

    def cohort(self, site: StudySite) -> Cohort:
        """Return a site's scans, with no labels, on the atlas of the first site that was read."""
        if site not in self.cohorts:
            original = replace(site, folder=self._original(site.folder))
            self.cohorts[site] = self._read(site) if original == site else self.cohort(original)
        return self.cohorts[site]

    def labelled(self, site: StudySite, ids: Sequence[str] | None = None) -> LabelledCohort:
        """Return a site's labelled subjects or, with `ids`, those among them."""
        if site not in self.labelled_cohorts:
            self.labelled_cohorts[site] = attach_labels(self.cohort(site), self._read_labels(site))
        whole, wanted = self.labelled_cohorts[site], set(ids or ())
        if ids is None:
            return whole
        return whole.take(n for n, each in enumerate(whole.cohort.ids) if each in wanted)

    def with_demographics(self, site: StudySite) -> LabelledCohort:
        """Return a site's labelled subjects with age and sex. Codes are read as ABIDE's."""
        whole, codes = self.labelled(site), DemographicOptions(female="2", male="1")
        described = with_demographics(whole.cohort, self._label_options(site), codes)
        return replace(whole, cohort=described)

    def truth(self, site: StudySite) -> dict[str, int]:
        """Return the labels of a site in the role of a target, by subject."""
        return self._read_labels(site).by_subject

    def scanners(self, site: StudySite) -> dict[str, str]:
        """Return each subject's scanner, if the study names a `scanner_column`."""
        if not self._label_table(replace(site, folder=self._original(site.folder))).scanner_column:
            return {}
        return {subject.id: subject.folder[0] for subject in self.cohort(site).subjects}

    def cells(self, site: StudySite, column: str) -> dict[str, str]:
        """A column of the table by subject, where it is filled in."""
        if name_key(column) == name_key(self._label_table(site).column):
            raise FedboldError(f"{column} holds the labels, which no method sees. Name another.")
        return self._column(site, column, self.cohort(site))

    def covariate(self, site: StudySite) -> dict[str, str]:
        """The cells of `covariate_column` by subject, if the study names one."""
        column = self._label_table(site).covariate_column
        return self.cells(site, column) if column else {}

    def has_value(self, site: StudySite, column: str, value: str) -> dict[str, bool]:
        """Whether each subject has `value` in a column of the table, where that is filled in."""
        cells = self.cells(site, column)
        found = {subject: value_key(cell) == value_key(value) for subject, cell in cells.items()}
        if not any(found.values()):
            raise FedboldError(f"No subject of {site} has {value!r} in {column}. Check `value`.")
        return found

    def same_people(self, one: StudySite, other: StudySite) -> bool:
        """Whether two folders may hold the same people, perhaps preprocessed in two ways.

        A shared id counts unless a site numbers its own subjects. Then a shared scan does.
        """
        if one.is_called_like(other):
            return True
        first, second = self.cohort(one), self.cohort(other)
        if set(first.ids).isdisjoint(second.ids):
            return False
        if not (self._has_own_ids(one) or self._has_own_ids(other)):
            return True
        subjects = [replace(each, id="first") for each in first.subjects]
        subjects += [replace(each, id="second") for each in second.subjects]
        return bool(duplicates(replace(first, subjects=tuple(subjects))))

    def _read(self, site: StudySite) -> Cohort:
        root, own = self._path(site.folder), self._settings(site.folder)
        if site.folder in self._fetchers:
            self.progress(f"Fetching {site}", 0, 1)
            self._fetchers[site.folder].fetch_site(site.name)
            self.progress(f"Fetching {site}", 1, 1)
        options = own.scans or self.study.scans
        options = replace(
            options,
            motion_table=options.motion_table and root / options.motion_table,
            exclude=options.exclude and root / options.exclude,
        )
        cohort = read_cohort(root / site.name, options, None if own.keep_atlas else self._atlas)
        if not own.keep_atlas:
            self._atlas = cohort.atlas
        try:
            cohort = self._with_motion(site, cohort)
        except FedboldError:
            # Many tables hold no motion, and a site that only pretrains needs no table.
            is_named = "motion_column" in self._label_table(site).model_fields_set
            if is_named and self._table_path(site).is_file():
                raise
        return self._with_scanners(site, cohort)

    def _read_labels(self, site: StudySite) -> Labels:
        if site not in self._labels:
            if self._label_table(site).above_median:
                self._labels[site] = self._split_at_median(site)
            else:
                cohort, table = self.cohort(site), self._label_options(site)
                self._labels[site] = read_labels(table, cohort.ids, cohort.sessions)
        return self._labels[site]

    def _split_at_median(self, site: StudySite) -> Labels:
        column, cohort = self._label_table(site).column, self.cohort(site)
        cells = self._column(site, column, cohort)
        numbers = {
            subject: number
            for subject, cell in cells.items()
            if (number := to_number(cell)) is not None and number not in _MISSING_CODES
        }
        if not numbers:
            raise FedboldError(
                f"No subject of {site} has a number in {column}, which `above_median` needs. Name "
                "another `column`."
            )
        median = statistics.median(numbers.values())
        return Labels(
            {subject: int(number > median) for subject, number in numbers.items()},
            Classes(positive="above the median", negative="up to the median"),
            unlabelled=tuple(each for each in cohort.ids if each not in numbers),
            without_scan=(),
        )

    def _column(self, site: StudySite, column: str, cohort: Cohort) -> dict[str, str]:
        if (site, column) not in self._columns:
            table = self._label_options(site)
            read = read_columns(table.table, [column], cohort.ids, table.id_column, cohort.sessions)
            self._columns[site, column] = read[column]
        return self._columns[site, column]

    def _with_scanners(self, site: StudySite, cohort: Cohort) -> Cohort:
        """Put each subject in a folder named after their scanner, as a site would."""
        if not (column := self._label_table(site).scanner_column):
            return cohort
        cells = self._column(site, column, cohort)
        if unknown := [each for each in cohort.ids if each not in cells]:
            raise FedboldError(f"{column} gives no scanner for {some(unknown)}. Fill it in.")
        subjects = (replace(each, folder=(cells[each.id],)) for each in cohort.subjects)
        return replace(cohort, subjects=tuple(subjects))

    def _settings(self, folder: str) -> FolderSettings:
        return self.study.folders.get(folder) or FolderSettings()

    def _original(self, folder: str) -> str:
        """Return the folder that holds this one's scans."""
        same_as = self._settings(folder).same_as
        return folder if same_as is None else same_as

    def _has_own_ids(self, site: StudySite) -> bool:
        given, root = self._label_table(site), self._path(site.folder)
        return bool(given.site_column) or self._table_path(site) == root / site.name / given.table

    def _with_motion(self, site: StudySite, cohort: Cohort) -> Cohort:
        """Take mean framewise displacement from the table, unless the scans came with it."""
        column = self._label_table(site).motion_column
        if not column or any(subject.mean_fd is not None for subject in cohort.subjects):
            return cohort
        cells = self._column(site, column, cohort)
        numbers = {subject: to_number(cell) for subject, cell in cells.items()}
        known = {each: value for each, value in numbers.items() if value is not None and value >= 0}
        subjects = (replace(each, mean_fd=known.get(each.id)) for each in cohort.subjects)
        return replace(cohort, subjects=tuple(subjects))

    def _label_table(self, site: StudySite) -> LabelTable:
        return self._settings(site.folder).labels or self.study.labels

    def _table_path(self, site: StudySite) -> Path:
        """The table in the data folder or, if there is none, the one in the site's folder."""
        root, name = self._path(site.folder), self._label_table(site).table
        own = root / site.name / name
        return own if own.is_file() and not (root / name).is_file() else root / name

    def _label_options(self, site: StudySite) -> LabelOptions:
        given, table = self._label_table(site), self._table_path(site)
        if not table.is_file():
            raise FedboldError(
                f"{table} is missing, and {site} has none of its own. Put the table there or in "
                "each site's folder, or set `table` under [labels]."
            )
        if given.site_column:
            table = self._own_rows(site, table, given.site_column)
        return LabelOptions(table, given.column, given.positive, given.negative, given.id_column)

    def _own_rows(self, site: StudySite, path: Path, site_column: str) -> Path:
        """A copy of the table with the rows of this site alone."""
        with about(path):
            table = read_table(path, site_column)
            names = map(value_key, table.column(table.place(site_column)))
            pairs = zip(table.rows, names, strict=True)
            rows = [row for row, name in pairs if name == value_key(site.name)]
            if not rows:
                raise FedboldError(f"no row has {site.name} in {site_column}. Use folders' names.")
        copy = self.scratch / ".tables" / site.folder / f"rows of {site.name} in {path.stem}.csv"
        copy.parent.mkdir(parents=True, exist_ok=True)
        with copy.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([table.header, *rows])
        return copy

    def _site_names(self, folder: str) -> list[str]:
        folder = self._original(folder)
        root = self._path(folder)
        if folder in self._fetchers:
            return list(self._fetchers[folder].samples)
        if not root.is_dir():
            raise FedboldError(f"{root} is not a folder. Give a folder of site folders.")
        return sorted(path.name for path in root.glob("[!.]*") if path.is_dir())

    def _path(self, folder: str) -> Path:
        folder = self._original(folder)
        if folder in self.folders:
            return self.folders[folder]
        if self.data is None:
            return self._fetcher(folder).folder
        places = (self.data / folder, self.data.resolve().parent / folder)
        if not folder or places[0].is_dir():
            return places[0]
        if not places[1].is_dir():
            raise FedboldError(
                f"The study uses the folder {folder!r}, which is neither in {self.data} nor "
                f"beside it. Give it with --folder {folder}=DIR."
            )
        return places[1]

    def _fetcher(self, folder: str) -> "AbideDownload":
        # Imported on demand: nilearn takes seconds to load.
        from fedbold_scenarios.studies.abide import DEFAULT_PIPELINE, AbideDownload

        if self.study.untried:
            raise FedboldError("This study's data cannot be fetched. Give its folder with --data.")
        if folder not in self._fetchers:
            pipeline = folder or DEFAULT_PIPELINE
            self._fetchers[folder] = AbideDownload(pipeline, self.scratch / pipeline)
        return self._fetchers[folder]
