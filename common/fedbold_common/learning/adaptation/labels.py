"""Use a scanner's few known diagnoses. Whoever is labelled gets an answer from the other labels."""

import math
from dataclasses import dataclass

import numpy as np

from fedbold_common.arrays import Arrays
from fedbold_common.data.quality.pairs import likely_pairs, people
from fedbold_common.evaluation.metrics import MIN_CLASS_SIZE, auc_difference
from fedbold_common.learning.adaptation.step import Batch, Step, Target
from fedbold_common.learning.evidence import expected_separation, separation_of

_FOLDS = 10
_RIDGE = 1.5
_PRIOR_DEVIATION = 0.25
"""How far a model's separation at one site is expected to lie from its usual one."""
_SMALL_SEPARATION = 0.8
_MIN_SEPARATION = 0.1
"""Labels never turn the ranking round: a model that fails here gives flat probabilities."""


@dataclass(frozen=True, eq=False)
class KnownLabels:
    """The labelled subjects' `places` among a scanner's, and their `values`, 0 or 1.

    `separation` is what the model is expected to reach, in class deviations.
    """

    places: np.ndarray
    values: np.ndarray
    people: np.ndarray
    """Whose each label is. Two visits of one person have the same number."""
    separation: float

    @classmethod
    def of(cls, target: Target) -> "KnownLabels":
        labels, ids = target.known.labels, target.cohort.ids
        places = np.array([place for place, each in enumerate(ids) if each in labels], int)
        separation = expected_separation(
            target.evidence, target.head_noise, target.encoder.settings
        )
        if auc := target.options.expected_auc:
            separation = separation_of(auc)
        pairs = likely_pairs(target.cohort.subjects) if len(places) else []
        values = np.array([labels[ids[place]] for place in places], int)
        return cls(places, values, people(len(ids), pairs)[places], separation)

    def folds(self) -> list[tuple["KnownLabels", np.ndarray]]:
        """The labels kept, and the places held out. Each fold has its share of both classes."""
        _, first, person = np.unique(self.people, return_index=True, return_inverse=True)
        fold = (np.argsort(np.argsort(self.values[first], kind="stable")) % _FOLDS)[person]
        return [
            (
                KnownLabels(
                    self.places[fold != each],
                    self.values[fold != each],
                    self.people[fold != each],
                    self.separation,
                ),
                self.places[fold == each],
            )
            for each in np.unique(fold)
        ]

    def prevalence(self) -> float:
        """Laplace's rule, which is never 0 or 1."""
        return float(self.values.sum() + 1) / (len(self.values) + 2)

    def improve_head(self, logits: np.ndarray, features: np.ndarray) -> Arrays:
        """Return `weights` on `features` to add to the logits, and those that each fold leaves.

        There are none unless the held-out AUC gains by more than chance explains.
        """
        if np.bincount(self.values, minlength=2).min() < MIN_CLASS_SIZE:
            return {}
        weights, mean = self._residual_weights(logits, features), features.mean(axis=0)
        improved, by_fold = logits.copy(), []
        for kept, held in self.folds():
            by_fold.append(kept._residual_weights(logits, features).astype(np.float32))
            improved[held] += (features[held] - mean) @ by_fold[-1]
        _, (lower, _) = auc_difference(self.values, improved[self.places], logits[self.places])
        if not lower > 0:
            return {}
        # Every fold's head gives the mean subject the same logit.
        offsets = (weights - by_fold) @ mean
        return {"weights": weights, "fold_weights": np.array(by_fold), "fold_offsets": offsets}

    def fitted_separation(self, logits: np.ndarray) -> float:
        """Twenty labels alone give a wild separation, so they only move the expected one."""
        if not len(self.values):
            return self.separation
        scores = (logits[self.places] - logits.mean()) / max(logits.std(), 1e-12)
        centred = self.values - self.values.mean()
        precision = _PRIOR_DEVIATION**-2
        # A gap is in deviations of all the scores, which a large separation widens.
        widened = math.sqrt(1 + self.values.var() * self.separation**2)
        expected = max(self.separation / widened, min(self.separation, _SMALL_SEPARATION))
        gap = (centred @ scores + precision * expected) / (centred @ centred + precision)
        within = np.sqrt(max(1 - self.values.var() * gap**2, 0.05))
        return max(float(gap / within), _MIN_SEPARATION)

    def _residual_weights(self, logits: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Ridge regression of what the logits leave unexplained, in the logits' own units."""
        slope = self.values.var() * self.fitted_separation(logits) / max(logits.std(), 1e-12)
        residuals = self.values / slope - logits[self.places]
        rows = features[self.places] - features[self.places].mean(axis=0)
        kernel = (rows @ rows.T).astype(float)
        ridge = max(_RIDGE * kernel.diagonal().mean(), 1e-12) * np.eye(len(rows))
        return np.linalg.solve(kernel + ridge, residuals - residuals.mean()) @ rows


class LearnFromLabels(Step):
    """Add a second head, fitted on the labels, if it beats the model on held-out subjects."""

    def fit(self, target: Target) -> None:
        self.arrays = KnownLabels.of(target).improve_head(target.logits, target.final_features)
        if self.arrays:
            target.done("a head improved by labels")

    def transform(self, batch: Batch) -> None:
        if (weights := self.arrays.get("weights")) is None:
            return
        term = batch.final_features @ weights
        for place in np.flatnonzero(batch.label_fold >= 0):
            fold = batch.label_fold[place]
            own = batch.final_features[place] @ self.arrays["fold_weights"][fold]
            term[place] = own + self.arrays["fold_offsets"][fold]
        batch.add(term, lambda rows: weights)
