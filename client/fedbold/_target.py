"""What an estimator knows of the site that it was adapted to."""

import html
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fedbold_common.data.cohort import Classes, Cohort, Subject
from fedbold_common.data.labels import Labels
from fedbold_common.errors import FedboldError
from fedbold_common.learning.adaptation import AdaptationResult, AdaptOptions, SiteKnowledge
from fedbold_common.learning.adaptation.scanners import in_cohort_order
from fedbold_common.learning.prediction import Predictions
from fedbold_common.models.model_file import Model

_ROUNDING = 1e-4


def by_id(cohort: Cohort, values: ArrayLike, name: str) -> dict[str, Any]:
    """One value for each subject, by id. None and NaN are unknown, and are left out."""
    column = np.asarray(values, dtype=object)
    if column.shape != (len(cohort),):
        raise FedboldError(f"`{name}` must have one value for each of the {len(cohort)} subjects.")
    pairs = zip(cohort.ids, column.tolist(), strict=True)
    return {each: value for each, value in pairs if str(value) not in ("None", "nan", "<NA>")}


def knowledge(
    cohort: Cohort, covariates: Mapping[str, ArrayLike] | None, scanners: ArrayLike | None
) -> SiteKnowledge:
    columns = {} if covariates is None else dict(covariates.items())
    known = SiteKnowledge({name: by_id(cohort, each, name) for name, each in columns.items()})
    if scanners is None:
        return known
    names = by_id(cohort, scanners, "scanners")
    return replace(known, scanners={each: str(name) for each, name in names.items()})


def control_ids(cohort: Cohort, controls: ArrayLike) -> list[str]:
    """Only a mask is taken: zeros and ones could as well be labels, or positions."""
    if np.asarray(controls).dtype != bool:
        raise FedboldError("`controls` must be True for each known control, and False elsewhere.")
    return [each for each, known in by_id(cohort, controls, "controls").items() if known]


@dataclass(frozen=True, repr=False)
class Report:
    """A self-contained page, which a notebook shows. `html` is its text."""

    html: str

    def _repr_html_(self) -> str:
        return f'<iframe srcdoc="{html.escape(self.html)}" width="100%" height="900"></iframe>'


@dataclass(frozen=True, eq=False)
class AdaptedTarget:
    source: Model
    cohort: Cohort
    options: AdaptOptions
    known: SiteKnowledge
    result: AdaptationResult

    def answers(
        self,
        cohort: Cohort,
        known: SiteKnowledge,
        predict: Callable[[Cohort, SiteKnowledge], Predictions],
    ) -> Predictions:
        """Answer for each scan, whatever else is in the batch.

        A scan that adaptation saw keeps its motion, covariates and scanner, unless others are
        given. With nothing new it keeps its very answer. `predict` answers for the rest.
        """
        subjects, rows = list(cohort.subjects), self._rows_of(cohort)
        covariates = {name: dict(column) for name, column in known.covariates.items()}
        scanners, earlier = dict(known.scanners or {}), self.result.predictions
        for place in np.flatnonzero(rows >= 0):
            new, old = subjects[place], self.cohort.subjects[rows[place]]
            fd = old.mean_fd if new.mean_fd is None else new.mean_fd
            subjects[place], scanner = (
                replace(old, id=new.id, mean_fd=fd),
                earlier.scanner[rows[place]],
            )
            same = [fd == old.mean_fd, scanners.setdefault(new.id, scanner) == scanner]
            for name, column in self.known.covariates.items():
                value = column.get(old.id, "")
                same.append(covariates.setdefault(name, {}).setdefault(new.id, value) == value)
            rows[place] = rows[place] if all(same) else -1
        kept, fresh = np.flatnonzero(rows >= 0), np.flatnonzero(rows < 0)
        parts, found = [{n: each[rows[kept]] for n, each in _columns(earlier).items()}], earlier
        if len(fresh):
            # A column that only the earlier scans have is missing for the new ones.
            others = replace(cohort, subjects=tuple(subjects)).take(fresh)
            given = {n: each for n, each in covariates.items() if each.keys() & {*others.ids}}
            found = predict(others, SiteKnowledge(given, scanners))
            parts.append(_columns(found))
        columns: dict[str, Any] = in_cohort_order(parts, [kept, fresh])
        return replace(found, subjects=cohort.ids, **columns)

    def _rows_of(self, cohort: Cohort) -> np.ndarray:
        """Return each scan's place among those that adaptation saw, or -1. Rounding is allowed."""
        starts = np.array([each.runs[0][0] for each in self.cohort.subjects])

        def row_of(subject: Subject) -> int:
            series = np.concatenate(subject.runs)
            for row in np.flatnonzero(np.abs(starts - series[0]).max(axis=1) < _ROUNDING):
                seen = np.concatenate(self.cohort.subjects[row].runs)
                if seen.shape == series.shape and np.abs(seen - series).max() < _ROUNDING:
                    return int(row)
            return -1

        return np.array([*map(row_of, cohort.subjects)], int)

    def report(self, out: str | Path | None, labels: Mapping[str, int]) -> Report:
        # Imported on demand: most callers never ask for a report.
        from fedbold_client.adapting import adaptation_run, write_run
        from fedbold_client.evaluation import with_evaluation
        from fedbold_client.origin import Origin
        from fedbold_client.report import render_report

        origin = Origin(name="from Python", sha256=self.source.sha256, card=self.source.card)
        run = adaptation_run(origin, self.cohort, self.result, self.options, self.known)
        if labels:
            unlabelled = tuple(each for each in self.cohort.ids if each not in labels)
            truth = Labels(dict(labels), Classes(positive="1", negative="0"), unlabelled, ())
            run = with_evaluation(run, truth, "y")
        if out:
            write_run(Path(out), run, self.result.model)
        return Report(render_report(run))


def _columns(answers: Predictions) -> dict[str, np.ndarray]:
    return {name: each for name, each in vars(answers).items() if isinstance(each, np.ndarray)}
