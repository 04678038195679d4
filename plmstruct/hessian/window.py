"""A window: the weights of the pairs (anchor i, row j), and weighted least squares at every anchor.

Throughout, points are columns by rows, and *regressors* are the points under a first row of ones.
"""

from dataclasses import dataclass

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.kernels import pairs

TINY = 1e-300  # added to a divisor that may be zero, so that 0 / 0 gives 0
_BLOCK_ROWS = 2048  # paired with the anchors at a time, which bounds the memory
_RIDGE = 1e-8  # of an anchor's total weight: a column may be constant among its neighbours


def gaussian_weights(root: Floats, anchors: Floats, points: Floats) -> Floats:
    """exp(-d'Md) for d = anchor - point and the metric M = root' root, as anchors by points."""
    weights = np.empty((anchors.shape[1], points.shape[1]))
    pairs.gaussian(root @ anchors, root @ points, weights, work=5.0 * weights.size)
    return weights


def row_blocks(count: int) -> list[slice]:
    return [slice(start, start + _BLOCK_ROWS) for start in range(0, count, _BLOCK_ROWS)]


@dataclass(frozen=True)
class Window:
    """Anchors, the rows that they are paired with, and the metric root' root of the pairs' weights."""

    anchors: Floats  # columns by anchors
    regressors: Floats
    row_weights: Floats
    root: Floats

    def weights(self, rows: slice = slice(None)) -> Floats:
        """Anchors by rows: w_ij times the weight of row j, over the number of pairs (the paper's n (n - 1))."""
        pair_count = self.anchors.shape[1] * (len(self.row_weights) - 1)
        weights = gaussian_weights(self.root, self.anchors, self.regressors[1:, rows])
        weights *= self.row_weights[rows] / pair_count
        return weights

    def masses(self) -> Floats:
        """The sum of each anchor's weights."""
        return np.sum([self.weights(rows).sum(axis=1) for rows in row_blocks(len(self.row_weights))], axis=0)


def moment_matrices(regressors: Floats, weights: Floats) -> Floats:
    """sum_j weights[i, j] r_j r_j' for each anchor i, as anchors by regressors by regressors."""
    size = len(regressors)
    moments = np.empty((size, size, len(weights)))
    first, second = np.array(np.nonzero(np.tri(size)))
    pairs.product_sums(regressors, first, second, weights, moments, work=len(first) * weights.size / 8)
    return np.ascontiguousarray(moments.transpose(2, 0, 1))


class LocalPlanes:
    """The regression on ``regressors`` at each anchor, under its row of ``weights`` (anchors by rows).

    ``penalty`` is added to the anchors' moment matrices.
    """

    def __init__(self, regressors: Floats, weights: Floats, penalty: Floats | float = 0.0) -> None:
        self._regressors = regressors
        self._weights = weights
        self.moments = moment_matrices(regressors, weights)
        ridge = (_RIDGE * self.moments[:, :1, :1] + TINY) * np.eye(len(regressors))
        self.inverses = np.linalg.inv(self.moments + ridge + penalty)

    def fit(self, responses: Floats) -> Floats:
        """The coefficients for ``responses`` by rows, as anchors by regressors by responses."""
        # Both lines give sum_j w_ij r_j y_j'. The shorter loop is much the faster.
        if len(responses) < len(self._weights):
            sums = np.stack([self._weights @ (self._regressors * y).T for y in responses], axis=2)
        else:
            sums = np.stack([(self._regressors * weights) @ responses.T for weights in self._weights])
        return self.inverses @ sums
