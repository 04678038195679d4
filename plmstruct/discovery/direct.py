"""The He-Wang objective on all the variables at once: its zeros are the verdict."""

import itertools

import numpy as np

from plmstruct.basis.functions import MAX_ORDER
from plmstruct.basis.terms import product, term_of
from plmstruct.discovery.search import Search, try_terms
from plmstruct.fitting.dependence import independent_units
from plmstruct.fitting.reml import Fit
from plmstruct.fitting.resolution import refine, with_curves
from plmstruct.hessian.problem import Tuning
from plmstruct.hessian.selection import Selection, select

_MOST_BLOCKS = 30


def select_entries(fit: Fit, variables: list[int], tuning: Tuning, lambda1: float | None, seed: int) -> Selection:
    """Solve the penalised pairwise loss on these variables, for the response less the rest of a linear fit."""
    sample, design = fit.sample, fit.sample.design
    columns, owners = design.linear_columns(variables)
    weights = None if np.ptp(sample.roots) == 0 else sample.roots**2 / np.mean(sample.roots**2)
    clusters, response = next(iter(independent_units(design, fit.residual)), None), fit.residual / sample.roots
    return select(
        columns, owners, sample.unit * response, weights, clusters, tuning, lambda1, np.random.default_rng(seed)
    )


def fit_support(search: Search, fit: Fit, selection: Selection) -> Fit:
    """The penalised model with a term for each entry, and for those blocks of entries that need one."""
    basis, pairs = fit.sample.basis, sorted(entry for entry in selection.support if entry[0] != entry[1])
    terms = [term for pair in pairs if (term := term_of(basis, product(*pair), 1)).columns]
    fit = refine(search.family, fit, with_curves(fit, terms, search.forced.union(*selection.support)))
    blocks: list[tuple[int, ...]] = []
    last: list[tuple[int, ...]] = list(pairs)
    for _ in range(MAX_ORDER - 2):
        grown = ((*block, v) for block in last for v in search.candidates if all((w, v) in pairs for w in block))
        blocks += (last := list(itertools.islice(grown, _MOST_BLOCKS)))
    return (
        try_terms(search, fit, [term for block in blocks if (term := term_of(basis, product(*block), 1)).columns])
        or fit
    )
