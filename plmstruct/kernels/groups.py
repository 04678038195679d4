"""Sums and corrections within fixed-effect levels and clusters. Arrays are columns by rows."""

import numpy as np
from numpy.typing import NDArray

from plmstruct.arrays import Floats, Ints
from plmstruct.kernels.jit import kernel

FINEST_GRID = 1024

Cells = NDArray[np.int16]


@kernel
def add_level_sums(matrix: Floats, codes: Ints, weights: Floats, sums: Floats) -> None:
    """``sums`` is levels by columns, so that a row touches one stretch of memory."""
    for f in range(len(codes)):
        for i in range(matrix.shape[1]):
            own = sums[codes[f, i]]
            weight = weights[i]
            for c in range(len(matrix)):
                own[c] += weight * matrix[c, i]


@kernel
def subtract_effects(matrix: Floats, codes: Ints, effects: Floats, at: Ints, factors: Floats) -> None:
    """``effects`` is levels by columns, among which those of the matrix are ``at``."""
    for f in range(len(codes)):
        for i in range(matrix.shape[1]):
            own = effects[codes[f, i]]
            factor = factors[i]
            for c in range(len(matrix)):
                matrix[c, i] -= factor * own[np.uint64(at[c])]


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


@kernel
def cell_statistics(first: Cells, second: Cells, residuals: Floats, out: Floats) -> None:
    """How alike the residuals are within the cells of nested grids, each with a quarter of the cells of the one before.

    A row's cell in the finest, of FINEST_GRID cells, is ``first + second``. ``out`` is residuals by grids. It receives
    the z statistic of the sum over cells of ((sum e)^2 - sum e^2) / rows, whose mean is zero for independent rows.
    """
    for k in range(len(residuals)):
        sums = np.zeros((FINEST_GRID, 4))  # of the powers 0, 1, 2 and 4
        for i in range(len(first)):
            own = sums[np.uint64(first[i] + second[i])]
            residual = residuals[k, i]
            square = residual * residual
            own[0] += 1
            own[1] += residual
            own[2] += square
            own[3] += square * square
        size = FINEST_GRID
        for grid in range(out.shape[1]):
            statistic = variance = 0.0
            for cell in range(size):
                weight = 1 / (sums[cell, 0] + (sums[cell, 0] == 0))
                statistic += (sums[cell, 1] * sums[cell, 1] - sums[cell, 2]) * weight
                variance += 2 * (sums[cell, 2] * sums[cell, 2] - sums[cell, 3]) * weight * weight
            out[k, grid] = statistic / np.sqrt(abs(variance) + 1e-300)
            size //= 4
            for cell in range(size):
                at = 4 * cell
                for j in range(4):
                    sums[cell, j] = sums[at, j] + sums[at + 1, j] + sums[at + 2, j] + sums[at + 3, j]
