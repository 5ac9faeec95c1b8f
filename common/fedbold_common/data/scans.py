"""Read a site's region time series into a cohort.

`read_cohort` stops on any error. `survey` gathers them all and carries on, for `check`.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from fedbold_common.data import atlases, limits
from fedbold_common.data.cohort import Atlas, Cohort, Exclusion, Subject
from fedbold_common.data.folders.discovery import Listing, find_scans
from fedbold_common.data.folders.names import ScanFile
from fedbold_common.data.folders.people import require_distinct_people
from fedbold_common.data.labels import read_id_list
from fedbold_common.data.messages import about, counted, some
from fedbold_common.data.options import ScanOptions, require_no_id, require_valid
from fedbold_common.data.quality.findings import cohort_warnings
from fedbold_common.data.series.runs import ScanRun, read_atlas_image
from fedbold_common.data.series.subjects import (
    SubjectFiles,
    build_subject,
    motion_exclusion,
    other_content,
    read_subject,
)
from fedbold_common.data.tables.ids import sort_key
from fedbold_common.data.tables.subjects import read_motion
from fedbold_common.errors import FedboldError
from fedbold_common.progress import Progress, silent
from fedbold_common.resources import reading_ahead, require_memory

_DEFAULTS = ScanOptions()
_MAX_ERRORS_SHOWN = 10
_MAX_WORKSPACE = 160_000_000
"""In bytes. The stages work on chunks of subjects, beside the arrays that they hold."""
_FIRST_VISIT = re.compile(r"pre|before|base|bl$|screen", re.IGNORECASE)


@dataclass
class Survey:
    """What a folder holds. `cohort` is its usable part, and None where there is none."""

    cohort: Cohort | None = None
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    exclusions: list[Exclusion] = field(default_factory=list)
    passed_over: dict[Path, str] = field(default_factory=dict)
    sessions: dict[str, list[str]] = field(default_factory=dict)
    """Each subject's, in the order of their visits. A file that names none has an empty one."""
    is_empty: bool = False
    """Whether the only error is that no scan is usable."""

    def require_cohort(self) -> Cohort:
        """The cohort, unless there was an error."""
        if self.errors or self.cohort is None:
            shown = self.errors[:_MAX_ERRORS_SHOWN]
            if hidden := len(self.errors) - len(shown):
                shown.append(f"`site-client check` lists these and {hidden:,} more.")
            raise FedboldError("\n".join(shown))
        return self.cohort


def read_cohort(
    path: Path | str,
    options: ScanOptions = _DEFAULTS,
    atlas: Atlas | None = None,
    progress: Progress = silent,
    edge_copies: int = 0,
) -> Cohort:
    """Read a site's region time series.

    Parameters
    ----------
    path : path
        A folder of scans, or one file.
    options : ScanOptions, optional
    atlas : Atlas, optional
        The files' columns are matched to it, mapped onto it from another atlas, or refused.
    progress : callable, optional
        Called with a stage's name, the work done and the total.
    edge_copies : int
        How many vectors of edges the caller will hold for each subject. A folder for which those
        and the scans cannot fit in memory is refused after its first subject.

    Returns
    -------
    Cohort
        Its `exclusions` and `warnings` say who was left out, and what looked wrong.

    Examples
    --------
    >>> read_cohort("UM").atlas.name  # doctest: +SKIP
    'aal'
    """
    return survey(path, options, atlas, progress, edge_copies).require_cohort()


def survey(
    path: Path | str,
    options: ScanOptions = _DEFAULTS,
    atlas: Atlas | None = None,
    progress: Progress = silent,
    edge_copies: int = 0,
    visit: int | None = None,
) -> Survey:
    """Read a folder as `read_cohort` does, but gather the errors and raise none.

    With `visit`, only that one of each subject's sessions is read, counting from 0.
    """
    found, path = Survey(), Path(path)
    try:
        require_valid(options)
        if options.atlas_image:
            read_atlas_image(Path(options.atlas_image))
        listing = find_scans(path, options)
        found.errors += listing.errors
        if not listing.errors:
            files = _files_by_subject(listing, visit, found)
            readings = _read_subjects(
                path, files, listing, options, atlas, progress, edge_copies, found
            )
            _assemble(path, readings, options, found)
    except FedboldError as error:
        found.errors.append(str(error))
    return found


