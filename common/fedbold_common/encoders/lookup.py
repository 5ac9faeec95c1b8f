"""Build an encoder by name: a built-in one, an entry point, or `module:Class`.

Cards and plans come from other parties, so a name in one never causes an import by itself. The
caller must have passed that very name to `allow_plugins`.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pkgutil import resolve_name
from typing import Any

from pydantic import ValidationError

from fedbold_common.encoder_names import BUILT_IN_ENCODERS
from fedbold_common.encoders.devices import pick_device
from fedbold_common.encoders.interface import Encoder
from fedbold_common.encoders.released import RELEASED_SETTINGS
from fedbold_common.errors import FedboldError
from fedbold_common.models.card import DEFAULT_ENCODER, Card, Recipe

ENTRY_POINTS = "fedbold.encoders"

_allowed: ContextVar[tuple[str | type, ...]] = ContextVar("allowed_plugins", default=())


@contextmanager
def allow_plugins(*names: str | type) -> Iterator[None]:
    """Within the block, these plug-in encoders and adaptation steps may be imported, and no others.

    Parameters
    ----------
    *names : str or type
        Entry points in the group `fedbold.encoders`, `module:Class`, or the classes themselves.

    Examples
    --------
    >>> with allow_plugins("my_package:MyEncoder"):  # doctest: +SKIP
    ...     model = train(labelled, TrainingOptions(encoder="my_package:MyEncoder"))
    """
    token = _allowed.set(names)
    try:
        yield
    finally:
        _allowed.reset(token)


def allowed_plugins() -> list[str]:
    """Return the names that the innermost `allow_plugins` gave."""
    return sorted(map(plugin_name, _allowed.get()))


def plugin_name(plugin: str | type) -> str:
    """Return the name that a card has for a plug-in, which may be given as its class."""
    return f"{plugin.__module__}:{plugin.__name__}" if isinstance(plugin, type) else plugin


def plugins_named(encoder: str | None, settings: Mapping[str, object] | None) -> list[str]:
    """The plug-ins among an encoder's name and the `steps` in its settings."""
    steps = (settings or {}).get("steps")
    names = [each for each in steps if ":" in str(each)] if isinstance(steps, list | tuple) else []
    return names if not encoder or encoder in BUILT_IN_ENCODERS else [encoder, *names]


def encoder_type(name: str) -> type[Encoder]:
    if name in BUILT_IN_ENCODERS:
        return resolve_name(BUILT_IN_ENCODERS[name])
    remedy = f" Use {' or '.join(BUILT_IN_ENCODERS)}."
    return load_plugin(name, Encoder, "encoder", remedy)


def load_plugin(name: str, base: type, what: str, remedy: str = "") -> type[Any]:
    """Import a subclass of `base`, if `allow_plugins` has named it. Errors call it `what`."""
    allowed = {plugin_name(each): each for each in _allowed.get()}
    if name not in allowed:
        raise FedboldError(
            f"There is no {what} {name!r} here.{remedy} A plug-in runs only if it is named under "
            "`plugins` in the site's policy or, in Python, passed to `allow_plugins`."
        )
    from importlib.metadata import entry_points

    found: object = allowed[name]
    try:
        if isinstance(found, str):
            found = (
                resolve_name(name) if ":" in name else entry_points(group=ENTRY_POINTS)[name].load()
            )
    except (ImportError, AttributeError, KeyError, ValueError) as error:
        raise FedboldError(
            f"The plug-in {what} {name!r} cannot be loaded ({error!r}). Install its package."
        ) from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise FedboldError(f"{name} is not an {what}. Name a subclass of `{base.__name__}`.")
    return found


def default_encoder(recipe: Recipe) -> str:
    return "graph" if recipe == "paper" else DEFAULT_ENCODER


def require_recipe(name: str, recipe: Recipe) -> None:
    if recipe not in encoder_type(name).recipes:
        raise FedboldError(
            f"The {name} encoder has no {recipe!r} recipe. Leave out `recipe`, or use a model "
            "with the graph encoder."
        )


def require_offered(name: str, settings: Mapping[str, object]) -> None:
    """Refuse a constant among the settings that a user gives."""
    kind = encoder_type(name).settings_type
    if fixed := sorted(kind.constants & settings.keys()):
        raise FedboldError(
            f"The {name} encoder takes no value for {', '.join(fixed)}, which it holds constant. "
            f"Its settings are {', '.join(kind.offered())}."
        )


def make_encoder(
    name: str, regions: int, settings: Mapping[str, object] | None = None, device: str = "auto"
) -> Encoder:
    """An encoder for a new model: today's defaults fill in `settings`."""
    kind = encoder_type(name)
    try:
        checked = kind.settings_type.model_validate(settings or {})
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise FedboldError(
            f"Bad setting{f' {where!r}' if where else 's'} for the {name} encoder: "
            f"{first['msg']}. Its settings are {', '.join(kind.settings_type.offered())}."
        ) from error
    return kind(regions, checked, pick_device(device, kind.prefers_gpu))


def settings_of(card: Card) -> dict[str, object]:
    """A stored model's settings. Those that its card lacks keep their released values."""
    return {**RELEASED_SETTINGS.get(card.encoder, {}), **card.settings}


def encoder_of(card: Card, device: str = "auto") -> Encoder:
    return make_encoder(card.encoder, card.atlas.size, settings_of(card), device)
