"""Rival methods that studies run through the plug-in interface. No site needs them.

Each takes a list of (time points, regions) arrays. Its docstring says which choices are ours.
"""

from collections.abc import Sequence

import numpy as np

from fedbold_common.connectivity import pearson_edges, to_matrices
from fedbold_common.data.cohort import Subject

_CLASSES = {
    "tangent-svm": "tangent:TangentSVM",
    "nf-svm": "graph_measures:NodeMeasureSVM",
    "gf-svm": "graph_measures:GraphMeasureSVM",
    "pcc-xgb": "boosting:BoostedEdges",
    "malrr": "low_rank:MaLRR",
    "dann": "dann:DANN",
    "raincoat": "raincoat:Raincoat",
    "ufa-net": "ufa_net:UFANet",
    "cdcl": "cdcl:CDCL",
}
BASELINES = {name: f"{__name__}.{place}" for name, place in _CLASSES.items()}
"""Each method's name in a study, and its `module:Class`."""

Series = Sequence[np.ndarray]
"""For each subject, z-scored series of shape (time points, regions)."""


def edges(X: Series) -> np.ndarray:
    return np.array([pearson_edges([series]) for series in X])


def correlations(series: np.ndarray) -> np.ndarray:
    """Return the Pearson matrix, with zeros on its diagonal and for a lost region."""
    return to_matrices(pearson_edges([series]))


def subjects(X: Series) -> list[Subject]:
    return [Subject(str(number), (series,)) for number, series in enumerate(X)]
