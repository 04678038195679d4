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
        span = min((i + 31) // 32 * 32, n)  # whole vectors; the rows past i get no weight
        for j in range(span):
            before[0, j] = residual[i] * residual[j] if j < i else np.float32(0)
            after[j] = one
        for v in range(count):
            a, b, c = (
                relevance[v] * features[v, 0, i],
                relevance[v] * features[v, 1, i],
                relevance[v] * features[v, 2, i],
            )
            for j in range(span):
                similarity[v, j] = a * features[v, 0, j] + b * features[v, 1, j] + c * features[v, 2, j]
            for j in range(span):
                before[v + 1, j] = before[v, j] * (one + similarity[v, j])
        first, second = np.float32(0), np.float32(0)
        for j in range(span):
            first += before[count, j]
            second += before[count, j] * before[count, j]
        out[0, count] += first
        out[1, count] += second
        for back in range(count):
            v = count - 1 - back
            first, second = np.float32(0), np.float32(0)
            for j in range(span):
                slope = before[v, j] * after[j] * similarity[v, j]
                first += slope
                second += slope * before[count, j]
                after[j] *= one + similarity[v, j]
            out[0, v] += first
            out[1, v] += second
