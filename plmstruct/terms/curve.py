"""A smooth function of one variable."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from plmstruct.basis.functions import END_BENDS, MAX_DEGREE, Basis, column_of
from plmstruct.terms.base import Band, Block, Term
from plmstruct.terms.multiplicity import Candidates

if TYPE_CHECKING:
    from plmstruct.fitting.reml import Fit
    from plmstruct.results.writer import FormulaWriter

DEGREES = (2, 3, 5, 10, 20, 44, MAX_DEGREE)  # the highest at each resolution
FIRST_RESOLUTION = 2  # at which a curve enters a model
_COLUMNS_PER_EDF = 3


@dataclass(frozen=True)
class Curve(Term):
    """The modes of the variable's warp. Those are smooth in the rank, so the square and a logarithm are offered too."""

    min_wald = 0.0  # it stays while its variable is in use
    roughness = 1.0

    @property
    def argument(self) -> int:
        """The number in the basis of what it is a function of."""
        return self.variables[0]

    def bands(self, basis: Basis) -> Iterator[Band]:
        v = self.argument
        margin = basis.margins[v]
        highest = margin.distinct + 1  # modes are not orthogonal on few values, hence the spare ones
        for resolution, (low, high) in enumerate(zip((1, *DEGREES), DEGREES)):
            band = [(basis.mode(v, d), (d / 2) ** 2) for d in range(low + 1, min(high, highest) + 1)]
            if resolution == 1:
                band.append((basis.mode(v, 1), 1.0))
            if resolution == FIRST_RESOLUTION:
                band += [(function, 1.0) for function in (basis.square(v), *basis.logarithm(v))]
            if resolution == FIRST_RESOLUTION + 1 and band:
                band += [(basis.mode(v, row), 1.0) for row in END_BENDS[:2]]
                # Beside a mass point, or between few values, a sharp bend would only mimic a jump.
                if not margin.mass_points and margin.support is None:
                    band += [(basis.mode(v, row), 1.5) for row in sorted(END_BENDS[2:], reverse=basis.falls[v])]
            yield [(column_of(function), frequency) for function, frequency in band]

    def multiplicity(self, candidates: Candidates) -> float:
        return candidates.of_order(1, 1)

    def label(self, fit: "Fit") -> str:
        return f"h({self._names(fit)})"

    def write(self, fit: "Fit", writer: "FormulaWriter") -> None:
        writer.spline(self.variables[0], fit.term_edf(self))

    def turns(self, fit: "Fit") -> float:
        return fit.term_edf(self)

    def substitutes(self, basis: Basis, old: int, new: int) -> list[Term]:
        return [Curve((new,))] if basis.can_curve(new) else []

    def with_spare_columns(self, fit: "Fit") -> Block:
        """If it bends, it gets three columns for each degree of freedom: a band allows only for what they can show."""
        block = fit.terms[self]
        edf = fit.edf[fit.spans[self]].sum()
        for resolution in (FIRST_RESOLUTION + 1, FIRST_RESOLUTION + 2):
            if edf > 1 and block.resolution < resolution and len(block.columns) < _COLUMNS_PER_EDF * (edf + 1) + 1:
                block = self.block(fit.sample.basis, resolution)
        return block


def curve_block(basis: Basis, v: int) -> Block:
    """The variable's curve as it enters a model."""
    return Curve((v,)).block(basis, FIRST_RESOLUTION)
