"""What several variables do together, as functionals of the fit. Each averages zero over the rows."""

from collections.abc import Sequence

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.basis.functions import as_array
from plmstruct.basis.terms import Key
from plmstruct.discovery.index import loadings_of, pivot_of
from plmstruct.inference.model import Model

_ROWS = 2_000
_AVERAGED_ROWS = 60  # for the columns that are no product of one function of each variable


def sample_of(model: Model) -> tuple[Ints, Floats]:
    """Some rows, and their weights, which sum to one."""
    rows = model.shuffled_rows[:_ROWS]
    weights = np.ones(len(rows)) if model.design.weights is None else model.design.weights[rows]
    return rows, weights / weights.sum()


def variance(x: Floats, shares: Floats) -> float:
    return float((x - x @ shares) ** 2 @ shares)


def term_size(model: Model, key: Key) -> float:
    """The term's variance over the rows. What dropping it would lose is no guide: another may stand in for it."""
    fit, (rows, shares) = model.fit, sample_of(model)
    columns = model.basis.evaluate(model.design.values.take(rows, axis=1), as_array(fit.terms[key].columns))
    return variance(fit.sample.unit * fit.coefficients[fit.spans[key]] @ columns, shares)


class JointEffect:
    """The linear predictor with some variables set, averaged over the others.

    Most columns are a function of the set variables times one of the others, so the average is taken only once.
    """

    def __init__(self, model: Model, variables: Sequence[int]) -> None:
        self.model, self.variables, basis = model, list(variables), model.basis
        self.rows, self.shares = sample_of(model)
        self.own = np.unique(np.concatenate([model.own_columns(v) for v in variables]))
        self.columns, seen = as_array(model.fit.columns)[self.own], model.design.values.take(self.rows, axis=1)
        owners, followers = basis.variables_of(self.columns), [w for v in variables for w in model.mover.followers(v)]
        self.tangled = ((owners >= len(seen)) | np.isin(owners, followers)).any(axis=1)
        inside = np.isin(owners, variables)
        # Sorted so that the padding stays at the end.
        self.parts, others = (-np.sort(-self.columns * side)[~self.tangled] for side in (inside, ~inside))
        self.means = basis.evaluate(seen, others) @ self.shares
        at_rows = self._uncentred(seen[self.variables])
        self.centre = at_rows @ self.shares
        self.at_rows = self._heights(at_rows - self.centre[:, None])

    def _set(self, row: int, settings: Floats) -> Floats:
        """Copies of a row with the variables set, and with the columns that are built from them."""
        model, rows = self.model, np.full(settings.shape[1], row)
        values, moved = model.design.values.take(rows, axis=1), dict[int, int]()
        for j, (v, x) in enumerate(zip(self.variables, settings)):
            followers = model.mover.followers(v)
            values[followers] = model.mover.moved(v, rows, x)[followers]
            for w in moved.keys() & followers:  # built from two of them: move a row that has the other's value already
                other = model.design.values[self.variables[moved[w]]]
                order = np.argsort(other, kind="stable")
                alike = order.take(np.searchsorted(other[order], settings[moved[w]]), mode="clip")
                values[w] = model.mover.moved(v, alike, x)[w]
            moved |= dict.fromkeys(followers, j)
        values[self.variables] = settings
        return values

    def _uncentred(self, settings: Floats) -> Floats:
        basis, out = self.model.basis, np.zeros((len(self.own), settings.shape[1]))
        out[~self.tangled] = basis.evaluate(self._set(0, settings), self.parts) * self.means[:, None]
        if self.tangled.any():
            shares = self.shares[:_AVERAGED_ROWS] / self.shares[:_AVERAGED_ROWS].sum()
            out[self.tangled] = sum(
                share * basis.evaluate(self._set(row, settings), self.columns[self.tangled])
                for row, share in zip(self.rows, shares)
            )
        return out

    def _heights(self, centred: Floats) -> Floats:
        return self.model.fit.sample.unit * self.model.fit.coefficients[self.own] @ centred

    def heights(self, settings: Floats) -> Floats:
        """``settings`` is the variables by points."""
        return self._heights(self._uncentred(settings) - self.centre[:, None])

    def functionals(self, settings: Floats) -> Floats:
        """Points by the fit's columns."""
        out = np.zeros((settings.shape[1], len(self.model.fit.columns)))
        out[:, self.own] = self.model.fit.sample.unit * (self._uncentred(settings).T - self.centre)
        return out


def index_loadings(model: Model, key: Key) -> Floats:
    """As in the model line: of length one on the standardised variables, with the largest positive."""
    loadings = loadings_of(model.basis, key)
    standard = loadings * [margin.scale for margin in model.basis.margins[: len(loadings)]]
    return loadings * np.sign(loadings[pivot_of(model.basis, key)]) / np.linalg.norm(standard)


def index_functionals(model: Model, key: Key, points: Floats) -> Floats:
    """The index's curve, with the part of its members' slopes that runs along it. Points by the fit's columns."""
    basis, fit, (rows, shares) = model.basis, model.fit, sample_of(model)
    loadings, pivot, seen = index_loadings(model, key), pivot_of(basis, key), model.design.values.take(rows, axis=1)
    values, out = np.zeros((len(loadings), len(points))), np.zeros((len(points), len(fit.columns)))
    values[pivot], columns = points / loadings[pivot], as_array(fit.terms[key].columns)
    out[:, fit.spans[key]] = basis.evaluate(values, columns).T - basis.evaluate(seen, columns) @ shares
    lines, index = [c for v in key.variables for c in basis.lines(v) if c in fit.fixed], loadings @ seen
    spread = index - index @ shares
    along = basis.evaluate(seen, as_array(lines)) @ (shares * spread) / (shares @ spread**2)
    out[:, [fit.fixed.index(line) for line in lines]] = np.outer(points - index @ shares, along)
    return fit.sample.unit * out
