"""How one stage of learning runs."""

from dataclasses import dataclass

from fedbold_common.models.card import Recipe


@dataclass(frozen=True)
class Schedule:
    """With `epochs` unset, the encoder picks its recipe's number."""

    recipe: Recipe = "default"
    epochs: int | None = None
    seed: int = 0
    scanners: tuple[str, ...] = ()
    """In training, each subject's scanner, within which the classes are to be compared."""
