"""The check that the guards pass sound sites, and catch the faults that are planted in them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, permutations

import numpy as np

from fedbold_common.data.cohort import Atlas, Cohort, LabelledCohort, standardise
from fedbold_common.data.quality.pairs import likely_pairs
from fedbold_common.errors import FedboldError
from fedbold_common.learning.adaptation import AdaptOptions, SiteKnowledge, adapt
from fedbold_common.learning.confounding import require_unconfounded, scanners_of, with_scanners
from fedbold_common.learning.guards import require_different_people
from fedbold_common.learning.prediction import predict
from fedbold_common.models.model_file import Model
from fedbold_scenarios.studies.checks import CheckInput, Table

_FEW = 10
_QUICK = AdaptOptions(epochs=0)

Verdicts = Iterator[tuple[str, bool]]


def guards(given: CheckInput) -> Table:
    """Try every task's target as it is and spoilt, alone and mixed with the next target."""
    sites = [site for _, site in given.trials]
    found = defaultdict(list)
    for (trial, site), other in zip(given.trials, [*sites[1:], sites[0]], strict=True):
        for case, is_right in chain(
            _sound(trial.model, site, given.random),
            _spoilt(site, given.random),
            _units(trial.model, site, given.random),
            _borrowed_controls(trial.model, site, other) if other is not site else (),
        ):
            found[case].append(is_right)
    for pair in permutations(sites, 2):
        for case, is_right in _confounded(*pair):
            found[case].append(is_right)
    return {case: {"right": sum(each), "of": len(each)} for case, each in found.items()}


def _sound(model: Model, site: LabelledCohort, random: np.random.Generator) -> Verdicts:
    ids = np.array(site.cohort.ids)
    folders = _changed(site, lambda run, label: run, filed=True)
    uneven = _changed(site, lambda run, label: run[: len(run) // (1 + label)], filed=True)
    layouts = {"one folder": site, "a folder a class": folders, "patients' scans halved": uneven}
    for layout, each in layouts.items():
        named = with_scanners(each)
        is_refused = _refused(require_different_people, {"": each.cohort})
        yield f"Sound, {layout}: trains", not (is_refused or _refused(require_unconfounded, named))
        yield f"Sound, {layout}: trains as one scanner", len(set(scanners_of(named))) == 1
        yield f"Sound, {layout}: adapts as one scanner", _adapts(model, each.cohort)
    for _ in range(5):
        few = site.cohort.take(random.permutation(len(ids))[:_FEW])
        yield "Sound, ten subjects: accepted", not _refused(require_different_people, {"": few})
    if (site.labels == 0).sum() >= _FEW:
        known = SiteKnowledge(controls=ids[site.labels == 0].tolist())
        yield "Sound, with its own controls: adapts", _adapts(model, site.cohort, known)


def _spoilt(site: LabelledCohort, random: np.random.Generator) -> Verdicts:
    size, length = site.cohort.atlas.size, min(each.time_points for each in site.cohort.subjects)
    as_text, shuffled = np.argsort(np.arange(1, size + 1).astype(str)), random.permutation(size)
    faults: Mapping[str, Callable[[np.ndarray, int], np.ndarray]] = {
        "regions sorted as text": lambda run, _: run[:, as_text],
        "regions shuffled": lambda run, _: run[:, shuffled],
        "white noise": lambda run, _: random.normal(size=run.shape),
        "transposed": lambda run, _: run[: min(length, size - 3)].T,
    }
    few = site.take(random.permutation(len(site.labels))[:_FEW])
    for fault, spoil in faults.items():
        spoilt = {"": _changed(few, spoil).cohort}
        yield f"Ten subjects, {fault}: refused", _refused(require_different_people, spoilt)
    first = _changed(site, lambda run, _: run[: len(run) // 2]).cohort.subjects
    second = _changed(site, lambda run, _: run[len(run) // 2 :]).cohort.subjects
    pairs = set(likely_pairs(first + second))
    for place in range(len(first)):
        yield "A scan's halves under two ids: named", (place, place + len(first)) in pairs


def _units(model: Model, site: LabelledCohort, random: np.random.Generator) -> Verdicts:
    if len(site.labels) < 6 * _FEW:
        return
    first, later = map(site.take, np.array_split(random.permutation(len(site.labels)), 2))
    one = SiteKnowledge(scanners=dict.fromkeys(first.cohort.ids, ""))
    adapted = adapt(model, first.cohort, _QUICK, known=one).model
    patients = later.cohort.take(np.flatnonzero(later.labels))
    if len(patients):
        is_quiet = not (_refused(predict, adapted, patients) or predict(adapted, patients).warnings)
        yield "`predict`, patients alone: accepted with no warning", is_quiet
    for field in ("amplitude", "mean_fd"):
        values = [getattr(each, field) for each in later.cohort.subjects]
        if None not in values and np.std(values) > 0.01:
            pairs = zip(later.cohort.subjects, values, strict=True)
            subjects = tuple(replace(each, **{field: 10 * value}) for each, value in pairs)
            scaled = replace(later.cohort, subjects=subjects)
            yield "`predict`, units ten times as large: refused", _refused(predict, adapted, scaled)


def _borrowed_controls(model: Model, site: LabelledCohort, other: LabelledCohort) -> Verdicts:
    controls = other.take(np.flatnonzero(other.labels == 0)[: 2 * _FEW])
    if len(controls.labels) >= _FEW:
        cohort, known = _joined(site, controls).cohort, SiteKnowledge(controls=controls.cohort.ids)
        try:
            warnings = adapt(model, cohort, _QUICK, known=known).predictions.warnings
            is_noticed = any("known controls differ" in each for each in warnings)
        except FedboldError:
            is_noticed = True
        yield "Controls from another site: refused or warned of", is_noticed


def _confounded(first: LabelledCohort, second: LabelledCohort) -> Verdicts:
    patients = first.take(np.flatnonzero(first.labels))
    controls = second.take(np.flatnonzero(second.labels == 0))
    if min(len(patients.labels), len(controls.labels)) >= _FEW:
        is_refused = _refused(require_unconfounded, _joined(patients, controls))
        yield "One site's patients and another's controls in one folder: refused", is_refused


def _adapts(model: Model, cohort: Cohort, known: SiteKnowledge | None = None) -> bool:
    try:
        return len(set(adapt(model, cohort, _QUICK, known=known).predictions.scanner)) == 1
    except FedboldError:
        return False


def _refused(call: Callable[..., object], *given: object, **more: object) -> bool:
    try:
        call(*given, **more)
    except FedboldError:
        return True
    return False


def _changed(
    site: LabelledCohort, change: Callable[[np.ndarray, int], np.ndarray], filed: bool = False
) -> LabelledCohort:
    """A site with each subject's series changed and, if `filed`, with a folder for each class."""
    subjects = tuple(
        replace(
            each,
            runs=(standardise(change(np.concatenate(each.runs), label)),),
            folder=(f"arm{label}",) if filed else each.folder,
        )
        for each, label in zip(site.cohort.subjects, site.labels, strict=True)
    )
    atlas, size = site.cohort.atlas, subjects[0].runs[0].shape[1]
    return replace(site, cohort=Cohort(subjects, atlas if size == atlas.size else Atlas(size=size)))


def _joined(first: LabelledCohort, second: LabelledCohort) -> LabelledCohort:
    cohort = Cohort(first.cohort.subjects + second.cohort.subjects, first.cohort.atlas)
    return LabelledCohort(cohort, np.r_[first.labels, second.labels], first.classes)
