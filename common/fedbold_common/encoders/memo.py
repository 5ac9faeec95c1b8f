"""Keep each subject's connectivity, for work that trains or adapts on the same scans many times."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, ref

import numpy as np

from fedbold_common.data.cohort import Subject

Memo = WeakKeyDictionary[Subject, dict[Hashable, Any]]
_Value = TypeVar("_Value")

_memo: ContextVar[Memo | None] = ContextVar("features", default=None)


@contextmanager
def remember_features() -> Iterator[None]:
    """Within the block, `remembered` computes each row once. That trades memory for time."""
    outer = _memo.get()
    token = _memo.set(WeakKeyDictionary() if outer is None else outer)
    try:
        yield
    finally:
        _memo.reset(token)


def kept(key: Hashable, subject: Subject, compute: Callable[[], _Value]) -> _Value:
    """`compute()`, for one subject. It may be given out again, so it must not be changed."""
    if (memo := _memo.get()) is None:
        return compute()
    if key not in (own := memo.setdefault(subject, {})):
        own[key] = compute()
    return own[key]


def kept_together(
    key: Hashable, subjects: Sequence[Subject], compute: Callable[[], _Value]
) -> _Value:
    """Return what `kept` would, for a value that depends on just these subjects in this order."""
    return kept((key, *map(ref, subjects)), subjects[0], compute)


def remembered(
    key: Hashable, subjects: Sequence[Subject], compute: Callable[[Sequence[Subject]], np.ndarray]
) -> np.ndarray:
    """`compute(subjects)`, a new array of (..., subjects, values). `key` names the computation."""
    if (memo := _memo.get()) is None:
        return compute(subjects)
    if new := [each for each in subjects if key not in memo.setdefault(each, {})]:
        for subject, rows in zip(new, np.moveaxis(compute(new), -2, 0), strict=True):
            memo[subject][key] = rows
    return np.stack([memo[subject][key] for subject in subjects], axis=-2)
