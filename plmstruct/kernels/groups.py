"""Sums and corrections within fixed-effect levels and clusters. Arrays are columns by rows."""

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.kernels.jit import kernel


@kernel
def add_level_sums(matrix: Floats, codes: Ints, weights: Floats, sums: Floats) -> None:
    for c in range(len(matrix)):
        for f in range(len(codes)):
            for i in range(matrix.shape[1]):
                sums[c, codes[f, i]] += weights[i] * matrix[c, i]


@kernel
def subtract_effects(column: Floats, codes: Ints, effects: Floats) -> None:
    for f in range(len(codes)):
        for i in range(len(column)):
            column[i] -= effects[codes[f, i]]


@kernel
def jackknife_residuals(basis: Floats, bounds: Ints, residual: Floats) -> None:
    """Turn each cluster's residuals, in place, into those of a fit without that cluster.

    ``basis`` is rows by orthonormal columns. This solves (I - H) u = e with the cluster's block of the hat matrix, by
    conjugate gradients, which leave alone any direction that the cluster fits exactly.
    """
    left, direction, image = residual.copy(), residual.copy(), residual.copy()
    loading = np.empty(basis.shape[1])
    for g in range(len(bounds) - 1):
        rows = range(bounds[g], bounds[g + 1])
        size = 0.0
        for i in rows:
            size += left[i] * left[i]
            residual[i] = 0.0
        goal = 1e-24 * size
        for _ in range(2 * len(loading) + 2):
            if size <= goal:
                break
            for c in range(len(loading)):
                loading[c] = 0.0
            for i in rows:
                for c in range(len(loading)):
                    loading[c] += basis[i, c] * direction[i]
            curvature, length = 0.0, 0.0
            for i in rows:
                fitted = 0.0
                for c in range(len(loading)):
                    fitted += basis[i, c] * loading[c]
                image[i] = direction[i] - fitted
                curvature += direction[i] * image[i]
                length += direction[i] * direction[i]
            if curvature <= 1e-7 * length:
                break
            step, previous, size = size / curvature, size, 0.0
            for i in rows:
                residual[i] += step * direction[i]
                left[i] -= step * image[i]
                size += left[i] * left[i]
            for i in rows:
                direction[i] = left[i] + size / previous * direction[i]
