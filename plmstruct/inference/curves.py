"""Curves as functionals of the fit.

Where a variable interacts, its curve accumulates the local effect among the rows near each value (Apley and Zhu 2020),
so it never evaluates the model at combinations that the data lack.
"""

from dataclasses import dataclass

import numpy as np

from plmstruct.arrays import TINY, Floats, Ints, Mask
from plmstruct.basis.functions import as_array
from plmstruct.data.sampling import SUBSAMPLE_ROWS
from plmstruct.inference.effects import curve_columns, neighbours, smooth_columns
from plmstruct.inference.model import Model

_CELLS = 30
_LEAST_WINDOW = 30  # rows
_DERIVATIVE_STEP = 0.01  # in interquartile ranges


@dataclass(frozen=True)
class Heights:
    """A curve's values at some points. Arrays have a row for each point."""

    values: Floats
    functionals: Floats  # by the fit's columns
    sampling: Floats  # by rows of a subsample: the influence of the rows that local effects are averaged over

    def __sub__(self, other: "Heights") -> "Heights":
        return Heights(self.values - other.values, self.functionals - other.functionals, self.sampling - other.sampling)

    def mixed(self, weights: Floats) -> "Heights":
        return Heights(weights @ self.values, weights @ self.functionals, weights @ self.sampling)


