"""What the panels of effects share: the user's choices, the scale, and how an estimate with its band is drawn.

A *band* is an array of 3 by points: the estimate, and its lower and upper limits.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.inference.analysis import Analysis
from plmstruct.inference.bands import estimate_curve
from plmstruct.inference.curves import Heights
from plmstruct.inference.model import Model
from plmstruct.plots.canvas import PALE, THIN, RatioTicks, literal, ticker
from plmstruct.plots.joint import sample_of
from plmstruct.plots.rulers import APART, Grid

Drawing = Callable[[Any], None]  # on one Axes


@dataclass(frozen=True)
class Painter:
    analysis: Analysis
    alpha: float
    scale: str
    residuals: bool
    references: dict[int, Any]  # by variable, the value against which its curve is drawn

    @property
    def on_response(self) -> bool:
        """Whether effects are taken through a link to the mean response."""
        return self.scale == "response"

    @property
    def model(self) -> Model:
        return self.analysis.model

    @property
    def label(self) -> str:
        """Of the axis of the effects."""
        source = self.model.source
        response = source.response_label
        likelihood = self.model.likelihood
        if self.scale == "ratio":
            return (likelihood.ratio_name(self.model.design) or "ratio of means").capitalize()
        if not likelihood.has_identity_link and not self.on_response:
            response = likelihood.axis_label(response)
        elif source.event is not None:
            response = f"P({response})"
        elif self.on_response:
            response = f"mean {response}"
        return literal(f"Effect on {response}")

    def band(self, v: int, functionals: Floats, sampling: Floats | None = None) -> Floats:
        """The band of these functionals (points by the fit's columns), on the link, adjusted as the curve of v is."""
        if sampling is None:
            sampling = np.zeros((len(functionals), 1))
        curve = Heights(functionals @ self.model.fit.coefficients, functionals, sampling)
        values, factor = estimate_curve(self.analysis, v, curve)
        margin = self.analysis.critical(self.alpha) * np.linalg.norm(factor, axis=1)
        return np.array([values, values - margin, values + margin])

    def scaled(self, effects: Floats, at_rows: Floats) -> Floats:
        """Effects on the link, on the chosen scale: the change in the mean when each replaces the sample rows' own."""
        if not self.on_response:
            return np.exp(effects) if self.scale == "ratio" else effects
        rows, shares = sample_of(self.model)
        mean = self.model.likelihood.mean
        predictor = self.model.fit.predictor[rows]
        knots = np.linspace(effects.min(), effects.max(), 200)
        changes = (mean(predictor - at_rows + knots[:, None]) - mean(predictor)) @ shares
        return np.interp(effects, knots, changes)

    def finish(self, axes: Any) -> None:
        if self.scale == "ratio":
            axes.set_yscale("log")
            axes.yaxis.set(major_locator=RatioTicks(), major_formatter="{x:g}", minor_locator=ticker.NullLocator())
        axes.axhline(self.scale == "ratio", color="lightgrey", linewidth=THIN, zorder=0)
        axes.set_ylabel(self.label)


def draw_band(axes: Any, x: Floats, band: Floats, grid: Grid, colour: str, style: Any = "-") -> Any:
    """Each piece of the grid as a line in its band, and the rest as points with bars. Returns a legend's artist."""
    artists = []
    apart = np.ones(len(x), dtype=bool)
    for piece in np.unique(grid.pieces):
        own = grid.pieces == piece
        if piece != APART and own.sum() > 1:
            axes.fill_between(x[own], *band[1:, own], color=colour, alpha=PALE, linewidth=0)
            artists += axes.plot(x[own], band[0, own], color=colour, linestyle=style)
            apart &= ~own
    if apart.any():
        artists += axes.plot(x[apart], band[0, apart], "o", color=colour)
        axes.vlines(x[apart], *band[1:, apart], color=colour, linewidth=1)
    if grid.is_joined:
        axes.plot(np.sort(x), band[0, np.argsort(x)], color=colour, linewidth=THIN, linestyle=style)
    return artists[0]
