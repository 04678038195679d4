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
from plmstruct.kernels.gram import whitener_of
from plmstruct.runtime import advance, thread_map

_BLOCK_CELLS = 120_000  # about what a core's cache holds
_BLOCK_ROWS = 512, 8192  # least and most
_MANY_LEVELS = 30
COLLINEAR = 1e-11  # share of a column's sum of squares below which what the others leave of it is rounding
_SHARES = 4  # runs of blocks, fixed so that sums do not depend on the number of threads


def sum_over_rows(count: int, width: int, work: Callable[[slice], Any]) -> Any:
    """The sum of ``work(rows)`` over blocks that cover ``count`` rows of ``width`` columns."""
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


def by_rows(shape: tuple[int, ...], count: int, width: int, work: Callable[[slice], Floats]) -> Floats:
    """``work(rows)`` for all the blocks, joined along a last axis of rows."""
    out = np.empty((*shape, count))

    def fill(rows: slice) -> int:
        out[..., rows] = work(rows)
        return 0

    sum_over_rows(count, width, fill)
    return out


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
        self._whitened: tuple[list[Column], Floats] | None = None
        self._last: tuple[dict[Column, int], Floats] | None = None

    def take(self, rows: Ints) -> "Sample":
        return Sample(
            self.design.take(rows), self.basis, self.response[rows], self.roots[rows] ** 2, self.centre, self.unit
        )

    @cached_property
    def mean_weight(self) -> float:
        return float(self.roots @ self.roots) / self.n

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

    @cached_property
    def _large_factor(self) -> tuple[dict[Column, int], Ints]:
        """The level behind each dummy of the largest factor, and each row's. Sums by level replace the dummies."""
        sizes = [len(variable.levels or ()) for variable in self.design.variables]
        if self.absorber or max(sizes) < _MANY_LEVELS:
            return {}, np.empty(0, dtype=np.int64)
        v = int(np.argmax(sizes))
        return {column: level for level, column in enumerate(self.basis.lines(v), 1)}, self.design.values[v].astype(
            np.int64
        )

    def _levels_of(self, columns: Sequence[Column]) -> tuple[Ints, list[Column]]:
        """Each column's level in the large factor, or 0; and the columns that have none."""
        if not (dummies := self._large_factor[0]):
            return np.zeros(len(columns), dtype=int), list(columns)
        return np.array([dummies.get(c, 0) for c in columns], dtype=int), [c for c in columns if c not in dummies]

    def _products(self, old: list[Column], new: list[Column]) -> Floats:
        """Of the target, ``old`` and ``new``, with ``new``."""
        (dummies, codes), target = self._large_factor, self.target
        levels, dense = self._levels_of(old + new)
        read, count = self.reader(dense), np.count_nonzero(levels[: len(old)] == 0)
        size, added = len(dummies) + 1 if len(dense) < len(levels) else 0, len(dense) - count

        def products(rows: slice) -> Floats:
            matrix, out = read(rows), np.zeros((len(dense) + 1, added + size))
            out[0, :added], out[1 : count + 1, :added] = (
                matrix[count:] @ target[rows],
                matrix[:count] @ matrix[count:].T,
            )
            out[count + 1 :, :added] = matrix[count:] @ matrix[count:].T
            if size:
                groups.add_level_sums(
                    np.vstack([target[rows], matrix]),
                    codes[None, rows],
                    self.roots[rows],
                    sums := np.zeros((len(out), size)),
                )
                out[:, added:] = sums
            return out

        found = sum_over_rows(self.n, len(dense), products)
        if not size:
            return found
        levels, is_dense = np.append(0, levels), np.append(True, levels == 0)
        cross, own = np.zeros((len(levels), len(new))), levels[len(old) + 1 :]
        cross[np.ix_(is_dense, own == 0)], cross[np.ix_(is_dense, own > 0)] = (
            found[:, :added],
            found[:, added + own[own > 0]],
        )
        cross[np.ix_(~is_dense, own == 0)] = found[count + 1 :, added + levels[~is_dense]].T
        return cross + (levels[:, None] == own) * (own > 0) * np.bincount(codes, self.roots**2, size)[own]

    def gram(self, columns: Sequence[Column]) -> Floats:
        """Inner products of the target, first, and these columns. Those of the last call are reused."""
        places, known = self._last or ({}, np.array([[self.target @ self.target]]))
        distinct = dict.fromkeys(columns)
        if new := [column for column in distinct if column not in places]:
            old = [column for column in distinct if column in places]
            cross, at, count = self._products(old, new), [0, *(places[column] for column in old)], len(old) + 1
            grown = np.empty((len(cross), len(cross)))
            grown[:count, :count] = known.take(at, axis=0).take(at, axis=1)
            grown[:, count:], grown[count:] = cross, cross.T
            self._last = places, known = {column: j for j, column in enumerate(old + new, 1)}, grown
        order = np.array([0, *(places[column] for column in columns)])
        return known.take(order, axis=0).take(order, axis=1)

    def combiner(self, columns: Sequence[Column], coefficients: Floats) -> Callable[[slice], Floats]:
        """A function from some rows to ``coefficients @ columns`` on them."""
        (dummies, codes), (levels, dense) = self._large_factor, self._levels_of(columns)
        read, on_dense = self.reader(dense), coefficients[..., levels == 0] if levels.any() else coefficients
        if not levels.any():
            return lambda rows: on_dense @ read(rows)
        table = np.zeros((*coefficients.shape[:-1], len(dummies) + 1))
        table[..., levels[levels > 0]] = coefficients[..., levels > 0]
        return lambda rows: on_dense @ read(rows) + table[..., codes[rows]] * self.roots[rows]

    def combine(self, columns: Sequence[Column], coefficients: Floats) -> Floats:
        """``coefficients @ columns``, with a last axis of rows."""
        return by_rows(coefficients.shape[:-1], self.n, len(columns), self.combiner(columns, coefficients))

    def squared_lengths(self, columns: Sequence[Column], root: Floats) -> Floats:
        """Of ``root @ columns`` in each row."""
        levels, dense = self._levels_of(columns)
        read, codes = self.reader(dense), self._large_factor[1]
        if not levels.any():
            return by_rows((), self.n, len(dense), lambda rows: np.square(root @ read(rows)).sum(axis=0))
        on_dense, on_levels = root[:, levels == 0], np.zeros((len(root), len(self._large_factor[0]) + 1))
        on_levels[:, levels[levels > 0]] = root[:, levels > 0]
        inner, mixed, own = on_dense.T @ on_dense, 2 * on_dense.T @ on_levels, np.square(on_levels).sum(axis=0)

        def lengths(rows: slice) -> Floats:
            matrix, at, roots = read(rows), codes[rows], self.roots[rows]
            return np.einsum("ki,ki->i", inner @ matrix + mixed[:, at] * roots, matrix) + own[at] * roots**2

        return by_rows((), self.n, len(dense), lengths)

    def whitener(self, columns: list[Column], gram: Floats) -> Floats:
        """Of these columns in order, whose Gram matrix is given. A collinear one gets a row of zeros."""
        if (last := self._whitened) is None or last[0] != columns:
            self._whitened = last = columns, whitener_of(gram, COLLINEAR * self.squares(columns, gram.diagonal()))
        return last[1]

    def squares(self, columns: Sequence[Column], gram_diagonal: Floats) -> Floats:
        """Each column's sum of squares before the effects were absorbed: the scale of its rounding error."""
        if self.absorber is None:
            return gram_diagonal
        mass = np.bincount(self.absorber.codes.ravel(), np.tile(self.absorber.weights, len(self.absorber.codes)))
        return gram_diagonal + np.array([self._effects[column] ** 2 @ mass for column in columns])


def predict(basis: Basis, values: Floats, columns: Sequence[Column] | Ints, coefficients: Floats) -> Floats:
    """``coefficients @ columns`` at these values, variables by rows, with no weights and no absorbed effects."""
    numbers, values = as_array(columns), np.ascontiguousarray(values)
    return by_rows(
        coefficients.shape[:-1],
        values.shape[1],
        len(numbers),
        lambda rows: coefficients @ basis.evaluate(values, numbers, rows),
    )
