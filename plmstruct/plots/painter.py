"""What the panels of effects share: the user's choices, the scale, and how an estimate with its band is drawn."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.inference.analysis import Analysis
from plmstruct.inference.bands import estimate_curve
from plmstruct.inference.curves import Curve
from plmstruct.inference.model import Model
from plmstruct.plots.canvas import literal
from plmstruct.plots.joint import sample_of

_LINKS = {"logit": "the log odds of ", "probit": "the probit of ", "poisson": "log mean "}
_KNOTS = 200

Drawing = Callable[[Any], None]  # on one Axes


@dataclass(frozen=True)
class Painter:
    """A *band* is an array of three rows: the estimate, and its lower and upper limits."""

    analysis: Analysis
    alpha: float
    on_response: bool
    residuals: bool

    @property
    def model(self) -> Model:
        return self.analysis.model

    @property
    def label(self) -> str:
        source = self.model.source
        response = source.response if source.event is None else f"{source.response} = {source.event}"
        if self.on_response or self.model.family.is_linear:
            response = f"P({response})" if source.event is not None else "mean " * self.on_response + response
        else:
            response = _LINKS[self.model.family.name] + response
        return literal(f"Effect on {response}", 28)

    def band(self, v: int, functionals: Floats, sampling: Floats | None = None) -> Floats:
        """On the scale of the link, adjusted as the curve of ``v`` is."""
        sampling = np.zeros((len(functionals), 1)) if sampling is None else sampling
        curve = Curve(functionals @ self.model.fit.coefficients, functionals, sampling)
        values, factor = estimate_curve(self.analysis, v, curve, False)
        return values + np.outer([0, -1, 1], self.analysis.critical(self.alpha) * np.linalg.norm(factor, axis=1))

    def scaled(self, effects: Floats, at_rows: Floats) -> Floats:
        """Effects on the link, on the chosen scale: the change in the mean when each replaces the sample rows' own."""
        if not self.on_response:
            return effects
        (rows, shares), mean = sample_of(self.model), self.model.family.mean
        knots, predictor = np.linspace(effects.min(), effects.max(), _KNOTS), self.model.predictor[rows]
        return np.interp(effects, knots, (mean(predictor - at_rows + knots[:, None]) - mean(predictor)) @ shares)

    def finish(self, axes: Any) -> None:
        axes.axhline(0, color="0.8", linewidth=0.6, zorder=0)
        axes.set_ylabel(self.label)


def draw_band(axes: Any, x: Floats, band: Floats, pieces: Floats, joined: bool, colour: str, style: Any = "-") -> Any:
    """Each piece as a line in its band, and piece -1 as points with bars. Returns an artist for a legend."""
    drawn = []
    for piece in np.unique(pieces[pieces >= 0]):
        own = pieces == piece
        if own.sum() > 1:
            axes.fill_between(x[own], *band[1:, own], color=colour, alpha=0.18, linewidth=0)
            drawn += axes.plot(x[own], band[0, own], color=colour, linewidth=1.4, linestyle=style)
        else:
            pieces = np.where(own, -1, pieces)
    if (apart := pieces < 0).any():
        drawn += axes.plot(x[apart], band[0, apart], "o", color=colour, markersize=3.5)
        axes.vlines(x[apart], *band[1:, apart], color=colour, linewidth=1)
    if joined:
        axes.plot(np.sort(x), band[0, np.argsort(x)], color=colour, linewidth=0.6, linestyle=style)
    return drawn[0]
