"""Panels of one curve: a variable's, or an index's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.basis.terms import Key
from plmstruct.inference.bands import partial_effect
from plmstruct.plots.canvas import INK, SpacedTicks, literal
from plmstruct.plots.joint import index_functionals, index_loadings, sample_of, variance
from plmstruct.plots.painter import Painter, draw_band
from plmstruct.plots.rulers import Grid, Ruler, central
from plmstruct.results.names import index_name

_POINTS = 90
_RUG = 500


@dataclass(frozen=True)
class CurvePanel:
    painter: Painter
    grid: Grid
    band: Floats
    seen: Floats  # the values in the sample rows
    place: Callable[[Floats], Floats]
    label: Callable[[Any], None]
    joined: bool = False

    @property
    def at_rows(self) -> Floats:
        return np.interp(self.seen, self.grid.values, self.band[0])

    @property
    def size(self) -> float:
        """The curve's variance over the rows, on the scale of the link."""
        model = self.painter.model
        rows, shares = sample_of(model)
        slope = model.family.slope(model.predictor[rows]) @ shares if self.painter.on_response else 1.0
        return variance(np.nan_to_num(self.at_rows), shares) / slope**2

    def __call__(self, axes: Any) -> None:
        draw_band(axes, self.place(self.grid.values), self.band, self.grid.pieces, self.joined, INK)
        shown = (self.seen >= self.grid.values[0]) & (self.seen <= self.grid.values[-1])
        if self.painter.residuals:
            self._draw_residuals(axes, shown)
        elif self.grid.pieces.max() >= 0:
            rug = self.place(self.seen[shown][:_RUG])
            look = {"color": "0.25", "alpha": 0.3, "markeredgewidth": 0.6, "transform": axes.get_xaxis_transform()}
            axes.plot(rug, np.zeros(len(rug)), "|", **look)
        self.painter.finish(axes)
        self.label(axes.xaxis)

    def _draw_residuals(self, axes: Any, shown: Any) -> None:
        model = self.painter.model
        rows, sample = sample_of(model)[0], model.fit.sample
        residuals = sample.unit * model.fit.residual[rows] / sample.roots[rows]
        if self.painter.on_response:
            residuals = residuals * model.family.slope(model.predictor[rows])
        x, y = self.place(self.seen[shown]), (self.at_rows + residuals)[shown]
        if self.grid.pieces.max() < 0:  # spread sideways, or they would hide behind the bars
            gap = np.diff(np.unique(x)).min(initial=np.ptp(x))
            x = x + gap * np.random.default_rng(0).uniform(-0.25, 0.25, len(x))
        faint = float(np.clip(12 / np.sqrt(len(x)), 0.25, 0.8))
        axes.scatter(x, y, 5, "0.45", alpha=faint, linewidths=0, zorder=0.5)


def variable_curve(painter: Painter, v: int) -> CurvePanel:
    ruler = Ruler(painter.model, v)
    grid = ruler.grid(_POINTS)
    points = None if ruler.is_factor else ruler.variable.decode(grid.values)
    table = partial_effect(painter.analysis, v, points, painter.alpha, None, False, False, None, painter.on_response)
    band, seen = table[["estimate", "ci_lower", "ci_upper"]].to_numpy().T, ruler.x[sample_of(painter.model)[0]]
    return CurvePanel(painter, grid, band, seen, ruler.place, ruler.label, ruler.is_joined)


def index_curve(painter: Painter, key: Key) -> CurvePanel:
    model = painter.model
    index = index_loadings(model, key) @ model.design.values
    points, seen = np.linspace(*central(index), _POINTS), index[sample_of(model)[0]]
    band = painter.band(key.variables[0], index_functionals(model, key, points))

    def label(axis: Any) -> None:
        # Lines break between the members, not inside one.
        members = index_name(model, key).replace(" ", "\0").replace("\0+", " +").replace("\0-", " -")
        axis.set_label_text(literal(members, 34, 4).replace("\0", " "))
        axis.set_major_locator(SpacedTicks())

    band = painter.scaled(band, np.interp(seen, points, band[0]))
    return CurvePanel(painter, Grid(points, np.zeros(_POINTS)), band, seen, np.asarray, label)
