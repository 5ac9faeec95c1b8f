"""What every sharing estimator has in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt, ValidationError
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_array, check_is_fitted, check_X_y

from fedbold_common.decisions import Costs
from fedbold_common.errors import FedboldError
from fedbold_common.records import Record

MIN_PER_CLASS = 2
MIN_TARGET_SUBJECTS = 5
FLOATS = (np.float32, np.float64)

Share = Annotated[float, Field(gt=0, lt=1)]
Threshold = Annotated[float, Field(ge=0, le=1)]


class _Ranges(Record):
    """The values that each estimator's settings may take. The defaults are the estimators'."""

    n_components: PositiveInt | None = None
    regulariser: PositiveFloat | None = None
    C: PositiveFloat | None = None
    max_iter: PositiveInt | None = None
    neighbours: PositiveInt | None = None
    spread: Share | None = None
    delta: Threshold | None = None
    alpha: Threshold | None = None
    beta: Threshold | None = None
    costs: Costs | None = None
    prevalence: Share | None = None
    folds: Annotated[int, Field(ge=2)] | None = None
    n_estimators: PositiveInt | None = None
    random_state: Annotated[int, Field(ge=0)] | None = None


def check_settings(settings: Mapping[str, object]) -> dict[str, Any]:
    """`settings` in their proper types, or an error that names the one out of range."""
    try:
        checked = _Ranges.model_validate(settings)
    except ValidationError as error:
        first = error.errors()[0]
        raise FedboldError(f"Bad setting {first['loc'][0]!r}: {first['msg']}.") from error
    return {name: getattr(checked, name) for name in settings}


class TransferClassifier(ClassifierMixin, BaseEstimator, ABC):
    """A binary classifier fitted on a labelled source and an unlabelled target."""

    threshold_ = 0.5
    """A subject is predicted positive from this probability up."""

    def fit(self, X: np.ndarray, y: np.ndarray, X_target: np.ndarray) -> Self:
        """Fit on a labelled source and an unlabelled target.

        Parameters
        ----------
        X : array of shape (source subjects, features)
        y : array of shape (source subjects,)
            1 for patients and 0 for controls, with two or more of each.
        X_target : array of shape (target subjects, features)
            Five subjects or more.
        """
        check_settings(self.get_params())
        X, y = check_X_y(X, y, dtype=FLOATS)
        X_target = check_array(X_target, dtype=FLOATS)
        if X.shape[1] != X_target.shape[1]:
            raise FedboldError(
                f"The source has {X.shape[1]} features and the target {X_target.shape[1]}. "
                "Use one atlas for both."
            )
        if not np.isin(y, (0, 1)).all() or min((y == 0).sum(), (y == 1).sum()) < MIN_PER_CLASS:
            raise FedboldError(
                f"The source needs labels 1 and 0, with {MIN_PER_CLASS} subjects or more of each."
            )
        if len(X_target) < MIN_TARGET_SUBJECTS:
            raise FedboldError(
                f"The target has {len(X_target)} subjects. The sharing methods estimate its "
                f"distribution, and need {MIN_TARGET_SUBJECTS} or more."
            )
        self.classes_ = np.array([0, 1])
        self.n_features_in_ = X.shape[1]
        self._fit(X, y.astype(np.int64), X_target)
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        """Of shape (subjects, 2); the second column is the positive class."""
        check_is_fitted(self)
        positive = self._probability(check_array(X, dtype=FLOATS))
        return np.column_stack([1 - positive, positive])

    def predict(self, X: np.ndarray) -> np.ndarray:
        return labels_of(self.predict_proba(X)[:, 1], self.threshold_)

    @abstractmethod
    def _fit(self, X: np.ndarray, y: np.ndarray, X_target: np.ndarray) -> None: ...

    @abstractmethod
    def _probability(self, X: np.ndarray) -> np.ndarray: ...


def labels_of(probabilities: np.ndarray, threshold: float = 0.5) -> np.ndarray:
    return (probabilities >= threshold).astype(np.int64)
