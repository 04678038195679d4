"""Values that have levels of their own, off the variable's curve."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from plmstruct.basis.functions import Basis, column_of
from plmstruct.basis.margin import MIN_DETAIL_VALUES
from plmstruct.data.design import value_name
from plmstruct.kernels.gram import log_p_value
from plmstruct.terms.base import Band, Proposal, Term
from plmstruct.terms.bins import PROMISING, Binned
from plmstruct.terms.multiplicity import Candidates

if TYPE_CHECKING:
    from plmstruct.fitting.reml import Fit
    from plmstruct.results.writer import FormulaWriter


@dataclass(frozen=True)
class Levels(Term):
    """Some sets of a variable's values get a level each, and the levels share one variance."""

    section = "notes"
    is_smooth = False
    is_level = True
    is_flexible = True


@dataclass(frozen=True)
class Heaps(Levels):
    """A dummy for each of the variable's repeated values."""

    def own_levels(self, basis: Basis) -> list[float]:
        return basis.margins[self.variables[0]].repeated.tolist()

    def bands(self, basis: Basis) -> Iterator[Band]:
        (v,) = self.variables
        values = sorted(self.own_levels(basis), reverse=basis.falls[v])  # the same order for a column's negative
        yield [(column_of(basis.indicator(v, x, x)), 1.0) for x in values]

    def multiplicity(self, candidates: Candidates) -> float:
        return candidates.of_detail()

    def label(self, fit: "Fit") -> str:
        return f"heaps({self._names(fit)})"

    def write(self, fit: "Fit", writer: "FormulaWriter") -> None:
        writer.levels(self.variables[0], self.own_levels(fit.sample.basis))

    @classmethod
    def propose(cls, binned: Binned) -> Iterator[Proposal]:
        count = len(binned.margin.repeated)
        if count < MIN_DETAIL_VALUES:
            return
        for j, statistic in enumerate(binned.value_squares.sum(axis=1).tolist()):
            log_p = log_p_value(statistic, float(count))
            if log_p < PROMISING:
                yield Proposal(j, cls((binned.v,)), log_p)


@dataclass(frozen=True)
class Point(Heaps):
    """A dummy for the one value ``at``."""

    at: float
    section = "jumps"
    is_flexible = False

    def own_levels(self, basis: Basis) -> list[float]:
        return [self.at]

    def multiplicity(self, candidates: Candidates) -> float:
        return candidates.of_detail(len(candidates.basis.margins[self.variables[0]].repeated))

    def label(self, fit: "Fit") -> str:
        return f"{self._names(fit)} = {value_name(fit.sample.design.variables[self.variables[0]], self.at)}"

    @classmethod
    def propose(cls, binned: Binned) -> Iterator[Proposal]:
        """The value that stands out most."""
        repeated = binned.margin.repeated
        for j, largest in enumerate(binned.value_squares.max(axis=1).tolist() if len(repeated) else ()):
            if -largest < PROMISING:
                at = float(repeated[binned.value_squares[j].argmax()])
                yield Proposal(j, cls((binned.v,), at), -largest / 2)


@dataclass(frozen=True)
class FarLevels(Heaps):
    """A dummy for each far value. No scan proposes it, and the summary has a note of its own on such values."""

    section = ""
    is_level = False

    def own_levels(self, basis: Basis) -> list[float]:
        return basis.margins[self.variables[0]].far.tolist()

    def bands(self, basis: Basis) -> Iterator[Band]:
        yield [(column, 1.0) for column in basis.far_levels(self.variables[0])]
