"""Orders of the rows that look random, but depend only on what the rows hold.

So the order, signs and units of the columns, and the order of the rows, change no subsample, and one row more or less
changes it by at most that row.
"""

import numpy as np
import pandas as pd

from plmstruct.arrays import Floats, Ints, correlations_with
from plmstruct.data.design import Design

_LEAST_UNITS = 200
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly over (0, 1)


def _draws(design: Design) -> Floats:
    """A uniform number for each row: a hash of its values, each as a share of its column's range."""
    extras = [x for x in (design.weights, design.offset, design.time) if x is not None]
    columns = [design.y, *design.values, *extras]
    hashes, keys = np.zeros(design.n, dtype=np.uint64), np.zeros(design.n)
    for x, correlation in zip(columns, correlations_with(design.y, columns)):
        shares = (x.max() - x if correlation < 0 else x - x.min()) / (float(np.ptp(x)) or 1.0)
        hashes += pd.util.hash_array(shares.astype(np.float32))  # single precision hides the rounding of other units
        keys += abs(correlation) * shares
    # Rows that hold the same values, in whichever columns, share a hash. They are spread out by their keys.
    order = np.argsort(keys)
    copy = np.empty(design.n)
    copy[order] = pd.Series(order).groupby(hashes[order], sort=False).cumcount()
    return (hashes / 2.0**64 + _GOLDEN * copy) % 1


def shuffled(design: Design, units: Ints | None = None) -> Ints:
    """The rows, or the ``units`` that they are grouped in, in such an order."""
    draws = _draws(design)
    return np.argsort(draws if units is None else np.bincount(units, draws) % 1)


def subsample(design: Design, size: int) -> Ints:
    """About ``size`` rows: whole clusters, unless that leaves too few to test on; then every cluster is thinned."""
    if design.n <= size:
        return np.arange(design.n)
    for units in (*design.groups[:1], *design.absorb[:1]):
        if (count := (units.max() + 1) * size // design.n) >= _LEAST_UNITS:
            return np.flatnonzero(np.isin(units, shuffled(design, units)[:count]))
    return np.sort(np.argpartition(_draws(design), size)[:size])
