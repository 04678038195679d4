"""The directions in which a regression function bends, from the pairwise loss and its learned metric."""

from dataclasses import dataclass

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.hessian.metric import clipped, learned_spread, pair_weights

_ROUNDS = 6  # more find hardly more indices
_DIRECTIONS = 3
_LEAST_VARIANCE = 1e-3  # of a combination of the columns: below it they count as collinear
_NOISE_PAIRS = 2**21  # above this, only some rows are paired with all the others
_NOISE_DRAWS = 15
_NOISE_MARGIN = 1.5  # standard deviations: pure noise passes about one time in eight


@dataclass(frozen=True)
class Directions:
    """The leading directions of the gradient's spread."""

    vectors: Floats  # up to 3 by variables; the indices ``vectors @ points`` are uncorrelated, with unit variance
    strengths: Floats  # each direction's share of the spread, in falling order
    relevance: Floats  # for each variable, from 0 to 1: how much its own slope varies


def _beyond_noise(points: Floats, y: Floats, shares: Floats, rng: np.random.Generator) -> bool:
    """Whether near rows have more alike responses, sum_ij w_ij y_i y_j, than they have with random signs.

    That sum is the part of the pairwise loss at zero that depends on structure. Random signs keep unequal variances.
    ``points`` are centred and orthonormal under ``shares``, the rows' weights.
    """
    plane = np.vstack([np.ones(len(y)), points])
    noise = y * (2.0 * rng.integers(2, size=(_NOISE_DRAWS, len(y))) - 1)
    responses = np.vstack([y - shares @ y, noise - noise @ (plane * shares).T @ plane]) * shares
    anchors = np.arange(0, len(y), -(-(len(y) ** 2) // _NOISE_PAIRS))
    near = pair_weights(points, anchors)[0] @ responses.T
    alike = np.einsum("ki,ik->k", responses[:, anchors], near) / (np.square(responses).sum(axis=1) + 1e-300)
    return bool(alike[0] > alike[1:].mean() + _NOISE_MARGIN * alike[1:].std())


def learn_directions(points: Floats, y: Floats, weights: Floats | None, rng: np.random.Generator) -> Directions | None:
    """The directions along which ``y`` is not linear, or None if near rows are no more alike than in noise.

    ``points`` is standardised variables by rows, ``y`` has had its least-squares plane removed, and ``weights`` are
    positive row weights or None. The directions are starting values, and are not tested.
    """
    shares = np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()
    points = points - (points @ shares)[:, None]
    variances, axes = np.linalg.eigh((points * shares) @ points.T)
    kept = variances > _LEAST_VARIANCE
    whitening = (axes[:, kept] / np.sqrt(variances[kept])).T
    points = whitening @ points
    if not kept.any() or not _beyond_noise(points, clipped(y, weights), shares, rng):
        return None
    values, vectors = np.linalg.eigh(learned_spread(points, y, weights, rng, _ROUNDS))
    values, vectors = np.maximum(values[::-1], 0) / (values.sum() + 1e-300), vectors[:, ::-1].T @ whitening
    # Over the variance of the variable's slope, or closely related variables would lead on their noise.
    relevance = values**2 @ vectors**2 / (np.square(whitening).sum(axis=0) + _LEAST_VARIANCE)
    return Directions(vectors[:_DIRECTIONS], values[:_DIRECTIONS], relevance / (relevance.max() + 1e-300))
