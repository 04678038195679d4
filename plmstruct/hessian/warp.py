"""Coordinates in which one width suits a skewed or heavy-tailed column."""

import itertools
from dataclasses import dataclass

import numpy as np

from plmstruct.arrays import Floats, Mask

_SCALES = np.geomspace(1e-3, 3, 12)  # of the interquartile range
_OFFSETS = np.array([0, 0.01, 0.03, 0.1, 0.2, 0.4])  # of it too: beyond an end, a centre makes the warp a logarithm
_LEAST_GAIN = 0.08  # in normal log-likelihood for each value
_LEAST_VALUES, _VALUES = 10, 500


def _most_normal(column: Floats) -> tuple[float, float]:
    """The centre and scale of the warp, or a scale of zero if none is worth it. Ties count once."""
    values = np.unique(column)
    if len(values) < _LEAST_VALUES:
        return 0.0, 0.0
    values = np.quantile(values, np.linspace(0, 1, min(len(values), _VALUES)))
    low, median, high = np.quantile(values, [0.25, 0.5, 0.75])

    def gain(choice: tuple[float, float]) -> float:
        standard = (values - choice[0]) / choice[1]
        return np.log(standard.std() / np.arcsinh(standard).std()) - np.log1p(standard**2).mean() / 2

    centres = median, *(values[0] - _OFFSETS * (high - low)), *(values[-1] + _OFFSETS * (high - low))
    best = max(itertools.product(centres, _SCALES * (high - low)), key=gain)
    return best if gain(best) > _LEAST_GAIN else (0.0, 0.0)


@dataclass(frozen=True)
class Warp:
    """``asinh((x - centre) / scale)`` for each column whose scale is not zero; the others stay as they are."""

    centres: Floats
    scales: Floats

    @classmethod
    def none(cls, width: int) -> "Warp":
        return cls(np.zeros(width), np.zeros(width))

    @classmethod
    def of(cls, columns: Floats, allowed: Mask) -> "Warp":
        return cls(*np.array([_most_normal(x) if free else (0.0, 0.0) for x, free in zip(columns, allowed)]).T)

    def __call__(self, columns: Floats) -> tuple[Floats, Floats, Floats]:
        """The new columns, and their first and second derivatives in the old."""
        values, slopes, bends = columns.copy(), np.ones_like(columns), np.zeros_like(columns)
        for j in np.flatnonzero(self.scales):
            standard = (columns[j] - self.centres[j]) / self.scales[j]
            values[j], slopes[j] = np.arcsinh(standard), 1 / np.hypot(1, standard) / self.scales[j]
            bends[j] = -standard / np.hypot(1, standard) * slopes[j] ** 2
        return values, slopes, bends
