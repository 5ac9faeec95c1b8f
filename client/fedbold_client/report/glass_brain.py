"""Regions on glass-brain outlines, which `derive_outline` takes from nilearn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, fromstring, tostring

import numpy as np

from fedbold_common.pages.charts import POSITIVE, Chart, add

_MIDLINE_MM = 3
_DISC_MM = 13


@dataclass(frozen=True)
class View:
    """`axes` turns MNI coordinates into the image's. `side` is the hemisphere's sign, or 0."""

    title: str
    axes: tuple[tuple[int, int], tuple[int, int], tuple[int, int]]
    side: int
    box: str

    def project(self, points: np.ndarray) -> np.ndarray:
        return np.round(points @ np.array(self.axes), 1)

    def shows(self, points: np.ndarray) -> np.ndarray:
        """False in the other hemisphere, and for a region whose place is NaN."""
        return self.side * points[:, 0] > -_MIDLINE_MM


VIEWS = {
    "l": View("Left hemisphere", ((0, 0), (-1, 0), (0, -1)), -1, "-80 -100 192 192"),
    "z": View("From above, left on the left", ((1, 0), (0, -1), (0, 0)), 0, "-96 -80 192 192"),
    "r": View("Right hemisphere", ((0, 0), (1, 0), (0, -1)), 1, "-112 -100 192 192"),
}
"""By nilearn's name for the direction."""


def outline_file(direction: str) -> Path:
    return Path(__file__).with_name("outlines") / f"{direction}.svg"


def numbered_regions(centroids: np.ndarray) -> list[Chart]:
    """Three views of MNI points, numbered from 1 in the order given."""

    def paint(layer: Element, view: View) -> None:
        taken: list[np.ndarray] = []
        for index in np.flatnonzero(view.shows(centroids)):
            point = view.project(centroids[index])
            x, y = place = _free_place(point, taken).round(1)
            taken.append(place)
            line = f"M{point[0]} {point[1]}L{x} {y}"
            add(layer, "path", d=line, stroke=POSITIVE, stroke_linecap="round")
            add(layer, "circle", cx=x, cy=y, r=6, fill=POSITIVE, stroke="#fff")
            add(layer, "text", str(index + 1), x=x, y=y + 2.6, fill="#fff", font_weight="bold")

    return _on_each_view(paint)


def coloured_regions(centroids: np.ndarray, colours: Sequence[str]) -> list[Chart]:
    def paint(layer: Element, view: View) -> None:
        radius = round(min(4.0, 40 / len(centroids) ** 0.5), 1)
        for index in np.flatnonzero(view.shows(centroids)):
            x, y = view.project(centroids[index])
            add(layer, "circle", cx=x, cy=y, r=radius, fill=colours[int(index)], opacity=0.9)

    return _on_each_view(paint)


def _on_each_view(paint: Callable[[Element, View], None]) -> list[Chart]:
    charts = []
    for direction, view in VIEWS.items():
        svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=view.box)
        svg.append(fromstring(outline_file(direction).read_bytes()))
        paint(add(svg, "g", font_family="sans-serif", font_size=7.5, text_anchor="middle"), view)
        charts.append(Chart(view.title, "", tostring(svg)))
    return charts


def _free_place(point: np.ndarray, taken: list[np.ndarray]) -> np.ndarray:
    """The point or, where its number would hide another, the emptiest place beside it."""

    def room(place: np.ndarray) -> float:
        return min((float(np.hypot(*(place - other))) for other in taken), default=np.inf)

    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    around = point + _DISC_MM * np.c_[np.cos(angles), np.sin(angles)]
    return point if room(point) >= 0.8 * _DISC_MM else max(around, key=room)