def _files_by_subject(
    listing: Listing, visit: int | None, found: Survey
) -> dict[str, list[ScanFile]]:
    files = defaultdict(list)
    for file in listing.scans:
        files[file.subject].append(file)
    if visit is None:
        return files
    for subject, own in files.items():
        names = {file.entities.get("ses", "") for file in own}
        order = sorted(names, key=lambda name: (not _FIRST_VISIT.match(name), sort_key(name)))
        found.sessions[subject], chosen = order, order[visit : visit + 1]
        own[:] = [file for file in own if file.entities.get("ses", "") in chosen]
    return files


def _read_subjects(
    path: Path,
    files: dict[str, list[ScanFile]],
    listing: Listing,
    options: ScanOptions,
    atlas: Atlas | None,
    progress: Progress,
    edge_copies: int,
    found: Survey,
) -> dict[str, SubjectFiles]:
    ids = sorted(files, key=sort_key)
    with about(path):
        limits.require_within(len(ids), limits.MAX_SUBJECTS, "subjects", "Split the folder.")
    listed, strangers = read_id_list(options.exclude, ids) if options.exclude else (set(), [])
    if strangers:
        found.warnings.append(f"--exclude lists ids with no scan here: {some(strangers)}.")
    found.exclusions += [Exclusion(each, "listed in --exclude") for each in listed]
    found.passed_over |= listing.passed_over
    for each, reason in listing.without_scan.items():
        # A table that an option left out was never a subject.
        kinds = {file.path: other_content(file, options) for file in listing.unchosen[each]}
        found.passed_over |= {file: kind for file, kind in kinds.items() if kind}
        if not kinds or not all(kinds.values()):
            found.exclusions.append(Exclusion(each, reason))

    def read(subject: str) -> SubjectFiles:
        return read_subject(files[subject], listing.companions[subject], options, atlas)

    ids = [each for each in ids if each not in listed]
    readings, values = {}, 0
    with reading_ahead(read, ids) as results:
        for each, reading in zip(ids, results, strict=True):
            readings[each] = reading
            runs = [run.series for run in reading.runs]
            if runs and not values:
                a_subject = sum(map(np.size, runs)) + edge_copies * math.comb(runs[0].shape[1], 2)
                job = f"Working on the {len(ids):,} subjects in {path}"
                held = 4 * len(ids) * a_subject
                require_memory(held + min(held, _MAX_WORKSPACE), job)
            values += sum(map(np.size, runs))
            with about(path):
                limits.require_within(
                    values, limits.MAX_COHORT_VALUES, "values", "Split the folder."
                )
            progress("Reading scans", len(readings), len(ids))
    return readings


def _assemble(
    path: Path, readings: dict[str, SubjectFiles], options: ScanOptions, found: Survey
) -> None:
    usual = _require_one_atlas(readings)
    failures = defaultdict(list)
    for reading in readings.values():
        found.passed_over |= reading.passed_over
        for file, cause in reading.errors:
            failures[cause].append(file)
    for cause, (first, *others) in failures.items():
        alike = f" The same goes for {some((each.name for each in others), 20)}." if others else ""
        found.errors.append(f"{first}: {cause}{alike}")

    require_distinct_people([run.file for each in readings.values() for run in each.runs])
    subjects = _screen(path, readings, options, found)
    found.exclusions.sort(key=lambda exclusion: sort_key(exclusion.subject))
    # A file that is all there is of its id might have been meant as a scan, so it is always named.
    alone = [file for each in readings.values() if not each.runs for file, _ in each.passed_over]
    order = dict.fromkeys([*alone, *found.passed_over])
    skipped = some((f"{file.name} ({found.passed_over[file]})" for file in order), len(alone) + 5)
    if skipped:
        found.warnings.append(f"Passed over {counted(len(order), 'file')}: {skipped}.")
    if not subjects or usual is None:
        found.is_empty = not found.errors
        if found.is_empty:
            why = some((f"{each.subject} ({each.reason})" for each in found.exclusions), 3)
            found.errors.append(f"{path} holds no usable scan: {why or skipped}.")
        return

    runs = [run for subject in subjects for run in readings[subject.id].runs]
    if gaps := [f"{run.file.path.name} ({run.interpolated})" for run in runs if run.interpolated]:
        found.warnings.append(f"Single missing values were interpolated in {some(gaps, 20)}.")
    projections = {id(run.projection): run.projection for run in runs}.values()
    mappings = list(dict.fromkeys(each.record for each in projections if each))
    cohort = Cohort(
        tuple(subjects),
        usual,
        tuple(found.exclusions),
        repetition_time=_repetition_time(runs, options, found.warnings),
        preprocessing=_preprocessing(runs, options, found.warnings),
        mapping=min(mappings, key=lambda each: each.covered, default=None),
    )
    require_no_id(options, cohort.ids)
    found.warnings[:0] = [*map(str, mappings), *cohort_warnings(cohort)]
    found.cohort = replace(cohort, warnings=tuple(found.warnings))


