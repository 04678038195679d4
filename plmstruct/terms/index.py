"""A curve of a weighted sum of variables, h(w'x)."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.basis.functions import GRID, Basis, Column, column_of
from plmstruct.terms.base import Term
from plmstruct.terms.curve import Curve
from plmstruct.terms.multiplicity import INDEX_SHARE, Candidates

if TYPE_CHECKING:
    from plmstruct.fitting.reml import Fit
    from plmstruct.results.writer import FormulaWriter

_VALUES_PER_LOADING = 8  # that it takes to come near every direction


@dataclass(frozen=True)
class Index(Curve):
    """To first order h((w + u)'x) = h(w'x) + sum_v u_v h'(w'x) x_v. Those ``derivatives`` are unpenalised columns.

    So the fit estimates a change u of the loadings, and every other estimate allows for it. The loading of the *pivot*
    stays fixed, which sets the scale.
    """

    number: int  # of w'x in the basis
    derivatives: tuple[Column, ...] = ()
    roughness = 0.0

    @classmethod
    def of(cls, basis: Basis, values: Floats, loadings: Floats) -> "Index":
        """``loadings`` are on all the variables in their own units. It has no derivatives yet."""
        return cls(tuple(np.flatnonzero(loadings).tolist()), basis.add_index(loadings, values))

    @property
    def argument(self) -> int:
        return self.number

    @property
    def curved_variables(self) -> tuple[int, ...]:
        return ()

    def free_columns(self) -> list[Column]:
        return list(self.derivatives)

    def multiplicity(self, candidates: Candidates) -> float:
        order = len(self.variables)
        directions = math.comb(candidates.count, order) * float(_VALUES_PER_LOADING) ** (order - 1)
        return directions * order**2 / INDEX_SHARE

    def substitutes(self, basis: Basis, old: int, new: int) -> list[Term]:
        return []

    def label(self, fit: "Fit") -> str:
        return f"h({self.sum_label(fit)})"

    def write(self, fit: "Fit", writer: "FormulaWriter") -> None:
        loadings = self.fitted_loadings(fit)[0]
        writer.index({v: loadings[v] for v in self.variables}, fit.term_edf(self))

    def sum_label(self, fit: "Fit") -> str:
        """Such as ``0.58 a - 0.81 b``."""
        loadings = self.unit_loadings(fit)[0] / self.scales(fit.sample.basis)
        names = fit.sample.design.names
        text = " + ".join(f"{loading:#.2g} {names[v]}" for v, loading in zip(self.variables, loadings))
        return text.replace(" + -", " - ")

    def loadings(self, basis: Basis) -> Floats:
        """w, on all the variables."""
        return basis.loadings[self.number - basis.loadings.shape[1]]

    def scales(self, basis: Basis) -> Floats:
        """Its variables' standard deviations."""
        return np.array([basis.margins[v].scale for v in self.variables])

    def pivot(self, basis: Basis) -> int:
        """The variable with the largest standardised loading."""
        return max(self.variables, key=lambda v: abs(self.loadings(basis)[v]) * basis.margins[v].scale)

    def _turning(self, basis: Basis) -> list[int]:
        return [v for v in self.variables if v != self.pivot(basis)]

    def with_derivatives(self, fit: "Fit") -> "Index":
        """Those of its curve in this fit."""
        basis = fit.sample.basis
        margin = basis.margins[self.number]
        pivot = self.pivot(basis)
        index = np.linspace(margin.low, margin.high, 400)
        values = np.zeros((basis.loadings.shape[1], len(index)))
        values[pivot] = index / self.loadings(basis)[pivot]
        heights = basis.combine(values, fit.terms[self].columns, fit.coefficients[fit.spans[self]])
        slope = basis.add_table(self.number, np.interp(GRID, margin.warped(index), np.gradient(heights, index)))
        return replace(self, derivatives=tuple(column_of(slope, basis.lines(v)[0][0]) for v in self._turning(basis)))

    def fitted_loadings(self, fit: "Fit") -> tuple[Floats, Floats]:
        """w + u on all the variables, and its derivatives in the fit's coefficients, as variables by columns."""
        basis = fit.sample.basis
        jacobian = np.zeros((basis.loadings.shape[1], len(fit.columns)))
        for v, column in zip(self._turning(basis), self.derivatives):
            jacobian[v, fit.columns.index(column)] = 1 / basis.margins[v].scale
        return self.loadings(basis) + jacobian @ fit.coefficients, jacobian

    def unit_loadings(self, fit: "Fit") -> tuple[Floats, Floats]:
        """Likewise on its own standardised variables, scaled to length one with the largest positive."""
        scales = self.scales(fit.sample.basis)
        loadings, jacobian = self.fitted_loadings(fit)
        loadings = loadings[list(self.variables)] * scales
        jacobian = jacobian[list(self.variables)] * scales[:, None]
        length = np.linalg.norm(loadings) * np.sign(loadings[np.abs(loadings).argmax()])
        unit = loadings / length
        return unit, (jacobian - np.outer(unit, unit @ jacobian)) / length


def indices_among(terms: Iterable[Term]) -> list[Index]:
    return [term for term in terms if isinstance(term, Index)]
