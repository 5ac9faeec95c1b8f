"""What the estimator does once it holds a model: answer, report and save."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted

from fedbold._data import Scans, as_cohort, warn_of
from fedbold._library import Plugin, library_call
from fedbold._linear import head_weights, source_edges
from fedbold._target import AdaptedTarget, Report, by_id, knowledge
from fedbold_common import files
from fedbold_common.data.atlases import map_cohort
from fedbold_common.data.cohort import Cohort
from fedbold_common.encoders.lookup import encoder_of
from fedbold_common.errors import FedboldError
from fedbold_common.learning.adaptation import SiteKnowledge
from fedbold_common.learning.adaptation.frozen import FrozenSite
from fedbold_common.learning.prediction import Predictions, predict, predict_unadapted
from fedbold_common.models.model_file import Model

_MOTION = {"mean_fd": True}


class FittedClassifier(ClassifierMixin, TransformerMixin, BaseEstimator):
    """The half of `SourceFreeClassifier` that learns nothing."""

    # With scikit-learn's metadata routing on, these methods get `mean_fd` without being asked.
    __metadata_request__fit = __metadata_request__score = _MOTION
    __metadata_request__predict = __metadata_request__predict_proba = _MOTION
    __metadata_request__decision_function = __metadata_request__transform = _MOTION

    encoder: Plugin | None
    settings: Mapping[str, Any] | None
    device: str
    classes_: np.ndarray
    model_: Model
    _positive_is_last: bool
    _target: AdaptedTarget | None
    _target_atlas: str | None

    def answers(
        self,
        X: Scans,
        *,
        mean_fd: ArrayLike | None = None,
        covariates: Mapping[str, ArrayLike] | None = None,
        scanners: ArrayLike | None = None,
    ) -> Predictions:
        """All that fedbold says about each subject, as in `predictions.csv`.

        Scans that `adapt` saw get the answers that it gave them. For new scans, give the
        `mean_fd`, `covariates` and `scanners` that `adapt` had, here and to the methods below.

        Returns
        -------
        Predictions
            Arrays of shape (subjects,), such as `score`, `percentile` and `decision`.
        """
        check_is_fitted(self)
        cohort = self._cohort(X, self._target_atlas, mean_fd)
        known = knowledge(cohort, covariates, scanners)
        if self.model_.card.kind == "source" and (known.covariates or known.scanners):
            raise FedboldError("`covariates` and `scanners` would be ignored. Call `adapt` first.")

        def answer(some: Cohort, known: SiteKnowledge) -> Predictions:
            with library_call(self.encoder, self.settings):
                if self.model_.card.kind == "source":
                    return predict_unadapted(self.model_, some, self.device)
                found = predict(self.model_, some, self.device, known=known)
            warn_of(found.warnings)
            return found

        if known.covariates and not self._adjusts_for_covariates():
            raise FedboldError("`covariates` would be ignored, as `adapt` was given none.")
        return (
            self._target.answers(cohort, known, answer) if self._target else answer(cohort, known)
        )

    def decision_function(self, X: Scans, **about: Any) -> np.ndarray:
        """A score of shape (subjects,), which is higher for `classes_[1]`."""
        score = self.answers(X, **about).score
        return score if self._positive_is_last else -score

    def predict_proba(self, X: Scans, **about: Any) -> np.ndarray:
        """Probabilities of shape (subjects, 2), in the order of `classes_`."""
        positive = _required(self.answers(X, **about).probability, "`prevalence` or `labels`")
        table = np.column_stack([1 - positive, positive])
        return table if self._positive_is_last else table[:, ::-1]

    def predict(self, X: Scans, **about: Any) -> np.ndarray:
        """Return one of `classes_` for each subject.

        After `adapt`, the threshold is that of the prevalence or the controls. It is not a
        probability of one half, so a call may differ from the larger column of `predict_proba`.
        """
        calls = _required(
            self.answers(X, **about).prediction, "`prevalence`, `controls` or `labels`"
        )
        return self.classes_[(calls == self._positive_is_last).astype(int)]

    def score(
        self, X: Scans, y: ArrayLike, sample_weight: ArrayLike | None = None, **about: Any
    ) -> float:
        """Return the accuracy of `predict`."""
        return float(accuracy_score(y, self.predict(X, **about), sample_weight=sample_weight))

    def transform(self, X: Scans, **about: Any) -> np.ndarray:
        """Return each subject's features, of shape (subjects, features).

        For the connectome encoder they are edges, in the order of `numpy.triu_indices(regions, 1)`.
        After `adapt` they are centred on the scanner, and the confounds are removed.
        """
        check_is_fitted(self)
        with library_call(self.encoder, self.settings):
            encoder = encoder_of(self.model_.card, self.device)
        if (
            self.model_.card.kind == "source"
            and encoder.features_are_edges
            and not about.keys() - {"mean_fd"}
        ):
            return source_edges(self.model_, encoder, self._cohort(X, None, about.get("mean_fd")))
        return self.answers(X, **about).features

    @property
    def coef_(self) -> np.ndarray:
        """The head's weights on what `transform` gives, with a row for each adapted scanner."""
        check_is_fitted(self)
        with library_call(self.encoder, self.settings):
            weights = head_weights(self.model_, encoder_of(self.model_.card, "cpu"))
        return weights.copy() if self._positive_is_last else -weights

    def report(self, y: ArrayLike | None = None, *, out: str | Path | None = None) -> Report:
        """The report of the last `adapt`, as `site-client adapt` writes it. A notebook shows it.

        Parameters
        ----------
        y : array of shape (subjects,), optional
            The target's diagnoses, with None or NaN where unknown, to score the answers by.
        out : str or Path, optional
            A new folder for the whole run, with `report.html` and `predictions.csv`.
        """
        check_is_fitted(self)
        if not self._target:
            raise FedboldError("A report describes an adaptation. Call `adapt` first.")
        return self._target.report(out, self._coded(self._target.cohort, y))

    def save(self, path: str | Path, *, adapted: bool | None = None) -> None:
        """Write a model file. An existing file is never replaced.

        Parameters
        ----------
        path : str or Path
            Such as "asd.safetensors".
        adapted : bool, optional
            Needed after `adapt`. False writes the source model, which a coordinator can publish.
            True writes the adapted model, which holds the target's features and must stay there.
        """
        check_is_fitted(self)
        is_adapted = self.model_.card.kind == "adapted"
        if adapted is None and is_adapted:
            raise FedboldError(
                "An adapted model holds its subjects' features, with no privacy. Give "
                "`adapted=True` to save it for this site, or `adapted=False` for the source model."
            )
        model = self.model_ if adapted else getattr(self, "source_model_", None)
        if model is None or (adapted and not is_adapted):
            raise FedboldError(f"There is no {'adapted' if adapted else 'source'} model to save.")
        files.require_new_file(Path(path))
        model.save(path)

    def _hold(self, model: Model, classes: np.ndarray, positive_is_last: bool) -> Self:
        """Replace all that an earlier `fit` or `adapt` left."""
        for name in ("adaptation_", "source_model_"):
            self.__dict__.pop(name, None)
        if model.card.kind == "source":
            self.source_model_ = model
        self.model_, self.classes_, self._positive_is_last = model, classes, positive_is_last
        self._target, self._target_atlas = None, None
        return self

    def _adjusts_for_covariates(self) -> bool:
        confounds = FrozenSite.load(self.model_.weights).about.scanners[0].confounds
        return bool(confounds and confounds.columns)

    def _cohort(self, X: Scans, atlas: str | None, mean_fd: ArrayLike | None) -> Cohort:
        wanted = self.model_.card.atlas
        return map_cohort(as_cohort(X, atlas or wanted, mean_fd), wanted)

    def _coded(self, cohort: Cohort, labels: ArrayLike | None) -> dict[str, int]:
        """The known labels by id, as 1 for the model's positive class and 0 for the other."""
        classes = self.classes_.tolist()
        given = {} if labels is None else by_id(cohort, labels, "labels")
        if strange := [each for each in given.values() if each not in classes]:
            raise FedboldError(
                f"The label {strange[0]!r} is not among the classes {classes}. Give None or NaN "
                "for an unknown one."
            )
        positive = classes[self._positive_is_last]
        return {each: int(label == positive) for each, label in given.items()}


def _required(answers: np.ndarray | None, needs: str) -> np.ndarray:
    if answers is None:
        raise FedboldError(
            f"Scans alone cannot tell how many are patients. Give `adapt` {needs}, or rank the "
            "subjects with `decision_function`."
        )
    return answers