def _windows(ordered: Floats, edges: Floats) -> list[slice]:
    """The rows near each cell: its own, widened where they are few, and with every row that ties with its ends."""
    first = np.searchsorted(ordered, edges[:-1])
    stop = np.searchsorted(ordered, edges[1:], "right")
    least = max(_LEAST_WINDOW, 2 * len(ordered) // _CELLS)
    extra = (least - (stop - first)).clip(0) // 2
    first = np.searchsorted(ordered, ordered.take(first - extra, mode="clip"))
    stop = np.searchsorted(ordered, ordered.take(stop - 1 + extra, mode="clip"), "right")
    return list(map(slice, first, stop))


class Profile:
    """One variable's curve, on the scale of the link, among some of the rows.

    Local effects are averaged over a subsample, ``rows``, which is sorted by the variable and cut into *cells* of about
    equal counts at ``edges``.
    """

    def __init__(self, model: Model, v: int, among: Mask) -> None:
        self.model = model
        self.v = v
        self.margin = model.basis.margins[v]
        self.columns = as_array(model.fit.columns)
        self.is_additive: Mask = np.isin(model.basis.variables_of(self.columns), (v, -1), invert=True).sum(axis=1) == 0
        x = model.design.values[v]
        self.among = among if v in model.verdict.whole else among & ~self.margin.is_far(x)
        rows = model.shuffled_rows[self.among[model.shuffled_rows]][:SUBSAMPLE_ROWS]
        self.rows = rows[np.argsort(x[rows], kind="stable")]
        self.x = x[self.rows]
        self.weights = model.design.row_weights[self.rows]
        edges = np.unique(self.x[np.linspace(0, len(rows) - 1, _CELLS + 1).astype(int)])
        self.edges = np.repeat(edges, 2) if len(edges) == 1 else edges
        self.windows = _windows(self.x, self.edges)

    def _cells(self, x: Floats) -> Ints:
        return (np.searchsorted(self.edges, x, "right") - 1).clip(0, len(self.edges) - 2)

    def _set(self, rows: Ints | int, x: Floats | float, positions: Ints) -> Floats:
        """The columns at these positions, in these rows with the variable set to ``x``."""
        rows, x = np.broadcast_arrays(rows, x)
        return self.model.basis.evaluate(self.model.mover.moved(self.v, rows, x), self.columns[positions])

    def _changes(self, own: Ints, low: Floats, high: Floats) -> Heights:
        """In the columns ``own``, from each ``low`` to each ``high``, averaged over the rows near them."""
        fit = self.model.fit
        functionals = np.zeros((len(low), len(self.columns)))
        sampling = np.zeros((len(low), len(self.rows)))
        additive = own[self.is_additive[own]]
        functionals[:, additive] = (self._set(self.rows[0], high, additive) - self._set(self.rows[0], low, additive)).T

        # A term that the user wrote holds everywhere, so it is averaged over all the rows.
        is_written = ~self.model.basis.holds(self.columns[own], [self.v])
        interacting = own[~is_written & ~self.is_additive[own]]
        for j, cell in enumerate(self._cells((low + high) / 2)):
            for positions, window in ((own[is_written], slice(None)), (interacting, self.windows[cell])):
                if len(positions):
                    rows = self.rows[window]
                    change = self._set(rows, high[j], positions) - self._set(rows, low[j], positions)
                    shares = self.weights[window] / self.weights[window].sum()
                    effects = fit.coefficients[positions] @ change
                    functionals[j, positions] = change @ shares
                    sampling[j, window] += shares * (effects - effects @ shares)
        functionals *= fit.sample.unit
        return Heights(functionals @ fit.coefficients, functionals, fit.sample.unit * sampling)

    def heights(self, points: Floats) -> Heights:
        """The changes across the cells below each point and within its own, less their mean over the rows."""
        model = self.model
        own = curve_columns(model, self.v)
        edges = self.edges
        cells = self._cells(points)
        changes = self._changes(own, np.append(edges[:-1], edges[cells]), np.append(edges[1:], points))
        crossed = ((self.x - edges[:-1, None]) / (np.diff(edges)[:, None] + TINY)).clip(0, 1)  # cells by rows
        mean_crossed = np.average(crossed, axis=1, weights=self.weights)
        is_below = np.arange(len(mean_crossed)) < cells[:, None]
        curve = changes.mixed(np.hstack([is_below - mean_crossed, np.eye(len(points))]))

        # The columns of this variable alone are centred exactly, on all the rows.
        additive = own[self.is_additive[own]]
        weights = model.design.row_weights * self.among
        means = model.basis.moments(model.design.values, self.columns[additive], weights)[0] / weights.sum()
        functionals = curve.functionals
        functionals[:, additive] = model.fit.sample.unit * (self._set(self.rows[0], points, additive).T - means)
        return Heights(functionals @ model.fit.coefficients, functionals, curve.sampling)

    def response_heights(self, points: Floats) -> Heights:
        """The mean response when every row's linear predictor is moved along the curve, less its mean as observed."""
        model = self.model
        likelihood = model.likelihood
        count = len(points)
        knots = np.unique(self.x[np.linspace(0, len(self.x) - 1, 4 * _CELLS).astype(int)])
        curve = self.heights(np.append(points, knots))
        knots_to_rows = np.array([np.interp(self.x, knots, row) for row in np.eye(len(knots))])
        predictor = model.fit.predictor[self.rows]
        moved = predictor - curve.values[count:] @ knots_to_rows + curve.values[:count, None]  # points by rows
        shares = self.weights / self.weights.sum()
        values = (likelihood.mean(moved) - likelihood.mean(predictor)) @ shares

        # By the chain rule: through the curve, and through each row's own predictor.
        slopes = likelihood.slope(moved) * shares
        by_curve = curve.mixed(np.hstack([np.diag(slopes.sum(axis=1)), -slopes @ knots_to_rows.T]))
        columns = model.basis.evaluate(model.design.values, self.columns, self.rows)
        by_predictor = (slopes - likelihood.slope(predictor) * shares) @ columns.T
        return Heights(values, by_curve.functionals + by_predictor, by_curve.sampling)

    def slopes(self, points: Floats, on_response: bool = False) -> Heights:
        low, high = neighbours(self.margin, points, _DERIVATIVE_STEP * self.margin.spread)
        if on_response:
            changes = self.response_heights(high) - self.response_heights(low)
        else:
            changes = self._changes(smooth_columns(self.model, self.v), low, high)
        return changes.mixed(np.diag(1 / (high - low)))
