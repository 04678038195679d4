"""Least squares for y = h(w'x), by Gauss-Newton, with a polynomial for h."""

from dataclasses import dataclass

import numpy as np

from plmstruct.arrays import TINY, Floats, Ints
from plmstruct.fitting.reml import Fit

_POWERS = np.arange(1, 8)  # of u = t / sqrt(t^2 + 4), which keeps the tails of the index t bounded
_MAX_STEPS = 8
_RIDGE = 1e-7  # times the rows


@dataclass(frozen=True)
class SingleIndex:
    loadings: Floats  # w, with zeros for the variables that were left out
    t_values: Floats
    gain: float  # in the sum of squares


def fit_single_index(null: Fit, points: Floats, start: Floats, free: Ints) -> SingleIndex:
    """To the residual of a fit that holds the plane of ``points``, which are standardised variables by rows.

    Only the ``free`` variables have loadings.
    """
    y, roots = null.residual, null.sample.roots
    x = points[free]
    loadings = start[free]
    regressors = np.vstack([roots, points * roots, np.empty((len(_POWERS), len(y)))])
    powers = regressors[-len(_POWERS) :]  # times the roots
    ridge = _RIDGE * len(y) * np.eye(len(regressors))
    gain = 0.0
    for _ in range(_MAX_STEPS):
        loadings = loadings / ((loadings @ x).std() + TINY)
        index = loadings @ x
        radius = np.sqrt(index**2 + 4)
        u = index / radius
        for power, lower in zip(powers, [roots, *powers]):
            np.multiply(lower, u, out=power)
        inverse = np.linalg.inv(regressors @ regressors.T + ridge)
        coefficients = regressors @ y @ inverse
        residual = y - coefficients @ regressors

        in_u = coefficients[-len(_POWERS) :] * _POWERS
        slope = (in_u[0] * roots + in_u[1:] @ powers[:-1]) * 4 / (radius * radius**2)  # dh/du times du/dt
        jacobian = x * slope
        jacobian -= jacobian @ regressors.T @ inverse @ regressors
        information = jacobian @ jacobian.T
        # The index's scale is not identified, so a step that would change its variance is penalised.
        scale_change = x @ index / len(y)
        penalty = (np.outer(scale_change, scale_change) + 1e-9 * np.eye(len(x))) * (information.trace() + 1e-9)
        covariance = np.linalg.inv(information + penalty)
        loadings = loadings + covariance @ (jacobian @ residual)

        last_gain = gain
        gain = float(y @ y - residual @ residual)
        if gain - last_gain < residual @ residual / len(y):
            break
    variances = null.dependence.variances(lambda rows: covariance @ jacobian[:, rows] * residual[rows], len(x))
    every_loading, t_values = np.zeros((2, len(points)))
    every_loading[free] = loadings
    t_values[free] = loadings / np.sqrt(variances + TINY)
    return SingleIndex(every_loading, t_values, gain)
