"""How much of y a variable's curvature explains, and leaving out what is too small to matter."""

from collections.abc import Collection

import numpy as np

from plmstruct.basis.terms import edges
from plmstruct.fitting.reml import Fit


def variance_share(fit: Fit, variables: Collection[int]) -> float:
    """Of the variance of y, what is lost with the terms that hold all these variables, less what noise would lose."""
    keys = [key for key in fit.terms if set(variables) <= set(key.variables)]
    if not keys:
        return 0.0
    sample, rest = fit.sample, fit.without(keys)
    weights = sample.roots**2
    total = weights @ (sample.response - np.average(sample.response, weights=weights)) ** 2
    return float(np.clip((rest.deviance - fit.deviance - (rest.df - fit.df) * fit.scale) / total, 0, 1))


def drop_small_effects(
    fit: Fit, least: float, nonlinear: set[int], forced: frozenset[int]
) -> tuple[Fit, dict[int, float]]:
    """Drop variables, then interactions, from the smallest up. Returns the dropped variables' shares too."""
    dropped: dict[int, float] = {}
    while least:
        shares = {(v,): variance_share(fit, [v]) for v in sorted(nonlinear - forced - dropped.keys())}
        if min(shares.values(), default=1) >= least:
            shares = {}
            for pair in sorted(edges(key for key in fit.terms if key.kind == "product")):
                rest = fit.without([key for key in fit.terms if set(pair) <= set(key.variables)])
                # Small interactions stay where it is their sum that makes a variable matter.
                if all(v in forced or variance_share(rest, [v]) >= least for v in pair):
                    shares[pair] = variance_share(fit, pair)  # type: ignore[index]
        if not shares or shares[smallest := min(shares, key=shares.__getitem__)] >= least:
            break
        dropped |= {smallest[0]: shares[smallest]} if len(smallest) == 1 else {}
        fit = fit.refit([term for key, term in fit.terms.items() if not set(smallest) <= set(key.variables)], 3)
    return fit, dropped
