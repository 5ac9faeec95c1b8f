"""Rounds of sums over sites: the shape of pretraining, private training, validation and statistics.

A federation drives a job over the network, with masks on the sums. `run_here` drives the same job
in one process, which is also how a lone site trains.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, Generic, TypeVar

import numpy as np

from fedbold_common.arrays import Arrays, ArraySpec, Layout, require_layout
from fedbold_common.data.cohort import Cohort, LabelledCohort, Subject
from fedbold_common.errors import FedboldError
from fedbold_common.models.card import Contributor
from fedbold_common.privacy.accounting import PrivacyTerms, mu_squared_of
from fedbold_common.privacy.mechanism import Sum, add_noise
from fedbold_common.progress import Progress, silent
from fedbold_common.resources import in_threads

SiteData = Cohort | LabelledCohort
Result = TypeVar("Result", covariant=True)

MAX_STATE_VALUE = 1e6
"""Honest states stay far below it, and within it no job's arithmetic overflows."""
MAX_SUM = 1e8
"""What masks can carry among the most sites that a plan may have."""
_PARTS = 8
"""Subjects are summed in this many parts, which threads can share."""


class Job(ABC, Generic[Result]):
    """Declares every array that it takes and gives, so that no request can change a release.

    A subclass gives one subject's `term`. This class computes each term alone, bounds it, sums and
    adds the noise. With no `terms` there is no noise. The sums share the mu squared `budget`,
    which is by default all that `terms` allow.
    """

    title: ClassVar[str]
    needs_labels: ClassVar[bool] = False
    rounds: int = 1
    thread_safe: bool = False
    """Whether `term` may run for several subjects at once."""

    def __init__(
        self, sites: Sequence[Contributor], terms: PrivacyTerms | None, budget: float | None = None
    ) -> None:
        self.sites, self.terms = tuple(sites), terms
        self._budget = mu_squared_of(terms) if terms and budget is None else budget or 0.0
        self.noised = terms is not None
        self._parties = max(len(sites), 1)
        colluding = terms.colluding_sites if terms else None
        # With no collusion stated, no site relies on another's noise.
        self._honest_parties = 1 if colluding is None else self._parties - colluding
        if self._honest_parties < 1:
            raise FedboldError(
                f"{colluding} of {self._parties} sites cannot all collude against another. "
                "Lower `colluding_sites`."
            )

    def start(self) -> Arrays:
        """The coordinator's state before the first round."""
        return {}

    def takes(self, round_index: int) -> Layout:
        """The arrays of the state that a site is sent. It depends on the plan alone."""
        return {}

    @abstractmethod
    def gives(self, round_index: int) -> dict[str, Sum]:
        """The sums that a site returns. It depends on the plan alone."""

    def prepare(self, request: Arrays, round_index: int) -> None:
        """Work out, before a round's terms, what they have in common. It sees no subject."""

    def term(
        self, request: Arrays, round_index: int, subject: Subject, label: int | None
    ) -> Arrays:
        """One subject's part of each sum. `label` is None unless the job needs labels.

        It uses nothing of another subject, and raises for no request that `check_request` passes.
        """
        raise NotImplementedError

    def cohort_sums(self, request: Arrays, round_index: int, data: SiteData) -> Arrays:
        """The sums of a round that declares no sensitivity, which a job with noise never has.

        Override it where subjects work on each other, as in a batch of gradient descent.
        """
        return self._summed_terms(request, round_index, data)

    def update(self, state: Arrays, total: Arrays, round_index: int) -> Arrays:
        """The next state, from the sum of the sites' contributions."""
        return state | total

    @abstractmethod
    def result(self, state: Arrays) -> Result:
        """What the job is for, such as a model, from the state after the last round."""

    def request(self, state: Arrays, round_index: int) -> Arrays:
        """The part of the coordinator's state that the sites are sent."""
        return {name: state[name] for name in self.takes(round_index)}

    def rounds_at_once(self, state: Arrays, round_index: int) -> int:
        """How many rounds from this one on send the same request, whatever their totals are."""
        return 1

    def check_request(self, request: Arrays, round_index: int) -> None:
        """Refuse what the job did not declare. It looks at no data, so a refusal reveals none."""
        if not 0 <= round_index < self.rounds:
            raise FedboldError("The plan has no such round.")
        require_layout(request, self.takes(round_index), "The request")
        if not _within(request, MAX_STATE_VALUE):
            raise FedboldError(
                f"The request holds a value that is not finite or is over {MAX_STATE_VALUE:g}."
            )

    def contribute(
        self, request: Arrays, round_index: int, data: SiteData, secret: bytes | None = None
    ) -> Arrays:
        """What a site sends: its sums, with its share of the noise.

        With a `secret` that serves this request alone, asking again gives the same answer.
        """
        self.check_request(request, round_index)
        declared = self.gives(round_index)
        if self.noised:
            noise = {name: self._site_noise(each) for name, each in declared.items()}
            return add_noise(self.statistics(request, round_index, data), noise, secret)
        sums = self.statistics(request, round_index, data)
        # Training can diverge from crafted weights. Refusing would say on which scans it does.
        return sums if _within(sums, MAX_SUM) else _zeros(declared)

    def statistics(self, request: Arrays, round_index: int, data: SiteData) -> Arrays:
        """A site's sums before noise."""
        declared = self.gives(round_index)
        self.prepare(request, round_index)
        unbounded = any(math.isinf(each.sensitivity) for each in declared.values())
        if unbounded and not self.noised and len(unlabelled(data)):
            return _as_declared(self.cohort_sums(request, round_index, data), declared)
        return self._summed_terms(request, round_index, data)

    @property
    def mu_squared(self) -> float:
        """What the whole job spends of a subject's budget. Without noise it is unbounded."""
        return math.fsum(map(self.round_mu_squared, range(self.rounds)))

    def round_mu_squared(self, round_index: int) -> float:
        """What one round spends."""
        if not self.noised:
            return math.inf
        return self.budget * sum(each.share for each in self.gives(round_index).values())

    def total_noise(self, declared: Sum) -> float:
        """The deviation of the noise in the sum over all sites."""
        return self._site_noise(declared) * math.sqrt(self._parties) if self.noised else 0.0

    @cached_property
    def budget(self) -> float:
        """The mu squared that sets both noise and debit, once the sums are seen to fit it."""
        sums = [each for index in range(self.rounds) for each in self.gives(index).values()]
        if not all(0 < each.sensitivity < math.inf for each in sums):
            raise FedboldError(
                f"Nothing bounds one subject's part in this {self.title.lower()}, so it has no "
                "epsilon. For public or consented scans, give `public=True` or `private=False`."
            )
        shares = [each.share for each in sums]
        if not (all(share > 0 for share in shares) and math.fsum(shares) <= 1 + 1e-12):
            raise FedboldError(
                f"The shares of the privacy budget in this {self.title.lower()} come to "
                f"{math.fsum(shares):g}. Each must be over 0, and all together at most 1. Tell the "
                "author of the plug-in."
            )
        return self._budget

    def _site_noise(self, declared: Sum) -> float:
        return declared.noise_deviation(self.budget) / math.sqrt(self._honest_parties)

    def _summed_terms(self, request: Arrays, round_index: int, data: SiteData) -> Arrays:
        declared, subjects = self.gives(round_index), unlabelled(data).subjects
        labels = labelled(data).labels.tolist() if self.needs_labels else [None] * len(subjects)
        # Read-only views, so that no subject's term can change what the next one is given.
        request = {name: np.broadcast_to(array, array.shape) for name, array in request.items()}

        def part(first: int) -> Arrays:
            sums = _zeros(declared)
            for subject, label in zip(subjects[first::_PARTS], labels[first::_PARTS], strict=True):
                with np.errstate(all="ignore"):
                    term = _as_declared(self.term(request, round_index, subject, label), declared)
                    for name, each in declared.items():
                        sums[name] += each.bound(term[name])
            return sums

        parts = in_threads(part, range(_PARTS), self.thread_safe)
        return {name: np.sum([each[name] for each in parts], axis=0) for name in declared}


