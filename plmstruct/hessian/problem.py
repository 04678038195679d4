"""The paper's problem, with one window for all variables: from data and tuning values to its penalty path."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial.distance import pdist

from plmstruct import limits
from plmstruct.arrays import Floats, Ints, centre_and_scale
from plmstruct.hessian.features import FeatureMap
from plmstruct.hessian.loss import MatrixFreeLoss, Pairs, cheaper_loss
from plmstruct.hessian.rows import anchor_chances, draw_rows
from plmstruct.hessian.solver import Solution, Solver

Entry = tuple[int, int]  # of the Hessian: two variables in order, equal on the diagonal

_GRID_STEPS, _GRID_DEPTH = 16, 3e-4
_MEDIAN_ROWS, _STEP_ROWS = 300, 2_000
_ROWS_AT_FULL_WIDTH = 500
_COSTLY_PASS, _ROUGH_STEPS = 1e7, 50
_ROUNDING = 1e-6
_RIDGE = 1e-3  # times the mean pair weight, so that it carries over between data sets


@dataclass(frozen=True)
class Tuning:
    """See ``learn_hessian``. Widths left out are shares of the median distance between rows."""

    lambda0: float | None = None
    bandwidth: float | None = None
    kernel: str = "gaussian"
    kernel_width: float | None = None
    rank: int = 50
    anchors: int = 150
    local_intercept: bool = True
    detrend: bool = True
    gamma: float = 2.0
    tol: float = 1e-3
    max_iter: int = 5_000

    @property
    def learns_metric(self) -> bool:
        """Whether the loss and its kernel are left open. Stating any part of them asks for the paper's problem."""
        stated = (self.lambda0, self.bandwidth, self.kernel_width)
        return stated == (None,) * 3 and self.kernel == "gaussian" and self.local_intercept and self.detrend


def check_size(rows: int, columns: int, tuning: Tuning) -> None:
    if columns > limits.MAX_HESSIAN_COLUMNS:
        raise ValueError(
            f"The Hessian of {columns} columns is past the limit of {limits.MAX_HESSIAN_COLUMNS}. "
            "Pool the levels of large factors. fit(method='adaptive') needs no Hessian that wide for its estimates."
        )
    anchors = min(tuning.anchors, rows)
    needed = 8 * anchors * (5 * anchors + 3 * columns**2)
    if needed > limits.MAX_HESSIAN_BYTES:
        raise ValueError(
            f"{anchors:,} anchors need about {needed / 2**30:,.1f} GiB; the limit is "
            f"{limits.MAX_HESSIAN_BYTES / 2**30:.0f} GiB. Lower rank= and anchors=: a few hundred are enough."
        )


