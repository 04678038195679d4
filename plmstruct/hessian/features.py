"""The reproducing kernel, as a map from points to features whose inner products are the kernel's values."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from plmstruct.arrays import Floats
from plmstruct.hessian.window import gaussian_weights

KERNELS = ("gaussian", "linear")

_TOLERANCE = 1e-10  # of the kernel's values that the features may miss


def _kernel_matrix(kernel: str, root: Floats, left: Floats, right: Floats) -> Floats:
    """exp(-d'Md / 2) or 1 + x'Mz in the metric M = root' root, as left points by right points."""
    if kernel == "linear":
        return 1 + (root @ left).T @ (root @ right)
    return gaussian_weights(root / np.sqrt(2), left, right)


@dataclass(frozen=True)
class FeatureMap:
    """Nystrom features: the kernel's values at the landmarks, times ``transform``."""

    kernel: str
    root: Floats
    landmarks: Floats  # columns by landmarks
    transform: Floats  # landmarks by features

    @classmethod
    def of(cls, kernel: str, root: Floats, points: Floats) -> "FeatureMap":
        """Features that reproduce the kernel among ``points``. A pivoted Cholesky factor picks the landmarks."""
        matrix = _kernel_matrix(kernel, root, points, points)
        factor, pivots, count, _ = lapack.dpstrf(matrix, tol=_TOLERANCE, lower=True)
        inverse, _ = lapack.dtrtri(np.tril(factor[:count, :count]), lower=True)
        return cls(kernel, root, points[:, pivots[:count] - 1], inverse.T)

    def __call__(self, points: Floats) -> Floats:
        """Points by features."""
        return (self.transform.T @ _kernel_matrix(self.kernel, self.root, self.landmarks, points)).T

    def combined(self, matrix: Floats) -> "FeatureMap":
        """The map to these features times ``matrix``."""
        return replace(self, transform=self.transform @ matrix)

    def leading(self, points: Floats, rank: int, min_share: float = 0.0) -> "FeatureMap":
        """The first ``rank`` principal components on ``points``, less those under ``min_share`` of the first's size."""
        features = self(points)
        sizes, axes = np.linalg.eigh(features.T @ features)
        large_axes = axes[:, sizes > min_share * sizes[-1]]
        return self.combined(large_axes[:, -rank:])
