"""The Hessian's map and its penalty path."""

from typing import Any

import numpy as np

from plmstruct.plots.canvas import PALETTE, STYLE, literal, panels, styled
from plmstruct.results.hessian import HessianResults

_LABELLED_PATHS = 14


@styled(STYLE)
def plot_structure(hessian: HessianResults) -> Any:
    count, norms = len(hessian.names), hessian.norms.to_numpy()
    side = float(np.clip(1.8 + 0.22 * count, 3.2, 11))
    figure, (axes,) = panels(1, (side + 1, side))
    # The scale starts below zero, so that the smallest entry still differs from an empty cell.
    top = norms.max() or 1.0
    image = axes.imshow(np.ma.masked_equal(norms, 0), cmap="Blues", vmin=-0.35 * top, vmax=top)
    labels, size = [literal(name, 28, 1) for name in hessian.names], min(9.0, 500 / count)
    axes.set_xticks(range(count), labels, rotation=90, fontsize=size)
    axes.set_yticks(range(count), labels, fontsize=size)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(np.arange(count + 1) - 0.5, minor=True)
    axes.grid(which="minor", color="0.88", linewidth=0.5)
    axes.tick_params(which="both", length=0)
    axes.spines[:].set(visible=True, color="0.6")
    axes.set_title(
        "Curves (diagonal) and interactions" if norms.any() else "The Hessian is zero: every variable is linear"
    )
    if norms.any():
        figure.colorbar(image, ax=axes, shrink=0.7, label="Root mean square, standardised").ax.set_ylim(0, top)
    return figure


@styled(STYLE)
def plot_path(hessian: HessianResults) -> Any:
    figure, (axes,) = panels(1, (6.0, 3.6))
    axes.set(xlabel="Penalty, as a share of the least that gives no Hessian", ylabel="Norm of the Hessian's entry")
    path = hessian.path
    if path.empty:
        axes.text(0.5, 0.5, "Every variable is linear, so there is no path.", ha="center", transform=axes.transAxes)
        axes.set(xticks=[], yticks=[])
        return figure
    kept = {
        f"{a}:{b}"
        for a in hessian.nonlinear
        for b in hessian.nonlinear
        if hessian.norms.to_numpy()[hessian.names.index(a), hessian.names.index(b)]
    }
    named = [entry for entry in path.max().sort_values(ascending=False).index if entry in kept][:_LABELLED_PATHS]
    legend = {}
    for entry, norms in path[[*named, *path.columns.difference(named)]].items():  # the order of the legend
        if entry in named:
            j = named.index(entry)
            look = {"color": PALETTE[j % len(PALETTE)], "linestyle": "-" if j < len(PALETTE) else "--"}
            legend[literal(entry)] = axes.plot(norms.dropna(), **look)[0]
        else:
            line = axes.plot(norms.dropna(), color="0.4" if entry in kept else "0.78", linewidth=0.8, zorder=1)[0]
            legend.setdefault("others in the model" if entry in kept else "not in the model", line)
    if hessian.chosen_share > path.index.min() * 1.001:
        legend["chosen penalty"] = axes.axvline(hessian.chosen_share, color="0.2", linestyle=":", linewidth=1)
    axes.set_xscale("log")
    axes.invert_xaxis()
    axes.legend(list(legend.values()), list(legend), loc="upper left", bbox_to_anchor=(1.01, 1))
    return figure