@dataclass(frozen=True)
class Space:
    """The standardised columns, and the Hessian entries between them that the data can tell."""

    centres: Floats
    scales: Floats
    steps: Floats  # the usual gap between neighbouring values, standardised
    owners: Ints  # the variable behind each column
    first: Ints
    second: Ints

    @classmethod
    def of(cls, columns: Floats, owners: Ints) -> "Space":
        centres, scales = np.array([centre_and_scale(column) for column in columns]).T
        low, high = columns.min(axis=1), columns.max(axis=1)
        curves = ((columns > low[:, None]) & (columns < high[:, None])).any(axis=1)
        first, second = np.triu_indices(len(columns))
        free = np.where(owners[first] == owners[second], (first == second) & curves[first], True)
        spread = np.column_stack([columns[:, :: max(columns.shape[1] // _STEP_ROWS, 1)], low, high])
        steps = np.array([np.median(np.diff(np.unique(values))) if np.ptp(values) else 1.0 for values in spread])
        return cls(centres, scales, steps / scales, owners, first[free], second[free])

    @property
    def entries(self) -> list[Entry]:
        return list(zip(self.owners[self.first].tolist(), self.owners[self.second].tolist()))

    def nonzero(self, norms: Floats) -> set[Entry]:
        return {entry for entry, norm in zip(self.entries, norms) if norm > 0}

    def reaching(self, bandwidth: float) -> Floats:
        """A bandwidth for each column: a window that held one value of a discrete column would be blind to it."""
        return np.maximum(bandwidth, self.steps)

    def standardise(self, columns: Floats) -> Floats:
        return (columns - self.centres[:, None]) / self.scales[:, None]


def scaled_response(points: Floats, y: Floats, weights: Floats | None, detrend: bool) -> tuple[Floats, float, Floats]:
    """``y`` standardised, its scale, and the slopes on ``points`` that were taken out of it first, if any."""
    centre, scale = centre_and_scale(y)
    y = (y - centre) / scale
    if not detrend:
        return y, scale, np.zeros(len(points))
    regressors = np.vstack([np.ones(len(y)), points])
    weighted = regressors if weights is None else regressors * weights
    plane = np.linalg.lstsq(weighted @ regressors.T, weighted @ y, rcond=1e-11)[0]
    y = y - plane @ regressors
    spread = np.sqrt(np.average(y**2, weights=weights))
    return (y / spread, scale * spread, plane[1:] * scale) if spread > _ROUNDING else (0 * y, scale, plane[1:] * scale)


@dataclass(frozen=True)
class KernelDerivatives:
    """A gradient and Hessian whose every coordinate is a function in the kernel's space."""

    feature_map: FeatureMap
    coefficients: Floats  # the gradient's functions and then the entries', by features

    def add_to(self, points: Floats, gradient: Floats, entries: Floats) -> None:
        functions = self.coefficients @ self.feature_map(points).T
        gradient += functions[: len(points)]
        entries += functions[len(points) :]


@dataclass(frozen=True)
class Problem:
    space: Space
    data: Pairs
    feature_map: FeatureMap
    y_scale: float
    trend: Floats  # slopes, on the standardised columns, taken out of the response beforehand
    tuning: Tuning

    @classmethod
    def of(
        cls, columns: Floats, owners: Ints, y: Floats, weights: Floats | None, tuning: Tuning, rng: np.random.Generator
    ) -> "Problem":
        check_size(len(y), len(columns), tuning)
        space = Space.of(columns, owners)
        points = np.ascontiguousarray(space.standardise(columns))
        y, y_scale, trend = scaled_response(points, y, weights, tuning.detrend)
        chances = np.ones(len(y)) if weights is None else weights
        distances = pdist(points[:, draw_rows(chances, min(_MEDIAN_ROWS, 2 * tuning.anchors + 20), rng)].T)
        # Tied rows would pull the median to zero.
        median = float(np.median(distances[distances > 0])) if distances.any() else 1.0
        # Smoothing bias vanishes only if the windows narrow as the rows grow; the anchors set a floor to that.
        median *= min(max(len(y) / _ROWS_AT_FULL_WIDTH, 1), 20) ** (-1 / (len(points) + 1))
        chosen = draw_rows(anchor_chances(columns, owners, weights), tuning.anchors, rng)
        anchors = points.take(chosen, axis=1)
        bandwidths = np.full(len(points), tuning.bandwidth) if tuning.bandwidth else space.reaching(0.5 * median)
        data = Pairs(
            anchors, y[chosen], points, y, weights, bandwidths, space.first, space.second, tuning.local_intercept
        )
        feature_map = FeatureMap.fit(tuning.kernel, tuning.kernel_width or median, anchors, tuning.rank)
        return cls(space, data, feature_map, y_scale, trend, tuning)

    def on_rows(self, rows: Ints) -> "Problem":
        return replace(self, data=self.data.on_rows(rows))

    def on_noise(self, signs: Floats) -> "Problem":
        """The same problem with the responses' signs flipped, which leaves no structure."""
        data = replace(self.data, y=self.data.y * signs, anchor_y=self.data.anchor_y * signs[: len(self.data.anchor_y)])
        return replace(self, data=data)

    @cached_property
    def solver(self) -> Solver:
        return Solver(cheaper_loss(self.data), self.feature_map(self.data.anchors), self.tuning.max_iter)

    @cached_property
    def lambda0(self) -> float:
        return _RIDGE * self.solver.loss.mean_weight if self.tuning.lambda0 is None else self.tuning.lambda0

    def _padded(self, on_gradient: float, on_hessian: Floats | float) -> Floats:
        return np.append(
            np.full(len(self.data.points), on_gradient), np.broadcast_to(on_hessian, len(self.space.first))
        )

    @cached_property
    def pilot(self) -> Solution:
        """A ridge fit, whose norms set the adaptive weights."""
        ridge = self._padded(self.lambda0, _RIDGE * self.solver.loss.mean_weight)
        # Its norms need only be roughly right, so it stops early where each iteration is a pass over many pairs.
        costly = isinstance(self.solver.loss, MatrixFreeLoss) and self.data.count * self.data.size > _COSTLY_PASS
        steps = min(_ROUGH_STEPS, self.tuning.max_iter) if costly else self.tuning.max_iter
        return self.solver.descend(
            ridge, np.zeros_like(ridge), self.solver.zero, self.tuning.tol * self.solver.steepest, steps
        )

    @cached_property
    def penalty_weights(self) -> Floats:
        if self.tuning.gamma == 0:
            return np.ones(len(self.space.first))
        return np.maximum(self.entry_norms(self.pilot), 1e-12) ** -self.tuning.gamma

    def entry_norms(self, solution: Solution) -> Floats:
        return solution.norms[len(self.data.points) :]

    def solve(self, lambda1: float, start: Solution | None = None) -> Solution:
        lasso = lambda1 * self.penalty_weights
        coefficients = self.solver.zero if start is None else start.coefficients
        tolerance = self.solver.tolerance(self.tuning.tol, lasso)
        return self.solver.solve(self._padded(self.lambda0, 0.0), self._padded(0.0, lasso), coefficients, tolerance)

    @cached_property
    def flat(self) -> Solution:
        """The solution with no Hessian."""
        return self.solve(np.inf)

    @cached_property
    def lambda_max(self) -> float:
        """The least penalty at which the Hessian is zero."""
        gradient = self.solver.evaluate(self.flat.coefficients)[1][len(self.data.points) :]
        return float((np.linalg.norm(gradient, axis=1) / self.penalty_weights).max(initial=1e-300))

    def grid(self, steps: int = _GRID_STEPS) -> Floats:
        return self.lambda_max * np.geomspace(1.001, _GRID_DEPTH, steps)

    def path(self, penalties: Floats) -> Iterator[Solution]:
        solution = self.flat
        for lambda1 in penalties:
            yield (solution := self.solve(lambda1, solution))

    def support(self, solution: Solution) -> set[Entry]:
        return self.space.nonzero(self.entry_norms(solution))

    def derivatives(self, solution: Solution) -> list[KernelDerivatives]:
        return [KernelDerivatives(self.feature_map, solution.coefficients)]
