"""The head that a training continues from, and how much it weighs against the new subjects."""

import math
from dataclasses import dataclass

import numpy as np

from fedbold_common.encoders.head import HEAD_BIAS, HEAD_WEIGHT
from fedbold_common.encoders.interface import Encoder
from fedbold_common.encoders.lookup import encoder_of
from fedbold_common.learning.head_features import detail_count
from fedbold_common.models.card import TrainingStep
from fedbold_common.models.model_file import Model

_NOISE_WEIGHT = 1.5


def effective_subjects(subjects: float, head_noise: float, features: int) -> float:
    """Return how many subjects with no noise would give as good a gradient as these do with it."""
    return subjects / (1 + _NOISE_WEIGHT * features * subjects * head_noise * head_noise)


def steps_of(model: Model) -> tuple[TrainingStep, ...]:
    """Return the trainings that made a source model. A card lists them only if it has several."""
    card = model.card
    features = min(encoder_of(card, "cpu").feature_count, _NETWORK_PAIRS)
    only = TrainingStep(
        sites=card.sites,
        subjects=card.cohort_size,
        effective_subjects=effective_subjects(card.cohort_size, card.head_noise, features),
        privacy=card.privacy,
        public_data=card.public_data,
    )
    return card.steps or (only,)


_NETWORK_PAIRS = 78
"""A head that reads every edge had so little noise that its networks' share is the measure."""


@dataclass(frozen=True, eq=False)
class ParentHead:
    """A source model's head, over both blocks of `HeadFeatures`, with what it knows."""

    weight: np.ndarray
    bias: float
    subjects: float
    """Its effective subjects, over all of its steps."""
    noise: float
    feature_length: float

    @classmethod
    def of(cls, model: Model, encoder: Encoder) -> "ParentHead":
        """Place the head. `encoder` is the model's own, perhaps with networks over its edges."""
        card, head = model.card, model.weights[HEAD_WEIGHT].astype(float)
        size, detail = encoder.feature_count, detail_count(encoder)
        reads_edges = detail and not card.settings.get("networks")
        weight = np.pad(head, (size, 0) if reads_edges else (0, detail)) * card.feature_length
        subjects = math.fsum(step.effective_subjects for step in steps_of(model))
        bias = model.weights[HEAD_BIAS].item()
        return cls(weight, bias, subjects, card.head_noise, card.feature_length)

    def share_of(self, subjects: float) -> float:
        """Return the weight of a step of this many effective subjects, from 0 to 1."""
        return subjects / (subjects + self.subjects)
