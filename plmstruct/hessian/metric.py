"""The metric of the pair weights, learned from the estimator's own solution.

In many dimensions no neighbourhood is local. But a window need only be narrow in the directions in which the gradient
changes, and a rough solution shows which those are. So two steps alternate: fit a plane at each anchor, which minimises
the pairwise loss with no Hessian, and take the next metric from how the planes' slopes vary.
"""

from collections.abc import Callable

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.hessian.rows import draw_rows
from plmstruct.hessian.window import TINY, LocalPlanes, gaussian_weights, moment_matrices

_ANCHORS = 64  # more of them find hardly more
_CLIP = 3.0  # standard deviations of y: a few wild rows would otherwise set the metric
_WIDTH = 0.17  # s^2 over the mean squared distance: narrow enough to see a wave, with tens of rows in a window
_PRIOR_ROWS = 3.0  # the ridge on a slope, in rows: it matters only where a window is nearly empty
_HESSIAN_SHARE = 10.0  # over the number of columns, as the Hessian's noise sums over that many more entries


def with_unit_variance(root: Floats, points: Floats) -> Floats:
    """``root`` scaled so that the variances of ``root @ points`` sum to one. The points are centred."""
    mapped = root @ points
    return root / np.sqrt(np.vdot(mapped, mapped) / points.shape[1] + TINY)


def neighbour_weights(root: Floats, points: Floats, anchors: Ints) -> tuple[Floats, Floats]:
    """exp(-d'Md / s^2) as anchors by rows, for M = root' root and s^2 = ``_WIDTH`` * mean(d'Md); and root / s."""
    root = with_unit_variance(root, points) / np.sqrt(2 * _WIDTH)
    weights = gaussian_weights(root, points[:, anchors], points)
    weights[np.arange(len(anchors)), anchors] = 0  # or a remote anchor's window would hold only itself
    return weights, root


def _gradient_spread(regressors: Floats, y: Floats, row_weights: Floats, anchors: Ints, root: Floats) -> Floats:
    """How much the gradient of ``y`` varies in each direction, as columns by columns: cov(g) + c mean(B B').

    g is the slope of an anchor's plane, and r are its residuals. With C the covariance of the points under the anchor's
    weights and d measured from their mean, B = C^-1 sum_j w_j r_j d_j d_j' is the gradient's change within the window.
    """
    size = len(regressors) - 1
    weights, root = neighbour_weights(root, regressors[1:], anchors)
    weights *= row_weights
    weights *= 1 / (weights.sum(axis=1, keepdims=True) + TINY)

    # The ridge has the shape that C has in normal data, so that a narrow direction is shrunk no more than a wide one.
    ridge_shape = np.zeros((size + 1, size + 1))
    ridge_shape[1:, 1:] = np.linalg.inv(np.eye(size) + 2 * root.T @ root)
    weight_of_a_row = np.maximum(np.einsum("ij,ij->i", weights, weights), 1 / len(y))
    regression = LocalPlanes(regressors, weights, _PRIOR_ROWS * weight_of_a_row[:, None, None] * ridge_shape)
    planes = regression.fit(y[None])[:, :, 0]
    slopes = planes[:, 1:] - planes[:, 1:].mean(axis=0)

    residual_moments = moment_matrices(regressors, weights * (y - planes @ regressors))
    centring = regression.moments[:, 1:, :1] * residual_moments[:, :1, 1:]
    changes = regression.inverses[:, 1:, 1:] @ (residual_moments[:, 1:, 1:] - centring - centring.transpose(0, 2, 1))
    within_windows = np.tensordot(changes, changes, ([0, 2], [0, 2]))
    return (slopes.T @ slopes + _HESSIAN_SHARE / size * within_windows) / len(anchors)


def clipped(y: Floats, weights: Floats) -> Floats:
    """``y`` over its root mean square, with wild values drawn in."""
    return np.clip(y / (np.sqrt(np.average(y**2, weights=weights)) + TINY), -_CLIP, _CLIP)


def learn_metric(
    points: Floats,
    y: Floats,
    weights: Floats,
    *,
    rng: np.random.Generator,
    rounds: int,
    start: Floats | None = None,
    constrain: Callable[[Floats], Floats] = np.asarray,
) -> tuple[Floats, Floats]:
    """The gradient's spread S after some rounds, and a root of the metric that it gives, S / |S| + ridge.

    ``start`` is a root of the first metric, by default the identity. ``constrain`` maps each round's spread to the
    matrix that is used, for example to its diagonal.
    """
    y = clipped(y, weights)
    regressors = np.vstack([np.ones(len(y)), points])
    root = np.eye(len(points)) if start is None else start
    ridge = 1 / len(points)  # keeps every direction in view
    for _ in range(rounds):
        anchors = draw_rows(weights, _ANCHORS, rng)  # new ones, so that no round builds on the last one's luck
        spread = constrain(_gradient_spread(regressors, y, weights, anchors, root))
        sizes, axes = np.linalg.eigh(spread)
        root = (axes * np.sqrt(np.maximum(sizes, 0) / (sizes[-1] + TINY) + ridge)).T
        ridge /= 2
    return spread, root
