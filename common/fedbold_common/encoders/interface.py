"""The interface between the three stages and an encoder.

An encoder holds settings and a device. Weights pass through it as named arrays, so that the
protocol and the model file need to know no encoder. `lookup.make_encoder` builds one by name.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import ClassVar, Self

import numpy as np
from pydantic import JsonValue

from fedbold_common.arrays import Arrays, ArraySpec, layout_of, require_layout
from fedbold_common.data.cohort import Subject, standardise
from fedbold_common.encoders.head import HEAD_BIAS, HEAD_WEIGHT, Scores, ridge_head, stored_vector
from fedbold_common.encoders.schedule import Schedule
from fedbold_common.encoders.settings import EncoderSettings
from fedbold_common.encoders.views import VIEW_NAMES, ViewName, stretches
from fedbold_common.errors import FedboldError
from fedbold_common.job import Job
from fedbold_common.models.card import Card, Recipe
from fedbold_common.models.model_file import Model
from fedbold_common.privacy.accounting import mu_squared_of
from fedbold_common.privacy.mechanism import unit_rows
from fedbold_common.progress import Progress
from fedbold_common.resources import in_threads, require_memory


class Encoder(ABC):
    """Maps a subject to features. A subclass needs only `feature_count` and `features`.

    With those it trains, with privacy or without, and adapts through every step. Override
    `pretrainer` to take part in pretraining, and `fit` to train its own weights.

    Examples
    --------
    >>> class Strength(Encoder):
    ...     @property
    ...     def feature_count(self):
    ...         return self.regions
    ...
    ...     def features(self, weights, subjects):
    ...         series = [np.concatenate(subject.runs) for subject in subjects]
    ...         return np.array([each.T @ each.mean(1) / len(each) for each in series])
    """

    settings_type: ClassVar[type[EncoderSettings]] = EncoderSettings
    recipes: ClassVar[tuple[Recipe, ...]] = ("default",)
    prefers_gpu: ClassVar[bool] = False
    """Whether the device `auto` looks for a GPU."""
    zero_is_missing: ClassVar[bool] = False
    """Whether a feature of exactly zero was not measured, as with a lost region's edges."""
    features_are_edges: ClassVar[bool] = False
    """Whether each of `branch_features` is one pair of regions."""
    has_layers: ClassVar[bool] = False
    """Whether adaptation tunes the graph encoder's layers, in place of gains on the head."""
    pretraining_rounds: ClassVar[int] = 1
    """How many rounds its own `pretrainer` takes by default."""

    def __init__(self, regions: int, settings: EncoderSettings, device: str) -> None:
        self.regions = regions
        self.settings = settings
        self.device = device

    @classmethod
    def recipe_settings(cls, recipe: Recipe) -> dict[str, JsonValue]:
        """The settings that a recipe gives a new model."""
        return {}

    @property
    @abstractmethod
    def feature_count(self) -> int:
        """The length of one subject's features."""

    @abstractmethod
    def features(self, weights: Arrays, subjects: Sequence[Subject]) -> np.ndarray:
        """Of shape (subjects, features). A row depends on `weights` and that subject alone."""

    @property
    def thread_safe(self) -> bool:
        """Whether `features` may run for several subjects at once."""
        return False

    def fresh(self) -> Self:
        """A new encoder like this one, which has kept nothing of any subject."""
        return type(self)(self.regions, self.settings, self.device)

    def features_alone(self, weights: Arrays, subject: Subject) -> np.ndarray:
        """One subject's features, from a fresh encoder and a copy of the weights.

        In a batch, a row's rounding depends on its place and on the batch's size, and crafted
        weights can make a whole feature of that.
        """
        copies = {name: array.copy() for name, array in weights.items()}
        return self.fresh().features(copies, [subject])[0]

    def features_of_each(self, weights: Arrays, subjects: Sequence[Subject]) -> list[np.ndarray]:
        """Each subject's features, rounded as they would be alone."""
        return in_threads(partial(self.features_alone, weights), subjects, self.thread_safe)

    def unit_features(self, weights: Arrays) -> Callable[[Subject], np.ndarray]:
        """A function that gives a subject's features at unit length, computed alone and once."""
        return cache(lambda subject: unit_rows(self.features_alone(weights, subject)[None])[0])

    def initial_weights(self, seed: int) -> Arrays:
        """An encoder that has seen no data."""
        return {}

    def pretrainer(self, card: Card, rounds: int, seed: int) -> Job[Model]:
        """The job that makes this encoder's weights, with the sites and the terms on `card`.

        Its result has that card, with the cohort's size filled in.
        """
        raise FedboldError(f"{type(self).__name__} has no pretraining. Train it from no encoder.")

    def pretraining_job(self, card: Card, rounds: int, seed: int) -> Job[Model]:
        """The `pretrainer`, once it is seen to keep to the card. It may be a plug-in's."""
        job, terms = self.pretrainer(card, rounds, seed), card.privacy
        if (job.sites, job.terms) != (card.sites, terms) or (
            terms and job.budget > mu_squared_of(terms)
        ):
            raise FedboldError(
                f"The pretraining of {card.encoder} does not keep to the sites and privacy terms "
                "that it was given. Tell the author of the plug-in."
            )
        return job

    def for_full_training(self, weights: Arrays) -> tuple["Encoder", Arrays]:
        """What `fit` is called on, and with, given a pretrained encoder's weights."""
        return self, weights

    def fit(
        self,
        weights: Arrays,
        subjects: Sequence[Subject],
        labels: np.ndarray,
        schedule: Schedule,
        progress: Progress,
    ) -> Arrays:
        """Train with no privacy. The result has a head."""
        progress("Training", 0, 1)
        features = self.features(weights, subjects).astype(np.float32, copy=False)
        penalty = self.settings.ridge_penalty
        head = ridge_head(features, labels, penalty, self.zero_is_missing, schedule.scanners)
        progress("Training", 1, 1)
        return weights | head

    @property
    def features_are_regions(self) -> bool:
        """Whether `branch_features` are the same few channels for each region in turn."""
        return False

    def target_weights(self, source: Arrays) -> Arrays:
        """The weights that adaptation starts from. Their head reads `branch_features`."""
        return dict(source)

    def branch_features(self, weights: Arrays, subjects: Sequence[Subject]) -> np.ndarray:
        """A new float32 array of shape (branches, subjects, features), a branch for each view."""

        def viewed(subject: Subject, view: ViewName) -> np.ndarray:
            stacks = (stack for run in subject.runs for stack in stretches(run, view))
            runs = tuple(standardise(run) for stack in stacks for run in stack)
            return self.features(weights, [replace(subject, runs=runs)])[0]

        return np.array([[viewed(each, view) for each in subjects] for view in VIEW_NAMES], "f4")

    def branch_heads(self, weights: Arrays) -> tuple[np.ndarray, np.ndarray]:
        """Weights of shape (branches, features), and a bias each. One row may serve all."""
        return weights[HEAD_WEIGHT][None], weights[HEAD_BIAS]

    def join_branches(self, weights: Arrays, by_branch: np.ndarray) -> np.ndarray:
        """One logit a subject, from those of shape (subjects, branches)."""
        return by_branch.mean(1)

    def region_importance(self, weights: Arrays, subjects: Sequence[Subject]) -> np.ndarray:
        """How much each region weighs in an adapted model's scores, or zero if that is unknown."""
        return np.zeros(self.regions)

    def white_box_attacks(self, weights: Arrays, subjects: Sequence[Subject]) -> Arrays:
        """Membership scores, by attack, that only this encoder's inner weights can give."""
        return {}

    def score(self, weights: Arrays, subjects: Sequence[Subject]) -> Scores:
        """Apply a source model as it is. `learning.prediction.predict` applies an adapted one."""
        count, size = len(subjects), self.feature_count
        require_memory(12 * count * size, f"Scoring {count:,} subjects with {size:,} features each")
        weight = stored_vector(weights, HEAD_WEIGHT, size)
        bias = stored_vector(weights, HEAD_BIAS, 1).astype(float)
        rows = self.features_of_each(weights, subjects)
        logits = np.array([(row * weight).sum(dtype=float) for row in rows]) + bias
        return Scores(logits, np.stack(rows))

    def require_weights(self, model: Model) -> None:
        """Refuse an encoder or a source model whose arrays are not just those of its card."""
        expected = layout_of(self.initial_weights(0))
        if model.card.kind == "source":
            expected[HEAD_WEIGHT] = ArraySpec((self.feature_count,), "float32")
            expected[HEAD_BIAS] = ArraySpec((1,), "float32")
        require_layout(model.weights, expected, "The model does not fit its card: it")
