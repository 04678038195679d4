"""Array type aliases, standardising and sums by cluster."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[Any]
Ints = NDArray[Any]
Mask = NDArray[Any]
Rows = slice | Ints


def centre_and_scale(values: Floats) -> tuple[float, float]:
    """Mean and standard deviation (1 for a constant), safe from overflow at any magnitude."""
    centre, span = float(values.mean()), float(values.max() - values.min())
    if span == 0:
        return float(values[0]), 1.0
    unit = (values - centre) / span
    return centre, span * float(np.sqrt(unit @ unit / len(unit)))


def cluster_sums(scores: Floats, clusters: Ints | None) -> Floats:
    return (
        scores
        if clusters is None
        else np.array([np.bincount(clusters, row) for row in scores]).reshape(-1, clusters.max() + 1)
    )
