"""The pairwise loss as a function of each anchor's gradient and Hessian, in two forms with one interface.

Both are quadratic, with parameters as anchors by (gradient, then Hessian entries). With a local intercept, each
anchor's own response is replaced by the level that fits its neighbours best.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from plmstruct.arrays import Floats, Ints, Mask
from plmstruct.hessian.features import gaussian_matrix
from plmstruct.kernels import pairs
from plmstruct.runtime import advance

_CHUNK_PAIRS = 2**22
_STORED_PAIRS = 2**25


@dataclass(frozen=True)
class Pairs:
    """Anchors and the rows they are paired with, as variables by rows."""

    anchors: Floats
    anchor_y: Floats
    points: Floats
    y: Floats
    row_weights: Floats | None
    bandwidths: Floats  # one for each variable
    first: Ints
    second: Ints
    local_intercept: bool

    @property
    def size(self) -> int:
        return len(self.points) + len(self.first)

    @property
    def count(self) -> int:
        return len(self.anchor_y) * (len(self.y) - 1)

    def on_rows(self, rows: Ints) -> "Pairs":
        weights = None if self.row_weights is None else self.row_weights[rows]
        return replace(self, points=self.points.take(rows, axis=1), y=self.y[rows], row_weights=weights)

    def on_entries(self, kept: Mask) -> "Pairs":
        return replace(self, first=self.first[kept], second=self.second[kept])

    def chunks(self) -> Iterator[tuple[Floats, Floats, Floats]]:
        """Points, responses and pair weights, for a bounded number of pairs at a time."""
        step = max(_CHUNK_PAIRS // len(self.anchor_y) // max(self.size**2 // 64**2, 1), 1024)  # short enough for Ctrl-C
        for start in range(0, len(self.y), step):
            points = np.ascontiguousarray(self.points[:, start : start + step])
            weights = gaussian_matrix(self.anchors / self.bandwidths[:, None], points / self.bandwidths[:, None], 1.0)
            if self.row_weights is not None:
                weights *= self.row_weights[start : start + step]
            yield points, self.y[start : start + step], weights


class QuadraticLoss:
    """constant + sum_i (t_i' quadratic_i t_i - 2 linear_i' t_i), where t_i are the parameters of anchor i."""

    mean_weight = 1.0  # of the pairs

    def __init__(self, quadratic: Floats, linear: Floats, constant: float) -> None:
        self._quadratic, self._linear, self._constant = np.ascontiguousarray(quadratic), linear.copy(), constant
        self.curvature = 2 * np.maximum(np.einsum("iaa->ia", self._quadratic), 0)

    def __call__(self, parameters: Floats) -> tuple[float, Floats]:
        """The loss and its gradient."""
        slope = np.empty_like(parameters)
        pairs.apply_moments(self._quadratic, parameters, slope, work=self._quadratic.size)
        slope -= self._linear
        return float(self._constant + np.vdot(parameters, slope) - np.vdot(parameters, self._linear)), 2 * slope


class MomentLoss(QuadraticLoss):
    """One pass over the pairs; after it, a gradient costs the same whatever the number of rows."""

    def __init__(self, data: Pairs) -> None:
        moments = np.zeros((len(data.anchor_y), data.size + 2, data.size + 2))
        for points, y, weights in data.chunks():
            advance()
            arguments = data.anchors, data.anchor_y, points, y, weights, data.first, data.second, moments
            pairs.add_moments(*arguments, work=weights.size * data.size**2 / 8)
        moments /= data.count
        self.mean_weight = float(moments[:, 0, 0].sum())
        if data.local_intercept:
            moments -= moments[:, :, :1] * (moments[:, :1] / (moments[:, :1, :1] + 1e-300))
        super().__init__(moments[:, 1:-1, 1:-1], moments[:, 1:-1, -1], moments[:, -1, -1].sum())


class MatrixFreeLoss:
    """A pass over the pairs for each gradient, for when the moments would be too large."""

    def __init__(self, data: Pairs) -> None:
        self._data = data
        self._stored = list(data.chunks()) if data.count <= _STORED_PAIRS else None
        mass, spreads = np.zeros(len(data.anchor_y)), np.zeros(data.anchors.shape)
        for points, _, weights in self._stored or data.chunks():
            mass += weights.sum(axis=1)
            spreads += points**2 @ weights.T - 2 * data.anchors * (points @ weights.T)
        spreads = np.maximum(spreads / (mass + 1e-300) + data.anchors**2, 0)
        self.mean_weight = float(mass.sum() / data.count)
        # Only a preconditioner, so fourth moments may be taken as products of second ones.
        self.curvature = (2 * mass / data.count * np.vstack([spreads, spreads[data.first] * spreads[data.second]])).T

    def restricted(self, functions: Mask) -> "Loss":
        """The loss with every Hessian entry outside ``functions`` fixed at zero."""
        return cheaper_loss(self._data.on_entries(functions[len(self._data.points) :]))

    def _sums(self, parameters: Floats, unit_target: bool = False) -> Floats:
        data = self._data
        padded = np.column_stack([np.zeros(len(parameters)), parameters])
        sums = np.zeros((len(parameters), data.size + 2))
        for points, y, weights in self._stored or data.chunks():
            anchor_y, y = (np.ones_like(data.anchor_y), np.zeros_like(y)) if unit_target else (data.anchor_y, y)
            arguments = data.anchors, anchor_y, points, y, weights, data.first, data.second, padded, sums
            pairs.add_pair_sums(*arguments, work=weights.size * data.size)
        return sums / data.count

    @cached_property
    def _regressor_sums(self) -> Floats:
        return self._sums(np.zeros_like(self.curvature, order="C"), unit_target=True)

    def __call__(self, parameters: Floats) -> tuple[float, Floats]:
        """The loss and its gradient."""
        advance()
        sums = self._sums(parameters)
        value, slope = sums[:, -1].sum(), sums[:, 1:-1]
        if self._data.local_intercept:
            level = sums[:, 0] / (self._regressor_sums[:, 0] + 1e-300)
            value, slope = value - level @ sums[:, 0], slope - level[:, None] * self._regressor_sums[:, 1:-1]
        return float(value), -2 * slope


Loss = QuadraticLoss | MatrixFreeLoss


def moment_bytes(anchors: int, size: int) -> int:
    return 3 * 8 * anchors * (size + 2) ** 2


def cheaper_loss(data: Pairs) -> Loss:
    stored = data.size <= len(data.y) / 2 + 50 and moment_bytes(len(data.anchor_y), data.size) <= 2**29
    return MomentLoss(data) if stored else MatrixFreeLoss(data)
