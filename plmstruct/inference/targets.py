"""Every estimate is a target: a linear functional l of the fit, corrected by a weighted sum of the residuals.

The weights w = X (G + 1/D)^-1 l reproduce the functional on the model's columns, and on the controls, as far as their
penalties allow. An estimate's influence values are its weights times the residuals.

For a slope, the variable's curves and interactions are left out of X. The weights are then its own residual, as in
Robinson (1988). The fitted curvature is put back into the residual, both for the estimate and for its error.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from plmstruct.arrays import Floats, Ints, Mask, Rows, covariance_factor
from plmstruct.basis.functions import Column
from plmstruct.chunks import by_rows, sum_over_rows
from plmstruct.dependence.base import ByRows
from plmstruct.fitting.reml import Fit
from plmstruct.inference.adjustment import Adjustment
from plmstruct.runtime import thread_map

_STORED_CELLS = 12_000_000
_ROUNDING = 1e-6  # of the response's standard deviation
_APPROXIMATION = 0.01  # of the standard deviation of the fitted curves and interactions
_LEAST_PENALTY = 1e-3  # of a row's weight, on a column that a group's own rows may not identify


@dataclass(frozen=True, kw_only=True)
class Targets:
    """Arrays have a row for each target. Those by rows of the data are on the weighted scale of the residuals."""

    labels: list
    owners: Ints  # the variable that each is about
    values: Floats  # at the penalised fit
    functionals: Floats  # derivatives in the fit's coefficients
    by_predictor: Floats | None = None  # by rows: under a link, the derivatives in each row's linear predictor too
    start: Floats | None = None  # by rows: weights to begin from, such as inverse propensities
    sampling: Floats | None = None  # by rows: the influence that comes from the covariates being a sample too
    straight: bool = False  # whether each is taken in the model without its own variable's curvature

    @classmethod
    def linear(cls, labels: list, owners: Sequence[int], functionals: Floats, fit: Fit) -> "Targets":
        values = functionals @ fit.coefficients
        return cls(labels=labels, owners=np.array(owners, dtype=np.int64), values=values, functionals=functionals)


@dataclass(frozen=True, kw_only=True)
class Estimates:
    """The weights are ``loadings @ columns``, plus ``direct``."""

    labels: list
    values: Floats
    fit: Fit  # whose sample the columns belong to, and whose leverages correct the residuals
    residual: Floats
    columns: list[Column] = field(default_factory=list)
    loadings: Floats = field(default_factory=lambda: np.empty((0, 0)))
    direct: Floats | None = None  # by rows
    sampling: Floats | None = None  # as in Targets
    bias: Floats | None = None  # times its transpose, the covariance of the smoothing bias under the prior
    curvature: Floats | None = None  # on the columns: what a slope leaves of its variable's terms in its residual

    @property
    def has_plain_weights(self) -> bool:
        """Whether the influence values are ``loadings @ columns`` times the errors, and no more."""
        return self.direct is None and self.sampling is None and self.curvature is None

    @cached_property
    def _combiner(self) -> ByRows:
        """Of the loadings and then any curvature. A few estimates' are stored, since they are read several times."""
        stacked = self.loadings if self.curvature is None else np.vstack([self.loadings, self.curvature])
        sample = self.fit.sample
        if len(stacked) * sample.n > _STORED_CELLS:
            return sample.combiner(self.columns, stacked)
        stored = sample.combine(self.columns, stacked)
        return lambda rows: stored[:, rows]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_combiner"}

    def weigher(self, weights_only: bool = False) -> Callable[[Rows], tuple[Floats, Floats | None]]:
        """A function from some rows to the weights on them, and to the influence of their covariates.

        That comes from ``curvature`` for a slope, and from ``sampling`` for an average effect; none has both.
        """
        count = len(self.labels)
        has_curvature = not weights_only and self.curvature is not None
        combine = self._combiner if self.columns else None

        def weigh(rows: Rows) -> tuple[Floats, Floats | None]:
            combined = combine(rows) if combine else np.zeros((count, 1))
            weights = combined[:count] if self.direct is None else combined[:count] + self.direct[:, rows]
            if has_curvature:
                return weights, weights * combined[count:]
            return weights, None if weights_only or self.sampling is None else self.sampling[:, rows]

        return weigh

    def on_own_residual(self) -> "Estimates":
        """The same influence values, with the fit's as ``residual``: leverage can correct no other."""
        assert self.direct is not None
        own = self.fit.residual
        return replace(self, residual=own, sampling=self.direct * (self.residual - own))

    def applied_to(self, x: Floats) -> Floats:
        """The weights times one value for each row."""
        weigh = self.weigher(weights_only=True)
        return sum_over_rows(len(x), len(self.columns), lambda rows: weigh(rows)[0] @ x[rows])

    def all_weights(self) -> Floats:
        weigh = self.weigher(weights_only=True)
        return by_rows((len(self.labels),), self.fit.sample.n, len(self.columns), lambda rows: weigh(rows)[0])


