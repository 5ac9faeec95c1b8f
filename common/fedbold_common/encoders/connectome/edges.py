"""From one subject's runs to one vector of edges, using nothing of any other subject."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from fedbold_common.connectivity import Array, chunks, namespace, to_edges, unit
from fedbold_common.data.cohort import Subject
from fedbold_common.encoders.connectome.logarithm import inverse_root, log_of_shrunken
from fedbold_common.encoders.devices import on_device, on_host
from fedbold_common.encoders.memo import remembered
from fedbold_common.encoders.views import ViewName, stretches
from fedbold_common.resources import in_threads, require_memory

_CPU_BATCH, _GPU_BATCH = 2**17, 2**24
"""In values. A batch stays within a CPU's cache, and takes a whole site to a GPU at once."""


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

    def fill(batch: list[int]) -> None:
        same_runs = zip(*(subjects[index].runs for index in batch), strict=True)
        runs = [on_device(np.stack(each), device) for each in same_runs]
        for rows, view in zip(features, views, strict=True):
            points = _joined([_points(run, view, rescale_views or not view) for run in runs])
            rows[batch] = _edges(on_host(log_of_shrunken(points, (1 - shrinkage) / shrinkage)))

    # A GPU has one queue, which threads would only share.
    on_cpu = device == "cpu"
    in_threads(fill, _batches(subjects, _CPU_BATCH if on_cpu else _GPU_BATCH), on_cpu)
    return features


def _batches(subjects: Sequence[Subject], values: int) -> list[list[int]]:
    """The places of subjects whose runs have the same lengths, which can be stacked."""
    regions, alike = subjects[0].runs[0].shape[1], defaultdict(list)
    for index, subject in enumerate(subjects):
        alike[tuple(map(len, subject.runs))].append(index)
    return [
        places[some]
        for lengths, places in alike.items()
        for some in chunks((len(places), regions * max(sum(lengths), regions)), values)
    ]


def _points(runs: Array, view: ViewName | None, rescale: bool) -> Array:
    """Rows whose outer products sum to the second moments of a view's time points.

    `runs` is (batch, time, regions). Every time point gets unit length, so that a burst of head
    motion cannot dominate.
    """
    _, length, regions = runs.shape
    if rescale or length >= regions:
        return unit(_centred_stretches(runs, view, rescale))
    # A view mixes time points linearly. So it has no more independent rows than the run has, and
    # its thousands of points never need to be formed.
    xp = namespace(runs)
    identity = xp.eye(length, dtype=runs.dtype, device=runs.device)
    mixing = _centred_stretches(identity[None], view, rescale=False)
    squares = xp.linalg.vecdot(mixing @ (runs @ runs.mT), mixing)
    mixing = mixing * inverse_root(squares, 1e-3)[:, :, None]
    weights = mixing.mT @ mixing
    # The ridge keeps rounding from making the matrix indefinite.
    ridge = 1e-5 * xp.amax(xp.linalg.diagonal(weights), 1) + 1e-30
    return xp.linalg.cholesky(weights + ridge[:, None, None] * identity).mT @ runs


def _centred_stretches(runs: Array, view: ViewName | None, rescale: bool) -> Array:
    parts = []
    for stack in stretches(runs, view) if view else [runs[:, None]]:
        centred = stack - stack.mean(2)[:, :, None]
        if rescale:
            centred *= inverse_root((centred * centred).mean(2)[:, :, None], 1e-10)
        parts.append(centred.reshape(len(runs), -1, runs.shape[2]))
    return _joined(parts)


def _joined(parts: Sequence[Array]) -> Array:
    return parts[0] if len(parts) == 1 else namespace(parts[0]).concatenate(parts, 1)


def _edges(logarithms: np.ndarray) -> np.ndarray:
    """From (batch, regions, regions), where a lost region has a zero on the diagonal."""
    edges, is_live = to_edges(logarithms), np.linalg.diagonal(logarithms) != 0
    for row, live in zip(edges, is_live, strict=True):
        lost = np.flatnonzero([] if live.all() else to_edges(~(live & live[:, None])))
        # The mean edge follows the global signal, which pipelines keep or remove.
        row -= row.sum() / max(len(row) - len(lost), 1)
        row[lost] = 0
    return unit(edges)
