"""Mutual consistency between the branches of MFE.

Each loss takes one array or tensor a branch, of shape (subjects,) or (subjects, values).
"""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from fedbold_common.connectivity import Array, namespace


def paper_consistency(outputs: Sequence[Array]) -> Array:
    """Squared distance summed over ordered pairs of branches, as a mean over subjects.

    The paper adds this for features and for logits. A constant output minimises it.
    """
    distances = [((first - second) ** 2).sum() for first, second in combinations(outputs, 2)]
    return 2 * namespace(outputs[0]).stack(distances).sum() / len(outputs[0])


def scale_free_consistency(outputs: Sequence[Array]) -> Array:
    """One minus the correlation between two branches over subjects, as a mean over pairs.

    Shifting or shrinking a branch's outputs gains nothing, and a constant output scores 1, as
    chance does, so the loss gives no reason to collapse. It needs two subjects or more.
    """
    units = [_centred_unit(output) for output in outputs]
    agreements = [(first * second).sum() for first, second in combinations(units, 2)]
    return 1 - namespace(outputs[0]).stack(agreements).mean()


def scale_free_gradient(scores: np.ndarray) -> np.ndarray:
    """That loss's slope by each of (branches, subjects), for encoders that need no torch."""
    centred = scores - scores.mean(1, keepdims=True)
    lengths = np.sqrt(np.square(centred).sum(1, keepdims=True) + 1e-12)
    units = centred / lengths
    others = units.sum(0) - units
    agreements = (units * others).sum(1, keepdims=True)
    return (agreements * units - others) / lengths / math.comb(len(scores), 2)


def contrastive_consistency(features: Sequence[Array], temperature: float = 0.1) -> Array:
    """The cross-entropy of finding each subject among the batch in another branch (InfoNCE).

    Branches must agree on a subject and tell subjects apart, which keeps features varied.
    """
    import torch
    from torch.nn import functional

    units = [functional.normalize(each - each.mean(0)) for each in features]
    own = torch.arange(len(units[0]), device=units[0].device)
    similarities = [first @ second.T / temperature for first, second in combinations(units, 2)]
    return torch.stack([functional.cross_entropy(each, own) for each in similarities]).mean()


def _centred_unit(output: Array) -> Array:
    centred = output - output.mean(0)
    squares = (centred**2).sum() + 1e-12
    return centred * (squares**-0.5 if isinstance(output, np.ndarray) else squares.rsqrt())
