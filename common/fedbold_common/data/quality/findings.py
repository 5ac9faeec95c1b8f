"""The warnings about a cohort: of itself, and against the scans that a model learnt from."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol

from fedbold_common.data.atlases.known import KNOWN, is_numbered, locate, narrows
from fedbold_common.data.cohort import Atlas, Cohort
from fedbold_common.data.messages import counted, some
from fedbold_common.data.preprocessing import same_preprocessing
from fedbold_common.data.quality.duplicates import duplicate_message, duplicates
from fedbold_common.data.quality.outliers import outliers
from fedbold_common.data.quality.pairs import pair_warnings
from fedbold_common.data.tables.ids import id_key, id_number

SHORT_SCAN = 100
HIGH_MOTION_MM = 0.5


def cohort_warnings(cohort: Cohort) -> list[str]:
    subjects = cohort.subjects
    findings = {
        f"fewer than {SHORT_SCAN} time points, a short scan that gives noisier answers": [
            f"{each.id} ({each.time_points})" for each in subjects if each.time_points < SHORT_SCAN
        ],
        "lost regions (flat or missing), which count as zeros": [
            f"{each.id} ({each.lost_regions})" for each in subjects if each.lost_regions
        ],
        "censored time points": [
            f"{each.id} ({each.censored_points})" for each in subjects if each.censored_points
        ],
        f"mean head motion over {HIGH_MOTION_MM} mm, whom --max-fd can exclude": [
            f"{each.id} ({each.mean_fd:.2f})"
            for each in subjects
            if (each.mean_fd or 0) > HIGH_MOTION_MM
        ],
        "outlier connectivity, unlike the rest of the folder": outliers(cohort),
        "ids that may name one person, yet count as separate": _lookalikes(cohort.ids),
    }
    warnings = [
        f"{counted(len(names), 'subject')} with {what}: {some(names, 20)}."
        for what, names in findings.items()
        if names
    ]
    copies = duplicates(cohort)
    warnings[:0] = [duplicate_message(copies)] if copies else pair_warnings(cohort)
    if doubt := _atlas_doubt(cohort.atlas):
        warnings.append(doubt)
    return warnings


def _atlas_doubt(atlas: Atlas) -> str | None:
    if located := locate(atlas):
        known = located.known
        if atlas.size < known.sizes[0] and atlas.size not in known.sizes:
            return (
                f"The scans have only {atlas.size} of the {known.sizes[0]} regions of {known.name}."
            )
    elif is_numbered(atlas) and not atlas.image:
        if atlas.name is None:
            return (
                "The atlas has no name, so another atlas of the same size would go unnoticed. "
                "Name it with --atlas when you train."
            )
        if any(narrows(known.name, atlas.name) for known in KNOWN):
            return (
                f"The name {atlas.name} does not say whether the parcels are in the 7- or the "
                "17-network order, so the other would go unnoticed. "
                "Give --atlas-image when you train."
            )
    return None


def _lookalikes(ids: Sequence[str]) -> list[str]:
    groups = defaultdict(list)
    for each in ids:
        number = id_number(each) or ""
        groups[(number,) if len(number) > 4 else id_key(each)].append(each)
    return [each for group in groups.values() if len(group) > 1 for each in group]


class ModelFacts(Protocol):
    """What a model's card says of the scans that it learnt from."""

    @property
    def atlas(self) -> Atlas: ...

    @property
    def repetition_time(self) -> float | None: ...

    @property
    def preprocessing(self) -> str | None: ...


def fit_warnings(cohort: Cohort, card: ModelFacts) -> list[str]:
    """Differences that both sides record. Reading has already dealt with the atlas."""
    warnings = []
    ours, theirs = cohort.repetition_time, card.repetition_time
    if ours and theirs and not math.isclose(ours, theirs, rel_tol=0.1):
        warnings.append(
            f"The repetition time is {ours:g} s here and {theirs:g} s in the model's scans. "
            "The model may do worse here: check it on labelled scans."
        )
    here, there = cohort.preprocessing, card.preprocessing
    if here and there and not same_preprocessing(here, there):
        warnings.append(
            f"The preprocessing is {here!r} here and {there!r} in the model's scans. "
            "If these differ, the model may do worse here: check it on labelled scans."
        )
    return warnings
