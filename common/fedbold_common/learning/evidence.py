"""How far apart a model can be expected to put the classes at a new site, and on what evidence.

A *separation* is the distance between the classes' mean scores, in class deviations. With no
evidence, it is the usual one for the head's noise. The training subjects can only lower it, since
their sites' own confounds count as signal among them. Only labels from other sites can raise it.
"""

import math
from statistics import NormalDist

import numpy as np

from fedbold_common.encoders.head import centre_of, to_deviations
from fedbold_common.encoders.settings import EncoderSettings
from fedbold_common.models.card import MIN_SEPARATION_TO_DECIDE, Card, Evidence, Validation

_MIN_SEPARATION = 0.05
"""It keeps the ranking in the probabilities of a model that is no better than chance."""
_MAX_SEPARATION = 4.0
_CHANCE_Z, _CONVINCING_Z = 1.5, 2.5
_MEAN_SQUARED_COSINE = 0.04
"""Between two subjects, where noised sums cannot tell it. It is 0.02 to 0.03 over networks."""
_BETWEEN_SITES = 0.3
"""The deviation of a model's separation from site to site, as a share of it."""
_SURPRISE, _SURPRISE_AFTER_CHANCE = 0.5, 0.35
"""How likely a model's AUC is to be anything at all, and not near the one from training."""
_SEEN_BY_VALIDATION = 0.75
"""Noised validation cannot adapt, so it sees at most about this share of the separation."""


def auc_of(separation: float) -> float:
    return NormalDist().cdf(separation / math.sqrt(2))


def separation_of(auc: float) -> float:
    return math.sqrt(2) * NormalDist().inv_cdf(auc)


def usual_separation(head_noise: float, settings: EncoderSettings) -> float:
    """Return the separation that is assumed of a head with this much noise."""
    return settings.separation / math.hypot(1, head_noise / settings.separation_half_noise)


def expected_separation(
    evidence: Evidence | None, head_noise: float, settings: EncoderSettings
) -> float:
    """Return the separation on a card. Releases 0.1 and 0.2 stated none, and assumed the usual."""
    if evidence:
        return max(evidence.separation, _MIN_SEPARATION)
    return usual_separation(head_noise, settings)


def private_evidence(
    gradient: np.ndarray, count: float, prevalence: float, noise: float, usual: float
) -> Evidence:
    """Weigh a noised difference between the class means. It costs no further privacy.

    `gradient` is a private head's mean gradient at zero, and `noise` is each entry's deviation.
    """
    share, size = min(max(prevalence, 0.05), 0.95), gradient.size
    scale = min(share, 1 - share)
    difference, noise_variance = gradient / scale, (noise / scale) ** 2
    sampling = 1 / (count * share * (1 - share))
    chance = sampling + size * noise_variance
    variance = 2 * sampling**2 * max(_MEAN_SQUARED_COSINE, 1 / size)
    variance += 4 * sampling * noise_variance + 2 * size * noise_variance**2
    squared = float(difference @ difference)
    # A unit vector's projection on an arbitrary direction has deviation 1 / sqrt(dimensions).
    separation = (squared - chance) * math.sqrt(size / max(squared, 1e-12))
    return _lowered(usual, separation, _z(squared, chance, variance))


def exact_evidence(
    features: np.ndarray,
    labels: np.ndarray,
    scanners: np.ndarray,
    zero_is_missing: bool,
    usual: float,
) -> Evidence:
    """Weigh the classes' difference within scanners, in features that no label has shaped."""
    groups = [np.flatnonzero(scanners == each) for each in np.unique(scanners)]
    rows = np.zeros(features.shape, np.float32)
    targets, variances = np.zeros((2, len(labels)))
    for group in (each for each in groups if len(each) > 1):
        own = features[group].astype(np.float32)
        to_deviations(own, centre_of(own, zero_is_missing), zero_is_missing)
        rows[group], targets[group] = own - own.mean(axis=0), labels[group] - labels[group].mean()
        variances[group] = labels[group].var(ddof=1)
    cosines = (rows @ rows.T).astype(float)
    squared, chance = targets @ cosines @ targets, variances @ cosines.diagonal()
    # What is left gives each subject's score from the other subjects' labels.
    for group in groups:
        cosines[np.ix_(group, group)] += cosines[group, group].mean() / max(len(group) - 1, 1)
    np.fill_diagonal(cosines, 0)
    scores = cosines @ targets
    positive, negative = scores[labels == 1], scores[labels == 0]
    spread = max(math.sqrt((positive.var() + negative.var()) / 2), 1e-12)
    z = _z(squared, chance, 2 * variances @ cosines**2 @ variances)
    return _lowered(usual, (positive.mean() - negative.mean()) / spread, z)


