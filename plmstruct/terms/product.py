"""An interaction of two to five variables."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from plmstruct.basis.functions import Basis, column_of
from plmstruct.terms.base import Band, Term
from plmstruct.terms.curve import Curve
from plmstruct.terms.multiplicity import Candidates

if TYPE_CHECKING:
    from plmstruct.fitting.reml import Fit
    from plmstruct.results.writer import FormulaWriter

_RADII = (0, 6, 16, 39, 88, 200, 400)  # at each resolution, the highest sum of d^2 - 1 over the variables' degrees


@functools.cache
def _degrees(order: int, inner: int, outer: int) -> list[tuple[int, ...]]:
    """Those whose radius lies above ``inner`` and up to ``outer``, the smoothest first."""
    every = itertools.product(range(1, math.isqrt(outer + 1) + 1), repeat=order)
    by_radius = sorted((sum(d * d - 1 for d in degrees), degrees) for degrees in every)
    return [degrees for radius, degrees in by_radius if inner < radius <= outer]


@dataclass(frozen=True)
class Product(Term):
    """Products of the variables' modes, and of their values. A factor's levels share a prior, so rare ones shrink."""

    column_cost = 2e-4

    def bands(self, basis: Basis) -> Iterator[Band]:
        variables = sorted(self.variables, key=basis.order.index)
        curved = list(filter(basis.can_curve, variables))
        dummies = [basis.of_degree(v, 1) for v in variables if v not in curved]
        if math.prod(map(len, dummies)) > self.max_columns:
            return

        def band(functions: Iterable[list[int]], frequency: float) -> Band:
            return [(column_of(*factors), frequency) for factors in itertools.product(*functions, *dummies)]

        # The product of the values themselves is the commonest interaction, unless a long tail would then carry it.
        has_light_tails = all(map(basis.has_light_tails, curved))
        of_values = band(([basis.damped_line(v)] for v in curved), 1.0)
        of_ranks = band((basis.of_degree(v, 1) for v in curved), 3.0 if has_light_tails and curved else 1.0)
        # Ranks make the more robust test, but a factor's many levels cannot afford both.
        first, waiting = (of_values, of_ranks) if has_light_tails and len(of_values) > 1 else (of_ranks, of_values)
        yield first
        for inner, outer in itertools.pairwise(_RADII if curved else ()):
            for degrees in _degrees(len(curved), inner, outer):
                frequency = (sum(d * d for d in degrees) + len(dummies)) / len(variables)
                waiting += band(map(basis.of_degree, curved, degrees), frequency)
            yield waiting
            waiting = []

    def multiplicity(self, candidates: Candidates) -> float:
        unknown = len(set(self.variables) - candidates.known)
        return candidates.of_order(len(self.variables), unknown, candidates.treatment in self.variables)

    def label(self, fit: "Fit") -> str:
        return f"h({self._names(fit)})"

    def hides_detail(self, basis: Basis) -> bool:
        return len(self.variables) == 2 and all(map(basis.is_continuous, self.variables))

    def write(self, fit: "Fit", writer: "FormulaWriter") -> None:
        writer.product(self.variables, fit.term_edf(self))

    def substitutes(self, basis: Basis, old: int, new: int) -> list[Term]:
        variables = {*self.variables, new} - {old}
        curves = Curve((old,)).substitutes(basis, old, new)
        return [product(variables), *curves] if len(variables) > 1 else curves

    def contains(self, other: Term) -> bool:
        return type(other) in (Curve, Product) and set(other.variables) < set(self.variables)


def product(variables: Iterable[int]) -> Term:
    """The product of these variables, or the curve of one."""
    ordered = tuple(sorted(variables))
    return Product(ordered) if len(ordered) > 1 else Curve(ordered)
