"""The response as a plane plus one component for each group of variables.

A window is narrow in one group and flat in the others, whose curvature would pass for noise or, through correlation,
for its own. The pairwise loss gives derivatives but no values to subtract. So each group also gets a kernel ridge
regression in its metric. Subtracting a function of other variables leaves a variable's row of the Hessian as it is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from plmstruct.arrays import Floats, cluster_sums
from plmstruct.hessian.features import FeatureMap
from plmstruct.hessian.table import Group, Table

_WIDTHS = (3.0, 1.8, 1.1, 0.65, 0.4, 0.2, 0.1)  # of the kernel, in the group's spread: from a parabola to a step
_FIRST_WIDTH = 2  # the search goes downhill from this one
_VARIANCES = np.geomspace(1e-3, 1e5, 25)[:, None]  # of the component, over the noise's
_LANDMARKS = 128  # enough for a surface of five variables; the cost is cubic in them
_LEAST_KEPT = 0.02  # a feature that the ridge shrinks to less than this share is dropped
_LEAST_LEFT = 0.01  # of a row's error in its residual


@dataclass(frozen=True)
class Component:
    """A group's kernel features, scaled so that the ridge on their coefficients is one."""

    group: Group
    root: Floats  # of the group's metric
    width: float  # of the kernel
    features: Floats  # features by rows
    curved: Floats  # the same, less their planes

    @classmethod
    def fit(cls, table: Table, group: Group, y: Floats, root: Floats) -> "Component":
        """In the metric root' root, with the width and ridge that give ``y`` the highest marginal likelihood."""
        points, spare_rows = root @ table.points[table.columns_of(group)], len(y) - len(table.plane)
        # Few enough that the component cannot pass through every row, and leave no residual to learn from.
        landmarks = points.take(table.anchors[: min(_LANDMARKS, spare_rows // 3 + 1)], axis=1)

        @cache
        def at_width(step: int) -> tuple[float, Floats]:
            """The least deviance over the ridges, and the scaled features that have it."""
            features = FeatureMap.whole(_WIDTHS[step], landmarks)(points).T * table.roots
            on_plane = features @ table.plane.T
            sizes, axes = np.linalg.eigh(features @ features.T - on_plane @ on_plane.T)
            signal = _VARIANCES * np.maximum(sizes, 0)
            explained = (_VARIANCES / (1 + signal)) @ np.square(features @ y @ axes)
            deviances = spare_rows * np.log(np.maximum(y @ y - explained, 1e-9)) + np.log1p(signal).sum(axis=1)
            best = deviances.argmin()
            return deviances[best], np.sqrt(_VARIANCES[best]) * axes[:, signal[best] > _LEAST_KEPT].T @ features

        step = _FIRST_WIDTH
        for way in (1, -1):
            while 0 <= step + way < len(_WIDTHS) and at_width(step + way)[0] < at_width(step)[0]:
                step += way
        return cls(group, root, _WIDTHS[step], at_width(step)[1], table.off_plane(at_width(step)[1]))


def reduced_components(table: Table, group: Group, y: Floats, rng: np.random.Generator) -> dict[int, Component]:
    """For each variable, a component of the rest of the group, in a metric of its own."""
    rests = {v: tuple(other for other in group if other != v) for v in group}
    return {v: Component.fit(table, rest, y, table.metric(rest, y, rng)) for v, rest in rests.items()}


class JointFit:
    """The ridge regression of the response on the plane and some components at once."""

    def __init__(self, table: Table, components: Sequence[Component]) -> None:
        self._table, self.components = table, components
        self._features = np.vstack([np.empty((0, len(table.y))), *(component.curved for component in components)])
        self._gram = self._features @ self._features.T + np.eye(len(self._features))
        self._coefficients = np.linalg.solve(self._gram, self._features @ table.y)
        self.residual = table.y - self._coefficients @ self._features

    def errors(self) -> Floats:
        """The residuals with each row, and each cluster's mean, left out: plain ones hide the noise that was fitted."""
        table, whitening = self._table, np.linalg.inv(np.linalg.cholesky(self._gram))
        hat_root = np.vstack([table.plane, whitening @ self._features])
        errors = self.residual / np.maximum(1 - np.square(hat_root).sum(axis=0), _LEAST_LEFT)
        if table.clusters is None:
            return errors
        sums = cluster_sums(np.vstack([table.roots, self.residual, errors, hat_root]) * table.roots, table.clusters)
        left = np.maximum(1 - np.square(sums[3:]).sum(axis=0) / sums[0], _LEAST_LEFT)
        return errors + ((sums[1] / left - sums[2]) / sums[0])[table.clusters] * table.roots

    def values(self) -> list[Floats]:
        """Each component at the rows, as a function of its own variables alone."""
        ends = np.cumsum([len(component.features) for component in self.components], dtype=int)
        return [part @ one.features for part, one in zip(np.split(self._coefficients, ends), self.components)]
