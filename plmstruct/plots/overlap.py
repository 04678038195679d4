"""The propensities of a treatment's two arms."""

from typing import Any

import numpy as np
from scipy.special import logit

from plmstruct.inference.analysis import Analysis
from plmstruct.plots.canvas import PALETTE, STYLE, given_axes, literal, panels, room, styled, ticker
from plmstruct.results.names import short_label, value_name

_BINS = 40
_LEAST = 1e-4  # smaller propensities are drawn in the end bin
_TICKS = np.array([1e-4, 0.001, 0.01, 0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97, 0.99, 0.999, 0.9999])


def _draw(analysis: Analysis, v: int, axes: Any) -> None:
    arms, design = analysis.study.arms, analysis.model.design
    # On the scale of the log odds, since poor overlap hides next to 0 and 1.
    odds, inside = logit(arms.propensity.clip(_LEAST, 1 - _LEAST)), arms.overlapping
    edges = np.linspace(min(odds.min(), odds.mean() - 1.5), max(odds.max(), odds.mean() + 1.5), _BINS + 1)
    weights, variable = np.ones(design.n) if design.weights is None else design.weights, design.variables[v]
    names, handles, labels = list[str](), [], []
    for sign, arm, colour in ((1, arms.treated, PALETTE[1]), (-1, ~arms.treated, PALETTE[0])):
        names.append(f"{short_label(variable.name)} = {value_name(variable, design.values[v][arm][0])}")
        shares = sign * weights * arm / (weights @ arm)
        axes.stairs(np.histogram(odds, edges, weights=shares)[0], edges, fill=True, color=colour, alpha=0.3)
        handles.append(
            axes.stairs(np.histogram(odds, edges, weights=shares * inside)[0], edges, fill=True, color=colour)
        )
        outside = int((arm & ~inside).sum())
        rows = f"{arm.sum():,} rows" + f", {outside:,} outside the overlap (pale)" * (outside > 0)
        labels.append(f"{literal(names[-1], lines=1)}: {rows}")
    axes.legend(handles, labels, loc="lower left", bbox_to_anchor=(0, 1), frameon=False, borderpad=0)
    axes.axhline(0, color="0.2", linewidth=0.6)
    ticks, apart = list[float](), 7 * np.ptp(edges) / room(axes)
    for tick in sorted(_TICKS, key=lambda tick: abs(tick - 0.5)):
        if edges[0] - 1e-9 <= logit(tick) <= edges[-1] + 1e-9 and all(
            abs(logit(tick) - logit(other)) > apart for other in ticks
        ):
            ticks.append(tick)
    signs = {_TICKS[0]: "≤", _TICKS[-1]: "≥"}
    axes.set_xticks(logit(sorted(ticks)), [f"{signs.get(tick, '')}{tick:g}" for tick in sorted(ticks)])
    axes.yaxis.set_major_formatter(ticker.FuncFormatter(lambda share, _: f"{abs(100 * share):.3g}%"))
    axes.set(xlabel=literal(f"Estimated probability of {names[0]}", 50), ylabel="Share of the arm")


def plot_overlap(analysis: Analysis, ax: Any) -> Any:
    v = analysis.model.verdict.options.treatment
    if (why := analysis.why_no_treatment_effects) or v is None:
        raise ValueError(f"plot_overlap needs {why}.")
    if ax is not None:
        _draw(analysis, v, axes := given_axes(ax)[0])
        return axes.figure.figure
    with styled(STYLE):
        figure, (axes,) = panels(1, (4.8, 3.2))
        _draw(analysis, v, axes)
    return figure
