"""The penalised problem under the learned metric: a sum of windows' losses, with each Hessian entry in exactly one."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.hessian.components import JointFit
from plmstruct.hessian.groups import learn_groups
from plmstruct.hessian.layout import Layout
from plmstruct.hessian.pilot import narrowest_pilot
from plmstruct.hessian.problem import Space, Tuning
from plmstruct.hessian.solver import Solution, Solver
from plmstruct.hessian.table import Table
from plmstruct.hessian.window import LocalDerivatives, Window

_GRID_STEPS = 16
_GRID_END = 0.5  # of the noise level: further down, the path shows only noise coming in


@dataclass(frozen=True)
class _Part:
    window: Window
    y: Floats
    penalties: Floats  # for each entry, at lambda1 = 1
    solver: Solver

    @classmethod
    def of(cls, window: Window, y: Floats, levels: Floats, tuning: Tuning) -> "_Part":
        # The loss's gradient is twice the score.
        return cls(window, y, 2 * levels, Solver(window.loss(y), window.features, tuning.max_iter))

    def own(self, coefficients: Floats) -> Floats:
        return coefficients[self.window.entries, : self.window.features.shape[1]]


@dataclass(frozen=True)
class GroupedProblem:
    """sum_k loss_k(H; y less the other groups' components) + lambda1 sum_e pi_e |H_e|.

    pi_e is the level that noise gives the entry's gradient, so the natural lambda1 is one. Within a group it is also
    times an adaptive weight. The coefficients of a solution are entries by features, padded with zeros.
    """

    space: Space
    y_scale: float
    trend: Floats  # the plane's slopes beside the components, on standardised columns and in the response's units
    parts: list[_Part]
    tol: float
    lambda0 = 0.0  # each anchor's gradient is free

    @classmethod
    def learn(cls, table: Table, tuning: Tuning, rng: np.random.Generator) -> "GroupedProblem":
        layout = Layout(table, tuning)
        fit, parts = JointFit(table, learn_groups(layout, rng)), []
        errors, values, left = fit.errors(), fit.values(), np.ones(len(layout.first), dtype=bool)
        for component, own in zip(fit.components, values):
            pilot = narrowest_pilot(layout, fit, component, rng)
            parts.append(_Part.of(pilot.window, fit.residual + own, pilot.penalties(tuning.gamma), tuning))
            left[pilot.window.entries] = False
        for variable in layout.first[left & (layout.first == layout.second)]:
            window = layout.best_curve(variable, fit.residual, errors)[1]
            parts.append(_Part.of(window, fit.residual, window.noise_levels(errors, layout.curve_chance), tuning))
        if len(between := layout.between[left[layout.between]]):
            window = layout.flat(between)
            parts.append(_Part.of(window, fit.residual, window.noise_levels(errors, layout.flat_chance), tuning))
        plane = np.linalg.lstsq(table.regressors.T, table.y - sum(values), rcond=1e-6)[0]
        return cls(table.space, table.y_scale, table.trend + plane[1:] * table.y_scale, parts, tuning.tol)

    @cached_property
    def lambda_max(self) -> float:
        """The least penalty at which the Hessian is zero."""
        ratios = (np.linalg.norm(one.solver.evaluate(one.solver.zero)[1], axis=1) / one.penalties for one in self.parts)
        return max([1e-300, *(float(ratio.max()) for ratio in ratios)])

    def grid(self) -> Floats:
        return np.geomspace(1.001 * self.lambda_max, _GRID_END * min(self.lambda_max, 1), _GRID_STEPS)

    def path(self, penalties: Floats) -> Iterator[Solution]:
        width = max((part.window.features.shape[1] for part in self.parts), default=0)
        coefficients = np.zeros((len(self.space.first), width))
        for lambda1 in penalties:
            found, coefficients = [], coefficients.copy()
            for part in self.parts:
                lasso = lambda1 * part.penalties
                tolerance = part.solver.tolerance(self.tol, lasso)
                found.append(part.solver.solve(np.zeros_like(lasso), lasso, part.own(coefficients), tolerance))
                coefficients[part.window.entries, : part.window.features.shape[1]] = found[-1].coefficients
            objective, converged = sum(one.objective for one in found), all(one.converged for one in found)
            yield Solution(coefficients, objective, converged, max((one.iterations for one in found), default=0))

    def entry_norms(self, solution: Solution) -> Floats:
        return solution.norms

    def derivatives(self, solution: Solution) -> list[LocalDerivatives]:
        """Of the windows that hold any curvature."""
        owned = ((part, part.own(solution.coefficients)) for part in self.parts)
        return [part.window.derivatives(part.y, own) for part, own in owned if own.any()]
