"""Regress confounds, such as head motion, out of the features and then out of the logits."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from fedbold_common.connectivity import chunks, unit
from fedbold_common.data.messages import counted, some
from fedbold_common.data.missing import without_codes
from fedbold_common.errors import FedboldError
from fedbold_common.evaluation.covariates import Covariate, cell_key, parse_cell
from fedbold_common.learning.adaptation.motion import MotionIndex, MotionReadings
from fedbold_common.learning.adaptation.options import MOTION, Covariates
from fedbold_common.learning.adaptation.step import Batch, Step, Target
from fedbold_common.learning.adaptation.units import check_units
from fedbold_common.records import Record
from fedbold_common.resources import in_threads


class Column(Record):
    """A covariate: a measure, or one indicator for each of `levels` but the first.

    A measure's `extent` tells a later scan's code for a missing value from a measure.
    """

    name: str
    levels: tuple[str, ...] | None
    means: tuple[float, ...]
    extent: tuple[float, ...] = ()

    @classmethod
    def fit(cls, name: str, ids: Sequence[str], columns: Covariates) -> Self:
        covariate = Covariate.from_cells(name, _cells(name, ids, columns))
        if not covariate.known.any():
            raise FedboldError(
                f"`adjust` names {name}, which has no value for these subjects. Leave it out."
            )
        means = covariate.design()[covariate.known].mean(axis=0)
        extent = () if covariate.levels else tuple(np.nanquantile(covariate.values, (0, 1)))
        return cls(name=name, levels=covariate.levels, means=tuple(means.tolist()), extent=extent)

    def values(self, ids: Sequence[str], columns: Covariates) -> np.ndarray:
        """Centred regressors. A row is NaN for an empty cell or a level not seen in `fit`."""
        cells = _cells(self.name, ids, columns)
        if self.levels is None:
            numbers = [
                cell if isinstance(cell, float) else np.nan for cell in map(parse_cell, cells)
            ]
            return without_codes(np.array(numbers), self.extent)[:, None] - self.means
        indicators = np.array([*map(cell_key, cells)])[:, None] == [*map(cell_key, self.levels)]
        centred = np.where(indicators.any(axis=1, keepdims=True), indicators - self.means, np.nan)
        return centred[:, 1:]


class Confounds(Record):
    """The regressors, fitted on one scanner and frozen for later scans.

    Motion is always ranked, so that a report can show it, even where it is not removed.
    """

    motion: MotionIndex
    removes_motion: bool
    columns: tuple[Column, ...]

    @classmethod
    def fit(
        cls,
        ids: Sequence[str],
        readings: MotionReadings,
        adjust: Sequence[str],
        columns: Covariates,
    ) -> Self:
        fitted = tuple(Column.fit(name, ids, columns) for name in adjust if name != MOTION)
        regressors = (MOTION in adjust) + sum(len(c.means) - bool(c.levels) for c in fitted)
        if 3 * regressors > len(ids):
            raise FedboldError(
                f"`adjust` makes {regressors} regressors, too many for {len(ids)} subjects: each "
                "needs three. Name fewer columns, or add scans."
            )
        return cls(
            motion=MotionIndex.fit(readings), removes_motion=MOTION in adjust, columns=fitted
        )

    @property
    def names(self) -> list[str]:
        return ["head motion"] * self.removes_motion + [each.name for each in self.columns]

    def design(
        self, ids: Sequence[str], readings: MotionReadings, columns: Covariates
    ) -> np.ndarray:
        """Of shape (subjects, regressors). A missing value counts as average."""
        parts = [self.motion.of(readings)[:, None]] * self.removes_motion
        parts += [column.values(ids, columns) for column in self.columns]
        return np.nan_to_num(np.hstack([np.empty((len(ids), 0)), *parts]))

    def estimated(self, readings: MotionReadings) -> int:
        """How many subjects have motion removed on the strength of their series alone."""
        return int((~self.motion.is_measured(readings)).sum()) * self.removes_motion

    def warnings(self, ids: Sequence[str], columns: Covariates) -> list[str]:
        gaps = {c.name: np.isnan(c.values(ids, columns)).any(axis=1) for c in self.columns}
        return [
            f"{name} has no usable value for {some(np.array(ids)[missing])}, so the average "
            "stands in."
            for name, missing in gaps.items()
            if missing.any()
        ]


class RemoveConfounds(Step):
    """Each branch loses its least-squares fit on the confounds, before any step amplifies them."""

    stored_fields = ("confounds",)
    confounds: Confounds

    def prepare(self, target: Target) -> None:
        adjust, columns = target.options.adjust, target.known.covariates
        self.confounds = Confounds.fit(target.cohort.ids, target.motion, adjust, columns)

    def fit(self, target: Target) -> None:
        design = self.confounds.design(target.cohort.ids, target.motion, target.known.covariates)
        if not design.size:
            return
        self.arrays["coefficients"] = regression_solver(design).astype(np.float32) @ target.branches
        target.done(f"removal of {', '.join(self.confounds.names)}")

    def fit_transform(self, target: Target) -> None:
        """The scans that set the units cannot have changed them."""
        self.fit(target)
        self._remove(target)

    def transform(self, batch: Batch) -> None:
        check_units(batch, self.confounds.motion)
        self._remove(batch)

    def _remove(self, batch: Batch) -> None:
        confounds, ids, columns = self.confounds, batch.cohort.ids, batch.known.covariates
        batch.design = confounds.design(ids, batch.motion, columns)
        batch.answers["motion_percentile"] = confounds.motion.percentile(batch.motion)
        batch.warnings += confounds.warnings(ids, columns)
        batch.estimated_motion = confounds.estimated(batch.motion)
        if not self.arrays:
            return
        design, fitted = batch.design.astype(np.float32), self.arrays["coefficients"]
        zero_is_missing, unit_length = batch.encoder.zero_is_missing, batch.unit_length

        def remove(branches: np.ndarray) -> None:
            # A network that MFE splits after this step has one fit for all of its branches.
            fits = np.broadcast_to(fitted, (len(branches), *fitted.shape[1:]))

            def from_rows(rows: slice) -> None:
                for branch, coefficients in zip(branches, fits, strict=True):
                    explained = design[rows] @ coefficients
                    if zero_is_missing:
                        explained *= branch[rows] != 0
                    branch[rows] -= explained
                    if unit_length:
                        branch[rows] = unit(branch[rows])

            in_threads(from_rows, chunks(branches.shape[1:]))

        batch.correct(remove)


class RemoveResidualConfounds(Step):
    """Take from the logits what the confounds still explain after the steps in between."""

    stored_fields = ("slopes",)
    slopes: tuple[float, ...]

    def fit(self, target: Target) -> None:
        self.slopes = tuple((regression_solver(target.design) @ target.logits).tolist())

    def transform(self, batch: Batch) -> None:
        batch.add(-(batch.design @ self.slopes))


def regression_solver(design: np.ndarray) -> np.ndarray:
    """Times any values a subject, it gives their slopes on the regressors, in whatever units."""
    centred = design - design.mean(axis=0)
    spreads = centred.std(axis=0)
    scales = np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads > 1e-9)
    return scales[:, None] * np.linalg.pinv(centred * scales, 1e-6)


def motion_notes(estimated: int, subjects: int) -> tuple[str, ...]:
    whose = "" if estimated == subjects else f" of {counted(estimated, 'subject')}"
    note = (
        f"Head motion{whose} was estimated from the series, which removes most of its effect. To "
        "remove the rest, adapt with measured displacement: from sidecars, or --motion-table and "
        "--motion-column."
    )
    return (note,) if estimated else ()


def _cells(name: str, ids: Sequence[str], columns: Covariates) -> list[str]:
    if name not in columns:
        raise FedboldError(f"The scores are adjusted for {name}. Give its values in `covariates`.")
    cells = (columns[name].get(each) for each in ids)
    return ["" if cell is None else str(cell) for cell in cells]
