"""What each stage requires of a cohort, however it was built."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fedbold_common.data.atlases import require_same_atlas
from fedbold_common.data.cohort import Cohort, Subject
from fedbold_common.data.quality.duplicates import duplicates, require_distinct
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
    """Refuse sites that cannot learn together, or that count one scan twice.

    A person who is in a sum twice has less privacy than its epsilon says. Sites may reuse ids.
    """
    if not sites:
        raise FedboldError("There are no sites. Give at least one cohort.")
    first = next(iter(sites.values()))
    for name, cohort in sites.items():
        require_scans(cohort)
        require_same_atlas(cohort.atlas, first.atlas, name)
    everyone = tuple(
        replace(subject, id=f"{subject.id} of {name}") if len(sites) > 1 else subject
        for name, cohort in sites.items()
        for subject in cohort.subjects
    )
    require_distinct(Cohort(everyone, first.atlas))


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
