"""The logarithm of shrunken correlation matrices, in batches and by matrix products alone.

It is a Chebyshev series, evaluated in blocks (Paterson and Stockmeyer, 1973). That takes under half
the time of an eigendecomposition on a CPU, and never waits for a GPU.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from fedbold_common.connectivity import Array, namespace

_LAST_TERM = 1e-4
"""How far the terms fall if all regions move as one. The error is then 1e-5, and usually 1e-6."""
_MIN_REGIONS = 100
"""A smaller atlas comes nearer to that worst case, and its terms cost little."""


def log_of_shrunken(points: Array, weight: float) -> Array:
    """`log(I + weight * C)`, where `C` correlates the columns of (batch, time, regions).

    The columns are taken as centred. A column of zeros gives a row and a column of zeros.
    """
    xp = namespace(points)
    root = math.sqrt(1 + weight * max(points.shape[2], _MIN_REGIONS))
    terms = math.log(_LAST_TERM) / math.log((root - 1) / (root + 1))
    size = max(math.ceil(math.sqrt(terms)), 3)
    shape = max(math.ceil(terms / size), 3), size
    if points.shape[1] >= points.shape[2]:
        moments = points.mT @ points
        scale = inverse_root(xp.linalg.diagonal(moments), 0)
        moments *= scale[:, None] * scale[:, :, None]
        logarithm = _apply(lambda values: xp.log1p(weight * values), moments, *shape)
        is_live = scale > 0
        return logarithm * (is_live[:, None] & is_live[:, :, None])
    # With fewer time points than regions, the same comes from the smaller side.
    columns = points * inverse_root((points * points).sum(1), 0)[:, None]
    inner = _apply(lambda values: xp.log1p(weight * values) / values, columns @ columns.mT, *shape)
    return columns.mT @ (inner @ columns)


def inverse_root(values: Array, floor: float) -> Array:
    """One over the square root, and zero for a value at or below `floor`."""
    return (values > floor) * values.clip(min=1e-30) ** -0.5


def _apply(function: Callable[[Array], Array], matrices: Array, blocks: int, size: int) -> Array:
    """Apply `function` to the eigenvalues, which lie between zero and the Frobenius norm."""
    xp, (count, side, _) = namespace(matrices), matrices.shape
    flat = matrices.reshape(count, -1)
    top = xp.sqrt(xp.linalg.vecdot(flat, flat)).clip(min=1)
    nodes, solver = (xp.asarray(each, device=top.device) for each in _interpolation(blocks, size))
    weights = function(top[:, None, None] * nodes) @ solver
    weights = xp.asarray(weights, dtype=matrices.dtype).reshape(count, blocks, size)

    powers = xp.empty((count, size + 1, side, side), dtype=matrices.dtype, device=top.device)
    powers[:, 0] = xp.eye(side, dtype=matrices.dtype, device=top.device)
    powers[:, 1] = matrices * (2 / top)[:, None, None] - powers[:, 0]
    twice = 2 * powers[:, 1]
    for degree in range(2, size + 1):
        powers[:, degree] = twice @ powers[:, degree - 1] - powers[:, degree - 2]
    parts = (weights @ powers[:, :size].reshape(count, size, -1)).reshape(count, -1, side, side)
    # Clenshaw's recurrence, in the last of those polynomials.
    twice, current, previous = 2 * powers[:, size], parts[:, -1], 0
    for block in range(blocks - 2, 0, -1):
        current, previous = twice @ current - previous + parts[:, block], current
    return powers[:, size] @ current - previous + parts[:, 0]


@cache
def _interpolation(blocks: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes between 0 and 1, and the matrix from a function's values there to its weights."""
    nodes = np.cos(np.pi * (np.arange(blocks * size) + 0.5) / (blocks * size))
    inner = chebvander(nodes, size)
    basis = chebvander(inner[:, size], blocks - 1)[:, :, None] * inner[:, None, :size]
    return (nodes + 1) / 2, np.linalg.inv(basis.reshape(len(nodes), -1)).T.copy()
