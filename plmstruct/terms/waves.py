"""Fast variation with no fixed period, along one variable or over two."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from plmstruct.basis.functions import Basis, column_of
from plmstruct.kernels.columns import BUMP
from plmstruct.terms.base import Band, Term
from plmstruct.terms.curve import Curve
from plmstruct.terms.multiplicity import DETAIL_SHARE, Candidates
from plmstruct.terms.product import Product

if TYPE_CHECKING:
    from plmstruct.fitting.reml import Fit
    from plmstruct.results.writer import FormulaWriter

_DEPTHS = slice(5, 10, 2)  # so 32, 128 and 512 cells


@dataclass(frozen=True)
class Waves(Term):
    """A bell-shaped bump on each cell of the data, at three scales, as in Nychka et al. (2015)."""

    section = "notes"
    is_flexible = True
    column_cost = 2e-5
    max_columns = 700

    def bands(self, basis: Basis) -> Iterator[Band]:
        for resolution, (centres, widths) in enumerate(basis.cells[self.variables][_DEPTHS]):
            height = (2 * centres.shape[1]) ** (0.5 / len(self.variables))  # for one mean square at every scale
            bumps = [
                [basis.function(BUMP, v, centre, width, scale=height) for centre, width in zip(*own)]
                for v, *own in zip(self.variables, centres.tolist(), widths.tolist())
            ]
            yield [(column_of(*factors), 4.0**resolution) for factors in zip(*bumps)]

    def multiplicity(self, candidates: Candidates) -> float:
        return max(math.comb(candidates.curved, len(self.variables)), 1) / DETAIL_SHARE

    def label(self, fit: "Fit") -> str:
        return f"waves({self._names(fit)})"

    def write(self, fit: "Fit", writer: "FormulaWriter") -> None:
        writer.spline(self.variables[0], self.turns(fit))

    def turns(self, fit: "Fit") -> float:
        return 1.5 * fit.term_edf(self)


@dataclass(frozen=True)
class Surface(Waves):
    """The same over a pair, such as a map."""

    section = "model"

    def label(self, fit: "Fit") -> str:
        return f"surface({self._names(fit)})"

    def write(self, fit: "Fit", writer: "FormulaWriter") -> None:
        writer.product(self.variables, self.turns(fit))

    def hides_detail(self, basis: Basis) -> bool:
        return True

    def contains(self, other: Term) -> bool:
        return type(other) in (Curve, Product) and set(other.variables) <= set(self.variables)
