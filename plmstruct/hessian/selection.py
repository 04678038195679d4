"""The estimator from end to end: from data to the Hessian entries that the group penalty leaves."""

from dataclasses import dataclass

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.data.design import compact
from plmstruct.errors import ConvergenceWarning, warn
from plmstruct.hessian.derivatives import WindowDerivatives
from plmstruct.hessian.grouped import grouped_problem
from plmstruct.hessian.paper import GRID_END, PaperSetup
from plmstruct.hessian.path import Path
from plmstruct.hessian.problem import Tuning, check_size
from plmstruct.hessian.rows import Clusters, canonical_order, draw_rows, oversampling
from plmstruct.hessian.stability import stable_share
from plmstruct.hessian.table import Entry, Space, Table
from plmstruct.hessian.window import row_blocks

_MAX_LEARNING_ROWS = 10_000  # the scores keep several numbers for each entry and row


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The penalised solution. Calling it evaluates its gradient and Hessian."""

    support: set[Entry]  # pairs of variables, in order, whose entry is not zero
    path: Path
    space: Space
    y_scale: float
    trend: Floats  # slopes on the standardised columns, in the response's units
    windows: list[WindowDerivatives]  # they add up to the rest, on standardised data

    @property
    def norms(self) -> Floats:
        """The entries' kernel norms, on standardised data."""
        return self.path.solution.norms

    def __call__(self, columns: Floats) -> tuple[Floats, Floats]:
        """At ``columns`` by rows, in the user's units: the gradient as rows by columns, and rows by Hessian entries."""
        space = self.space
        points = space.standardise(columns)
        gradient = np.zeros(points.shape)
        hessian = np.zeros((len(space.first), points.shape[1]))
        for rows in row_blocks(points.shape[1]):
            for window in self.windows:
                own_points = points[window.columns, rows]
                gradient[window.columns, rows] += window.gradient(own_points)
                hessian[window.entries, rows] = window.hessian(own_points)
        hessian_units = self.y_scale / space.scales[space.first] / space.scales[space.second]
        return (gradient.T * self.y_scale + self.trend) / space.scales, hessian.T * hessian_units


def select(
    columns: Floats,
    owners: Ints,
    y: Floats,
    weights: Floats | None,
    clusters: Ints | None,
    tuning: Tuning,
    lambda1: float | None,
    rng: np.random.Generator,
) -> Selection:
    """Minimise the penalised pairwise loss, under a learned metric unless ``tuning`` states part of the objective.

    ``columns`` is columns by rows in the user's units, with a factor as its dummies, and ``owners`` is the variable
    behind each column, in rising order. With ``lambda1=None`` the penalty is the noise level under a learned metric,
    and otherwise the least at which the selection is stable.
    """
    check_size(len(y), len(columns), tuning)
    weights = np.ones(len(y)) if weights is None else weights
    rows = canonical_order([*columns, y, weights])  # so that the random draws do not depend on the user's order
    if tuning.learns_metric and len(y) > _MAX_LEARNING_ROWS:
        rows = rows[draw_rows(oversampling(columns, owners)[rows], _MAX_LEARNING_ROWS, rng)]
    table = Table.of(
        columns[:, rows],
        owners,
        y[rows],
        weights=weights[rows],
        clusters=Clusters(compact(rows if clusters is None else clusters[rows])),
        detrend=tuning.detrend,
        rng=rng,
    )

    if tuning.learns_metric:
        problem = grouped_problem(table, tuning)
        grid = problem.grid(min(problem.lambda_max, 1) / 2)  # further down, the path shows only noise coming in
        if lambda1 is None:
            lambda1 = min(1.0, float(grid[0]))
    else:
        setup = PaperSetup.of(table, tuning)
        problem = setup.problem(table.y)
        grid = problem.grid(GRID_END * problem.lambda_max)
        if lambda1 is None:
            lambda1 = stable_share(setup, rng) * problem.lambda_max

    path = Path.down_to(problem, grid, lambda1)
    if not path.solution.converged:
        warn(f"The Hessian did not converge in {tuning.max_iter} iterations; raise max_iter=.", ConvergenceWarning)
    windows = [
        WindowDerivatives.of(table, part, minimum.coefficients)
        for part, minimum in zip(problem.parts, path.solution.minima)
        if minimum.coefficients.any()
    ]
    return Selection(
        support=problem.support(path.solution),
        path=path,
        space=table.space,
        y_scale=table.y_scale,
        trend=table.trend - table.y_scale * sum(window.trend for window in windows),
        windows=windows,
    )
