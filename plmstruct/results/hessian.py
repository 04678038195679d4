"""A gradient and Hessian, in the user's units."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd

from plmstruct.arrays import Floats, Ints
from plmstruct.data.design import Design, Source
from plmstruct.errors import warn_if_outside
from plmstruct.hessian.path import Path
from plmstruct.hessian.selection import Selection
from plmstruct.runtime import serial_blas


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
        self._source = source
        self._derivatives = derivatives
        self._solve = solve
        self.names = design.names
        self.columns = design.labels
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
        path = self._path
        if path is not None:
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
