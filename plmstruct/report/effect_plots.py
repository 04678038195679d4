"""The fitted function: curves with bands, pairs as surfaces, larger blocks as slices."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from plmstruct.arrays import Floats
from plmstruct.errors import positions_of, warn
from plmstruct.inference.results import PLMResults
from plmstruct.report.canvas import INK, PALETTE, STYLE, literal, panels, styled
from plmstruct.report.summary import blocks_of
from plmstruct.runtime import serial_blas
from plmstruct.sieve.basis import NumericBasis

_SHOWN_ROWS = 1_000
_AVERAGED_ROWS = 30
_MESH = 40
_TOO_FAR = 0.12  # from every row, as a share of the axes: the surface there is extrapolation
_MAX_SURFACES = 12
_MAX_LINES = 12


class _Painter:
    def __init__(self, results: PLMResults) -> None:
        self.results, self.model = results, results._identified
        design = self.model.sample.design
        self.variables, self.bases = design.variables, self.model.sample.dictionary.bases
        self.rows = design.values[:, np.random.default_rng(0).permutation(design.n)[:_SHOWN_ROWS]]
        self.response = literal(results.model.endog_names)

    def steps(self, v: int) -> Floats | None:
        """The values of a variable that has only a few."""
        basis = self.bases[v]
        if not isinstance(basis, NumericBasis):
            return np.arange(basis.width + 1.0)
        return basis.support if basis.support is not None and len(basis.support) <= len(PALETTE) else None

    def grid(self, v: int, points: int = _MESH) -> Floats:
        """The central 99%: beyond it a curve rests on a few rows, and its band would dwarf the rest."""
        if (steps := self.steps(v)) is not None:
            return steps
        x = self.model.sample.design.values[v]
        low, high = np.clip(np.quantile(self.rows[v], [0.005, 0.995]), *self.bases[v].span)
        return np.linspace(*((low, high) if high > low else (x.min(), x.max())), points)

    def value_label(self, v: int, value: float) -> str:
        levels = self.variables[v].levels
        return literal(levels[int(value)]) if levels else f"{value:.3g}"

    def label_x(self, axes: Any, v: int) -> None:
        axes.set_xlabel(literal(self.variables[v].name))
        if (steps := self.steps(v)) is not None and len(steps) <= 30:
            crowded = len(steps) > 4 and self.variables[v].levels
            axes.set_xticks(steps, [self.value_label(v, step) for step in steps], rotation=90 if crowded else 0)
            axes.margins(x=0.5 / len(steps))

    def curve(self, v: int, axes: Any) -> None:
        table = self.results.partial_effect(
            self.variables[v].name, None if self.variables[v].levels else self.grid(v, 150)
        )
        x = np.arange(len(table)) if self.variables[v].levels else table.index
        if self.steps(v) is None:
            axes.fill_between(x, table["ci_lower"], table["ci_upper"], color=INK, alpha=0.18, linewidth=0)
            axes.plot(x, table["estimate"], color=INK)
            seen = self.rows[v][(self.rows[v] >= x[0]) & (self.rows[v] <= x[-1])]
            axes.plot(seen, np.zeros(len(seen)), "|", color="0.25", alpha=0.3, transform=axes.get_xaxis_transform())
        else:
            axes.errorbar(x, table["estimate"], table["ci_upper"] - table["estimate"], fmt="o", color=INK, markersize=4)
        axes.axhline(0, color="0.8", linewidth=0.6, zorder=0)
        axes.set_ylabel(f"Effect on {self.response}")
        self.label_x(axes, v)

    def mean_response(self, a: int, b: int, fixed: dict[int, float]) -> Floats:
        """On the grids of b by a, with ``fixed`` variables set and the rest averaged over some rows."""
        across, up = np.meshgrid(self.grid(a), self.grid(b))
        rows = self.rows[:, :_AVERAGED_ROWS]
        values = np.repeat(rows[:, None], across.size, axis=1)
        for v, setting in {a: across.reshape(-1, 1), b: up.reshape(-1, 1), **fixed}.items():
            values[v] = setting
        # The few rows averaged over are shifted to the level of all of them.
        shift = self.model.predict(self.rows).mean() - self.model.predict(rows).mean()
        return self.model.predict(values.reshape(len(values), -1)).reshape(*across.shape, -1).mean(axis=2) + shift

    def surface(self, a: int, b: int, fixed: dict[int, float], axes: Any) -> None:
        heights, across, up = self.mean_response(a, b, fixed), self.grid(a), self.grid(b)
        if self.steps(b) is None:
            spans = np.array([np.ptp(across), np.ptp(up)]) + 1e-300
            distance = KDTree(self.rows[[a, b]].T / spans).query(np.stack(np.meshgrid(across, up), axis=-1) / spans)[0]
            filled = axes.contourf(across, up, np.ma.masked_where(distance > _TOO_FAR, heights), 12, cmap="viridis")
            axes.plot(*self.rows[[a, b], :400], ".", color="white", markersize=1, alpha=0.6)
            axes.figure.colorbar(filled, cax=axes.inset_axes((1.03, 0, 0.04, 1)), label=f"Mean {self.response}")
            axes.set(xlim=across[[0, -1]], ylim=up[[0, -1]], ylabel=literal(self.variables[b].name))
        else:
            lines = []
            for j, (value, height) in enumerate(zip(up, heights)):
                seen = self.rows[a][self.rows[b] == value]
                inside = (across >= seen.min(initial=np.inf)) & (across <= seen.max(initial=-np.inf))
                look = {"color": PALETTE[j % len(PALETTE)], "linestyle": ("-", "--", ":", "-.")[j // len(PALETTE) % 4]}
                lines += axes.plot(across[inside], height[inside], marker="" if self.steps(a) is None else "o", **look)
            labels = [self.value_label(b, value) for value in up]
            axes.legend(lines, labels, title=literal(self.variables[b].name), ncols=1 + len(up) // 7)
            axes.set_ylabel(f"Mean {self.response}")
        self.label_x(axes, a)
        settings = [f"{literal(self.variables[v].name)} = {self.value_label(v, value)}" for v, value in fixed.items()]
        axes.set_title("\n".join(", ".join(settings[j : j + 2]) for j in range(0, len(settings), 2)))

    def slices(self, block: tuple[int, ...]) -> list[Callable[[Any], None]]:
        """The two most continuous variables, at a low and a high value of the third and a high one of the rest."""
        a, b, *others = sorted(block, key=lambda v: -len(self.grid(v)))
        if not others:
            return [partial(self.surface, a, b, {})]
        # Not the median, at which a product of centred variables vanishes.
        levels = {v: np.quantile(self.rows[v], [0.2, 0.8], method="nearest") for v in others}
        ends = levels[others[0]] if np.ptp(levels[others[0]]) else self.grid(others[0])[[0, -1]]
        return [partial(self.surface, a, b, {v: levels[v][1] for v in others} | {others[0]: end}) for end in ends]


@styled(STYLE)
@serial_blas()
def plot_effects(results: PLMResults, variables: Any) -> Any:
    painter, model = _Painter(results), results._identified
    curves, surfaces = sorted(model.verdict.nonlinear), []
    if variables is not None:
        curves = sorted(positions_of(variables, model.sample.design.names, "variables"))
    elif curves:
        surfaces = [draw for block in blocks_of(model.verdict) if len(block) > 1 for draw in painter.slices(block)]
        if len(surfaces) > _MAX_SURFACES:
            warn(f"Only the first {_MAX_SURFACES} of {len(surfaces)} surfaces are drawn; min_effect= leaves fewer.")
    else:
        strongest = np.argsort(-results.tvalues.abs().to_numpy(), kind="stable")
        curves = sorted(list(dict.fromkeys(model.slopes[j].variable for j in strongest))[:_MAX_LINES])
    drawings: list[Callable[[Any], None]] = [*(partial(painter.curve, v) for v in curves), *surfaces[:_MAX_SURFACES]]
    figure, axes = panels(max(len(drawings), 1), (3.7 if surfaces else 3.1, 2.7))
    for draw, panel in zip(drawings, axes):
        draw(panel)
    if variables is None and not model.verdict.nonlinear:
        cut = len({slope.variable for slope in model.slopes}) > len(curves)
        figure.suptitle("Every variable is linear" + f"; the {len(curves)} clearest effects" * cut)
    return figure
