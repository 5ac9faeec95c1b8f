"""What an estimator knows of the site that it was adapted to."""

import hashlib
import html
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fedbold_common.data.cohort import Classes, Cohort, Subject
from fedbold_common.data.labels import Labels
from fedbold_common.errors import FedboldError
from fedbold_common.learning.adaptation import AdaptationResult, AdaptOptions, SiteKnowledge
from fedbold_common.learning.prediction import Predictions
from fedbold_common.models.model_file import Model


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

    def earlier_answers(self, cohort: Cohort) -> Predictions | None:
        """The answers that adaptation gave these scans, if it saw them all.

        Those rest on each subject's measured motion and covariates, and not on their own label.
        """
        places = {_digest(subject): place for place, subject in enumerate(self.cohort.subjects)}
        rows = [places.get(_digest(subject), -1) for subject in cohort.subjects]
        if -1 in rows:
            return None
        answers = self.result.predictions
        arrays = {n: each for n, each in vars(answers).items() if isinstance(each, np.ndarray)}
        taken: dict[str, Any] = {name: each[rows] for name, each in arrays.items()}
        return replace(answers, subjects=cohort.ids, **taken)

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


def _digest(subject: Subject) -> bytes:
    return hashlib.sha256(b"".join(run.tobytes() for run in subject.runs)).digest()
