"""Panels of an interaction: lines by group or a surface, and two slices of either for three or more variables."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.interpolate import RegularGridInterpolator
from scipy.spatial import KDTree

from plmstruct.arrays import Floats, Mask
from plmstruct.inference.curves import Profile
from plmstruct.plots.canvas import PALETTE, SpacedTicks, literal, room, ticker
from plmstruct.plots.joint import JointEffect
from plmstruct.plots.painter import Drawing, Painter, draw_band
from plmstruct.plots.rulers import Grid, Ruler, central
from plmstruct.results.names import value_name

_POINTS = 36
_MESH = 40
_PIXELS = 140
_NEAR = 0.08  # of the axes: a surface any farther from every row is extrapolation
_MOST_ROWS = 5_000  # that decide where there are data
_DOTS = 600
_SLICES = (0.2, 0.8)  # not the median, at which a product of centred variables vanishes
_SLICE_WIDTH = 0.2  # in ranks, on each side
_STYLES = ("-", (0, (5, 1.5)), (0, (1.5, 1)), (0, (5, 1, 1, 1)))  # for print in grey


@dataclass(frozen=True)
class _Slice:
    """The values at which the third and later variables are held, and the rows that lie near them."""

    values: list[float]
    rows: Mask
    title: str

    def settings(self, across: Floats, up: Floats | float) -> Floats:
        return np.array(np.broadcast_arrays(across, up, *self.values))


def _has_groups(ruler: Ruler) -> bool:
    return ruler.is_factor or ruler.margin.distinct <= len(PALETTE)


def _slices(rulers: list[Ruler]) -> list[_Slice]:
    """At a low and a high value of the third variable, and a high one of any others."""
    bulk = ~np.any([ruler.margin.is_far(ruler.x) for ruler in rulers], axis=0)
    if len(rulers) == 2:
        return [_Slice([], bulk, "")]
    found = [_Slice([], bulk, "")]
    for ruler in rulers[:1:-1]:  # each is cut among the rows that the later ones leave, so that no slice is empty
        last, x = found[-1], ruler.x
        if _has_groups(ruler):
            values, counts = np.unique(x[last.rows], return_counts=True)
            ends = [(value, value, value) for value in np.sort(values[np.argsort(-counts, kind="stable")[:2]])]
        else:
            ranks = np.add.outer(_SLICES, [0, -_SLICE_WIDTH, _SLICE_WIDTH]).clip(0, 1)
            ends = list(np.quantile(x[last.rows], ranks, method="nearest"))
        found = []
        for value, low, high in (ends[0], ends[-1]):
            shown = float(f"{value:.3g}") if not ruler.variable.is_date and not ruler.margin.lattice else value
            title = f"{ruler.name} = {value_name(ruler.variable, shown)}, {last.title}".removesuffix(", ")
            found.append(_Slice([value, *last.values], last.rows & (x >= low) & (x <= high), title))
    return found


def _line(painter: Painter, effect: JointEffect, ruler: Ruler, part: _Slice, level: float, rows: Mask) -> tuple:
    """One group's grid and band. Its shape is the group's own partial effect, and its height the joint effect's."""
    x, model = ruler.x[rows], painter.model
    grid = ruler.grid(_POINTS).within(*((x.min(), x.max()) if ruler.few is not None else central(x)))
    if ruler.few is not None or not len(grid.values) or not np.ptp(x):
        seen = np.unique(x.clip(*ruler.span))
        grid = Grid(seen, np.full(len(seen), -1))
    if ruler.is_factor or not np.ptp(x):
        return grid, painter.band(ruler.v, effect.functionals(part.settings(grid.values, level)))
    profile = Profile(model, ruler.v, rows)
    shape, some = profile.heights(grid.values), profile.rows[:: 1 + len(profile.rows) // 500]
    height = np.average(effect.functionals(part.settings(ruler.x[some], level)), 0, profile.weights[some])
    return grid, painter.band(ruler.v, shape.functionals + height, shape.sampling)


def _draw_lines(painter: Painter, effect: JointEffect, across: Ruler, by: Ruler, part: _Slice, axes: Any) -> None:
    # Groups are chosen among all the rows, so that each has one colour in both slices.
    levels = np.asarray(by.few)
    counts = np.array([np.count_nonzero(by.x == level) for level in levels])
    shown = levels[np.sort(np.argsort(-counts, kind="stable")[: len(PALETTE)])]
    gap = 0.0 if across.few is None else np.diff(np.sort(across.place(across.few))).min()
    handles, labels = [], []
    for j, level in enumerate(shown):
        if (rows := part.rows & (by.x == level)).any():
            grid, band = _line(painter, effect, across, part, level, rows)
            x = across.place(grid.values) + 0.5 * gap * ((j + 0.5) / len(shown) - 0.5)
            band, style = painter.scaled(band, effect.at_rows), _STYLES[j % len(_STYLES)]
            handles.append(draw_band(axes, x, band, grid.pieces, across.is_joined, PALETTE[j], style))
            labels.append(literal(value_name(by.variable, level), 18, 1))
    title = by.name + f" (the {len(shown)} largest of {len(levels)})" * (len(shown) < len(levels))
    legend = axes.legend(
        handles,
        [" "] * len(labels),
        title=literal(f"{title}, at {part.title}" if part.title else title),
        ncols=max(int(1.1 * room(axes) / (max(map(len, labels)) + 5)), 1),
        loc="lower left",
        bbox_to_anchor=(0, 1),
        alignment="left",
        frameon=False,
        borderpad=0,
        borderaxespad=0.3,
        handlelength=1.6,
        handletextpad=0.4,
        columnspacing=1,
        labelspacing=0.2,
    )
    for text, label in zip(legend.texts, labels):  # legend() may drop one that starts with an underscore
        text.set_text(label)
    painter.finish(axes)
    across.label(axes.xaxis)


@dataclass(frozen=True)
class _Surface:
    rulers: Sequence[Ruler]
    mesh: Floats  # the two variables, by rows and columns
    heights: Any  # masked where there are no data
    seen: Floats
    title: str

    @classmethod
    def of(cls, painter: Painter, effect: JointEffect, rulers: Sequence[Ruler], part: _Slice) -> "_Surface":
        order = painter.model.shuffled_rows
        seen = np.array([ruler.x[order[part.rows[order]][:_MOST_ROWS]] for ruler in rulers])
        # The model says nothing between the values of a discrete variable, so the mesh is filled in from those.
        lines = [ruler.grid(_MESH).values for ruler in rulers]
        known = effect.heights(part.settings(*np.reshape(np.meshgrid(*lines, indexing="ij"), (2, -1))))
        mesh = np.array(np.meshgrid(*(np.linspace(x[0], x[-1], _PIXELS) for x in lines)))
        points = np.moveaxis(mesh, 0, -1)
        heights = RegularGridInterpolator(lines, known.reshape(len(lines[0]), -1))(points)
        reach = [max(_NEAR * np.ptp(x), 0.55 * np.median(np.diff(x))) for x in lines]
        far = KDTree(seen.T / reach).query(points / reach, distance_upper_bound=1)[0] > 1
        return cls(rulers, mesh, np.ma.masked_array(painter.scaled(heights, effect.at_rows), far), seen, part.title)

    def draw(self, label: str, levels: Sequence[float], axes: Any) -> None:
        across, up = (ruler.place(x) for ruler, x in zip(self.rulers, self.mesh))
        filled = axes.contourf(across, up, self.heights, levels, cmap="viridis")
        filled.set_edgecolor("face")  # or PDF viewers show seams
        dots = (ruler.place(x[:_DOTS]) for ruler, x in zip(self.rulers, self.seen))
        axes.plot(*dots, ".", color="black", markersize=1.6, markeredgewidth=0, alpha=0.5)
        bar = axes.figure.colorbar(filled, cax=axes.inset_axes((1.03, 0, 0.04, 1)), label=label)
        bar.set_ticks(SpacedTicks())
        for ruler, axis in zip(self.rulers, (axes.xaxis, axes.yaxis)):
            ruler.label(axis)
        axes.set(xlim=(across.min(), across.max()), ylim=(up.min(), up.max()))
        if self.title:
            axes.set_title(literal(self.title), loc="left")


def _sharing_y(drawings: list[Drawing]) -> list[Drawing]:
    drawn: list[Any] = []

    def draw(drawing: Drawing, axes: Any) -> None:
        drawing(axes)
        drawn.append(axes)
        limits = [other.get_ylim() for other in drawn]
        for other in drawn:
            other.set_ylim(np.min(limits), np.max(limits))

    return [partial(draw, drawing) for drawing in drawings]


def interaction(painter: Painter, variables: Sequence[int]) -> list[Drawing]:
    """The first variable runs across, unless it makes groups and a later one does not."""
    rulers = sorted((Ruler(painter.model, v) for v in variables), key=_has_groups)
    if len(rulers) > 2 and _has_groups(rulers[-1]) and not _has_groups(rulers[1]):
        rulers.insert(
            1, rulers.pop(next(j for j, ruler in enumerate(rulers) if _has_groups(ruler)))
        )  # lines have bands
    effect, slices = JointEffect(painter.model, [ruler.v for ruler in rulers]), _slices(rulers)
    if _has_groups(rulers[1]):
        return _sharing_y([partial(_draw_lines, painter, effect, rulers[0], rulers[1], part) for part in slices])
    surfaces = [_Surface.of(painter, effect, rulers[:2], part) for part in slices]
    heights = np.concatenate([surface.heights.compressed() for surface in surfaces])
    levels = ticker.MaxNLocator(14).tick_values(heights.min(), heights.max())
    return [partial(surface.draw, painter.label, levels) for surface in surfaces]
