"""The pairwise loss of one window.

At anchor i the response is modelled as a plane plus sum_k t_ik z_k(x). Each *term* z_k is the product of two
regressors, halved if they are the same, so t_ik is an entry of the Hessian at x_i. A product with the regressor 1 is a
column itself, and its t_ik is a coordinate of the gradient. The loss is

    sum_ij w_ij (y~_ij - sum_k t_ik z~_ijk)^2,

where ~ is a value at row j less a plane that belongs to anchor i. Two choices of those planes give the two forms of the
estimator: ``taylor_loss`` and ``free_plane_loss``.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.hessian.window import TINY, LocalPlanes, Window, row_blocks
from plmstruct.runtime import advance

_MAX_MOMENT_CELLS = 2**24


@dataclass(frozen=True)
class Terms:
    """Term k is the product of the regressors ``first[k]`` and ``second[k]``, halved if they are the same."""

    first: Ints
    second: Ints

    @property
    def factors(self) -> Floats:
        return np.where(self.first == self.second, 0.5, 1.0)

    def at(self, regressors: Floats) -> Floats:
        """Terms by rows."""
        return regressors[self.first] * regressors[self.second] * self.factors[:, None]


@dataclass(frozen=True)
class PairwiseLoss:
    """With v = (z, y) and u_i = (-t_i, 1), the loss is sum_i u_i' M_i u_i, where M_i = sum_j w_ij v~_ij v~_ij'."""

    window: Window
    terms: Terms
    y: Floats
    planes: Floats  # anchors by regressors by (terms, then y)

    def _blocks(self) -> Iterator[tuple[Floats, Floats, Floats]]:
        """The regressors, v and the pair weights, for a block of rows at a time."""
        for rows in row_blocks(len(self.y)):
            advance()
            regressors = self.window.regressors[:, rows]
            yield regressors, np.vstack([self.terms.at(regressors), self.y[rows]]), self.window.weights(rows)

    def _moment_factors(self) -> Iterator[tuple[int, Floats]]:
        """For each block of rows and anchor i: i, and sqrt(w_ij) v~_ij as (terms, then y) by rows."""
        for regressors, values, weights in self._blocks():
            for anchor, plane in enumerate(self.planes):
                yield anchor, (values - plane.T @ regressors) * np.sqrt(weights[anchor])

    @cached_property
    def _moments(self) -> Floats | None:
        """The matrices M_i, with which an evaluation does not depend on the number of rows. None if too large."""
        anchors, _, size = self.planes.shape
        if anchors * size**2 > _MAX_MOMENT_CELLS:
            return None
        moments = np.zeros((anchors, size, size))
        for anchor, factor in self._moment_factors():
            moments[anchor] += factor @ factor.T
        return moments

    def second_derivatives(self) -> Floats:
        """Of the loss in each t_ik, as anchors by terms."""
        if self._moments is not None:
            return 2 * np.einsum("ikk->ik", self._moments)[:, :-1]
        diagonals = np.zeros_like(self.planes[:, 0])
        for anchor, factor in self._moment_factors():
            diagonals[anchor] += np.square(factor).sum(axis=1)
        return 2 * diagonals[:, :-1]

    def weighted_sums(self, level: float, multipliers: Floats) -> Floats:
        """sum_j w_ij (level + multipliers_i' v~_ij) v~_ij by a pass over the pairs, as anchors by (terms, then y)."""
        on_regressors = -(self.planes @ multipliers[:, :, None])[:, :, 0]
        on_regressors[:, 0] += level
        value_sums = np.zeros_like(multipliers)
        regressor_sums = np.zeros_like(on_regressors)
        for regressors, values, weights in self._blocks():
            weights *= multipliers @ values + on_regressors @ regressors
            value_sums += weights @ values.T
            regressor_sums += weights @ regressors.T
        return value_sums - (regressor_sums[:, None] @ self.planes)[:, 0]

    def __call__(self, parameters: Floats) -> tuple[float, Floats]:
        """The loss and its gradient at the ``parameters`` t, which are anchors by terms."""
        multipliers = np.column_stack([-parameters, np.ones(len(parameters))])
        if self._moments is None:
            products = self.weighted_sums(0.0, multipliers)
        else:
            products = (self._moments @ multipliers[:, :, None])[:, :, 0]
        return float(np.vdot(multipliers, products)), -2 * products[:, :-1]


def free_plane_loss(window: Window, terms: Terms, y: Floats) -> PairwiseLoss:
    """The loss when each anchor has its own level and gradient, which are minimised out.

    By the Frisch-Waugh-Lovell theorem, the planes are then those of weighted least squares.
    """
    values = np.vstack([terms.at(window.regressors), y])
    return PairwiseLoss(window, terms, y, LocalPlanes(window.regressors, window.weights()).fit(values))


def taylor_loss(window: Window, terms: Terms, y: Floats, anchor_y: Floats | None) -> PairwiseLoss:
    """The paper's loss, sum_ij w_ij (y_j - y_i - g_i'd - d'H_i d / 2)^2 with d = x_j - x_i.

    With ``anchor_y=None``, each y_i is replaced by the level that fits the anchor's neighbours best.
    """
    # With c = (0, x_i), a term in d is (r_a - c_a)(r_b - c_b): the same term in r, less c_b r_a + c_a r_b - c_a c_b.
    centres = np.pad(window.anchors.T, ((0, 0), (1, 0)))
    positions = np.arange(len(terms.first))
    planes = np.zeros((*centres.shape, len(positions) + 1))
    on_first = centres[:, terms.second] * terms.factors
    planes[:, terms.first, positions] += on_first
    planes[:, terms.second, positions] += centres[:, terms.first] * terms.factors
    planes[:, 0, positions] -= centres[:, terms.first] * on_first
    if anchor_y is None:
        # Minimising a level out is the same as centring v~ at its weighted mean.
        sums = PairwiseLoss(window, terms, y, planes).weighted_sums(1.0, np.zeros_like(planes[:, 0]))
        planes[:, 0] += sums / (window.masses()[:, None] + TINY)
    else:
        planes[:, 0, -1] = anchor_y
    return PairwiseLoss(window, terms, y, planes)
