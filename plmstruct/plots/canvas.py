"""What all the plots share: the style, the grid of panels, and text. Only this module imports matplotlib."""

import math
import textwrap
from typing import Any

import numpy as np

try:
    from matplotlib import dates, pyplot, ticker
except ImportError as error:
    raise ImportError("Plots need matplotlib: pip install matplotlib, or install plmstruct's 'plot' extra.") from error

__all__ = ["dates", "ticker"]  # passed on to the other modules

INK = "#1f4e79"
# Okabe and Ito's colours, which readers with colour blindness can tell apart.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
THIN = 0.6  # the width of a line that only guides the eye
PALE = 0.2  # the opacity of what lies behind an estimate
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": "medium",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.h_pad": 0.06,
    "figure.constrained_layout.w_pad": 0.08,
    "legend.labelspacing": 0.25,
    "legend.fontsize": "small",
    "legend.frameon": False,
    "lines.markersize": 4,
    "text.usetex": False,
}
_PANEL = (3.3, 2.6)  # inches
_CHARACTERS_PER_INCH = 116  # at a font size of one point
LINE = 30  # characters in a line of a label


def styled() -> Any:
    """A context, or a decorator, for drawing our own figures. The user's axes keep the user's style."""
    return pyplot.rc_context(_STYLE)


def literal(name: object, width: int = LINE, lines: int = 3) -> str:
    """Text that matplotlib will not read as mathematics. A long one loses its middle: names differ at the ends."""
    text = " ".join(str(name).split())
    half = width * lines // 2
    if len(text) > width * lines:
        text = f"{text[:half]}…{text[1 - half :]}"
    return textwrap.fill(text, width).replace("$", r"\$")


def panels(count: int, size: tuple[float, float] = _PANEL) -> tuple[Any, list[Any]]:
    """A figure and its axes, in one row or in a grid that is nearly square. ``size`` is that of one panel."""
    columns = count if count <= 3 else math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    figure = pyplot.figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, j + 1) for j in range(count)]


def heighten(figure: Any) -> None:
    """Add to the figure's height what legends and slanted labels would take from each row of panels."""
    taken: dict[int, float] = {}
    for axes in figure.axes:
        slanted = [label for label in axes.xaxis.get_majorticklabels() if label.get_rotation()]
        height = max((label.get_window_extent().height for label in slanted), default=0)
        if axes.get_legend():
            height += axes.get_legend().get_window_extent().height
        row = axes.get_subplotspec().rowspan.start
        taken[row] = max(taken.get(row, 0), height)
    figure.set_figheight(figure.get_figheight() + sum(taken.values()) / figure.dpi)


def given_axes(ax: Any) -> list[Any]:
    """The user's ``ax``, one Axes or several, as a list."""
    found = list(np.ravel(ax))
    if not found or not all(isinstance(axes, pyplot.Axes) for axes in found):
        raise TypeError(f"ax must be a matplotlib Axes, or a list or array of them; got {type(ax).__name__}.")
    return found


def characters_across(axes: Any) -> float:
    """About how many characters fit across the axes."""
    return _CHARACTERS_PER_INCH * axes.bbox.width / axes.figure.dpi / axes.xaxis.label.get_fontsize()


def legend_above(axes: Any, artists: dict[Any, str], **options: Any) -> None:
    """A legend of these artists with these labels, where it hides nothing."""
    options |= {"loc": "lower left", "bbox_to_anchor": (0, 1), "alignment": "left", "frameon": False, "borderpad": 0}
    legend = axes.legend(artists, [" "] * len(artists), **options)
    for text, label in zip(legend.texts, artists.values()):  # legend() may drop one that starts with an underscore
        text.set_text(label)


class SpacedTicks(ticker.MaxNLocator):
    """As many round numbers as fit side by side. matplotlib's own choice ignores the length of their labels."""

    def __init__(self, whole: bool = False) -> None:
        super().__init__(steps=[1, 2, 4, 5], integer=whole)

    def __call__(self) -> Any:
        axis: Any = self.axis
        for intervals in range(axis.get_tick_space(), -1, -1):
            self.set_params(nbins=intervals + 1)
            ticks = super().__call__()
            longest = max(map(len, axis.get_major_formatter().format_ticks(ticks)))
            count = np.ptp(axis.get_view_interval()) / (ticks[1] - ticks[0])
            if (longest + 2) * count <= characters_across(axis.axes):
                break
        return ticks


class RatioTicks(ticker.AutoLocator):
    """Round numbers on a logarithmic axis. matplotlib's own leave a narrow range with one tick, or none."""

    def tick_values(self, vmin: float, vmax: float) -> Any:
        decades = np.log10(vmax / vmin)
        if decades < 1:
            return super().tick_values(vmin, vmax)
        return ticker.LogLocator(subs=(1, 2, 5) if decades < 3 else (1,)).tick_values(vmin, vmax)
