"""Validate a source model at one labelled site, which adds its own noise.

Adaptation ties each subject's score to all the others, so adapted scores have no bounded
sensitivity. Its two largest effects, centring on the site and removing head motion, are had here
from noised sums instead:

1. Histograms of the scores and of head motion give the site's mean and spread of each.
2. How often the two lie on the same side of their means gives their correlation.
3. A histogram for each class counts the standardised scores, with motion regressed out.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from fedbold_common.arrays import Arrays, ArraySpec, Layout
from fedbold_common.data.cohort import Cohort, Subject
from fedbold_common.encoders.lookup import encoder_of
from fedbold_common.encoders.settings import EncoderSettings
from fedbold_common.errors import FedboldError
from fedbold_common.evaluation.histograms import histogram_metrics
from fedbold_common.job import Job
from fedbold_common.learning.adaptation.motion import MotionReadings
from fedbold_common.learning.evidence import usual_separation, with_validation
from fedbold_common.models.card import (
    Contributor,
    Evidence,
    Figures,
    SiteFigures,
    Subjects,
    Validation,
)
from fedbold_common.models.model_file import Model
from fedbold_common.privacy.accounting import PrivacyTerms, combined, mu_squared_of
from fedbold_common.privacy.mechanism import Sum

BINS = 6
_CLASS_EDGES = ndtri(np.arange(1, BINS) / BINS)
"""In the site's deviations, so that each bin holds about as many subjects."""
_SCORE_EDGES = 0.3 * np.sinh(np.linspace(-4, 4, 17))
"""In logits: fine near zero and coarse far out, since models differ much in scale."""
_MOTION_EDGES = np.log(np.geomspace(0.03, 0.8, 7))
_SUMS = (
    {
        "scores": Sum((len(_SCORE_EDGES) + 1,), sensitivity=1.0, share=0.14),
        "motion": Sum((len(_MOTION_EDGES) + 1,), sensitivity=1.0, share=0.10),
    },
    {"concordance": Sum((1,), sensitivity=1.0, share=0.10)},
    {"histograms": Sum((2, BINS), sensitivity=1.0, share=0.66)},
)
_MAX_CORRELATION = 0.8
_AUC_PER_CORRELATION = 0.13
"""How far an error in the correlation moves the AUC, where patients move as in ABIDE."""


class EvaluateJob(Job[Model]):
    title = "Validating"
    needs_labels = True
    rounds = len(_SUMS)

    def __init__(
        self, model: Model, site: Contributor, terms: PrivacyTerms, device: str = "auto"
    ) -> None:
        super().__init__([site], own_noise(terms))
        if model.card.kind != "source":
            raise FedboldError("Only a source model gives scores to validate.")
        self.model, self._terms = model, terms
        self.encoder = encoder_of(model.card, device)
        self.encoder.require_weights(model)
        self._measured: dict[Subject, np.ndarray] = {}
        self.thread_safe = self.encoder.thread_safe

    def takes(self, round_index: int) -> Layout:
        pair = ArraySpec((2,))  # For the scores, and for motion.
        last = {"means": pair, "spreads": pair, "correlation": ArraySpec((1,))}
        return ({}, {"means": pair}, last)[round_index]

    def gives(self, round_index: int) -> dict[str, Sum]:
        return _SUMS[round_index]

    def term(
        self, request: Arrays, round_index: int, subject: Subject, label: int | None
    ) -> Arrays:
        values = self._score_and_motion(subject)
        if round_index == 0:
            return {
                "scores": _one_hot(values[0], _SCORE_EDGES),
                "motion": _one_hot(values[1], _MOTION_EDGES),
            }
        centred = values - request["means"]
        if round_index == 1:
            return {"concordance": np.sign(centred).prod(keepdims=True)}
        score, motion = centred / np.maximum(request["spreads"], 1e-3)
        correlation = request["correlation"][0].clip(-_MAX_CORRELATION, _MAX_CORRELATION)
        corrected = (score - correlation * motion.clip(-2, 2)) / np.sqrt(1 - correlation**2)
        return {"histograms": np.outer(np.arange(2) == label, _one_hot(corrected, _CLASS_EDGES))}

    def update(self, state: Arrays, total: Arrays, round_index: int) -> Arrays:
        if round_index == 0:
            means, spreads, counts = np.transpose(
                [
                    _fit_normal(total["scores"], _SCORE_EDGES, np.geomspace(0.1, 8, 20)),
                    _fit_normal(total["motion"], _MOTION_EDGES, np.geomspace(0.3, 1.2, 7)),
                ]
            )
            return {"means": means, "spreads": spreads, "count": np.array([max(counts.mean(), 1)])}
        if round_index == 1:
            # Sheppard's formula, for two normal variables.
            concordance = (total["concordance"] / state["count"]).clip(-1, 1)
            return state | {"correlation": np.sin(np.pi / 2 * concordance)}
        return state | total | {"noise": site_noise(self._terms)}

    def result(self, state: Arrays) -> Model:
        site = self.sites[0]
        found = SiteResult(site, subjects_at(site, self.model), state)
        return validated(self.model, self._terms, [found])

    def _score_and_motion(self, subject: Subject) -> np.ndarray:
        if subject not in self._measured:
            logit = self.encoder.score(self.model.weights, [subject]).logits
            motion = MotionReadings.of(Cohort((subject,), self.model.card.atlas)).log_displacement()
            self._measured[subject] = np.nan_to_num(np.r_[logit, motion]).clip(-1e6, 1e6)
        return self._measured[subject]


