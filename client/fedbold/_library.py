"""Translate the estimator's parameters and classes to the library's, and back."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fedbold_common.data.cohort import Classes
from fedbold_common.encoders.lookup import allow_plugins, plugin_name
from fedbold_common.errors import FedboldError

Plugin = str | type
"""An encoder or a step, by its name or as its class."""
RandomState = int | np.random.RandomState | None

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
    """As in scikit-learn, None draws from NumPy's global state, and a `RandomState` from itself."""
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**31 - 1))
    if not isinstance(random_state, Integral) or not 0 <= int(random_state) <= 2**31:
        raise FedboldError(
            f"`random_state` is {random_state!r}. Give a whole number, 0 or more, or None."
        )
    return int(random_state)


def name_of(encoder: Plugin | None) -> str | None:
    if encoder is not None and not isinstance(encoder, Plugin):
        raise FedboldError(f"`encoder` is {encoder!r}. Give a name, or a plug-in's class itself.")
    return None if encoder is None else plugin_name(encoder)


def with_step_names(settings: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return settings as a card holds them, where `steps` may have given a plug-in's class."""
    steps = _steps(settings)
    return {**(settings or {}), **({"steps": [*map(plugin_name, steps)]} if steps else {})}


def _steps(settings: Mapping[str, Any] | None) -> list[Plugin]:
    steps = (settings or {}).get("steps")
    return list(steps) if isinstance(steps, list | tuple) else []


@contextmanager
def library_call(
    encoder: Plugin | None, settings: Mapping[str, Any] | None = None
) -> Iterator[None]:
    """Allow the plug-ins that the caller named, and put this API's parameters into any error."""
    try:
        with allow_plugins(*([encoder] if encoder else []), *_steps(settings)):
            yield
    except FedboldError as error:
        for theirs, ours in _OUR_NAMES.items():
            error.args = (str(error).replace(theirs, ours),)
        raise


def classes_of(named: Classes) -> tuple[Any, Any]:
    """The negative and the positive label: numbers or booleans where both spell one, else words."""
    words = named.negative, named.positive
    try:
        negative, positive = (json.loads(word.lower()) for word in words)
    except ValueError:
        return words
    numbers = all(isinstance(each, int | float) for each in (negative, positive))
    return (negative, positive) if numbers else words
