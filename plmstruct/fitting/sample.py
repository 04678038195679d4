"""A weighted least-squares problem, whose columns are evaluated a chunk of rows at a time."""

import itertools
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from plmstruct.arrays import Floats, Ints, Rows, sums_of_squares
from plmstruct.basis.functions import Basis, Column, as_array
from plmstruct.chunks import MAX_CHUNK_ROWS, by_rows, chunks_of, lower_times, sum_over_rows
from plmstruct.data.design import Design
from plmstruct.dependence.base import Dependence
from plmstruct.dependence.choice import dependence_set_by
from plmstruct.fitting.absorb import Absorber, absorber_of
from plmstruct.fitting.tabulated import MANY_COLUMNS, Tabulated, inner_products, tabulated_owners
from plmstruct.kernels import groups
from plmstruct.kernels.gram import whitener_of
from plmstruct.runtime import thread_map

if TYPE_CHECKING:
    from plmstruct.fitting.reml import Fit

COLLINEAR = 1e-11  # share of a column's sum of squares below which what the others leave of it is rounding
_ABSORBED_AT_ONCE = 32  # columns
_MANY_ROWS = 1_500  # with fewer, tabulating costs more than it saves


def _part_of(matrix: Floats, at: list[int], first: int = 0) -> Floats:
    """The rows ``at`` and the columns ``at[first:]`` of a symmetric matrix. Its leading rows need no copy."""
    if at == list(range(len(at))):
        return matrix[: len(at), first : len(at)]
    positions = np.array(at)
    return matrix.take(positions[first:], axis=0).take(positions, axis=1).T


