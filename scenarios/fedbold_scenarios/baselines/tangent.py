"""The script that a nilearn user would write."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from nilearn.connectome import ConnectivityMeasure
from sklearn.svm import LinearSVC


class TangentSVM:
    """`tangent-svm` is nilearn's tangent features and a linear SVM, both with their defaults."""

    def fit(self, X: Sequence[np.ndarray], y: np.ndarray) -> Self:
        self.measure_ = ConnectivityMeasure(kind="tangent", vectorize=True, standardize=False)
        self.svm_ = LinearSVC(random_state=0).fit(self.measure_.fit_transform(_double(X)), y)
        return self

    def decision_function(self, X: Sequence[np.ndarray]) -> np.ndarray:
        return self.svm_.decision_function(self.measure_.transform(_double(X)))


def _double(X: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [series.astype(np.float64) for series in X]