def _require_one_atlas(readings: dict[str, SubjectFiles]) -> Atlas | None:
    """The atlas of most files. Any other is an error, so that no one file shapes a model's card."""
    runs = [
        (reading, run)
        for reading in readings.values()
        for run in (*reading.runs, *(run for run, _ in reading.unusable))
    ]
    counts = Counter(run.atlas for _, run in runs)
    if not counts:
        return None
    usual = max(counts, key=lambda atlas: (counts[atlas], atlas.size, atlas.name is not None))
    for reading, run in runs:
        if run.atlas != usual:
            cause = "it spells its atlas or its regions unlike the other scans. Save them alike."
            try:
                atlases.require_same_atlas(run.atlas, usual, "unlike the other scans")
            except FedboldError as error:
                cause = str(error)
            reading.errors.append((run.file.path, cause))
    return usual


def _screen(
    path: Path, readings: dict[str, SubjectFiles], options: ScanOptions, found: Survey
) -> list[Subject]:
    sound = {each: reading for each, reading in readings.items() if not reading.errors}
    motion = {}
    try:
        scanned = {
            each: [run.file for run in reading.runs]
            for each, reading in sound.items()
            if reading.runs
        }
        if scanned and options.motion_table and options.motion_column:
            motion = read_motion(
                Path(options.motion_table), options.motion_column, scanned, options.id_column
            )
    except FedboldError as error:
        found.errors.append(str(error))
        options = replace(options, max_fd=None)
    subjects = []
    for each, reading in sound.items():
        if not reading.runs:
            if reasons := dict.fromkeys(reason for _, reason in reading.unusable):
                found.exclusions.append(Exclusion(each, "; ".join(reasons)))
            continue
        found.warnings += [
            f"Left out the run {run.file.path.name}: {reason}." for run, reason in reading.unusable
        ]
        subject = build_subject(each, reading.runs, path)
        if options.motion_table:
            # Sidecars hold Power's displacement, and a table may hold Jenkinson's, half as large.
            subject = replace(subject, mean_fd=motion.get(each))
        if reason := motion_exclusion(subject.mean_fd, options):
            found.exclusions.append(Exclusion(each, reason))
        else:
            subjects.append(subject)
    return subjects


def _repetition_time(
    runs: Sequence[ScanRun], options: ScanOptions, warnings: list[str]
) -> float | None:
    times = {run.sidecar.repetition_time for run in runs} | {options.repetition_time}
    known = sorted({round(each, 2) for each in times if each})
    if len(known) > 1:
        warnings.append(f"The scans are given several repetition times: {some(known)} s.")
        return options.repetition_time
    return options.repetition_time or min((each for each in times if each), default=None)


def _preprocessing(
    runs: Sequence[ScanRun], options: ScanOptions, warnings: list[str]
) -> str | None:
    known = {run.sidecar.preprocessing for run in runs} - {None}
    if len(known) > 1:
        ways = "; ".join(sorted(filter(None, known)))
        warnings.append(f"The scans were denoised in several ways: {ways}. Use one pipeline.")
    return options.preprocessing or (known.pop() if len(known) == 1 else None)
