"""The group penalty's proximal step and its condition for a minimum. Matrices are groups by coordinates."""

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.kernels.jit import kernel

_NEWTON_STEPS = 50
_NEWTON_TOLERANCE = 1e-13


@kernel
def _shrunk_norm(target: Floats, curvatures: Floats, lasso: float) -> float:
    """The t > 0 at which |target / (curvatures * t + lasso)| = 1, given that |target| > lasso > 0.

    One over the left side is concave in t, so Newton's method on it climbs to the root from zero.
    """
    norm = 0.0
    for _ in range(_NEWTON_STEPS):
        square = 0.0
        slope = 0.0
        for k in range(len(target)):
            divisor = curvatures[k] * norm + lasso
            term = (target[k] / divisor) ** 2
            square += term
            slope += term * curvatures[k] / divisor
        step = (np.sqrt(square) - 1) * square / slope
        norm += step
        if step <= _NEWTON_TOLERANCE * norm:
            break
    return norm


def proximal_step(point: Floats, gradient: Floats, curvatures: Floats, ridge: Floats, lasso: Floats) -> Floats:
    """Minimise gradient'(b - point) + sum(curvatures (b - point)^2) / 2 + ridge |b|^2 + lasso |b| in each group."""
    targets = curvatures * point - gradient
    return _shrink(targets, curvatures + 2 * ridge[:, None], lasso, np.linalg.norm(targets, axis=1))


@kernel
def _shrink(targets: Floats, curvatures: Floats, lasso: Floats, target_norms: Floats) -> Floats:
    """Minimise sum(curvatures b^2) / 2 - target'b + lasso |b| in each group."""
    shrunk = np.zeros_like(targets)
    for group in range(len(targets)):
        if target_norms[group] > lasso[group]:
            # At the minimum the lasso acts as a ridge of lasso / |b|.
            extra = (
                lasso[group] / _shrunk_norm(targets[group], curvatures[group], lasso[group]) if lasso[group] else 0.0
            )
            for k in range(targets.shape[1]):
                shrunk[group, k] = targets[group, k] / (curvatures[group, k] + extra)
    return shrunk


def violation(point: Floats, gradient: Floats, ridge: Floats, lasso: Floats) -> float:
    """The largest distance, over groups, from zero to the objective's subdifferential."""
    norms = np.linalg.norm(point, axis=1)
    shrinkage = 2 * ridge + np.divide(lasso, norms, out=np.zeros_like(norms), where=norms > 0)
    distances = np.linalg.norm(gradient + shrinkage[:, None] * point, axis=1)
    # At zero, the lasso's subdifferential is a ball of radius ``lasso``.
    return float(np.max(distances - np.where(norms > 0, 0, lasso)))
