"""Columns that are computed from other columns: curves, steps and products.

A relation that holds on all rows also holds on a sample of them. So a sample rules out nearly every pair, and the
few that are left are checked on all rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from plmstruct.arrays import Floats, Mask
from plmstruct.data.design import Design
from plmstruct.data.functions import MAX_INTERVALS, find_functions
from plmstruct.data.products import find_products

_SAMPLE_ROWS = 1_000  # beyond one for each variable


@dataclass(frozen=True)
class Relations:
    """Exact ties between variables, by their positions in the design.

    ``parent`` maps a numeric variable with three or more values to the one that it is a function of. ``cut_from``
    maps a dummy, a factor or a band's number to the numeric variable on whose intervals it is constant. Neither maps
    to a variable that has a parent itself. ``products`` holds ``(a, b, c)``, with ``a < b``, where ``c`` is ``a * b``
    up to a constant and multiples of ``a`` and ``b``.
    """

    parent: dict[int, int] = field(default_factory=dict)
    cut_from: dict[int, int] = field(default_factory=dict)
    products: tuple[tuple[int, int, int], ...] = ()

    def relatives(self, v: int) -> frozenset[int]:
        """The other variables that share a root with ``v``, or a product."""
        root_of = self.parent | self.cut_from
        root = root_of.get(v, v)
        family = [other for other in root_of if root_of[other] == root]
        in_products = [other for triple in self.products if v in triple for other in triple]
        return frozenset([root, *family, *in_products]) - {v}


def _sample(values: Floats) -> tuple[Floats, Mask]:
    """Some of the rows, among them a few on which each nearly constant variable varies.

    Also returns where they differ from their variable's median, which for such a variable is its usual value.
    """
    p, n = values.shape
    rows = [np.random.default_rng(0).choice(n, min(n, _SAMPLE_ROWS + p), replace=False)]
    sample = values.take(rows[0], axis=1)
    medians = np.sort(sample, axis=1)[:, [sample.shape[1] // 2]]
    for v in np.flatnonzero((sample != medians).sum(axis=1) < MAX_INTERVALS):
        unusual = np.flatnonzero(values[v] != medians[v])
        rows.append(unusual[:: max(len(unusual) // MAX_INTERVALS, 1)])
    sample = values.take(np.unique(np.concatenate(rows)), axis=1)
    return sample, sample != medians


def find_relations(design: Design, order: Sequence[int] | None = None) -> Relations:
    """Of two variables that determine each other, the later in ``order`` is the child."""
    values = np.ascontiguousarray(design.values)
    sample, varies = _sample(values)
    levels = np.array([len(variable.levels or ()) for variable in design.variables])
    parent, cut_from = find_functions(values, sample, varies, levels > 0, order or range(len(values)))
    products = find_products(values, sample, varies, np.flatnonzero(levels <= 2))
    # A dummy can be read off its product with a positive variable, but is the source of that product, not a cut of it.
    factors = {(factor, c) for a, b, c in products for factor in (a, b)}
    return Relations(parent, dict(sorted(cut_from.items() - factors)), products)
