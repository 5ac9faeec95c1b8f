"""From one subject's runs to one vector of edges, using nothing of any other subject."""

import math
from collections.abc import Sequence

import numpy as np

from fedbold_common.connectivity import Array, namespace, spectral, to_edges, unit
from fedbold_common.data.cohort import Subject
from fedbold_common.encoders.devices import on_device, on_host
from fedbold_common.encoders.memo import remembered
from fedbold_common.encoders.views import ViewName, stretches
from fedbold_common.resources import in_threads, require_memory


def edge_features(
    subjects: Sequence[Subject],
    shrinkage: float,
    device: str = "cpu",
    views: Sequence[ViewName | None] = (None,),
    rescale_views: bool = False,
) -> np.ndarray:
    """The matrix logarithm of each subject's shrunken correlations, as edges of unit length.

    The result is (views, subjects, edges). The view `None` is the runs as they are. The edges of
    a lost region are exactly zero. `rescale_views` z-scores each stretch of a view again.
    """
    choices = shrinkage, device, tuple(views), rescale_views
    return remembered(("edges", *choices), subjects, lambda some: _features(some, *choices))


def _features(
    subjects: Sequence[Subject],
    shrinkage: float,
    device: str,
    views: Sequence[ViewName | None],
    rescale_views: bool,
) -> np.ndarray:
    edges = math.comb(subjects[0].runs[0].shape[1], 2)
    # The stages hold up to two more arrays of one view's size.
    needed = 4 * (len(views) + 2) * len(subjects) * edges
    require_memory(needed, f"Working on {len(subjects):,} subjects with {edges:,} edges each")
    features = np.empty((len(views), len(subjects), edges), np.float32)

    def fill(index: int) -> None:
        runs = [on_device(run, device) for run in subjects[index].runs]
        for rows, view in zip(features, views, strict=True):
            points = [_points(run, view, rescale_views or not view) for run in runs]
            rows[index] = _edges(namespace(runs[0]).concatenate(points), shrinkage)

    indices = range(len(subjects))
    # A GPU has one queue, which threads would only share.
    list(in_threads(fill, indices) if device == "cpu" else map(fill, indices))
    return features


def _points(run: Array, view: ViewName | None, rescale: bool) -> Array:
    """Rows whose outer products sum to the second moments of a view's time points.

    Every time point gets unit length, so that a burst of head motion cannot dominate.
    """
    if rescale or len(run) >= run.shape[1]:
        return unit(_centred_stretches(run, view, rescale))
    # A view mixes time points linearly. So it has no more independent rows than the run has, and
    # its thousands of points never need to be formed.
    xp = namespace(run)
    identity = xp.eye(len(run), dtype=run.dtype, device=run.device)
    mixing = _centred_stretches(identity, view, rescale=False)
    mixing *= _inverse_root(xp.linalg.vecdot(mixing @ (run @ run.T), mixing), 1e-3)[:, None]
    weights = mixing.T @ mixing
    # The ridge keeps rounding from making the matrix indefinite.
    ridge = 1e-5 * weights.diagonal().max() + 1e-30
    return xp.linalg.cholesky(weights + ridge * identity).T @ run


def _centred_stretches(run: Array, view: ViewName | None, rescale: bool) -> Array:
    parts = []
    for stack in stretches(run, view) if view else [run[None]]:
        centred = stack - stack.mean(1)[:, None]
        if rescale:
            centred *= _inverse_root((centred * centred).mean(1)[:, None], 1e-10)
        parts.append(centred.reshape(-1, run.shape[1]))
    return namespace(run).concatenate(parts)


def _edges(points: Array, shrinkage: float) -> np.ndarray:
    scale = _inverse_root((points * points).sum(0), 0)
    edges = to_edges(on_host(_log_of_shrunken(points * scale, (1 - shrinkage) / shrinkage)))
    present = on_host(scale) > 0
    lost = np.flatnonzero([] if present.all() else to_edges(~(present & present[:, None])))
    edges[lost] = 0
    # The mean edge follows the global signal, which pipelines keep or remove.
    edges -= edges.sum() / max(len(edges) - len(lost), 1)
    edges[lost] = 0
    return unit(edges)


def _log_of_shrunken(columns: Array, weight: float) -> Array:
    """`log(I + weight * columns.T @ columns)`, from the eigenvalues of the smaller side."""
    xp = namespace(columns)
    if len(columns) >= columns.shape[1]:
        return spectral(columns.T @ columns, lambda values: xp.log1p(weight * values))
    values, vectors = xp.linalg.eigh(columns @ columns.T)
    values = values.clip(min=1e-12)
    half = (vectors * xp.sqrt(xp.log1p(weight * values) / values)).T @ columns
    return half.T @ half


def _inverse_root(values: Array, least: float) -> Array:
    return (values > least) * values.clip(min=1e-30) ** -0.5
