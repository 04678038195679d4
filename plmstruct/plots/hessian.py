"""The Hessian's map and its penalty path."""

import itertools
from typing import Any

import numpy as np

from plmstruct.plots.canvas import PALETTE, THIN, literal, panels, styled, ticker
from plmstruct.results.hessian import HessianResults


@styled()
def plot_structure(hessian: HessianResults) -> Any:
    count = len(hessian.names)
    norms = hessian.norms.to_numpy()
    side = min(2.5 + count / 6, 11)  # inches, up to a page's height
    font_size = min(9, 500 / count)  # so that each name has a line
    figure, (axes,) = panels(1, (side + 1, side))
    # The scale starts below zero, so that the smallest entry still differs from an empty cell.
    top = norms.max() or 1.0
    image = axes.imshow(np.ma.masked_equal(norms, 0), cmap="Blues", vmin=-top / 2, vmax=top)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(range(count), [literal(name, lines=1) for name in hessian.names], fontsize=font_size)
        axis.set_ticks(np.arange(count + 1) - 0.5, minor=True)
    axes.grid(which="minor", color="gainsboro", linewidth=THIN)
    axes.tick_params(which="both", length=0)
    axes.tick_params("x", labelrotation=90)
    axes.spines[:].set(visible=True, color="darkgrey")
    if norms.any():
        axes.set_title("Curves (diagonal) and interactions")
        figure.colorbar(image, ax=axes, shrink=0.5, label="Root mean square, standardised").ax.set_ylim(0, top)
    else:
        axes.set_title("The Hessian is zero: every variable is linear")
    return figure


@styled()
def plot_path(hessian: HessianResults) -> Any:
    figure, (axes,) = panels(1, (6.0, 3.6))
    axes.set(xlabel="Penalty, as a share of the least that gives no Hessian", ylabel="Norm of the Hessian's entry")
    path = hessian.path
    if path.empty:
        axes.set(title="Every variable is linear, so there is no path", xticks=[], yticks=[])
        return figure
    in_model = {f"{a}:{b}" for (a, b), norm in hessian.norms.stack().items() if norm}
    largest_first = path.max().sort_values(ascending=False).index
    # The largest entries of the model are named, for as long as there are lines that can be told apart.
    looks = itertools.product(("-", "--"), PALETTE)
    named = dict(zip((entry for entry in largest_first if entry in in_model), looks))
    legend = {}
    for entry, (style, colour) in named.items():
        (legend[literal(entry)],) = axes.plot(path[entry].dropna(), color=colour, linestyle=style)
    for entry in path.columns.difference(list(named)):
        label, colour = ("others in the model", "dimgrey") if entry in in_model else ("not in the model", "silver")
        (legend[label],) = axes.plot(path[entry].dropna(), color=colour, linewidth=THIN, zorder=1)
    if not np.isclose(hessian.chosen_share, path.index.min()):  # at the path's end the line would mark nothing
        legend["chosen penalty"] = axes.axvline(hessian.chosen_share, color="black", linestyle=":", linewidth=1)
    axes.set_xscale("log")
    axes.xaxis.set(major_formatter=ticker.StrMethodFormatter("{x:g}"), minor_formatter=ticker.NullFormatter())
    if path.index.min() > 0.01:  # too few powers of ten to read the axis by
        axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    axes.invert_xaxis()
    axes.legend(legend.values(), legend, loc="upper left", bbox_to_anchor=(1, 1))
    return figure
