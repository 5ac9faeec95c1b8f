"""Tell a cohort's scanners apart, and notice scans that belong to none of them."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from fedbold_common.data.cohort import Cohort, Subject
from fedbold_common.data.messages import counted, some
from fedbold_common.data.quality.outliers import OutlierRule
from fedbold_common.data.quality.pairs import first_visits
from fedbold_common.encoders.memo import remember_features
from fedbold_common.errors import FedboldError
from fedbold_common.evaluation.covariates import cell_key
from fedbold_common.learning.adaptation import signatures as compare
from fedbold_common.learning.adaptation.contrast import Contrast, common_length, signatures_at
from fedbold_common.learning.adaptation.step import Batch, Step, Target
from fedbold_common.learning.guards import MIN_TO_ADAPT

SOLE = ""
"""The name of the only scanner."""

# Thresholds of `signatures.separation`.
_FOLDERS_DIFFER = 2.8
_DRIFTED = 3.1
_HIDDEN_SPLIT = 5.0
"""Higher than the others, because a split that is searched for looks clearer than it is."""

_DRIVES_SCORES = 0.3
"""In Cohen's d of the scores: an AUC of 0.58."""
_MIN_GROUP_TO_REFUSE = 20
_MAX_UNUSUAL_SHARE = 0.3

_DIAGNOSIS = re.compile(
    "(?:asd|autism|autistic|adhd|mdd|depress(?:ion|ed)|scz|sz|schizophrenia|mci|patients?|cases?|"
    "controls?|ctrl|healthy|hcs?|td|tdc|positives?|negatives?|"
    "young(?:er)?|old(?:er)?|elderly|children|adults?|(?:fe)?males?|(?:wo)?men)+(?:group)?",
    re.IGNORECASE,
)
_NO_SCANNER = re.compile(
    r"group|func|(?:dx|diagnosis|sub-|ses-).*|(?:session|visit|run)[\W_]*\d+|", re.IGNORECASE
)
_NAMES_A_SCANNER = re.compile(r"(?:site|scanner)(?!s$).+", re.IGNORECASE)

Place = tuple[str, ...]
AreClasses = Callable[[Contrast, np.ndarray, np.ndarray], bool]
"""Whether two groups are the classes, from their contrast, their places and the first's mask."""


def find_scanners(
    cohort: Cohort, rows: np.ndarray, source_scores: np.ndarray, stated: Mapping[str, str] | None
) -> dict[str, np.ndarray]:
    """Each scanner's name, and the places of its subjects.

    `rows` are their signatures, and `source_scores` an unadapted classifier's scores.
    """

    def are_classes(found: Contrast, both: np.ndarray, inside: np.ndarray) -> bool:
        return found.is_explained_by(source_scores[both], inside)

    found = by_folder(cohort, rows, are_classes) if stated is None else as_stated(cohort, stated)
    for name, members in found.items():
        if len(members) < MIN_TO_ADAPT and len(found) > 1:
            raise FedboldError(
                f"Each scanner is adapted on its own and needs {MIN_TO_ADAPT} subjects, but "
                f"{name} has only {some(cohort.take(members).ids)}. Add scans, or leave these out "
                "with `exclude`."
            )
    return {name: np.sort(found[name]) for name in sorted(found)}


def as_stated(cohort: Cohort, stated: Mapping[str, str]) -> dict[str, list[int]]:
    """The places of each scanner's subjects, however its name is spelt."""
    if unknown := [each for each in cohort.ids if each not in stated]:
        raise FedboldError(
            f"No scanner is given for {some(unknown)}. Fill it in, or leave them out with "
            "`exclude`."
        )
    spellings: dict[str, str] = {}
    members = defaultdict(list)
    for index, each in enumerate(cohort.ids):
        name = str(stated[each]).strip()
        members[spellings.setdefault(cell_key(name), name)].append(index)
    return members


# Each folder is compared with every scanner, and its scans are measured once for each length.
@remember_features()
def by_folder(cohort: Cohort, rows: np.ndarray, are_classes: AreClasses) -> dict[str, list[int]]:
    """Largest first, a folder joins the scanner that it cannot be told from, or starts its own."""
    places = _places(cohort.subjects)
    folders = defaultdict(list)
    for index, place in enumerate(places):
        folders[place].append(index)
    scanners: list[list[int]] = []
    for place, members in sorted(folders.items(), key=lambda item: (-len(item[1]), item[0])):
        alike = [each for each in scanners if _stated_site(places[each[0]]) == _stated_site(place)]
        margins = [_margin(cohort, rows, are_classes, each, members) for each in alike]
        if margins and (min(margins) < 0 or len(members) < 3):
            alike[int(np.argmin(margins))].extend(members)
        else:
            scanners.append(members)
    if len(scanners) == 1:
        return {SOLE: scanners[0]}
    return {_name(places, members): members for members in scanners}


