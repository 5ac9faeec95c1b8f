"""The sharing methods by name, and the features that each is given."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fedbold_common.errors import FedboldError
from fedbold_common.sharing.base import TransferClassifier, check_settings, labels_of
from fedbold_common.sharing.baselines import SourceForest, SourceSVM
from fedbold_common.sharing.features import tangent_edges
from fedbold_common.sharing.jda import JDA, TCA
from fedbold_common.sharing.propagation import DALSC
from fedbold_common.sharing.three_way import ThreeWayJDA

Features = Literal["pearson", "tangent"]

THREE_WAY = "jda-3wd"
METHODS: dict[str, type[TransferClassifier]] = {
    "svm": SourceSVM,
    "random-forest": SourceForest,
    "tca": TCA,
    "jda": JDA,
    "dalsc": DALSC,
    THREE_WAY: ThreeWayJDA,
}


@dataclass(frozen=True, eq=False)
class MethodResult:
    """A value for each target subject. `history` has a row of predictions for each round."""

    probabilities: np.ndarray
    predictions: np.ndarray
    history: np.ndarray | None = None
    regions: np.ndarray | None = None


def make_estimator(
    name: str, settings: Mapping[str, object] | None = None, seed: int = 0
) -> TransferClassifier:
    """Only `random-forest` uses the seed: the others are deterministic."""
    if name not in METHODS:
        raise FedboldError(f"There is no sharing method {name!r}. Use {', '.join(METHODS)}.")
    estimator = METHODS[name]()
    known = estimator.get_params()
    if unknown := set(settings or {}) - set(known):
        raise FedboldError(
            f"{name} has no setting {min(unknown)!r}. Its settings are {', '.join(known)}."
        )
    seeded = {"random_state": seed} if "random_state" in known else {}
    estimator.set_params(**seeded | check_settings(settings or {}))
    if isinstance(estimator, ThreeWayJDA):
        estimator.thresholds()
    return estimator


def default_features(name: str) -> Features:
    """The baselines keep the paper's Pearson edges, so that they remain its baselines."""
    return "tangent" if name == THREE_WAY else "pearson"


def site_features(edges: np.ndarray, features: Features) -> np.ndarray:
    return tangent_edges(edges) if features == "tangent" else edges


def fit_predict(
    estimator: TransferClassifier, source: np.ndarray, labels: np.ndarray, target: np.ndarray
) -> MethodResult:
    estimator.fit(source, labels, target)
    if isinstance(estimator, JDA):
        regions = estimator.regions_ if isinstance(estimator, ThreeWayJDA) else None
        history = labels_of(estimator.history_, estimator.threshold_)
        return MethodResult(estimator.history_[-1], history[-1].copy(), history, regions)
    probabilities = estimator.predict_proba(target)[:, 1].astype(np.float64)
    return MethodResult(probabilities, labels_of(probabilities))
