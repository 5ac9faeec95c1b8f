"""Classifiers that learn from the source alone."""

import numpy as np
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

from fedbold_common.resources import available_cores
from fedbold_common.sharing.base import TransferClassifier


class SourceSVM(TransferClassifier):
    """A linear SVM on the source alone: the baseline of Shi et al. (2021), section 5.2.

    Parameters
    ----------
    folds : int
        For the cross-validation on the source that chooses C, from 2^-5 to 2^5.

    Attributes
    ----------
    C_ : float
        The chosen penalty.

    Examples
    --------
    >>> random = np.random.default_rng(0)
    >>> y = np.arange(40) % 2
    >>> X, X_target = random.normal(size=(2, 40, 30)) + 3 * y[:, None]
    >>> SourceSVM().fit(X, y, X_target).predict(X_target)[:4]
    array([0, 1, 0, 1])
    """

    def __init__(self, folds: int = 5) -> None:
        self.folds = folds

    def _fit(self, X: np.ndarray, y: np.ndarray, X_target: np.ndarray) -> None:
        grid = {"C": 2.0 ** np.arange(-5, 6)}
        folds = min(self.folds, int(np.bincount(y).min()))
        search = GridSearchCV(SVC(kernel="precomputed"), grid, cv=folds).fit(X @ X.T, y)
        svm = search.best_estimator_
        self.C_ = svm.C
        self.coef_ = svm.dual_coef_[0].astype(X.dtype) @ X[svm.support_]
        self.intercept_ = svm.intercept_[0]

    def _probability(self, X: np.ndarray) -> np.ndarray:
        return expit(X @ self.coef_ + self.intercept_)


class SourceForest(TransferClassifier):
    """A random forest: PCC-RF of Fang et al. (2023) when its features are Pearson edges.

    Parameters
    ----------
    n_estimators, random_state : int
        As in scikit-learn's `RandomForestClassifier`.

    Examples
    --------
    >>> random = np.random.default_rng(0)
    >>> y = np.arange(40) % 2
    >>> X, X_target = random.normal(size=(2, 40, 30)) + 3 * y[:, None]
    >>> SourceForest(n_estimators=10).fit(X, y, X_target).predict(X_target)[:4]
    array([0, 1, 0, 1])
    """

    def __init__(self, n_estimators: int = 300, random_state: int = 0) -> None:
        self.n_estimators = n_estimators
        self.random_state = random_state

    def _fit(self, X: np.ndarray, y: np.ndarray, X_target: np.ndarray) -> None:
        forest = RandomForestClassifier(**self.get_params(), n_jobs=available_cores()).fit(X, y)
        # Threads grow the same trees, but would add up their votes in any order.
        self.forest_ = forest.set_params(n_jobs=None)

    def _probability(self, X: np.ndarray) -> np.ndarray:
        return self.forest_.predict_proba(X)[:, 1]
