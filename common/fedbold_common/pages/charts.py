"""Every page's charts, as SVG. With matplotlib, `adapt` would take over a tenth longer."""

import base64
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
from numpy.typing import ArrayLike

# Okabe and Ito's colours, which colour-blind readers can tell apart.
POSITIVE, NEGATIVE, DEFERRED, INK = "#d55e00", "#0072b2", "#8a929c", "#1f2933"
PALETTE = (NEGATIVE, POSITIVE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", INK, DEFERRED)

Shape = Literal["dot", "up", "down"]
_SHAPES = {
    "dot": "m-3 0a3 3 0 1 0 6 0a3 3 0 1 0-6 0",
    "up": "m0-4l4 7h-8z",
    "down": "m0 4l4-7h-8z",
}
_WIDTH, _LEFT, _RIGHT, _TOP = 400, 56, 382, 12
_LINE, _LETTER = 16, 6.5


@dataclass(frozen=True)
class Chart:
    """What the `chart` macro shows. The caption says how to read it."""

    title: str
    caption: str
    svg: bytes

    @property
    def source(self) -> str:
        return f"data:image/svg+xml;base64,{base64.b64encode(self.svg).decode()}"


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    ticks: Literal["numbers", "whole", "percent", "none"] = "numbers"
    names: Sequence[str] = ()

    @classmethod
    def named(cls, label: str, names: Sequence[str]) -> "Axis":
        """An axis of categories, which lie at 0, 1, 2 and so on."""
        return cls(label, -0.5, len(names) - 0.5, "none", names)

    @classmethod
    def around(cls, label: str, values: ArrayLike, ticks: bool = True) -> "Axis":
        low, high = float(np.nanmin(values)), float(np.nanmax(values))
        margin = 0.05 * (high - low) or 0.5
        return cls(label, low - margin, high + margin, "numbers" if ticks else "none")

    def place(self, values: ArrayLike, start: float, end: float) -> np.ndarray:
        share = (np.asarray(values, float) - self.low) / (self.high - self.low)
        return np.round(start + share * (end - start), 1)

    def marks(self) -> dict[float, str]:
        """Up to six round values, with their labels."""
        if self.ticks == "none":
            return dict(enumerate(self.names))
        min_step = max((self.high - self.low) / 5, self.ticks == "whole")
        power = 10.0 ** math.floor(math.log10(min_step))
        step = next(power * each for each in (1, 2, 5, 10) if power * each >= min_step * 0.999)
        values = step * np.arange(
            math.ceil(self.low / step), math.floor(self.high / step + 1e-9) + 1
        )
        style = ".0%" if self.ticks == "percent" else "z.6g"
        return {value: format(value, style) for value in values.tolist()}


class Plot:
    """Marks on two axes. One that has a `label` goes into the legend."""

    def __init__(self, x: Axis, y: Axis, height: int = 300) -> None:
        self._x, self._y, self._height = x, y, height
        longest = max(map(len, y.names), default=0)
        self._left, self._bottom = min(max(_LEFT, 12 + round(_LETTER * longest)), 240), height - 46
        self._marks = Element("g")
        self._legend: dict[str, tuple[str, Shape]] = {}

    def points(
        self, x: ArrayLike, y: ArrayLike, colour: str, shape: Shape = "dot", label: str = ""
    ) -> None:
        for left, top in self._places(x, y):
            add(self._marks, "path", d=f"M{left} {top}{_SHAPES[shape]}", fill=colour, opacity=0.8)
            self._legend[label] = colour, shape

    def discs(self, x: ArrayLike, y: ArrayLike, radii: np.ndarray, colour: str) -> None:
        for (left, top), radius in zip(self._places(x, y), radii, strict=True):
            add(self._marks, "circle", cx=left, cy=top, r=f"{radius:.1f}", fill=colour)

    def line(
        self, x: ArrayLike, y: ArrayLike, colour: str = NEGATIVE, width: float = 2, label: str = ""
    ) -> None:
        self._stroke(x, y, stroke=colour, stroke_width=width)
        self._legend[label] = colour, "dot"

    def guide(self, x: ArrayLike, y: ArrayLike, colour: str = DEFERRED) -> None:
        """A dashed reference line, such as chance."""
        self._stroke(x, y, stroke=colour, stroke_dasharray="4 3")

    def bars(
        self, edges: np.ndarray, low: np.ndarray, high: np.ndarray, colour: str, label: str
    ) -> None:
        corners = zip(self._places(edges[:-1], low), self._places(edges[1:], high), strict=True)
        for (left, bottom), (right, top) in corners:
            if top < bottom:
                add(
                    self._marks,
                    "path",
                    d=f"M{left + 1} {bottom}V{top}H{right}V{bottom}",
                    fill=colour,
                )
                self._legend[label] = colour, "dot"

    def cell(self, x: int, y: int, text: str, shade: float) -> None:
        """One labelled cell of a heat map on named axes. `shade` is from 0 to 1."""
        (left, bottom), (right, top) = self._places([x - 0.5, x + 0.5], [y - 0.5, y + 0.5])
        outline = f"M{left} {bottom}V{top}H{right}V{bottom}"
        add(self._marks, "path", d=outline, fill=NEGATIVE, opacity=f"{0.05 + 0.5 * shade:.2f}")
        add(self._marks, "text", text, x=(left + right) / 2, y=(top + bottom) / 2 + 3, font_size=9)

    def chart(self, title: str, caption: str) -> Chart:
        svg = Element("svg", xmlns="http://www.w3.org/2000/svg")
        page = add(svg, "g", font_family="sans-serif", font_size=12, fill=INK, text_anchor="middle")
        self._draw_axes(page)
        page.append(self._marks)
        left, top = _LEFT, self._height
        for label, (colour, shape) in self._legend.items():
            width = 28 + _LETTER * len(label)
            if label and (top == self._height or left + width > _WIDTH):
                left, top = _LEFT, top + _LINE
            if label:
                add(page, "path", d=f"M{left} {top - 8}{_SHAPES[shape]}", fill=colour)
                add(page, "text", label, x=left + 8, y=top - 4, text_anchor="start")
                left += round(width)
        svg.set("viewBox", f"0 0 {_WIDTH} {top + 6}")
        return Chart(title, caption, tostring(svg))

    def _draw_axes(self, page: Element) -> None:
        path = f"M{self._left} {_TOP}V{self._bottom}H{_RIGHT}"
        for value, text in self._x.marks().items():
            left = self._x.place(value, self._left, _RIGHT)
            path += f"M{left} {self._bottom}v4"
            add(page, "text", text, x=left, y=self._bottom + 18)
        for value, text in self._y.marks().items():
            top = self._y.place(value, self._bottom, _TOP)
            path += f"M{self._left} {top}h-4"
            add(page, "text", text, x=self._left - 7, y=top + 4, text_anchor="end")
        add(page, "path", d=path, fill="none", stroke=DEFERRED)
        add(page, "text", self._x.label, x=(self._left + _RIGHT) / 2, y=self._height - 8)
        add(
            page, "text", self._y.label, x=-(_TOP + self._bottom) / 2, y=12, transform="rotate(-90)"
        )

    def _stroke(self, x: ArrayLike, y: ArrayLike, **style: str | float) -> None:
        points = " ".join(f"{left},{top}" for left, top in self._places(x, y))
        add(self._marks, "polyline", "", points=points, fill="none", **style)

    def _places(self, x: ArrayLike, y: ArrayLike) -> list[list[float]]:
        places = np.c_[self._x.place(x, self._left, _RIGHT), self._y.place(y, self._bottom, _TOP)]
        return places[np.isfinite(places).all(axis=1)].tolist()


def add(parent: Element, tag: str, text: str = "", /, **attributes: object) -> Element:
    """Append an SVG element. Underscores in an attribute's name stand for hyphens."""
    named = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
    element = SubElement(parent, tag, named)
    element.text = "".join(filter(str.isprintable, text))
    return element
