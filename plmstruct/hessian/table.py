"""The data as the estimator sees them: standardised columns, the entries of their Hessian, and the response."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from plmstruct.arrays import Floats, Ints, Mask, centre_and_scale
from plmstruct.hessian.rows import Clusters, oversampling

Entry = tuple[int, int]  # of the Hessian: two variables in order, equal on the diagonal
Group = tuple[int, ...]  # variables that share a window, in order

_ROUNDING = 1e-6  # a spread below this share of the largest one is taken for zero


def as_group(variables: Iterable[int]) -> Group:
    return tuple(sorted({int(variable) for variable in variables}))


@dataclass(frozen=True)
class Space:
    """The columns' scales, and the entries of the Hessian that data can identify.

    Entry ``e`` is that of the columns ``first[e] <= second[e]``. A column with two values has no second derivative, and
    the dummies of one factor have no product.
    """

    centres: Floats
    scales: Floats
    steps: Floats  # the median gap between a column's distinct values, standardised
    owners: Ints  # the variable behind each column
    first: Ints
    second: Ints

    @classmethod
    def of(cls, columns: Floats, owners: Ints) -> "Space":
        centres, scales = np.array([centre_and_scale(column) for column in columns]).T
        gaps = [np.diff(np.unique(column)) for column in columns]
        steps = np.array([np.median(gap) if len(gap) else 1.0 for gap in gaps])
        can_curve = np.array([len(gap) > 1 for gap in gaps])
        identified = (owners[:, None] != owners) | np.diag(can_curve)
        first, second = np.nonzero(np.triu(identified))
        return cls(centres=centres, scales=scales, steps=steps / scales, owners=owners, first=first, second=second)

    @cached_property
    def entries(self) -> list[Entry]:
        """The two variables behind each entry. A factor's dummies repeat a pair."""
        return list(zip(self.owners[self.first].tolist(), self.owners[self.second].tolist()))

    def standardise(self, columns: Floats) -> Floats:
        return (columns - self.centres[:, None]) / self.scales[:, None]

    def columns_of(self, group: Group) -> Ints:
        return np.flatnonzero(np.isin(self.owners, group))

    def entries_of(self, group: Group) -> Ints:
        """The entries with both columns in the group."""
        inside = np.isin(self.owners, group)
        return np.flatnonzero(inside[self.first] & inside[self.second])

    def in_row(self, variable: int) -> Mask:
        """Whether each entry lies in the variable's row of the Hessian."""
        return (self.owners[self.first] == variable) | (self.owners[self.second] == variable)


def plane_through(regressors: Floats, y: Floats, weights: Floats) -> Floats:
    """The coefficients of the weighted least-squares regression of ``y`` on the rows of ``regressors``."""
    weighted = regressors * weights
    return np.linalg.lstsq(weighted @ regressors.T, weighted @ y, rcond=_ROUNDING**2)[0].astype(np.float64)


@dataclass(frozen=True)
class Table:
    """The user's response is a constant + trend' points + y_scale * y."""

    space: Space
    regressors: Floats  # ones and then the standardised columns, by rows
    y: Floats  # of mean square one, or zero
    weights: Floats  # of mean one
    clusters: Clusters
    y_scale: float
    trend: Floats
    anchors: Ints  # all the rows, in the order in which they become anchors
    seed: int  # for further draws, which then do not depend on the order in which the variables are visited

    @classmethod
    def of(
        cls,
        columns: Floats,
        owners: Ints,
        y: Floats,
        *,
        weights: Floats,
        clusters: Clusters,
        detrend: bool,
        rng: np.random.Generator,
    ) -> "Table":
        """With ``detrend``, the least-squares plane is taken out of the response."""
        space = Space.of(columns, owners)
        regressors = np.ascontiguousarray(np.vstack([np.ones(len(y)), space.standardise(columns)]))
        centre, y_scale = centre_and_scale(y)
        y = (y - centre) / y_scale
        trend = np.zeros(len(columns))
        if detrend:
            plane = plane_through(regressors, y, weights)
            trend = plane[1:] * y_scale
            residual = y - plane @ regressors
            spread = np.sqrt(np.average(residual**2, weights=weights))
            y = residual / spread if spread > _ROUNDING else np.zeros_like(y)
            y_scale *= spread
        # The first k of these sorted exponential times are a weighted draw without replacement, for every k.
        times = rng.exponential(size=len(y)) / (weights * oversampling(columns, owners))
        return cls(
            space=space,
            regressors=regressors,
            y=y,
            weights=weights / weights.mean(),
            clusters=clusters,
            y_scale=y_scale,
            trend=trend,
            anchors=np.argsort(times),
            seed=int(rng.integers(np.iinfo(np.int64).max)),
        )

    @property
    def points(self) -> Floats:
        """The standardised columns by rows."""
        return self.regressors[1:]

    @cached_property
    def plane_basis(self) -> Floats:
        """A basis B of the regressors, by rows, that is orthonormal under the weights: B diag(weights) B' = I."""
        roots = np.sqrt(self.weights)
        _, singular_values, basis = np.linalg.svd(self.regressors * roots, full_matrices=False)
        return basis[singular_values > _ROUNDING * singular_values[0]] / roots

    def weighted(self, values: Floats) -> Floats:
        """Anything by rows, times the roots of the weights."""
        return values if (self.weights == 1).all() else values * np.sqrt(self.weights)

    def off_plane(self, values: Floats) -> Floats:
        """Each row of ``values`` less its weighted least-squares plane."""
        return values - values @ (self.plane_basis * self.weights).T @ self.plane_basis

    def new_rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)
