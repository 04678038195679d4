"""The response as a plane plus one component for each group of variables.

A window is narrow in one group and flat in the others, whose curvature would pass for noise or, through correlation,
for its own. The pairwise loss gives derivatives but no values to subtract. So each group also gets a kernel ridge
regression in its metric. Subtracting a function of other variables leaves a variable's row of the Hessian as it is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.hessian.features import FeatureMap
from plmstruct.hessian.metric import learn_metric, with_unit_variance
from plmstruct.hessian.table import Group, Table
from plmstruct.runtime import thread_map

_METRIC_ROUNDS = 3  # a group has few variables, so its metric settles early
_WIDTHS = np.geomspace(3.0, 0.14, 7)  # of the kernel, in standard deviations: from a parabola to a step
_FIRST_WIDTH = 2  # the search goes downhill from this one
_VARIANCES = np.geomspace(1e-3, 1e5, 25)[:, None]  # of the component, over the noise's
_LANDMARKS = 128  # enough for a surface of five variables; the cost is cubic in them
_ROWS_PER_LANDMARK = 3  # or a component could pass through every row, and leave no residual to learn from
_MIN_SIGNAL = 0.02  # a feature with a smaller signal-to-noise ratio is dropped
_MIN_RSS = 1e-9  # the response has a mean square of one, so less is rounding
_MAX_LEVERAGE = 0.99


def group_metric(table: Table, group: Group, y: Floats) -> Floats:
    """A root of the metric that ``y`` gives the group's columns, under which their variances sum to one."""
    points = table.points[table.space.columns_of(group)]
    if len(points) == 1:
        return np.ones((1, 1))
    _, root = learn_metric(points, y, table.weights, rng=table.new_rng(), rounds=_METRIC_ROUNDS)
    return with_unit_variance(root, points)


@dataclass(frozen=True, kw_only=True)
class Component:
    """A group's kernel features, scaled so that the ridge on their coefficients is one."""

    group: Group
    root: Floats  # of the group's metric
    width: float  # of the kernel
    features: Floats  # features by rows
    curved_features: Floats  # the same, less their planes

    @classmethod
    def fit(cls, table: Table, group: Group, y: Floats) -> "Component":
        """With the kernel width and ridge of highest restricted likelihood. ``y`` has had its plane removed."""
        root = group_metric(table, group, y)
        points = table.points[table.space.columns_of(group)]
        residual_df = len(y) - len(table.plane_basis)
        landmarks = points[:, table.anchors[: min(_LANDMARKS, residual_df // _ROWS_PER_LANDMARK + 1)]]
        roots = np.sqrt(table.weights)

        @cache
        def at_width(position: int) -> tuple[float, Floats, Floats]:
            """The least deviance over the variances, the features, and the change of them that has that deviance."""
            features = FeatureMap.of("gaussian", root / _WIDTHS[position], landmarks)(points).T
            weighted = table.weighted(features)
            on_plane = weighted @ (table.plane_basis * roots).T
            sizes, axes = np.linalg.eigh(weighted @ weighted.T - on_plane @ on_plane.T)
            signal_to_noise = _VARIANCES * np.maximum(sizes, 0)
            explained = (_VARIANCES / (1 + signal_to_noise)) @ np.square(weighted @ (roots * y) @ axes)
            penalised_rss = np.maximum(table.weights @ y**2 - explained, _MIN_RSS)
            deviances = residual_df * np.log(penalised_rss) + np.log1p(signal_to_noise).sum(axis=1)
            best = deviances.argmin()
            kept_axes = axes[:, signal_to_noise[best] > _MIN_SIGNAL]
            return deviances[best], features, np.sqrt(_VARIANCES[best]) * kept_axes.T

        position = _FIRST_WIDTH
        for step in (1, -1):
            while 0 <= position + step < len(_WIDTHS) and at_width(position + step)[0] < at_width(position)[0]:
                position += step
        _, plain_features, change = at_width(position)
        features = change @ plain_features
        return cls(
            group=group,
            root=root,
            width=_WIDTHS[position],
            features=features,
            curved_features=table.off_plane(features),
        )


def reduced_components(table: Table, group: Group, y: Floats) -> dict[int, Component]:
    """For each variable, a component of the rest of the group."""
    rests = [tuple(v for v in group if v != dropped) for dropped in group]
    return dict(zip(group, thread_map(lambda rest: Component.fit(table, rest, y), rests)))


class JointFit:
    """The ridge regression of the table's response on the plane and some components at once."""

    def __init__(self, table: Table, components: Sequence[Component]) -> None:
        self._table = table
        self.components = components
        self._features = np.vstack([np.empty((0, len(table.y))), *(one.curved_features for one in components)])
        weighted = table.weighted(self._features)
        self._gram = weighted @ weighted.T + np.eye(len(weighted))
        self._coefficients = np.linalg.solve(self._gram, self._features @ (table.weights * table.y))
        self.residual = table.y - self._coefficients @ self._features

    @cached_property
    def errors(self) -> Floats:
        """The residuals with each row, and each cluster's mean, left out: plain ones hide the noise that was fitted."""
        weights = self._table.weights
        clusters = self._table.clusters
        whitening = np.linalg.inv(np.linalg.cholesky(self._gram))
        # The hat matrix is hat_factor' hat_factor diag(weights).
        hat_factor = np.vstack([self._table.plane_basis, whitening @ self._features])
        leverages = weights * np.square(hat_factor).sum(axis=0)
        errors = self.residual / (1 - np.minimum(leverages, _MAX_LEVERAGE))

        masses, residual_sums, error_sums = clusters.sums(
            np.array([weights, weights * self.residual, weights * errors])
        )
        cluster_leverages = np.square(clusters.sums(hat_factor * weights)).sum(axis=0) / masses
        left_out_sums = residual_sums / (1 - np.minimum(cluster_leverages, _MAX_LEVERAGE))
        return errors + clusters.at_rows((left_out_sums - error_sums) / masses)

    def values(self) -> list[Floats]:
        """Each component at the rows, as a function of its own variables alone."""
        ends = np.cumsum([len(one.features) for one in self.components], dtype=int)
        return [own @ one.features for own, one in zip(np.split(self._coefficients, ends), self.components)]


def residuals_of(table: Table, fits: Sequence[Sequence[Component]]) -> Floats:
    """Fits by rows: the residual of each list of components."""
    return np.array(
        thread_map(lambda components: JointFit(table, components).residual, fits, _LANDMARKS * len(table.y))
    )
