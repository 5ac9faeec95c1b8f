"""Adapt a model at a site, and apply a finished run to new scans."""

import hashlib
import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from fedbold_client.evaluation import with_evaluation
from fedbold_client.home import SiteHome
from fedbold_client.model_source import find_model
from fedbold_client.origin import Origin
from fedbold_client.predictions import (
    PAIR_SEPARATOR,
    REMAINDER,
    SubjectTable,
    list_stable,
    read_predictions,
)
from fedbold_client.report import write_report
from fedbold_client.run_folder import (
    ADAPTED_MODEL,
    Details,
    Run,
    ScannerSummary,
    Summary,
    Thresholds,
    read_summary,
    versions,
)
from fedbold_client.site_files import SiteFiles
from fedbold_client.trust import TrustedRegistry
from fedbold_client.visits import (
    describe_changes,
    join_visits,
    known_of_later,
    predict_visits,
    visit_columns,
    with_later_visits,
)
from fedbold_common import files
from fedbold_common.arrays import Checkpoint
from fedbold_common.data.cohort import Cohort
from fedbold_common.data.labels import read_labels
from fedbold_common.data.options import ScanOptions
from fedbold_common.data.quality.findings import fit_warnings
from fedbold_common.data.visits import EACH, read_visits
from fedbold_common.encoders.lookup import encoder_of
from fedbold_common.errors import FedboldError
from fedbold_common.learning.adaptation import (
    AdaptationResult,
    AdaptOptions,
    SiteKnowledge,
    adapt,
)
from fedbold_common.learning.adaptation.frozen import FrozenSite, Scanner
from fedbold_common.learning.adaptation.motion import percentiles
from fedbold_common.learning.adaptation.pipeline import require_kind
from fedbold_common.learning.prediction import Predictions
from fedbold_common.models.card import Card
from fedbold_common.models.model_file import Model
from fedbold_common.progress import Progress, silent

_OF_THE_ADAPTATION = ("adapted_sha256", "home", "settings", "steps", "scanners", "thresholds")


def adapt_site(
    home: Path | str,
    data: Path | str,
    model_name: Path | str,
    out: Path | str,
    options: AdaptOptions | None = None,
    scans: ScanOptions | None = None,
    progress: Progress = silent,
    *,
    site_files: SiteFiles | None = None,
) -> Run:
    """Adapt a model to the scans in `data`, and write the run to `out`.

    `model_name` is a name in the trusted registry, or an unsigned file, which needs no home.
    Called again after an interruption, it carries on.
    """
    site, data, out = SiteHome(Path(home)), Path(data), Path(out)
    options, scans = options or AdaptOptions(), scans or ScanOptions()
    site_files = site_files or SiteFiles()
    files.require_new(out)
    model, origin = find_model(model_name, site)
    card = model.card
    require_kind(card, "source")
    unfinished = out.resolve().with_name(f".{out.resolve().name}.unfinished")
    with site.plugins():
        encoder = encoder_of(card, options.device)
        options = replace(options, device=encoder.device)
        # MFE's three branches, and their mean.
        edge_copies = 4 if encoder.features_are_edges else 0
        # One person is one subject, so only first visits are adapted on.
        cohort, *later = read_visits(data, scans, card.atlas, progress, edge_copies)
        known, warnings = site_files.read(data, scans, cohort, options.adjust)
        checkpoint = Checkpoint(unfinished / _job_digest(origin.sha256, options, cohort, known))
        result = adapt(model, cohort, options, progress, checkpoint, known=known)
        cohort = rows = replace(cohort, warnings=(*cohort.warnings, *warnings))
        if later:
            told = [known_of_later(site_files, data, scans, each, options.adjust) for each in later]
            rows, result = with_later_visits(model, result, [cohort, *later], told, options.device)
    run = adaptation_run(origin, rows, result, options, known, home=Path(home), scans=scans)
    if table := site_files.labels:
        run = with_evaluation(run, read_labels(table, cohort.ids, cohort.sessions), table.column)
    write_run(out, run, result.model)
    shutil.rmtree(unfinished, ignore_errors=True)
    return run


