"""A learned gradient and Hessian, in the user's units."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from plmstruct.arrays import Floats, Ints
from plmstruct.data.design import Source
from plmstruct.errors import ConvergenceWarning, warn
from plmstruct.hessian.features import FeatureMap
from plmstruct.hessian.problem import Problem, Space
from plmstruct.hessian.solver import Solution
from plmstruct.runtime import serial_blas

_BLOCK_ROWS = 8192


@dataclass(frozen=True)
class Piece:
    """The solution for one group of variables."""

    space: Space
    feature_map: FeatureMap
    y_scale: float
    trend: Floats
    solution: Solution
    lambda0: float
    lambda1: float
    lambda_max: float
    grid: Floats
    path_norms: Floats  # penalties by entries

    @classmethod
    def of(
        cls, problem: Problem, lambda1: float, solution: Solution, grid: Floats, path: Sequence[Solution]
    ) -> "Piece":
        if not solution.converged:
            warn(
                f"The Hessian did not converge in {solution.iterations} iterations; raise max_iter=.",
                ConvergenceWarning,
            )
        norms = np.array([problem.entry_norms(step) for step in path])
        scaling = problem.space, problem.feature_map, problem.y_scale, problem.trend
        return cls(*scaling, solution, problem.lambda0, lambda1, problem.lambda_max, grid, norms)

    @property
    def entry_norms(self) -> Floats:
        return self.solution.norms[len(self.trend) :]

    @property
    def entry_owners(self) -> list[tuple[int, int]]:
        return list(zip(self.space.owners[self.space.first].tolist(), self.space.owners[self.space.second].tolist()))

    def evaluate(self, columns: Floats, functions: slice) -> Floats:
        """Rows by functions, on the scale of the standardised columns."""
        points, coefficients = self.space.standardise(columns), self.solution.coefficients[functions].T * self.y_scale
        starts = range(0, max(points.shape[1], 1), _BLOCK_ROWS)
        return np.vstack([self.feature_map(points[:, at : at + _BLOCK_ROWS]) @ coefficients for at in starts])


class HessianResults:
    """The gradient and Hessian of the regression function.

    Attributes
    ----------
    names : the variables.
    columns : the axes of ``gradient`` and ``hessian``: the variables, with a factor as its dummies.
    norms : DataFrame, variables by variables, of the kernel norm of each entry on standardised data.
    linear, nonlinear, interactions : read from the zeros of ``norms``.
    path : DataFrame of the entries' norms (columns) at each penalty, as a share of the least that gives no Hessian.
    lambda0, lambda1 : the penalties used; NaN unless one problem was solved.
    objective, converged : the penalised loss at the solution, and whether the solver reached it.
    """

    def __init__(self, source: Source, pieces: Sequence[Piece], slopes: Floats | None = None) -> None:
        self._source, self._pieces = source, pieces
        self.names = [variable.name for variable in source.variables]
        self.columns = [label for variable in source.variables for label in variable.labels]
        self._owners = np.repeat(np.arange(len(self.names)), [len(variable.labels) for variable in source.variables])
        self._slopes = np.zeros(len(self.columns)) if slopes is None else slopes
        self.objective = sum((piece.solution.objective for piece in pieces), 0.0)
        self.converged = all(piece.solution.converged for piece in pieces)
        self.lambda0, self.lambda1 = (pieces[0].lambda0, pieces[0].lambda1) if len(pieces) == 1 else (np.nan, np.nan)

        squares = np.zeros((len(self.names),) * 2)
        paths: dict[str, pd.Series] = {}
        self.chosen_shares = sorted({piece.lambda1 / piece.lambda_max for piece in pieces})
        for piece in pieces:
            shares = pd.Index(np.round(piece.grid / piece.lambda_max, 14), name="lambda1 / lambda1_max")
            for (a, b), norm, steps in zip(piece.entry_owners, piece.entry_norms, piece.path_norms.T):
                squares[a, b] = squares[b, a] = squares[a, b] + norm**2
                label = f"{self.names[a]}:{self.names[b]}"
                paths[label] = paths.get(label, 0) + pd.Series(steps**2, shares)
        self.norms = pd.DataFrame(np.sqrt(squares), self.names, self.names)
        self.path = pd.DataFrame(paths, dtype=float).sort_index(ascending=False) ** 0.5
        self.nonlinear = [name for name, row in zip(self.names, squares) if row.any()]
        self.linear = [name for name in self.names if name not in self.nonlinear]
        self.interactions = [(self.names[a], self.names[b]) for a, b in np.argwhere(np.triu(squares, 1))]

    def _read(self, X: Any) -> Floats:
        values, _ = self._source.encode(X)
        return np.vstack([variable.linear_columns(row) for variable, row in zip(self._source.variables, values)])

    def _columns_of(self, piece: Piece) -> Ints:
        return np.flatnonzero(np.isin(self._owners, piece.space.owners))

    @serial_blas()
    def gradient(self, X: Any) -> Floats:
        """Rows by columns; NaN in a row with a missing value."""
        columns = self._read(X)
        out = np.tile(self._slopes, (columns.shape[1], 1))
        for piece in self._pieces:
            at = self._columns_of(piece)
            out[:, at] = (piece.evaluate(columns[at], slice(len(at))) + piece.trend) / piece.space.scales
        out[np.isnan(columns).any(axis=0)] = np.nan
        return out

    @serial_blas()
    def hessian(self, X: Any) -> Floats:
        """Rows by columns by columns; NaN in a row with a missing value."""
        columns = self._read(X)
        out = np.zeros((columns.shape[1], len(columns), len(columns)))
        for piece in self._pieces:
            at, space = self._columns_of(piece), piece.space
            entries = (
                piece.evaluate(columns[at], slice(len(at), None))
                / space.scales[space.first]
                / space.scales[space.second]
            )
            out[:, at[space.first], at[space.second]] = out[:, at[space.second], at[space.first]] = entries
        out[np.isnan(columns).any(axis=0)] = np.nan
        return out

    def __repr__(self) -> str:
        return f"<HessianResults: nonlinear={self.nonlinear}, interactions={self.interactions}>"
