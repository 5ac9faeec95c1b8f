"""Privacy budgets, and the guarantee that a plan or a card states.

Every release is a Gaussian mechanism, with mu = sensitivity / noise deviation. The squares of mu
add exactly, even when one release depends on another, and their sum is that of one Gaussian
mechanism (Dong, Roth and Su, "Gaussian differential privacy", corollary 3.3). Their corollary 2.13
converts between that one mechanism and (epsilon, delta). A test holds the conversion to Google's
`dp_accounting`, which takes over a second to import.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from functools import cache
from statistics import NormalDist

import numpy as np
from pydantic import Field

from fedbold_common.errors import FedboldError
from fedbold_common.records import Record

DEFAULT_DELTA = 1e-5
EPSILON_RANGE = (0.01, 100.0)
DELTA_RANGE = (1e-12, 1e-3)


class PrivacyTerms(Record):
    """Subject-level differential privacy of everything in the file."""

    epsilon: float = Field(gt=0)
    delta: float = Field(gt=0, lt=1)
    colluding_sites: int | None = Field(default=None, ge=0)
    """In a federation, how many sites may pool their noise with the coordinator."""


def privacy_terms(epsilon: float, delta: float, colluding_sites: int | None = None) -> PrivacyTerms:
    for name, value, (low, high) in (
        ("epsilon", epsilon, EPSILON_RANGE),
        ("delta", delta, DELTA_RANGE),
    ):
        if not low <= value <= high:
            raise FedboldError(f"`{name}` is {value:g}. Give a value from {low:g} to {high:g}.")
    return PrivacyTerms(epsilon=epsilon, delta=delta, colluding_sites=colluding_sites)


@cache
def mu_squared_of(terms: PrivacyTerms) -> float:
    too_large = _first_float(lambda mu: _delta(mu, terms.epsilon) > terms.delta)
    return math.nextafter(too_large, 0) ** 2


def epsilon_of(mu_squared: float, delta: float) -> float:
    if mu_squared == math.inf:
        return math.inf
    if mu_squared <= 0 or _delta(mu_squared**0.5, 0.0) <= delta:
        return 0.0
    return _first_float(lambda epsilon: _delta(mu_squared**0.5, epsilon) <= delta)


def _delta(mu: float, epsilon: float) -> float:
    first, second = (math.erfc((epsilon / mu + half) / 2**0.5) / 2 for half in (-mu / 2, mu / 2))
    # Where the second tail underflows, leaving it out overstates delta, which is the safe side.
    return first - (math.exp(epsilon + math.log(second)) if second > 1e-300 else 0.0)


def _first_float(holds: Callable[[float], bool]) -> float:
    """The smallest number from which `holds` is true. Positive floats sort as their bits do."""
    bits = range(*np.array([1e-100, 1e100]).view(np.int64))
    first = bisect_left(bits, True, key=lambda each: holds(np.int64(each).view(float).item()))
    return np.int64(bits.start + first).view(float).item()


def combined(first: PrivacyTerms, second: PrivacyTerms) -> PrivacyTerms:
    """The terms for a subject who is in both releases."""
    return PrivacyTerms(
        epsilon=epsilon_of(mu_squared_of(first) + mu_squared_of(second), first.delta),
        delta=first.delta,
        colluding_sites=fewest_colluders(first, second),
    )


def fewest_colluders(*releases: PrivacyTerms) -> int | None:
    stated = [terms.colluding_sites for terms in releases if terms.colluding_sites is not None]
    return min(stated, default=None)


def worst_case_auc(terms: PrivacyTerms) -> float:
    """The best AUC of any membership attack, by someone who knows all the other subjects."""
    return NormalDist().cdf((mu_squared_of(terms) / 2) ** 0.5)


def trade_off_curve(terms: PrivacyTerms, false_positive_rates: np.ndarray) -> np.ndarray:
    """The best true-positive rate of any membership attack."""
    from scipy.special import ndtr, ndtri

    return ndtr(ndtri(false_positive_rates) + mu_squared_of(terms) ** 0.5)