def _zeros(declared: dict[str, Sum]) -> Arrays:
    return {name: np.zeros(each.shape) for name, each in declared.items()}


def _as_declared(arrays: Arrays, declared: dict[str, Sum]) -> Arrays:
    arrays = {name: np.asarray(array, np.float64) for name, array in arrays.items()}
    shapes = {name: each.shape for name, each in declared.items()}
    if {name: array.shape for name, array in arrays.items()} != shapes:
        layout = {name: ArraySpec(shape) for name, shape in shapes.items()}
        require_layout(arrays, layout, "This site's answer")
    return arrays


def _within(arrays: Arrays, limit: float) -> bool:
    return all((np.abs(array) <= limit).all() for array in arrays.values())


def run_here(job: Job[Result], cohorts: Sequence[SiteData], progress: Progress = silent) -> Result:
    """Run a job in this process, with one cohort for each of its sites."""
    if len(cohorts) != max(len(job.sites), 1):
        raise ValueError("each site adds a share of the noise, so each needs one cohort")
    state = job.start()
    progress(job.title, 0, job.rounds)
    for round_index in range(job.rounds):
        total: Arrays = {}
        request = job.request(state, round_index)
        for cohort in cohorts:
            for name, array in job.contribute(request, round_index, cohort).items():
                total[name] = total.get(name, 0.0) + array
        state = job.update(state, total, round_index)
        progress(job.title, round_index + 1, job.rounds)
    return job.result(state)


def unlabelled(data: SiteData) -> Cohort:
    """A site's scans, without any labels."""
    return data.cohort if isinstance(data, LabelledCohort) else data


def labelled(data: SiteData) -> LabelledCohort:
    """A site's scans with their labels, or an error if it has none."""
    if not isinstance(data, LabelledCohort):
        raise FedboldError("This task needs diagnoses. Give `labels`.")
    return data
