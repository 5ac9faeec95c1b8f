"""Build a cohort from arrays in memory, under the rules that hold for files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fedbold_common.data import limits
from fedbold_common.data.atlases.headers import positions
from fedbold_common.data.atlases.known import known_atlas, known_by_name
from fedbold_common.data.cohort import Atlas, Classes, Cohort, LabelledCohort, is_connectivity
from fedbold_common.data.folders.names import ScanFile
from fedbold_common.data.formats.sidecars import Sidecar
from fedbold_common.data.formats.text import parse_records
from fedbold_common.data.messages import about, some
from fedbold_common.data.missing import known_motion
from fedbold_common.data.options import ScanOptions
from fedbold_common.data.series.cleaning import CleanRun, clean, join_runs, unusable_reason
from fedbold_common.data.series.runs import ScanRun, as_run, names_regions
from fedbold_common.errors import FedboldError


def cohort_from_arrays(
    series: Sequence[Any] | np.ndarray,
    *,
    atlas: Atlas | str | None = None,
    ids: Sequence[str] | None = None,
    mean_fd: ArrayLike | None = None,
    repetition_time: float | None = None,
) -> Cohort:
    """Make a cohort with one subject for each item of `series`, in order.

    Runs are censored, interpolated and z-scored as files are. A run that a folder would lose, as
    too short or mostly flat, is an error here, so that answers line up with `series`.

    Parameters
    ----------
    series : sequence
        For each subject, an array of shape (time points, regions), or a list of such runs.
        A data frame's names are obeyed as a file's header is.
    atlas : Atlas or str, optional
        What the columns stand for. A string names a known atlas, such as "aal".
    ids : sequence of str, optional
        One for each subject. The default is "0", "1" and so on.
    mean_fd : array of shape (subjects,), optional
        Mean framewise displacement in millimetres, with NaN where it is unknown.
    repetition_time : float, optional
        Seconds between time points.

    Examples
    --------
    >>> series = np.random.default_rng(0).normal(size=(3, 100, 116))
    >>> cohort_from_arrays(series, atlas="aal").ids
    ['0', '1', '2']
    """
    items = list(series)
    names = [str(each) for each in (range(len(items)) if ids is None else ids)]
    motion = np.full(len(items), np.nan) if mean_fd is None else np.asarray(mean_fd, float)
    if not items:
        raise FedboldError("There are no subjects. Give one array for each.")
    if len(names) != len(items) or len(set(names)) != len(items):
        raise FedboldError(f"`ids` must hold {len(items)} different ids, one for each subject.")
    if motion.shape != (len(items),) or (motion < 0).any() or np.isinf(motion).any():
        raise FedboldError(f"`mean_fd` must hold {len(items)} values in millimetres, or NaN.")
    if repetition_time is not None and not 0 < repetition_time <= limits.MAX_REPETITION_TIME:
        raise FedboldError("`repetition_time` is in seconds, above 0 and at most 30.")

    atlas = _named_atlas(atlas) if isinstance(atlas, str) else atlas
    subjects, mappings = [], []
    for name, item, fd in zip(names, items, motion, strict=True):
        has_runs = isinstance(item, list | tuple) and len(item) and np.ndim(item[0]) == 2
        with about(f"Subject {name}"):
            runs = []
            for given in item if has_runs else [item]:
                runs.append(run := _read_run(given, atlas))
                if isinstance(run, ScanRun):
                    atlas = run.atlas
                    mappings += [run.projection.record] if run.projection else []
                atlas = atlas or Atlas(size=run.series.shape[1])
                _require_usable(run, atlas)
        subjects.append(replace(join_runs(name, runs), mean_fd=known_motion(float(fd))))
    assert atlas is not None
    return Cohort(
        tuple(subjects),
        atlas,
        warnings=tuple(map(str, dict.fromkeys(mappings))),
        repetition_time=repetition_time,
        mapping=min(mappings, key=lambda each: each.covered, default=None),
    )


def _named_atlas(name: str) -> Atlas:
    atlas = known_atlas(name)
    if not known_by_name(name):
        raise FedboldError(
            f"{name} comes in a 7- and a 17-network order. For the first, pass "
            f"`atlas={atlas.name}`."
        )
    return atlas


def _read_run(run: Any, atlas: Atlas | None) -> CleanRun:
    if not hasattr(run, "columns"):
        return _clean_array(run)
    limits.require_small_series(*run.shape)
    frame = run.copy().reset_index(allow_duplicates=True) if hasattr(run, "reset_index") else run
    names = getattr(frame, "column_names", frame.columns)
    grid = parse_records(list(names), np.asarray(frame, object).tolist())
    if names_regions(grid.column_names) or names_regions(grid.row_names):
        _refuse_connectivity(grid.values)
        return as_run(grid, ScanFile(Path(), ""), Sidecar(), ScanOptions(), atlas)
    places = positions(grid.column_names or [])
    return _clean_array(grid.values[:, np.argsort(places)] if places else grid.values)


def _clean_array(run: ArrayLike) -> CleanRun:
    try:
        values = np.asarray(run).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError) as error:
        raise FedboldError("it is not an array of real numbers.") from error
    if values.ndim != 2 or values.shape[1] < 2:
        raise FedboldError(
            f"its array has shape {values.shape}. Give a list with one array of time points by "
            "regions for each subject, not vectors of connectivity."
        )
    limits.require_small_series(*values.shape)
    limits.require_within(values.shape[1], limits.MAX_REGIONS, "regions", "Give region means.")
    _refuse_connectivity(values)
    return clean(values)


def _refuse_connectivity(values: np.ndarray) -> None:
    if is_connectivity(values):
        raise FedboldError("it is a connectivity matrix. Give time points by regions.")


def _require_usable(run: CleanRun, atlas: Atlas) -> None:
    if reason := unusable_reason(run, ScanOptions()):
        raise FedboldError(f"{reason.partition(' (--')[0]}. Leave it out.")
    if run.series.shape[1] != atlas.size:
        raise FedboldError(
            f"it has {run.series.shape[1]} regions, where {atlas.size} are needed. "
            "Give time points by regions, in one atlas."
        )


def label_with(cohort: Cohort, labels: ArrayLike, positive: object = None) -> LabelledCohort:
    """Give each subject of `cohort` one of two labels.

    Parameters
    ----------
    labels : array of shape (subjects,)
        Numbers or words, with exactly two different values.
    positive : optional
        The value of patients. As in scikit-learn, the default is the one that sorts last.

    Examples
    --------
    >>> cohort = cohort_from_arrays(np.random.default_rng(0).normal(size=(3, 100, 116)))
    >>> label_with(cohort, [1, 2, 2], positive=1).labels
    array([1, 0, 0])
    """
    values = np.asarray(labels)
    if values.shape != (len(cohort),):
        raise FedboldError(f"There are {len(cohort)} subjects, but labels of shape {values.shape}.")
    if any(each is None or str(each) in ("nan", "<NA>") for each in values.tolist()):
        raise FedboldError("Some labels are missing. Leave those subjects out.")
    classes = np.unique(values).tolist()
    if len(classes) != 2:
        raise FedboldError(f"The labels must be of two classes, and they hold {some(classes)}.")
    guessed = positive is None and classes not in ([0, 1], [-1, 1])
    positive = classes[1] if positive is None else positive
    if positive not in classes:
        raise FedboldError(f"`positive` is {positive!r}, but the labels hold {some(classes)}.")
    negative = classes[classes[0] == positive]
    names = Classes(positive=str(positive), negative=str(negative), guessed=guessed)
    return LabelledCohort(cohort, (values == positive).astype(np.int64), names)
