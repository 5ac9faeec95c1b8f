"""The head that a training continues from, and how much it weighs against the new subjects."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fedbold_common.arrays import Arrays
from fedbold_common.encoders.head import HEAD_BIAS, HEAD_WEIGHT
from fedbold_common.encoders.interface import Encoder
from fedbold_common.encoders.lookup import encoder_of
from fedbold_common.encoders.networks import PRIVATE_NETWORKS, NetworkEncoder
from fedbold_common.learning.head_features import HeadFeatures, detail_count
from fedbold_common.models.card import Card, TrainingStep
from fedbold_common.models.model_file import Model

_NOISE_WEIGHT = 1.5
_MAX_NOISY_FEATURES = math.comb(PRIVATE_NETWORKS + 1, 2)
"""A head reads more than its networks' features only where the noise hardly counts."""
_POOR_NETWORKS_NOISE = 0.007
"""The head's noise above which networks that were learnt in the same training hold others back."""
_MEAN_NOISE_PER_HEAD_NOISE = 1.45
"""It follows from the shares of the budget that such a training gives each."""


def effective_subjects(subjects: float, head_noise: float, features: int) -> float:
    """Return how many subjects with no noise would give as good a gradient as these do with it."""
    return subjects / (1 + _NOISE_WEIGHT * features * subjects * head_noise * head_noise)


def steps_of(model: Model) -> tuple[TrainingStep, ...]:
    """Return the trainings that made a source model. A card lists them only if it has several."""
    card = model.card
    features = min(encoder_of(card, "cpu").feature_count, _MAX_NOISY_FEATURES)
    only = TrainingStep(
        sites=card.sites,
        subjects=card.cohort_size,
        effective_subjects=effective_subjects(card.cohort_size, card.head_noise, features),
        privacy=card.privacy,
        public_data=card.public_data,
    )
    return card.steps or (only,)


def has_poor_networks(card: Card, encoder: Encoder) -> bool:
    """Say whether a source model learnt networks from few scans, and can do without them."""
    learnt_its_own = all(each.kind == "source" and each.privacy for each in card.ancestors)
    return learnt_its_own and card.head_noise > _POOR_NETWORKS_NOISE and detail_count(encoder) > 0


@dataclass(frozen=True, eq=False)
class ParentHead:
    """A source model's head, over both blocks of `HeadFeatures`, with what it knows."""

    weight: np.ndarray
    bias: float
    subjects: float
    """Its effective subjects, over all of its steps."""
    noise: float
    feature_length: float
    mean: np.ndarray | None = None
    """Its mean connectivity, where the networks are to be learnt again."""

    @classmethod
    def of(cls, model: Model, encoder: Encoder, feature_length: float) -> "ParentHead":
        """Place the head. `encoder` is the model's own, perhaps with networks over its edges."""
        card, head = model.card, model.weights[HEAD_WEIGHT].astype(float)
        size, detail = encoder.feature_count, detail_count(encoder)
        reads_edges = detail and not card.settings.get("networks")
        weight = np.pad(head, (size, 0) if reads_edges else (0, detail)) * feature_length
        subjects = math.fsum(step.effective_subjects for step in steps_of(model))
        bias = model.weights[HEAD_BIAS].item()
        return cls(weight, bias, subjects, card.head_noise, feature_length)

    def logit(self, blocks: tuple[np.ndarray, np.ndarray]) -> float:
        return float((np.concatenate(blocks, dtype=float) * self.weight).sum()) + self.bias

    def without_networks(self, encoder: NetworkEncoder, weights: Arrays) -> "ParentHead":
        """Return it as a head over edges, which holds under any networks and about any mean."""
        on_edges = HeadFeatures(encoder, weights).on_edges(self.weight)
        weight = np.pad(on_edges, (encoder.feature_count, 0))
        return replace(self, weight=weight, bias=0.0, mean=encoder.mean_connectivity(weights))

    def pooled(self, total: Arrays, noise: float) -> tuple[Arrays, float]:
        """Add its mean to the sums of a round of networks, weighted by precision.

        `noise` is the deviation on each edge of the sum, before and after.
        """
        if self.mean is None or not (length := np.linalg.norm(self.mean).item()):
            return total, noise
        own_noise, count = _MEAN_NOISE_PER_HEAD_NOISE * self.noise, max(total["count"].item(), 1)
        # It was stored shrunk, by the share of its squared length that was noise.
        whole = (length + math.hypot(length, 2 * own_noise * math.sqrt(self.mean.size))) / 2
        subjects = (noise / own_noise) ** 2 / count
        sums = total["edge_sum"] + subjects * whole / length * self.mean
        pooled = {"edge_sum": sums, "count": np.array([count + subjects])}
        return pooled, math.hypot(noise, subjects * own_noise)

    def share_of(self, subjects: float) -> float:
        """Return the weight of a step of this many effective subjects, from 0 to 1."""
        return subjects / (subjects + self.subjects)
