"""Curves as functionals of the fit.

Where a variable interacts, its curve accumulates the local effect among the rows near each value (Apley and Zhu 2020),
so it never evaluates the model at combinations that the data lack.
"""

from dataclasses import dataclass

import numpy as np

from plmstruct.arrays import Floats, Ints, Mask
from plmstruct.basis.functions import as_array
from plmstruct.basis.terms import JUMPS
from plmstruct.fitting.sample import sum_over_rows
from plmstruct.inference.effects import columns_except, neighbours
from plmstruct.inference.model import Model

_CELLS = 30
_LEAST_WINDOW = 30  # rows
_DERIVATIVE_STEP = 0.01  # in interquartile ranges
_AVERAGED_ROWS = 2_000


@dataclass(frozen=True)
class Curve:
    """Arrays have a row for each point."""

    values: Floats
    functionals: Floats  # by the fit's columns
    sampling: Floats  # by rows of a subsample: the influence of the rows that local effects are averaged over

    def __sub__(self, other: "Curve") -> "Curve":
        return Curve(self.values - other.values, self.functionals - other.functionals, self.sampling - other.sampling)

    def mixed(self, weights: Floats) -> "Curve":
        return Curve(weights @ self.values, weights @ self.functionals, weights @ self.sampling)


class Profile:
    """One variable's curve, on the scale of the link, among some of the rows."""

    def __init__(self, model: Model, v: int, among: Mask) -> None:
        self.model, self.v, self.margin = model, v, model.basis.margins[v]
        x, self.columns = model.design.values[v], as_array(model.fit.columns)
        self.among = among if v in model.verdict.whole else among & ~self.margin.is_far(x)
        self.weights = np.ones(len(x)) if model.design.weights is None else model.design.weights
        self.is_additive = np.isin(model.basis.variables_of(self.columns), (v, -1), invert=True).sum(axis=1) == 0
        rows = model.shuffled_rows
        rows = rows[self.among[rows]][: 2 * _AVERAGED_ROWS]
        self.rows, ordered = rows[np.argsort(x[rows], kind="stable")], np.sort(x[rows])
        self.edges = np.unique(ordered[np.linspace(0, len(rows) - 1, _CELLS + 1).astype(int)])
        self.edges = np.repeat(self.edges, 2) if len(self.edges) == 1 else self.edges
        # The rows near each cell: its own, widened where they are few, and with every row that ties with its ends.
        first, stop = np.searchsorted(ordered, self.edges[:-1]), np.searchsorted(ordered, self.edges[1:], "right")
        extra = (max(_LEAST_WINDOW, len(rows) // 15) - (stop - first)).clip(0) // 2
        first = np.searchsorted(ordered, ordered.take(first - extra, mode="clip"))
        self.windows = first, np.searchsorted(ordered, ordered.take(stop - 1 + extra, mode="clip"), "right")

    def _curve(self, own: Ints, functionals: Floats, sampling: Floats) -> Curve:
        full = np.zeros((len(functionals), len(self.columns)))
        full[:, own] = self.model.fit.sample.unit * functionals
        return Curve(full @ self.model.fit.coefficients, full, self.model.fit.sample.unit * sampling)

    def _changes(self, own: Ints, low: Floats, high: Floats) -> Curve:
        """From each ``low`` to each ``high``, averaged over the rows near them."""
        model, alone = self.model, self.is_additive[own]
        functionals, sampling = np.empty((len(low), len(own))), np.zeros((len(low), len(self.rows)))

        def at(rows: Ints, x: Floats, columns: Ints) -> Floats:
            return model.basis.evaluate(model.mover.moved(self.v, rows, x), self.columns[columns])

        any_row = self.rows[np.zeros(len(low), dtype=int)]
        functionals[:, alone] = (at(any_row, high, own[alone]) - at(any_row, low, own[alone])).T
        # A term that the user wrote holds everywhere, so it is averaged over all the rows.
        is_written = ~model.basis.holds(self.columns[own], [self.v])
        for kind, is_local in ((is_written, False), (~is_written & ~alone, True)):
            for j, cell in enumerate(self._cells((low + high) / 2) if kind.any() else ()):
                window = slice(self.windows[0][cell], self.windows[1][cell]) if is_local else slice(None)
                rows = self.rows[window]
                change = at(rows, np.full(len(rows), high[j]), own[kind]) - at(
                    rows, np.full(len(rows), low[j]), own[kind]
                )
                shares, effects = (
                    self.weights[rows] / self.weights[rows].sum(),
                    model.fit.coefficients[own[kind]] @ change,
                )
                functionals[j, kind] = change @ shares
                sampling[j, window] += shares * (effects - effects @ shares)
        return self._curve(own, functionals, sampling)

    def _cells(self, x: Floats) -> Ints:
        return (np.searchsorted(self.edges, x, "right") - 1).clip(0, len(self.edges) - 2)

    def heights(self, points: Floats) -> Curve:
        """It averages zero over the rows."""
        model, own, edges = self.model, self.model.own_columns(self.v), self.edges
        cells, x = self._cells(points), model.design.values[self.v]
        steps = self._changes(own, np.append(edges[:-1], edges[cells]), np.append(edges[1:], points))
        passed = ((x[self.rows] - edges[:-1, None]) / (np.diff(edges)[:, None] + 1e-300)).clip(0, 1)
        mean = np.average(passed, axis=1, weights=self.weights[self.rows])
        curve = steps.mixed(np.hstack([(np.arange(len(mean)) < cells[:, None]) - mean, np.eye(len(points))]))
        # The columns of this variable alone are centred exactly.
        alone, shares = own[self.is_additive[own]], self.weights * self.among / (self.weights @ self.among)
        columns = self.columns[alone]
        means = sum_over_rows(
            len(x), len(columns), lambda rows: model.basis.evaluate(model.design.values, columns, rows) @ shares[rows]
        )
        at_points = model.basis.evaluate(model.mover.moved(self.v, self.rows[cells * 0], points), columns)
        curve.functionals[:, alone] = model.fit.sample.unit * (at_points.T - means)
        return Curve(curve.functionals @ model.fit.coefficients, curve.functionals, curve.sampling)

    def slopes(self, points: Floats) -> Curve:
        low, high = neighbours(self.margin, points, _DERIVATIVE_STEP * self.margin.spread)
        return self._changes(columns_except(self.model, self.v, JUMPS), low, high).mixed(np.diag(1 / (high - low)))

    def on_response(self, points: Floats, derivative: bool) -> Curve:
        """The mean response when every row's linear predictor is moved along the curve, less its mean as observed."""
        if derivative:
            low, high = neighbours(self.margin, points, _DERIVATIVE_STEP * self.margin.spread)
            return (self.on_response(high, False) - self.on_response(low, False)).mixed(np.diag(1 / (high - low)))
        model, x = self.model, self.model.design.values[self.v][self.rows]
        knots = np.unique(x[np.linspace(0, len(x) - 1, 4 * _CELLS).astype(int)])
        curve, count = self.heights(np.append(points, knots)), len(points)
        placing = np.array([np.interp(x, knots, row) for row in np.eye(len(knots))])
        shares, predictor = self.weights[self.rows] / self.weights[self.rows].sum(), model.predictor[self.rows]
        moved = predictor - curve.values[count:] @ placing + curve.values[:count, None]
        slopes = model.family.slope(moved) * shares
        found = curve.mixed(np.hstack([np.diag(slopes.sum(axis=1)), -slopes @ placing.T]))
        everything = model.basis.evaluate(model.design.values.take(self.rows, axis=1), self.columns)
        functionals = found.functionals + (slopes - model.family.slope(predictor) * shares) @ everything.T
        return Curve((model.family.mean(moved) - model.family.mean(predictor)) @ shares, functionals, found.sampling)
