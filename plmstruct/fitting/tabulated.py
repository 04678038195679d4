"""The columns of one variable alone, worked out for each of its values and not for each row.

That serves a factor's dummies, and the heaps, waves or seasons of a variable whose values repeat. With T those columns
at the values, and S the sums by value of other columns, their inner products are T S. It is how mgcv's bam works
(Li and Wood 2020), except that no value is rounded, so nothing changes but the time.
"""

from collections.abc import Callable

import numpy as np

from plmstruct.arrays import Floats, Ints, Rows, sums_of_squares
from plmstruct.basis.functions import Basis
from plmstruct.chunks import by_rows, sum_over_rows
from plmstruct.data.design import Design
from plmstruct.kernels.groups import add_level_sums

MANY_COLUMNS = 48  # of one variable: with fewer, a matrix product over the rows is quicker than sums by value
_ROWS_PER_VALUE = 2


def tabulated_owners(design: Design, basis: Basis, columns: Ints) -> Ints:
    """For each column, the variable that it alone depends on, if that has many such columns and few values; else -1."""
    variables = basis.variables_of(columns)
    first = variables[:, 0]
    owners = np.where(((variables == first[:, None]) | (variables < 0)).all(axis=1), first, -1)
    counts = np.bincount(owners + 1)[1 : len(design.variables) + 1]
    (wide,) = np.nonzero(counts >= MANY_COLUMNS)
    wide = wide[[_ROWS_PER_VALUE * basis.margins[v].distinct <= design.n for v in wide.tolist()]]
    return np.where((owners[:, None] == wide).any(axis=1), owners, -1)


class Tabulated:
    """Some columns, each row times its entry of ``roots``. Those of the variable v are in ``table``."""

    def __init__(self, design: Design, basis: Basis, roots: Floats, columns: Ints, owners: Ints, v: int) -> None:
        self._roots = roots
        self._levels = design.levels(v)
        self._is_own = owners == v
        self._table = basis.evaluate(design.values, columns[self._is_own], self._levels.firsts)
        others = columns[~self._is_own]
        self._width = len(others)
        self._read = lambda rows: basis.evaluate(design.values, others, rows, roots[rows])

    def _sums(self, target: Floats, first_new: int, first_summed: int) -> tuple[Floats, Floats]:
        """Of the other columns: the inner products with their new ones, and the sums by value, as values by columns."""
        codes = self._levels.codes
        pieces = {}

        def on_chunk(part: slice) -> Floats:
            rows = self._levels.order[part]  # so that a chunk holds a short run of values
            matrix = self._read(rows)
            own_codes = codes[None, rows] - codes[rows[0]]
            piece = np.zeros((own_codes[0, -1] + 1, self._width - first_summed))
            add_level_sums(matrix[first_summed:], own_codes, self._roots[rows], piece)
            pieces[part.start] = codes[rows[0]], piece
            return inner_products(target[rows], matrix, first_new)

        products = sum_over_rows(len(codes), self._width, on_chunk)
        sums = np.zeros((len(self._levels.firsts), self._width - first_summed))
        for start in sorted(pieces):
            first, piece = pieces[start]
            sums[first : first + len(piece)] += piece
        return products, sums

    def products(self, target: Floats, first_new: int) -> Floats:
        """As ``inner_products``, over all the rows."""
        is_own = np.append(False, self._is_own)
        is_new_own = self._is_own[first_new:]
        new_table = self._table[len(self._table) - np.count_nonzero(is_new_own) :]
        old_others = int(np.count_nonzero(~self._is_own[:first_new]))
        first_summed = 0 if len(new_table) else old_others
        with_others, sums = self._sums(target, old_others, first_summed)

        found = np.empty((len(is_own), len(is_new_own)))
        found[np.ix_(~is_own, ~is_new_own)] = with_others
        found[np.ix_(is_own, ~is_new_own)] = self._table @ sums[:, old_others - first_summed :]
        if len(new_table):
            of_target, weights = (np.bincount(self._levels.codes, x * self._roots) for x in (target, self._roots))
            found[np.ix_(~is_own, is_new_own)] = np.vstack([new_table @ of_target, sums.T @ new_table.T])
            found[np.ix_(is_own, is_new_own)] = self._table @ (new_table * weights).T
        return found

    def _split(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """Those of the other columns, and what the variable's own add up to at each of its values."""
        return coefficients[..., ~self._is_own], coefficients[..., self._is_own] @ self._table

    def combiner(self, coefficients: Floats) -> Callable[[Rows], Floats]:
        """A function from some rows to ``coefficients @ columns`` on them."""
        on_others, by_value = self._split(coefficients)

        def combine(rows: Rows) -> Floats:
            combined = by_value.take(self._levels.codes[rows], axis=-1)
            combined *= self._roots[rows]
            combined += on_others @ self._read(rows)
            return combined

        return combine

    def squared_lengths(self, root: Floats) -> Floats:
        """For each row, the squared length of ``root @ columns``.

        A row with the other columns x and the value l has |Ax + b_l|^2 = x'(A'Ax + 2 A'b_l) + |b_l|^2.
        """
        on_others, by_value = self._split(root)
        inner = on_others.T @ on_others
        mixed = 2 * on_others.T @ by_value
        codes = self._levels.codes

        def with_others(rows: slice) -> Floats:
            matrix = self._read(rows)
            return np.einsum("ki,ki->i", inner @ matrix + mixed[:, codes[rows]] * self._roots[rows], matrix)

        return by_rows((), len(codes), self._width, with_others) + sums_of_squares(by_value.T)[codes] * self._roots**2


def inner_products(target: Floats, matrix: Floats, first_new: int) -> Floats:
    """Of the target and each row of the matrix, with its rows from ``first_new`` on."""
    new = matrix[first_new:]
    found = np.empty((len(matrix) + 1, len(new)))
    found[0] = new @ target
    np.matmul(matrix[:first_new], new.T, out=found[1 : first_new + 1])
    np.matmul(new, new.T, out=found[first_new + 1 :])
    return found
