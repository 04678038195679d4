"""Factoring and searching Gram matrices."""

import math

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.kernels.jit import kernel


@kernel
def whiten(gram: Floats, floor: Floats, out: Floats) -> None:
    """Fill the zeroed ``out`` with a lower-triangular W such that W gram W' is diagonal with ones.

    A column with at most ``floor`` of its square left after the earlier ones gets a row of zeros.
    """
    size = len(gram)
    overlap = np.empty(size)
    for j in range(size):
        row, target = out[j], gram[j]
        left = target[j]
        for k in range(j):
            earlier, total = out[k], 0.0
            for i in range(k + 1):
                total += earlier[i] * target[i]
            overlap[k] = total
            left -= total * total
        if left > floor[j]:
            scale = 1.0 / np.sqrt(left)
            row[j] = scale
            for k in range(j):
                earlier, step = out[k], overlap[k] * scale
                for i in range(k + 1):
                    row[i] -= step * earlier[i]


def whitener_of(gram: Floats, floor: Floats) -> Floats:
    out = np.zeros(gram.shape)
    whiten(np.ascontiguousarray(gram), floor, out)
    return out


@kernel
def surprise(statistic: float, df: float) -> float:
    """Minus the logarithm of a chi-squared p-value, by the saddlepoint approximation; 0 below the mean."""
    ratio = statistic / df if df else 0.0
    if ratio <= 1.001:
        return 0.0
    root = math.sqrt(df * (ratio - 1 - math.log(ratio)))
    z = root + math.log((ratio - 1) * math.sqrt(df / 2) / root) / root
    return -math.log(0.5 * math.erfc(z / math.sqrt(2))) if z < 30 else z * z / 2 + math.log(2.5066 * z)


@kernel
def best_surprises(squares: Floats, cells: Ints, prices: Floats, least: float, best: Floats, level: Ints) -> None:
    """Each term's greatest surprise less ``prices[level]``, and that level, from its columns' squared scores.

    ``cells`` gives each column's term times the number of levels, plus its level. Levels are nested. A surprise
    is seldom much above half of its statistic, so a statistic below ``least`` is given none.
    """
    sums, counts = np.zeros(len(best) * len(prices)), np.zeros(len(best) * len(prices))
    for c in range(len(squares)):
        sums[cells[c]] += squares[c]
        counts[cells[c]] += 1
    for t in range(len(best)):
        total, count, best[t], level[t] = 0.0, 0.0, -np.inf, 0
        for j in range(len(prices)):
            total, count = total + sums[t * len(prices) + j], count + counts[t * len(prices) + j]
            found = (surprise(total, count) if total >= least else 0.0) - prices[j]
            if found > best[t]:
                best[t], level[t] = found, j


@kernel
def forward_select(
    gram: Floats,
    scores: Floats,
    total: float,
    df: float,
    floor: Floats,
    starts: Ints,
    prices: Floats,
    room: int,
    taken: Ints,
) -> Ints:
    """Greedy least squares on leading runs of each term's columns. Returns the terms in the order taken.

    The response has these ``scores`` and a sum of squares ``total``. Term t has columns ``starts[t]:starts[t + 1]``.
    A run that ends at column c is taken if the surprise of its likelihood ratio exceeds ``prices[c]``, and all runs
    fit in ``room`` columns. ``taken[t]`` receives its length.
    """
    size, widest = len(scores), (starts[1:] - starts[:-1]).max()
    scores = scores.copy()
    blocks, trial = np.zeros((size, widest)), np.empty((widest + 1, widest + 1))
    for t in range(len(taken)):
        for j in range(starts[t], starts[t + 1]):
            for k in range(starts[t], j + 1):
                blocks[j, k - starts[t]] = gram[j, k]
    factor, rank = np.empty((min(room, size), size)), 0
    order, count = np.empty(len(taken), np.int64), 0
    while True:
        best, best_term, best_end = 0.0, -1, 0
        for t in range(len(taken)):
            first, explained, used = starts[t], 0.0, 0
            for j in range(0 if taken[t] else min(starts[t + 1] - first, room)):
                row = trial[j]  # a row of the Cholesky factor; the diagonal holds inverses
                left, score = blocks[first + j, j], scores[first + j]
                for k in range(j):
                    entry, earlier = blocks[first + j, k], trial[k]
                    for i in range(k):
                        entry -= row[i] * earlier[i]
                    row[k] = entry * earlier[k]
                    left -= row[k] * row[k]
                    score -= row[k] * trial[widest, k]
                row[j] = 1 / math.sqrt(left) if left > floor[first + j] else 0.0
                trial[widest, j] = score * row[j]
                explained, used = explained + trial[widest, j] ** 2, used + (row[j] > 0)
                if prices[first + j] < np.inf:
                    ratio = (df - used / 2 - 1) * math.log(total / max(total - explained, 1e-14 * total))
                    net = surprise(ratio, float(used)) - prices[first + j]
                    if net > best * (1 + 1e-6):  # of terms that say the same, rounding must not pick one
                        best, best_term, best_end = net, t, first + j + 1
        if best_term < 0:
            return order[:count]
        for c in range(starts[best_term], best_end):
            row = factor[rank]
            for j in range(size):
                row[j] = gram[c, j]
            for k in range(rank):
                earlier, overlap = factor[k], factor[k, c]
                for j in range(size):
                    row[j] -= overlap * earlier[j]
            if row[c] <= floor[c]:
                continue
            inverse = 1 / math.sqrt(row[c])
            effect = scores[c] * inverse
            for j in range(size):
                row[j] *= inverse
                scores[j] -= effect * row[j]
            for t in range(len(taken)):
                for j in range(starts[t], starts[t] if taken[t] else starts[t + 1]):
                    for k in range(starts[t], j + 1):
                        blocks[j, k - starts[t]] -= row[j] * row[k]
            total, df, rank = max(total - effect * effect, 1e-14 * total), df - 1, rank + 1
        taken[best_term] = best_end - starts[best_term]
        order[count] = best_term
        count, room = count + 1, room - taken[best_term]
