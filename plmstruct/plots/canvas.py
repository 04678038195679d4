"""What all the plots share. Only this module imports matplotlib."""

import math
import textwrap
from typing import Any

try:
    from matplotlib import pyplot
except ImportError as error:
    raise ImportError("Plots need matplotlib: pip install matplotlib, or install plmstruct's 'plot' extra.") from error

INK = "#1f4e79"
# Okabe and Ito's colours, which readers with colour blindness can tell apart.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
styled: Any = pyplot.rc_context
STYLE: Any = {"font.size": 9, "axes.titlesize": 9, "legend.fontsize": 8, "legend.frameon": False, "text.usetex": False}


def literal(name: object) -> str:
    """Text that matplotlib will not read as mathematics."""
    return textwrap.fill(str(name), 36).replace("$", r"\$")


def panels(count: int, size: tuple[float, float] = (3.1, 2.6)) -> tuple[Any, list[Any]]:
    columns = 2 if count == 4 else min(count, 3 if count <= 9 else 4 if count <= 24 else 6)
    rows = math.ceil(count / columns)
    figure = pyplot.figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, j + 1) for j in range(count)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes
