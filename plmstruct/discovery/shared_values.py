"""Rows that share a covariate's value may share an error too, as the people of one town do.

The values then mark groups. Their levels are no part of the covariate's curve, but a random effect. The search allows
for it by generalised least squares, and the estimates by taking the groups as clusters.
"""

import math
from dataclasses import replace

import numpy as np

from plmstruct.arrays import TINY, Ints
from plmstruct.data.design import RandomEffect, compact
from plmstruct.discovery.resolution import refine, with_curves
from plmstruct.discovery.search import Search, extend
from plmstruct.discovery.selector import TIED
from plmstruct.fitting.reml import Fit
from plmstruct.kernels.gram import log_p_value
from plmstruct.likelihoods.base import Likelihood
from plmstruct.terms.base import members
from plmstruct.terms.curve import FIRST_RESOLUTION, Curve

_GROUPS_PER_COLUMN = 8
_LEVEL = 0.01
_LEAST_DESIGN_EFFECT = 1.2
_MAX_CORRELATION = 0.9


def shared_part(fit: Fit, groups: Ints) -> tuple[float, float]:
    """The residuals' correlation within groups, and the log p-value of its being zero.

    The statistic is the sum of e_i e_j over the pairs within groups. If rows are independent its variance is twice the
    sum of e_i^2 e_j^2, whatever their own variances. It is referred to a chi-squared law with the same skewness.
    e is a row's score: Pearson's residual would be huge at a rare event.
    """
    residual = fit.residual * fit.sample.roots
    sums, squares, fourths = (np.bincount(groups, x) for x in (residual, residual**2, np.square(residual**2)))
    sizes = np.bincount(groups)
    products = np.sum(sums**2 - squares)
    variances = 2 * (squares**2 - fourths).clip(0)
    z = products / math.sqrt(variances.sum() + TINY)
    df = 1 / (np.sum((variances / (variances.sum() + TINY)) ** 1.5) ** 2 + TINY)
    correlation = products / (sizes @ (sizes - 1) * np.mean(residual**2) + TINY)
    return float(correlation), log_p_value(df + z * math.sqrt(2 * df), df)


def strongest_effect(fit: Fit, variables: list[int]) -> RandomEffect | None:
    """Of these variables, that whose groups most plainly share the fit's residuals, if it is enough to matter."""
    found = []
    for v in variables:
        groups = compact(fit.sample.design.values[v])
        correlation, log_p = shared_part(fit, groups)
        design_effect = 1 + correlation * (np.bincount(groups)[groups].mean() - 1)
        if design_effect > _LEAST_DESIGN_EFFECT and log_p < math.log(_LEVEL / len(variables)):
            found.append((round(log_p, TIED), RandomEffect(v, min(correlation, _MAX_CORRELATION))))
    return min(found, key=lambda pair: pair[0])[1] if found else None


def _without_detail(fit: Fit, markers: list[int]) -> Fit:
    """With what could pass through these variables' groups replaced by curves that have a column for eight groups."""
    basis = fit.sample.basis
    blocks = [block for block in fit.blocks if not set(block.term.variables) <= set(markers)]
    for v in members(fit.terms).intersection(markers):
        curves = [Curve((v,)).block(basis, resolution) for resolution in range(FIRST_RESOLUTION + 2)]
        blocks.append([own for own in curves if _GROUPS_PER_COLUMN * len(own.columns) <= basis.margins[v].groups][-1])
    return fit.refit(blocks) if fit.holding(markers) else fit


def allowing_for_groups(search: Search, likelihood: Likelihood) -> Search:
    """The search with a random effect, if some variable's values mark groups.

    Its terms may have passed through those groups. So they are set aside to look for the effect, and sought afresh
    with it. If the new terms leave the groups nothing to share, there was no such effect after all.
    """
    fit = search.fit
    design = fit.sample.design
    markers = search.possible_markers
    effect = strongest_effect(_without_detail(fit, markers), markers) if markers and not fit.is_exact else None
    if effect is None:
        return search
    doubtful = [term for term in fit.terms if set(term.variables) <= set(markers)]
    start = likelihood.moved(fit.without(doubtful), design.with_random_effect(effect))
    start = refine(start, with_curves(start, start.blocks, search.candidates.known), calibrate=True)
    grouped = extend(replace(search.rejecting(doubtful), fit=start, rejected=frozenset()))
    return grouped if strongest_effect(likelihood.moved(grouped.fit, design), [effect.variable]) else search
