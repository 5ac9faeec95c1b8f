"""MaLRR: multi-site adaptation by low-rank representation (Wang et al., 2019)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import polar
from sklearn.base import BaseEstimator
from sklearn.decomposition import PCA
from sklearn.svm import SVC

from fedbold_scenarios.baselines import Series, edges

_FIRST_PENALTY, _PENALTY_GROWTH, _TOLERANCE, _MAX_ITERATIONS = 5.0, 1.01, 1e-6, 2000


class MaLRR(BaseEstimator):
    """`malrr` rewrites each source subject as a low-rank mixture of the target's, for an SVM.

    `alpha` is the price of what the mixtures leave out, and `beta` of the difference between the
    two sites' projections. We chose to work on the leading principal components of both sites'
    Pearson edges, with an orthogonal projection for the target, from which the source's differs
    sparsely. The problem is not convex, and the solver finds a local minimum.
    """

    def __init__(
        self, n_components: int = 100, alpha: float = 1.0, beta: float = 10.0, C: float = 1.0
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.beta = beta
        self.C = C

    def fit(self, X: Series, y: np.ndarray, X_target: Series) -> Self:
        both = edges([*X, *X_target]).astype(np.float64)
        self.pca_ = PCA(min(self.n_components, *both.shape), svd_solver="full").fit(both)
        self.scale_ = np.sqrt(self.pca_.explained_variance_.sum())
        source, target = self._components(X), self._components(X_target)
        self.solution_ = solve(source, target, self.alpha, self.beta)
        rewritten = self.solution_.projection @ target @ self.solution_.mixing
        self.svm_ = SVC(kernel="linear", C=self.C, class_weight="balanced").fit(rewritten.T, y)
        return self

    def decision_function(self, X: Series) -> np.ndarray:
        return self.svm_.decision_function((self.solution_.projection @ self._components(X)).T)

    def _components(self, X: Series) -> np.ndarray:
        """One column a subject, of about unit length."""
        return self.pca_.transform(edges(X)).T / self.scale_


@dataclass(frozen=True, eq=False)
class Solution:
    """`source_projection @ source == projection @ target @ mixing + error`."""

    projection: np.ndarray
    source_projection: np.ndarray
    mixing: np.ndarray
    error: np.ndarray


def solve(source: np.ndarray, target: np.ndarray, alpha: float, beta: float) -> Solution:
    """Minimise `|Z|_* + alpha |E|_1 + beta |D|_1` with `(P + D) source = P target Z + E`.

    P is orthogonal, and a column of `source` or `target` is a subject. This is the inexact
    augmented Lagrangian method, where Ps is P + D, and F the copy of Z that has the nuclear norm.
    """
    identity = np.eye(len(source))
    # The problem is not convex. From zeros, the source's projection shrinks and does not recover.
    Z = np.linalg.lstsq(target, source)[0]
    P, D, E = identity, np.zeros_like(identity), source - target @ Z
    source_inverse = np.linalg.inv(source @ source.T + identity)
    target_inverse = np.linalg.inv(target.T @ target + np.eye(len(Z)))
    multipliers, penalty = [np.zeros_like(each) for each in (Z, E, D)], _FIRST_PENALTY
    for _ in range(_MAX_ITERATIONS):
        on_rank, on_fit, on_projection = (each / penalty for each in multipliers)
        left, values, right = np.linalg.svd(Z + on_rank, full_matrices=False)
        F = (left * _shrink(values, 1 / penalty)) @ right
        Ps = ((P @ target @ Z + E - on_fit) @ source.T + P + D - on_projection) @ source_inverse
        Z = target_inverse @ ((P @ target).T @ (Ps @ source - E + on_fit) + F - on_rank)
        E = _shrink(Ps @ source - P @ target @ Z + on_fit, alpha / penalty)
        D = _shrink(Ps - P + on_projection, beta / penalty)
        P, _ = polar((Ps @ source - E + on_fit) @ (target @ Z).T + Ps - D + on_projection)
        gaps = Z - F, Ps @ source - P @ target @ Z - E, Ps - P - D
        if max(np.abs(gap).max() for gap in gaps) < _TOLERANCE:
            break
        multipliers = [each + penalty * gap for each, gap in zip(multipliers, gaps, strict=True)]
        penalty *= _PENALTY_GROWTH
    return Solution(P, Ps, Z, E)


def _shrink(values: np.ndarray, amount: float) -> np.ndarray:
    return np.sign(values) * np.maximum(np.abs(values) - amount, 0)
