"""The minimum of one window's loss under a ridge and a group lasso.

Each coordinate of the gradient and each entry of the Hessian is a function features(x)' b, whose kernel norm is |b|.
The coefficients are functions by features, and the objective is

    loss + sum_k ridge_k |b_k|^2 + sum_k lasso_k |b_k|.

The method is accelerated proximal gradient descent (FISTA; Beck and Teboulle, 2009) with backtracking, and with the
restarts of O'Donoghue and Candes (2015).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.hessian.loss import PairwiseLoss
from plmstruct.hessian.window import TINY
from plmstruct.kernels.shrink import proximal_step, violation

_MIN_CURVATURE = 1e-12  # of the largest: the loss may be flat in a coefficient
_BACKTRACKING = 1.5


@dataclass(frozen=True)
class Minimum:
    coefficients: Floats
    objective: float
    converged: bool


@dataclass(frozen=True)
class Solver:
    loss: PairwiseLoss
    features: Floats  # anchors by features
    tol: float
    max_iter: int

    def evaluate(self, coefficients: Floats) -> tuple[float, Floats]:
        """The loss, and its gradient in the coefficients."""
        value, gradient = self.loss(self.features @ coefficients.T)
        return value, gradient.T @ self.features

    @cached_property
    def _curvatures(self) -> Floats:
        """The loss's second derivative in each coefficient. They differ by orders of magnitude, so the steps do."""
        curvatures = self.loss.second_derivatives().T @ self.features**2
        return curvatures + _MIN_CURVATURE * curvatures.max() + TINY

    @cached_property
    def _largest_gradient(self) -> float:
        """The largest norm of the gradient in one function's coefficients, at zero."""
        _, gradient = self.evaluate(np.zeros_like(self._curvatures))
        return float(np.linalg.norm(gradient, axis=1).max())

    def solve(self, ridge: Floats, lasso: Floats, start: Floats | None = None) -> Minimum:
        """Iterate until no function violates the conditions for a minimum. An infinite ``lasso`` fixes a zero."""
        tolerance = self.tol * self._largest_gradient
        curvatures = 2 * self._curvatures
        current = np.zeros_like(curvatures) if start is None else start
        value, gradient = self.evaluate(current)
        extrapolated = current
        extrapolated_gradient = gradient
        momentum = 1.0
        for _ in range(self.max_iter):
            if violation(current, gradient, ridge, lasso) <= tolerance:
                break
            proposal = proximal_step(extrapolated, extrapolated_gradient, curvatures, ridge, lasso)
            new_value, new_gradient = self.evaluate(proposal)
            step = proposal - extrapolated
            if np.vdot(step, new_gradient - extrapolated_gradient) > np.vdot(step, curvatures * step):
                curvatures = _BACKTRACKING * curvatures  # the loss bends more than the step assumed
                continue
            if np.vdot(curvatures * step, proposal - current) < 0:
                momentum = 1.0  # it points uphill: restart
            new_momentum = 0.5 + np.hypot(0.5, momentum)
            inertia = (momentum - 1) / new_momentum
            extrapolated = proposal + inertia * (proposal - current)
            extrapolated_gradient = new_gradient + inertia * (new_gradient - gradient)  # exact: the loss is quadratic
            current = proposal
            value = new_value
            gradient = new_gradient
            momentum = new_momentum
        norms = np.linalg.norm(current, axis=1)
        penalty = ridge @ norms**2 + lasso[norms > 0] @ norms[norms > 0]
        return Minimum(current, float(value + penalty), bool(violation(current, gradient, ridge, lasso) <= tolerance))
