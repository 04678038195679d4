"""What several variables do together, as functionals of the fit. Each averages zero over the rows."""

from collections.abc import Sequence

import numpy as np

from plmstruct.arrays import Floats, Ints, Mask
from plmstruct.basis.functions import as_array
from plmstruct.inference.effects import curve_columns
from plmstruct.inference.model import Model
from plmstruct.terms.base import Term
from plmstruct.terms.index import Index

MARKED_ROWS = 500  # in a rug, or as dots on a surface
_ROWS = 2_000
_AVERAGED_ROWS = 60  # for the columns that are no product of one function of each variable


def sample_of(model: Model) -> tuple[Ints, Floats]:
    """Some rows, and their weights, which sum to one."""
    rows = model.shuffled_rows[:_ROWS]
    weights = model.design.row_weights[rows]
    return rows, weights / weights.sum()


def variance(x: Floats, shares: Floats) -> float:
    return float((x - x @ shares) ** 2 @ shares)


def term_size(model: Model, term: Term) -> float:
    """The term's variance over the rows. What dropping it would lose is no guide: another may stand in for it."""
    fit = model.fit
    rows, shares = sample_of(model)
    columns = model.basis.evaluate(model.design.values.take(rows, axis=1), as_array(fit.terms[term].columns))
    return variance(fit.sample.unit * fit.coefficients[fit.spans[term]] @ columns, shares)


def _keeping(columns: Ints, kept: Mask) -> Ints:
    """The columns with only these of their functions, sorted so that the padding stays at the end."""
    return -np.sort(-columns * kept)


class JointEffect:
    """The linear predictor with some variables set, averaged over the others.

    Most columns are *separable*: a function of the set variables times one of the others, whose average is taken only
    once. The rest hold an index, or a column that is built from the set variables, and are averaged row by row.
    ``at_rows`` is the effect at the sample rows' own values.
    """

    def __init__(self, model: Model, variables: Sequence[int]) -> None:
        self.model = model
        self.variables = list(variables)
        self.rows, self.shares = sample_of(model)
        seen = model.design.values.take(self.rows, axis=1)
        self.own = np.unique(np.concatenate([curve_columns(model, v) for v in variables]))
        self.columns = as_array(model.fit.columns)[self.own]

        owners = model.basis.variables_of(self.columns)
        followers = [w for v in variables for w in model.mover.followers(v)]
        is_index = owners >= len(seen)
        self.separable = ~(is_index | np.isin(owners, followers)).any(axis=1)
        is_set = np.isin(owners, variables)
        self.set_parts = _keeping(self.columns, is_set)[self.separable]
        other_parts = _keeping(self.columns, ~is_set)[self.separable]
        self.other_means = model.basis.evaluate(seen, other_parts) @ self.shares

        at_rows = self._uncentred(seen[self.variables])
        self.centre = at_rows @ self.shares
        self.at_rows = self._heights(at_rows - self.centre[:, None])

    def _set(self, row: int, settings: Floats) -> Floats:
        """Copies of a row with the variables set, and with the columns that are built from them."""
        model = self.model
        rows = np.full(settings.shape[1], row)
        values = model.design.values.take(rows, axis=1)
        moved_by: dict[int, int] = {}  # for each follower so far, the position of its variable among the set ones
        for j, v in enumerate(self.variables):
            followers = model.mover.followers(v)
            values[followers] = model.mover.moved(v, rows, settings[j])[followers]
            for w in moved_by.keys() & followers:  # built from two of them: move a row that has the other's value
                other = model.design.values[self.variables[moved_by[w]]]
                order = np.argsort(other, kind="stable")
                alike = order.take(np.searchsorted(other[order], settings[moved_by[w]]), mode="clip")
                values[w] = model.mover.moved(v, alike, settings[j])[w]
            moved_by |= dict.fromkeys(followers, j)
        values[self.variables] = settings
        return values

    def _uncentred(self, settings: Floats) -> Floats:
        """The averaged columns, by points."""
        basis = self.model.basis
        out = np.zeros((len(self.own), settings.shape[1]))
        out[self.separable] = basis.evaluate(self._set(0, settings), self.set_parts) * self.other_means[:, None]
        if not self.separable.all():
            shares = self.shares[:_AVERAGED_ROWS] / self.shares[:_AVERAGED_ROWS].sum()
            for row, share in zip(self.rows, shares):
                out[~self.separable] += share * basis.evaluate(self._set(row, settings), self.columns[~self.separable])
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


def index_loadings(model: Model, term: Index) -> Floats:
    """As in the model line: of length one on the standardised variables, with the largest positive."""
    loadings = term.loadings(model.basis)
    standard = loadings * [margin.scale for margin in model.basis.margins[: len(loadings)]]
    return loadings * np.sign(loadings[term.pivot(model.basis)]) / np.linalg.norm(standard)


def index_functionals(model: Model, term: Index, points: Floats) -> Floats:
    """The index's curve, with the part of its members' slopes that runs along it. Points by the fit's columns."""
    basis = model.basis
    fit = model.fit
    rows, shares = sample_of(model)
    seen = model.design.values.take(rows, axis=1)
    loadings = index_loadings(model, term)
    out = np.zeros((len(points), len(fit.columns)))

    # Any values whose weighted sum is the point will do, so one member takes all of it.
    pivot = term.pivot(basis)
    values = np.zeros((len(loadings), len(points)))
    values[pivot] = points / loadings[pivot]
    columns = as_array(fit.terms[term].columns)
    out[:, fit.spans[term]] = basis.evaluate(values, columns).T - basis.evaluate(seen, columns) @ shares

    # Each member's line, regressed on the index.
    lines = [line for v in term.variables for line in basis.lines(v) if line in fit.fixed]
    index = loadings @ seen
    mean = index @ shares
    slopes = basis.evaluate(seen, as_array(lines)) @ (shares * (index - mean)) / variance(index, shares)
    out[:, [fit.fixed.index(line) for line in lines]] = np.outer(points - mean, slopes)
    return fit.sample.unit * out
