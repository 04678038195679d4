"""Subsamples that depend on what the rows hold, not on their order or on a seed."""

import numpy as np

from plmstruct.arrays import Ints
from plmstruct.data.design import Design

SUBSAMPLE_ROWS = 4_000  # enough for whatever need only be roughly right
_MIN_UNITS = 200


def shuffled(design: Design, units: Ints | None = None) -> Ints:
    """The rows, or the ``units`` that they are grouped in, in an order that looks random."""
    return np.argsort(design.draws if units is None else np.bincount(units, design.draws) % 1)


def subsample(design: Design, size: int) -> Ints:
    """About ``size`` rows: whole clusters, unless that leaves too few to test on; then every cluster is thinned."""
    if design.n <= size:
        return np.arange(design.n)
    for units in (*design.groups[:1], *design.absorb[:1]):
        count = (units.max() + 1) * size // design.n
        if count >= _MIN_UNITS:
            return np.flatnonzero(np.isin(units, shuffled(design, units)[:count]))
    return np.sort(np.argpartition(design.draws, size)[:size])
