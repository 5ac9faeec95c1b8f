"""An array of one subject's series that remembers what was read with it."""

from typing import Any

import numpy as np

from fedbold_common.data.cohort import Cohort


class SubjectSeries(np.ndarray):
    """Time points by regions, with the subject's atlas, id, runs and head motion behind them.

    A list of these therefore stands for its site, however scikit-learn splits it. A slice, a copy
    or a changed array is only an array.
    """

    _cohort: Cohort | None = None

    @classmethod
    def of(cls, cohort: Cohort, place: int) -> "SubjectSeries":
        series = np.concatenate(cohort.subjects[place].runs).view(cls)
        series._cohort = cohort.take([place])
        return series

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        plain = np.asarray(array)
        return plain[()] if return_scalar else plain

    def __reduce_ex__(self, protocol: Any) -> Any:
        cohort = origin_of(self)
        return (self.of, (cohort, 0)) if cohort else np.asarray(self).__reduce_ex__(protocol)


def origin_of(series: object) -> Cohort | None:
    """Return the cohort of one that an array was read as, unless the array has changed since."""
    if not isinstance(series, SubjectSeries) or series._cohort is None:
        return None
    is_unchanged = np.array_equal(series, np.concatenate(series._cohort.subjects[0].runs))
    return series._cohort if is_unchanged else None
