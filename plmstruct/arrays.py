"""Array type aliases, standardising and sums by cluster."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Rows = slice | Ints


def centre_and_scale(values: Floats) -> tuple[float, float]:
    """Mean and standard deviation (1 for a constant), safe from overflow at any magnitude."""
    centre, span = float(values.mean()), float(values.max() - values.min())
    if span == 0:
        return float(values[0]), 1.0
    unit = (values - centre) / span
    return centre, span * float(np.sqrt(unit @ unit / len(unit)))


def standardised(values: Floats) -> Floats:
    centre, scale = centre_and_scale(values)
    return (values - centre) / scale


def correlations_with(y: Floats, columns: Iterable[Floats]) -> list[float]:
    response = standardised(y)
    return [float(standardised(x) @ response) / len(y) for x in columns]


def covariance_factor(covariance: Floats) -> Floats:
    """A matrix F with F F' = covariance, at any scales of its rows."""
    scales = np.sqrt(covariance.diagonal().clip(0)) + 1e-150
    sizes, axes = np.linalg.eigh(covariance / np.outer(scales, scales))
    return scales[:, None] * axes * np.sqrt(sizes.clip(0))


def cluster_sums(scores: Floats, clusters: Ints | None, count: int = 0) -> Floats:
    """Estimates by clusters, from estimates by rows. With no clusters, each row is its own."""
    if clusters is None:
        return scores
    count = count or clusters.max() + 1
    return np.array([np.bincount(clusters, row, count) for row in scores]).reshape(-1, count)
