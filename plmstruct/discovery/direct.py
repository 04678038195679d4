"""The He-Wang objective on all the variables at once: its zeros are the verdict."""

import itertools
from dataclasses import replace

import numpy as np

from plmstruct.basis.functions import MAX_ORDER
from plmstruct.discovery.resolution import refine, with_curves
from plmstruct.discovery.search import Search, try_blocks
from plmstruct.fitting.reml import Fit
from plmstruct.hessian.problem import Tuning
from plmstruct.hessian.selection import Selection, select
from plmstruct.terms.product import product

_MAX_CLIQUES = 30  # of each size


def select_entries(fit: Fit, variables: list[int], seed: int) -> Selection:
    """Solve the penalised pairwise loss on these variables, for the residual of a linear fit."""
    sample = fit.sample
    columns, owners = sample.design.linear_columns(variables)
    weights = None if np.ptp(sample.roots) == 0 else sample.roots**2 / sample.mean_weight
    response = sample.unit * fit.residual / sample.roots
    units = fit.dependence.units
    clusters = units if units.max() + 1 < sample.n else None
    return select(columns, owners, response, weights, clusters, Tuning(), None, np.random.default_rng(seed))


def fit_support(search: Search, selection: Selection) -> Fit:
    """The penalised model with a term for each entry. Variables that all interact get their product, if it passes."""
    fit, candidates = search.fit, search.candidates
    basis = fit.sample.basis
    pairs = sorted(entry for entry in selection.support if entry[0] != entry[1])
    blocks = [block for block in (product(pair).block(basis, 1) for pair in pairs) if block.columns]
    search = replace(search, fit=refine(fit, with_curves(fit, blocks, candidates.known.union(*selection.support))))

    cliques: list[tuple[int, ...]] = list(pairs)
    blocks = []
    for _ in range(MAX_ORDER - 2):
        grown = ((*own, v) for own in cliques for v in candidates.variables if all((w, v) in pairs for w in own))
        cliques = list(itertools.islice(grown, _MAX_CLIQUES))
        blocks += [product(clique).block(basis, 1) for clique in cliques]
    return (try_blocks(search, [block for block in blocks if block.columns]) or search).fit
