"""The answers of sharing methods, plug-ins and head motion. No target label reaches this file."""

import functools
import inspect
import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import JsonValue
from scipy.special import expit
from scipy.stats import rankdata

from fedbold_common.arrays import Arrays
from fedbold_common.data.cohort import Cohort
from fedbold_common.errors import FedboldError
from fedbold_common.models.model_file import Model
from fedbold_common.sharing import methods as sharing
from fedbold_common.sharing.base import labels_of
from fedbold_common.sharing.features import pearson_edges
from fedbold_scenarios.baselines import BASELINES
from fedbold_scenarios.studies.cache import WorkCache, code_digest, digest
from fedbold_scenarios.studies.methods import Method, SharingMethod, installed_methods
from fedbold_scenarios.studies.tasks import Split, StudyTask


@dataclass(frozen=True, eq=False)
class Outcome:
    """One method's answers on one task and seed, a value for each of `subjects`.

    `history` has a row of predictions for each round. The grids have a row for each pair of
    thresholds.
    """

    task: StudyTask
    method: Method
    seed: int
    subjects: list[str]
    probabilities: np.ndarray
    predictions: np.ndarray
    history: np.ndarray | None = None
    grid_probabilities: np.ndarray | None = None
    grid_predictions: np.ndarray | None = None


def sharing_answers(
    method: SharingMethod, split: Split, seed: int, prevalence: float | None, cache: WorkCache
) -> Arrays:
    kind = method.features or sharing.default_features(method.kind)
    known = {"prevalence": prevalence} if method.knows_prevalence and prevalence else {}

    @functools.cache
    def features() -> tuple[np.ndarray, np.ndarray]:
        cohorts = [*(source.cohort for source in split.sources.values()), split.target]
        *sources, target = (sharing.site_features(pearson_edges(each), kind) for each in cohorts)
        return sources[0] if len(sources) == 1 else np.vstack(sources), target

    def solve(settings: Mapping[str, JsonValue]) -> Arrays:
        estimator = sharing.make_estimator(method.kind, {**settings, **known}, seed)

        def compute() -> Arrays:
            source, target = features()
            found = sharing.fit_predict(estimator, source, split.source_labels, target)
            answers = {"probabilities": found.probabilities, "predictions": found.predictions}
            return answers | ({} if found.history is None else {"history": found.history})

        # The seed is in the key only where the estimator has one.
        choices = method.kind, kind, repr(estimator.get_params())
        return cache.arrays(digest(code_digest(), split.digest, choices), compute)

    grid = [solve(settings) for settings in method.grid_settings()]
    parts = ("probabilities", "predictions") if grid else ()
    cells = {f"grid_{part}": np.array([cell[part] for cell in grid]) for part in parts}
    return solve(method.settings) | cells


def motion_answers(target: Cohort) -> Arrays:
    """Call positive the half of the site that moved more. An unknown value counts as the median.

    Empty if no subject's motion is known.
    """
    values = np.array([subject.mean_fd for subject in target.subjects], float)
    if np.isnan(values).all():
        return {}
    ranks = rankdata(np.nan_to_num(values, nan=np.nanmedian(values)))
    return answers_of(ranks / (len(values) + 1))


def answers_of(probabilities: np.ndarray) -> Arrays:
    return {"probabilities": probabilities, "predictions": labels_of(probabilities)}


def join_folds(folds: Sequence[Arrays]) -> Arrays:
    """One fold's subjects after another's. Folds differ in their rounds, so those are dropped."""
    if len(folds) == 1:
        return folds[0]
    names = folds[0].keys() - {"history"}
    return {name: np.concatenate([fold[name] for fold in folds], axis=-1) for name in names}


@dataclass(frozen=True)
class Plugin:
    """A class that a study names, and the arguments that it is built with."""

    name: str
    kind: type
    arguments: dict[str, Any]

    @classmethod
    def load(
        cls, name: str, needs: str, settings: Mapping[str, object], seed: int, device: str
    ) -> "Plugin":
        """`needs` is the method that the class must have: `fit` or `adapt`."""
        kind = _import(name)
        scores = hasattr(kind, "predict_proba") or hasattr(kind, "decision_function")
        if not (inspect.isclass(kind) and hasattr(kind, needs) and scores):
            raise FedboldError(
                f"{name} cannot be used here: it must be a class with the method {needs}, and "
                "with predict_proba or decision_function."
            )
        signature = inspect.signature(kind)
        given = {"random_state": seed, "device": device}
        arguments = {key: given[key] for key in given if key in signature.parameters}
        try:
            signature.bind(**arguments | dict(settings))
        except TypeError as error:
            known = ", ".join(signature.parameters) or "none"
            raise FedboldError(f"Bad settings for {name}: {error}. It has {known}.") from error
        return cls(name, kind, arguments | dict(settings))

    @property
    def digest(self) -> str:
        """A cache key that changes with the arguments, and with any file of the package."""
        module = self.kind.__module__
        return digest(code_digest(module), module, self.kind.__qualname__, self.arguments)

    def fit_and_answer(self, split: Split) -> Arrays:
        estimator = self.kind(**self.arguments)
        source = [series for each in split.sources.values() for series in _series(each.cohort)]
        if "X_target" in inspect.signature(estimator.fit).parameters:
            estimator.fit(source, split.source_labels, X_target=_series(split.target))
        else:
            estimator.fit(source, split.source_labels)
        return self._answer(estimator, split.target)

    def adapt_and_answer(self, model: Model, target: Cohort) -> Arrays:
        estimator = self.kind(**self.arguments)
        estimator.adapt(model, _series(target))
        return self._answer(estimator, target)

    def _answer(self, estimator: Any, target: Cohort) -> Arrays:
        if hasattr(estimator, "predict_proba"):
            table = np.asarray(estimator.predict_proba(_series(target)), float)
        else:
            positive = expit(np.asarray(estimator.decision_function(_series(target)), float))
            table = np.stack([1 - positive, positive], axis=-1)
        if table.shape != (len(target), 2) or not ((table >= 0) & (table <= 1)).all():
            raise FedboldError(
                f"{self.name} gave no usable answer for its {len(target)} subjects. predict_proba "
                "must give two columns from 0 to 1, and decision_function one number a subject."
            )
        return answers_of(table[:, 1].copy())


def _import(name: str) -> Any:
    try:
        return pkgutil.resolve_name(installed_methods().get(name, name))
    except (ImportError, AttributeError, ValueError) as error:
        remedy = "Check the name, and install its package beside fedbold."
        if name in BASELINES:
            remedy = "Install fedbold with its extra, as fedbold[baselines]."
        raise FedboldError(f"The method {name} cannot be loaded ({error}). {remedy}") from error


def _series(cohort: Cohort) -> list[np.ndarray]:
    """Copies, so that one method cannot change what the next one sees."""
    return [np.concatenate(subject.runs) for subject in cohort.subjects]
