"""The pairwise loss in one window: pair weights that are narrow in some columns and flat in the rest.

Each anchor i has its own level and gradient, which are minimised out. What is left is a loss in the Hessian alone,

    sum_ij w_ij (y~_ij - sum_e H_e(x_i) q~_eij)^2,    H_e(x) = features(x)' b_e,

where q_e is the entry's product of two columns (halved on the diagonal), and ~ is the residual from the anchor's
weighted plane. Minus half its gradient in b_e at zero is the entry's *score*, which is linear in y.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtri

from plmstruct.arrays import Floats, Ints, Mask, cluster_sums
from plmstruct.hessian.features import FeatureMap, gaussian_matrix
from plmstruct.hessian.loss import QuadraticLoss
from plmstruct.hessian.metric import moment_matrices
from plmstruct.hessian.table import Table
from plmstruct.kernels import pairs
from plmstruct.runtime import advance

_LEAST_FEATURE = 1e-3  # of the first one's variance: smaller ones cost time and carry nothing
_WHITENING = 0.02  # directions of the score with more than this share of the largest variance count about equally


@dataclass(frozen=True)
class LocalDerivatives:
    """The gradient and Hessian that one window's solution gives."""

    columns: Ints
    entries: Ints
    rates: Floats
    anchors: Floats  # the window's columns by anchors
    root: Floats
    feature_map: FeatureMap
    coefficients: Floats  # entries by features
    slopes: Floats  # anchors by columns by (one, then columns): each anchor's gradient as a linear function

    def add_to(self, points: Floats, gradient: Floats, entries: Floats) -> None:
        """The Hessian is the kernel's function; the gradient is the mean of the near anchors' local models."""
        own = points[self.columns]
        entries[self.entries] += self.coefficients @ self.feature_map(self.root @ own).T
        near = gaussian_matrix(self.rates * self.anchors, self.rates * own, 1.0) + 1e-300
        blended = np.tensordot(self.slopes, near / near.sum(axis=0), (0, 0))
        gradient[self.columns] += blended[:, 0] + np.einsum("abj,bj->aj", blended[:, 1:], own)


