"""Translate the estimator's parameters and classes to the library's, and back."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any

import numpy as np

from fedbold_common.data.cohort import Classes
from fedbold_common.encoders.lookup import allow_plugins, plugins_named
from fedbold_common.errors import FedboldError

_OUR_NAMES = {
    "`private=False`": "`epsilon=None`",
    "`parent`": "`pretrained`",
    "`seed`": "`random_state`",
}


def budget_of(epsilon: object) -> dict[str, Any]:
    """The library's `private` and `epsilon`. There, an unset epsilon means the default."""
    if epsilon in (None, "auto"):
        return {"private": epsilon is not None, "epsilon": None}
    if not isinstance(epsilon, Real):
        raise FedboldError(
            f'`epsilon` is {epsilon!r}. Give a number, "auto", or None for no noise.'
        )
    return {"private": True, "epsilon": float(epsilon)}


def seed_of(random_state: object) -> int:
    if not isinstance(random_state, Integral) or not 0 <= int(random_state) <= 2**31:
        raise FedboldError(f"`random_state` is {random_state!r}. Give a whole number, 0 or more.")
    return int(random_state)


@contextmanager
def library_call(encoder: str | None, settings: Mapping[str, Any] | None = None) -> Iterator[None]:
    """Allow the plug-ins that the caller named, and put this API's parameters into any error."""
    try:
        with allow_plugins(*plugins_named(encoder, settings)):
            yield
    except FedboldError as error:
        for theirs, ours in _OUR_NAMES.items():
            error.args = (str(error).replace(theirs, ours),)
        raise


def require_known_positive(
    classes: np.ndarray, positive: object, who_needs: str = "A prevalence or controls need"
) -> None:
    """ABIDE codes patients as 1 and controls as 2, so sorted order would get them backwards."""
    if positive is None and classes.tolist() not in ([0, 1], [-1, 1]):
        first, second = classes.tolist()
        raise FedboldError(
            f"{who_needs} to know who the patients are, and the labels are "
            f"{first!r} and {second!r}. Give the estimator `positive`, and fit it again."
        )


def classes_of(named: Classes) -> tuple[Any, Any]:
    """The negative and the positive label: numbers or booleans where both spell one, else words."""
    words = named.negative, named.positive
    try:
        negative, positive = (json.loads(word.lower()) for word in words)
    except ValueError:
        return words
    numbers = all(isinstance(each, int | float) for each in (negative, positive))
    return (negative, positive) if numbers else words
