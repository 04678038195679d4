"""Accelerated proximal gradient descent on the penalised loss.

With the kernel factored as F F', each function is F b and its norm is |b|, so the penalty is a group lasso on the rows
of the coefficient array (functions by features).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.hessian.loss import Loss, MatrixFreeLoss
from plmstruct.kernels.shrink import proximal_step, violation
from plmstruct.runtime import advance

_ENTERING = 30


@dataclass(frozen=True)
class Solution:
    coefficients: Floats
    objective: float
    converged: bool
    iterations: int

    @property
    def norms(self) -> Floats:
        return np.sqrt(np.einsum("gk,gk->g", self.coefficients, self.coefficients))


class Solver:
    def __init__(self, loss: Loss, features: Floats, max_iter: int) -> None:
        self.loss, self.features, self.max_iter = loss, features, max_iter
        # A step for each coordinate: the kernel's eigenvalues span many orders of magnitude.
        curvature = loss.curvature.T @ features**2
        self._curvature = curvature + 1e-12 * curvature.max() + 1e-300
        self._caution = 2.0
        self.zero = np.zeros_like(curvature)

    def evaluate(self, coefficients: Floats) -> tuple[float, Floats]:
        value, slope = self.loss(self.features @ coefficients.T)
        return value, slope.T @ self.features

    @cached_property
    def steepest(self) -> float:
        """The largest norm of a group's gradient at zero: the scale of a tolerance."""
        return float(np.linalg.norm(self.evaluate(self.zero)[1], axis=1).max())

    def tolerance(self, tol: float, lasso: Floats) -> float:
        """Entries enter when their gradient passes their penalty, so the tolerance must be small against that too."""
        return tol * min(self.steepest, 30 * float(lasso.min(initial=np.inf, where=lasso > 0)))

    def solve(self, ridge: Floats, lasso: Floats, start: Floats, tolerance: float) -> Solution:
        """Stop when no group violates optimality by more than ``tolerance``. An infinite ``lasso`` fixes a zero."""
        if not isinstance(self.loss, MatrixFreeLoss) or not lasso.any():
            return self.descend(ridge, lasso, start, tolerance, self.max_iter)
        # A full gradient is a pass over the pairs, so solve on the few entries that matter and only check the rest.
        point, iterations = start, 0
        while (
            not (solution := self.descend(ridge, lasso, point, tolerance, 0)).converged and iterations < self.max_iter
        ):
            working = (lasso == 0) | (solution.norms > 0)
            pull = np.where(working, 0, np.linalg.norm(self.evaluate(point)[1], axis=1) / (lasso + 1e-300 + working))
            entering = np.argsort(-pull)[: max(_ENTERING, working.sum() // 2)]
            working[entering[pull[entering] > 1]] = True
            part = Solver(self.loss.restricted(working), self.features, self.max_iter)
            found = part.descend(
                ridge[working], lasso[working], point[working], tolerance / 2, self.max_iter - iterations
            )
            point, iterations = np.zeros_like(point), iterations + found.iterations + 1
            point[working] = found.coefficients
        return replace(solution, iterations=iterations)

    def descend(self, ridge: Floats, lasso: Floats, start: Floats, tolerance: float, max_iter: int) -> Solution:
        advance()
        point = ahead = start
        value, gradient = self.evaluate(point)
        gradient_ahead, momentum, iterations = gradient, 1.0, 0
        metric = self._caution * self._curvature
        while not (converged := violation(point, gradient, ridge, lasso) <= tolerance) and iterations < max_iter:
            iterations += 1
            proposal = np.empty_like(point)
            proximal_step(ahead, gradient_ahead, metric, ridge, lasso, proposal)
            new_value, new_gradient = self.evaluate(proposal)
            step = proposal - ahead
            pull = metric * step
            if np.vdot(step, new_gradient - gradient_ahead) > np.vdot(step, pull) + 1e-18 * abs(value):
                self._caution *= 1.5
                metric = self._caution * self._curvature
                continue
            move = proposal - point
            if np.vdot(pull, move) < 0:  # the momentum points uphill
                momentum = 1.0
            previous, momentum = momentum, (1 + (1 + 4 * momentum**2) ** 0.5) / 2
            reach = (previous - 1) / momentum
            # The loss is quadratic, so its gradient extrapolates exactly.
            ahead, gradient_ahead = proposal + reach * move, new_gradient + reach * (new_gradient - gradient)
            point, value, gradient = proposal, new_value, new_gradient
        norms = np.sqrt(np.einsum("gk,gk->g", point, point))
        objective = value + ridge @ norms**2 + lasso[norms > 0] @ norms[norms > 0]
        return Solution(point, float(objective), bool(converged), iterations)
