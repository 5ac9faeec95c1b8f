"""The Gaussian mechanism, with noise that no seed of a run reproduces."""

import hashlib
import math
import os
from dataclasses import dataclass

import numpy as np

GRID = 2.0**-28
"""Terms and noise are whole multiples of it, so that they add with no rounding, in any order."""


@dataclass(frozen=True)
class Sum:
    """An array that is summed over subjects.

    `sensitivity` bounds the Euclidean length of one subject's term, and is infinite where nothing
    does. `share` is the part of the privacy budget that releasing the sum spends.
    """

    shape: tuple[int, ...]
    sensitivity: float = math.inf
    share: float = 0.0

    def noise_deviation(self, mu_squared: float) -> float:
        """The noise that releases it within its share of the budget `mu_squared`."""
        return self.sensitivity / math.sqrt(self.share * mu_squared)

    def bound(self, term: np.ndarray) -> np.ndarray:
        """Clip one subject's term, and round it toward zero onto the grid.

        One with no finite length counts as zero: a refusal would say that its subject is here.
        """
        length = math.sqrt(np.square(term).sum())
        if not math.isfinite(length):
            return np.zeros(self.shape)
        scale = self.sensitivity / length if length > self.sensitivity else 1.0
        return np.trunc(term * (scale / GRID)) * GRID


def add_noise(
    sums: dict[str, np.ndarray], deviations: dict[str, float], secret: bytes | None = None
) -> dict[str, np.ndarray]:
    """Add noise on the grid, to sums on it. In floats, the last bits would betray the sums.

    Under one `secret` the same sums get the same noise again, and any others independent noise.
    """
    seed = hashlib.sha256(os.urandom(32) if secret is None else secret)
    for name in sorted(sums):
        seed.update(sums[name].tobytes())
    noised = {}
    for name, total in sums.items():
        normal = gaussian_noise(total.shape, seed.digest() + name.encode())
        noised[name] = total + np.rint(normal * (deviations[name] / GRID)) * GRID
    return noised


def gaussian_noise(shape: tuple[int, ...], key: bytes) -> np.ndarray:
    """Standard normal noise, which only a holder of the secret `key` can reproduce."""
    from scipy.special import ndtri

    # A sum of draws hides the gaps between the floats that one draw can reach (Holohan and
    # Braghin, "Secure random sampling in differential privacy").
    draws = 4
    stream = hashlib.shake_256(key).digest(8 * draws * math.prod(shape))
    bits = np.frombuffer(stream, "<u8") >> np.uint64(12)
    normal = ndtri((bits + 0.5) / 2**52).reshape(draws, *shape)
    return normal.sum(axis=0) / math.sqrt(draws)


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """Give each row length one, or zero if it has no finite length. This sets the sensitivity."""
    rows = rows.astype(np.float64)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    usable = np.isfinite(lengths) & (lengths > 1e-12)
    return np.divide(rows, lengths, out=np.zeros_like(rows), where=usable)


def shrink_noise(noised: np.ndarray, deviation: float) -> np.ndarray:
    """James-Stein: scale a vector by the share of its squared length that is not noise."""
    noise = max(noised.size - 2, 0) * deviation**2
    return noised * max(0.0, 1 - noise / max(float(np.square(noised).sum()), 1e-300))
