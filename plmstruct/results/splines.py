"""Unpenalised stand-ins for the penalised terms, as terms of a formula.

A stand-in is a tuple of numeric factors, whose product is meant. Knots and bounds are written out, so that it means
the same on any rows.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.basis.functions import END_BENDS, Column, as_array
from plmstruct.basis.terms import Key
from plmstruct.discovery.index import turned_loadings
from plmstruct.inference.model import Model
from plmstruct.kernels.columns import INTERVAL, LOG, SQUARE, TABLE, WAVE, warp
from plmstruct.results.spelling import Spelling, b_spline, equals, literal, minus

Factors = tuple[str, ...]

_COLUMNS_PER_EDF = 1.5  # a regression spline needs more columns than a penalised one has degrees of freedom
_MARGIN = 0.02  # of the range, between the data and a spline's bounds, so that the ends have derivatives too


def _rounded(x: float, scale: float) -> float:
    """To a thousandth of ``scale``, or finer."""
    return round(float(x), 3 - math.floor(math.log10(scale))) + 0.0


def _halving(j: int) -> float:
    """1/2, 1/4, 3/4, 1/8, ... for j = 1, 2, ..."""
    return (2 * j + 1) / 2 ** j.bit_length() - 1


class Splines:
    def __init__(self, model: Model, spelling: Spelling) -> None:
        self.model, self.spelling, self.basis = model, spelling, model.basis
        self._indices = {int(key.at): self._index(key) for key in model.fit.terms if key.kind == "index"}

    def _index(self, key: Key) -> str:
        loadings = turned_loadings(self.model.fit, key)[0]
        parts = (f"{loadings[v]:.5g} * {self.spelling.code(v)}" for v in key.variables)
        return f"({' + '.join(parts).replace('+ -', '- ')})"

    def _code(self, v: int) -> str:
        return self._indices.get(v) or self.spelling.code(v)

    def _distinct(self, v: int) -> Floats:
        """Far values aside."""
        x = self.spelling.evaluate(self._indices[v]) if v in self._indices else self.model.design.values[v]
        return np.unique(np.asarray(x)[~self.basis.margins[v].is_far(np.asarray(x))])

    def _knots(self, v: int, levels: Floats) -> list[float]:
        """Values of the data at these levels of the smooth rank on which the model's own curves are drawn."""
        margin, x = self.basis.margins[v], self._distinct(v)
        warp((x - margin.centre) / margin.scale, margin.shape, ranks := np.empty(len(x)))
        places = np.searchsorted(ranks, levels).clip(1, len(x) - 2)
        return sorted({_rounded(knot, margin.scale) for knot in x[places]})

    def _bounds(self, v: int) -> tuple[float, float]:
        x, scale = self._distinct(v), self.basis.margins[v].scale
        return _rounded(x[0] - _MARGIN * np.ptp(x), scale), _rounded(x[-1] + _MARGIN * np.ptp(x), scale)

    def _standardised(self, v: int, centre: float | None = None) -> str:
        margin = self.basis.margins[v]
        code = f"{self._code(v)}.clip{self._bounds(v)}" if len(margin.far) else self._code(v)
        centre = _rounded(margin.centre, margin.scale) if centre is None else centre
        return f"({minus(code, centre)} / {margin.scale:.3g})"

    def _indicator(self, v: int, low: float, high: float) -> str:
        variable, code = self.model.design.variables[v], self._code(v)
        if variable.levels:
            return equals(code, variable.levels[int(low)])
        x = self.model.design.values[v]
        if low == high and np.array_equal(self.spelling.evaluate(code), x):
            return equals(code, low)
        # Computed values may differ in their last digits, so the cuts lie between the data's values.
        below, above = x.max(where=x < low, initial=-np.inf), x.min(where=x > high, initial=np.inf)
        cuts = [f"({code} > {literal((below + x.min(where=x >= low, initial=high)) / 2)})"] if below > -np.inf else []
        cuts += [f"({code} < {literal((above + x.max(where=x <= high, initial=low)) / 2)})"] if above < np.inf else []
        return cuts[0] if len(cuts) == 1 else f"({' & '.join(cuts) or f'{code} == {code}'})"

    def _power(self, v: int, degree: int) -> str:
        """Hermite's polynomials, which beyond the line leave the mean slope alone, and then cubics from a knot on."""
        z = self._standardised(v)
        if degree <= 3:
            return (z, f"({z} ** 2 - 1)", f"({z} ** 3 - 3 * {z})")[degree - 1]
        level = _halving(degree - 3)
        (knot,), side = self._knots(v, np.array([level])), "0, None" if level >= 0.5 else "None, 0"
        return f"({self._standardised(v, knot)}.clip({side}) ** 3)"

    def _function(self, number: int) -> str:
        kind, variable, a, b, shift, _ = self.basis.arrays()[2][number].tolist()
        margin = self.basis.margins[v := int(variable)]
        if kind == INTERVAL:
            return minus(f"(1 * {self._indicator(v, a, b)})", round(shift, 4))
        if kind == WAVE:
            period = 2 * np.pi * margin.scale / a
            return f"np.{'sin' if b else 'cos'}(2 * np.pi * {self._code(v)} / {period:.12g})"
        if self.basis.is_factor[v]:
            return minus(f"(1 * {self._indicator(v, 1, 1)})", round(margin.centre, 4))
        if kind == LOG:
            return f"np.log((1 - {self._standardised(v)} / {a:.4g}).clip({b:.4g}, None))"
        if kind == TABLE:
            return self._power(v, 2 + END_BENDS.index(a) if a in END_BENDS else int(a))
        return self._power(v, 2 if kind == SQUARE else 1)

    def of_column(self, column: Column) -> Factors:
        """A single column of the same kind and degrees."""
        return tuple(self.spelling.number(self._function(number)) for number in column if number)

    def spline(self, v: int, size: int) -> str:
        """With at most this many columns. Like the model's curves, it is constant beyond the data."""
        size = min(size, self.basis.margins[v].distinct - 1)
        knots = self._knots(v, np.linspace(0, 1, max(size - 1, 2))[1:-1])
        return b_spline(self._code(v), knots, min(size, 3), *self._bounds(v))

    def _size(self, key: Key) -> int:
        fit = self.model.fit
        edf, band = fit.edf[fit.spans[key]], key._replace(kind="band")
        size = math.ceil(_COLUMNS_PER_EDF * edf.sum()) + 3
        if band in fit.terms:  # a fast wave has few degrees of freedom, but needs a knot for each turn
            used = as_array(fit.terms[band].columns)[fit.edf[fit.spans[band]] > 0.5, 0]
            size = max(size, math.ceil(_COLUMNS_PER_EDF * self.basis.arrays()[2][used, 2].max(initial=0)))
        return size

    def curve(self, key: Key) -> tuple[Factors, list[Factors]]:
        """A curve's or an index's spline, and the single columns to try if it is collinear with other terms."""
        v, size = int(key.at) if key.kind == "index" else key.variables[0], self._size(key)
        return (self.spline(v, size),), [(self.spelling.number(self._power(v, d + 1)),) for d in range(size)]

    def _levels(self, v: int) -> list[str]:
        return [self.of_column(column)[0] for column in self.basis.lines(v)]

    def products(self) -> Iterator[tuple[Factors, list[Factors]]]:
        """Likewise for each product and those inside it, which a tensor spline needs, by the levels of factors."""
        fit, sizes = self.model.fit, dict[tuple[int, ...], int]()
        for key in (key for key in fit.terms if key.kind == "product"):
            curved = [v for v in key.variables if self.basis.can_curve(v)]
            cells = math.prod(len(self.basis.lines(v)) for v in key.variables)
            size = max(round((_COLUMNS_PER_EDF * fit.term_edf(key) / cells) ** (1 / max(len(curved), 1))), 1)
            for order in range(2, len(key.variables) + 1):
                for inside in itertools.combinations(key.variables, order):
                    sizes[inside] = max(size, sizes.get(inside, 0))
        for variables, size in sorted(sizes.items(), key=lambda item: (len(item[0]), item[0])):
            curved = [v for v in variables if self.basis.can_curve(v)]
            powers = [[self.spelling.number(self._power(v, d + 1)) for d in range(size)] for v in curved]
            whole = [self.spline(v, size) if size > 1 else own[0] for v, own in zip(curved, powers)]
            by_degree = sorted(itertools.product(range(size), repeat=len(curved)), key=sum)
            for levels in itertools.product(*(self._levels(v) for v in variables if v not in curved)):
                singles = [(*(own[d] for own, d in zip(powers, degrees)), *levels) for degrees in by_degree]
                yield (*whole, *levels), singles
