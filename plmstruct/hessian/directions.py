"""The directions in which a regression function bends, from the pairwise loss and its learned metric."""

import math
from dataclasses import dataclass

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.hessian.metric import clipped, learn_metric, neighbour_weights
from plmstruct.hessian.window import TINY

_ROUNDS = 6  # more find hardly more indices
_DIRECTIONS = 3
_MIN_VARIANCE = 1e-3  # of a combination of the columns: below it they count as collinear
_MAX_PAIRS = 2**21  # above this, only some rows are paired with all the others
_NOISE_DRAWS = 15
_NOISE_MARGIN = 1.5  # standard deviations: pure noise passes about one time in eight


@dataclass(frozen=True)
class Directions:
    """The leading eigenvectors of the gradient's spread."""

    vectors: Floats  # up to 3 by variables; the indices ``vectors @ points`` are uncorrelated, with unit variance
    strengths: Floats  # each direction's share of the spread, in falling order
    relevance: Floats  # for each variable, from 0 to 1: how much its own slope varies


def _neighbours_are_alike(points: Floats, y: Floats, weights: Floats, rng: np.random.Generator) -> bool:
    """Whether sum_ij w_ij y_i y_j is larger than it is when ``y`` has random signs, which keep unequal variances.

    That sum is the part of the pairwise loss at zero that depends on structure. ``weights`` sum to one, and ``points``
    are centred and orthonormal under them.
    """
    regressors = np.vstack([np.ones(len(y)), points])
    noise = y * (2.0 * rng.integers(2, size=(_NOISE_DRAWS, len(y))) - 1)
    noise -= noise @ (regressors * weights).T @ regressors
    responses = np.vstack([y - weights @ y, noise]) * weights
    anchors = np.arange(0, len(y), math.ceil(len(y) ** 2 / _MAX_PAIRS))
    pair_weights, _ = neighbour_weights(np.eye(len(points)), points, anchors)
    sums = np.einsum("ki,ik->k", responses[:, anchors], pair_weights @ responses.T)
    statistics = sums / (np.square(responses).sum(axis=1) + TINY)
    under_noise = statistics[1:]
    return bool(statistics[0] > under_noise.mean() + _NOISE_MARGIN * under_noise.std())


def learn_directions(points: Floats, y: Floats, weights: Floats | None, rng: np.random.Generator) -> Directions | None:
    """The directions along which ``y`` is not linear, or None if near rows are no more alike than in noise.

    ``points`` is standardised variables by rows, ``y`` has had its least-squares plane removed, and ``weights`` are
    positive row weights or None. The directions are starting values, and are not tested.
    """
    weights = np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()
    centred = points - (points @ weights)[:, None]
    variances, axes = np.linalg.eigh((centred * weights) @ centred.T)
    kept = variances > _MIN_VARIANCE
    whitening = (axes[:, kept] / np.sqrt(variances[kept])).T
    whitened = whitening @ centred
    if not kept.any() or not _neighbours_are_alike(whitened, clipped(y, weights), weights, rng):
        return None

    spread, _ = learn_metric(whitened, y, weights, rng=rng, rounds=_ROUNDS)
    sizes, axes = np.linalg.eigh(spread)
    strengths = np.maximum(sizes[::-1], 0) / (sizes.sum() + TINY)
    vectors = axes[:, ::-1].T @ whitening
    # Without this divisor, closely related variables would lead on the noise in their slopes.
    slope_variances = np.square(whitening).sum(axis=0) + _MIN_VARIANCE
    relevance = strengths**2 @ vectors**2 / slope_variances
    return Directions(vectors[:_DIRECTIONS], strengths[:_DIRECTIONS], relevance / (relevance.max() + TINY))
