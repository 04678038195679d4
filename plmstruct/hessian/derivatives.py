"""The gradient and Hessian that one window's solution gives at new points, on standardised data."""

from dataclasses import dataclass

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.hessian.features import FeatureMap
from plmstruct.hessian.problem import Part
from plmstruct.hessian.table import Table, plane_through
from plmstruct.hessian.window import TINY, gaussian_weights


@dataclass(frozen=True)
class KernelFunctions:
    """Functions in the kernel's space."""

    feature_map: FeatureMap
    coefficients: Floats  # functions by features

    def __call__(self, points: Floats) -> Floats:
        return self.coefficients @ self.feature_map(points).T


@dataclass(frozen=True)
class BlendedGradient:
    """The mean of the gradients of the anchors' quadratic models, under the window's weights."""

    root: Floats
    anchors: Floats
    gradients: Floats  # anchors by columns by regressors: each anchor's gradient, as a linear function

    @classmethod
    def of(cls, part: Part, coefficients: Floats) -> "BlendedGradient":
        """With each anchor's best plane, given the Hessian with these ``coefficients``."""
        loss = part.solver.loss
        entries = part.solver.features @ coefficients.T
        planes = loss.planes[:, :, -1] - np.einsum("iak,ik->ia", loss.planes[:, :, :-1], entries)
        gradients = np.zeros((*planes.shape, planes.shape[1]))
        gradients[:, :, 0] = planes
        gradients[:, loss.terms.first, loss.terms.second] = entries
        gradients[:, loss.terms.second, loss.terms.first] = entries
        return cls(loss.window.root, loss.window.anchors, gradients[:, 1:])

    def __call__(self, points: Floats) -> Floats:
        weights = gaussian_weights(self.root, self.anchors, points) + TINY
        blended = np.tensordot(self.gradients, weights / weights.sum(axis=0), (0, 0))
        return blended[:, 0] + np.einsum("abj,bj->aj", blended[:, 1:], points)


@dataclass(frozen=True, kw_only=True)
class WindowDerivatives:
    """``gradient`` and ``hessian`` take points in ``columns``, and give columns or ``entries`` by rows."""

    columns: Ints
    entries: Ints
    gradient: KernelFunctions | BlendedGradient
    hessian: KernelFunctions
    trend: Floats  # on all the columns: slopes that are in ``gradient`` and also in the table's trend

    @classmethod
    def of(cls, table: Table, part: Part, coefficients: Floats) -> "WindowDerivatives":
        gradient: KernelFunctions | BlendedGradient
        if part.is_entry.all():
            gradient = BlendedGradient.of(part, coefficients)
            trend = plane_through(table.regressors, part.solver.loss.y, table.weights)[1:]
        else:
            gradient = KernelFunctions(part.feature_map, coefficients[~part.is_entry])
            trend = np.zeros_like(table.trend)
        hessian = KernelFunctions(part.feature_map, coefficients[part.is_entry])
        return cls(columns=part.columns, entries=part.entries, gradient=gradient, hessian=hessian, trend=trend)
