"""The compiled gradient of the pair sum against NumPy, at n = 2,000 and p = 10: python -m benchmarks.kernels"""

import numba
import numpy as np

from benchmarks.common import print_table, seconds
from plmstruct.hessian.loss import MatrixFreeLoss, Pairs
from plmstruct.runtime import serial_blas


def numpy_gradient(data, parameters, weights):
    """Batched matrix products over 20 anchors at a time, which keeps the temporaries in cache."""
    X, (p, n), gradient = data.points.T, data.points.shape, np.empty_like(parameters)
    H = np.zeros((n, p, p))
    H[:, data.first, data.second] = H[:, data.second, data.first] = parameters[:, p:]
    for start in range(0, n, 20):
        at = slice(start, start + 20)
        d = X[at, None] - X
        residual = data.y[at, None] - data.y + np.einsum("ijp,ijp->ij", d, d @ H[at] / 2 - parameters[at, None, :p])
        scaled = (weights[at] * residual)[:, :, None] * d
        gradient[at, :p] = -scaled.sum(axis=1)
        gradient[at, p:] = (scaled.transpose(0, 2, 1) @ d * (1 - np.eye(p) / 2))[:, data.first, data.second]
    return 2 * gradient / data.count


def main(n=2000, p=10):
    rng = np.random.default_rng(0)
    points, y = rng.standard_normal((p, n)), rng.standard_normal(n)
    data = Pairs(points, y, points, y, None, np.full(p, 2.2), *map(np.array, np.triu_indices(p)), local_intercept=False)
    parameters, compiled = rng.standard_normal((n, data.size)), {}
    weights = np.hstack([chunk[2] for chunk in data.chunks()])
    plain = seconds(lambda: numpy_gradient(data, parameters, weights), 5)
    with serial_blas():
        loss = MatrixFreeLoss(data)
        np.testing.assert_allclose(loss(parameters)[1], numpy_gradient(data, parameters, weights), atol=1e-12)
        for threads in (1, 2):
            numba.set_num_threads(threads)
            compiled[threads] = seconds(lambda: loss(parameters), 20)
    times = [f"{time * 1e3:.0f} ms" for time in (plain, compiled[1], compiled[2])]
    ratios = [f"{plain / compiled[2]:.1f}x", f"{compiled[1] / compiled[2]:.2f}x"]
    print_table(["NumPy", "One thread", "Two threads", "Against NumPy", "Two against one"], [times + ratios])


if __name__ == "__main__":
    main()
