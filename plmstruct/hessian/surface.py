"""The gradient and Hessian of one group of variables, as functions."""

from dataclasses import dataclass

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.hessian.features import FeatureMap
from plmstruct.hessian.problem import Problem, Space
from plmstruct.hessian.solver import Solution

_BLOCK_ROWS = 8192


@dataclass(frozen=True)
class Surface:
    space: Space
    feature_map: FeatureMap
    trend: Floats
    coefficients: Floats  # functions by features, in the units of y
    norms: Floats  # of the Hessian's entries, on standardised data

    @classmethod
    def of(cls, problem: Problem, solution: Solution) -> "Surface":
        coefficients = solution.coefficients * problem.y_scale
        return cls(problem.space, problem.feature_map, problem.trend, coefficients, problem.entry_norms(solution))

    def _evaluate(self, columns: Floats, coefficients: Floats) -> Floats:
        points = self.space.standardise(columns)
        starts = range(0, max(points.shape[1], 1), _BLOCK_ROWS)
        return np.vstack([self.feature_map(points[:, at : at + _BLOCK_ROWS]) @ coefficients.T for at in starts])

    def gradient(self, columns: Floats) -> Floats:
        """Rows by columns, in the user's units."""
        return (self._evaluate(columns, self.coefficients[: len(columns)]) + self.trend) / self.space.scales

    def entries(self, columns: Floats) -> Floats:
        """Rows by entries of the Hessian, in the user's units."""
        space, standard = self.space, self._evaluate(columns, self.coefficients[len(columns) :])
        return standard / space.scales[space.first] / space.scales[space.second]
