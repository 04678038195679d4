"""Step 2: learn the Hessian on a few variables, and refit the supports along its path as candidate models."""

from collections.abc import Iterable

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.discovery.search import Search
from plmstruct.hessian.problem import Entry, Problem, Tuning
from plmstruct.sieve.dictionary import Dictionary, Model, Term, connected_groups, edges
from plmstruct.sieve.growth import room_for
from plmstruct.sieve.regression import Regression

# Only the order in which entries enter is used, so a coarse solution serves.
_COARSE = Tuning(rank=15, anchors=40, tol=1e-2, max_iter=60)
_ROWS = 1_000
_STEPS = 8
_MAX_COLUMNS = 8
_ENTRY_LEVEL = 3


def partial_response(fit: Regression, group: Term) -> Floats:
    """The standardised response less fixed effects and the fitted part of all variables outside the group."""
    dictionary, weights = fit.sample.dictionary, fit.sample.root_weights
    own = np.isin(dictionary.slot_owner[dictionary.factors[fit.columns]], group).any(axis=1)
    part = dictionary.evaluate(fit.sample.design.values, fit.columns[own], fit.coefficients[own])
    return part + (fit.residual if weights is None else fit.residual / weights)


def model_of(support: Iterable[Entry], dictionary: Dictionary, level: int = 1) -> Model:
    """A curve or pair for each entry of a Hessian, where the data allow one."""
    terms = sorted({tuple(sorted(set(entry))) for entry in support})
    return {term: min(level, top) for term in terms if (top := dictionary.ladder(term).top)}


def best_on_path(search: Search, fit: Regression, model: Model, group: Term) -> Model:
    """The model plus whichever support has the best adjusted R-squared; they are tested later."""
    design, dictionary, rng = search.sample.design, search.sample.dictionary, search.rng()
    rows = np.sort(rng.permutation(design.n)[:_ROWS])
    columns, owners = design.linear_columns(group)
    weights = None if design.weights is None else design.weights[rows]
    problem = Problem.of(columns[:, rows], owners, partial_response(fit, group)[rows], weights, _COARSE, rng)

    best, best_gain, candidate, refit = model, 0.0, dict(model), fit
    for solution in problem.path(problem.grid(_STEPS)[1:]):
        supported = model_of(problem.support(solution), dictionary, _ENTRY_LEVEL)
        covered = candidate.keys() | edges(candidate)
        new = {term: level for term, level in supported.items() if term not in covered}
        if len(added := dictionary.columns(new)) > room_for(refit) + refit.df // 8:
            break
        candidate, refit = candidate | new, refit.extend(added)
        gain = refit.df * (fit.rss - refit.rss) / (refit.rss + 1e-300) - (refit.rank - fit.rank)
        if gain > best_gain:
            best, best_gain = candidate, gain
        if edges([group]) <= edges(candidate):
            break
    return best


def complete_graph(search: Search, fit: Regression, model: Model) -> Model:
    """Look for missing interactions inside each connected group; a group that has them all needs no Hessian."""
    found, widths = dict(model), search.sample.dictionary.widths
    for group in connected_groups(model):
        if not edges([group]) <= edges(model) and widths[list(group)].sum() <= _MAX_COLUMNS:
            found |= best_on_path(search, fit, model, group)
    return found
