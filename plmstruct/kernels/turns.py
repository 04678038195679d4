"""Whether one column, read in the order of another, traces a simple curve or a few steps."""

import numpy as np

from plmstruct.arrays import Floats, Ints, Mask
from plmstruct.kernels.jit import kernel


@kernel
def count_turns(x: Floats, order: Ints, y: Floats, tolerance: float, steps: bool, most: int) -> int:
    """How often ``y`` changes direction as ``x`` grows or, with ``steps``, how often it changes at all.

    ``order`` sorts ``x``. Moves within ``tolerance`` do not count. Returns ``most + 1`` as soon as the count passes
    ``most``, or ``y`` takes two values at one ``x``.
    """
    count, direction, start = 0, 0, 0
    peak = trough = 0.0
    while start < len(order):
        low = high = y[order[start]]
        end = start + 1
        while end < len(order) and x[order[end]] == x[order[start]]:
            low, high = min(low, y[order[end]]), max(high, y[order[end]])
            if high - low > tolerance:
                return most + 1
            end += 1
        peak, trough = (low, low) if start == 0 else (max(peak, low), min(trough, low))
        move = 1 if low - trough > tolerance else -1 if peak - low > tolerance else 0
        if move != 0 and (steps or move != direction):
            count += steps or direction != 0
            if count > most:
                return most + 1
        if move != 0:
            direction, peak, trough = move, low, low
        start = end
    return count


@kernel
def simple_pairs(values: Floats, parents: Ints, orders: Ints, tolerances: Floats, steps: Mask, most: Ints) -> Mask:
    """Parents by variables: whether ``count_turns`` stays within each variable's ``most``.

    ``values`` is variables by rows, and ``orders`` sorts each of the ``parents``.
    """
    simple = np.zeros((len(parents), len(values)), dtype=np.bool_)
    for j, a in enumerate(parents):
        for b in range(len(values)):
            if b != a and most[b] >= 0:
                simple[j, b] = count_turns(values[a], orders[j], values[b], tolerances[b], steps[b], most[b]) <= most[b]
    return simple