def predict_site(
    home: Path | str,
    data: Path | str,
    run: Path | str,
    out: Path | str,
    device: str = "auto",
    scans: ScanOptions | None = None,
    progress: Progress = silent,
    *,
    site_files: SiteFiles | None = None,
) -> Run:
    """Score new scans with a run's frozen model, unless its source is known to be withdrawn."""
    home, data, run, out = Path(home), Path(data), Path(run), Path(out)
    scans = scans or ScanOptions()
    files.require_new(out)
    earlier = read_summary(run)
    if earlier.kind != "adapt":
        raise FedboldError(f"{run} holds predictions only. Give the folder that `adapt` wrote.")
    # Not `Model.load`: with several scanners and a large atlas, it can pass a shared model's limit.
    path = run / ADAPTED_MODEL
    model = Model.from_bytes(path.read_bytes(), str(path))
    if model.sha256 != earlier.adapted_sha256:
        raise FedboldError(f"{path} has changed since the run. Adapt again.")
    origin = earlier.model.model_copy(update={"notice": _check_withdrawal(earlier, model, home)})

    visits = read_visits(data, scans, model.card.atlas, progress)
    visits = [_within_own_folder(each, data) for each in visits]
    confounds = FrozenSite.load(model.weights).about.scanners[0].confounds
    if confounds and confounds.motion.displacements:
        _require_same_motion(earlier, scans, visits[0])
    adjust = [column.name for column in confounds.columns] if confounds else []
    told = [(site_files or SiteFiles()).read(data, scans, each, adjust)[0] for each in visits]
    with SiteHome(home).plugins():
        cohort, answers = join_visits(visits, predict_visits(model, visits, told, device))
    if answers.percentile is None:
        # A model of format 1 does not hold its subjects' scores, but its run folder does.
        among = np.array(read_predictions(run)["probability"])
        answers = replace(answers, percentile=percentiles(np.asarray(answers.probability), among))
    summary = Summary(
        kind="predict",
        model=origin,
        **{name: getattr(earlier, name) for name in _OF_THE_ADAPTATION},
        **_about_scans(cohort, scans, model.card, answers),
    )
    predicted = _run(summary, Details(), model, cohort, answers)
    write_run(out, predicted)
    return predicted


def adaptation_run(
    origin: Origin,
    cohort: Cohort,
    result: AdaptationResult,
    options: AdaptOptions,
    known: SiteKnowledge,
    *,
    home: Path | None = None,
    scans: ScanOptions | None = None,
) -> Run:
    """Describe a finished adaptation as a run, in memory."""
    answers = result.predictions
    scanners = tuple(map(_scanner, FrozenSite.load(result.model.weights).about.scanners))
    summary = Summary(
        kind="adapt",
        model=origin,
        adapted_sha256=result.model.sha256,
        home=home and home.resolve(),
        settings=_as_json(options) | {"recipe": result.model.card.recipe},
        steps=result.steps,
        scanners=scanners,
        thresholds=scanners[0].thresholds if len(scanners) == 1 else None,
        **_about_scans(cohort, scans, origin.card, answers),
    )
    details = Details(
        curves=result.curves,
        region_importance=result.region_importance.tolist(),
        embedding=_embedding(answers.features),
    )
    given = dict.fromkeys(known.labels, "label") | dict.fromkeys(known.controls, "control")
    further = {
        "source_probability": result.source_probability,
        "known": [given.get(each, "") for each in cohort.ids],
    }
    return _run(summary, details, result.model, cohort, answers, **further)


def write_run(out: Path, run: Run, adapted: Model | None = None) -> None:
    """Write a new run folder with its report, whole or not at all."""
    with files.new_folder(out) as draft:
        if adapted:
            adapted.save(draft / ADAPTED_MODEL)
        run.save(draft)
        write_report(draft, run)


def _run(
    summary: Summary,
    details: Details,
    adapted: Model,
    cohort: Cohort,
    answers: Predictions,
    **further_columns: object,
) -> Run:
    columns: dict[str, Any] = vars(answers) | further_columns
    columns |= {"subject": cohort.ids, "runs": [len(each.runs) for each in cohort.subjects]}
    for name in ("time_points", "censored_points", "lost_regions", "mean_fd"):
        columns[name] = [getattr(each, name) for each in cohort.subjects]
    if summary.scan_options.get("session") == EACH:
        columns |= visit_columns(cohort, answers, adapted, columns.get("known", ()))
        notes = (*summary.notes, describe_changes(columns["beyond_repeat"]))
        summary = summary.model_copy(update={"notes": notes})
    contributions = {}
    if answers.contributions is not None:
        names = [*map(PAIR_SEPARATOR.join, answers.network_pairs), REMAINDER]
        contributions = dict(zip(names, answers.contributions.T.astype(float), strict=True))
        if answers.stable is not None:
            columns["stable_connections"] = list_stable(
                names, answers.contributions, answers.stable
            )
    exact = answers.exact_contributions
    details = details.model_copy(
        update={"networks": answers.networks, "exact_contributions": exact}
    )
    return Run(summary, details, SubjectTable.from_columns(columns), contributions)


