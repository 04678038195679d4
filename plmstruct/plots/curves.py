"""Panels of one curve: a variable's, or an index's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from plmstruct.arrays import TINY, Floats
from plmstruct.inference.bands import PartialEffect
from plmstruct.plots.canvas import INK, PALE, THIN, SpacedTicks, literal
from plmstruct.plots.joint import MARKED_ROWS, index_functionals, index_loadings, sample_of, variance
from plmstruct.plots.painter import Painter, draw_band
from plmstruct.plots.rulers import APART, Grid, Ruler, central
from plmstruct.terms.index import Index

_POINTS = 90
_WIDEST_RESIDUAL = 5


@dataclass(frozen=True)
class CurvePanel:
    """Call it to draw it on an Axes."""

    painter: Painter
    grid: Grid
    band: Floats  # on the grid
    seen: Floats  # the values in the sample rows
    place: Callable[[Floats], Floats]  # from values to coordinates
    label: Callable[[Any], None]  # names the horizontal axis

    @property
    def at_rows(self) -> Floats:
        return np.interp(self.seen, self.grid.values, self.band[0])

    @property
    def size(self) -> float:
        """The curve's variance over the rows, on the scale of the link."""
        model = self.painter.model
        rows, shares = sample_of(model)
        slope = model.likelihood.slope(model.fit.predictor[rows]) @ shares if self.painter.on_response else 1.0
        effects = np.log(self.at_rows + TINY) if self.painter.scale == "ratio" else self.at_rows / slope
        return variance(np.nan_to_num(effects), shares)

    def __call__(self, axes: Any) -> None:
        draw_band(axes, self.place(self.grid.values), self.band, self.grid, INK)
        shown = (self.seen >= self.grid.values[0]) & (self.seen <= self.grid.values[-1])
        x = self.place(self.seen[shown])
        has_line = (self.grid.pieces != APART).any()
        if self.painter.residuals:
            if not has_line:  # spread sideways, or they would hide behind the bars
                gap = np.diff(np.unique(x)).min(initial=np.ptp(x))
                x = x + gap / 2 * np.random.default_rng(0).uniform(-0.5, 0.5, len(x))
            axes.scatter(x, self._partial_residuals()[shown], color="grey", marker=".", alpha=0.5, lw=0, zorder=0.5)
        elif has_line:
            rug = x[:MARKED_ROWS]
            axes.plot(rug, np.zeros(len(rug)), "k|", alpha=PALE, mew=THIN, transform=axes.get_xaxis_transform())
        self.label(axes.xaxis)  # first, since a vertical scale fixes the horizontal margins
        self.painter.finish(axes)

    def _partial_residuals(self) -> Floats:
        """The curve plus the residuals, in the sample rows. Under a link, those are the working residuals."""
        model = self.painter.model
        rows = sample_of(model)[0]
        sample = model.fit.sample
        residuals = sample.unit * model.fit.residual[rows] / sample.roots[rows]
        if self.painter.on_response:
            residuals *= model.likelihood.slope(model.fit.predictor[rows])
        if self.painter.scale == "ratio":  # on the link, a rare event's residual would leave no room for the curve
            return self.at_rows * np.exp(residuals.clip(-_WIDEST_RESIDUAL, _WIDEST_RESIDUAL))
        return self.at_rows + residuals


def variable_curve(painter: Painter, v: int) -> CurvePanel:
    ruler = Ruler(painter.model, v)
    grid = ruler.grid(_POINTS)
    points = None if ruler.is_factor else ruler.variable.decode(grid.values)
    effect = PartialEffect(analysis=painter.analysis, v=v, scale=painter.scale, reference=painter.references.get(v))
    table = effect.table(points, painter.alpha)
    band = table[["estimate", "ci_lower", "ci_upper"]].to_numpy().T
    seen = ruler.x[sample_of(painter.model)[0]]
    return CurvePanel(painter, grid, band, seen, ruler.place, ruler.label_stretched)


def index_curve(painter: Painter, term: Index) -> CurvePanel:
    model = painter.model
    index = index_loadings(model, term) @ model.design.values
    points = np.linspace(*central(index), _POINTS)
    seen = index[sample_of(model)[0]]
    on_link = painter.band(term.variables[0], index_functionals(model, term, points))
    band = painter.scaled(on_link, np.interp(seen, points, on_link[0]))

    def label(axis: Any) -> None:
        # Lines break between the members, not inside one.
        members = term.sum_label(model.fit).replace(" ", "\0").replace("\0+", " +").replace("\0-", " -")
        axis.set_label_text(literal(members, lines=len(term.variables)).replace("\0", " "))
        axis.set_major_locator(SpacedTicks())

    return CurvePanel(painter, Grid(points, np.zeros(_POINTS, dtype=int)), band, seen, np.asarray, label)
