"""A subject's score, split between the pairs of networks that drove it."""

from dataclasses import dataclass
from itertools import cycle

import numpy as np

from fedbold_client.predictions import LIST_SEPARATOR, PAIR_SEPARATOR, REMAINDER
from fedbold_common.pages import count
from fedbold_common.pages.charts import NEGATIVE, PALETTE, POSITIVE

TOP_CONNECTIONS = 6
_RING = 62
_COLOURS = (*PALETTE, "#8c510a", "#7b3294")


@dataclass(frozen=True)
class Node:
    """A network's place on the ring that connections are drawn across."""

    name: str
    x: float
    y: float
    colour: str


@dataclass(frozen=True)
class Part:
    """A share of a score. `path` draws it, where it is one pair of networks."""

    name: str
    value: float
    size: float
    """Relative to the subject's largest part."""
    path: str = ""

    @property
    def colour(self) -> str:
        return POSITIVE if self.value > 0 else NEGATIVE


def network_nodes(networks: tuple[str, ...]) -> list[Node]:
    names = sorted(set(networks))
    angles = 2 * np.pi * (np.arange(len(names)) + 0.25) / max(len(names), 1)
    places = np.round(_RING * np.c_[np.sin(angles), -np.cos(angles)]).tolist()
    return [
        Node(name, x, y, colour) for name, (x, y), colour in zip(names, places, cycle(_COLOURS))
    ]


def score_parts(
    contributions: dict[str, np.ndarray], stable: np.ndarray | None, nodes: list[Node]
) -> list[list[Part]]:
    """Only `stable` pairs are named. A run that compared no halves names the largest."""
    pairs = [(first, second) for place, first in enumerate(nodes) for second in nodes[place:]]
    columns = [f"{first.name}{PAIR_SEPARATOR}{second.name}" for first, second in pairs]
    titles = [
        f"Within {first.name}" if first is second else column
        for (first, second), column in zip(pairs, columns, strict=True)
    ]
    paths = [_path(*pair) for pair in pairs]
    subjects: list[list[Part]] = []
    shares = np.column_stack([contributions[name] for name in columns])
    for row, (values, remainder) in enumerate(zip(shares, contributions[REMAINDER], strict=True)):
        held = columns if stable is None else stable[row].split(LIST_SEPARATOR)
        order = np.argsort(-np.abs(values))
        if not (top := [pair for pair in order if columns[pair] in held][:TOP_CONNECTIONS]):
            subjects.append([])
            continue
        parts = [(titles[pair], round(values[pair], 2), paths[pair]) for pair in top]
        if others := len(pairs) - len(top):
            parts.append(
                (count(others, "other pair"), round(values.sum() - values[top].sum(), 2), "")
            )
        # The remainder takes the rounding too, so that the figures shown add up.
        left = round(values.sum() + remainder, 2) - sum(value for _, value, _ in parts)
        parts.append(("Tied to no connection", left, ""))
        largest = max(abs(value) for _, value, _ in parts) or 1.0
        subjects.append([Part(n, float(v), abs(v) / largest, path) for n, v, path in parts])
    return subjects


def _path(first: Node, second: Node) -> str:
    """A chord between two networks, or a loop inside the ring for connections within one."""
    start = f"M{first.x:g} {first.y:g}"
    if first is not second:
        bend = f"{(first.x + second.x) / 5:.0f} {(first.y + second.y) / 5:.0f}"
        return f"{start}Q{bend} {second.x:g} {second.y:g}"
    x, y = first.x, first.y
    sides = (f"{0.45 * x + side * y:.0f} {0.45 * y - side * x:.0f}" for side in (0.45, -0.45))
    return f"{start}C{' '.join(sides)} {x:g} {y:g}"
