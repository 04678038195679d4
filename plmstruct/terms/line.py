"""A variable's own linear columns, as terms to be tested. They never enter a model as penalised ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from plmstruct.basis.functions import Basis, column_of
from plmstruct.terms.base import Band, Term
from plmstruct.terms.multiplicity import Candidates

if TYPE_CHECKING:
    from plmstruct.fitting.reml import Fit


@dataclass(frozen=True)
class Line(Term):
    """The value, or a factor's dummies."""

    def bands(self, basis: Basis) -> Iterator[Band]:
        yield [(column, 1.0) for column in basis.lines(self.variables[0], whole=True)]

    def multiplicity(self, candidates: Candidates) -> float:
        return candidates.count

    def label(self, fit: "Fit") -> str:
        return self._names(fit)


@dataclass(frozen=True)
class LineAndBend(Line):
    """One of those columns and, at the next resolution, the variable's first bend."""

    position: int

    def bands(self, basis: Basis) -> Iterator[Band]:
        (v,) = self.variables
        yield [(basis.lines(v)[self.position], 1.0)]
        yield [(column_of(bend), 1.0) for bend in basis.of_degree(v, 2)]
