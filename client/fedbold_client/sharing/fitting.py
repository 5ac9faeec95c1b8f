"""Run the sharing methods on a site's scans: each scanner apart, with its confounds removed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedbold_client.sharing.bundle import Bundle
from fedbold_client.sharing.scores import Columns, column
from fedbold_common.connectivity import unit
from fedbold_common.data.cohort import Cohort
from fedbold_common.learning.adaptation import SiteKnowledge, scanners, signatures
from fedbold_common.learning.adaptation.confounds import Confounds, motion_notes, regression_solver
from fedbold_common.learning.adaptation.motion import MotionReadings
from fedbold_common.progress import Progress, silent
from fedbold_common.sharing import methods
from fedbold_common.sharing.base import TransferClassifier
from fedbold_common.sharing.features import pearson_edges
from fedbold_common.sharing.jda import sharing_spans
from fedbold_common.sharing.methods import THREE_WAY

_DECISIONS = {"positive": "positive", "boundary": "defer", "negative": "negative"}


@dataclass(frozen=True)
class SiteResults:
    """`rounds` is the most that `jda-3wd` took at any scanner."""

    columns: Columns
    rounds: int
    converged: bool
    notes: Sequence[str]
    warnings: Sequence[str]


def fit_site(
    estimators: Mapping[str, TransferClassifier],
    bundle: Bundle,
    cohort: Cohort,
    adjust: Sequence[str],
    known: SiteKnowledge,
    progress: Progress = silent,
) -> SiteResults:
    rows = signatures.scan_signatures(cohort.subjects)
    difference = np.diff(
        [bundle.edges[bundle.labels == each].mean(axis=0) for each in (0, 1)], axis=0
    )
    source_scores = pearson_edges(cohort) @ difference[0]
    members = scanners.find_scanners(cohort, rows, source_scores, known.scanners)
    parts, fits, warnings, estimated = [], [], [], 0
    for name, places in members.items():
        own = cohort.take(places)
        motion = MotionReadings.of(own)
        confounds = Confounds.fit(own.ids, motion, adjust, known.covariates)
        design = confounds.design(own.ids, motion, known.covariates)
        part = _columns(fit_scanner(estimators, bundle, own, progress, design))
        parts.append(part | {"scanner": np.full(len(own), name, object)})
        fits.append((len(estimators[THREE_WAY].history_), estimators[THREE_WAY].converged_))
        estimated += confounds.estimated(motion)
        warnings += confounds.warnings(own.ids, known.covariates)
        if known.scanners is None:
            warnings += scanners.check_for_hidden_split(
                own, rows[places], part["probability"], source_scores[places]
            )
    joined = scanners.in_cohort_order(parts, list(members.values()))
    columns = {"subject": cohort.ids} | {name: each.tolist() for name, each in joined.items()}
    columns["mean_fd"] = [subject.mean_fd for subject in cohort.subjects]
    rounds, converged = zip(*fits, strict=True)
    notes = motion_notes(estimated, len(cohort))
    return SiteResults(columns, max(rounds), all(converged), notes, warnings)


def fit_scanner(
    estimators: Mapping[str, TransferClassifier],
    bundle: Bundle,
    cohort: Cohort,
    progress: Progress = silent,
    design: np.ndarray | None = None,
) -> dict[str, methods.MethodResult]:
    """Each method's answers for one scanner. `design` is regressed out of its features."""
    edges = pearson_edges(cohort)
    features = {}
    for kind in {methods.default_features(name) for name in estimators}:
        target = methods.site_features(edges, kind)
        if design is not None and design.size:
            slopes = regression_solver(design).astype(np.float32) @ target
            target = target - (design - design.mean(axis=0)).astype(np.float32) @ slopes
            target = unit(target) if kind == "tangent" else target
        features[kind] = methods.site_features(bundle.edges, kind), target

    answers: dict[str, methods.MethodResult] = {}
    with sharing_spans():
        for name, estimator in estimators.items():
            progress("Methods", len(answers), len(estimators))
            source, target = features[methods.default_features(name)]
            answers[name] = methods.fit_predict(estimator, source, bundle.labels, target)
    progress("Methods", len(answers), len(estimators))
    return answers


def _columns(answers: Mapping[str, methods.MethodResult]) -> dict[str, np.ndarray]:
    main = answers[THREE_WAY]
    assert main.regions is not None
    columns = {
        "probability": main.probabilities,
        "prediction": main.predictions,
        "region": main.regions,
        "decision": np.array([_DECISIONS[region] for region in main.regions]),
    }
    for name, answer in answers.items():
        columns[column(name, "probability")] = answer.probabilities
        columns[column(name, "prediction")] = answer.predictions
    return columns
