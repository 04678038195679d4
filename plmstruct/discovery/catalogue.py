"""The curves and products that a scan scores, as arrays: there can be a million, too many for a Term each."""

import functools
import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.basis.functions import MAX_ORDER, Basis
from plmstruct.kernels.gram import least_log_p
from plmstruct.terms.base import Term
from plmstruct.terms.multiplicity import RESOLUTION_SHARES
from plmstruct.terms.product import product

_LOG_SHARES = np.log(RESOLUTION_SHARES)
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

    def usable(self, order: int, paired: Collection[int]) -> Ints:
        """The factors that may stand in a curve or product of this order."""
        if order == 1:
            return np.flatnonzero(self.functions[:, 2])
        is_paired = np.array([v in paired for v in self.variable.tolist()], dtype=bool)
        return np.flatnonzero(is_paired & (self.rank < _SCANNED_LEVELS.get(order, 1)))

    def extensions(self, cores: Sequence[tuple[int, ...]], usable: Ints) -> Ints:
        """The sets of factors that add a usable one to one of these sets of variables."""
        first_of = self.variable.tolist().index
        extended = np.array([[*map(first_of, core), last] for core in cores for last in usable], dtype=np.int64)
        return np.unique(np.sort(extended), axis=0)

    def catalogue(self, chosen: Ints, budget: float) -> "Catalogue":
        """Of these sets of factors, with the resolutions that fit in eight times ``budget`` columns, or the first."""
        owners = self.variable[chosen]
        chosen = chosen[(owners[:, 1:] != owners[:, :-1]).all(axis=1)]
        count, order = chosen.shape

        # The levels of a factor make one term.
        position = np.cumsum(self.rank == 0) - 1  # of each factor's variable
        _, firsts, term = np.unique(position[chosen] @ len(position) ** np.arange(order), True, True)
        variables = np.full((len(firsts), MAX_ORDER), -1)
        variables[:, :order] = self.variable[chosen[firsts]]

        sizes = itertools.accumulate(map(len, _DEGREES[order]))
        affordable = max(sum(order == 1 or count * size <= 8 * budget for size in sizes), 1)
        scanned = [(r, *degrees) for r, own in enumerate(_DEGREES[order][:affordable]) for degrees in own]
        resolution, degrees = np.split(np.array(scanned), [1], axis=1)
        functions = self.functions[chosen, degrees[:, None]]
        exists = functions.all(axis=2)
        columns = np.zeros((np.count_nonzero(exists), MAX_ORDER), dtype=np.int64)
        columns[:, :order] = functions[exists]
        return Catalogue(variables, columns, (term * len(RESOLUTION_SHARES) + resolution)[exists])


class _Complete(NamedTuple):
    """What does not change in the course of a search."""

    factors: _Factors
    catalogue: "Catalogue"  # of the orders that are scanned whole
    usable: dict[int, Ints]  # the factors of each other order

    @classmethod
    def of(cls, basis: Basis, paired: Sequence[int], curved: Sequence[int], budget: float) -> "_Complete":
        factors = _Factors.of(basis, [*paired, *curved])
        parts = []
        of_other_orders = {}
        for order in _DEGREES:
            usable = factors.usable(order, paired)
            if order > 2 and math.comb(len(usable), order) > budget:
                of_other_orders[order] = usable
            elif order <= max(len(usable), 1):
                parts.append(factors.catalogue(usable[_combinations(len(usable), order)], budget))
        return cls(factors, Catalogue.joined(parts), of_other_orders)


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

        It holds every pair, and each higher order that has at most ``budget`` products. Of the other orders it holds
        the products that extend a ``found`` term.
        """
        key = tuple(paired), tuple(curved), budget
        complete = basis.listed.get(key) or basis.listed.setdefault(key, _Complete.of(basis, *key))
        parts = [complete.catalogue]
        for order, usable in complete.usable.items():
            cores = [term.variables for term in found if len(term.variables) == order - 1]
            if cores:
                parts.append(complete.factors.catalogue(complete.factors.extensions(cores, usable), budget))
        return cls.joined(parts)

    @classmethod
    def joined(cls, parts: Sequence["Catalogue"]) -> "Catalogue":
        if len(parts) == 1:
            return parts[0]
        earlier_terms = itertools.accumulate((len(part.variables) for part in parts), initial=0)
        return cls(
            np.concatenate([part.variables for part in parts]),
            np.concatenate([part.columns for part in parts]),
            np.concatenate([part.cells + count * len(RESOLUTION_SHARES) for part, count in zip(parts, earlier_terms)]),
        )

    def term(self, position: int) -> Term:
        return product(v for v in self.variables[position].tolist() if v >= 0)

    def log_p_values(self, squares: Floats, least: float) -> tuple[Floats, Ints]:
        """Each term's at its best resolution, and that resolution, from the columns' squared z statistics.

        A sum of squares below ``least`` is not looked at.
        """
        log_p = np.empty(len(self.variables))
        resolutions = np.empty(len(self.variables), dtype=np.int64)
        least_log_p(squares.astype(float, copy=False), self.cells, _LOG_SHARES, least, log_p, resolutions)
        return log_p, resolutions
