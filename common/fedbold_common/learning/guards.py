"""What each stage requires of a cohort, however it was built."""

from collections import Counter
from collections.abc import Container, Mapping
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from fedbold_common.arrays import Arrays
from fedbold_common.data.atlases import require_same_atlas
from fedbold_common.data.cohort import Cohort, Subject
from fedbold_common.data.messages import about
from fedbold_common.data.quality.duplicates import duplicates, require_distinct
from fedbold_common.data.quality.pairs import likely_pairs, require_few_pairs
from fedbold_common.data.quality.plausibility import require_plausible, unlike_model
from fedbold_common.encoders.interface import Encoder
from fedbold_common.encoders.memo import kept_together
from fedbold_common.encoders.networks import NetworkEncoder
from fedbold_common.errors import FedboldError

MIN_TO_ADAPT = 5


def require_scans(cohort: Cohort) -> None:
    """Refuse a cohort that breaks the rules which the readers keep."""
    if not isinstance(cohort, Cohort):
        raise FedboldError(
            f"A Cohort is needed, not a {type(cohort).__name__}. Make one with `read_cohort` or "
            "`cohort_from_arrays`; a labelled cohort has it as `.cohort`."
        )
    if not len(cohort):
        raise FedboldError("The cohort has no subjects. Add scans.")
    [(commonest, times)] = Counter(cohort.ids).most_common(1)
    if times > 1:
        raise FedboldError(
            f"{times} subjects have the id {commonest!r}. Keep one subject for each person, with "
            "all of their runs."
        )
    for subject in cohort.subjects:
        if fault := _fault(subject, cohort.atlas.size):
            raise FedboldError(
                f"Subject {subject.id} has {fault}. Make the cohort with `cohort_from_arrays`."
            )


def require_different_people(sites: Mapping[str, Cohort]) -> None:
    """Refuse sites that cannot learn together, that hold nonsense, or that count people twice.

    A person who is in a sum twice has less privacy than its epsilon says. Sites may reuse ids.
    """
    if not sites:
        raise FedboldError("There are no sites. Give at least one cohort.")
    first = next(iter(sites.values()))
    for name, cohort in sites.items():
        require_scans(cohort)
        require_same_atlas(cohort.atlas, first.atlas, name)
    # A study trains on the same sites many times.
    key = "different people", *((len(cohort), cohort.atlas) for cohort in sites.values())
    subjects = [subject for cohort in sites.values() for subject in cohort.subjects]
    kept_together(key, subjects, lambda: _require_plausible_and_unpaired(sites))


def _require_plausible_and_unpaired(sites: Mapping[str, Cohort]) -> None:
    first = next(iter(sites.values()))
    for name, cohort in sites.items():
        with about(name) if len(sites) > 1 else nullcontext():
            require_plausible(cohort)
    everyone = tuple(
        replace(subject, id=f"{subject.id} of {name}") if len(sites) > 1 else subject
        for name, cohort in sites.items()
        for subject in cohort.subjects
    )
    require_distinct(Cohort(everyone, first.atlas))
    pairs = likely_pairs(*(each.subjects for each in sites.values()))
    require_few_pairs([each.id for each in everyone], pairs)


def require_enough_to_adapt(cohort: Cohort) -> None:
    """Copies of a scan say nothing more about a site, so they count once."""
    require_scans(cohort)
    different = len(cohort) - len({copy for _, copy in duplicates(cohort)})
    if different < MIN_TO_ADAPT:
        copies = " once copies of a scan are set aside" if different < len(cohort) else ""
        raise FedboldError(
            f"Adaptation needs at least {MIN_TO_ADAPT} subjects, and has {different}{copies}. "
            "Adapt on more scans from the same scanner, then give these to `predict`."
        )


def check_fit_to_model(cohort: Cohort, encoder: Encoder, weights: Arrays) -> list[str]:
    """Refuse nonsense, and regions in another order than a model's. Returns lesser findings."""
    require_plausible(cohort)
    mean = encoder.mean_connectivity(weights) if isinstance(encoder, NetworkEncoder) else None
    finding, is_certain = unlike_model(cohort, mean) or ("", False)
    if is_certain:
        raise FedboldError(finding)
    return [finding] if finding else []


def require_counted_once(cohort: Cohort, ids: Container[str]) -> None:
    """Refuse `ids` if more than a few of them are later visits of the others."""
    chosen = cohort.take(place for place, each in enumerate(cohort.ids) if each in ids)
    require_few_pairs(chosen.ids, likely_pairs(chosen.subjects))


def _fault(subject: Subject, regions: int) -> str | None:
    if not subject.runs:
        return "no run"
    for run in subject.runs:
        if not isinstance(run, np.ndarray) or run.dtype != np.float32:
            return "a run that is not a float32 array"
        if run.ndim != 2 or run.shape[1] != regions or len(run) < 2:
            return f"a run of shape {run.shape}, not time points by {regions} regions"
        variances = np.einsum("tr,tr->r", run, run) / len(run)
        if not ((variances == 0) | (np.abs(variances - 1) < 0.2)).all():
            return "a run that is not a finite, z-scored time series"
    return None
