"""The pieces of an ordinary formula: lines, regression splines, dummies, and their products.

Knots, centres and cuts are written out, so that a formula means the same on any rows.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from plmstruct.arrays import Floats
from plmstruct.inference.model import Model
from plmstruct.results.rank import Factor, Product
from plmstruct.results.spelling import Spelling, dummies

_FEW_LEVELS = 12
_SPREAD_KNOTS = 1e-8  # of the way to even spacing, so that values of many magnitudes leave no two knots tied


def _rounded(x: Floats | float, scale: float) -> Any:
    """To a tenth of ``scale``, or finer."""
    return np.round(x, 1 - math.floor(math.log10(scale))).tolist()


class FormulaWriter:
    """Collects what the terms of a fit ask for. Variables are given by their positions in the design."""

    def __init__(self, model: Model, spelling: Spelling) -> None:
        self._model = model
        self._basis = model.basis
        self._spelling = spelling
        self._dummies: list[Product] = []
        self._levels: dict[int, list[float]] = {}
        self._others: list[Product] = []
        self._spline_sizes: dict[int, int] = {}
        self._product_sizes: dict[tuple[int, ...], int] = {}

    def spline(self, v: int, edf: float) -> None:
        """A curve with about ``edf`` degrees of freedom beside its line. Of several for a variable, the largest."""
        self._spline_sizes[v] = max(self._knot_count(edf), self._spline_sizes.get(v, 0))

    def index(self, loadings: Mapping[int, float], edf: float) -> None:
        """A curve in the sum of the variables times their loadings."""
        parts = [f"{loading:.4g} * {self._clipped(v)}" for v, loading in loadings.items()]
        code = f"({' + '.join(parts)})".replace(" + -", " - ")
        self._others.append((self._spline(code, self._knot_count(edf), "1:-1"),))

    def cycle(self, v: int, period: float, edf: float) -> None:
        self._others.append((self._periodic(self._spelling.code(v), period, edf),))

    def calendar(self, v: int, template: str, length: int, edf: float) -> None:
        """The levels of a cycle, whose code is ``template`` on the dates; or a periodic spline, if they are smooth."""
        code = template.format(f"pd.to_datetime({self._spelling.code(v)}, unit='D').round('ms')")
        if 3 * edf < length and length > _FEW_LEVELS:
            self._others.append((self._periodic(code, length, edf),))
        else:
            self._dummies.append((self.factor(code, np.unique(self._spelling.evaluate(code)).tolist()),))

    def step(self, v: int, at: float) -> None:
        """A dummy for the values from ``at`` on. The cut lies between two values, where rounding moves no row."""
        x = self._model.design.values[v]
        cut = (x[x < at].max() + x[x >= at].min()) / 2
        self._dummies.append((self._numeric(f"(1 * ({self._spelling.code(v)} > {cut}))"),))

    def levels(self, v: int, values: Sequence[float] | Floats) -> None:
        """A dummy for each of these values of a numeric variable."""
        self._levels.setdefault(v, []).extend(values)

    def product(self, variables: Sequence[int], edf: float) -> None:
        """A tensor product with about ``edf`` degrees of freedom, and the products of fewer variables inside it."""
        curved = [v for v in variables if self._basis.can_curve(v)]
        cells = math.prod(len(self._basis.lines(v)) for v in variables)
        size = round((self._knot_count(edf - 1) / cells + 1) ** (1 / max(len(curved), 1)))  # in each curved one
        for order in range(1, len(variables) + 1):
            for inside in itertools.combinations(variables, order):
                self._product_sizes[inside] = max(size, self._product_sizes.get(inside, 0))
        for v in curved:
            self._spline_sizes[v] = max(size - 1, self._spline_sizes.get(v, 0))

    def factor(self, code: str, levels: Sequence) -> Factor:
        """A categorical factor, whose first level is the reference."""
        has_empty_level = len(pd.Categorical(self._spelling.evaluate(code)).categories) > len(levels)
        whole = "" if has_empty_level else self._spelling.categorical(code, levels[0])
        return Factor(whole, self._spelling.number(dummies(code, levels[1:])))

    def terms(self) -> list[Product]:
        """All that was asked for, and the lines. Of collinear columns the last will go, so slopes come first."""
        verdict = self._model.verdict
        bending = [v for v in sorted(verdict.nonlinear) if self._basis.can_curve(v)]
        straight = [v for v in sorted(verdict.order) if v not in bending]
        terms: list[Product] = [(self._line(v),) for v in straight if self._has_slope(v)]
        terms += [(self._dummies_of(v, values),) for v, values in self._levels.items()]
        terms += self._dummies
        for v in bending:
            terms.append((self._margin(v, 1),))
            if self._spline_sizes.get(v):
                terms.append((self._spline(self._clipped(v), self._spline_sizes[v], "1:-1"),))
        terms += self._others
        for variables, size in sorted(self._product_sizes.items(), key=lambda item: len(item[0])):
            if len(variables) > 1:
                terms.append(tuple(self._margin(v, size) for v in variables))
        return terms

    def _knot_count(self, edf: float) -> int:
        """Fixed knots follow a curve less closely than a penalty does, so least squares gets one to spare.

        Under a link they are halved instead, since with no penalty they soon predict some rows perfectly.
        """
        return math.ceil(edf) + 1 if self._model.likelihood.has_identity_link else math.ceil(edf / 2)

    def _numeric(self, code: str) -> Factor:
        text = self._spelling.number(code)
        return Factor(text, text)

    def _dummies_of(self, v: int, values: list[float]) -> Factor:
        code = self._spelling.code(v)
        has_dummy = np.isin(self._model.design.values[v], values)
        levels = np.unique(np.asarray(self._spelling.evaluate(code))[has_dummy]).tolist()
        return self.factor(code, levels) if has_dummy.all() else self._numeric(dummies(code, levels))

    def _periodic(self, code: str, period: float, edf: float) -> Factor:
        """A periodic cubic spline with even knots."""
        knots = np.linspace(0, period, self._knot_count(edf) + 2)[1:-1]
        arguments = f"knots={_rounded(knots, knots[0])}, lower_bound=0, upper_bound={period:.12g}"
        return self._numeric(f"cc(np.array({code}, float), {arguments})[:, 1:]")

    def _line(self, v: int) -> Factor:
        levels = self._model.design.variables[v].levels
        return self.factor(self._spelling.code(v), levels) if levels else self._numeric(self._clipped(v))

    def _has_slope(self, v: int) -> bool:
        """Whether the fit has kept any of the variable's linear columns: it drops collinear ones."""
        return any(column in self._model.fit.fixed for column in self._basis.lines(v, v in self._model.verdict.whole))

    def _clipped(self, v: int) -> str:
        """The variable's code, held at the ends of the other values where far values have dummies of their own."""
        margin = self._basis.margins[v]
        verdict = self._model.verdict
        code = self._spelling.code(v)
        if margin.far_rows and (v in verdict.nonlinear or v not in verdict.whole):
            return f"np.clip({code}, {margin.low}, {margin.high})"
        return code

    def _margin(self, v: int, size: int) -> Factor:
        """A variable's part in a product: a spline of ``size`` columns, or its line."""
        if not self._basis.can_curve(v) or (v,) not in self._product_sizes:
            return self._line(v)
        if size > 1:
            return self._spline(self._clipped(v), size - 1, "1:")
        # Standardised, or a product of years or of incomes would lose its digits.
        margin = self._basis.margins[v]
        centre, scale = _rounded(np.array([margin.centre, margin.scale]), margin.scale)
        return self._numeric(f"(({self._clipped(v)} {'+' if centre < 0 else '-'} {abs(centre)}) / {scale})")

    def _spline(self, code: str, inner_knots: int, columns: str) -> Factor:
        """Some columns of a natural cubic spline, in the basis whose j-th column is 1 at knot j and 0 at the others.

        So the columns ``1:`` span the spline with the intercept, and ``1:-1`` with the intercept and the line.
        Knots lie at quantiles of the information about the linear predictor. Among rows that say little, as where
        a binary response is always 0, a knot would let the unpenalised coefficients run off to infinity.
        """
        values, position = np.unique(np.asarray(self._spelling.evaluate(code), dtype=float), return_inverse=True)
        information = self._model.fit.sample.roots**2
        # Ties count by the root of their number, or a common value would take most of the knots.
        mass = np.bincount(position, information) / np.sqrt(np.bincount(position))
        ranks = mass.cumsum() - mass / 2
        count = min(inner_knots + 2, len(values))
        shares = np.linspace(0, 1, count)
        knots = np.interp(ranks[0] + shares * np.ptp(ranks), ranks, values)
        knots += _SPREAD_KNOTS * (np.linspace(knots[0], knots[-1], count) - knots)
        low, *inner, high = _rounded(knots, np.diff(knots).min())
        return self._numeric(
            f"cr(np.array({code}, float), knots={inner}, lower_bound={low}, upper_bound={high})[:, {columns}]"
        )
