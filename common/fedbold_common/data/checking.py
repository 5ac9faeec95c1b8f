"""Everything that `site-client check` finds in a folder, with no stop at the first problem."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from fedbold_common.data.cohort import Cohort
from fedbold_common.data.labels import attach_labels, labels_without_scan, read_labels
from fedbold_common.data.options import LabelOptions, ScanOptions
from fedbold_common.data.quality.duplicates import duplicates
from fedbold_common.data.quality.findings import ModelFacts, fit_warnings
from fedbold_common.data.quality.outliers import outliers
from fedbold_common.data.quality.pairs import pair_ids
from fedbold_common.data.quality.plausibility import implausibility
from fedbold_common.data.scans import Survey, survey
from fedbold_common.errors import FedboldError
from fedbold_common.progress import Progress, silent


def check_site(
    path: Path | str,
    options: ScanOptions,
    card: ModelFacts | None = None,
    labels: LabelOptions | None = None,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Return the findings of `site-client check` as JSON values.

    - `subjects`, `runs` and `regions` count what is usable.
    - `atlas`, `repetition_time` and `preprocessing` are None where unknown.
    - `atlas_mapping` is None, or has `source`, `source_regions`, `target`, `regions`, `covered` and
      `share`, as in a run's `summary.json`.
    - `errors` and `warnings` are messages.
    - `exclusions` and `passed_over` give each subject or file with its reason.
    - `duplicates` are pairs of ids that share a scan, `likely_pairs` may be one person, and
      `outliers` are ids.
    - `labels` has `classes`, `id_columns`, the counts `positive` and `negative`, and the ids
      `unlabelled` and `without_scan`.
    - `scans` has each subject's `runs`, `time_points`, `lost_regions`, `censored_points` and
      `mean_fd`.
    """
    found = survey(path, options, card.atlas if card else None, progress)
    cohort = found.cohort
    label_facts = _check_labels(cohort, labels, found) if cohort and labels else None
    if cohort and card:
        found.warnings += fit_warnings(cohort, card)
    if cohort and (fault := implausibility(cohort)):
        found.errors.append(fault)
    subjects = cohort.subjects if cohort else ()
    return {
        "subjects": len(subjects),
        "regions": cohort.atlas.size if cohort else 0,
        "runs": sum(len(subject.runs) for subject in subjects),
        "atlas": cohort.atlas.name if cohort else None,
        "atlas_mapping": cohort.mapping.model_dump() if cohort and cohort.mapping else None,
        "repetition_time": cohort.repetition_time if cohort else None,
        "preprocessing": cohort.preprocessing if cohort else None,
        "errors": found.errors,
        "warnings": found.warnings,
        "exclusions": [asdict(exclusion) for exclusion in found.exclusions],
        "duplicates": duplicates(cohort) if cohort else [],
        "likely_pairs": pair_ids(cohort) if cohort else [],
        "outliers": outliers(cohort) if cohort else [],
        "passed_over": [
            {"file": str(file), "reason": why} for file, why in found.passed_over.items()
        ],
        "labels": label_facts,
        "scans": [
            {
                "subject": subject.id,
                "runs": len(subject.runs),
                "time_points": subject.time_points,
                "lost_regions": subject.lost_regions,
                "censored_points": subject.censored_points,
                "mean_fd": subject.mean_fd,
            }
            for subject in subjects
        ],
    }


def _check_labels(cohort: Cohort, options: LabelOptions, found: Survey) -> dict[str, Any] | None:
    try:
        labels = read_labels(options, cohort.ids, cohort.sessions)
        labelled = attach_labels(cohort, labels)
    except FedboldError as error:
        found.errors.append(str(error))
        found.warnings = [warning for warning in found.warnings if warning != str(error)]
        return None
    found.warnings, found.exclusions = [*labelled.cohort.warnings], [*labelled.cohort.exclusions]
    positive = int(labelled.labels.sum())
    if positive in (0, len(labelled.labels)):
        found.warnings.append("All labelled subjects are of one class. Training needs both.")
    return {
        "classes": labels.classes.model_dump(),
        "id_columns": list(labels.id_columns),
        "positive": positive,
        "negative": len(labelled.labels) - positive,
        "unlabelled": list(labels.unlabelled),
        "without_scan": labels_without_scan(cohort, labels),
    }
