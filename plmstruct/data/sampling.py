"""Subsamples that depend on what the rows hold, not on their order."""

import numpy as np

from plmstruct.arrays import Floats, Ints, standardised
from plmstruct.data.design import Design

_LEAST_UNITS = 200


def _keys(design: Design) -> Floats:
    """A number for each row that differs between rows, whatever the units, signs and order of the columns.

    It is the standardised response, plus each standardised column times its correlation with the response.
    """
    response = standardised(design.y)
    keys = np.pi * response
    extras = (x for x in (design.weights, design.offset, design.time) if x is not None)
    for column in map(standardised, (*design.values, *extras)):
        keys += column * (column @ response / design.n)
    return keys


def shuffled(design: Design, rng: np.random.Generator, units: Ints | None = None) -> Ints:
    """A random order of the rows, or of the ``units`` that they are grouped in."""
    keys = _keys(design)
    order = np.argsort(keys if units is None else np.bincount(units, keys))
    return order[rng.permutation(len(order))]


def subsample(design: Design, size: int) -> Ints:
    """About ``size`` rows: whole clusters, unless that leaves too few to test on; then every cluster is thinned.

    It is the same for every seed, so that a seed cannot move an estimate.
    """
    if design.n <= size:
        return np.arange(design.n)
    rng = np.random.default_rng(0)
    for units in (*design.groups[:1], *design.absorb[:1]):
        if (count := (units.max() + 1) * size // design.n) >= _LEAST_UNITS:
            return np.flatnonzero(np.isin(units, shuffled(design, rng, units)[:count]))
    return np.sort(np.argsort(_keys(design))[rng.choice(design.n, size, replace=False)])