def _places(subjects: Sequence[Subject]) -> list[Place]:
    """Each subject's deepest folder that holds enough subjects to be a scanner."""
    names = ([*map(_without_diagnosis, each.folder)] for each in subjects)
    paths = [tuple(name for name in each if not _NO_SCANNER.fullmatch(name)) for each in names]
    sizes = Counter(path[:depth] for path in paths for depth in range(len(path) + 1))

    def counts(folder: Place) -> bool:
        return not folder or sizes[folder] >= (2 if _stated_site(folder[-1:]) else MIN_TO_ADAPT)

    return [max(filter(counts, (p[:n] for n in range(len(p) + 1))), key=len) for p in paths]


def _without_diagnosis(folder: str) -> str:
    words = re.split(r"[\W_]+", folder)
    kept = [word for word in words if not _DIAGNOSIS.fullmatch(word)]
    return folder if kept == words else "_".join(kept)


def _stated_site(place: Place) -> Place:
    return tuple(filter(_NAMES_A_SCANNER.fullmatch, place))


def _margin(
    cohort: Cohort, rows: np.ndarray, are_classes: AreClasses, first: list[int], second: list[int]
) -> float:
    """Above 0 where two groups come from different scanners."""
    found = Contrast.of(cohort, rows, np.array(first), np.array(second))
    if found.other_acquisition:
        return found.margin
    both = np.array(first + second)
    if found.margin > _FOLDERS_DIFFER and are_classes(found, both, np.isin(both, first)):
        return -1e-9
    return found.margin - _FOLDERS_DIFFER


def _name(places: Sequence[Place], members: Sequence[int]) -> str:
    """The folder that holds these subjects and no others, or else all of their folders."""
    own = sorted({places[index] for index in members})
    others = {part for place in {*places} - {*own} for part in place}
    shared = [part for part in own[0] if part not in others and all(part in each for each in own)]
    return shared[0] if shared else " + ".join("/".join(place) or "." for place in own)


def hidden_split(cohort: Cohort, rows: np.ndarray) -> tuple[Contrast, np.ndarray] | None:
    """Two groups that differ as scanners do, and not in length alone: how, and one of them."""
    if (inside := _clear_split(rows)) is None:
        return None
    # Second visits, and scans of another length, would each make a split of their own.
    firsts = first_visits(cohort.subjects)
    length = common_length(
        *(cohort.take(np.flatnonzero(each)).subjects for each in (inside, ~inside))
    )
    if length or len(firsts) < len(cohort):
        alike = signatures_at(length, cohort.subjects, rows)
        if (inside := _clear_split(alike[firsts])) is None:
            return None
        inside = compare.nearest_group(alike, [alike[firsts[~inside]], alike[firsts[inside]]]) == 1
    return Contrast.of(cohort, rows, np.flatnonzero(inside), np.flatnonzero(~inside)), inside


def _clear_split(rows: np.ndarray) -> np.ndarray | None:
    separation, inside = compare.clearest_split(rows, MIN_TO_ADAPT)
    groups = np.flatnonzero(inside), np.flatnonzero(~inside)
    is_clear = separation and separation > _HIDDEN_SPLIT + compare.chance_allowance(*groups)
    return inside if is_clear else None


def check_for_hidden_split(
    cohort: Cohort, rows: np.ndarray, scores: np.ndarray, source_scores: np.ndarray
) -> list[str]:
    """Refuse scans that fall into two groups which the scores follow. Returns lesser findings."""
    if (split := hidden_split(cohort, rows)) is None:
        return []
    (found, inside), ids = split, np.array(cohort.ids)
    if not found.other_acquisition and found.is_explained_by(source_scores, inside):
        return []
    groups = " and ".join(
        f"{counted(len(each), 'subject')} ({some(each, 3)})" for each in (ids[inside], ids[~inside])
    )
    finding = f"The scans fall into two groups that differ as two scanners do: {groups}."
    drives = abs(compare.cohens_d(scores, inside)) > _DRIVES_SCORES
    if drives and min(inside.sum(), (~inside).sum()) >= _MIN_GROUP_TO_REFUSE:
        raise FedboldError(
            f"{finding} The scores would follow that split. Give each scanner its own folder, or "
            "name a table's column with `scanner_column`. If there is one scanner and one "
            "protocol, add `one_scanner`."
        )
    effect = "The scores differ between them" if drives else "The scores hardly follow it"
    return [f"{finding} {effect}. If they are two scanners, say so with --scanner-column."]


