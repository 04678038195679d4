"""The gradient and Hessian of the penalised model, by finite differences."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from plmstruct.arrays import TINY, Floats
from plmstruct.basis.functions import as_array
from plmstruct.data.sampling import SUBSAMPLE_ROWS, subsample
from plmstruct.hessian.problem import Entry
from plmstruct.inference.effects import neighbours, smooth_columns
from plmstruct.inference.model import Model
from plmstruct.terms.base import edges

_STEEPER = np.array([[4 / 3], [2.0], [1.0]])  # powers: the decay r^-3 becomes r^-4 and r^-6
_WIDER = np.array([1e3, 1e3, 1.0])  # so steep a decay needs more than REML's usual bound
_REML_STEPS = 40
_STEP = 0.02  # of a finite difference, in standard deviations


class _Axis(NamedTuple):
    """A linear column's variable, and the two values between which it is differenced."""

    variable: int
    low: Any
    high: Any
    length: Any


@dataclass(frozen=True)
class ModelDerivatives:
    """Entries outside ``support`` are zero. Values are variables by rows, and axes are the linear columns."""

    model: Model
    support: Collection[Entry]

    @classmethod
    def of(cls, model: Model) -> "ModelDerivatives":
        """The model's own prior allows kinks, whose second derivative is noise, so it is refitted under a smoother."""
        fit = model.fit.on(model.likelihood.sample(model.design, model.basis.analytic(), model.fit.predictor))
        blocks = [replace(block, priors=_WIDER[:, None] * block.priors[[1, 1, 2]] ** _STEEPER) for block in fit.blocks]
        start = {term: 10 * np.array([t[0] + t[1], t[0] + t[1], t[2]]) / _WIDER for term, t in fit.components.items()}
        model = replace(model, fit=fit.refit(blocks, _REML_STEPS, start).converged())

        verdict = model.verdict
        curved = verdict.options.forced if verdict.selection else verdict.nonlinear
        entries = verdict.selection.support if verdict.selection else edges(fit.terms)
        return cls(model, entries | {(v, v) for v in curved if model.basis.can_curve(v)})

    def _axes(self, values: Floats) -> Iterator[_Axis]:
        basis = self.model.basis
        for v, variable in enumerate(self.model.design.variables):
            margin = basis.margins[v]
            if variable.levels:
                yield from (_Axis(v, 0, level, 1) for level in range(1, len(variable.levels)))
            elif basis.can_curve(v):
                low, high = neighbours(margin, values[v], _STEP * margin.scale)
                yield _Axis(v, low, high, high - low)
            else:
                yield _Axis(v, margin.low, margin.high, margin.high - margin.low or 1)

    def _at(self, values: Floats, settings: dict[int, Any]) -> Floats:
        """The part of the fit that is smooth in all these variables, with them set."""
        fit = self.model.fit
        basis = self.model.basis
        columns = as_array(fit.columns)
        own = smooth_columns(self.model, next(iter(settings)))
        moved = values.copy()
        for v in self.model.verdict.nonlinear:
            moved[v] = basis.margins[v].held(moved[v])
        for v, x in settings.items():
            moved[v] = x
            own = own[basis.holds(columns[own], [v])]
        return basis.combine(moved, columns[own], fit.sample.unit * fit.coefficients[own])

    def gradient(self, values: Floats) -> Floats:
        model = self.model
        coefficients = dict(zip(model.fit.columns, model.fit.coefficients))
        slopes = {slope.label: slope.scale * coefficients[slope.column] for slope in model.slopes}
        gradient = np.empty((values.shape[1], len(model.design.labels)))
        for j, (label, axis) in enumerate(zip(model.design.labels, self._axes(values))):
            v = axis.variable
            if v in model.verdict.nonlinear:
                gradient[:, j] = (self._at(values, {v: axis.high}) - self._at(values, {v: axis.low})) / axis.length
            else:
                gradient[:, j] = slopes.get(label, 0)
        return gradient

    def _second_difference(self, values: Floats, v: int) -> Floats:
        margin = self.model.basis.margins[v]
        step = _STEP * margin.scale
        below_ends, above_ends = neighbours(margin, np.array([margin.low, margin.high]), step)
        middle = values[v].clip(above_ends[0], below_ends[1])  # so that it has a neighbour on each side
        low, high = neighbours(margin, middle, step)
        at_low, at_middle, at_high = (self._at(values, {v: x}) for x in (low, middle, high))
        return 2 * ((at_high - at_middle) / (high - middle) - (at_middle - at_low) / (middle - low)) / (high - low)

    def _mixed_difference(self, values: Floats, a: _Axis, b: _Axis) -> Floats:
        def along_b(x: Any) -> Floats:
            return self._at(values, {a.variable: x, b.variable: b.high}) - self._at(
                values, {a.variable: x, b.variable: b.low}
            )

        return (along_b(a.high) - along_b(a.low)) / a.length / b.length

    def _entries(self, values: Floats) -> Iterator[tuple[int, int, Floats]]:
        """Those in the support, on and above the diagonal."""
        axes = list(self._axes(values))
        for j, a in enumerate(axes):
            if (a.variable, a.variable) in self.support and self.model.basis.can_curve(a.variable):
                yield j, j, self._second_difference(values, a.variable)
            for k, b in enumerate(axes):
                if a.variable < b.variable and (a.variable, b.variable) in self.support:
                    yield j, k, self._mixed_difference(values, a, b)

    def hessian(self, values: Floats) -> Floats:
        width = len(self.model.design.labels)
        hessian = np.zeros((values.shape[1], width, width))
        for j, k, entry in self._entries(values):
            hessian[:, j, k] = hessian[:, k, j] = entry
        return hessian

    def squared_norms(self) -> Floats:
        design = self.model.design.take(subsample(self.model.design, 2 * SUBSAMPLE_ROWS))
        scales = design.linear_columns(range(len(design.variables)))[0].std(axis=1)
        norms = np.zeros((len(scales), len(scales)))
        for j, k, entry in self._entries(design.values):
            standardised = entry * scales[j] * scales[k] / self.model.fit.sample.unit
            norms[j, k] = np.average(standardised**2, weights=design.weights) + TINY
        return norms
