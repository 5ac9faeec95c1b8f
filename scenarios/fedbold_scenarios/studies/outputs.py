"""A study's folder. It holds patient data, for its owner alone.

- `results.csv` has a row for each `source`, `target`, `method` and `seed`, with `subjects`, the
  metrics as fractions, `predicted_positive`, and a `note` on upper bounds. `auc_without_motion`
  and `auc_without_covariate` have those regressed out of the probability, where they are known.
- `predictions.csv` has each subject's probability and prediction under those rows, but for upper
  bounds. It has no labels.
- `checks.csv` has a `value` for each `check`, `group`, `method`, `seed`, `case` and `figure`.
- `grid.csv` and `convergence.csv` have accuracy by thresholds and by round, where a method has it.
- `summary.json` and `report.html` have means, intervals, settings, versions and exclusions.
- `work/` has finished models and answers.
- `earlier/N/` has results that a later run would have replaced.
"""

import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Any

from fedbold_client.run_folder import versions
from fedbold_common import files
from fedbold_common.evaluation.metrics import json_ready
from fedbold_common.records import Document
from fedbold_common.table_output import csv_bytes
from fedbold_scenarios.studies.predictors import Outcome
from fedbold_scenarios.studies.report import write_report
from fedbold_scenarios.studies.scoring import (
    Row,
    Score,
    Scorer,
    by_case,
    by_method,
    by_task,
    row_names,
)
from fedbold_scenarios.studies.sites import StudySite, StudySites
from fedbold_scenarios.studies.study import Study

WORK, RESULTS, SUMMARY, REPORT = "work", "results.csv", "summary.json", "report.html"
CHECKS = "checks.csv"
_OUTPUTS = ("predictions.csv", "grid.csv", "convergence.csv", CHECKS, SUMMARY, REPORT, RESULTS)
_MARKER = ".fedbold-study.json"


class StudyFolder(Document):
    """Marks a folder that `scenario run` may write to again."""


@contextmanager
def study_folder(out: Path) -> Iterator[Path]:
    """Claim `out`, unless it holds something else, and yield a temporary folder."""
    if (out / _MARKER).exists():
        StudyFolder.load(out / _MARKER)
    else:
        files.require_new(out)
        StudyFolder().save(files.private_folder(out) / _MARKER)
    with files.scratch_folder() as scratch:
        yield scratch


def write_results(
    out: Path,
    study: Study,
    sites: StudySites,
    truths: Mapping[StudySite, Mapping[str, int]],
    scorers: Iterable[Scorer],
    checks: list[Row],
    notes: Sequence[str],
) -> dict[str, Any]:
    scores: list[Score] = []
    tables: dict[str, list[Row]] = {"predictions.csv": [], "grid.csv": [], "convergence.csv": []}
    for scorer in scorers:
        scores += scorer.scores()
        tables["predictions.csv"] += _prediction_rows(scorer.outcome)
        tables["grid.csv"] += scorer.grid_rows()
        tables["convergence.csv"] += scorer.convergence_rows()
    tables[RESULTS] = [score.row() for score in scores]
    tables[CHECKS] = checks
    summary = json_ready(
        {
            "format_version": 3,
            "versions": versions(),
            "study": study.model_dump(mode="json"),
            "synthetic": bool(study.synthetic),
            "methods": by_method(scores, study.compare_with),
            "tasks": by_task(scores, study.compare_with),
            "checks": by_case(checks),
            "sites": [_site_summary(site, sites, truths.get(site)) for site in sites.cohorts],
            "notes": notes,
        }
    )
    with files.scratch_folder(out) as draft:
        for name, rows in tables.items():
            if rows:
                cells = (json_ready(list(row.values())) for row in rows)
                files.write_bytes(draft / name, csv_bytes(list(rows[0]), cells))
        files.write_json(draft / SUMMARY, summary)
        write_report(draft / REPORT, summary, tables["grid.csv"], tables["convergence.csv"])
        _put_in_place(draft, out)
    return summary


def _prediction_rows(outcome: Outcome) -> list[Row]:
    names = row_names(outcome.task, outcome.method.name, outcome.seed)
    answers = outcome.subjects, outcome.probabilities.tolist(), outcome.predictions.tolist()
    return [
        names | {"subject": subject, "probability": probability, "prediction": prediction}
        for subject, probability, prediction in zip(*answers, strict=True)
    ]


def _site_summary(
    site: StudySite, sites: StudySites, truth: Mapping[str, int] | None
) -> dict[str, Any]:
    cohort, source = sites.cohorts[site], sites.labelled_cohorts.get(site)
    return {
        "site": str(site),
        "subjects": len(cohort),
        "exclusions": [asdict(each) for each in (source.cohort if source else cohort).exclusions],
        "unscored": [] if truth is None else [each for each in cohort.ids if each not in truth],
        "warnings": cohort.warnings,
    }


def _put_in_place(draft: Path, out: Path) -> None:
    """Results that differ from the new ones move to `earlier/`. results.csv arrives last."""
    present = [out / name for name in reversed(_OUTPUTS) if (out / name).exists()]
    if any(path.suffix == ".csv" and not _same(path, draft / path.name) for path in present):
        keep = next(path for n in count(1) if not (path := out / "earlier" / str(n)).exists())
        for path in present:
            shutil.move(path, files.private_folder(keep))
    for name in _OUTPUTS:
        if (draft / name).exists():
            (draft / name).replace(out / name)


def _same(one: Path, other: Path) -> bool:
    return other.exists() and one.read_bytes() == other.read_bytes()
