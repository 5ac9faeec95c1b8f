"""Wording that the readers share. A reader states the cause, and its caller adds the file."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from fedbold_common.errors import FedboldError


@contextmanager
def about(path: Path | str) -> Iterator[None]:
    """Name `path` in any user's mistake that the block raises."""
    try:
        yield
    except FedboldError as error:
        raise FedboldError(f"{path}: {error}") from error


def some(items: Iterable[object], max_shown: int = 8) -> str:
    """List the first few items, and count the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - max_shown:,} more" if len(names) > max_shown else ""
    return ", ".join(names[:max_shown]) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
