"""PCC-XGB: gradient-boosted trees on the Pearson edges."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator
from xgboost import XGBClassifier

from fedbold_scenarios.baselines import Series, edges


class BoostedEdges(BaseEstimator):
    """`pcc-xgb` is XGBoost on the Pearson edges.

    We chose XGBoost's own defaults, which draw no random numbers, with exact splits.
    """

    def __init__(self, n_estimators: int = 100, max_depth: int = 6, learning_rate: float = 0.3):
        self.n_estimators = n_estimators
        self.max_depth = max_depth
        self.learning_rate = learning_rate

    def fit(self, X: Series, y: np.ndarray) -> Self:
        # With a few hundred subjects, exact splits are quicker than histograms.
        self.trees_ = XGBClassifier(tree_method="exact", **self.get_params()).fit(edges(X), y)
        return self

    def predict_proba(self, X: Series) -> np.ndarray:
        return self.trees_.predict_proba(edges(X))
