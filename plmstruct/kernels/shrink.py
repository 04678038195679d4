"""The group penalty's proximal step and optimality condition. Arrays are groups by coordinates."""

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.kernels.jit import kernel


@kernel
def proximal_step(point: Floats, gradient: Floats, metric: Floats, ridge: Floats, lasso: Floats, out: Floats) -> None:
    """Minimise gradient'(b - point) + sum(metric (b - point)^2) / 2 + ridge |b|^2 + lasso |b| in each group."""
    for g in range(len(point)):
        pull, size = out[g], 0.0
        for k in range(len(pull)):
            pull[k] = metric[g, k] * point[g, k] - gradient[g, k]
            size += pull[k] * pull[k]
        if size <= lasso[g] * lasso[g]:
            for k in range(len(pull)):
                pull[k] = 0.0
            continue
        # The solution's norm solves one equation, on which Newton's method climbs monotonically from zero.
        norm = 0.0 if lasso[g] else 1.0
        for _ in range(50 if lasso[g] else 0):
            value, slope = 0.0, 0.0
            for k in range(len(pull)):
                curvature = metric[g, k] + 2 * ridge[g]
                inverse = 1 / (curvature * norm + lasso[g])
                value += (pull[k] * inverse) ** 2
                slope += (pull[k] * inverse) ** 2 * curvature * inverse
            step = (np.sqrt(value) - 1) * value / slope
            norm += step
            if step <= 1e-13 * norm:
                break
        for k in range(len(pull)):
            pull[k] *= norm / ((metric[g, k] + 2 * ridge[g]) * norm + lasso[g])


@kernel
def violation(point: Floats, gradient: Floats, ridge: Floats, lasso: Floats) -> float:
    """The largest distance, over groups, from zero to the objective's subdifferential."""
    worst = 0.0
    for g in range(len(point)):
        norm, distance = 0.0, 0.0
        for k in range(point.shape[1]):
            norm += point[g, k] ** 2
        pull = 2 * ridge[g] + lasso[g] / np.sqrt(norm) if norm else 0.0
        for k in range(point.shape[1]):
            distance += (gradient[g, k] + pull * point[g, k]) ** 2
        worst = max(worst, np.sqrt(distance) - (0.0 if norm else lasso[g]))
    return worst
