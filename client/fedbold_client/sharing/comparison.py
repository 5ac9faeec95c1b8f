"""`compare`: the sharing methods on a bundle and the local scans, beside a source-free run."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from fedbold_client.home import SiteHome
from fedbold_client.predictions import read_predictions, write_predictions
from fedbold_client.run_folder import REPORT, SUMMARY, read_summary, versions
from fedbold_client.sharing.bundle import Bundle
from fedbold_client.sharing.envelope import unseal
from fedbold_client.sharing.fitting import fit_site
from fedbold_client.sharing.report import write_report
from fedbold_client.sharing.scores import SOURCE_FREE, Columns, agreement, column, score_columns
from fedbold_client.site_files import SiteFiles
from fedbold_common import files
from fedbold_common.data.atlases import describe
from fedbold_common.data.cohort import Classes, Cohort
from fedbold_common.data.labels import read_labels
from fedbold_common.data.messages import about, counted, some
from fedbold_common.data.options import LabelOptions, ScanOptions
from fedbold_common.data.scans import read_cohort
from fedbold_common.encoders.settings import EncoderSettings
from fedbold_common.errors import FedboldError
from fedbold_common.evaluation.metrics import json_ready
from fedbold_common.learning.adaptation.calibration import Calibration
from fedbold_common.learning.adaptation.options import MOTION, parse_adjust
from fedbold_common.learning.evidence import expected_separation
from fedbold_common.models.class_names import are_reversed
from fedbold_common.progress import Progress, silent
from fedbold_common.protocol.peer import Peer
from fedbold_common.sharing import methods
from fedbold_common.sharing.base import TransferClassifier
from fedbold_common.sharing.methods import THREE_WAY

_HALF_ARE_PATIENTS = (
    "As in the papers, the methods' calls take half of the subjects to be patients. The AUC does "
    "not depend on that; for other calls, give --prevalence."
)


@dataclass(frozen=True)
class CompareOptions:
    """`three_way` holds settings of `ThreeWayJDA`, which always  `labels` only score."""

    adapted: Path | None = None
    labels: LabelOptions | None = None
    scans: ScanOptions = field(default_factory=ScanOptions)
    methods: Sequence[str] = tuple(methods.METHODS)
    three_way: Mapping[str, object] = field(default_factory=dict)
    seed: int = 0
    adjust: Sequence[str] = (MOTION,)
    site_files: SiteFiles = field(default_factory=SiteFiles)


def compare_site(
    home: SiteHome,
    data: Path,
    bundle_path: Path,
    out: Path,
    options: CompareOptions | None = None,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Write predictions, a summary and a report to `out`, and return the summary."""
    options = options or CompareOptions()
    files.require_new(out)
    run = read_summary(options.adapted) if options.adapted else None
    stated = options.three_way.get("prevalence") or (run and run.settings.get("prevalence"))
    estimators = _estimators(options, stated)
    bundle, sender = open_bundle(home, bundle_path)
    with about(f"{bundle_path} was made with {describe(bundle.atlas)}, and cannot be used here"):
        cohort = read_cohort(data, options.scans, bundle.atlas, progress)
    prevalence = estimators[THREE_WAY].get_params()["prevalence"]
    source_free = (
        _source_free_columns(options.adapted, cohort, prevalence) if options.adapted else {}
    )
    labels = read_labels(options.labels, cohort.ids, cohort.sessions) if options.labels else None

    adjust = parse_adjust(options.adjust)
    site_files = replace(options.site_files, labels=options.labels)
    known, _ = site_files.read(data, options.scans, cohort, adjust)
    results = fit_site(estimators, bundle, cohort, adjust, known, progress)
    columns = results.columns | source_free
    three_way = estimators[THREE_WAY]
    with bundle_path.open("rb") as file:
        bundle_hash = hashlib.file_digest(file, "sha256").hexdigest()
    codings = {
        "the source-free model": run.model.card.classes if run else None,
        "the label table": labels.classes if labels else None,
    }
    summary = {
        "format_version": 2,
        "kind": "compare",
        "versions": versions(),
        "bundle": {
            "sha256": bundle_hash,
            "sender": sender.name,
            "fingerprint": sender.fingerprint,
            "subjects": len(bundle.labels),
            "positives": bundle.labels.sum(),
            "classes": bundle.classes.model_dump(),
        },
        "model": run and run.model.model_dump(mode="json"),
        "settings": {name: _settings(name, each) for name, each in estimators.items()},
        "thresholds": {"alpha": three_way.alpha_, "beta": three_way.beta_},
        "rounds": results.rounds,
        "converged": results.converged,
        "adjust": adjust,
        "prevalence": prevalence,
        "scanners": sorted(set(columns["scanner"])),
        "atlas_mapping": cohort.mapping and cohort.mapping.model_dump(mode="json"),
        "subjects": len(cohort),
        "regions": cohort.atlas.size,
        "agreement": agreement(columns),
        "evaluation": labels and score_columns(columns, list(estimators), labels),
        "exclusions": [asdict(each) for each in cohort.exclusions],
        "warnings": [
            *cohort.warnings,
            *results.warnings,
            *_warnings(columns, bundle.classes, codings),
        ],
        "notes": [
            *results.notes,
            *[_HALF_ARE_PATIENTS] * (not stated),
        ],
    }
    summary = json_ready(summary)
    with files.new_folder(out) as draft:
        write_predictions(draft, columns)
        files.write_json(draft / SUMMARY, summary)
        truth = labels.by_subject if labels else {}
        write_report(draft / REPORT, summary, columns, truth)
    return summary