def is_estimable(fit: Fit, functionals: Floats) -> Mask:
    """Whether each functional is the same for every solution, where some columns are collinear."""
    width = fit.unpenalised
    collinear = np.flatnonzero(fit.edf[:width] == 0)
    if not len(collinear):
        return np.count_nonzero(functionals, axis=1) > 0
    root = fit.root[:width, :width]
    gram = fit.sample.gram(fit.columns[:width])[1:, 1:]
    null_space = np.eye(width)[:, collinear] - root.T @ (root @ gram[:, collinear])
    sizes = np.abs(functionals).max(axis=1, keepdims=True)
    return np.all(np.abs(functionals[:, :width] @ null_space) < _ROUNDING * sizes, axis=1)


def _weights_within(fit: Fit, mask: Mask, functionals: Floats) -> Floats:
    """The weights that reproduce the functionals on the fit's columns, from these rows alone."""
    sample = fit.sample
    read = sample.reader(fit.columns)
    rows = np.flatnonzero(mask)

    def products(chunk: slice) -> Floats:
        matrix = read(rows[chunk])
        return matrix @ matrix.T

    gram = sum_over_rows(len(rows), len(fit.columns), products)
    penalties = np.diag(fit.penalties.clip(_LEAST_PENALTY * sample.mean_weight))
    return mask * sample.combine(fit.columns, np.linalg.solve(gram + penalties, functionals.T).T)


def within_groups(targets: Targets, fit: Fit, masks: Sequence[Mask | None]) -> Targets:
    """With each target's weights drawn from its mask's rows, if any: groups may differ where the model does not."""
    start = np.zeros((len(masks), fit.sample.n))
    for mask in {id(mask): mask for mask in masks if mask is not None}.values():
        own = [j for j, other in enumerate(masks) if other is mask]
        start[own] = _weights_within(fit, mask, targets.functionals[own])
        if targets.by_predictor is not None:
            start[own] += targets.by_predictor[own]
    return replace(targets, start=start)


def _left_to_balance(targets: Targets, fit: Fit) -> tuple[Floats, Floats | None]:
    """On this fit's columns, the functionals less what the direct weights give already; and those weights."""
    sample = fit.sample
    wanted = np.zeros((len(targets.labels), len(fit.columns)))
    wanted[:, : targets.functionals.shape[1]] = targets.functionals
    if targets.by_predictor is None and targets.start is None:
        return wanted, None

    none = np.zeros((len(targets.labels), sample.n))
    start = none if targets.start is None else targets.start
    gap = (none if targets.by_predictor is None else targets.by_predictor) - start
    wanted += sample.products_with(fit.columns, gap)
    if not sample.absorber:
        return wanted, targets.start
    # The absorbed effects are columns too, and the gap's projection on them balances them exactly.
    within = np.reshape([sample.within(row / sample.roots) for row in gap], gap.shape)
    return wanted, start + gap - within


