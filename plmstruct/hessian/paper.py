"""The problem of He and Wang (2020): one round window, with the gradient in the kernel's space."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import pdist

from plmstruct.arrays import Floats, Rows
from plmstruct.hessian.features import FeatureMap
from plmstruct.hessian.loss import Terms, taylor_loss
from plmstruct.hessian.problem import Part, Problem, Tuning
from plmstruct.hessian.rows import draw_rows
from plmstruct.hessian.solver import Solver
from plmstruct.hessian.table import Table
from plmstruct.hessian.window import Window

GRID_END = 3e-4  # times lambda_max

_MEDIAN_ROWS = 300
_NARROWING_ROWS = (500, 10_000)  # past the second, the spacing of the anchors sets a floor to the width
_RIDGE = 1e-3  # times the mean pair weight, so that it carries over between data sets
_MIN_NORM = 1e-12  # keeps an adaptive weight finite


def _default_width(table: Table) -> float:
    """The median distance between rows, times n^(-1 / (p + 1)): smoothing bias vanishes only if windows narrow."""
    distances = pdist(table.points[:, draw_rows(table.weights, _MEDIAN_ROWS, table.new_rng())].T)
    distances = distances[distances > 0]  # tied rows would pull the median to zero
    median = np.median(distances) if len(distances) else 1.0
    growth = np.clip(len(table.y), *_NARROWING_ROWS) / _NARROWING_ROWS[0]
    return float(median * growth ** (-1 / len(table.regressors)))


@dataclass(frozen=True)
class PaperSetup:
    """The anchors, bandwidths and kernel. They stay fixed when the problem is posed on part of the rows."""

    table: Table
    tuning: Tuning
    bandwidths: Floats  # for each column
    feature_map: FeatureMap

    @classmethod
    def of(cls, table: Table, tuning: Tuning) -> "PaperSetup":
        width = _default_width(table)
        size = len(table.points)
        # A window that held one value of a discrete column would be blind to the column.
        default_bandwidths = np.maximum(width / 2, table.space.steps)
        bandwidths = np.full(size, tuning.bandwidth) if tuning.bandwidth else default_bandwidths
        anchors = table.points[:, table.anchors[: tuning.anchors]]
        feature_map = FeatureMap.of(tuning.kernel, np.eye(size) / (tuning.kernel_width or width), anchors)
        return cls(table, tuning, bandwidths, feature_map.leading(anchors, tuning.rank))

    def problem(self, y: Floats, rows: Rows = slice(None)) -> Problem:
        """Pair the anchors with ``rows``. ``y`` has a value for every row of the table."""
        table = self.table
        tuning = self.tuning
        anchors = table.anchors[: tuning.anchors]
        window = Window(
            anchors=table.points[:, anchors],
            regressors=table.regressors[:, rows],
            row_weights=table.weights[rows],
            root=np.diag(1 / self.bandwidths),
        )
        columns = np.arange(len(table.points))
        # Regressor 0 is the constant, and column a is regressor a + 1. The gradient's terms come first.
        terms = Terms(
            first=np.append(np.zeros_like(columns), table.space.first + 1),
            second=np.append(columns, table.space.second) + 1,
        )
        loss = taylor_loss(window, terms, y[rows], None if tuning.local_intercept else y[anchors])
        solver = Solver(loss, self.feature_map(window.anchors), tuning.tol, tuning.max_iter)
        default_ridge = _RIDGE * window.masses().sum()
        lambda0 = default_ridge if tuning.lambda0 is None else tuning.lambda0

        # The adaptive lasso (Zou, 2006): pi = (the entry's norm in a ridge fit)^-gamma.
        ridge = np.where(terms.first > 0, default_ridge, lambda0)
        ridge_fit = solver.solve(ridge, lasso=np.zeros_like(ridge))
        norms = np.linalg.norm(ridge_fit.coefficients[len(columns) :], axis=1)
        part = Part(
            solver=solver,
            feature_map=self.feature_map,
            columns=columns,
            entries=np.arange(len(norms)),
            penalty_weights=np.maximum(norms, _MIN_NORM) ** -tuning.gamma,
            lambda0=lambda0,
        )
        return Problem(table.space.entries, [part])
