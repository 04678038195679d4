"""A smooth stand-in for the regression function, whose Hessian is known, to judge the estimator's widths by."""

from dataclasses import dataclass

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.hessian.features import FeatureMap
from plmstruct.hessian.loss import Pairs

_WIDTHS = np.geomspace(8, 0.18, 12)
# In deviance, for each step down the widths: a width that is too narrow costs a Hessian far more than it costs a fit.
_PRICE_OF_DETAIL = 3.0
_RIDGES = np.geomspace(1e-9, 1e3, 40)
_RANK = 100
_ROWS_FOR_WIDTH = 4_000
_STEP = 0.01


@dataclass(frozen=True)
class Reference:
    """A Gaussian kernel regression, with its width and ridge chosen by marginal likelihood."""

    feature_map: FeatureMap
    coefficients: Floats
    deviance: float

    @classmethod
    def _at_width(cls, data: Pairs, width: float, design_effect: float) -> "Reference":
        feature_map = FeatureMap.fit("gaussian", width, data.anchors, _RANK)
        roots = np.ones(len(data.y)) if data.row_weights is None else np.sqrt(data.row_weights)
        features, y = feature_map(data.points) * roots[:, None], data.y * roots
        eigenvalues, directions = np.linalg.eigh(features.T @ features)
        scores, damped = y @ features @ directions, np.maximum(eigenvalues, 0) + _RIDGES[:, None]
        unexplained = np.maximum(y @ y - (scores**2 / damped).sum(axis=1), 1e-12 * len(y))
        deviances = len(y) / design_effect * np.log(unexplained) + np.log(damped / _RIDGES[:, None]).sum(axis=1)
        return cls(feature_map, directions @ (scores / damped[deviances.argmin()]), deviances.min())

    @classmethod
    def fit(cls, data: Pairs, design_effect: float) -> "Reference":
        """``design_effect`` is how many rows are worth one with independent errors of equal variance."""
        rows = len(data.y)
        part = data.on_rows(np.linspace(0, rows - 1, min(rows, _ROWS_FOR_WIDTH)).astype(int))
        deviances = [
            cls._at_width(part, width, design_effect).deviance + _PRICE_OF_DETAIL * j for j, width in enumerate(_WIDTHS)
        ]
        return cls._at_width(data, _WIDTHS[np.argmin(deviances)], design_effect)

    def hessian(self, data: Pairs, owners: Ints) -> Floats:
        """Anchors by entries. Along a two-valued column, a derivative is the secant between the two values."""
        ends = np.array([data.points.min(axis=1), data.points.max(axis=1)])
        two_valued = (data.points == ends[:, :, None]).any(axis=0).all(axis=1) & (ends[0] < ends[1])

        def at_corner(columns: tuple[int, int], sides: tuple[int, int]) -> Floats:
            points = data.anchors.copy()
            for column, side in zip(columns, sides):
                other_levels = (owners == owners[column]) & (np.arange(len(owners)) != column)
                points[other_levels] = ends[0, other_levels, None]
                points[column] = ends[side, column] if two_valued[column] else points[column] + (side - 0.5) * _STEP
            return self.feature_map(points) @ self.coefficients

        steps = np.where(two_valued, ends[1] - ends[0], _STEP)
        differences = [
            sum((-1) ** sum(sides) * at_corner(entry, sides) for sides in ((0, 0), (0, 1), (1, 0), (1, 1)))
            for entry in zip(data.first, data.second)
        ]
        return np.array(differences).reshape(-1, len(data.anchor_y)).T / (steps[data.first] * steps[data.second])