class Window:
    """The scores of some ``entries`` under the weights exp(-sum_a (d_a / s_a)^2), and their loss.

    The kernel has the metric root' root, and 1 / s_a^2 is that metric's diagonal. The weights take the diagonal alone
    because in an oblique window the products d_a d_b vary mostly in the wide directions, where there is no curvature.
    """

    def __init__(self, table: Table, columns: Ints, entries: Ints, root: Floats, anchors: Ints, rank: int) -> None:
        advance()
        self.table, self.columns, self.entries, self._root = table, columns, entries, root
        self._sizes = anchors, rank
        points, space = table.points[columns], table.space
        self._anchors = points.take(anchors, axis=1)
        # A window narrower than a discrete column's step would hold one value, and be blind to the column.
        self.rates = np.minimum(np.linalg.norm(root, axis=0), 1 / space.steps[columns])[:, None]
        self._weights = gaussian_matrix(self.rates * self._anchors, self.rates * points, 1.0)
        self._weights /= self._weights.sum(axis=0) @ table.weights
        self._regressors = table.regressors[np.append(0, columns + 1)]
        moments = moment_matrices(self._regressors, self._weights)
        self._inverses = np.linalg.inv(moments + 1e-8 * moments[:, :1, :1] * np.eye(len(columns) + 1))

        products = self._products()
        self._cross = np.array([(self._weights * regressor) @ products.T for regressor in self._regressors])
        self._cross = self._cross.transpose(1, 0, 2)  # anchors by regressors by entries
        self._planes = self._inverses @ self._cross
        self._feature_map, self._maps = self._score_maps(products, rank)
        self.features = self._feature_map(root @ self._anchors)

    def _products(self) -> Floats:
        table, first, second = self.table, self.table.space.first[self.entries], self.table.space.second[self.entries]
        return table.points[first] * table.regressors[second + 1] / (1 + (first == second))[:, None]

    def _score_maps(self, products: Floats, rank: int) -> tuple[FeatureMap, Floats]:
        """The kernel's features, and the maps from a response to the scores: entries by features by rows."""
        feature_map = FeatureMap.fit("gaussian", 1.0, mapped := self._root @ self._anchors, rank)
        features = feature_map(mapped).T
        kept = (sizes := np.square(features).sum(axis=1)) > _LEAST_FEATURE * sizes[0]
        features, planes = np.ascontiguousarray(features[kept]), np.ascontiguousarray(self._planes.transpose(2, 0, 1))
        maps = np.empty((len(products), len(features), products.shape[1]))
        work = len(products) * self._weights.size * (len(features) + len(self._regressors)) / 8
        pairs.score_maps(products, planes, self._regressors, self._weights, features, maps, work=work)
        maps = self.table.off_plane(maps.reshape(-1, maps.shape[2])).reshape(maps.shape)
        # Windows and kernel both smooth, so a score would see little but a constant Hessian. Flatten its spectrum.
        variances = maps @ maps.transpose(0, 2, 1)
        sizes, axes = np.linalg.eigh((variances / (np.einsum("ekk->e", variances)[:, None, None] + 1e-300)).sum(axis=0))
        change = axes / np.sqrt(sizes / (sizes[-1] + 1e-300) + _WHITENING)
        change /= np.sqrt(np.square(change.T @ features).sum(axis=0).mean())  # a kernel of about one on its diagonal
        return replace(feature_map, transform=feature_map.transform[:, kept] @ change), change.T @ maps

    @property
    def width(self) -> float:
        """The kernel's width over the columns' total spread in its metric."""
        return float(np.square(self._root @ self.table.points[self.columns]).sum(axis=0).mean() ** -0.5)

    def narrowed(self, share: float) -> "Window":
        """The same window with this share of the width."""
        return Window(self.table, self.columns, self.entries, self._root / share, *self._sizes)

    def in_row(self, variable: int) -> Mask:
        """Which of the entries lie in the variable's row of the Hessian."""
        space = self.table.space
        return (space.owners[[space.first[self.entries], space.second[self.entries]]] == variable).any(axis=0)

    def scores(self, y: Floats) -> Floats:
        """The norm of each entry's score."""
        return np.linalg.norm(self._maps @ y, axis=1)

    def noise_levels(self, errors: Floats, chance: float) -> Floats:
        """The norm that each entry's score passes with this chance if the response is ``errors`` with random signs.

        The squared norm is a weighted sum of chi-squares; one chi-square, shifted and scaled, matches three cumulants.
        """
        sums = cluster_sums((self._maps * errors).reshape(-1, len(errors)), self.table.clusters)
        sums = sums.reshape(*self._maps.shape[:2], -1)
        variances = sums @ sums.transpose(0, 2, 1) + 1e-24 * np.eye(sums.shape[1])  # a score may be rounding alone
        total = np.einsum("ekk->e", variances)
        shares = variances / total[:, None, None]
        second, third = np.einsum("ekl,ekl->e", shares, shares), np.einsum("ekl,ekl->e", shares @ shares, shares)
        freedom = second**3 / third**2
        return np.sqrt(total * (1 + (chdtri(freedom, chance) - freedom) * third / second))

    def ratios(self, y: Floats, errors: Floats, chance: float) -> Floats:
        """Each entry's score over its noise level."""
        return self.scores(y) / self.noise_levels(errors, chance)

    def _plane_sums(self, y: Floats) -> Floats:
        return self._weights @ (self._regressors * y).T

    def loss(self, y: Floats) -> QuadraticLoss:
        """As a function of the entries' values at each anchor."""
        products, sums = self._products(), self._plane_sums(y)
        if len(self._weights) == 1:  # one matrix product is much faster for the many entries of a flat window
            squares = ((products * self._weights) @ products.T)[None]
        else:
            squares = moment_matrices(products, self._weights)
        linear = self._weights @ (products * y).T - np.einsum("iae,ia->ie", self._planes, sums)
        constant = self._weights.sum(axis=0) @ y**2 - np.einsum("ia,iab,ib->", sums, self._inverses, sums)
        return QuadraticLoss(squares - self._cross.transpose(0, 2, 1) @ self._planes, linear, float(constant))

    def derivatives(self, y: Floats, coefficients: Floats) -> LocalDerivatives:
        """For the Hessian with these ``coefficients``, entries by features, and the gradients that are best with it."""
        values, space = self.features @ coefficients.T, self.table.space
        planes = self._inverses @ self._plane_sums(y)[:, :, None] - self._planes @ values[:, :, None]
        first, second = (np.searchsorted(self.columns, side[self.entries]) for side in (space.first, space.second))
        hessians = np.zeros((len(values), len(self.columns), len(self.columns)))
        hessians[:, first, second] = hessians[:, second, first] = values
        slopes = np.concatenate([planes[:, 1:], hessians], axis=2)
        return LocalDerivatives(
            self.columns, self.entries, self.rates, self._anchors, self._root, self._feature_map, coefficients, slopes
        )
