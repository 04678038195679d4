"""The gradient and Hessian of one group of variables, as functions."""

from dataclasses import dataclass

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.hessian.features import FeatureMap
from plmstruct.hessian.problem import Space
from plmstruct.hessian.warp import Warp

_BLOCK_ROWS = 8192


@dataclass(frozen=True)
class Surface:
    warp: Warp
    space: Space  # of the warped columns
    feature_map: FeatureMap
    trend: Floats
    coefficients: Floats  # functions by features, in the units of y
    norms: Floats  # of the Hessian's entries, on standardised data

    def _on_block(self, columns: Floats) -> tuple[Floats, Floats]:
        space, (warped, slopes, bends) = self.space, self.warp(columns)
        functions = self.coefficients @ self.feature_map(space.standardise(warped)).T
        gradient = (functions[: len(columns)] + self.trend[:, None]) / space.scales[:, None]
        stretch = slopes / space.scales[:, None]
        entries = functions[len(columns) :] * stretch[space.first] * stretch[space.second]
        entries += (space.first == space.second)[:, None] * (gradient * bends)[space.first]
        return (gradient * slopes).T, entries.T

    def __call__(self, columns: Floats) -> tuple[Floats, Floats]:
        """The gradient and the Hessian's entries, a row for each row, in the user's units."""
        starts = range(0, max(columns.shape[1], 1), _BLOCK_ROWS)
        gradients, entries = zip(*(self._on_block(columns[:, at : at + _BLOCK_ROWS]) for at in starts))
        return np.vstack(gradients), np.vstack(entries)
