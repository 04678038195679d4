"""Factoring and searching Gram matrices."""

import math

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.kernels.jit import inner_kernel, kernel

_ROUNDING = 1e-14  # share of a sum of squares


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
    whiten(gram.copy(), floor, out)  # a view, or one that is read-only, would be compiled for anew
    return out


@kernel
def log_p_value(statistic: float, df: float) -> float:
    """The logarithm of a chi-squared p-value, by the saddlepoint approximation; 0 below the mean."""
    ratio = statistic / df if df else 0.0
    if ratio <= 1.001:
        return 0.0
    root = math.sqrt(df * (ratio - 1 - math.log(ratio)))
    z = root + math.log((ratio - 1) * math.sqrt(df / 2) / root) / root
    if z < 30:
        return math.log(math.erfc(z / math.sqrt(2)) / 2)
    return -z * z / 2 - math.log(math.sqrt(2 * math.pi) * z)


@kernel
def least_log_p(squares: Floats, cells: Ints, log_shares: Floats, least: float, log_p: Floats, best: Ints) -> None:
    """From its columns' squared scores, each term's least log p-value over its nested resolutions, and the best one.

    ``cells`` gives each column's term times the number of resolutions, plus its resolution. A p-value is divided by
    its resolution's share. To save time, a statistic below ``least`` gets the p-value 1.
    """
    resolutions = len(log_shares)
    sums = np.zeros(len(log_p) * resolutions)
    counts = np.zeros(len(log_p) * resolutions)
    for c in range(len(squares)):
        sums[cells[c]] += squares[c]
        counts[cells[c]] += 1
    for t in range(len(log_p)):
        statistic = df = 0.0
        log_p[t] = np.inf
        for j in range(resolutions):
            statistic += sums[t * resolutions + j]
            df += counts[t * resolutions + j]
            found = (log_p_value(statistic, df) if statistic >= least else 0.0) - log_shares[j]
            if found < log_p[t]:
                log_p[t] = found
                best[t] = j


@inner_kernel
def _best_run(
    own: Floats, scores: Floats, floor: Floats, max_log_p: Floats, total: float, df: float, factor: Floats
) -> tuple[float, int]:
    """Of the leading runs of one term's columns, by how much the best beats its ``max_log_p``, and its length.

    ``own`` is the term's Gram matrix. ``factor`` is space for its Cholesky factor, with inverses on the diagonal, and
    for the columns' effects in the last row.
    """
    best = explained = rank = 0.0
    length = 0
    effects = factor[-1]
    for j in range(len(scores)):
        row = factor[j]
        left = own[j, j]
        score = scores[j]
        for k in range(j):
            entry = own[j, k]
            for i in range(k):
                entry -= row[i] * factor[k, i]
            row[k] = entry * factor[k, k]
            left -= row[k] * row[k]
            score -= row[k] * effects[k]
        row[j] = 1 / math.sqrt(left) if left > floor[j] else 0.0
        effects[j] = score * row[j]
        explained += effects[j] ** 2
        rank += 1 - floor[j] / left if left > floor[j] else 0.0
        if max_log_p[j] > -np.inf:
            # The likelihood ratio statistic, with Bartlett's correction.
            statistic = (df - rank / 2 - 1) * math.log(total / max(total - explained, _ROUNDING * total))
            margin = max_log_p[j] - log_p_value(statistic, rank)
            if margin > best:
                best = margin
                length = j + 1
    return best, length


@kernel
def forward_select(
    gram: Floats,
    scores: Floats,
    total: float,
    df: float,
    floor: Floats,
    starts: Ints,
    max_log_p: Floats,
    spare: int,
    taken: Ints,
) -> tuple[Ints, float]:
    """Greedy least squares on leading runs of each term's columns.

    Returns the terms in the order taken, and the sum of the margins by which their log p-values passed.

    The response has these ``scores`` and a sum of squares ``total``. Term t has columns ``starts[t]:starts[t + 1]``.
    A run that ends at column c is taken if its log p-value is below ``max_log_p[c]``, and all runs fit in ``spare``
    columns. ``taken[t]`` receives its length.
    """
    size = len(scores)
    scores = scores.copy()
    widest = 0
    for t in range(len(taken)):
        widest = max(widest, starts[t + 1] - starts[t])
    own = np.zeros((size, widest))  # each term's Gram matrix, net of the columns taken
    for t in range(len(taken)):
        for j in range(starts[t], starts[t + 1]):
            for k in range(starts[t], j + 1):
                own[j, k - starts[t]] = gram[j, k]
    space = np.empty((widest + 1, widest + 1))
    factor = np.empty((min(spare, size), size))  # Cholesky's, a row for each column taken
    order = np.empty(len(taken), np.int64)
    rank = count = 0
    gain = 0.0
    while True:
        best = 0.0
        chosen = length = 0
        for t in range(len(taken)):
            at = slice(starts[t], starts[t] if taken[t] else min(starts[t + 1], starts[t] + spare))
            margin, run = _best_run(own[at], scores[at], floor[at], max_log_p[at], total, df, space)
            if margin > best * (1 + 1e-4):  # of terms that say the same, rounding must not pick one
                best, chosen, length = margin, t, run
        if not length:
            return order[:count], gain
        gain += best
        taken[chosen] = length
        order[count] = chosen
        count += 1
        spare -= length
        for c in range(starts[chosen], starts[chosen] + length):
            row = factor[rank]
            for j in range(size):
                row[j] = gram[c, j]
            for k in range(rank):
                earlier = factor[k]
                overlap = earlier[c]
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
                        own[j, k - starts[t]] -= row[j] * row[k]
            total = max(total - effect * effect, _ROUNDING * total)
            df -= 1
            rank += 1
