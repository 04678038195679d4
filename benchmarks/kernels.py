"""The sums over pairs against plain NumPy, at n = 2,000 and p = 10: python -m benchmarks.kernels"""

from functools import partial

import numba
import numpy as np
from scipy.spatial.distance import cdist

from benchmarks.common import print_table, seconds
from plmstruct.hessian.loss import Terms, taylor_loss
from plmstruct.hessian.window import Window, gaussian_weights, moment_matrices
from plmstruct.runtime import serial_blas


def numpy_weights(root, anchors, points):
    return np.exp(-cdist((root @ anchors).T, (root @ points).T, "sqeuclidean"))


def numpy_moments(regressors, weights):
    products = (regressors[:, None] * regressors).reshape(-1, regressors.shape[1])
    return (weights @ products.T).reshape(len(weights), len(regressors), -1)


def numpy_gradient(X, y, weights, parameters):
    """Batched matrix products over 20 anchors at a time, which keeps the temporaries in cache."""
    n, p = X.shape
    first, second = np.triu_indices(p)
    H = np.zeros((n, p, p))
    H[:, first, second] = H[:, second, first] = parameters[:, p:]
    gradient = np.empty_like(parameters)
    for start in range(0, n, 20):
        at = slice(start, start + 20)
        d = X[at, None] - X
        residual = y[at, None] - y + np.einsum("ijp,ijp->ij", d, d @ H[at] / 2 - parameters[at, None, :p])
        scaled = (weights[at] * residual)[:, :, None] * d
        gradient[at, :p] = -scaled.sum(axis=1)
        gradient[at, p:] = (scaled.transpose(0, 2, 1) @ d * (1 - np.eye(p) / 2))[:, first, second]
    return 2 * gradient


def compare(plain, ours):
    """The times of NumPy and of ours on one and two threads, and two ratios."""
    np.testing.assert_allclose(ours(), plain(), atol=1e-12)
    numba.set_num_threads(1)
    one = seconds(ours, 20)
    numba.set_num_threads(2)
    two = seconds(ours, 20)
    numpy = seconds(plain, 5)
    return [*(f"{time * 1e3:.0f} ms" for time in (numpy, one, two)), f"{numpy / two:.1f}x", f"{one / two:.2f}x"]


@serial_blas()
def main(n=2000, p=10):
    rng = np.random.default_rng(0)
    points = rng.standard_normal((p, n))
    y = rng.standard_normal(n)
    regressors = np.vstack([np.ones(n), points])
    root = np.eye(p) / 2.2
    window = Window(anchors=points, regressors=regressors, row_weights=np.ones(n), root=root)
    weights = window.weights()
    first, second = np.triu_indices(p + 1)
    loss = taylor_loss(window, Terms(first[1:], second[1:]), y, y)
    parameters = rng.standard_normal((n, len(first) - 1))
    multipliers = np.column_stack([-parameters, np.ones(n)])
    cases = {
        "The pair weights": (
            partial(numpy_weights, root, points, points),
            partial(gaussian_weights, root, points, points),
        ),
        "The planes' moments": (
            partial(numpy_moments, regressors, weights),
            partial(moment_matrices, regressors, weights),
        ),
        "A gradient, by a pass over the pairs": (
            partial(numpy_gradient, points.T, y, weights, parameters),
            lambda: -2 * loss.weighted_sums(0.0, multipliers)[:, :-1],
        ),
        "A gradient, from stored moments": (
            partial(numpy_gradient, points.T, y, weights, parameters),
            lambda: loss(parameters)[1],
        ),
    }
    header = ["Sum", "NumPy", "One thread", "Two threads", "Against NumPy", "Two against one"]
    print_table(header, [[name, *compare(*pair)] for name, pair in cases.items()])


if __name__ == "__main__":
    main()
