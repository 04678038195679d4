"""How alike the residuals of rows are that a product kernel calls alike."""

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.kernels.jit import kernel


@kernel
def alignment(features: Floats, relevance: Floats, residual: Floats, out: Floats) -> None:
    """Sums over pairs of t = e_i e_j K_ij and of t^2, where K is the product over variables of 1 + relevance * k.

    ``features`` is variables by 3 by rows, and k is their inner product. ``out[:, -1]`` receives the two sums, and
    ``out[:, v]`` the derivatives of the first and of half the second in the log of variable v's relevance.
    """
    count, n = len(features), len(residual)
    similarity, before = np.empty((count, n), np.float32), np.empty((count + 1, n), np.float32)
    after, one = np.empty(n, np.float32), np.float32(1)
    for i in range(1, n):
        for j in range(i):
            before[0, j] = residual[i] * residual[j]
            after[j] = one
        for v in range(count):
            a, b, c = features[v, 0], features[v, 1], features[v, 2]
            ai, bi, ci = relevance[v] * a[i], relevance[v] * b[i], relevance[v] * c[i]
            k, source, target = similarity[v], before[v], before[v + 1]
            for j in range(i):
                k[j] = ai * a[j] + bi * b[j] + ci * c[j]
            for j in range(i):
                target[j] = source[j] * (one + k[j])
        pair = before[count]
        first, second = np.float32(0), np.float32(0)
        for j in range(i):
            first += pair[j]
            second += pair[j] * pair[j]
        out[0, count] += first
        out[1, count] += second
        for v in range(count - 1, -1, -1):
            k, source = similarity[v], before[v]
            first, second = np.float32(0), np.float32(0)
            for j in range(i):
                slope = source[j] * after[j] * k[j]
                first += slope
                second += slope * pair[j]
                after[j] *= one + k[j]
            out[0, v] += first
            out[1, v] += second
