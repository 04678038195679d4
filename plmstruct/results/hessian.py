"""A gradient and Hessian, in the user's units."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd

from plmstruct.arrays import Floats, Ints
from plmstruct.basis.functions import as_array
from plmstruct.basis.terms import JUMPS, edges
from plmstruct.data.design import Design, Source
from plmstruct.errors import warn_if_outside
from plmstruct.fitting.families import ROUGHLY
from plmstruct.fitting.sample import predict
from plmstruct.hessian.path import Path
from plmstruct.hessian.problem import Entry
from plmstruct.hessian.selection import Selection
from plmstruct.inference.effects import columns_except, neighbours
from plmstruct.inference.model import Model
from plmstruct.runtime import serial_blas

_SMOOTHER = np.array([[4 / 3], [2.0], [1.0]])  # powers: the two decays become r^-4 and r^-6
_WIDER = np.array([[1e3], [1e3], [1.0]])  # so steep a decay needs more than REML's usual bound
_REML_STEPS = 40
_STEP = 0.02  # of a finite difference, in standard deviations


def owners_of(design: Design) -> Ints:
    """The variable behind each linear column."""
    return np.repeat(np.arange(len(design.variables)), [len(variable.labels) for variable in design.variables])


class Derivatives(Protocol):
    """At values given as variables by rows. Axes are the linear columns, with a factor as its dummies."""

    def gradient(self, values: Floats) -> Floats: ...

    def hessian(self, values: Floats) -> Floats: ...

    def squared_norms(self) -> Floats:
        """Columns by columns, on standardised data."""


@dataclass(frozen=True)
class ModelDerivatives:
    """Those of the penalised model, by finite differences. Entries outside ``support`` are zero.

    The model's own prior allows kinks, whose second derivative is noise, so it is refitted under a smoother one.
    """

    model: Model
    support: Collection[Entry]

    @classmethod
    def of(cls, model: Model) -> "ModelDerivatives":
        terms = [
            replace(term, priors=_WIDER * term.priors[[1, 1, 2]] ** _SMOOTHER) for term in model.fit.terms.values()
        ]
        start = {
            key: np.array([t[:2].sum(), t[:2].sum(), t[2]]) / _WIDER[:, 0] * 10
            for key, t in model.fit.variances.items()
        }
        fit = model.fit.on(model.family.sample(model.design, model.basis.analytic(), model.predictor))
        model = replace(model, fit=model.family.settle(fit.refit(terms, _REML_STEPS, start), ROUGHLY)[0])
        if selection := model.verdict.selection:
            forced = {(v, v) for v in model.verdict.options.forced if model.basis.can_curve(v)}
            return cls(model, selection.support | forced)
        return cls(
            model, edges(model.fit.terms) | {(v, v) for v in model.verdict.nonlinear if model.basis.can_curve(v)}
        )

    def _ends(self, values: Floats) -> list[tuple[int, Any, Any, Any]]:
        """For each axis, its variable, the two values between which it is differenced, and their distance."""
        basis = self.model.basis
        ends: list[tuple[int, Any, Any, Any]] = []
        for v, variable in enumerate(self.model.design.variables):
            margin = basis.margins[v]
            if variable.levels:
                ends += [(v, 0, level, 1) for level in range(1, len(variable.levels))]
            elif basis.can_curve(v):
                low, high = neighbours(margin, values[v], _STEP * margin.scale)
                ends.append((v, low, high, high - low))
            else:
                ends.append((v, margin.low, margin.high, margin.high - margin.low or 1))
        return ends

    def _at(self, values: Floats, settings: dict[int, Any]) -> Floats:
        """The part of the fit that is smooth in all these variables, with them set."""
        fit, moved = self.model.fit, values.copy()
        columns = as_array(fit.columns)
        own = columns_except(self.model, next(iter(settings)), JUMPS)
        for v in self.model.verdict.nonlinear:
            moved[v] = self.model.basis.margins[v].held(moved[v])
        for v, x in settings.items():
            moved[v], own = x, own[self.model.basis.holds(columns[own], [v])]
        return predict(self.model.basis, moved, columns[own], fit.sample.unit * fit.coefficients[own])

    def gradient(self, values: Floats) -> Floats:
        fit, slopes = self.model.fit, {slope.label: slope for slope in self.model.slopes}
        labels, out = [label for variable in self.model.design.variables for label in variable.labels], []
        for label, (v, low, high, length) in zip(labels, self._ends(values)):
            if v in self.model.verdict.nonlinear:
                out.append((self._at(values, {v: high}) - self._at(values, {v: low})) / length)
            else:
                slope = (
                    slopes[label].scale * fit.coefficients[fit.columns.index(slopes[label].column)]
                    if label in slopes
                    else 0
                )
                out.append(np.full(values.shape[1], slope))
        return np.array(out).T

    def _second(self, values: Floats, v: int) -> Floats:
        margin = self.model.basis.margins[v]
        first, last = neighbours(margin, np.array([margin.low, margin.high]), _STEP * margin.scale)[::-1]
        middle = values[v].clip(first[0], last[1])
        low, high = neighbours(margin, middle, _STEP * margin.scale)
        below, centre, above = (self._at(values, {v: x}) for x in (low, middle, high))
        return 2 * ((above - centre) / (high - middle) - (centre - below) / (middle - low)) / (high - low)

    def _entries(self, values: Floats) -> Any:
        ends = self._ends(values)
        for j, (a, *first, length) in enumerate(ends):
            for k, (b, *second, width) in enumerate(ends[j:], j):
                if (a, b) in self.support and j == k and self.model.basis.can_curve(a):
                    yield j, k, self._second(values, a)
                elif (a, b) in self.support and a != b:
                    corners = [self._at(values, {a: x, b: z}) for x in first for z in second]
                    yield j, k, (corners[0] - corners[1] - corners[2] + corners[3]) / length / width

    def hessian(self, values: Floats) -> Floats:
        out = np.zeros((values.shape[1], *[len(owners_of(self.model.design))] * 2))
        for j, k, entry in self._entries(values):
            out[:, j, k] = out[:, k, j] = entry
        return out

    def squared_norms(self) -> Floats:
        part = self.model.design.take(self.model.pilot_rows)
        spreads = part.linear_columns(range(len(part.variables)))[0].std(axis=1)
        out = np.zeros((len(spreads),) * 2)
        for j, k, entry in self._entries(part.values):
            standard = entry * spreads[j] * spreads[k] / self.model.fit.sample.unit
            out[j, k] = max(np.average(standard**2, weights=part.weights), 1e-300)
        return out


@dataclass(frozen=True)
class SolvedDerivatives:
    """The solution of the penalised pairwise loss itself."""

    design: Design
    selection: Selection

    def _evaluate(self, values: Floats) -> tuple[Ints, Floats, Floats]:
        at = np.flatnonzero(np.isin(owners_of(self.design), self.selection.space.owners))
        columns = np.vstack([variable.linear_columns(x) for variable, x in zip(self.design.variables, values)])
        return at, *self.selection(columns[at])

    def gradient(self, values: Floats) -> Floats:
        out, (at, gradient, _) = np.zeros((values.shape[1], len(owners_of(self.design)))), self._evaluate(values)
        out[:, at] = gradient
        return out

    def hessian(self, values: Floats) -> Floats:
        out, space = np.zeros((values.shape[1], *[len(owners_of(self.design))] * 2)), self.selection.space
        at, _, entries = self._evaluate(values)
        out[:, at[space.first], at[space.second]] = out[:, at[space.second], at[space.first]] = entries
        return out

    def squared_norms(self) -> Floats:
        space, owners = self.selection.space, owners_of(self.design)
        at, out = np.flatnonzero(np.isin(owners, space.owners)), np.zeros((len(owners),) * 2)
        out[at[space.first], at[space.second]] = self.selection.norms**2
        return out


class HessianResults:
    """The gradient and Hessian of the regression function.

    Attributes
    ----------
    names : the variables.
    columns : the axes of ``gradient`` and ``hessian``: the variables, with a factor as its dummies.
    norms : DataFrame, variables by variables, of each entry's size on standardised data: its root mean square if the
        values come from the penalised model, and otherwise its kernel norm.
    linear, nonlinear, interactions : read from the zeros of ``norms``.
    path : DataFrame of the entries' kernel norms at each penalty, as a share of the least that gives no Hessian.
    lambda0, lambda1 : the penalties of the pairwise loss; NaN if there was none to solve.
    objective, converged : the penalised loss at those penalties, and whether the solver reached it.
    """

    def __init__(
        self, source: Source, design: Design, derivatives: Derivatives, solve: Callable[[], Path | None]
    ) -> None:
        self._source, self._derivatives, self._solve = source, derivatives, solve
        self.names, self.columns = design.names, [label for variable in design.variables for label in variable.labels]
        membership = owners_of(design) == np.arange(len(self.names))[:, None]
        squares = membership @ derivatives.squared_norms() @ membership.T
        squares = np.maximum(squares, squares.T)
        self.norms = pd.DataFrame(np.sqrt(squares), self.names, self.names)
        self.nonlinear = [name for name, row in zip(self.names, squares) if row.any()]
        self.linear = [name for name in self.names if name not in self.nonlinear]
        self.interactions = [(self.names[a], self.names[b]) for a, b in np.argwhere(np.triu(squares, 1))]
        self._spans = {v: (design.values[v].min(), design.values[v].max()) for v in np.flatnonzero(squares.any(axis=1))}

    @cached_property
    def _path(self) -> Path | None:
        with serial_blas():
            return self._solve()

    @cached_property
    def path(self) -> pd.DataFrame:
        squares: dict[str, pd.Series] = {}
        if (path := self._path) is not None:
            shares = pd.Index(np.round(path.shares, 14), name="lambda1 / lambda1_max")
            for (a, b), norms in zip(path.entries, path.norms.T):
                label = f"{self.names[a]}:{self.names[b]}"
                squares[label] = squares.get(label, 0) + pd.Series(norms**2, shares)
        return pd.DataFrame(squares, dtype=float).sort_index(ascending=False) ** 0.5

    @property
    def lambda0(self) -> float:
        return self._path.lambda0 if self._path else np.nan

    @property
    def lambda1(self) -> float:
        return self._path.lambda1 if self._path else np.nan

    @property
    def chosen_share(self) -> float:
        return self._path.chosen_share if self._path else np.nan

    @property
    def objective(self) -> float:
        return self._path.solution.objective if self._path else 0.0

    @property
    def converged(self) -> bool:
        return self._path is None or self._path.solution.converged

    @serial_blas()
    def _evaluate(self, derivative: Callable[[Floats], Floats], X: Any) -> Floats:
        values, _ = self._source.encode(X)
        for v, span in self._spans.items():
            warn_if_outside(values[v], span, self.names[v], "the data say nothing about derivatives there")
        out = derivative(np.nan_to_num(values))
        out[np.isnan(values).any(axis=0)] = np.nan
        return out

    def gradient(self, X: Any) -> Floats:
        """Rows by columns; NaN in a row with a missing value."""
        return self._evaluate(self._derivatives.gradient, X)

    def hessian(self, X: Any) -> Floats:
        """Rows by columns by columns; NaN in a row with a missing value."""
        return self._evaluate(self._derivatives.hessian, X)

    def __repr__(self) -> str:
        return f"<HessianResults: nonlinear={self.nonlinear}, interactions={self.interactions}>"
