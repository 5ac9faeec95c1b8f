"""Transfer component analysis and joint distribution adaptation, each with a linear SVM."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import scipy.linalg
from scipy.sparse.linalg import LinearOperator, eigsh
from scipy.special import expit
from sklearn.svm import SVC

from fedbold_common.errors import FedboldError
from fedbold_common.sharing.base import TransferClassifier, labels_of

COLUMNS_AT_ONCE = 4096
_DENSE_RANK_PER_DIRECTION = 10
_spans: ContextVar[list["Span"] | None] = ContextVar("spans", default=None)


@contextmanager
def sharing_spans() -> Iterator[None]:
    """Let fits on the same arrays share their costliest step. The arrays must not change."""
    token = _spans.set([])
    try:
        yield
    finally:
        _spans.reset(token)


class JDA(TransferClassifier):
    """Joint distribution adaptation: section 4.1 of Shi et al. (2021).

    The first round closes the gap between the sites' means (marginal MMD). Later rounds also close
    each class's gap (conditional MMD), with the last round's answers as the target's labels.

    Parameters
    ----------
    n_components : int
        The size of the shared subspace.
    regulariser : float
        More keeps more variance, and closes the gaps less.
    C : float
        The penalty of the linear SVM in that subspace.
    max_iter : int
        The most rounds. It stops sooner when no label changes.

    Attributes
    ----------
    components_ : ndarray of shape (features, n_components)
        `transform` is `(X - mean_) @ components_`.
    history_ : ndarray of shape (rounds, target subjects)
        The positive class's probability after each round.
    converged_ : bool
        Whether the last two rounds gave the same labels.

    Examples
    --------
    >>> random = np.random.default_rng(0)
    >>> y = np.arange(40) % 2
    >>> X, X_target = random.normal(size=(2, 40, 30)) + 3 * y[:, None]
    >>> JDA().fit(X, y, X_target).predict(X_target)[:4]
    array([0, 1, 0, 1])
    """

    def __init__(
        self, n_components: int = 30, regulariser: float = 0.1, C: float = 1.0, max_iter: int = 15
    ) -> None:
        self.n_components = n_components
        self.regulariser = regulariser
        self.C = C
        self.max_iter = max_iter

    def transform(self, X: np.ndarray) -> np.ndarray:
        """Project subjects into the shared subspace."""
        # Row by row, so that no second copy of X is made and no row depends on its batch.
        return np.array([(row - self.mean_) @ self.components_ for row in X])

    def _fit(self, X: np.ndarray, y: np.ndarray, X_target: np.ndarray) -> None:
        span = Span.of(X, X_target)
        margins: list[np.ndarray] = []
        history: list[np.ndarray] = []
        pseudo_labels, self.converged_ = None, False
        while len(history) < self.max_iter and not self.converged_:
            gaps = span.mean_gaps(y, pseudo_labels)
            directions = span.directions(gaps, self.n_components, self.regulariser)
            source, self.embedding_ = np.split(span.coordinates @ directions, [len(y)])
            self.svm_ = SVC(kernel="linear", C=self.C, class_weight="balanced").fit(source, y)
            margins.append(self.svm_.decision_function(self.embedding_))
            history.append(self._label_target(np.array(margins)))
            earlier, pseudo_labels = pseudo_labels, labels_of(history[-1], self.threshold_)
            self.converged_ = earlier is not None and np.array_equal(earlier, pseudo_labels)
        self.mean_ = span.mean
        self.components_ = span.in_feature_space(directions)
        self.history_ = np.array(history)

    def _label_target(self, margins: np.ndarray) -> np.ndarray:
        """The round's probabilities, from `embedding_` and each round's SVM margins so far."""
        return expit(margins[-1])

    def _probability(self, X: np.ndarray) -> np.ndarray:
        return expit(self.svm_.decision_function(self.transform(X)))


class TCA(JDA):
    """Linear transfer component analysis, reference 36 of Shi et al.: JDA's first round alone.

    Parameters
    ----------
    n_components, regulariser, C
        As in `JDA`.

    Examples
    --------
    >>> random = np.random.default_rng(0)
    >>> y = np.arange(40) % 2
    >>> X, X_target = random.normal(size=(2, 40, 30)) + 3 * y[:, None]
    >>> TCA().fit(X, y, X_target).predict(X_target)[:4]
    array([0, 1, 0, 1])
    """

    max_iter = 1

    def __init__(self, n_components: int = 30, regulariser: float = 0.1, C: float = 1.0) -> None:
        self.n_components = n_components
        self.regulariser = regulariser
        self.C = C


class Span:
    """Both sites in an orthonormal basis of their centred rows, at unit mean squared length.

    JDA's eigenproblem is solved in this span of the subjects, so that no matrix is features-square.
    `coordinates` has shape (source and target subjects, rank). The scale makes one regulariser
    mean the same for any kind and number of features.
    """

    def __init__(self, source: np.ndarray, target: np.ndarray) -> None:
        self.source, self.target = source, target
        subjects = len(source) + len(target)
        self.mean = (source.sum(0, np.float64) + target.sum(0, np.float64)) / subjects
        gram = np.zeros((subjects, subjects))
        for start in range(0, len(self.mean), COLUMNS_AT_ONCE):
            block = self._centred(start)
            gram += block @ block.T
        if np.trace(gram) < 1e-12:
            raise FedboldError("Every subject has the same features. Check the scans.")
        values, vectors = np.linalg.eigh(gram)
        kept = values > 1e-9 * values[-1]
        scale = np.sqrt(np.trace(gram) / subjects)
        self.scatter = values[kept] / scale**2
        self.coordinates = vectors[:, kept] * np.sqrt(self.scatter)
        self._row_weights = vectors[:, kept] / np.sqrt(values[kept]) / scale

    @classmethod
    def of(cls, source: np.ndarray, target: np.ndarray) -> "Span":
        """The span of these arrays, made anew unless `sharing_spans` holds it as the last one."""
        kept = _spans.get() or []
        if kept and kept[0].source is source and kept[0].target is target:
            return kept[0]
        span = cls(source, target)
        if _spans.get() is not None:
            _spans.set([span])
        return span

    def _centred(self, start: int) -> np.ndarray:
        columns = slice(start, start + COLUMNS_AT_ONCE)
        return np.vstack([self.source[:, columns], self.target[:, columns]]) - self.mean[columns]

    def mean_gaps(self, labels: np.ndarray, pseudo_labels: np.ndarray | None) -> np.ndarray:
        """Source mean less target mean, overall and by class: `gaps.T @ gaps` is the sum of X M X'.

        A class that the target lacks has no row.
        """
        source, target = np.split(self.coordinates, [len(labels)])
        gaps = [source.mean(0) - target.mean(0)]
        if pseudo_labels is not None:
            gaps += [
                source[labels == label].mean(0) - target[pseudo_labels == label].mean(0)
                for label in np.unique(pseudo_labels)
            ]
        return np.array(gaps)

    def directions(self, gaps: np.ndarray, count: int, regulariser: float) -> np.ndarray:
        """Equation 14: the `count` directions of most variance for their MMD, as columns.

        They keep their share of the variance, and project the subjects to unit mean squared length.
        """
        rank, root = len(self.scatter), np.sqrt(self.scatter)
        # By Woodbury's identity the problem is a diagonal less one term a gap, which Lanczos
        # iteration solves in a time linear in the rank.
        inner = np.linalg.cholesky(gaps @ gaps.T + regulariser * np.eye(len(gaps)))
        terms = np.linalg.solve(inner, gaps)
        scaled = terms * root
        if rank <= _DENSE_RANK_PER_DIRECTION * count:
            values, vectors = scipy.linalg.eigh(
                np.diag(self.scatter) - scaled.T @ scaled,
                subset_by_index=(max(rank - count, 0), rank - 1),
            )
        else:
            operator = LinearOperator(
                (rank, rank), lambda x: self.scatter * x - (scaled @ x) @ scaled, dtype=float
            )
            values, vectors = eigsh(operator, count, which="LA", v0=np.ones(rank))
        ratios = values.clip(0) / regulariser
        directions = vectors / root[:, None] * np.sqrt(ratios)
        return directions[:, ::-1] * np.sqrt(len(self.coordinates) / ratios.sum())

    def in_feature_space(self, directions: np.ndarray) -> np.ndarray:
        """The matrix W of shape (features, directions) that projects `X - mean` the same way."""
        weights = self._row_weights @ directions
        starts = range(0, len(self.mean), COLUMNS_AT_ONCE)
        return np.vstack([self._centred(start).T @ weights for start in starts])
