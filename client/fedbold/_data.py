"""From folders and arrays to what the estimators take."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from fedbold._series import SubjectSeries, origin_of
from fedbold_common.data.arrays import cohort_from_arrays
from fedbold_common.data.atlases import map_cohort
from fedbold_common.data.cohort import Atlas, Cohort
from fedbold_common.data.labels import label_cohort
from fedbold_common.data.options import LabelOptions, ScanOptions
from fedbold_common.data.scans import read_cohort
from fedbold_common.errors import FedboldError
from fedbold_common.sharing.features import pearson_edges, tangent_edges


@dataclass(frozen=True, eq=False, repr=False)
class SiteScans:
    """One site's subjects, from `read_site`.

    Wherever fedbold takes `X`, it also takes this object, and so do scikit-learn's splitters. It
    and the items of its `X` bring the atlas, the ids and head motion with them.

    Attributes
    ----------
    cohort : Cohort
        The scans, with `atlas`, `exclusions` and `warnings`.
    y : ndarray of shape (subjects,) or None
        1 for a patient and 0 for a control, if labels were read.
    """

    cohort: Cohort
    y: np.ndarray | None = None

    @property
    def X(self) -> list[np.ndarray]:
        """An array of (time points, regions) for each subject: z-scored, with runs joined."""
        return list(self)

    @property
    def ids(self) -> list[str]:
        """Each subject's id, in the order of `X`."""
        return self.cohort.ids

    @property
    def mean_fd(self) -> np.ndarray:
        """Mean framewise displacement in millimetres, or NaN where it is unknown."""
        return np.array([subject.mean_fd for subject in self.cohort.subjects], float)

    def __len__(self) -> int:
        return len(self.cohort)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (SubjectSeries.of(self.cohort, place) for place in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        """Return one subject's array for a number, and a smaller site for a slice, mask or list."""
        places = np.arange(len(self))[key]
        if places.ndim == 0:
            return SubjectSeries.of(self.cohort, places)
        return SiteScans(self.cohort.take(places), None if self.y is None else self.y[places])

    def __repr__(self) -> str:
        cohort = self.cohort
        return (
            f"SiteScans({len(cohort)} subjects, {cohort.atlas.size} regions, "
            f"{len(cohort.exclusions)} excluded)"
        )


Scans = Sequence[Any] | np.ndarray | SiteScans | Cohort


def read_site(
    folder: str | Path,
    labels: str | Path | None = None,
    *,
    label_column: str | None = None,
    positive: object = None,
    negative: object = None,
    id_column: str | None = None,
    **options: Any,
) -> SiteScans:
    """Read a folder of region time series, as the commands do.

    Parameters
    ----------
    folder : str or Path
        In any format of docs/data.md.
    labels : str or Path, optional
        A table of diagnoses. Subjects with no label in it are excluded.
    label_column : str, optional
        The table's column of diagnoses. It is needed with `labels`.
    positive : value or list of values, optional
        What patients have in that column. It is needed with `labels`.
    negative : value or list of values, optional
        What controls have, if the column has further values.
    id_column : str, optional
        The column of ids, in the tables of diagnoses and of motion, if fedbold cannot find it.
    **options
        The commands' reading options with underscores, such as `atlas="aal"` or `max_fd=0.3`.

    Returns
    -------
    SiteScans

    Warns
    -----
    UserWarning
        For excluded subjects, and for whatever else `site-client check` would warn of.

    Examples
    --------
    >>> site = read_site("NYU", "phenotypes.csv", label_column="DX_GROUP", positive=1)
    >>> site.X[0].shape[1], sorted(set(site.y.tolist()))
    (116, [0, 1])
    """
    known = [field.name for field in fields(ScanOptions)]
    if unknown := options.keys() - set(known):
        raise FedboldError(f"There is no option {min(unknown)!r}. They are {', '.join(known)}.")
    given = [each is not None for each in (labels, label_column, positive)]
    if any(given) and not all(given):
        raise FedboldError("`labels`, `label_column` and `positive` go together. Give all three.")
    site = SiteScans(read_cohort(folder, ScanOptions(id_column=id_column, **options)))
    if labels and label_column:
        controls = None if negative is None else _joined(negative)
        table = LabelOptions(labels, label_column, _joined(positive), controls, id_column)
        labelled = label_cohort(site.cohort, table)
        site = SiteScans(labelled.cohort, labelled.labels)
    excluded = [f"Excluded {each.subject}: {each.reason}" for each in site.cohort.exclusions]
    warn_of([*excluded, *site.cohort.warnings])
    return site


def connectivity(X: Scans, kind: Literal["pearson", "tangent"] = "pearson") -> np.ndarray:
    """One row of edges a subject, for the estimators that need the source's data.

    Parameters
    ----------
    X : list of arrays of shape (time points, regions), or SiteScans
        One site's subjects. Of an atlas known to be AAL, the first 90 regions are used.
    kind : {"pearson", "tangent"}
        Tangent features are taken at the mean of `X`, so call this once for each site.

    Returns
    -------
    ndarray of shape (subjects, edges)

    Examples
    --------
    >>> connectivity(np.random.default_rng(0).normal(size=(8, 100, 10))).shape
    (8, 45)
    """
    if kind not in ("pearson", "tangent"):
        raise FedboldError(f"`kind` is {kind!r}. Give pearson or tangent.")
    edges = pearson_edges(as_cohort(X))
    return tangent_edges(edges) if kind == "tangent" else edges


def as_cohort(
    X: Scans, atlas: Atlas | str | None = None, mean_fd: ArrayLike | None = None
) -> Cohort:
    """`atlas` describes plain arrays. `mean_fd` replaces what was read, where it is not NaN."""
    if isinstance(X, str | Path):
        raise FedboldError(f"`X` is the path {X}. Read the folder with `read_site` first.")
    cohort = X.cohort if isinstance(X, SiteScans) else X
    if not isinstance(cohort, Cohort):
        cohort = _from_list(list(cohort), atlas)
    if mean_fd is None:
        return cohort
    motion = np.asarray(mean_fd, float)
    if motion.shape != (len(cohort),) or (motion < 0).any() or np.isinf(motion).any():
        raise FedboldError(f"`mean_fd` must hold {len(cohort)} values in millimetres, or NaN.")
    subjects = (
        each if np.isnan(fd) else replace(each, mean_fd=fd)
        for each, fd in zip(cohort.subjects, motion.tolist(), strict=True)
    )
    return replace(cohort, subjects=tuple(subjects))


def _from_list(items: list[Any], atlas: Atlas | str | None) -> Cohort:
    """An item of `SiteScans.X` is the subject that was read, whatever else is in the list."""
    read = {place: own for place, item in enumerate(items) if (own := origin_of(item))}
    if not read:
        return cohort_from_arrays(items, atlas=atlas)
    first = next(iter(read.values()))
    if first.atlas.name is None and isinstance(atlas, str):
        named = cohort_from_arrays([items[min(read)]], atlas=atlas).atlas
        read = {place: replace(own, atlas=named) for place, own in read.items()}
        first = replace(first, atlas=named)
    subjects = {place: map_cohort(own, first.atlas).subjects[0] for place, own in read.items()}
    if plain := [place for place in range(len(items)) if place not in read]:
        arrays, ids = [items[place] for place in plain], [*map(str, plain)]
        others = cohort_from_arrays(arrays, atlas=first.atlas, ids=ids)
        subjects |= dict(zip(plain, others.subjects, strict=True))
    ordered = [subjects[place] for place in range(len(items))]
    if len({each.id for each in ordered}) < len(ordered):
        ordered = [replace(each, id=str(place)) for place, each in enumerate(ordered)]
    return replace(first, subjects=tuple(ordered))


def warn_of(findings: Sequence[str]) -> None:
    """Say in one warning what a command would print, at the line that called the API."""
    if findings:
        warnings.warn("\n".join(findings), stacklevel=3)


def _joined(values: object) -> str:
    return ",".join(map(str, values if isinstance(values, list | tuple | set) else [values]))
