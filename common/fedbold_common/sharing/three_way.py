"""JDA with a three-way decision. docs/methods.md lists how the paper's unclear parts are read."""

from statistics import NormalDist

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import expit, logit

from fedbold_common.decisions import Costs
from fedbold_common.errors import FedboldError
from fedbold_common.sharing.propagation import (
    PropagatingJDA,
    neighbour_graph,
    propagate,
    shift_to_mean,
    transitions,
)

PAPER_THRESHOLDS = tuple(
    (alpha / 100, beta / 100) for beta in range(50, 95, 5) for alpha in range(beta + 5, 100, 5)
)
"""The pairs (alpha, beta) that the paper searches."""


def difference_degrees(attributes: np.ndarray) -> np.ndarray:
    """Equation 15 for each pair of a subject's attributes, which must not be negative."""
    first, second = (attributes[..., index] for index in np.triu_indices(attributes.shape[-1], 1))
    total = first + second
    return (np.abs(first - second) / np.where(total > 0, total, 1)) ** (1 / np.log(2))


def fuzzy_numbers(embedding: np.ndarray) -> np.ndarray:
    """Each subject's least, median and greatest difference degree: shape (subjects, 3).

    The attributes are the components, each scaled to run from 0 to 1 over the site.
    """
    if embedding.shape[1] < 2:
        return np.zeros((len(embedding), 3))
    # An eigenvector's sign is arbitrary, and must not decide which end is 0.
    oriented = embedding * np.where(((embedding - embedding.mean(0)) ** 3).sum(0) < 0, -1, 1)
    attributes = (oriented - oriented.min(0)) / np.maximum(np.ptp(oriented, axis=0), 1e-12)
    return np.quantile(difference_degrees(attributes), (0, 0.5, 1), axis=1).T


def fuzzy_similarity(numbers: np.ndarray) -> np.ndarray:
    """Equation 17 for each pair of triangular fuzzy numbers."""
    return 1 - cdist(numbers, numbers) / np.sqrt(3)


def three_way_regions(probabilities: np.ndarray, alpha: float, beta: float) -> np.ndarray:
    """Equation 21: "positive", "boundary" or "negative" for each subject."""
    conditions = [probabilities >= alpha, probabilities <= beta]
    return np.select(conditions, ["positive", "negative"], "boundary")


class ThreeWayJDA(PropagatingJDA):
    """JDA with a three-way decision: algorithm 2 of Shi et al. (2021).

    In each round of JDA, a subject's probability is half its own, from the SVM, and half that of
    its neighbours. Subjects in the boundary region are then relabelled by propagation.

    Parameters
    ----------
    n_components, regulariser, C, max_iter
        As in `JDA`.
    neighbours, spread
        As in `DALSC`.
    delta : float
        A neighbour counts only if its fuzzy similarity to the subject exceeds this.
    alpha, beta : float, optional
        The boundary lies between `beta` and `alpha`. Give both, or neither.
    costs : Costs, optional
        What the two thresholds are derived from, if they are not given.
    prevalence : float
        The target's mean probability is held to this share of positives.

    Attributes
    ----------
    alpha_, beta_ : float
        The thresholds that were used.
    regions_ : ndarray of shape (target subjects,)
        "positive", "boundary" or "negative".

    Examples
    --------
    >>> random = np.random.default_rng(0)
    >>> y = np.arange(40) % 2
    >>> X, X_target = random.normal(size=(2, 40, 30)) + 3 * y[:, None]
    >>> ThreeWayJDA().fit(X, y, X_target).predict(X_target)[:4]
    array([0, 1, 0, 1])
    """

    def __init__(
        self,
        n_components: int = 20,
        regulariser: float = 1.0,
        C: float = 0.3,
        max_iter: int = 15,
        neighbours: int = 30,
        spread: float = 0.25,
        delta: float = 0.3,
        alpha: float | None = None,
        beta: float | None = None,
        costs: Costs | None = None,
        prevalence: float = 0.5,
    ) -> None:
        super().__init__(n_components, regulariser, C, max_iter)
        self.neighbours = neighbours
        self.spread = spread
        self.delta = delta
        self.alpha = alpha
        self.beta = beta
        self.costs = costs
        self.prevalence = prevalence

    def thresholds(self) -> tuple[float, float]:
        """Alpha and beta, as given or else from the costs."""
        if self.alpha is None and self.beta is None:
            return (self.costs or Costs()).thresholds()
        if self.alpha is None or self.beta is None or self.alpha <= self.beta or self.costs:
            raise FedboldError(
                "Give both alpha and beta, with alpha above beta, or give costs in their place."
            )
        return self.alpha, self.beta

    def _place_cut(self, probabilities: np.ndarray) -> None:
        """Call about `prevalence` positive, with no prediction that contradicts its region.

        Thresholds from costs make room for the cut. Those given directly confine it.
        """
        deviations = NormalDist().inv_cdf(1 - self.prevalence)
        cut = float(expit(logit(self.prevalence) + deviations * logit(probabilities).std()))
        self.alpha_, self.beta_ = self.thresholds()
        if self.alpha is None:
            self.alpha_, self.beta_ = max(self.alpha_, cut), min(self.beta_, cut)
        self.threshold_ = min(max(cut, self.beta_), self.alpha_)

    def _label_target(self, margins: np.ndarray) -> np.ndarray:
        # The mean over rounds damps the few subjects who would otherwise flip back and forth.
        margin = margins.mean(axis=0)
        own = shift_to_mean(margin / max(margin.std(), 1e-12), self.prevalence)
        similarity = fuzzy_similarity(fuzzy_numbers(self.embedding_))
        graph = neighbour_graph(self.embedding_, self.neighbours)
        steps = transitions(graph * np.where(similarity > self.delta, similarity, 0))
        probabilities = (own + steps @ own) / 2
        self._place_cut(probabilities)
        self.regions_ = three_way_regions(probabilities, self.alpha_, self.beta_)
        return propagate(steps, probabilities, self.regions_ == "boundary", self.spread)
