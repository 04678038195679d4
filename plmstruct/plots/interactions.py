"""Panels of an interaction: lines by group or a surface, and two slices of either for three or more variables."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.interpolate import RegularGridInterpolator
from scipy.spatial import KDTree

from plmstruct.arrays import Floats, Mask
from plmstruct.data.design import value_name
from plmstruct.inference.curves import Profile
from plmstruct.plots.canvas import PALETTE, characters_across, legend_above, literal, ticker
from plmstruct.plots.joint import MARKED_ROWS, JointEffect
from plmstruct.plots.painter import Drawing, Painter, draw_band
from plmstruct.plots.rulers import LEVEL_LABEL, Grid, Ruler, central

_POINTS = 36  # along a line, and along each side of a surface
_PIXELS = 140
_NEAR = 0.08  # of the axes: a surface any farther from every row is extrapolation
_MOST_ROWS = 5_000  # that decide where there are data
_SLICE = 0.2  # the low slice's quantile, and its reach in ranks. At the median a product of centred variables vanishes
_STYLES = ("solid", "dashed", "dotted", "dashdot")  # for print in grey
_LEGEND_KEY = 6  # the width of a legend's sample of a line, with its gaps, in characters


@dataclass(frozen=True)
class _Slice:
    """The values at which the third and later variables are held, and the rows that lie near them."""

    values: list[float]
    rows: Mask
    title: str

    def settings(self, first: Floats, second: Floats | float) -> Floats:
        """Variables by points."""
        return np.array(np.broadcast_arrays(first, second, *self.values))

    def cut(self, ruler: Ruler, value: float, low: float, high: float) -> "_Slice":
        """With one more variable held at ``value``, among the rows in which it lies from ``low`` to ``high``."""
        is_exact = ruler.variable.is_date or ruler.margin.lattice
        shown = value_name(ruler.variable, value if is_exact else float(f"{value:.3g}"))
        title = f"{ruler.name} = {shown}, {self.title}".removesuffix(", ")
        return _Slice([value, *self.values], self.rows & (ruler.x >= low) & (ruler.x <= high), title)


def _has_groups(ruler: Ruler) -> bool:
    return ruler.is_factor or ruler.margin.distinct <= len(PALETTE)


def _commonest(x: Floats, count: int) -> Floats:
    """The ``count`` commonest values, sorted."""
    values, counts = np.unique(x, return_counts=True)
    return np.sort(values[np.argsort(-counts, kind="stable")[:count]])


def _slices(rulers: list[Ruler]) -> list[_Slice]:
    """At a low and a high value of the third variable, and a high one of any others."""
    is_far = np.any([np.isin(ruler.x, ruler.margin.far) for ruler in rulers], axis=0)
    slices = [_Slice([], ~is_far, "")]
    for ruler in reversed(rulers[2:]):  # each is cut among the rows that the later ones leave, so no slice is empty
        last = slices[-1]
        x = ruler.x[last.rows]
        if _has_groups(ruler):
            slices = [last.cut(ruler, value, value, value) for value in _commonest(x, 2)]
        else:
            ranks = [[_SLICE, 0, 2 * _SLICE], [1 - _SLICE, 1 - 2 * _SLICE, 1]]
            slices = [last.cut(ruler, *values) for values in np.quantile(x, ranks, method="nearest")]
    return slices


@dataclass(frozen=True)
class _Lines:
    """The effect of ``across``, with a line for each group of ``by``."""

    painter: Painter
    effect: JointEffect
    across: Ruler
    by: Ruler

    def _line(self, part: _Slice, level: float, rows: Mask) -> tuple[Grid, Floats]:
        """One group's grid and band. Its shape is the group's own partial effect, and its height the joint effect's."""
        across = self.across
        x = across.x[rows]
        grid = across.grid(_POINTS).within(*central(x))
        if across.few is not None or not len(grid.values) or not np.ptp(x):
            grid = across.points(x)
        if across.is_factor or not np.ptp(x):
            return grid, self.painter.band(across.v, self.effect.functionals(part.settings(grid.values, level)))
        profile = Profile(self.painter.model, across.v, rows)
        shape = profile.heights(grid.values)
        some = slice(None, None, 1 + len(profile.rows) // MARKED_ROWS)
        height = np.average(self.effect.functionals(part.settings(profile.x[some], level)), 0, profile.weights[some])
        return grid, self.painter.band(across.v, shape.functionals + height, shape.sampling)

    def draw(self, part: _Slice, siblings: list[Any], axes: Any) -> None:
        """``siblings`` holds the axes of the slices drawn so far. They all get one vertical scale."""
        across = self.across
        # Groups are chosen among all the rows, so that each has one colour in both slices.
        levels = np.asarray(self.by.few)
        shown = levels[np.isin(levels, _commonest(self.by.bulk, len(PALETTE)))]
        gap = 0.0 if across.few is None else np.diff(across.place(across.few)).min()
        legend = {}
        for j, level in enumerate(shown):
            rows = part.rows & (self.by.x == level)
            if rows.any():
                grid, on_link = self._line(part, level, rows)
                band = self.painter.scaled(on_link, self.effect.at_rows)
                dodge = gap / 2 * ((j + 0.5) / len(shown) - 0.5)  # so that bars do not hide each other
                x = across.place(grid.values) + dodge
                artist = draw_band(axes, x, band, grid, PALETTE[j], _STYLES[j % len(_STYLES)])
                legend[artist] = literal(value_name(self.by.variable, level), LEVEL_LABEL, 1)
        title = self.by.name
        if len(shown) < len(levels):
            title += f" (the {len(shown)} largest of {len(levels)})"
        if part.title:
            title += f", at {part.title}"
        columns = int(characters_across(axes) / (max(map(len, legend.values())) + _LEGEND_KEY))
        legend_above(axes, legend, title=literal(title), ncols=max(columns, 1), columnspacing=1)
        self.painter.finish(axes)
        across.label(axes.xaxis)
        siblings.append(axes)
        limits = [other.get_ylim() for other in siblings]
        for other in siblings:
            other.set_ylim(np.min(limits), np.max(limits))


class _Surface:
    """The joint effect of two variables in one slice. ``heights`` is masked where there are no data."""

    def __init__(self, painter: Painter, effect: JointEffect, rulers: Sequence[Ruler], part: _Slice) -> None:
        self.rulers = rulers
        self.label = painter.label
        self.title = part.title
        order = painter.model.shuffled_rows
        rows = order[part.rows[order]][:_MOST_ROWS]
        self.seen = np.array([ruler.x[rows] for ruler in rulers])

        # The model says nothing between the values of a discrete variable, so the pixels are filled in from those.
        grids = [ruler.grid(_POINTS).values for ruler in rulers]
        first, second = np.meshgrid(*grids, indexing="ij")
        known = effect.heights(part.settings(first.ravel(), second.ravel())).reshape(first.shape)
        self.mesh = np.meshgrid(*(np.linspace(grid[0], grid[-1], _PIXELS) for grid in grids))
        pixels = np.stack(self.mesh, axis=-1)
        heights = painter.scaled(RegularGridInterpolator(grids, known)(pixels), effect.at_rows)

        reach = [max(_NEAR * np.ptp(grid), np.median(np.diff(grid))) for grid in grids]
        distances = KDTree(self.seen.T / reach).query(pixels / reach, distance_upper_bound=1)[0]
        self.heights = np.ma.masked_array(heights, distances > 1)

    def draw(self, levels: Sequence[float], axes: Any) -> None:
        across, up = (ruler.place(x) for ruler, x in zip(self.rulers, self.mesh))
        filled = axes.contourf(across, up, self.heights, levels, cmap="viridis")
        filled.set_edgecolor("face")  # or PDF viewers show seams
        dots = (ruler.place(x[:MARKED_ROWS]) for ruler, x in zip(self.rulers, self.seen))
        axes.plot(*dots, "k.", markersize=2, markeredgewidth=0, alpha=0.5)
        # An inset, so that the figure's axes are the panels and no more.
        axes.figure.colorbar(
            filled, cax=axes.inset_axes((1.03, 0, 0.04, 1)), label=self.label, ticks=ticker.AutoLocator()
        )
        for ruler, axis in zip(self.rulers, (axes.xaxis, axes.yaxis)):
            ruler.label(axis)
        axes.set(xlim=(across.min(), across.max()), ylim=(up.min(), up.max()))
        axes.set_title(literal(self.title), loc="left")


def interaction(painter: Painter, variables: Sequence[int]) -> list[Drawing]:
    """The first variable runs across, unless it makes groups and a later one does not."""
    across, *others = sorted((Ruler(painter.model, v) for v in variables), key=_has_groups)
    second = max(others, key=_has_groups)  # lines have bands, so they are preferred to a surface
    others.remove(second)
    rulers = [across, second, *others]
    effect = JointEffect(painter.model, [ruler.v for ruler in rulers])
    if _has_groups(second):
        lines = _Lines(painter, effect, across, second)
        siblings: list[Any] = []
        return [partial(lines.draw, part, siblings) for part in _slices(rulers)]
    surfaces = [_Surface(painter, effect, [across, second], part) for part in _slices(rulers)]
    heights = np.concatenate([surface.heights.compressed() for surface in surfaces])
    levels = ticker.MaxNLocator(14).tick_values(heights.min(), heights.max())
    return [partial(surface.draw, levels) for surface in surfaces]
