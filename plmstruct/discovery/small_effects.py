"""How much of y a variable's curvature explains, and leaving out what is too small to matter."""

from collections.abc import Collection

import numpy as np

from plmstruct.fitting.reml import REML_STEPS, Fit
from plmstruct.terms.base import Term, edges


def _holding_all(fit: Fit, variables: Collection[int]) -> list[Term]:
    return [term for term in fit.terms if set(variables) <= set(term.variables)]


def variance_share(fit: Fit, variables: Collection[int]) -> float:
    """Of the variance of y, what is lost with the terms that hold all these variables, less what noise would lose."""
    terms = _holding_all(fit, variables)
    if not terms:
        return 0.0
    rest = fit.without(terms)
    lost = rest.deviance - fit.deviance - (rest.df - fit.df) * fit.scale
    response = fit.sample.response
    weights = fit.sample.roots**2
    total = weights @ (response - np.average(response, weights=weights)) ** 2
    return float(np.clip(lost / total, 0, 1))


def _needless_pairs(fit: Fit, least: float, forced: frozenset[int]) -> list[tuple[int, ...]]:
    """The interactions without which both variables would still matter. Others may be small, but add up."""
    found: list[tuple[int, ...]] = []
    for pair in sorted(edges(term for term in fit.terms if term.curved_variables)):
        rest = fit.without(_holding_all(fit, pair))
        if all(v in forced or variance_share(rest, [v]) >= least for v in pair):
            found.append(pair)
    return found


def drop_small_effects(
    fit: Fit, least: float, nonlinear: set[int], forced: frozenset[int]
) -> tuple[Fit, dict[int, float]]:
    """Drop variables, then interactions, from the smallest up. Returns the dropped variables' shares too."""
    dropped: dict[int, float] = {}
    while least:
        singles: list[tuple[int, ...]] = [(v,) for v in sorted(nonlinear - forced - dropped.keys())]
        shares = {own: variance_share(fit, own) for own in singles}
        if min(shares.values(), default=1) >= least:
            shares = {pair: variance_share(fit, pair) for pair in _needless_pairs(fit, least, forced)}
        if min(shares.values(), default=1) >= least:
            break
        smallest = min(shares, key=shares.__getitem__)
        if len(smallest) == 1:
            dropped[smallest[0]] = shares[smallest]
        fit = fit.without(_holding_all(fit, smallest))
        fit = fit.refit(fit.blocks, REML_STEPS)
    return fit, dropped
