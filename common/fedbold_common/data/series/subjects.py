"""One subject from their own files: which are runs, and which are copies or unusable."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from fedbold_common.data.cohort import Atlas, Subject
from fedbold_common.data.folders.names import ScanFile, sessions_of, subject_folder
from fedbold_common.data.formats.grid import NotAScanError
from fedbold_common.data.formats.scan_file import read_grid
from fedbold_common.data.formats.sidecars import read_sidecar
from fedbold_common.data.options import ScanOptions
from fedbold_common.data.quality.duplicates import is_same_scan
from fedbold_common.data.series.cleaning import join_runs, unusable_reason
from fedbold_common.data.series.runs import ScanRun, read_run
from fedbold_common.data.tables.ids import sort_key
from fedbold_common.errors import FedboldError


@dataclass
class SubjectFiles:
    """`runs` are the usable ones. `unusable` says why each of the others is not."""

    runs: list[ScanRun] = field(default_factory=list)
    unusable: list[tuple[ScanRun, str]] = field(default_factory=list)
    errors: list[tuple[Path, str]] = field(default_factory=list)
    passed_over: list[tuple[Path, str]] = field(default_factory=list)


def read_subject(
    files: Sequence[ScanFile],
    companions: Sequence[ScanFile],
    options: ScanOptions,
    atlas: Atlas | None,
) -> SubjectFiles:
    reading = SubjectFiles()
    runs = []
    for file in sorted(files, key=lambda each: ([*map(sort_key, each.run)], each.path.as_posix())):
        try:
            if not file.subject.isprintable():
                raise FedboldError("its name holds characters that cannot be shown. Rename it.")
            runs.append(read_run(file, read_sidecar(file, companions), options, atlas))
        except FedboldError as error:
            if kind := _kind_to_pass_over(file, error):
                reading.passed_over.append((file.path, kind))
            else:
                reading.errors.append((file.path, str(error)))
    for run in _distinct_runs(runs, reading):
        if reason := unusable_reason(run, options):
            reading.unusable.append((run, reason))
        else:
            reading.runs.append(run)
    return reading


def _distinct_runs(runs: Sequence[ScanRun], reading: SubjectFiles) -> list[ScanRun]:
    """The runs less their copies and rivals, which are noted in `reading`."""
    distinct: list[ScanRun] = []
    for run in runs:
        copied = next((each for each in distinct if is_same_scan(each.series, run.series)), None)
        rival = next((each for each in distinct if each.file.run == run.file.run), None)
        if subject_folder(run.file.path) != subject_folder(runs[0].file.path):
            reading.errors.append((run.file.path, _same_id(runs[0])))
        elif _joins_the_others(run, runs):
            reading.passed_over.append((run.file.path, "its runs joined end to end"))
        elif copied:
            reading.passed_over.append((run.file.path, f"a duplicate of {copied.file.path.name}"))
        elif rival:
            reading.errors.append((run.file.path, _same_id(rival)))
        else:
            distinct.append(run)
    return distinct


def other_content(file: ScanFile, options: ScanOptions) -> str | None:
    """What a file holds, if it is one that reading would pass over."""
    try:
        if not file.by_tool:
            read_grid(file.path, options.variable)
    except FedboldError as error:
        return _kind_to_pass_over(file, error)
    return None


def _kind_to_pass_over(file: ScanFile, error: FedboldError) -> str | None:
    """What the file holds, or None if it may be a damaged scan, which stops the command."""
    if file.by_tool or not isinstance(error, NotAScanError):
        return None
    is_note = file.path.suffix.lower() in (".txt", ".xlsx") and not re.search(r"\d", file.subject)
    return error.kind if error.certain or is_note else None


def _same_id(other: ScanRun) -> str:
    return (
        f"it has the same subject id as {other.file.path}. If they are runs of one person, put "
        "them in one folder and add _run-1 and _run-2 to their names. Otherwise rename one, "
        "or choose with --pattern."
    )


def _joins_the_others(run: ScanRun, runs: Sequence[ScanRun]) -> bool:
    """XCP-D can write all runs once more as one file, whose name has no run."""
    parts = [each for each in runs if each.file.is_part_of(run.file)]
    covers_them = len(run.series) >= sum(len(part.series) for part in parts)
    return len(parts) > 1 and covers_them and is_same_scan(parts[0].series, run.series)


def build_subject(subject_id: str, runs: Sequence[ScanRun], root: Path) -> Subject:
    subject, first = join_runs(subject_id, runs), runs[0]
    motion = [(run.sidecar.mean_fd, len(run.series)) for run in runs]
    known = np.array([each for each in motion if each[0] is not None])
    return replace(
        subject,
        mean_fd=round(float(np.average(known[:, 0], weights=known[:, 1])), 9)
        if len(known)
        else None,
        censored_points=subject.censored_points + sum(run.sidecar.removed for run in runs),
        repetition_time=first.sidecar.repetition_time,
        folder=first.file.path.relative_to(root).parent.parts,
        sessions=sessions_of([run.file for run in runs]),
    )


def motion_exclusion(mean_fd: float | None, options: ScanOptions) -> str | None:
    if options.max_fd is None or (mean_fd is not None and mean_fd <= options.max_fd):
        return None
    if mean_fd is None:
        return (
            "--max-fd needs its head motion: Power's displacement in a sidecar, or any one measure "
            "in --motion-table and --motion-column"
        )
    measure = f"the column {options.motion_column}" if options.motion_column else "Power's measure"
    return (
        f"mean framewise displacement {mean_fd:.3g} mm is over --max-fd {options.max_fd:g}, "
        f"by {measure}"
    )
