"""A number for each row that looks random, but depends only on what the row holds.

So the order, signs and units of the columns, and the order of the rows, change no subsample that is drawn by these
numbers, and one row more or less changes it by at most that row.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from plmstruct.arrays import Floats, correlations_with

_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly over (0, 1)


def uniform_draws(columns: Sequence[Floats]) -> Floats:
    """A hash of each row's values, each as a share of its column's range. The first column is the response."""
    count = len(columns[0])
    hashes, keys = np.zeros(count, dtype=np.uint64), np.zeros(count)
    for x, correlation in zip(columns, correlations_with(columns[0], columns)):
        shares = (x.max() - x if correlation < 0 else x - x.min()) / (float(np.ptp(x)) or 1.0)
        hashes += pd.util.hash_array(shares.astype(np.float32))  # single precision hides the rounding of other units
        keys += abs(correlation) * shares
    draws = hashes / 2.0**64
    if np.diff(np.sort(hashes)).all():
        return draws
    # Rows that hold the same values, in whichever columns, share a hash. They are spread out by their keys.
    order = np.argsort(keys)
    draws[order] += _GOLDEN * pd.Series(order).groupby(hashes[order], sort=False).cumcount().to_numpy()
    return draws % 1
