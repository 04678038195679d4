"""Array types, and small operations that several folders share."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Rows = slice | Ints

TINY = 1e-150  # added to a denominator that can be zero; its square is still a number


def centre_and_scale(values: Floats) -> tuple[float, float]:
    """Mean and standard deviation (1 for a constant), safe from overflow at any magnitude."""
    span = float(values.max() - values.min())
    if span == 0:
        return float(values[0]), 1.0
    centre = float(values.mean())
    deviations = (values - centre) / span
    return centre, span * float(np.sqrt(deviations @ deviations / len(values)))


def standardised(values: Floats) -> Floats:
    centre, scale = centre_and_scale(values)
    return (values - centre) / scale


def correlations_with(y: Floats, columns: Iterable[Floats]) -> list[float]:
    response = standardised(y)
    return [float(standardised(x) @ response) / len(y) for x in columns]


def sums_of_squares(matrix: Floats) -> Floats:
    """Of each row of a matrix."""
    return np.einsum("ij,ij->i", matrix, matrix)


def add_to_diagonal(matrix: Floats, values: Floats | float) -> None:
    matrix.flat[:: len(matrix) + 1] += values


def covariance_factor(covariance: Floats) -> Floats:
    """A matrix F with F F' = covariance, at any scales of its rows."""
    scales = np.sqrt(covariance.diagonal().clip(0)) + TINY
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(scales, scales))
    return scales[:, None] * eigenvectors * np.sqrt(eigenvalues.clip(0))


def cluster_sums(scores: Floats, clusters: Ints | None) -> Floats:
    """Estimates by clusters, from estimates by rows. With no clusters, each row is its own."""
    if clusters is None:
        return scores
    sums = np.array([np.bincount(clusters, row) for row in scores], dtype=float)
    return sums.reshape(-1, clusters.max() + 1)
