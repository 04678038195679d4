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
from plmstruct.kernels import groups
from plmstruct.kernels.gram import whitener_of
from plmstruct.runtime import thread_map

if TYPE_CHECKING:
    from plmstruct.fitting.reml import Fit

COLLINEAR = 1e-11  # share of a column's sum of squares below which what the others leave of it is rounding
_COLUMNS_AT_ONCE = 32  # whose absorbed effects are worked out
_MANY_LEVELS = 30  # of a factor, from which sums by level take the place of its dummies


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
            if old:
                table[:, : len(old)] = known.take([places[column] for column in old], axis=1)

            in_threads = self.n > MAX_CHUNK_ROWS
            batch = min(_COLUMNS_AT_ONCE, (len(new) + 1) // 2 if in_threads else len(new))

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

    @cached_property
    def _large_factor(self) -> tuple[dict[Column, int], Ints]:
        """The level behind each dummy of the largest factor, and each row's level. Small factors have none."""
        sizes = [len(variable.levels or ()) for variable in self.design.variables]
        if self.absorber or max(sizes) < _MANY_LEVELS:
            return {}, np.empty(0, dtype=np.int64)
        v = int(np.argmax(sizes))
        levels = {column: level for level, column in enumerate(self.basis.lines(v), 1)}
        return levels, self.design.values[v].astype(np.int64)

    def _dense(self, columns: Sequence[Column]) -> list[Column]:
        """Those that are not dummies of the large factor."""
        return list(itertools.filterfalse(self._large_factor[0].__contains__, columns))

    def _split(self, columns: Sequence[Column], coefficients: Floats) -> tuple[Floats, Floats]:
        """The coefficients of the dense columns, and those of every level of the large factor."""
        dummies = self._large_factor[0]
        levels = np.array([dummies.get(column, 0) for column in columns])
        by_level = np.zeros((*coefficients.shape[:-1], len(dummies) + 1))
        np.add.at(by_level.T, levels[levels > 0], coefficients[..., levels > 0].T)
        return coefficients[..., levels == 0], by_level

    def _products(self, old: list[Column], new: list[Column]) -> Floats:
        """The inner products of the target, the ``old`` columns and the ``new`` ones, as rows, with the new ones."""
        dummies, codes = self._large_factor
        dense = self._dense(old + new)
        first_new = len(self._dense(old))
        level_count = 0 if len(dense) == len(old + new) else len(dummies) + 1
        read = self.reader(dense)
        target = self.target

        def products(rows: slice) -> tuple[Floats, Floats]:
            matrix = read(rows)
            added = matrix[first_new:]
            by_level = np.zeros((level_count, len(dense) + 1))
            if level_count:
                groups.add_level_sums(np.vstack([target[rows], matrix]), codes[None, rows], self.roots[rows], by_level)
            return np.vstack([added @ target[rows], matrix[:first_new] @ added.T, added @ added.T]), by_level.T

        with_dense, with_levels = sum_over_rows(self.n, len(dense), products)
        if not level_count:
            return with_dense
        # The table's rows are the target, the dense columns and every level. Its columns are the new dense ones and
        # every level, so a new column lies ``first_new + 1`` places earlier among them.
        level_weights = np.diag(np.bincount(codes, self.roots**2, level_count))
        table = np.block([[with_dense, with_levels], [with_levels[first_new + 1 :].T, level_weights]])
        places = {column: j for j, column in enumerate(dense, 1)}
        places |= {column: len(dense) + 1 + level for column, level in dummies.items()}
        at = np.array([0, *(places[column] for column in old + new)])
        return table[np.ix_(at, at[len(old) + 1 :] - first_new - 1)]

    def gram(self, columns: Sequence[Column], first: int = 0) -> Floats:
        """Inner products of the target and these columns, in that order, with those of them from ``first`` on.

        Those of the last call are reused, and the result may be a view of them.
        """
        places, known = self._last_gram or ({}, np.array([[self.total]]))
        new = list(dict.fromkeys(itertools.filterfalse(places.__contains__, columns)))
        if new:
            old = list(dict.fromkeys(filter(places.__contains__, columns)))
            added = self._products(old, new)
            size = len(old) + 1
            grown = np.empty((len(added), len(added)))
            grown[:size, :size] = _part_of(known, [0, *map(places.__getitem__, old)])
            grown[:, size:] = added
            grown[size:, :size] = added[:size].T
            grown.flags.writeable = False
            places, known = self._last_gram = dict(zip(old + new, itertools.count(1))), grown
        return _part_of(known, [0, *map(places.__getitem__, columns)], first)

    def products_with(self, columns: Sequence[Column], vectors: Floats) -> Floats:
        """Vectors by columns: their inner products."""
        read = self.reader(columns)
        return sum_over_rows(self.n, len(columns), lambda rows: vectors[:, rows] @ read(rows).T)

    def combiner(self, columns: Sequence[Column], coefficients: Floats) -> Callable[[Rows], Floats]:
        """A function from some rows to ``coefficients @ columns`` on them."""
        if self.absorber:  # there are fewer combinations than columns to absorb
            numbers = as_array(columns)
            matrix = np.atleast_2d(coefficients)
            effects = self._combined_effects(columns, matrix, self.absorber)

            def combine(rows: Rows) -> Floats:
                plain = matrix @ self.basis.evaluate(self.design.values, numbers, rows)
                absorbed = self._absorbed(plain, rows, effects, np.arange(len(matrix)))
                return absorbed if coefficients.ndim > 1 else absorbed[0]

            return combine
        dense = self._dense(columns)
        read = self.reader(dense)
        if len(dense) == len(columns):
            return lambda rows: coefficients @ read(rows)
        on_dense, by_level = self._split(columns, coefficients)
        codes = self._large_factor[1]
        return lambda rows: on_dense @ read(rows) + by_level[..., codes[rows]] * self.roots[rows]

    def combine(self, columns: Sequence[Column], coefficients: Floats) -> Floats:
        """``coefficients @ columns``, with a last axis of rows."""
        return by_rows(coefficients.shape[:-1], self.n, len(columns), self.combiner(columns, coefficients))

    def squared_lengths(self, columns: Sequence[Column], root: Floats) -> Floats:
        """For each row, the squared length of ``root @ columns``, where ``root`` is lower triangular."""
        dense = self._dense(columns)
        read = self.reader(dense)
        if len(dense) == len(columns):
            return by_rows((), self.n, len(dense), lambda rows: sums_of_squares(lower_times(root, read(rows), False).T))
        # A row with the dense values x and the level l has |Ax + b_l|^2 = x'(A'Ax + 2 A'b_l) + |b_l|^2.
        on_dense, by_level = self._split(columns, root)
        inner = on_dense.T @ on_dense
        mixed = 2 * on_dense.T @ by_level
        codes = self._large_factor[1]

        def with_dense(rows: slice) -> Floats:
            matrix = read(rows)
            return np.einsum("ki,ki->i", inner @ matrix + mixed[:, codes[rows]] * self.roots[rows], matrix)

        return by_rows((), self.n, len(dense), with_dense) + sums_of_squares(by_level.T)[codes] * self.roots**2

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