def _z(squared_length: float, chance: float, variance: float) -> float:
    """Count standard errors above chance. The cube root takes out a chi-square's skew."""
    if min(chance, variance) <= 0:
        return 0.0
    relative = variance / (9 * chance**2)
    return float((np.cbrt(squared_length / chance) - 1 + relative) / math.sqrt(relative))


def _lowered(usual: float, found: float, z: float) -> Evidence:
    belief = np.interp(z, [_CHANCE_Z, _CONVINCING_Z], [0, 1])
    separation = round(float(belief * np.clip(found, 0, usual)), 4)
    is_lower = separation < round(usual, 4)
    return Evidence(
        separation=separation, basis="lowered" if is_lower else "assumed", at_training=separation
    )


def continued_evidence(
    parent: Card, card: Card, share: float, settings: EncoderSettings
) -> Evidence:
    """Join a parent's evidence with that on the `card` of a step that has this `share` of the head.

    The step's gradient shows only what the parent missed, so a small one is no bad sign.
    """
    known = parent.evidence
    if known and parent.privacy is None and parent.validation and parent.validation.privacy:
        # No epsilon on the new card counts that validation, so the card holds nothing of it.
        known = known.model_copy(update={"separation": known.at_training})
    earlier = expected_separation(known, parent.head_noise, settings)
    usual = usual_separation(card.head_noise, settings)
    step = max(card.evidence.separation if card.evidence else 0, min(earlier, usual))
    separation = round((1 - share) * earlier + share * step, 4)
    return Evidence(separation=separation, basis="continued", at_training=separation)


def with_validation(before: Evidence, validation: Validation) -> Evidence:
    """Move a separation towards what validation found, as far as its interval warrants.

    The result is the median of a posterior, so a vague validation changes little. Each validation
    starts again from what was known at training, since two of them may count the same people.
    """
    if validation.auc is None or validation.auc_interval is None:
        return before
    low, high = validation.auc_interval
    # An interval that is cut off at 0 or 1 shows the error on its other side.
    error = max(high - validation.auc, validation.auc - low, 0.01) / 1.96
    separations = np.linspace(0, _MAX_SEPARATION, 801)
    seen = _SEEN_BY_VALIDATION if validation.privacy else 1
    aucs = np.array([auc_of(seen * each) for each in separations])
    slopes = np.gradient(aucs, separations)

    near = _bell(separations, before.at_training, max(_BETWEEN_SITES * before.at_training, 0.02))
    surprise = (
        _SURPRISE if before.at_training >= MIN_SEPARATION_TO_DECIDE else _SURPRISE_AFTER_CHANCE
    )
    prior = (1 - surprise) * near / near.sum() + surprise * slopes / slopes.sum()
    between = _BETWEEN_SITES * separations * slopes / math.sqrt(len(validation.sites))
    posterior = (prior * _bell(aucs, max(validation.auc, 0.5), np.hypot(error, between))).cumsum()
    separation = round(float(separations[posterior.searchsorted(posterior[-1] / 2)]), 4)

    whose = {each.subjects for each in validation.by_site}
    if whose == {"left out"}:
        return Evidence(separation=separation, basis="left out", at_training=separation)
    if whose == {"new"}:
        return before.model_copy(update={"separation": separation, "basis": "other sites"})
    # Held-out subjects share their site's confounds with those who trained.
    separation = min(separation, before.at_training)
    return before.model_copy(update={"separation": separation, "basis": "held out"})


def _bell(values: np.ndarray, mean: float, deviation: np.ndarray | float) -> np.ndarray:
    return np.exp(-0.5 * ((values - mean) / deviation) ** 2) / deviation
