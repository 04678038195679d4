"""Every estimate is a target: a linear functional l of the fit, corrected by a weighted sum of the residuals.

The weights w = X (G + 1/D)^-1 l reproduce the functional on the model's columns, and on the controls, as far as their
penalties allow. An estimate's influence values are its weights times the residuals.

For a slope, the variable's curves and interactions are left out of X. The weights are then its own residual, as in
Robinson (1988), and what they meet of that curvature counts both in the estimate and in its residual.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from plmstruct.arrays import Floats, Ints, Mask, covariance_factor
from plmstruct.basis.functions import Column
from plmstruct.fitting.reml import Fit
from plmstruct.fitting.sample import Sample, by_rows, sum_over_rows
from plmstruct.inference.adjustment import Adjustment

_ROUNDING = 1e-6  # of the response's standard deviation
_APPROXIMATION = 0.01  # of the standard deviation of the fitted curves and interactions


@dataclass(frozen=True)
class Targets:
    """Arrays have a row for each target. Those by rows of the data are on the weighted scale of the residuals."""

    labels: list
    owners: Ints  # the variable that each is about
    values: Floats  # at the penalised fit
    functionals: Floats  # derivatives in the fit's coefficients
    diffuse: Floats | None = None  # by rows: the functional also holds the inner product of any column with these
    start: Floats | None = None  # by rows: weights to begin from, such as inverse propensities
    sampling: Floats | None = None  # by rows: the influence that comes from the covariates being a sample too
    straight: bool = False  # whether each is taken in the model without its own variable's curvature

    @classmethod
    def linear(cls, labels: list, owners: Sequence[int], functionals: Floats, fit: Fit) -> "Targets":
        return cls(labels, np.array(owners, dtype=int), functionals @ fit.coefficients, functionals)


@dataclass(frozen=True)
class Estimates:
    """The weights are ``loadings @ columns``, plus ``direct``."""

    labels: list
    values: Floats
    fit: Fit  # whose leverages correct the residuals
    residual: Floats
    sample: Sample
    columns: list[Column] = field(default_factory=list)
    loadings: Floats | None = None
    direct: Floats | None = None
    sampling: Floats | None = None
    bias: Floats | None = None  # times its transpose, the covariance of the smoothing bias under the prior
    misfit: Floats | None = None  # on the columns: the curvature that a slope leaves in its residual

    def weigher(self) -> Callable[[slice], tuple[Floats, Floats | None]]:
        """A function from some rows to the weights on them, and to the influence of their covariates."""
        count = len(self.labels)
        stacked = [part for part in (self.loadings, self.misfit) if part is not None]
        combined = self.sample.combiner(self.columns, np.vstack(stacked)) if stacked else None

        def weigh(rows: slice) -> tuple[Floats, Floats | None]:
            both = combined(rows) if combined else np.zeros((count, 1))
            weights = both[:count] if self.direct is None else both[:count] + self.direct[:, rows]
            if self.misfit is not None:
                return weights, weights * both[count:]
            return weights, None if self.sampling is None else self.sampling[:, rows]

        return weigh

    def all_weights(self) -> Floats:
        weigh = replace(self, misfit=None).weigher()
        return by_rows((len(self.labels),), self.sample.n, len(self.columns), lambda rows: weigh(rows)[0])


def is_estimable(fit: Fit, functionals: Floats) -> Floats:
    """Whether each functional is the same for every solution, where some columns are collinear."""
    lost = np.flatnonzero(fit.edf[: (width := fit.unpenalised)] == 0)
    if not len(lost):
        return np.count_nonzero(functionals, axis=1) > 0
    root = fit.root[:width, :width]
    null = np.eye(width)[:, lost] - root.T @ (root @ fit.sample.gram(fit.columns[:width])[1:, 1 + lost])
    sizes = np.abs(functionals).max(axis=1, keepdims=True)
    return (np.abs(functionals[:, :width] @ null) < 1e-6 * sizes).all(axis=1)


def within_groups(targets: Targets, loose: Fit, masks: Sequence[Mask | None]) -> Targets:
    """With each target's weights drawn from its mask's rows, if any: groups may differ where the model does not."""
    sample, width = loose.sample, len(loose.columns)
    read, start = sample.reader(loose.columns), np.zeros((len(masks), sample.n))
    penalties = np.diag(np.maximum(loose.penalties, 1e-3 * sample.mean_weight))
    for mask in {id(mask): mask for mask in masks if mask is not None}.values():
        rows, own = np.flatnonzero(mask), [j for j, other in enumerate(masks) if other is mask]

        def products(part: slice, rows: Ints = rows) -> Floats:
            return (block := read(rows[part])) @ block.T

        gram = sum_over_rows(len(rows), width, products)
        loadings = np.linalg.solve(gram + penalties, targets.functionals[own].T).T
        start[own] = mask * sample.combine(loose.columns, loadings)
        start[own] += 0 if targets.diffuse is None else targets.diffuse[own]
    return replace(targets, start=start)


def _curvature(fit: Fit, adjustment: Adjustment, owners: Ints) -> Floats:
    """Targets by columns: the fitted coefficients of each owner's curves and interactions, and zero elsewhere."""
    coefficients = np.zeros((len(owners), len(adjustment.fit.columns)))
    for v in set(owners.tolist()):
        own = adjustment.model.curvature(v, fit)
        coefficients[np.ix_(owners == v, own)] = fit.coefficients[own]
    return coefficients