@dataclass(frozen=True, eq=False)
class SiteResult:
    """The last state of one site's `EvaluateJob`."""

    site: Contributor
    subjects: Subjects
    state: Arrays

    @property
    def figures(self) -> SiteFigures:
        return SiteFigures(site=self.site, subjects=self.subjects, figures=_pooled([self]))


def own_noise(terms: PrivacyTerms) -> PrivacyTerms:
    """The terms of a site that relies on no other's noise."""
    return terms.model_copy(update={"colluding_sites": None})


def site_noise(terms: PrivacyTerms) -> np.ndarray:
    """Return the deviation of one site's noise on each bin of a class, and on the concordance."""
    sums = _SUMS[2]["histograms"], _SUMS[1]["concordance"]
    return np.array([each.noise_deviation(mu_squared_of(terms)) for each in sums])


def subjects_at(site: Contributor, model: Model) -> Subjects:
    """A site that the card names, by its keys or its name, is taken to hold training subjects."""
    return "training" if _names(model.card.training_sites, site) else "new"


def held_out_at(site: Contributor, model: Model) -> Subjects:
    """Subjects who were held out of the last step may still have trained an earlier one."""
    earlier = [each for step in model.card.steps[:-1] for each in step.sites]
    return "training" if _names(earlier, site) else "held out"


def _names(sites: Sequence[Contributor], site: Contributor) -> bool:
    return any(
        site.name.casefold() == each.name.casefold()
        or (site.fingerprint and site.fingerprint == each.fingerprint)
        for each in sites
    )


def validated(model: Model, terms: PrivacyTerms, results: Sequence[SiteResult]) -> Model:
    """A copy with the results on its card, less those from training subjects, which flatter it."""
    fair = [each for each in results if each.subjects != "training"]
    if not fair:
        return model
    validation = Validation(
        **dict(_pooled(fair)),
        by_site=tuple(each.figures for each in fair),
        sites=tuple(each.site for each in fair),
        privacy=own_noise(terms),
        motion_removed=True,
    )
    # Nothing can show that none of these people trained the model, so the two releases compose.
    privacy = model.card.privacy and combined(model.card.privacy, own_noise(terms))
    usual = usual_separation(model.card.head_noise, EncoderSettings())
    before = model.card.evidence or Evidence(separation=usual, basis="assumed", at_training=usual)
    evidence = with_validation(before, validation)
    return model.copy_with(validation=validation, privacy=privacy, evidence=evidence)


def _pooled(results: Sequence[SiteResult]) -> Figures:
    """Each site's scores are standardised there, so their histograms add up."""
    counts = np.sum([each.state["histograms"] for each in results], axis=0)
    in_bins, in_concordance = np.linalg.norm([each.state["noise"] for each in results], axis=0)
    subjects = max(round(counts.sum()), 0)
    correlation_error = min(math.pi / 2 * in_concordance / max(subjects, 1), 0.5)
    found = histogram_metrics(counts, in_bins, _AUC_PER_CORRELATION * correlation_error)
    return Figures(subjects=subjects, **(asdict(found) if found else {}))


def _one_hot(value: float, edges: np.ndarray) -> np.ndarray:
    return np.arange(len(edges) + 1) == edges.searchsorted(value, side="right")


def _fit_normal(
    counts: np.ndarray, edges: np.ndarray, spreads: np.ndarray
) -> tuple[float, float, float]:
    """The mean, spread and size of the normal sample that fits noised counts best."""
    between = np.linspace(0, len(edges) - 1, 8 * len(edges))
    means = np.interp(between, np.arange(len(edges)), edges)
    mean, spread = (grid.reshape(-1, 1) for grid in np.meshgrid(means, spreads))
    shares = np.diff(ndtr((edges - mean) / spread), prepend=0, append=1)
    lengths = np.linalg.norm(shares, axis=1)
    best = np.argmax(shares @ counts / lengths)
    return mean[best, 0], spread[best, 0], shares[best] @ counts / lengths[best] ** 2
