"""Loops over the pairs of anchors and rows. One thread owns each piece of output, so sums never depend on threads."""

import numpy as np
from numba import prange

from plmstruct.arrays import Floats, Ints
from plmstruct.kernels.jit import ParallelKernel

_BLOCK = 48  # products that a thread forms at a time: they stay in cache, and fill a matrix product's registers
_MAX_EXPONENT = 60.0  # a weight below exp(-60) is set to zero
_SQUARINGS = 7
_TAYLOR_DEGREE = 13


@ParallelKernel
def gaussian(anchors: Floats, points: Floats, out: Floats) -> None:
    """out[i, j] = exp(-|anchors[:, i] - points[:, j]|^2), to a relative error of 1e-13."""
    for i in prange(anchors.shape[1]):
        row = out[i]
        for j in range(len(row)):
            row[j] = 0.0
        for column in range(len(points)):
            centre = anchors[column, i]
            values = points[column]
            for j in range(len(row)):
                row[j] += (centre - values[j]) ** 2
        for j in range(len(row)):
            # exp(-t) = exp(-t / 128)^128, with Taylor's series inside. Unlike np.exp, this vectorises.
            exponent = -min(row[j], _MAX_EXPONENT) / 2**_SQUARINGS
            value = 1.0
            for degree in range(_TAYLOR_DEGREE, 0, -1):
                value = 1 + value * exponent * (1 / degree)
            for _ in range(_SQUARINGS):
                value *= value
            row[j] = value if row[j] < _MAX_EXPONENT else 0.0


@ParallelKernel
def product_sums(values: Floats, first: Ints, second: Ints, weights: Floats, out: Floats) -> None:
    """out[a, b, i] = out[b, a, i] = sum_j weights[i, j] values[a, j] values[b, j], for (a, b) in (first, second)."""
    for block in prange((len(first) + _BLOCK - 1) // _BLOCK):
        start = block * _BLOCK
        products = np.empty((min(_BLOCK, len(first) - start), values.shape[1]))
        for k in range(len(products)):
            left = values[first[start + k]]
            right = values[second[start + k]]
            product = products[k]
            for j in range(len(product)):
                product[j] = left[j] * right[j]
        sums = np.dot(products, weights.T)
        for k in range(len(products)):
            a = first[start + k]
            b = second[start + k]
            for i in range(len(weights)):
                out[a, b, i] = out[b, a, i] = sums[k, i]
