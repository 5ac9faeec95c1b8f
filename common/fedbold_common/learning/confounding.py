"""Keep a source model from learning the scanner in place of the diagnosis."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fedbold_common.data.cohort import Cohort, LabelledCohort
from fedbold_common.data.messages import some
from fedbold_common.data.quality.plausibility import MIN_TO_JUDGE
from fedbold_common.encoders.memo import kept_together
from fedbold_common.errors import FedboldError
from fedbold_common.learning.adaptation.contrast import BEYOND_PEOPLE, Contrast
from fedbold_common.learning.adaptation.scanners import SOLE, as_stated, by_folder, hidden_split
from fedbold_common.learning.adaptation.signatures import scan_signatures
from fedbold_common.learning.guards import MIN_TO_ADAPT

# Shares of the labels' variance that the scanner explains. Two scanners of one size explain 0.04
# with 60% and 40% of patients, 0.16 with 70% and 30%, and 0.36 with 80% and 20%.
_MATTERS, _DRIVES, _LEAVES_NOTHING = 0.08, 0.2, 0.85
_DRIVES_A_FEDERATION = 0.3
"""Higher, so that a site of controls can join sites that have both classes."""

_MIN_HIDDEN_GROUP = 20

_ONE_SCANNER = "If there is one scanner and one pipeline, say so with `one_scanner` or `scanners`."


def with_scanners(
    labelled: LabelledCohort, stated: Mapping[str, str] | None = None
) -> LabelledCohort:
    """Name each subject's scanner, unless that is done: as `stated`, or by folders and data.

    What is found, and what is in doubt, is added to the cohort's warnings.
    """
    if labelled.scanners is not None:
        return labelled
    cohort, labels = labelled.cohort, labelled.labels
    names, warnings = np.full(len(cohort), SOLE, object), []
    if stated is not None:
        for name, members in as_stated(cohort, stated).items():
            names[members] = name
    elif len(cohort) >= MIN_TO_JUDGE:
        key = "scanners", cohort.atlas, tuple(labels.tolist())
        names, doubts = kept_together(key, cohort.subjects, lambda: _found(cohort, labels))
        warnings += doubts
    if explained_share(labels, names) > _MATTERS:
        warnings.append(
            f"The scanners differ in their shares of patients: {_shares(labels, names)}. With no "
            "privacy, classes are compared within each scanner. A private model cannot do that, "
            "and learns some of the scanners' differences."
        )
    cohort = replace(cohort, warnings=(*cohort.warnings, *dict.fromkeys(warnings)))
    return replace(labelled, cohort=cohort, scanners=names)


def scanners_of(labelled: LabelledCohort) -> np.ndarray:
    return np.asarray(with_scanners(labelled).scanners)


def at_their_sites(cohorts: Sequence[LabelledCohort], sites: Sequence[str]) -> list[LabelledCohort]:
    """Name the scanners of several sites, so that no two sites share one."""
    if len(cohorts) == 1:
        return [with_scanners(cohorts[0])]
    return [
        replace(each, scanners=np.array([f"{site} {name}".strip() for name in scanners_of(each)]))
        for site, each in zip(sites, cohorts, strict=True)
    ]


def require_unconfounded(*sites: LabelledCohort, centred: bool = False) -> None:
    """Refuse labels that the scanner gives away. `centred` training compares within scanners."""
    labels = np.concatenate([each.labels for each in sites])
    scanners = np.concatenate([*map(scanners_of, sites)])
    share = explained_share(labels, scanners)
    advice = "" if len(sites) > 1 else f" {_ONE_SCANNER}"
    if share > _LEAVES_NOTHING:
        raise FedboldError(
            f"The patients and the controls come from different scanners: "
            f"{_shares(labels, scanners)}. A model would learn the scanner and not the diagnosis. "
            f"Add subjects of both classes from one scanner.{advice}"
        )
    if not centred and share > (_DRIVES_A_FEDERATION if len(sites) > 1 else _DRIVES):
        raise FedboldError(
            f"The scanners' shares of patients differ so much that the model would learn the "
            f"scanner: {_shares(labels, scanners)}. Only the connectome encoder with no privacy "
            "can compare within scanners. Leave subjects out until the shares are alike, or train "
            f"on one scanner.{advice}"
        )


def explained_share(labels: np.ndarray, groups: np.ndarray) -> float:
    """The share of the labels' variance that lies between groups, beyond what chance puts there."""
    names, group = np.unique(groups, return_inverse=True)
    if len(names) < 2 or len(labels) <= len(names) or not labels.var():
        return 0.0
    within = labels - (np.bincount(group, labels) / np.bincount(group))[group]
    return float(1 - within @ within / (len(labels) - len(names)) / labels.var(ddof=1))


def _found(cohort: Cohort, labels: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Each subject's scanner, by folder and then by the data, and warnings."""

    def are_classes(found: Contrast, both: np.ndarray, inside: np.ndarray) -> bool:
        return found.margin < BEYOND_PEOPLE and explained_share(labels[both], inside) > 0.5

    rows, names, warnings = scan_signatures(cohort.subjects), np.empty(len(cohort), object), []
    for name, members in by_folder(cohort, rows, are_classes).items():
        places = np.array(members)
        names[places] = name
        groups, doubts = _within(cohort.take(places), rows[places], labels[places])
        warnings += doubts
        for group in groups:
            names[places[group]] = f"the scans like {cohort.subjects[places[group[0]]].id}"
    return names, warnings


def _within(
    cohort: Cohort, rows: np.ndarray, labels: np.ndarray
) -> tuple[list[np.ndarray], list[str]]:
    """The scanners that one folder hides, if they go with the labels, and warnings."""
    groups = _hidden_groups(cohort, rows)
    member = np.empty(len(cohort), int)
    for number, group in enumerate(groups):
        member[group] = number
    if explained_share(labels, member) > _MATTERS:
        return groups, []
    classes = [np.flatnonzero(labels == each) for each in (1, 0)]
    if min(map(len, classes)) < MIN_TO_ADAPT:
        return [], []
    found = Contrast.of(cohort, rows, *classes)
    if found.are_scanners:
        return classes, []
    doubt = (
        "The patients and the controls differ as plainly as two scanners do. Check that they "
        "were scanned and preprocessed alike."
    )
    return [], [doubt] * (found.margin > BEYOND_PEOPLE)


def _hidden_groups(cohort: Cohort, rows: np.ndarray) -> list[np.ndarray]:
    split = hidden_split(cohort, rows) if len(cohort) >= MIN_TO_JUDGE else None
    if split is None:
        return [np.arange(len(cohort))]
    found, halves = split[0], (np.flatnonzero(split[1]), np.flatnonzero(~split[1]))
    # Among few subjects, a search finds a clear split in a strong disorder too.
    are_many = min(map(len, halves)) >= _MIN_HIDDEN_GROUP
    if not (found.other_acquisition or (found.are_scanners and are_many)):
        return [np.arange(len(cohort))]
    return [half[each] for half in halves for each in _hidden_groups(cohort.take(half), rows[half])]


def _shares(labels: np.ndarray, scanners: np.ndarray) -> str:
    return some(
        f"{labels[scanners == name].sum()} patients of {(scanners == name).sum()} in {name}"
        for name in np.unique(scanners)
    )