def open_bundle(home: SiteHome, path: Path) -> tuple[Bundle, Peer]:
    """A bundle that a pinned peer signed and addressed to this site, and that peer."""
    content, sender = unseal(path, home.keys.require(), home.peers.all())
    return Bundle.from_parquet(content, str(path)), sender


def _estimators(options: CompareOptions, prevalence: object) -> dict[str, TransferClassifier]:
    settings = {**({"prevalence": prevalence} if prevalence else {}), **options.three_way}
    return {
        name: methods.make_estimator(name, settings if name == THREE_WAY else {}, options.seed)
        for name in (THREE_WAY, *options.methods)
    }


def _settings(name: str, estimator: TransferClassifier) -> dict[str, object]:
    settings = estimator.get_params() | {"features": methods.default_features(name)}
    return settings | ({"costs": asdict(settings["costs"])} if settings.get("costs") else {})


def _source_free_columns(run: Path, cohort: Cohort, prevalence: float) -> Columns:
    """A run with no probabilities gets them from `prevalence`, as the sharing methods do."""
    table = read_predictions(run)
    if table["probability"][0] is None:
        scores, card = np.array(table["score"]), read_summary(run).model.card
        separation = expected_separation(card.evidence, card.head_noise, EncoderSettings())
        calibration = Calibration.fit(scores, prevalence, separation)
        probability = calibration.probabilities(scores)
        table["probability"] = probability.tolist()
        if table["prediction"][0] is None:
            table["prediction"] = (probability >= calibration.threshold).astype(int).tolist()
    rows = {subject: row for row, subject in enumerate(table["subject"])}
    if rows.keys().isdisjoint(cohort.ids):
        raise FedboldError(f"{run} has none of these subjects. Give the run of the same scans.")
    return {
        column(SOURCE_FREE, part): [table[part][rows[s]] if s in rows else None for s in cohort.ids]
        for part in ("probability", "prediction", "decision")
    }


def _warnings(columns: Columns, sent: Classes, codings: Mapping[str, Classes | None]) -> list[str]:
    warnings = [
        f"The bundle has {sent.positive} as positive and {sent.negative} as negative, but {what} "
        f"has {used.positive} as positive. Unless diagnoses are coded differently there, the "
        "answers mean opposite things."
        for what, used in codings.items()
        if used and are_reversed(used, sent)
    ]
    answered = zip(
        columns["subject"], columns.get(column(SOURCE_FREE, "prediction"), ()), strict=False
    )
    if absent := [subject for subject, prediction in answered if prediction is None]:
        warnings.append(
            f"The source-free run lacks {counted(len(absent), 'subject')}, left out of agreement "
            f"and metrics: {some(absent)}."
        )
    return warnings