def _unseen_variance(fit: Fit) -> float:
    """What a nearly exact fit's error variance lacks of the least that is believed.

    Its residuals are rounding, or the basis' own misses. Those follow the covariates and do not average out, so without
    this a slope of zero would look significant.
    """
    curved = fit.effects[fit.unpenalised :]
    least = (_ROUNDING**2 * fit.total + _APPROXIMATION**2 * (curved @ curved)) / fit.sample.n
    return max(least - fit.scale, 0.0)


def estimate(fit: Fit, adjustment: Adjustment, targets: Targets, prior: Fit | None = None) -> Estimates:
    """``adjustment`` is ``fit`` with the controls and the weights' variances; ``prior`` has those for the bias."""
    sample, columns, penalties = fit.sample, adjustment.fit.columns, adjustment.fit.penalties
    width, direct = len(fit.columns), targets.start
    wanted = np.zeros((len(targets.labels), len(columns)))
    wanted[:, :width] = targets.functionals
    if targets.diffuse is not None or targets.start is not None:
        spread: Any = (0 if targets.diffuse is None else targets.diffuse) - (0 if direct is None else direct)
        read = sample.reader(columns)
        wanted += sum_over_rows(sample.n, len(columns), lambda rows: spread[:, rows] @ read(rows).T)
        if sample.absorber:  # the absorbed effects are columns too
            within = np.reshape([sample.within(row / sample.roots) for row in spread], spread.shape)
            direct = (0 if direct is None else direct) + spread - within

    owners = set(targets.owners.tolist())
    axes = [(np.flatnonzero(targets.owners == v), adjustment.axes(v, targets.straight)) for v in owners]
    loadings, imbalance = adjustment.balance(wanted, axes)

    gram = sample.gram(columns)
    scores = gram[0, 1:] - gram[1:, 1 : width + 1] @ fit.coefficients
    if adjustment.base is fit:  # the fit's own estimate is wanted, so its shrinkage is not corrected
        scores[:width] = 0
    values = targets.values + loadings @ scores + (0 if direct is None else direct @ fit.residual)

    misfit = None
    if targets.straight and (curvature := _curvature(fit, adjustment, targets.owners)).any():
        products = curvature @ gram[1:, 1:]
        values = values + np.einsum("tk,tk->t", loadings, products)
        # What the other columns leave of the curvature is a residual too, and is corrected for their mean leverage.
        misfit = (curvature - adjustment.solve(products, axes)) / (1 - adjustment.fit.edf.sum() / sample.n)

    precisions = np.append((prior or adjustment.base).penalties, penalties[width:])
    deviations = np.divide(1, np.sqrt(precisions), out=np.zeros(len(columns)), where=precisions > 0)
    bias = np.sqrt(fit.scale * fit.inflation) * imbalance * deviations
    if unseen := _unseen_variance(fit):
        bias = np.hstack([bias, covariance_factor(unseen * loadings @ gram[1:, 1:] @ loadings.T)])
    return Estimates(
        labels=targets.labels,
        values=values,
        fit=fit,
        residual=fit.residual,
        sample=sample,
        columns=columns,
        loadings=loadings,
        direct=direct,
        sampling=targets.sampling,
        bias=bias,
        misfit=misfit,
    )
