"""The values of a Hessian whose zeros are known.

Widths that select well smooth far too much to read values from, and the group penalty shrinks them further. So the
pairwise loss is solved again with a ridge alone, at the widths that come closest to a reference's Hessian. The loss
cannot choose them itself: it changes with the bandwidth.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.hessian.features import FeatureMap
from plmstruct.hessian.loss import Pairs, cheaper_loss
from plmstruct.hessian.problem import Problem
from plmstruct.hessian.reference import Reference
from plmstruct.hessian.solver import Solver
from plmstruct.hessian.surface import Surface

_BANDWIDTHS = np.geomspace(4, 0.125, 11)
_RIDGES = (5e-3, 3e-4, 1e-5)  # times the loss's curvature in each entry
_GRADIENT_RIDGE = 0.1  # of those
_KERNEL_WIDTH = 0.8  # of the reference's, as derivatives change faster than the function
_RANK = 80
_TOLERANCE, _MAX_ITER = 1e-4, 500
_PAST_THE_BEST = 1.5


def _ridge_fits(data: Pairs, features: Floats, bandwidths: Floats) -> Iterator[Floats]:
    """Coefficients at each ridge, with a bandwidth for each column."""
    # With the bandwidths as units, one tolerance suits both the gradient and the Hessian.
    anchors, points = data.anchors / bandwidths[:, None], data.points / bandwidths[:, None]
    solver = Solver(
        cheaper_loss(replace(data, anchors=anchors, points=points, bandwidths=np.ones(len(points)))),
        features,
        _MAX_ITER,
    )
    units = np.append(bandwidths, bandwidths[data.first] * bandwidths[data.second])
    scale = solver.loss.curvature.sum(axis=0) * np.where(np.arange(data.size) < len(points), _GRADIENT_RIDGE, 1)
    coefficients, tolerance = solver.zero, _TOLERANCE * solver.steepest
    for ridge in _RIDGES:
        coefficients = solver.solve(ridge * scale, np.zeros(data.size), coefficients, tolerance).coefficients
        yield coefficients / units[:, None]


def refit(problem: Problem, y_spread: float) -> Surface:
    """Every entry of the problem's space. Their norms are root mean squares, for a response of this spread."""
    data, width = problem.data, len(problem.trend)
    reference = Reference.fit(data)
    target = reference.hessian(data)
    feature_map = FeatureMap.fit("gaussian", _KERNEL_WIDTH * reference.feature_map.width, data.anchors, _RANK)
    features = feature_map(data.anchors)

    def mismatch(coefficients: Floats) -> float:
        return float(
            np.square(features @ coefficients[width:].T - target).sum(axis=0) @ (2 - (data.first == data.second))
        )

    fits: list[Floats] = []
    for bandwidths in np.unique([problem.space.reaching(bandwidth) for bandwidth in _BANDWIDTHS], axis=0)[::-1]:
        fits.append(min(_ridge_fits(data, features, bandwidths), key=mismatch))
        if mismatch(fits[-1]) > _PAST_THE_BEST * min(map(mismatch, fits)):
            break
    coefficients = min(fits, key=mismatch) * problem.y_scale
    norms = np.sqrt(np.square(features @ coefficients[width:].T / y_spread).mean(axis=0))
    return Surface(problem.space, feature_map, problem.trend, coefficients, norms)