def _scanner(scanner: Scanner) -> ScannerSummary:
    rule, thresholds = scanner.rule, None
    if calibration := rule.calibration:
        threshold, alpha, beta = calibration.threshold, rule.alpha, rule.beta
        if rule.controls:
            threshold = calibration.probabilities(np.array(rule.controls_cut())).item()
            alpha, beta = threshold, min(rule.beta, threshold)
        thresholds = Thresholds(prediction=threshold, alpha=alpha, beta=beta)
    return ScannerSummary(
        name=scanner.name,
        subjects=len(rule.logits),
        controls=len(rule.controls),
        labels=scanner.labels,
        prevalence=scanner.prevalence,
        cut=rule.cut(),
        thresholds=thresholds,
    )


def _as_json(options: AdaptOptions | ScanOptions) -> dict[str, Any]:
    return dict(json.loads(json.dumps(asdict(options), default=str)))


def _require_same_motion(earlier: Summary, scans: ScanOptions, cohort: Cohort) -> None:
    """Power's displacement is about twice Jenkinson's, so one cannot be ranked among the other."""
    before = earlier.scan_options.get("motion_column", scans.motion_column)
    is_measured = any(subject.mean_fd is not None for subject in cohort.subjects)
    if is_measured and str(before).casefold() != str(scans.motion_column).casefold():
        source = f"the column {before}" if before else "sidecars, with no `motion_table`"
        raise FedboldError(
            f"The run took head motion from {source}, and measures of it differ up to twofold. "
            "Give these scans' motion in the same way, or adapt again."
        )


def _about_scans(
    cohort: Cohort, scans: ScanOptions | None, card: Card, answers: Predictions
) -> dict[str, Any]:
    return {
        "scan_options": _as_json(scans) if scans else {},
        "subjects": len({*cohort.ids}),
        "regions": cohort.atlas.size,
        "exclusions": cohort.exclusions,
        "warnings": (*cohort.warnings, *fit_warnings(cohort, card), *answers.warnings),
        "notes": answers.notes,
        "atlas_mapping": cohort.mapping,
    }


def _embedding(features: np.ndarray) -> list[tuple[float, float]]:
    """The first two principal components, by subspace iteration."""
    # For a picture, a large atlas's edges can be thinned.
    features = features[:, :: max(features.shape[1] // 20_000, 1)]
    centred = features - features.mean(axis=0)
    basis = np.random.default_rng(0).standard_normal((len(centred), 5), np.float32)
    for _ in range(8):
        basis = np.linalg.qr(centred @ (centred.T @ basis))[0]
    left, lengths, _ = np.linalg.svd(basis.T @ centred, full_matrices=False)
    return [(first, second) for first, second, *_ in (basis @ (left * lengths)).tolist()]


def _check_withdrawal(run: Summary, model: Model, home: Path) -> str | None:
    """Ask the home that adapted the model as well, so that leaving out --home hides nothing."""
    homes = dict.fromkeys([run.home or home.resolve(), home.resolve()])
    registries = [TrustedRegistry(each) for each in homes]
    pinned = [registry for registry in registries if registry.is_pinned]
    if not pinned and not run.model.verified_at:
        return None
    lineage = run.model.card.lineage
    notices = [each.require_not_withdrawn(model, *lineage) for each in pinned or registries[-1:]]
    return notices[0]


def _within_own_folder(cohort: Cohort, data: Path) -> Cohort:
    """The folder that was given may itself be named after a scanner."""
    name = (data if data.is_dir() else data.parent).resolve().name
    subjects = (replace(each, folder=(name, *each.folder)) for each in cohort.subjects)
    return replace(cohort, subjects=tuple(subjects))


def _job_digest(
    model_sha256: str, options: AdaptOptions, cohort: Cohort, known: SiteKnowledge
) -> str:
    """Names a checkpoint, so that only the same work resumes from it."""
    subjects = [(each.id, each.mean_fd, each.amplitude, each.folder) for each in cohort.subjects]
    inputs = (
        model_sha256,
        asdict(options),
        cohort.sha256,
        subjects,
        known.covariates,
        known.scanners,
    )
    return hashlib.sha256(json.dumps([inputs, versions()]).encode()).hexdigest()
