"""What all the plots share: the style, the grid of panels, and text. Only this module imports matplotlib."""

import math
import textwrap
from typing import Any

try:
    from matplotlib import dates, pyplot, ticker
except ImportError as error:
    raise ImportError("Plots need matplotlib: pip install matplotlib, or install plmstruct's 'plot' extra.") from error

__all__ = ["dates", "ticker"]  # passed on to the other modules

INK = "#1f4e79"
# Okabe and Ito's colours, which readers with colour blindness can tell apart.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
styled: Any = pyplot.rc_context
STYLE: Any = {"font.size": 9, "axes.titlesize": 9, "legend.fontsize": 8, "legend.frameon": False, "text.usetex": False}
_LETTER = 0.62  # the width of a typical character, in font sizes


def literal(name: object, width: int = 34, lines: int = 3) -> str:
    """Text that matplotlib will not read as mathematics. A long one loses its middle: names differ at the ends."""
    text, most = " ".join(str(name).split()), width * lines
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[most // 2 + 1 - most :]}"
    return textwrap.fill(text, width).replace("$", r"\$")


def panels(count: int, size: tuple[float, float] = (3.1, 2.6)) -> tuple[Any, list[Any]]:
    columns = 2 if count == 4 else min(count, 3 if count <= 9 else 4 if count <= 24 else 6)
    rows = math.ceil(count / columns)
    figure = pyplot.figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    figure.get_layout_engine().set(w_pad=0.08, h_pad=0.06)  # type: ignore[union-attr, call-arg]
    axes = [figure.add_subplot(rows, columns, j + 1) for j in range(count)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def make_room(figure: Any) -> None:
    """Heighten the figure by what legends and slanted labels would take from each row of panels."""
    taken: dict[int, float] = {}
    for axes in figure.axes:
        row, legend = axes.get_subplotspec().rowspan.start, axes.get_legend()
        slanted = [label for label in axes.xaxis.get_majorticklabels() if label.get_rotation()]
        height = max((label.get_window_extent().height for label in slanted), default=0)
        taken[row] = max(taken.get(row, 0), height + (legend.get_window_extent().height if legend else 0))
    figure.set_figheight(figure.get_figheight() + sum(taken.values()) / figure.dpi)


def given_axes(ax: Any) -> list[Any]:
    """The user's ``ax``, one Axes or several, as a list."""
    found = list(ax.flat) if hasattr(ax, "flat") else list(ax) if isinstance(ax, list | tuple) else [ax]
    if not found or not all(isinstance(axes, pyplot.Axes) for axes in found):
        raise TypeError(f"ax must be a matplotlib Axes, or a list or array of them; got {type(ax).__name__}.")
    return found


def room(axes: Any) -> float:
    """About how many characters fit across the axes."""
    return 72 * axes.bbox.width / axes.figure.dpi / (_LETTER * axes.xaxis.label.get_fontsize())


class SpacedTicks(ticker.MaxNLocator):
    """As many round numbers as fit side by side, at the size at which the axes are drawn."""

    def __init__(self, whole: bool = False) -> None:
        super().__init__(steps=[1, 2, 5, 10], integer=whole)

    def __call__(self) -> Any:
        axis: Any = self.axis
        for count in range(7, 0, -1):
            self.set_params(nbins=count)
            ticks = super().__call__()
            if axis.axis_name == "y":
                return ticks
            longest = max(map(len, axis.get_major_formatter().format_ticks(ticks)))
            low, high = axis.get_view_interval()
            every = math.ceil((longest + 1.5) * abs(high - low) / (room(axis.axes) * (ticks[1] - ticks[0])))
            if every <= 1:
                return ticks
        return ticks[ticks >= min(low, high)][::every]  # any rounder step would leave a single tick
