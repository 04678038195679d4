"""Linear combinations of the model's coefficients, each given its own controls, with their joint covariance.

An estimate is a weighted sum of the responses. Its influence function is those weights times the residuals of its own
regression, and the covariance of several comes from stacking theirs.
"""

from dataclasses import dataclass

import numpy as np

from plmstruct.arrays import Floats, Ints, Mask
from plmstruct.inference.covariance import Covariance
from plmstruct.inference.model import IdentifiedModel
from plmstruct.kernels.groups import jackknife_residuals
from plmstruct.sieve.blocks import Block, sum_over
from plmstruct.sieve.dictionary import RESPONSE
from plmstruct.sieve.regression import Regression

_FITTED_EXACTLY = 1e-7
_LONE_CLUSTERS = 0.45  # sum of the squared shares of the clusters in an estimate


@dataclass(frozen=True)
class Estimates:
    values: Floats
    covariance: Floats
    unscaled: Floats  # the covariance under errors that are independent with variance one
    lone: Mask  # whether one or two clusters carry the estimate


@dataclass(frozen=True)
class _Controlled:
    """The estimates that share one set of controls."""

    fit: Regression
    at: Ints  # their positions among all estimates
    directions: Floats  # their weights, in the fit's orthonormal basis
    rows: Ints  # where the fit's columns are in the matrix that is read


def _residual_scores(
    fit: Regression, covariance: Covariance, block: Block, basis: list[Floats], residual: Floats, outside: int
) -> Floats:
    """The residuals, corrected as the covariance type asks."""
    sample, typical = fit.sample, np.sqrt(fit.rss / fit.df)
    if covariance.kind == "nonrobust":
        return np.full(len(residual), typical)
    spare = 1 - np.add(*(np.einsum("ki,ki->i", part, part) for part in basis))
    if covariance.leverage_power and sample.absorber:
        spare = spare - sample.absorber.leverage[block.rows]
    if covariance.jackknife:
        residual = residual.copy()
        jackknife_residuals(np.ascontiguousarray(np.vstack(basis).T), block.bounds, residual)
        corrected = residual * np.sqrt(sample.n / (sample.n - outside))
    else:
        corrected = residual * np.sqrt(covariance.row_factor(sample.n, fit.df + sample.absorbed - outside))
        if covariance.leverage_power:
            corrected /= np.maximum(spare, _FITTED_EXACTLY) ** covariance.leverage_power
    # A row that is fitted exactly, such as a level seen once, has an error all the same.
    return np.where(spare > _FITTED_EXACTLY, corrected, typical)


def estimate(
    model: IdentifiedModel,
    functionals: Floats,
    owners: Ints,
    covariance: Covariance,
    double_selection: bool,
    sampling: Floats | None = None,
) -> Estimates:
    """``functionals`` is estimates by the fit's columns, and ``owners`` gives the variable each is about.

    ``sampling``, estimates by rows, is any influence that comes from the covariates being a sample too.
    """
    base, sample, count = model.fit, model.sample, len(functionals)
    by_variable = {v: functionals[owners == v] for v in dict.fromkeys(owners.tolist())}
    controls = model.controls(by_variable) if double_selection else dict.fromkeys(by_variable, base.columns[:0])
    extra = np.unique(np.concatenate([base.columns[:0], *controls.values()]))
    width, values, groups = len(base.columns), np.empty(count), []
    if sample.is_large and len(extra):
        base.remainder(extra)  # one pass over the rows for all the sets
    for chosen in dict.fromkeys(tuple(columns.tolist()) for columns in controls.values()):
        fit = base.extend(np.array(chosen, dtype=np.int64))
        at = np.flatnonzero(
            np.isin(owners, [v for v, columns in controls.items() if tuple(columns.tolist()) == chosen])
        )
        rows = np.concatenate([np.arange(width), width + np.searchsorted(extra, chosen)])
        groups.append(_Controlled(fit, at, functionals[at] @ fit.whitener[:, :width].T, rows))
        values[at] = groups[-1].directions @ fit.effects

    clusters = covariance.clusters[0] if covariance.clusters else None
    outside = sample.absorbed  # effects nested in clusters use up none of the variation between them
    if sample.absorber and (covariance.jackknife or covariance.is_default):
        outside = min(map(sample.absorber.rank_outside, covariance.clusters))
    if covariance.leverage_power and sample.absorber:
        _ = sample.absorber.leverage  # before the threads start
    if sampling is not None and covariance.jackknife and clusters is not None:
        sampling = sampling / (1 - np.bincount(clusters, sample.design.weights) / sample.n)[clusters]
    whole = np.empty((count, sample.n)) if covariance.couples_blocks else None
    read = sample.reader(np.concatenate([base.columns, extra, [RESPONSE]]))

    def accumulate(block: Block) -> tuple[Floats, Floats, Floats]:
        matrix = read(block)
        basis = base.whitener @ matrix[:width]
        residual = matrix[-1] - base.effects @ basis
        weights, influence = np.empty((2, count, len(residual)))
        for group in groups:
            more = group.fit.whitener[width:] @ matrix[group.rows] if len(group.rows) > width else matrix[:0]
            own = group.directions[:, :width] @ basis + group.directions[:, width:] @ more
            left = residual - group.fit.effects[width:] @ more
            weights[group.at] = own
            influence[group.at] = own * _residual_scores(group.fit, covariance, block, [basis, more], left, outside)
        unscaled, masses = weights @ weights.T, np.zeros(count)
        if sampling is not None and covariance.kind != "nonrobust":
            influence += sampling[:, block.rows]
        if whole is not None:
            whole[:, block.rows] = influence
        if clusters is not None and block.bounds is not None:
            influence = np.add.reduceat(influence, block.bounds[:-1], axis=1)
            masses = np.square(np.add.reduceat(weights**2, block.bounds[:-1], axis=1)).sum(axis=1)
        return influence @ influence.T, unscaled, masses

    total, unscaled, masses = sum_over(sample.blocks_of(clusters), accumulate)
    if whole is not None:
        total = covariance.from_influence(whole)
    elif clusters is not None:
        total *= covariance.cluster_factor(covariance.counts[0])
    elif sampling is not None and covariance.kind == "nonrobust":
        total += sampling @ sampling.T
    lone = masses > _LONE_CLUSTERS * unscaled.diagonal() ** 2
    if covariance.is_default:  # one or two clusters fit such an estimate exactly, and their errors cancel
        at = np.flatnonzero(lone)
        total[at, at] = np.maximum(total[at, at], unscaled[at, at] * base.rss / base.df)
    return Estimates(values, total, unscaled / sample.y_scale**2, lone)
