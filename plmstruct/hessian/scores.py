"""The scores of one window's entries, and how large noise makes them.

In ``free_plane_loss``, let entry e be the function features(x)' b_e. Minus half the loss's gradient in b_e at zero is

    score_e = sum_ij features(x_i) w_ij z~_ije y_j,

which is linear in the response. The entry stays at zero as long as twice the score's norm is below its penalty.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from plmstruct.arrays import Floats, Ints
from plmstruct.chunks import by_rows
from plmstruct.hessian.features import FeatureMap
from plmstruct.hessian.loss import Terms
from plmstruct.hessian.table import Table
from plmstruct.hessian.window import TINY, LocalPlanes, Window
from plmstruct.runtime import advance, thread_map

_MIN_FEATURE = 1e-3  # of the first one's variance: smaller ones cost time and carry nothing
_WHITENING = 0.02  # directions of the score with more than this share of the largest variance count about equally
_MIN_VARIANCE = 1e-24  # a score may be rounding alone


def _score_maps(table: Table, window: Window, terms: Terms, features: Floats) -> Floats:
    """Entries by features by rows: the matrices that take a response to the scores."""
    weights = window.weights()
    values = terms.at(window.regressors)
    planes = LocalPlanes(window.regressors, weights).fit(values)

    def on_rows(rows: slice) -> Floats:
        own_weights = np.ascontiguousarray(weights[:, rows])
        found = np.empty((len(values), features.shape[1], own_weights.shape[1]))
        for entry, term in enumerate(values):
            residuals = term[rows] - planes[:, :, entry] @ window.regressors[:, rows]
            residuals *= own_weights
            found[entry] = features.T @ residuals
        return found

    return by_rows((len(values), features.shape[1]), len(table.y), 2 * len(weights), on_rows)


def _for_each_entry(work: Callable[[Floats], Floats], maps: Floats) -> Floats:
    return np.array(thread_map(work, list(maps), maps[:1].size))


def _whitening(variances: Floats, features: Floats) -> Floats:
    """A change of features after which scores of these variances vary about equally in all their leading directions.

    The weights and the kernel both smooth. Without this change, a score would see little but a constant Hessian.
    """
    totals = np.einsum("ekk->e", variances) + TINY
    sizes, axes = np.linalg.eigh(np.tensordot(1 / totals, variances, 1))
    change = axes / np.sqrt(sizes / (sizes[-1] + TINY) + _WHITENING)
    kernel_diagonal = np.square(features @ change).sum(axis=1)
    return change / np.sqrt(kernel_diagonal.mean())


@dataclass(frozen=True, kw_only=True)
class Scores:
    table: Table
    columns: Ints
    entries: Ints
    window: Window
    terms: Terms
    feature_map: FeatureMap
    maps: Floats  # entries by plain features by rows: they take a response to the scores
    change: Floats  # from the plain features to those of ``feature_map``

    @classmethod
    def of(cls, table: Table, columns: Ints, entries: Ints, *, root: Floats, anchors: Ints, rank: int) -> "Scores":
        """The kernel has the metric root' root in ``columns``, and the pair weights have that metric's diagonal.

        In an oblique window, the products d_a d_b would vary mostly in the wide directions, which have no curvature.
        """
        advance()
        space = table.space
        # A window narrower than a discrete column's step would hold one value, and be blind to the column.
        inverse_widths = np.minimum(np.linalg.norm(root, axis=0), 1 / space.steps[columns])
        regressors = table.regressors[np.append(0, columns + 1)]
        window = Window(
            anchors=regressors[1:, anchors],
            regressors=regressors,
            row_weights=table.weights,
            root=np.diag(inverse_widths),
        )
        terms = Terms(
            first=np.searchsorted(columns, space.first[entries]) + 1,
            second=np.searchsorted(columns, space.second[entries]) + 1,
        )
        feature_map = FeatureMap.of("gaussian", root, window.anchors).leading(window.anchors, rank, _MIN_FEATURE)
        features = feature_map(window.anchors)
        maps = _score_maps(table, window, terms, features)

        def off_plane(own: Floats) -> Floats:
            """In place, so that the map ignores a response's plane. It returns the scores' variance."""
            own -= own @ table.plane_basis.T @ weighted_basis
            return own @ own.T

        weighted_basis = table.plane_basis * table.weights
        change = _whitening(_for_each_entry(off_plane, maps), features)
        return cls(
            table=table,
            columns=columns,
            entries=entries,
            window=window,
            terms=terms,
            feature_map=feature_map.combined(change),
            maps=maps,
            change=change,
        )

    def norms(self, y: Floats) -> Floats:
        """The norm of each entry's score. For responses by rows, they are responses by entries."""
        scores = y @ self.maps.reshape(-1, self.maps.shape[2]).T
        return np.linalg.norm(scores.reshape(*y.shape[:-1], *self.maps.shape[:2]) @ self.change, axis=-1)

    def noise_levels(self, errors: Floats, chance: float) -> Floats:
        """The norm that each entry's score passes with this chance, if the clusters' ``errors`` have random signs.

        With V the score's covariance, the squared norm is a weighted sum of chi-squares, whose cumulants are
        proportional to tr V, tr V^2 and tr V^3. One chi-square, shifted and scaled, matches all three (Pearson, 1959).
        """

        def covariance(own: Floats) -> Floats:
            sums = self.table.clusters.sums(own * errors)
            return sums @ sums.T

        covariances = self.change.T @ _for_each_entry(covariance, self.maps) @ self.change
        covariances += _MIN_VARIANCE * np.eye(len(self.change))
        means = np.einsum("ekk->e", covariances)
        shares = covariances / means[:, None, None]
        squares = np.einsum("ekl,ekl->e", shares, shares)
        cubes = np.einsum("ekl,ekl->e", shares @ shares, shares)
        scales = cubes / squares
        degrees_of_freedom = squares / scales**2
        return np.sqrt(means * (1 + scales * (chdtri(degrees_of_freedom, chance) - degrees_of_freedom)))

    def ratios(self, y: Floats, errors: Floats, chance: float) -> Floats:
        """The norm of each entry's score over its noise level."""
        return self.norms(y) / self.noise_levels(errors, chance)
