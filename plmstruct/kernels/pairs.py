"""The pairwise loss. Points are variables by rows; one thread owns each anchor, so sums never depend on threads.

For anchor i and row j, with d = x_i - x_j, the local model of y_i - y_j is  a + g'd - d'Hd / 2.  Its parameters are
laid out as (a, g, H[first, second]), where ``first`` and ``second`` list the Hessian's free entries.
"""

import numpy as np
from numba import prange

from plmstruct.arrays import Floats, Ints
from plmstruct.kernels.jit import ParallelKernel

_TILE = 256
_TERMS = 48  # products that a thread forms at a time: they stay in cache, and fill a matrix product's registers
_LAST_EXPONENT = 60.0  # a weight below exp(-60) is set to zero


@ParallelKernel
def gaussian(anchors: Floats, points: Floats, rate: float, out: Floats) -> None:
    """exp(-rate * squared distance), anchors by points: both the pair weights and the kernel matrix."""
    for i in prange(anchors.shape[1]):
        row = out[i]
        for j in range(len(row)):
            row[j] = 0.0
        for v in range(len(points)):
            centre, coordinate = anchors[v, i], points[v]
            for j in range(len(row)):
                row[j] += (centre - coordinate[j]) ** 2
        for j in range(len(row)):
            # exp(-t) as exp(-t / 128)^128, by Taylor's series: right to 1e-13, and unlike np.exp it vectorises.
            step, value = -min(rate * row[j], _LAST_EXPONENT) / 128, 1.0
            for degree in range(13, 0, -1):
                value = 1 + value * step * (1 / degree)
            for _ in range(7):
                value *= value
            row[j] = value if rate * row[j] < _LAST_EXPONENT else 0.0


@ParallelKernel
def product_sums(values: Floats, first: Ints, second: Ints, weights: Floats, out: Floats) -> None:
    """out[k, i] = sum_j weights[i, j] values[first[k], j] values[second[k], j]. One thread owns each block of k."""
    for block in prange((len(first) + _TERMS - 1) // _TERMS):
        start = block * _TERMS
        products = np.empty((min(_TERMS, len(first) - start), values.shape[1]))
        for k in range(len(products)):
            a, b, product = values[first[start + k]], values[second[start + k]], products[k]
            for j in range(len(product)):
                product[j] = a[j] * b[j]
        np.dot(products, weights.T, out[start : start + len(products)])


@ParallelKernel
def score_maps(
    products: Floats, planes: Floats, regressors: Floats, weights: Floats, features: Floats, out: Floats
) -> None:
    """out[e, k, j] = sum_i features[k, i] weights[i, j] (products[e, j] - planes[e, i] . regressors[:, j])."""
    for e in prange(len(products)):
        left, product = np.dot(planes[e], regressors), products[e]
        for i in range(len(left)):
            row, weight = left[i], weights[i]
            for j in range(len(row)):
                row[j] = weight[j] * (product[j] - row[j])
        np.dot(features, left, out[e])


@ParallelKernel
def add_moments(
    anchors: Floats,
    anchor_y: Floats,
    points: Floats,
    y: Floats,
    weights: Floats,
    first: Ints,
    second: Ints,
    out: Floats,
) -> None:
    """Add to ``out[i]`` the weighted cross-products of the local model's regressors and, last, its target."""
    p, size = len(points), out.shape[1]
    for i in prange(anchors.shape[1]):
        gaps, terms, product = np.empty((p, _TILE)), np.empty((size, _TILE)), np.empty((size, size))
        root = terms[0]
        for start in range(0, len(y), _TILE):
            count = min(_TILE, len(y) - start)
            for j in range(_TILE):
                root[j] = np.sqrt(weights[i, start + j]) if j < count else 0.0
                terms[size - 1, j] = root[j] * (anchor_y[i] - y[start + j]) if j < count else 0.0
            for v in range(p):
                for j in range(_TILE):
                    gaps[v, j] = anchors[v, i] - points[v, start + j] if j < count else 0.0
                    terms[1 + v, j] = root[j] * gaps[v, j]
            for k in range(len(first)):
                a, b, target = terms[1 + first[k]], gaps[second[k]], terms[1 + p + k]
                half = -0.5 if first[k] == second[k] else -1.0
                for j in range(_TILE):
                    target[j] = half * a[j] * b[j]
            np.dot(terms, terms.T, product)
            for a_index in range(size):
                for b_index in range(size):
                    out[i, a_index, b_index] += product[a_index, b_index]


@ParallelKernel
def apply_moments(moments: Floats, parameters: Floats, out: Floats) -> None:
    for i in prange(len(moments)):
        for a in range(out.shape[1]):
            total = 0.0
            for b in range(out.shape[1]):
                total += moments[i, a, b] * parameters[i, b]
            out[i, a] = total


@ParallelKernel
def add_pair_sums(
    anchors: Floats,
    anchor_y: Floats,
    points: Floats,
    y: Floats,
    weights: Floats,
    first: Ints,
    second: Ints,
    parameters: Floats,
    out: Floats,
) -> None:
    """Add to ``out[i]`` the weighted sums of the residual times each regressor and, last, times itself."""
    p = len(points)
    for i in prange(anchors.shape[1]):
        gaps, residual, scaled = np.empty((p, _TILE)), np.empty(_TILE), np.empty(_TILE)
        for start in range(0, len(y), _TILE):
            count = min(_TILE, len(y) - start)
            response, weight = y[start : start + count], weights[i, start : start + count]
            level = anchor_y[i] - parameters[i, 0]
            for j in range(count):
                residual[j] = level - response[j]
            for v in range(p):
                gap, coordinate = gaps[v], points[v, start : start + count]
                centre, slope = anchors[v, i], parameters[i, 1 + v]
                for j in range(count):
                    gap[j] = centre - coordinate[j]
                    residual[j] -= slope * gap[j]
            for k in range(len(first)):
                curvature = parameters[i, 1 + p + k] * (0.5 if first[k] == second[k] else 1.0)
                if curvature != 0.0:
                    a, b = first[k], second[k]
                    for j in range(count):
                        residual[j] += curvature * gaps[a, j] * gaps[b, j]
            total, squares = 0.0, 0.0
            for j in range(count):
                scaled[j] = weight[j] * residual[j]
                total += scaled[j]
                squares += scaled[j] * residual[j]
            out[i, 0] += total
            out[i, -1] += squares
            for v in range(p):
                gap, total = gaps[v], 0.0
                for j in range(count):
                    total += scaled[j] * gap[j]
                out[i, 1 + v] += total
            for k in range(len(first)):
                a, b, total = first[k], second[k], 0.0
                for j in range(count):
                    total += scaled[j] * gaps[a, j] * gaps[b, j]
                out[i, 1 + p + k] -= total * (0.5 if first[k] == second[k] else 1.0)
