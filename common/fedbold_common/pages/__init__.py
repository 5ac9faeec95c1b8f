"""Render a template that extends `page.html`. Every value is escaped, so users' text stays text."""

import base64
import hashlib
import math
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import jinja2

from fedbold_common import files

TEMPLATES = Path(__file__).with_name("templates")
UNDEFINED = "n/a"


def write_page(path: Path, template: Path, /, **values: object) -> None:
    """Write a page that only its owner can read."""
    files.write_bytes(path, render(template, **values).encode(errors="replace"))


def render(template: Path, /, **values: object) -> str:
    """`template` may use `page.html`, the macros of `parts.html`, and the files beside it."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, TEMPLATES]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent=percent, decimal=decimal, span=span, count=count, zip=zip)
    environment.filters.update(signed="{:+z.2f}".format, sha256=_sha256)
    environment.globals.update(version=version("fedbold"), written_at=datetime.now(UTC))
    return environment.get_template(template.name).render(values)


def _sha256(script: str) -> str:
    """The digest by which the content policy allows a page's own script, and no other."""
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


def percent(fraction: float | None, digits: int = 0) -> str:
    return UNDEFINED if fraction is None or math.isnan(fraction) else f"{fraction:.{digits}%}"


def decimal(value: float | None, digits: int = 2) -> str:
    return UNDEFINED if value is None or math.isnan(value) else f"{value:z.{digits}f}"


def span(interval: Sequence[float | None] | None, unit: str = "") -> str:
    """An interval as "0.61 to 0.78" or, with the unit "%", as "61% to 78%"."""
    if not interval:
        return UNDEFINED
    return " to ".join(percent(end) if unit == "%" else decimal(end) for end in interval)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
