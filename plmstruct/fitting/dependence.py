"""Which rows' errors may be correlated."""

import itertools

import numpy as np

from plmstruct.arrays import Floats, Ints, Mask
from plmstruct.data.design import Design

MIN_CLUSTERS = 10
_BLOCK_ROWS = 4096


def serial_lags(time: Ints, residual: Floats) -> int:
    """Andrews' (1991) Bartlett bandwidth for a first-order autoregression, and at least Newey and West's (1994)."""
    series = np.bincount(time, residual)
    count = len(series)
    rho = np.clip(series[1:] @ series[:-1] / (series @ series + 1e-300), 0, 0.99)
    andrews = 1.1447 * (4 * rho**2 / (1 - rho**2) ** 2 * count) ** (1 / 3)
    return int(min(max(andrews, 4 * (count / 100) ** (2 / 9)), count / (MIN_CLUSTERS + 2)))


def informative_rows(design: Design) -> Mask:
    """Those that are not alone in an absorbed group, which would fit them exactly."""
    return np.all([np.ones(design.n, dtype=bool), *(np.bincount(codes)[codes] > 1 for codes in design.absorb)], axis=0)


def cluster_count(design: Design, codes: Ints) -> int:
    return (
        int(np.count_nonzero(np.bincount(codes, informative_rows(design)))) if design.absorb else int(codes.max()) + 1
    )


def repeats(design: Design, x: Floats) -> float:
    """The rows for each independent value of ``x``: the mean size of a cluster if it is constant in each, or else 1."""
    found = [1.0]
    for codes in design.groups:
        values = np.empty(codes.max() + 1)
        values[codes] = x
        found.append(design.n / len(values) if np.array_equal(values[codes], x) else 1.0)
    return max(found)


def whole_units(codes: Ints) -> list[tuple[Ints, Ints]]:
    """Blocks that split no unit: each block's rows, unit by unit, and the bounds of its units among them."""
    order = np.argsort(codes, kind="stable")
    bounds = np.unique(np.append(0, np.bincount(codes).cumsum()))
    cuts = np.unique(np.searchsorted(bounds, [*range(0, len(order), _BLOCK_ROWS), len(order)]))
    return [
        (order[bounds[first] : bounds[last]], bounds[first : last + 1] - bounds[first])
        for first, last in itertools.pairwise(cuts)
    ]


def is_serial(design: Design) -> bool:
    """Whether time decides which errors are correlated. In a panel, enough clusters allow for that by themselves."""
    if design.time is None or (periods := design.time.max() + 1) < MIN_CLUSTERS:
        return False
    is_panel = design.groups or (design.absorb and periods < design.n)
    return not (is_panel and cluster_count(design, design.clusters[0]) >= MIN_CLUSTERS)


def independent_units(design: Design, residual: Floats) -> tuple[Ints, ...]:
    """Groupings to test on: runs of time, the clusters, or a first absorbed factor that has enough levels."""
    if design.time is not None and is_serial(design):
        return (design.time // (serial_lags(design.time, residual) + 1),)
    return design.groups or tuple(codes for codes in design.clusters if cluster_count(design, codes) >= MIN_CLUSTERS)
