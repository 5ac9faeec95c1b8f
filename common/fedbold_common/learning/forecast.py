"""What a stage can show, from its sites' sizes and its privacy terms alone. No data is read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from fedbold_common.job import Job
from fedbold_common.learning import validation
from fedbold_common.learning.cohort_table import CohortJob, NoisedCount
from fedbold_common.learning.evidence import separation_of
from fedbold_common.learning.parent_head import effective_subjects
from fedbold_common.learning.private_head import GRADIENT_ROUNDS, PrivateHead
from fedbold_common.learning.private_training import NETWORKS_SHARE
from fedbold_common.models.card import Contributor
from fedbold_common.privacy.accounting import PrivacyTerms
from fedbold_common.privacy.mechanism import Sum

_USUAL_AUC = 0.65
_USUAL_FEATURES = 78
_REHEARSALS = 40
_MAX_WIDTH = 0.5
"""A wider interval cannot tell a model with an AUC of 0.75 from chance."""
_MAX_CLASS_MARGIN = 0.5
"""Of a class's size. The bands within a class are vaguer still."""
_MIN_INFORMATION = 10
"""In subjects with no noise."""


@dataclass(frozen=True)
class TrainingForecast:
    subjects: float
    effective_subjects: float
    """How many subjects with no noise would teach the head as much."""
    count_deviation: float
    """That of the noise on the number of subjects that the card states."""

    def __str__(self) -> str:
        text = (
            f"about {self.effective_subjects / self.subjects:.0%} of the information in "
            f"{self.subjects:.0f} subjects survives the noise: as much as "
            f"{self.effective_subjects:.0f} would give with none."
        )
        if self.effective_subjects < _MIN_INFORMATION:
            text += (
                " EXPECT LITTLE of this step: it needs more subjects, a higher epsilon, or a model "
                "to continue from."
            )
        return text


@dataclass(frozen=True)
class ValidationForecast:
    subjects: float
    width: float
    """The mean width of the AUC's 95% interval, where the noise leaves a figure."""
    chance_lost: float

    @property
    def shows_something(self) -> bool:
        return self.width <= _MAX_WIDTH and self.chance_lost < 0.5

    def __str__(self) -> str:
        start = f"on {self.subjects:.0f} subjects, the AUC"
        if self.chance_lost > 0.9:
            return f"{start} will be lost in the noise."
        text = f"{start}'s 95% interval will be about {self.width:.2f} wide"
        if self.chance_lost >= 0.1:
            text += f", or lost in the noise {10 * self.chance_lost:.0f} times in 10"
        if not self.shows_something:
            text += ": too wide to tell a good model from chance"
        return f"{text}."


@dataclass(frozen=True)
class CohortForecast:
    subjects: float
    margin: float
    """Half the width of the 95% interval of a class's size."""

    @property
    def shows_something(self) -> bool:
        return self.margin <= _MAX_CLASS_MARGIN * self.subjects / 2

    def __str__(self) -> str:
        return (
            f"among {self.subjects:.0f} subjects, each class will be counted to within "
            f"{self.margin:.0f} (95%)."
        )


class _NoiseOnly(Job[None]):
    """The noise that a job of some sites and some budget would add to any sum."""

    title = "Forecasting"

    def __init__(self, sites: int, terms: PrivacyTerms, budget: float) -> None:
        super().__init__(_anonymous(sites), terms, budget)

    def gives(self, round_index: int) -> dict[str, Sum]:
        return {}

    def result(self, state: object) -> None:
        return None


def forecast_training(
    subjects: float, sites: int, terms: PrivacyTerms, budget: float, has_parent: bool
) -> TrainingForecast:
    """`budget` is the mu squared that is left to the training, once any parent is counted in."""
    noise = _NoiseOnly(sites, terms, budget).total_noise
    head = PrivateHead(_USUAL_FEATURES, 0, 1 if has_parent else 1 - NETWORKS_SHARE, noise)
    head_noise = noise(head.gives(1)["gradient"]) / math.sqrt(GRADIENT_ROUNDS) / subjects
    return TrainingForecast(
        subjects,
        effective_subjects(subjects, head_noise, _USUAL_FEATURES),
        noise(head.gives(0)["count"]),
    )


def forecast_validation(
    sizes: Sequence[float], terms: PrivacyTerms, prevalence: float = 0.5
) -> ValidationForecast:
    """Rehearse the sites' pooled validation on made-up histograms of a usual model's scores."""
    random, subjects = np.random.default_rng(0), sum(sizes)
    classes = np.array([[1 - prevalence], [prevalence]])
    separation = separation_of(_USUAL_AUC)
    means = separation * (np.array([[0], [1]]) - prevalence)
    spread = math.sqrt(1 + separation**2 * prevalence * (1 - prevalence))
    edges = spread * ndtri(np.linspace(0, 1, validation.BINS + 1))
    shares = classes * np.diff(ndtr(edges - means))
    noise = validation.site_noise(terms) * math.sqrt(len(sizes))
    widths = []
    for _ in range(_REHEARSALS):
        counts = random.multinomial(round(subjects), shares.ravel()).reshape(shares.shape)
        state = {"histograms": counts + random.normal(0, noise[0], counts.shape), "noise": noise}
        found = validation.SiteResult(Contributor(name="any"), "new", state).figures.figures
        if found.auc_interval:
            widths.append(found.auc_interval[1] - found.auc_interval[0])
    width = float(np.mean(widths)) if widths else 1.0
    return ValidationForecast(subjects, width, 1 - len(widths) / _REHEARSALS)


def forecast_cohort_table(subjects: float, sites: int, terms: PrivacyTerms) -> CohortForecast:
    job = CohortJob(_anonymous(sites), terms)
    table = job.result({name: np.zeros(each.shape) for name, each in job.gives(0).items()})
    return CohortForecast(subjects, table.rows[0].positive.margin)


def validated_count(subjects: int, sites: int, terms: PrivacyTerms) -> NoisedCount:
    """Give the number of subjects that some sites' validation counted its interval."""
    deviation = validation.site_noise(terms)[0] * math.sqrt(2 * validation.BINS * sites)
    return NoisedCount(estimate=subjects, deviation=deviation)


def _anonymous(sites: int) -> list[Contributor]:
    return [Contributor(name=str(number)) for number in range(sites)]
