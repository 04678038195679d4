"""The curves and products that a scan scores, as arrays: there can be a million, too many for a Term each."""

import functools
import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.basis.functions import MAX_ORDER, Basis
from plmstruct.kernels.gram import least_log_p
from plmstruct.terms.base import Term
from plmstruct.terms.multiplicity import RESOLUTION_SHARES
from plmstruct.terms.product import product

_HIGHEST_DEGREE = 10
# For each order, the degrees that are scanned at each resolution.
_DEGREES: dict[int, list[list[tuple[int, ...]]]] = {
    1: [[(2,)], [(3,)], [(4,), (5,)], [(d,) for d in range(6, _HIGHEST_DEGREE + 1)]],
    2: [[(1, 1)], [(1, 2), (2, 1), (2, 2)], [(1, 3), (3, 1), (2, 3), (3, 2), (3, 3)]],
    3: [[(1, 1, 1)], [(2, 1, 1), (1, 2, 1), (1, 1, 2)]],
    4: [[(1, 1, 1, 1)]],
    5: [[(1, 1, 1, 1, 1)]],
}
_SCANNED_LEVELS = {2: 100, 3: 4}  # of a factor, in products of these orders, or else 1; the commonest stand for all


@functools.lru_cache
def _combinations(count: int, order: int) -> Ints:
    flat = itertools.chain.from_iterable(itertools.combinations(range(count), order))
    return np.fromiter(flat, dtype=np.int64).reshape(-1, order)


@dataclass(frozen=True)
class _Factors:
    """What a scanned column can be a product of. Each is a numeric variable, or one level of a factor."""

    variable: Ints
    rank: Ints  # of a level among its factor's, from the commonest; 0 for a number
    functions: Ints  # by degree from 0; the entry 0 means that there is none

    @classmethod
    def of(cls, basis: Basis, variables: Sequence[int]) -> "_Factors":
        rows = []
        for v in variables:
            firsts = basis.of_degree(v, 1)
            if basis.has_levels(v):
                firsts = [firsts[j] for j in np.argsort(-basis.margins[v].shares, kind="stable")]
            higher = [sum(basis.of_degree(v, d)) for d in range(2, _HIGHEST_DEGREE + 1)]
            rows += [[v, rank, 0, first, *higher] for rank, first in enumerate(firsts)]
        table = np.array(rows, dtype=np.int64).reshape(-1, _HIGHEST_DEGREE + 3)
        return cls(table[:, 0], table[:, 1], table[:, 2:])

    def products(self, order: int, paired: Collection[int], most: float, found: Collection[Term]) -> Ints:
        """Sets of ``order`` factors. Above pairs, if there are over ``most``, only those that extend a found term."""
        if order == 1:
            return np.flatnonzero(self.functions[:, 2])[:, None]
        usable = np.flatnonzero((self.rank < _SCANNED_LEVELS.get(order, 1)) & np.isin(self.variable, list(paired)))
        if order == 2 or math.comb(len(usable), order) <= most:
            chosen = usable[_combinations(len(usable), order)]
        else:
            first_of = self.variable.tolist().index
            cores = [list(map(first_of, term.variables)) for term in found if len(term.variables) == order - 1]
            extended = np.array([[*core, last] for core in cores for last in usable], dtype=np.int64)
            chosen = np.unique(np.sort(extended.reshape(-1, order)), axis=0)
        return chosen[np.diff(self.variable[chosen]).all(axis=1)]


@dataclass(frozen=True)
class Catalogue:
    variables: Ints  # terms by MAX_ORDER, padded with -1
    columns: Ints
    cells: Ints  # each column's term times the number of resolutions, plus its resolution

    @classmethod
    def of(
        cls, basis: Basis, paired: Sequence[int], curved: Sequence[int], found: Collection[Term], budget: float
    ) -> "Catalogue":
        """The products of ``paired``, and the curves of those and of ``curved``.

        It holds every pair, and each higher order that has at most ``budget`` products. Each order has the resolutions
        that fit in eight times as many columns, and at least one.
        """
        variables = [*paired, *curved]
        factors = _Factors.of(basis, variables)
        position = np.cumsum(factors.rank == 0) - 1  # of each factor's variable
        terms, columns, cells = [], [], []
        count = 0
        for order, resolutions in _DEGREES.items():
            chosen = factors.products(order, paired, budget, found)
            # The levels of a factor make one term.
            _, firsts, term = np.unique(position[chosen] @ len(variables) ** np.arange(order), True, True)
            terms.append(np.full((len(firsts), MAX_ORDER), -1))
            terms[-1][:, :order] = factors.variable[chosen[firsts]]

            sizes = len(chosen) * np.cumsum(list(map(len, resolutions)))
            affordable = resolutions if order == 1 else resolutions[: max(np.sum(sizes <= 8 * budget), 1)]
            degrees = np.concatenate(affordable)
            resolution = np.repeat(np.arange(len(affordable)), list(map(len, affordable)))
            functions = np.zeros((len(degrees), len(chosen), MAX_ORDER), dtype=np.int64)
            functions[:, :, :order] = factors.functions[chosen, degrees[:, None]]
            exists = functions[:, :, :order].all(axis=2)
            columns.append(functions[exists])
            cells.append(((count + term) * len(RESOLUTION_SHARES) + resolution[:, None])[exists])
            count += len(firsts)
        return cls(np.concatenate(terms), np.concatenate(columns), np.concatenate(cells))

    def term(self, position: int) -> Term:
        return product(v for v in self.variables[position].tolist() if v >= 0)

    def log_p_values(self, squares: Floats, least: float) -> tuple[Floats, Ints]:
        """Each term's at its best resolution, and that resolution, from the columns' squared z statistics.

        A sum of squares below ``least`` is not looked at.
        """
        log_p = np.empty(len(self.variables))
        resolutions = np.empty(len(self.variables), dtype=np.int64)
        least_log_p(squares.astype(float, copy=False), self.cells, np.log(RESOLUTION_SHARES), least, log_p, resolutions)
        return log_p, resolutions
