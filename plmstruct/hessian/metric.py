"""The metric of the pair weights, learned from the estimator's own solution.

In many dimensions no neighbourhood is local. But a window need only be narrow in the directions in which the gradient
changes, and a rough solution shows which those are. So the loss is solved, the metric is taken from the solution, and
the two steps alternate. Here each anchor has its own gradient, which makes a round one small linear system an anchor.
"""

from collections.abc import Callable

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.hessian.features import gaussian_matrix
from plmstruct.hessian.rows import draw_rows
from plmstruct.kernels import pairs

_ANCHORS = 64  # more of them find hardly more
_CLIP = 3.0  # standard deviations of y: a few wild rows would otherwise set the metric
_WIDTH = 0.17  # s^2 over the mean squared distance: narrow enough to see a wave, with tens of rows in a window
_PRIOR_ROWS = 3.0  # the gradient's ridge, in rows: it matters only where a window is nearly empty
_HESSIAN_SHARE = 10.0  # over the number of variables, as the Hessian's noise sums over that many more entries


def moment_matrices(values: Floats, weights: Floats) -> Floats:
    """sum_j weights[i, j] v_j v_j' for each anchor i, where v_j is a column of ``values``."""
    first, second = np.array(np.nonzero(np.tri(len(values), dtype=bool)))
    sums, where = np.empty((len(first), len(weights))), np.empty((len(values),) * 2, dtype=np.int64)
    pairs.product_sums(values, first, second, weights, sums, work=len(first) * weights.size / 8)
    where[first, second] = where[second, first] = np.arange(len(first))
    return sums.T.take(where, axis=1)


def pair_weights(points: Floats, anchors: Ints) -> tuple[Floats, float]:
    """exp(-|d|^2 / s^2) between some of the centred ``points`` and all of them, and 1 / s^2."""
    rate = points.shape[1] / (2 * _WIDTH * float(np.vdot(points, points)))
    weights = gaussian_matrix(points.take(anchors, axis=1), points, rate)
    weights[np.arange(len(anchors)), anchors] = 0  # or a remote anchor's window would hold only itself
    return weights, rate


def _gradient_spread(points: Floats, y: Floats, row_weights: Floats | None, anchors: Ints, root: Floats) -> Floats:
    """How much the gradient of ``y`` varies in each direction, as variables by variables.

    ``points`` are standardised variables by rows, and ``anchors`` are some of the rows. Under the pair weights
    w = exp(-|root d|^2 / s^2), the pairwise loss with a local intercept and no Hessian gives each anchor a gradient g
    and residuals r. With C the window's covariance and d measured from its mean, B = C^-1 sum_j w_j r_j d_j d_j' is
    the Hessian times 2 C: the gradient's change within the window. The result is cov(g) + c mean(B B').
    """
    (size, rows), (weights, rate) = points.shape, pair_weights(root @ points, anchors)
    if row_weights is not None:
        weights *= row_weights
    weights *= 1 / (weights.sum(axis=1, keepdims=True) + 1e-300)
    regressors = np.vstack([np.ones(rows), points])
    moments = moment_matrices(regressors, weights)
    # The ridge has the shape that a window would have in normal data, so a narrow direction is shrunk no more.
    shape = np.linalg.inv(np.eye(size) + 2 * rate * root.T @ root)
    one_row = np.maximum(np.einsum("ij,ij->i", weights, weights), 1 / rows)
    moments[:, 1:, 1:] += _PRIOR_ROWS * one_row[:, None, None] * shape
    moments[:, 0, 0] = 1  # also in an empty window
    inverses = np.linalg.inv(moments)
    planes = np.einsum("iab,ib->ia", inverses, weights @ (regressors * y).T)

    left = moment_matrices(regressors, weights * (y - planes @ regressors))
    cross = moments[:, 1:, :1] * left[:, :1, 1:]
    bends = inverses[:, 1:, 1:] @ (left[:, 1:, 1:] - cross - cross.transpose(0, 2, 1))
    slopes = planes[:, 1:] - planes[:, 1:].mean(axis=0)
    return (slopes.T @ slopes + _HESSIAN_SHARE / size * np.tensordot(bends, bends, ([0, 2], [0, 2]))) / len(anchors)


def clipped(y: Floats, weights: Floats | None) -> Floats:
    """``y`` over its root mean square, with wild values drawn in."""
    return np.clip(y / (np.sqrt(np.average(y**2, weights=weights)) + 1e-300), -_CLIP, _CLIP)


def learned_spread(
    points: Floats,
    y: Floats,
    weights: Floats | None,
    rng: np.random.Generator,
    rounds: int,
    root: Floats | None = None,
    view: Callable[[Floats], Floats] = np.asarray,
) -> Floats:
    """The gradient's spread after some rounds, starting from the metric root' root (by default the identity).

    ``view`` maps each round's spread to the matrix that is used, for example to its diagonal.
    """
    y, chances = clipped(y, weights), np.ones(len(y)) if weights is None else weights
    root = np.eye(len(points)) if root is None else root
    for round_ in range(rounds):
        # New anchors in each round, so that no round builds on the last one's luck.
        spread = view(_gradient_spread(points, y, weights, draw_rows(chances, _ANCHORS, rng), root))
        root = sharpened(spread, round_)
    return spread


def sharpened(spread: Floats, round_: int) -> Floats:
    """A root of the next metric, S / |S| + ridge. The ridge keeps every direction in view, and halves each round."""
    values, vectors = np.linalg.eigh(spread)
    return (vectors * np.sqrt(np.maximum(values, 0) / (values[-1] + 1e-300) + 0.5**round_ / len(values))).T
