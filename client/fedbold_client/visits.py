"""A row for each visit, and whether a score changed by more than a repeat scan would show."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedbold_client.site_files import SiteFiles
from fedbold_common.data.cohort import Cohort
from fedbold_common.data.options import ScanOptions
from fedbold_common.learning.adaptation import AdaptationResult, SiteKnowledge
from fedbold_common.learning.prediction import Predictions, predict, predict_unadapted
from fedbold_common.models.model_file import Model


def known_of_later(
    files: SiteFiles, data: Path, scans: ScanOptions, cohort: Cohort, adjust: Sequence[str]
) -> SiteKnowledge:
    """Read later visits' covariates and scanners. Controls and labels go with the first."""
    if labels := files.labels:
        files = replace(files, table=files.table or Path(scans.motion_table or labels.table))
        scans = replace(scans, id_column=scans.id_column or labels.id_column)
    return replace(files, controls=None, labels=None).read(data, scans, cohort, adjust)[0]


def predict_visits(
    adapted: Model, visits: Sequence[Cohort], known: Sequence[SiteKnowledge], device: str
) -> list[Predictions]:
    """Score each cohort of visits with a frozen model."""
    pairs = zip(visits, known, strict=True)
    return [predict(adapted, cohort, device, known=own) for cohort, own in pairs]


def with_later_visits(
    source: Model,
    result: AdaptationResult,
    visits: Sequence[Cohort],
    known: Sequence[SiteKnowledge],
    device: str,
) -> tuple[Cohort, AdaptationResult]:
    """Add to an adaptation on the first of `visits` its answers for the others."""
    later = predict_visits(result.model, visits[1:], known, device)
    cohort, answers = join_visits(visits, [result.predictions, *later])
    before = [np.asarray(predict_unadapted(source, v, device).probability) for v in visits[1:]]
    probability = np.concatenate([result.source_probability, *before])[_order(visits)]
    return cohort, replace(result, predictions=answers, source_probability=probability)


def _order(visits: Sequence[Cohort]) -> np.ndarray:
    """Where each row comes from among the cohorts' subjects, so that a person's rows adjoin."""
    places = {subject: place for place, subject in enumerate(visits[0].ids)}
    return np.argsort([places[each] for cohort in visits for each in cohort.ids], kind="stable")


def join_visits(
    visits: Sequence[Cohort], answers: Sequence[Predictions]
) -> tuple[Cohort, Predictions]:
    """One cohort, in which an id stands once for each visit, and its answers."""
    if len(visits) == 1:
        return visits[0], answers[0]
    order, subjects = _order(visits), tuple(s for each in visits for s in each.subjects)
    cohort = replace(visits[0], subjects=subjects).take(order)
    joined: dict[str, Any] = {
        name: np.concatenate([getattr(each, name) for each in answers])[order]
        for name, values in vars(answers[0]).items()
        if isinstance(values, np.ndarray)
    }
    warnings = tuple(dict.fromkeys(warning for each in answers for warning in each.warnings))
    return cohort, replace(answers[0], subjects=cohort.ids, warnings=warnings, **joined)


def visit_columns(
    cohort: Cohort, answers: Predictions, adapted: Model, known: Sequence[str]
) -> dict[str, Any]:
    """Compare each row with the same person's row before it.

    A change is not judged across scanners, for a doubtful scan, or where a head was fitted to the
    subject's own label, which `known` marks.
    """
    ids, sessions = np.array(cohort.ids), ["".join(each.sessions) for each in cohort.subjects]
    later = np.flatnonzero(ids[1:] == ids[:-1]) + 1
    later = later[answers.scanner[later] == answers.scanner[later - 1]]
    change, beyond = np.full(len(ids), np.nan), np.full(len(ids), "", object)
    change[later] = answers.score[later] - answers.score[later - 1]
    if answers.score_high is not None and answers.stable is not None:
        is_sound = ~(answers.unusual | (answers.reason == "too short"))
        if len(known) and any(name.endswith("labels/weights") for name in adapted.weights):
            is_sound &= np.array(known) != "label"
        judged = later[is_sound[later] & is_sound[later - 1]]
        reach = answers.score_high - answers.score
        limit = np.hypot(reach[judged], reach[judged - 1]) / np.sqrt(2)
        beyond[judged] = np.where(np.abs(change[judged]) > limit, "yes", "no").tolist()
    return {"session": sessions, "change": change, "beyond_repeat": beyond}


def describe_changes(beyond_repeat: np.ndarray) -> str:
    """A note for the run's summary."""
    return (
        f"There are {len(beyond_repeat)} visits. Of {np.count_nonzero(beyond_repeat)} changes that "
        f"could be judged, {np.count_nonzero(beyond_repeat == 'yes')} exceed what a repeat scan "
        "would show. About one in ten does by chance."
    )
