"""Numbers that stand for a missing value, such as an age of 999."""

import re
from collections.abc import Sequence

import numpy as np

_CODE = re.compile(r"-[1-9]|-?(?:9+[6-9]|7{2,}|8{2,})")
_MIN_MOTION_CODE = 9


def without_codes(values: np.ndarray, measures: Sequence[float] | None = None) -> np.ndarray:
    """Put NaN for each code that cannot be a measure. An IQ of 99 can, and an age of 999 cannot.

    A code lies further from the other values than they lie from each other, or is their only
    negative one. `measures` stand in for the others, where those were seen earlier.
    """
    is_whole = values == values.round()
    codes = [each for each in np.unique(values[is_whole]) if _CODE.fullmatch(f"{each:.0f}")]
    if not codes:
        return values
    others = values[~np.isin(values, codes) & np.isfinite(values)]
    others = others if measures is None else np.array(measures)
    if not others.size or (low := others.min()) == (high := others.max()):
        return values
    floor = 0 if low > 0 else 2 * low - high
    stray = [code for code in codes if not floor <= code < 2 * high - low]
    return np.where(np.isin(values, stray), np.nan, values)


def known_motion(mean_fd: float) -> float | None:
    """Judge one subject's mean displacement alone, since it can decide who is excluded."""
    is_code = mean_fd >= _MIN_MOTION_CODE and mean_fd.is_integer()
    return mean_fd if mean_fd >= 0 and not is_code else None
