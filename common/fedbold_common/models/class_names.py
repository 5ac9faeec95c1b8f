"""What the two classes are called, and whether two parties have them the other way round."""

import re

from fedbold_common.data.cohort import Classes
from fedbold_common.errors import FedboldError
from fedbold_common.models.model_file import Model

UNNAMED = "other"
"""A private card's negative class, where the operator gave no value for it."""
_CONTROL = re.compile(r"(healthy|normal|typical)|((healthy|normal)[ _-])?controls?|hc|nc|tdc?")


def parse_class_names(text: str) -> Classes:
    """Read `autism,control`: the positive class, and then the negative one."""
    names = [name.strip() for name in text.split(",")]
    sound = all(name.isprintable() and len(name) <= 60 and _words(name) for name in names)
    if len(names) != 2 or not sound or _words(names[0]) == _words(names[1]):
        raise FedboldError(
            f"{text!r} does not name two classes. Give --class-names two different words, the "
            "positive class first, such as autism,control."
        )
    return Classes(positive=names[0], negative=names[1])


def are_reversed(ours: Classes, theirs: Classes) -> bool:
    """Whether one side's positive class is, in words, the other's negative class.

    Numbers are never compared: 1 means a patient at one site and a control at the next.
    """
    return bool(
        _words(ours.positive) & _words(theirs.negative)
        or _words(ours.negative) & _words(theirs.positive)
    )


def with_class_names(model: Model, names: Classes) -> Model:
    """A copy of a source model whose card has these words for its classes."""
    stated = model.card.classes
    if stated is None:
        raise FedboldError("An encoder has no classes. Leave out --class-names.")
    if are_reversed(names, stated):
        raise FedboldError(
            f"The model's positive class is {stated.positive!r} and its negative class "
            f"{stated.negative!r}. Give --class-names the positive class first."
        )
    return model if names == stated else model.copy_with(classes=names)


def differ(ours: Classes, theirs: Classes) -> bool:
    """Whether their words show that the positive classes are not the same."""
    first, second = _words(ours.positive), _words(theirs.positive)
    return are_reversed(ours, theirs) or bool(first and second and not first & second)


def in_words_of(parent: Model | None, ours: Classes) -> Classes:
    """Return the parent's words for classes that ours only number, and otherwise ours."""
    theirs = parent.card.classes if parent else None
    unnamed = not _words(ours.positive) and not (theirs and differ(ours, theirs))
    return theirs if theirs and unnamed and _words(theirs.positive) else ours


def _words(values: str) -> set[str]:
    names = {value.strip().casefold() for value in values.split(",")} - {UNNAMED}
    words = {name for name in names if any(letter.isalpha() for letter in name)}
    return {"control" if _CONTROL.fullmatch(word) else word for word in words}
