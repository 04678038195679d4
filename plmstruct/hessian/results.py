"""A learned gradient and Hessian, in the user's units."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from plmstruct.arrays import Floats, Ints
from plmstruct.data.design import Design, Source
from plmstruct.errors import warn_if_outside
from plmstruct.hessian.path import Path
from plmstruct.hessian.selection import Selection
from plmstruct.hessian.surface import Surface
from plmstruct.runtime import serial_blas


def _path_table(paths: Sequence[Path], names: list[str]) -> pd.DataFrame:
    squares: dict[str, pd.Series] = {}
    for path in paths:
        shares = pd.Index(np.round(path.shares, 14), name="lambda1 / lambda1_max")
        for (a, b), norms in zip(path.entries, path.norms.T):
            label = f"{names[a]}:{names[b]}"
            squares[label] = squares.get(label, 0) + pd.Series(norms**2, shares)
    return pd.DataFrame(squares, dtype=float).sort_index(ascending=False) ** 0.5


class HessianResults:
    """The gradient and Hessian of the regression function.

    Attributes
    ----------
    names : the variables.
    columns : the axes of ``gradient`` and ``hessian``: the variables, with a factor as its dummies.
    norms : DataFrame, variables by variables, of each entry's size on standardised data: its root mean square after a
        refit, and otherwise its kernel norm.
    linear, nonlinear, interactions : read from the zeros of ``norms``.
    path : DataFrame of the entries' kernel norms at each penalty, as a share of the least that gives no Hessian.
    lambda0, lambda1 : the penalties used; NaN unless one problem was solved.
    objective, converged : the penalised loss at those penalties, and whether the solver reached it.
    """

    def __init__(
        self,
        source: Source,
        design: Design,
        paths: Sequence[Path],
        surfaces: Sequence[Surface | Selection],
        slopes: Floats | None = None,
    ) -> None:
        self._source, self._surfaces = source, surfaces
        self.names = [variable.name for variable in source.variables]
        self.columns = [label for variable in source.variables for label in variable.labels]
        self._owners = np.repeat(np.arange(len(self.names)), [len(variable.labels) for variable in source.variables])
        self._slopes = np.zeros(len(self.columns)) if slopes is None else slopes

        self.objective = sum((path.solution.objective for path in paths), 0.0)
        self.converged = all(path.solution.converged for path in paths)
        self.lambda0, self.lambda1 = (paths[0].lambda0, paths[0].lambda1) if len(paths) == 1 else (np.nan, np.nan)
        self.chosen_shares = sorted({path.chosen_share for path in paths})
        self.path = _path_table(paths, self.names)

        squares = np.zeros((len(self.names),) * 2)
        for surface in surfaces:
            for (a, b), norm in zip(surface.space.entries, surface.norms):
                squares[a, b] = squares[b, a] = squares[a, b] + norm**2
        self.norms = pd.DataFrame(np.sqrt(squares), self.names, self.names)
        self.nonlinear = [name for name, row in zip(self.names, squares) if row.any()]
        self.linear = [name for name in self.names if name not in self.nonlinear]
        self.interactions = [(self.names[a], self.names[b]) for a, b in np.argwhere(np.triu(squares, 1))]
        self._spans = {v: (design.values[v].min(), design.values[v].max()) for v in np.flatnonzero(squares.any(axis=1))}

    def _read(self, X: Any) -> Floats:
        values, _ = self._source.encode(X)
        for v, span in self._spans.items():
            warn_if_outside(values[v], span, self.names[v], "the data say nothing about derivatives there")
        return np.vstack([variable.linear_columns(row) for variable, row in zip(self._source.variables, values)])

    def _columns_of(self, surface: Surface | Selection) -> Ints:
        return np.flatnonzero(np.isin(self._owners, surface.space.owners))

    @serial_blas()
    def gradient(self, X: Any) -> Floats:
        """Rows by columns; NaN in a row with a missing value."""
        columns = self._read(X)
        out = np.tile(self._slopes, (columns.shape[1], 1))
        for surface in self._surfaces:
            at = self._columns_of(surface)
            out[:, at] = surface(columns[at])[0]
        out[np.isnan(columns).any(axis=0)] = np.nan
        return out

    @serial_blas()
    def hessian(self, X: Any) -> Floats:
        """Rows by columns by columns; NaN in a row with a missing value."""
        columns = self._read(X)
        out = np.zeros((columns.shape[1], len(columns), len(columns)))
        for surface in self._surfaces:
            at, space = self._columns_of(surface), surface.space
            entries = surface(columns[at])[1]
            out[:, at[space.first], at[space.second]] = out[:, at[space.second], at[space.first]] = entries
        out[np.isnan(columns).any(axis=0)] = np.nan
        return out

    def __repr__(self) -> str:
        return f"<HessianResults: nonlinear={self.nonlinear}, interactions={self.interactions}>"
