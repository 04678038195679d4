"""A weighted least-squares problem, read a block of rows at a time. No matrix of all rows by all columns is built."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.basis.functions import Basis, Column, as_array
from plmstruct.data.design import Design
from plmstruct.fitting.absorb import Absorber
from plmstruct.kernels import groups
from plmstruct.runtime import advance, thread_map

_BLOCK_CELLS = 120_000  # about what a core's cache holds
_BLOCK_ROWS = 512, 8192  # least and most
_SHARES = 4  # runs of blocks, fixed so that sums do not depend on the number of threads


def sum_over_rows(count: int, width: int, work: Callable[[slice], Any]) -> Any:
    """The sum of ``work(rows)`` over blocks that cover ``count`` rows of ``width`` columns.

    Work that only fills an array returns 0.
    """
    blocks = -(-count // min(max(_BLOCK_CELLS // max(width, 1), _BLOCK_ROWS[0]), _BLOCK_ROWS[1]))
    if blocks <= 1:
        return work(slice(0, count))
    shares = 2 if blocks < 4 * _SHARES else _SHARES
    blocks += -blocks % shares
    edges = [count * j // blocks for j in range(blocks + 1)]

    def run(share: int) -> Any:
        total = 0
        for j in range(share * blocks // shares, (share + 1) * blocks // shares):
            total += work(slice(edges[j], edges[j + 1]))
        return total

    advance()
    # Waking a thread costs more than two blocks do.
    return sum(map(run, range(shares)) if blocks <= 2 else thread_map(run, range(shares)))


class Sample:
    """Every column, and ``target``, has the absorbed effects removed and is multiplied by the root of the weights.

    ``centre + unit * response`` is on the scale of the link, less any offset.
    """

    def __init__(
        self, design: Design, basis: Basis, response: Floats, weights: Floats | None, centre: float = 0, unit: float = 1
    ) -> None:
        self.design, self.basis, self.response, self.n = design, basis, response, design.n
        self.centre, self.unit = centre, unit
        self.roots = np.ones(self.n) if weights is None else np.sqrt(weights)
        self.absorber = Absorber(design.absorb, weights) if design.absorb else None
        self.absorbed = self.absorber.rank if self.absorber else 0
        self._effects: dict[Column, Floats] = {}
        self._last: tuple[dict[Column, int], Floats] | None = None

    def take(self, rows: Ints) -> "Sample":
        return Sample(
            self.design.take(rows), self.basis, self.response[rows], self.roots[rows] ** 2, self.centre, self.unit
        )

    def with_response(self, response: Floats) -> "Sample":
        return Sample(self.design, self.basis, response, self.roots**2)

    def _level_sums(self, matrix: Floats, rows: slice, sums: Floats) -> None:
        assert self.absorber
        groups.add_level_sums(matrix, self.absorber.codes[:, rows].copy(), self.absorber.weights[rows], sums)

    def within(self, x: Floats) -> Floats:
        """One value for each row, as a weighted column."""
        if self.absorber:
            x, sums = x.copy(), np.zeros((1, self.absorber.levels))
            self._level_sums(x[None], slice(None), sums)
            groups.subtract_effects(x, self.absorber.codes, self.absorber.effects(sums)[0])
        return x * self.roots

    @cached_property
    def target(self) -> Floats:
        return self.within(self.response)

    def reader(self, columns: Sequence[Column]) -> Callable[[slice | Ints], Floats]:
        """A function from some rows to these columns on them, columns by rows."""
        numbers, absorber = as_array(columns), self.absorber

        def raw(rows: slice | Ints, numbers: Ints, weights: Floats | None) -> Floats:
            if isinstance(rows, slice):
                return self.basis.evaluate(self.design.values, numbers, rows, weights)
            return self.basis.evaluate(self.design.values.take(rows, axis=1), numbers, None, weights)

        if absorber is None:
            return lambda rows: raw(rows, numbers, self.roots[rows])
        if new := [column for column in dict.fromkeys(columns) if column not in self._effects]:
            sums, wanted = np.zeros((len(new), absorber.levels)), as_array(new)
            for start in range(0, self.n, _BLOCK_ROWS[1]):
                rows = slice(start, start + _BLOCK_ROWS[1])
                self._level_sums(raw(rows, wanted, None), rows, sums)
            self._effects |= zip(new, np.ascontiguousarray(absorber.effects(sums)))
        effects = [self._effects[column] for column in columns]

        def read(rows: slice | Ints) -> Floats:
            matrix, codes = raw(rows, numbers, None), absorber.codes[:, rows].copy()
            for column, own in zip(matrix, effects):
                groups.subtract_effects(column, codes, own)
            matrix *= self.roots[rows]
            return matrix

        return read

    def gram(self, columns: Sequence[Column]) -> Floats:
        """Inner products of the target, first, and these columns. Those of the last call are reused."""
        target = self.target
        places, known = self._last or ({}, np.array([[target @ target]]))
        distinct = dict.fromkeys(columns)
        if new := [column for column in distinct if column not in places]:
            old = [column for column in distinct if column in places]
            read, count = self.reader(old + new), len(old)

            def products(rows: slice) -> Floats:
                matrix = read(rows)
                added = matrix[count:]
                return np.concatenate([target[None, rows] @ added.T, matrix[:count] @ added.T, added @ added.T])

            cross, at = sum_over_rows(self.n, len(distinct), products), [0, *(places[column] for column in old)]
            grown = np.empty((len(cross), len(cross)))
            grown[: count + 1, : count + 1] = known.take(at, axis=0).take(at, axis=1)
            grown[:, count + 1 :], grown[count + 1 :] = cross, cross.T
            self._last = places, known = {column: j for j, column in enumerate(old + new, 1)}, grown
        order = np.array([0, *(places[column] for column in columns)])
        return known.take(order, axis=0).take(order, axis=1)

    def combine(self, columns: Sequence[Column], coefficients: Floats) -> Floats:
        """``coefficients @ columns``, with a last axis of rows."""
        out, read = np.empty((*coefficients.shape[:-1], self.n)), self.reader(columns)

        def fill(rows: slice) -> int:
            out[..., rows] = coefficients @ read(rows)
            return 0

        sum_over_rows(self.n, len(columns), fill)
        return out

    def squares(self, columns: Sequence[Column], gram_diagonal: Floats) -> Floats:
        """Each column's sum of squares before the effects were absorbed: the scale of its rounding error."""
        if self.absorber is None:
            return gram_diagonal
        mass = np.bincount(self.absorber.codes.ravel(), np.tile(self.absorber.weights, len(self.absorber.codes)))
        return gram_diagonal + np.array([self._effects[column] ** 2 @ mass for column in columns])


def predict(basis: Basis, values: Floats, columns: Sequence[Column] | Ints, coefficients: Floats) -> Floats:
    """``coefficients @ columns`` at these values, variables by rows, with no weights and no absorbed effects."""
    out, numbers, values = (
        np.empty((*coefficients.shape[:-1], values.shape[1])),
        as_array(columns),
        np.ascontiguousarray(values),
    )

    def fill(rows: slice) -> int:
        out[..., rows] = coefficients @ basis.evaluate(values, numbers, rows)
        return 0

    sum_over_rows(values.shape[1], len(numbers), fill)
    return out
