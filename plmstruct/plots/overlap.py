"""The propensities of a treatment's two arms."""

from typing import Any

import numpy as np
from scipy.special import expit, logit

from plmstruct.data.design import value_name
from plmstruct.inference.analysis import Analysis
from plmstruct.inference.treatment import Arms
from plmstruct.inference.treatment_effects import why_no_effects
from plmstruct.plots.canvas import LINE, PALE, PALETTE, THIN, given_axes, legend_above, literal, panels, styled, ticker
from plmstruct.results.names import short_label

_BINS = 40
_LEAST = 1e-4  # smaller chances of either arm are drawn in the end bin


def _draw(analysis: Analysis, arms: Arms, v: int, axes: Any) -> None:
    design = analysis.model.design
    variable = design.variables[v]
    weights = np.ones(design.n) if design.weights is None else design.weights
    # On the scale of the log odds, since poor overlap hides next to 0 and 1.
    log_odds = logit(arms.propensity.clip(_LEAST, 1 - _LEAST))
    edges = np.linspace(min(log_odds.min(), log_odds.mean() - 1), max(log_odds.max(), log_odds.mean() + 1), _BINS + 1)

    def bars(shares: Any, **look: Any) -> Any:
        return axes.stairs(np.histogram(log_odds, edges, weights=shares)[0], expit(edges), fill=True, **look)

    def name_of(arm: Any) -> str:
        return f"{short_label(variable.name)} = {value_name(variable, design.values[v][arm][0])}"

    legend = {}
    for sign, arm, colour in ((1, arms.treated, PALETTE[1]), (-1, ~arms.treated, PALETTE[0])):
        label = f"{literal(name_of(arm), lines=1)}: {arm.sum():,} rows"
        outside = (arm & ~arms.overlapping).sum()
        if outside:
            label += f", {outside:,} outside the overlap (pale)"
        shares = sign * weights * arm / (weights @ arm)
        bars(shares, color=colour, alpha=PALE)
        legend[bars(shares * arms.overlapping, color=colour)] = label
    legend_above(axes, legend)
    axes.axhline(0, color="black", linewidth=THIN)
    axes.set_xscale("logit")
    axes.minorticks_off()
    axes.xaxis.set(major_locator=ticker.LogitLocator(nbins=5), major_formatter=ticker.StrMethodFormatter("{x:g}"))
    axes.yaxis.set_major_formatter(lambda share, _: f"{abs(100 * share):.3g}%")
    axes.set_xlabel(literal(f"Estimated probability of {name_of(arms.treated)}", 2 * LINE))
    axes.set_ylabel("Share of the arm")


def plot_overlap(analysis: Analysis, ax: Any) -> Any:
    v = analysis.model.verdict.options.treatment
    if why_no_effects(analysis) or v is None:
        raise ValueError(f"plot_overlap needs {why_no_effects(analysis)}.")
    arms = analysis.study.comparison
    if not isinstance(arms, Arms):
        raise ValueError("plot_overlap has no propensities to draw: groups and periods set the treatment. See plot().")
    if ax is not None:
        axes = given_axes(ax)[0]
        _draw(analysis, arms, v, axes)
        return axes.figure.figure  # of a subfigure too
    with styled():
        figure, (axes,) = panels(1, (4.8, 3.2))
        _draw(analysis, arms, v, axes)
    return figure