def _fitted_curvature(fit: Fit, adjustment: Adjustment, owners: Ints) -> Floats:
    """Targets by columns: the fitted coefficients of each owner's curves and interactions, and zero elsewhere."""
    coefficients = np.zeros((len(owners), len(adjustment.fit.columns)))
    for v in set(owners.tolist()):
        coefficients[owners == v, : len(fit.columns)] = fit.coefficients * adjustment.model.curvature(v, fit)
    return coefficients


def _unseen_variance(fit: Fit) -> float:
    """How far the error's variance falls short of a floor, which only a nearly exact fit does.

    Such a fit's residuals are rounding, or the basis' own misses. Those follow the covariates and do not average
    out, so without the floor a slope of zero would look significant.
    """
    curved = fit.effects[fit.unpenalised :]
    least = (_ROUNDING**2 * fit.total + _APPROXIMATION**2 * float(curved @ curved)) / fit.sample.n
    return max(least - fit.scale, 0.0)


def estimate(fit: Fit, adjustment: Adjustment, targets: Targets, prior: Fit | None = None) -> Estimates:
    """The targets' values plus w'e, with their weights and their smoothing bias.

    The fits all hold the same terms, under different prior variances:

    - ``fit`` gives the coefficients and the residuals e.
    - ``adjustment`` gives the weights w. Its ``base`` is usually undersmoothed, and its ``fit`` adds the controls. If
      the base is ``fit`` itself, the estimate keeps that fit's shrinkage, as a curve should.
    - ``prior`` says how large the true coefficients may be, for the bias. By default it is the base.
    """
    columns = adjustment.fit.columns
    width = len(fit.columns)
    owners = sorted(set(targets.owners.tolist()))
    by_owner = thread_map(lambda v: adjustment.left_out(v, targets.straight), owners, len(columns) ** 2 / 4)
    left_out = [(np.flatnonzero(targets.owners == v), own) for v, own in zip(owners, by_owner)]
    wanted, direct = _left_to_balance(targets, adjustment.fit)
    loadings, imbalance = adjustment.balance(wanted, left_out)

    # The correction w'e.
    products = fit.sample.gram(columns)
    gram = products[1:, 1:]
    scores = products[0, 1:] - gram[:, :width] @ fit.coefficients
    if adjustment.base is fit:  # the fit's own estimate is wanted, so its shrinkage is not corrected
        scores[:width] = 0
    values = targets.values + loadings @ scores
    if direct is not None:
        values += direct @ fit.residual

    # A slope's residual holds its variable's curvature too.
    curvature = None
    fitted = _fitted_curvature(fit, adjustment, targets.owners) if targets.straight else np.empty(0)
    if fitted.any():
        curvature_scores = fitted @ gram
        values += np.sum(loadings * curvature_scores, axis=1)
        # What the other columns leave of it is a residual too, and they have shrunk it by their leverage.
        mean_leverage = adjustment.fit.edf.sum() / fit.sample.n
        curvature = (fitted - adjustment.solve(curvature_scores, left_out)) / (1 - mean_leverage)

    # The bias is the imbalance times the true coefficients, which the prior gives these standard deviations.
    precisions = np.append((prior or adjustment.base).penalties, adjustment.fit.penalties[width:])
    deviations = np.divide(1, np.sqrt(precisions), out=np.zeros(len(columns)), where=precisions > 0)
    bias = np.sqrt(fit.scale * fit.inflation) * imbalance * deviations
    if _unseen_variance(fit):
        bias = np.hstack([bias, covariance_factor(_unseen_variance(fit) * loadings @ gram @ loadings.T)])
    found = Estimates(
        labels=targets.labels,
        values=values,
        fit=fit,
        residual=fit.residual,
        columns=columns,
        loadings=loadings,
        direct=direct,
        sampling=targets.sampling,
        bias=bias,
        curvature=curvature,
    )

    # Maximum likelihood overstates coefficients, though not means.
    if adjustment.corrects_bias and targets.by_predictor is None:
        scale = adjustment.model.model_scale or fit.scale
        bias_residual = fit.sample.bias_residual(fit, scale, adjustment.fit.edf.sum())
        if bias_residual is not None:
            found.values[:] += found.applied_to(bias_residual)
    return found
