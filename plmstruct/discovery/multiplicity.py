"""How alpha is shared among all the terms that the search could have tried.

Every term has a share whether or not it was looked at, so the bound holds however the tested terms were chosen. Terms
are classed by how many of their variables are not yet known to be nonlinear and how many are; a class's share is split
evenly over its terms. The shares of the classes with a new variable sum to at most one.
"""

import math
from collections.abc import Collection, Iterable

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.sieve.dictionary import MAX_ORDER, Term, edges, neighbours

# Rows: new variables in the term. Columns: known ones. Row 0 is for interactions among known variables.
_CLASS_SHARES = np.array(
    [
        [0.000, 0.000, 0.200, 0.100, 0.030, 0.020],
        [0.440, 0.100, 0.030, 0.015, 0.010, 0.000],
        [0.240, 0.020, 0.005, 0.005, 0.000, 0.000],
        [0.080, 0.005, 0.005, 0.000, 0.000, 0.000],
        [0.025, 0.005, 0.000, 0.000, 0.000, 0.000],
        [0.015, 0.000, 0.000, 0.000, 0.000, 0.000],
    ]
)
# A pair with 1, 2 or more common partners probably lies inside one block, and is held to a milder level.
_CLOSING_SHARES = (0.0, 0.5, 3.0, 10.0)


class Shares:
    def __init__(self, candidates: int, known: Collection[int], known_edges: Iterable[Term] = ()) -> None:
        self.known, self.linked = set(known), neighbours(known_edges)
        orders = range(MAX_ORDER + 1)
        new, old = ([float(math.comb(n, k)) for k in orders] for n in (candidates - len(known), len(known)))
        self._table = _CLASS_SHARES / np.maximum(np.outer(new, old), 1)

    def of_terms(self, terms: Ints) -> Floats:
        """For many terms of one order."""
        is_known = np.zeros(max([int(terms.max()), *self.known]) + 1, dtype=np.int64)
        is_known[list(self.known)] = 1
        old = is_known[terms].sum(axis=1)
        shares = self._table[terms.shape[1] - old, old]
        if terms.shape[1] == 2 and self.linked:
            for j in np.flatnonzero(old == 2):
                shares[j] = self.of(tuple(terms[j].tolist()))
        return shares

    def of(self, term: Term) -> float:
        old = len(self.known.intersection(term))
        share = float(self._table[len(term) - old, old])
        if old == len(term) == 2:
            common = self.linked.get(term[0], set()) & self.linked.get(term[1], set())
            return max(share, _CLOSING_SHARES[min(len(common), 3)])
        return share

    def covers(self, term: Term) -> bool:
        """Whether the term would leave the known structure as it is."""
        return self.known.issuperset(term) and all(b in self.linked.get(a, ()) for a, b in edges([term]))