def check_known_subjects(target: Target, source_scores: np.ndarray) -> list[str]:
    """Refuse controls or labels that come from another scanner than the scans that they judge.

    An operator who has named the scanners is only warned.
    """
    labels = np.array([target.known.labels.get(each, -1) for each in target.cohort.ids])
    warnings = []
    for whom, others, first, second in (
        ("The known controls", "the other scans", target.is_control, ~target.is_control),
        ("The labelled subjects", "the other scans", labels >= 0, labels < 0),
        ("The labelled patients", "the labelled controls", labels == 1, labels == 0),
    ):
        if min(first.sum(), second.sum()) < MIN_TO_ADAPT:
            continue
        found = Contrast.of(target.cohort, target.signatures, *map(np.flatnonzero, (first, second)))
        finding = f"{whom} differ from {others} as another scanner's would"
        if found.are_scanners and target.known.scanners is None:
            raise FedboldError(
                f"{finding}, so the calls would be wrong. Use subjects who were scanned and "
                "preprocessed like the rest, or give `prevalence` alone. If they were, add "
                "`one_scanner`."
            )
        both = first | second
        is_doubtful = found.margin > _FOLDERS_DIFFER
        if found.are_scanners or (
            is_doubtful and not found.is_explained_by(source_scores[both], first[both])
        ):
            warnings.append(f"{finding}. If they are another scanner's, the calls are wrong.")
    return warnings


def assign_scanners(
    cohort: Cohort,
    rows: np.ndarray,
    references: Mapping[str, np.ndarray | None],
    stated: Mapping[str, str] | None,
) -> dict[str, np.ndarray]:
    """Give each later scan to an adapted scanner: as stated, by its folder, or else by its data."""
    names = list(references)
    keys = [cell_key(name) for name in names]
    chosen = compare.nearest_group(rows, [each for each in references.values() if each is not None])
    for index, subject in enumerate(cohort.subjects):
        given = str((stated or {}).get(subject.id, "")).strip()
        if given and names != [SOLE] and cell_key(given) not in keys:
            raise FedboldError(
                f"{subject.id} is from the scanner {given}, but the run has only {some(names)}. "
                "Adapt on that scanner's scans."
            )
        hints = (cell_key(each) for each in (given, *reversed(subject.folder)) if each)
        chosen[index] = next((keys.index(each) for each in hints if each in keys), chosen[index])
    return {names[place]: np.flatnonzero(chosen == place) for place in np.unique(chosen)}


def in_cohort_order(
    parts: Sequence[dict[str, np.ndarray]], members: Sequence[np.ndarray]
) -> dict[str, np.ndarray]:
    """Join the scanners' columns, given the places of each scanner's subjects in the cohort."""
    order = np.argsort(np.concatenate(members))
    if len(parts) == 1:
        return {name: column[order] for name, column in parts[0].items()}
    return {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}


class FlagUnusual(Step):
    """Flag each scan that is unlike its scanner's others, and refuse a batch that has drifted."""

    def fit(self, target: Target) -> None:
        rule, target.answers["unusual"] = OutlierRule.fit(target.cohort.subjects)
        self.arrays = vars(rule) | {"signatures": compare.sample(target.signatures)}

    def fit_transform(self, target: Target) -> None:
        """The scans that set the reference cannot have drifted from it."""
        self.fit(target)

    def transform(self, batch: Batch) -> None:
        rule = OutlierRule(*(self.arrays[name] for name in ("mean_edges", "medians", "spreads")))
        unusual = batch.answers["unusual"] = rule.unusual(batch.cohort.subjects)
        for part in _parts(batch.cohort, batch.known.scanners):
            require_no_drift(batch.signatures[part], self.reference, unusual[part])

    @property
    def reference(self) -> np.ndarray | None:
        """Some of the scanner's signatures. Release 0.1 stored none."""
        return self.arrays.get("signatures")


def _parts(cohort: Cohort, stated: Mapping[str, str] | None) -> list[np.ndarray]:
    """All of the scans, and each folder's or stated scanner's, since a part may drift alone."""
    groups = defaultdict(list)
    for index, (each, place) in enumerate(zip(cohort.ids, _places(cohort.subjects), strict=True)):
        groups[place, (stated or {}).get(each)].append(index)
    parts = map(np.array, groups.values()) if len(groups) > 1 else ()
    return [np.arange(len(cohort)), *parts]


def require_no_drift(rows: np.ndarray, reference: np.ndarray | None, unusual: np.ndarray) -> None:
    """Refuse a batch that is plainly unlike the scans that its scanner was adapted on."""
    if len(rows) < MIN_TO_ADAPT:
        return
    if unusual.sum() >= MIN_TO_ADAPT and unusual.mean() > _MAX_UNUSUAL_SHARE:
        cause = f"{unusual.sum()} of these {len(rows)} scans are unlike"
    elif reference is not None and (
        compare.separation(rows, reference) > _DRIFTED + compare.chance_allowance(rows, reference)
    ):
        cause = f"These {len(rows)} scans differ as another scanner's would from"
    else:
        return
    raise FedboldError(
        f"{cause} those that the model was adapted on, so their scores would be wrong. Check that "
        "the scanner, the protocol and the preprocessing are the same. If one has changed, adapt "
        "on the new scans."
    )
