"""NF-SVM and GF-SVM: graph-theoretic measures of the Pearson matrix, and a linear SVM."""

from abc import ABC, abstractmethod
from typing import Self

import networkx as nx
import numpy as np
from scipy.sparse.csgraph import floyd_warshall
from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from fedbold_common.connectivity import to_edges
from fedbold_scenarios.baselines import Series, correlations


class _MeasureSVM(BaseEstimator, ABC):
    C: float

    @abstractmethod
    def measures(self, series: np.ndarray) -> np.ndarray: ...

    def fit(self, X: Series, y: np.ndarray) -> Self:
        svm = SVC(kernel="linear", C=self.C, class_weight="balanced")
        self.pipeline_ = make_pipeline(StandardScaler(), svm).fit(self._table(X), y)
        return self

    def decision_function(self, X: Series) -> np.ndarray:
        return self.pipeline_.decision_function(self._table(X))

    def _table(self, X: Series) -> np.ndarray:
        return np.array([self.measures(series).ravel() for series in X])


class NodeMeasureSVM(_MeasureSVM):
    """`nf-svm` is an SVM on six graph measures of each region.

    They are clustering, strength, local efficiency, eigenvector centrality, modularity and
    betweenness. The rest is our choice. The graph keeps the highest `density` of the correlations,
    a region's modularity is its terms in that of the Louvain partition, and the SVM is linear, on
    standardised features.
    """

    def __init__(self, density: float = 0.3, C: float = 1.0) -> None:
        self.density = density
        self.C = C

    def measures(self, series: np.ndarray) -> np.ndarray:
        """Six graph measures of every region, one a row.

        They are clustering, strength, local efficiency, eigenvector centrality, modularity and
        betweenness.
        """
        matrix = correlations(series)
        cut = np.quantile(to_edges(matrix), 1 - self.density)
        adjacency = _adjacency(matrix, max(cut, 0))
        graph = nx.from_numpy_array(adjacency, edge_attr=None)
        return np.array(
            [
                list(nx.clustering(graph).values()),
                (matrix * adjacency).sum(axis=1),
                [_efficiency(adjacency[np.ix_(near, near)]) for near in adjacency],
                # NetworkX refuses a graph with a lost region, which is not connected.
                np.abs(np.linalg.eigh(adjacency)[1][:, -1]),
                _modularity_by_node(graph, adjacency),
                list(nx.betweenness_centrality(graph).values()),
            ]
        )


class GraphMeasureSVM(_MeasureSVM):
    """`gf-svm` is an SVM on five measures of the whole graph.

    They are density, global efficiency, assortativity, path length and transitivity. We chose to
    keep the correlations above `threshold`, so that the density varies, and the SVM of `nf-svm`.
    """

    def __init__(self, threshold: float = 0.3, C: float = 1.0) -> None:
        self.threshold = threshold
        self.C = C

    def measures(self, series: np.ndarray) -> np.ndarray:
        """Density, global efficiency, assortativity, characteristic path length and transitivity.

        A measure that the graph leaves undefined is zero.
        """
        adjacency = _adjacency(correlations(series), self.threshold)
        if not adjacency.any():
            return np.zeros(5)
        graph, lengths = nx.from_numpy_array(adjacency, edge_attr=None), _path_lengths(adjacency)
        with np.errstate(invalid="ignore", divide="ignore"):
            assortativity = np.nan_to_num(nx.degree_assortativity_coefficient(graph))
        return np.array(
            [
                nx.density(graph),
                _efficiency(adjacency),
                assortativity,
                lengths[np.isfinite(lengths)].mean(),
                nx.transitivity(graph),
            ]
        )


def _adjacency(matrix: np.ndarray, threshold: float) -> np.ndarray:
    upper = np.triu(matrix > threshold, 1)
    return upper | upper.T


def _path_lengths(adjacency: np.ndarray) -> np.ndarray:
    """Between each pair of nodes. SciPy does this many times as fast as NetworkX."""
    return floyd_warshall(adjacency, unweighted=True)[np.triu_indices(len(adjacency), 1)]


def _efficiency(adjacency: np.ndarray) -> float:
    return float(np.mean(1 / _path_lengths(adjacency))) if len(adjacency) > 1 else 0.0


def _modularity_by_node(graph: nx.Graph, adjacency: np.ndarray) -> np.ndarray:
    """Each node's terms in the modularity of the Louvain partition. They add up to it."""
    degrees, community = adjacency.sum(axis=1), np.zeros(len(adjacency))
    for number, members in enumerate(nx.community.louvain_communities(graph, seed=0)):
        community[list(members)] = number
    ends = max(degrees.sum(), 1)
    excess = adjacency - np.outer(degrees, degrees) / ends
    return (excess * (community[:, None] == community)).sum(axis=1) / ends
