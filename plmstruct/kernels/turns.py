"""Whether one column, read in the order of another, traces a simple curve or a few steps."""

import numpy as np

from plmstruct.arrays import Floats, Ints, Mask
from plmstruct.kernels.jit import kernel


@kernel
def count_turns(x: Floats, order: Ints, ys: Floats, tolerance: float, is_step: Mask, most: Ints) -> Ints:
    """How often each row of ``ys`` changes direction as ``x`` grows or, where ``is_step``, changes at all.

    ``order`` sorts ``x``. Differences within ``tolerance`` are ignored. The count is ``most + 1`` for a row that
    passes its ``most``, or that takes two values at one ``x``.
    """
    turns = np.zeros(len(ys), dtype=np.int64)
    for j, y in enumerate(ys):
        direction = 0
        first_at_x = order[0]
        peak = trough = y[first_at_x]  # since the last move
        for row in order:
            if x[row] != x[first_at_x]:
                first_at_x = row
                peak = max(peak, y[row])
                trough = min(trough, y[row])
                move = int(y[row] - trough > tolerance) - int(peak - y[row] > tolerance)
                if move != 0:
                    turns[j] += is_step[j] or move == -direction
                    direction = move
                    peak = trough = y[row]
            elif abs(y[row] - y[first_at_x]) > tolerance:
                turns[j] = most[j] + 1
            if turns[j] > most[j]:
                break
    return turns
