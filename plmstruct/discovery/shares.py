"""How alpha is shared among all the terms that the search could have tried.

Every term has a share whether or not it was looked at, so the bound holds however the tested terms were chosen. A
*price* is minus the logarithm of a share: a p-value is adjusted by multiplying it by exp(price).
"""

import math
from collections.abc import Collection

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.basis.functions import MAX_ORDER, Basis
from plmstruct.basis.terms import Key

_BY_ORDER = (0.40, 0.23, 0.07, 0.025, 0.015)  # curves, pairs and so on
_EXTENSIONS = 0.08  # terms that add one variable to some that are known to be nonlinear
_OTHER_KIND = 0.02  # each of step, point, heaps, season, band and far
_INDICES = 0.03
_INDEX_NET = 8  # values of each loading that it takes to come near every direction
_RESOLUTIONS = np.array([0.45, 0.25, 0.2, 0.1])  # within a term
TESTED_RESOLUTIONS = len(_RESOLUTIONS)
RESOLUTION_PRICES = -np.log(_RESOLUTIONS)


class Prices:
    """``known`` variables are nonlinear on other evidence. A treatment's pairs have an alpha of their own."""

    def __init__(
        self, basis: Basis, candidates: Collection[int], known: Collection[int] = (), treatment: int | None = None
    ) -> None:
        self.basis, self.known, self.count, self.treatment = basis, set(known), len(candidates), treatment
        self.curves = max(sum(map(basis.can_curve, candidates)), 1)
        self.table = np.array([self._of_order(order) for order in range(1, MAX_ORDER + 1)])

    def _of_order(self, order: int) -> list[float]:
        """For terms with no variable, one, and more than one that is not known to be nonlinear.

        The first flag no variable, so they are a family of their own.
        """
        known, plain = len(self.known), math.log(max(math.comb(self.count, order), 1) / _BY_ORDER[order - 1])
        if order == 1:
            return [math.log(self.curves / _BY_ORDER[0])] * 3
        among = max(math.comb(known, order), 1) * 2 * (order - 1) ** 2
        extending = max(math.comb(known, order - 1) * (self.count - known), 1) * 2 ** (order - 1) / _EXTENSIONS
        return [min(math.log(among), plain), min(math.log(extending), plain), plain]

    def of_products(self, variables: Floats) -> Floats:
        """For many curves and products: terms by MAX_ORDER, padded with -1."""
        new = np.ones(len(self.basis.margins) + 1, dtype=np.int64)
        new[[*self.known, -1]] = 0
        orders = (variables >= 0).sum(axis=1)
        prices = self.table[orders - 1, new[variables].sum(axis=1).clip(max=2)]
        if self.treatment is not None:
            prices[(orders == 2) & (variables == self.treatment).any(axis=1)] = math.log(max(self.count - 1, 1))
        return prices

    def flags_nothing(self, key: Key) -> bool:
        """Whether it adds a product or detail to known variables, the treatment aside."""
        return key.kind != "curve" and self.known.issuperset(key.variables) and self.treatment not in key.variables

    def of_loading(self) -> float:
        """For a variable's place in an index."""
        return math.log(self.count / _OTHER_KIND)

    def of(self, key: Key) -> float:
        order, margin = len(key.variables), self.basis.margins[key.variables[0]]
        if order == 2 and self.treatment in key.variables:
            return math.log(self.count - 1)
        if key.kind in ("curve", "product"):
            return float(self.table[order - 1, min(len(set(key.variables) - self.known), 2)])
        if key.kind == "index":
            return math.log(math.comb(self.count, order) * order**2 / _INDICES) + (order - 1) * math.log(_INDEX_NET)
        # Neighbouring steps are nearly the same test, and a periodogram has about three peaks for each frequency.
        places = {"step": min(margin.distinct, 50), "point": len(margin.repeated), "season": 1.5 * margin.distinct}
        return math.log(self.curves * places.get(key.kind, 1) / _OTHER_KIND)
