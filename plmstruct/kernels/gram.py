"""Factoring and searching Gram matrices."""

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
def _eliminate(gram: Floats, pivot: int, first: int) -> None:
    source = gram[pivot]
    for j in range(first, len(gram)):
        if j != pivot:
            row, ratio = gram[j], gram[j, pivot] / source[pivot]
            for k in range(len(row)):
                row[k] -= ratio * source[k]
    for k in range(len(source)):
        source[k] = 0.0


@kernel
def forward_select(gram: Floats, floor: Floats, starts: Ints, price: Floats, df: float, room: int, taken: Ints) -> None:
    """Greedily take leading runs of groups of columns, while the likelihood-ratio gain exceeds the price.

    ``gram`` has the response last, and is destroyed. Group g is columns ``starts[g]:starts[g + 1]``; ``price[c]`` is
    that of its columns up to c, infinite where a run may not end. ``taken[g]`` receives the length taken.
    """
    response = len(gram) - 1
    exact = 1e-12 * gram[response, response]
    while gram[response, response] > exact:
        total = gram[response, response]
        best, best_group, best_end = 0.0, -1, 0
        for g in range(len(taken)):
            first = starts[g] + taken[g]
            size = min(starts[g + 1] - first, room)
            paid = price[first - 1] if taken[g] else 0.0
            trial = np.empty((size + 1, size + 1))
            for j in range(size + 1):
                for k in range(size + 1):
                    trial[j, k] = gram[first + j if j < size else response, first + k if k < size else response]
            for j in range(size):
                if trial[j, j] > floor[first + j]:
                    _eliminate(trial, j, j + 1)
                net = (df - j / 2) * np.log(total / max(trial[size, size], exact)) - price[first + j] + paid
                if net > best:
                    best, best_group, best_end = net, g, first + j + 1
        if best_group < 0:
            return
        for c in range(starts[best_group] + taken[best_group], best_end):
            if gram[c, c] > floor[c]:
                _eliminate(gram, c, np.int64(0))
                df -= 1
            taken[best_group] += 1
            room -= 1
