"""How alpha is shared among all the terms that the search could have tried (a weighted Bonferroni correction).

Every term has a share whether or not it was looked at, so the bound holds however the tested terms were chosen. A
term's *multiplicity* is one over its share, and its adjusted p-value is its p-value times that.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.basis.functions import MAX_ORDER, Basis

RESOLUTION_SHARES = np.array([0.45, 0.25, 0.2, 0.1])  # within a term; finer resolutions are not tested
INDEX_SHARE = 0.03
DETAIL_SHARE = 0.015  # for each other kind of term
_ORDER_SHARES = (0.40, 0.23, 0.07, 0.025, 0.015)  # curves, pairs and so on
_EXTENSION_SHARE = 0.08  # products that add one variable to some that are known to be nonlinear


@dataclass(frozen=True)
class Candidates:
    """The variables that are searched. Those in ``known`` are nonlinear on other evidence."""

    basis: Basis
    variables: tuple[int, ...]
    known: frozenset[int] = frozenset()
    treatment: int | None = None

    def knowing(self, known: set[int] | frozenset[int]) -> "Candidates":
        return replace(self, known=frozenset(known))

    @property
    def count(self) -> int:
        return len(self.variables)

    @cached_property
    def curved(self) -> int:
        """The number that can have a curve."""
        return max(sum(map(self.basis.can_curve, self.variables)), 1)

    def of_detail(self, places: float = 1) -> float:
        """The multiplicity of a step, season or the like, which has so many places in each variable."""
        return self.curved * places / DETAIL_SHARE

    def of_order(self, order: int, unknown: int, has_treatment: bool = False) -> float:
        """The multiplicity of a curve or product of ``order`` variables, of which ``unknown`` are not in ``known``.

        Products of known variables flag no variable, so they share an alpha of their own. So do a treatment's pairs.
        """
        if order == 1:
            return self.curved / _ORDER_SHARES[0]
        if order == 2 and has_treatment:
            return max(self.count - 1, 1)
        known = len(self.known)
        among_all = max(math.comb(self.count, order), 1) / _ORDER_SHARES[order - 1]
        if unknown == 0:
            return min(among_all, max(math.comb(known, order), 1) * 2 * (order - 1) ** 2)
        if unknown == 1:
            extensions = max(math.comb(known, order - 1) * (self.count - known), 1)
            return min(among_all, extensions * 2 ** (order - 1) / _EXTENSION_SHARE)
        return among_all

    def of_products(self, variables: Ints) -> Floats:
        """``of_order`` for many curves and products, given as terms by MAX_ORDER and padded with -1."""
        order = np.count_nonzero(variables >= 0, axis=1)
        unknown = np.minimum(order - count_among(variables, self.known), 2)
        has_treatment = 0 if self.treatment is None else count_among(variables, [self.treatment])
        return self._of_orders[order - 1, unknown, has_treatment]

    @cached_property
    def _of_orders(self) -> Floats:
        orders = range(1, MAX_ORDER + 1)
        return np.array([[[self.of_order(k, u, t) for t in (False, True)] for u in (0, 1, 2)] for k in orders])


def count_among(variables: Ints, among: Collection[int]) -> Ints:
    """How many of each term's variables are among these. ``variables`` is terms by MAX_ORDER, padded with -1."""
    marks = np.zeros(max([variables.max(initial=0), *among]) + 2, dtype=np.int64)  # the last is the padding's
    marks[list(among)] = 1
    return marks[variables] @ np.ones(MAX_ORDER, dtype=np.int64)
