"""The data as the learned metric's steps see them: standardised, weighted, and with the plane projected out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.hessian.metric import learned_spread, sharpened
from plmstruct.hessian.problem import Space, scaled_response
from plmstruct.hessian.rows import anchor_chances

Group = tuple[int, ...]  # variables that share a window, in order

_GROUP_ROUNDS = 3  # a group has few variables, so its metric settles early


@dataclass(frozen=True)
class Table:
    """Responses, residuals and score maps are all times ``roots``, so that plain inner products are weighted ones."""

    space: Space
    points: Floats  # standardised columns by rows
    y: Floats  # of mean square one (or zero), and orthogonal to ``plane``
    weights: Floats  # of mean one
    clusters: Ints | None
    y_scale: float
    trend: Floats  # the slopes taken out of the response, in its units
    anchors: Ints  # all the rows, in the order in which they become anchors

    @classmethod
    def of(
        cls,
        columns: Floats,
        owners: Ints,
        y: Floats,
        weights: Floats | None,
        clusters: Ints | None,
        rng: np.random.Generator,
    ) -> "Table":
        space, weights = Space.of(columns, owners), np.ones(len(y)) if weights is None else weights / weights.mean()
        points = np.ascontiguousarray(space.standardise(columns))
        y, y_scale, trend = scaled_response(points, y, weights, detrend=True)
        # Sorted exponential times give a draw without replacement of any size.
        anchors = np.argsort(rng.exponential(size=len(y)) / anchor_chances(columns, owners, weights))
        return cls(space, points, y * np.sqrt(weights), weights, clusters, y_scale, trend, anchors)

    @cached_property
    def roots(self) -> Floats:
        return np.sqrt(self.weights)

    @cached_property
    def regressors(self) -> Floats:
        """Ones and then the columns, by rows, times ``roots``."""
        return np.vstack([self.roots, self.points * self.roots])

    @cached_property
    def plane(self) -> Floats:
        """An orthonormal basis of ``regressors``, by rows."""
        _, sizes, basis = np.linalg.svd(self.regressors, full_matrices=False)
        return basis[sizes > 1e-6 * sizes[0]]

    def off_plane(self, values: Floats) -> Floats:
        """Each row of ``values`` less its least-squares plane."""
        return values - values @ self.plane.T @ self.plane

    def columns_of(self, group: Group) -> Ints:
        return np.flatnonzero(np.isin(self.space.owners, group))

    def entries_of(self, group: Group) -> Ints:
        """Positions, among the space's entries, of those within the group."""
        inside = np.isin(self.space.owners, group)
        return np.flatnonzero(inside[self.space.first] & inside[self.space.second])

    def metric(self, group: Group, y: Floats, rng: np.random.Generator) -> Floats:
        """A root of the metric that ``y`` gives the group's columns, under which they have a total variance of one."""
        points = self.points[self.columns_of(group)]
        if len(points) == 1:
            return np.ones((1, 1))
        root = sharpened(learned_spread(points, y / self.roots, self.weights, rng, _GROUP_ROUNDS), _GROUP_ROUNDS - 1)
        return root / np.sqrt(np.square(root @ points).sum(axis=0).mean() + 1e-300)
