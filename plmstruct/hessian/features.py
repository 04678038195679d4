"""The reproducing kernel, as a low-rank map from points to features."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack, solve_triangular

from plmstruct.arrays import Floats
from plmstruct.kernels.pairs import gaussian

KERNELS = ("gaussian", "linear")


def gaussian_matrix(anchors: Floats, points: Floats, rate: float) -> Floats:
    out = np.empty((anchors.shape[1], points.shape[1]))
    gaussian(anchors, points, float(rate), out, work=5.0 * out.size)
    return out


def kernel_matrix(kernel: str, width: float, anchors: Floats, points: Floats) -> Floats:
    if kernel == "linear":
        return 1 + anchors.T @ points / width**2
    return gaussian_matrix(anchors, points, 0.5 / width**2)


@dataclass(frozen=True)
class FeatureMap:
    """Features whose inner products are the kernel's values."""

    kernel: str
    width: float
    landmarks: Floats
    transform: Floats

    @classmethod
    def whole(cls, width: float, anchors: Floats) -> "FeatureMap":
        """Nystrom features of the Gaussian kernel. They are not orthogonal, which saves most of the cost of ``fit``."""
        factor, pivots, count, _ = lapack.dpstrf(
            kernel_matrix("gaussian", width, anchors, anchors), tol=1e-8, lower=True
        )
        inverse = lapack.dtrtri(np.tril(factor[:count, :count]), lower=True)[0]
        return cls("gaussian", width, anchors.take(pivots[:count] - 1, axis=1), inverse.T)

    @classmethod
    def fit(cls, kernel: str, width: float, anchors: Floats, rank: int) -> "FeatureMap":
        """The ``rank`` leading features, which are orthogonal on the anchors."""
        matrix = kernel_matrix(kernel, width, anchors, anchors)
        factor, pivots, found, _ = lapack.dpstrf(matrix, tol=1e-12, lower=True)
        # Pivoting starts with remote points, so take extra landmarks and keep the leading directions among them.
        count = min(found, 3 * rank)
        factor = np.tril(factor[:, :count])
        rotation = np.linalg.eigh(factor.T @ factor)[1][:, ::-1][:, :rank]
        transform = solve_triangular(factor[:count], rotation, lower=True, trans="T", check_finite=False)
        return cls(kernel, width, anchors.take(pivots[:count] - 1, axis=1), transform)

    def __call__(self, points: Floats) -> Floats:
        """Points by features."""
        landmarks, points = np.array(self.landmarks, order="C"), np.array(points, order="C")
        return kernel_matrix(self.kernel, self.width, landmarks, points).T @ self.transform
