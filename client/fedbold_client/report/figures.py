"""Matplotlib charts in the reports' style, for those that `plot` is too simple to draw."""

import io
from collections.abc import Callable
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from fedbold_common.pages.charts import DEFERRED, INK, NEGATIVE, PALETTE, POSITIVE, Chart

__all__ = ["DEFERRED", "GUIDE", "NEGATIVE", "PALETTE", "POSITIVE", "Chart", "draw"]

GUIDE: dict[str, Any] = {"color": DEFERRED, "linewidth": 0.9, "linestyle": (0, (4, 3))}
"""The style of a reference line, such as chance."""

_STYLE: Any = {
    "axes.edgecolor": DEFERRED,
    "axes.labelcolor": INK,
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 10,
    "legend.fontsize": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "fedbold",
    "text.color": INK,
    # A name with dollar signs is text, not a formula.
    "text.parse_math": False,
    "text.usetex": False,
    "xtick.color": DEFERRED,
    "xtick.labelcolor": INK,
    "ytick.color": DEFERRED,
    "ytick.labelcolor": INK,
}


def draw(
    paint: Callable[[Axes], object],
    title: str,
    caption: str = "",
    size: tuple[float, float] = (4.4, 3.3),
) -> Chart:
    """Call `paint` on fresh axes. The default `size`, in inches, suits half a page or a phone."""
    image = io.BytesIO()
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=size, layout="constrained")
        paint(figure.subplots())
        figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return Chart(title, caption, image.getvalue())