class Sample:
    """Every column, and ``target``, has the absorbed effects removed. Each row is then scaled by its root weight.

    So a plain inner product of two columns is their information, and that of a column with a residual is its score.
    ``centre + unit * response`` is on the scale of the link, less any offset. ``known_scale`` is the variance of the
    error, if it is not to be estimated. Otherwise that is ``scale_factor`` times the residuals' mean square.
    """

    scale_factor = 1.0
    has_further_scores = False

    def __init__(
        self,
        design: Design,
        basis: Basis,
        response: Floats,
        weights: Floats,
        *,
        centre: float = 0,
        unit: float = 1,
        known_scale: float | None = None,
    ) -> None:
        self.design = design
        self.basis = basis
        self.response = response
        self.centre = centre
        self.unit = unit
        self.known_scale = known_scale
        self.n = design.n
        self.roots = np.sqrt(weights)
        self.mean_weight = float(weights.mean())
        self.absorber = self._absorber(weights)
        self.absorbed = self.absorber.rank if self.absorber else 0
        self._last_effects: tuple[dict[Column, int], Floats] = {}, np.empty((0, 0))
        self._last_gram: tuple[dict[Column, int], Floats] | None = None
        self._last_whitener: tuple[list[Column], Floats] | None = None

    def _absorber(self, weights: Floats) -> Absorber | None:
        return absorber_of(self.design, weights)

    def next_step(self, fit: "Fit", tolerance: float) -> "Sample | None":
        """The problem of Newton's next step from this fit, or None if it has converged. Least squares always has."""
        return None

    def is_diverging(self, fit: "Fit") -> bool:
        """Whether Newton's last step still moved some row by much."""
        return False

    def predictor(self, fit: "Fit") -> Floats:
        """The fitted linear predictor, with absorbed effects and the offset."""
        return self.centre + self.unit * (self.response - fit.residual / self.roots) + self.design.offsets

    def loss(self, fit: "Fit") -> float:
        """The deviance itself, not its quadratic approximation, and with no penalty."""
        return float(fit.residual @ fit.residual)

    def bias_residual(self, fit: "Fit", scale: float, edf: float) -> Floats | None:
        """What, added to the residual, takes the bias of order 1 / n out of an estimate. Least squares has none.

        ``scale`` is the error's variance, and ``edf`` is that of the fit with the estimate's controls.
        """
        return None

    @cached_property
    def dependence(self) -> Dependence | None:
        """That of the default covariance, unless it turns on a fit's scores."""
        return dependence_set_by(self.design)

    def further_scores(self, columns: Sequence[Column], loadings: Floats) -> Callable[[Rows], Floats | float]:
        """What the rows' scores for ``loadings @ columns`` hold beside those columns times the residual."""
        return lambda rows: 0.0

    @property
    def response_units(self) -> Floats:
        """For each row, the factor from its residual here to y less its fitted mean."""
        return self.unit / self.roots

    def take(self, rows: Ints) -> "Sample":
        """Least squares on some of the rows, with the weights and the response as they are."""
        return self if len(rows) == self.n else self._least_squares_on(rows)

    def _least_squares_on(self, rows: Ints) -> "Sample":
        design = self.design.take(rows)
        return Sample(
            design, self.basis, self.response[rows], self.roots[rows] ** 2, centre=self.centre, unit=self.unit
        )

    def with_response(self, response: Floats) -> "Sample":
        return Sample(self.design, self.basis, response, self.roots**2)

    def with_weights(self, weights: Floats) -> "Sample":
        return Sample(self.design, self.basis, self.response, weights, centre=self.centre, unit=self.unit)

    def absorbed_across(self, clusters: Ints) -> int:
        """The number of absorbed effects that are not nested in these clusters."""
        return self.absorber.rank_across(clusters) if self.absorber else 0

    def within(self, x: Floats) -> Floats:
        """One value for each row, as a column of this sample."""
        if self.absorber:
            x = x.copy()
            effects = self.absorber.effects(self.absorber.sums(x)).reshape(-1, 1)
            self.absorber.subtract(x[None], slice(None), effects, np.zeros(1, dtype=np.int64))
        return x * self.roots

    @cached_property
    def target(self) -> Floats:
        return self.within(self.response)

    @cached_property
    def evenness(self) -> float:
        """Kish's effective rows, (sum w)^2 / sum w^2, as a share of the rows."""
        return self.mean_weight**2 / float(np.mean(self.roots**4))

    @property
    def total(self) -> float:
        """The target's sum of squares."""
        return float(self.target @ self.target)

    def _level_sums(self, columns: list[Column], absorber: Absorber) -> Floats:
        """Levels by columns."""
        numbers = as_array(columns)
        sums = np.zeros((absorber.levels, len(columns)))
        for rows in chunks_of(self.n, len(columns)):
            matrix = self.basis.evaluate(self.design.values, numbers, rows)
            groups.add_level_sums(matrix, absorber.codes[:, rows].copy(), absorber.weights[rows], sums)
        return sums

    def _absorbed_effects(self, columns: Sequence[Column], absorber: Absorber) -> tuple[Floats, Ints]:
        """A table of levels by columns, and the places of these in it. That of the last call is reused."""
        places, known = self._last_effects
        distinct = dict.fromkeys(columns)
        new = [column for column in distinct if column not in places]
        if new:
            old = [column for column in distinct if column in places]
            table = np.empty((absorber.levels, len(distinct)))
            old_places = [places[column] for column in old]
            for levels in chunks_of(absorber.levels, len(old)) if old else ():  # with no third copy of the table
                table[levels, : len(old)] = known[levels].take(old_places, axis=1)
            in_threads = self.n > MAX_CHUNK_ROWS
            batch = min(_ABSORBED_AT_ONCE, (len(new) + 1) // 2 if in_threads else len(new))

            def fill(first: int) -> None:
                some = new[first : first + batch]
                sums = self._level_sums(some, absorber)
                table[:, len(old) + first :][:, : len(some)] = absorber.effects(sums.T).T

            thread_map(fill, range(0, len(new), batch), self.n * batch * in_threads)
            places, known = self._last_effects = {column: j for j, column in enumerate(old + new)}, table
        return known, np.array([places[column] for column in columns], dtype=np.int64)

    def _combined_effects(self, columns: Sequence[Column], coefficients: Floats, absorber: Absorber) -> Floats:
        """Levels by combinations, for the rows of ``coefficients``."""
        table, at = self._absorbed_effects(columns, absorber)
        on_table = np.zeros((table.shape[1], len(coefficients)))
        np.add.at(on_table, at, coefficients.T)
        return table @ on_table

    def reader(self, columns: Sequence[Column]) -> Callable[[Rows], Floats]:
        """A function from some rows to these columns on them, columns by rows."""
        numbers = as_array(columns)
        if self.absorber is None:
            return lambda rows: self.basis.evaluate(self.design.values, numbers, rows, self.roots[rows])
        table, at = self._absorbed_effects(columns, self.absorber)
        return lambda rows: self._absorbed(self.basis.evaluate(self.design.values, numbers, rows), rows, table, at)

    def _absorbed(self, plain: Floats, rows: Rows, effects: Floats, at: Ints) -> Floats:
        """The plain values of some columns as this sample's, in place."""
        assert self.absorber
        self.absorber.subtract(plain, rows, effects, at)
        plain *= self.roots[rows]
        return plain

    def _tabulated_owners(self, columns: Ints) -> Ints | None:
        """See ``tabulated_owners``; None if there is none. Absorbed columns are no functions of their variables."""
        if self.absorber or len(columns) < MANY_COLUMNS or self.n < _MANY_ROWS:
            return None
        owners = tabulated_owners(self.design, self.basis, columns)
        return owners if owners.max() >= 0 else None

    def _tabulated(self, columns: Ints, gains: Floats | None = None) -> Tabulated | None:
        """For the variable whose columns gain most by it, if any does. By default all columns gain alike."""
        owners = self._tabulated_owners(columns)
        if owners is None:
            return None
        v = int(np.bincount(owners + 1, gains)[1:].argmax())
        return Tabulated(self.design, self.basis, self.roots, columns, owners, v)

    def _products(self, old: list[Column], new: list[Column]) -> Floats:
        """The inner products of the target, the ``old`` columns and the ``new`` ones, as rows, with the new ones."""
        columns = as_array(old + new)
        target = self.target
        products_of_each = np.repeat([len(new), len(columns)], [len(old), len(new)])
        tabulated = self._tabulated(columns, products_of_each)
        if tabulated:
            return tabulated.products(target, len(old))
        read = self.reader(old + new)
        return sum_over_rows(self.n, len(columns), lambda rows: inner_products(target[rows], read(rows), len(old)))

    def _passes(self, new: list[Column]) -> list[list[Column]]:
        """The columns in groups that each take a pass over the rows, since a pass tabulates only one variable."""
        owners = self._tabulated_owners(as_array(new))
        if owners is None:
            return [new]
        owners[owners < 0] = owners.max()
        return [list(itertools.compress(new, owners == v)) for v in np.unique(owners)]

    def gram(self, columns: Sequence[Column], first: int = 0) -> Floats:
        """Inner products of the target and these columns, in that order, with those of them from ``first`` on.

        Those of the last call are reused, and the result may be a view of them.
        """
        places, known = self._last_gram or ({}, np.array([[self.total]]))
        new = list(dict.fromkeys(itertools.filterfalse(places.__contains__, columns)))
        if new:
            held = list(dict.fromkeys(filter(places.__contains__, columns)))
            grown = np.empty((1 + len(held) + len(new),) * 2)
            grown[: len(held) + 1, : len(held) + 1] = _part_of(known, [0, *map(places.__getitem__, held)])
            for some in self._passes(new):
                added = self._products(held, some)
                start, stop = len(held) + 1, len(added)
                grown[:stop, start:stop] = added
                grown[start:stop, :start] = added[:start].T
                held += some
            grown.flags.writeable = False
            places, known = self._last_gram = dict(zip(held, itertools.count(1))), grown
        return _part_of(known, [0, *map(places.__getitem__, columns)], first)

    def products_with(self, columns: Sequence[Column], vectors: Floats) -> Floats:
        """Vectors by columns: their inner products."""
        read = self.reader(columns)
        return sum_over_rows(self.n, len(columns), lambda rows: vectors[:, rows] @ read(rows).T)

    def combiner(self, columns: Sequence[Column], coefficients: Floats) -> Callable[[Rows], Floats]:
        """A function from some rows to ``coefficients @ columns`` on them."""
        numbers = as_array(columns)
        if self.absorber:  # there are fewer combinations than columns to absorb
            matrix = np.atleast_2d(coefficients)
            effects = self._combined_effects(columns, matrix, self.absorber)

            def combine(rows: Rows) -> Floats:
                plain = matrix @ self.basis.evaluate(self.design.values, numbers, rows)
                absorbed = self._absorbed(plain, rows, effects, np.arange(len(matrix)))
                return absorbed if coefficients.ndim > 1 else absorbed[0]

            return combine
        tabulated = self._tabulated(numbers)
        if tabulated:
            return tabulated.combiner(coefficients)
        read = self.reader(columns)
        return lambda rows: coefficients @ read(rows)

    def combine(self, columns: Sequence[Column], coefficients: Floats) -> Floats:
        """``coefficients @ columns``, with a last axis of rows."""
        return by_rows(coefficients.shape[:-1], self.n, len(columns), self.combiner(columns, coefficients))

    def squared_lengths(self, columns: Sequence[Column], root: Floats) -> Floats:
        """For each row, the squared length of ``root @ columns``, where ``root`` is lower triangular."""
        tabulated = self._tabulated(as_array(columns))
        if tabulated:
            return tabulated.squared_lengths(root)
        read = self.reader(columns)
        return by_rows((), self.n, len(columns), lambda rows: sums_of_squares(lower_times(root, read(rows), False).T))

    def whitener(self, columns: list[Column], gram: Floats) -> Floats:
        """W with W gram W' = I, for these columns in order. A collinear one gets a row of zeros."""
        if self._last_whitener is None or self._last_whitener[0] != columns:
            self._last_whitener = columns, whitener_of(gram, COLLINEAR * self.raw_squares(columns, gram.diagonal()))
        return self._last_whitener[1]

    def raw_squares(self, columns: Sequence[Column], gram_diagonal: Floats) -> Floats:
        """About each column's sum of squares before the effects were absorbed: the scale of its rounding error."""
        if self.absorber is None:
            return gram_diagonal
        table, at = self._absorbed_effects(columns, self.absorber)
        return np.abs(gram_diagonal) + np.einsum("l,lc,lc->c", self.absorber.level_weights, table, table)[at]
