"""Clean a run's region means: find its dummy scans, then detrend, filter, censor and regress.

The order is that of nilearn's `signal.clean`, and so are the values unless a run is both censored
and filtered. There nilearn 0.13 lets censored volumes through the filter into their neighbours.
"""

import numpy as np

from fedbold_common.data.cells import decoding
from fedbold_common.data.extraction.settings import Settings
from fedbold_common.errors import FedboldError

_FILTER_ORDER = 5
_EARLY_VOLUMES = 50
# In robust deviations. The brighter volumes fade, so the later ones need less proof than the first.
_FIRST_DUMMY, _LATER_DUMMY = 5.0, 3.0
_MIN_DUMMY_RISE = 0.003


def count_dummy_scans(means: np.ndarray, flagged: int) -> int:
    """Count the first volumes that stand out from the steady state, `flagged` ones included."""
    level = np.nanmean(means[flagged : flagged + _EARLY_VOLUMES], axis=1)
    if len(level) < 10:
        return flagged
    steady = np.median(level)
    # They are nearly always brighter, but a blank one does the same harm.
    rise = (level - steady) * np.sign(level[0] - steady)
    deviation = 1.4826 * np.median(np.abs(rise))
    first = _LATER_DUMMY if flagged else _FIRST_DUMMY
    if rise[0] <= max(first * deviation, _MIN_DUMMY_RISE * abs(steady)):
        return flagged
    return flagged + int(np.cumprod(rise > _LATER_DUMMY * deviation).sum())


def require_filterable(settings: Settings, seconds: float | None) -> None:
    for option, hertz in (("--high-pass", settings.high_pass), ("--low-pass", settings.low_pass)):
        if hertz and not (seconds and hertz < 0.5 / seconds):
            raise FedboldError(
                f"{option} is in hertz, below half the sampling rate, and needs a repetition time."
            )


def degrees_of_freedom(
    kept: int, regressors: int, settings: Settings, seconds: float | None
) -> int:
    """Estimate what is left of a run. A filter keeps only its share of the frequencies."""
    highest = 0.5 / (seconds or 1)
    share = ((settings.low_pass or highest) - (settings.high_pass or 0)) / highest
    return max(round(kept * share) - regressors, 0)


def clean(
    means: np.ndarray,
    confounds: np.ndarray | None,
    kept: np.ndarray,
    settings: Settings,
    seconds: float | None,
) -> np.ndarray:
    """Return a table like `means`, with NaN in every row but the `kept` ones."""
    cleaned = np.full_like(means, np.nan)
    is_filtered = bool(settings.high_pass or settings.low_pass)
    if confounds is None and not is_filtered:
        cleaned[kept] = means[kept]
        return cleaned
    confounds = np.empty((len(means), 0)) if confounds is None else confounds
    if len(kept) <= confounds.shape[1] + 2:
        # Regression would leave only rounding error. Reading then excludes the run, with a line.
        return cleaned

    covered = np.flatnonzero(np.isfinite(means[0]))
    # The confounds pass through the same steps, or regression would put back what those removed.
    both = np.hstack([means[:, covered], confounds])[kept]
    both = _filter(both, kept, settings, seconds) if is_filtered else _detrend(both)
    signals, regressors = np.hsplit(both, [len(covered)])
    varies = np.ptp(confounds[kept], axis=0) > 0
    cleaned[np.ix_(kept, covered)] = _regress(signals, regressors[:, varies])
    return cleaned


def _detrend(values: np.ndarray) -> np.ndarray:
    return _regress(values - values.mean(axis=0), np.arange(len(values), dtype=float)[:, None])


def _regress(signals: np.ndarray, regressors: np.ndarray) -> np.ndarray:
    regressors = regressors - regressors.mean(axis=0)
    regressors /= np.linalg.norm(regressors, axis=0).clip(1e-300)
    return signals - regressors @ np.linalg.lstsq(regressors, signals, rcond=1e-12)[0]


def _filter(
    values: np.ndarray, kept: np.ndarray, settings: Settings, seconds: float | None
) -> np.ndarray:
    """Filter from the first kept volume to the last, so that no censored value has any effect.

    Straight lines bridge the gaps. A spline would overshoot in a long one, and ring.
    """
    from scipy import signal  # It takes as long to import as a run takes to read.

    assert seconds
    times = np.arange(kept[0], kept[-1] + 1)
    bridged = np.column_stack([np.interp(times, kept, column) for column in values.T])
    high, low = settings.high_pass, settings.low_pass
    cutoffs, kind = (
        ([high, low], "band") if high and low else (high or low, "high" if high else "low")
    )
    sections = signal.butter(_FILTER_ORDER, cutoffs, kind, output="sos", fs=1 / seconds)
    with decoding("a series to filter", "Leave out so short a run, or the filter."):
        return signal.sosfiltfilt(sections, _detrend(bridged), axis=0)[kept - kept[0]]
