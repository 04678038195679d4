"""The search for index terms, h(w'x).

The pairwise loss proposes a direction, Gauss-Newton sharpens it, and the index must then beat the terms that it would
replace.
"""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np
from scipy import special

from plmstruct.arrays import TINY, Floats
from plmstruct.basis.functions import MAX_ORDER
from plmstruct.data.sampling import shuffled
from plmstruct.discovery.resolution import refine
from plmstruct.discovery.scores import Remainder
from plmstruct.discovery.search import Search, extend, try_blocks
from plmstruct.discovery.selector import ENTRY
from plmstruct.discovery.single_index import SingleIndex, fit_single_index
from plmstruct.discovery.testing import weigh_evidence
from plmstruct.fitting.reml import REML_STEPS, Fit, fit_model
from plmstruct.hessian.directions import Directions, learn_directions
from plmstruct.limits import MAX_HESSIAN_COLUMNS
from plmstruct.terms.base import Term, connected_groups, members
from plmstruct.terms.curve import FIRST_RESOLUTION, Curve
from plmstruct.terms.index import Index, indices_among
from plmstruct.terms.multiplicity import DETAIL_SHARE
from plmstruct.terms.product import product

_MIN_MEMBERS = 3  # two variables make a surface
_ROWS_PER_VARIABLE = 80  # for the pairwise loss, which need only come near the direction
_ROWS = 480, 2000  # the least and the most
_ROBUST_MULTIPLICITY = 1000  # about as far into its tail as a robust test can be trusted
_WORTH_A_FIT = 0.85  # share of what the terms that it would replace explain


def _with_index(fit: Fit, loadings: Floats) -> tuple[Fit, Index]:
    """Its curve is fitted first, since the columns for its loadings hold that curve's derivative."""
    basis = fit.sample.basis
    plain = Index.of(basis, fit.sample.design.values, loadings)
    fit = refine(fit, [*fit.blocks, plain.block(basis, FIRST_RESOLUTION + 1)], 2 * REML_STEPS)
    index = plain.with_derivatives(fit)
    *others, last = fit.blocks
    return fit.refit([*others, index.block(basis, last.resolution)], 2, {index: fit.components[plain]}), index


def update_loadings(search: Search, kept: Collection[int] | None = None) -> Search:
    """Move each index to its estimated direction, on the ``kept`` variables alone."""
    for index in indices_among(search.fit.terms):
        loadings = index.fitted_loadings(search.fit)[0]
        loadings[[v for v in index.variables if kept is not None and v not in kept]] = 0
        others = search.fit.without([index])
        fit, moved = _with_index(others, loadings) if np.count_nonzero(loadings) > 1 else (others, index)
        search = search.replacing({index: moved}, fit)
    return search


def loading_p_values(search: Search) -> dict[int, tuple[float, Term]]:
    """For each member of an index, the larger of the adjusted p-values of that index and of its loading in it."""
    fit, candidates = search.fit, search.candidates
    found: dict[int, tuple[float, Term]] = {}
    for index in indices_among(fit.terms):
        loadings, jacobian = index.unit_loadings(fit)
        variances = fit.sandwich_variances(jacobian @ fit.root.T @ fit.root)
        t_values = np.abs(loadings) / np.sqrt(variances + TINY)
        of_loadings = 2 * special.stdtr(min(fit.df, fit.dependence.df), -t_values) * candidates.count / DETAIL_SHARE
        of_index = search.p_values[index] * index.multiplicity(candidates)
        for v, p_value in zip(index.variables, np.maximum(of_loadings, of_index).tolist()):
            if v not in found or p_value < found[v][0]:
                found[v] = p_value, index
    return found


def _criterion(search: Search, scale: float) -> float:
    """AIC, plus twice the log of each entered term's multiplicity: the risk inflation of Foster and George (1994)."""
    fit = search.fit
    entered = fit.terms.keys() & search.p_values.keys()
    risk = sum(math.log(term.multiplicity(search.candidates)) for term in entered)
    return fit.sample.loss(fit) / scale + 2 * (fit.edf.sum() + risk)


def _terms_within(fit: Fit, variables: Collection[int]) -> list[Term]:
    """Those, other than indices, that hold no other variable."""
    return [term for term in fit.terms if term.curved_variables and set(term.variables) <= set(variables)]


def _without_webs(fit: Fit) -> Fit:
    """Without the smooth terms of every three or more variables that interact: an index would look like such a web."""
    groups = connected_groups(term.curved_variables for term in fit.terms)
    linked = set().union(*(group for group in groups if len(group) >= _MIN_MEMBERS))
    return fit.without([term for term in _terms_within(fit, linked) if term.section == "model"]) if linked else fit


def _sharpened(search: Search, null: Fit, points: Floats, directions: Directions) -> SingleIndex | None:
    """From the leading direction, or the second if it comes near, without the variables whose loadings fail a test."""
    free = np.arange(len(points))
    has_second = directions.strengths[1:2].sum() > directions.strengths[0] / 3
    fits = [fit_single_index(null, points, start, free) for start in directions.vectors[: 1 + has_second]]
    found = max(fits, key=lambda own: own.gain)
    critical = -special.ndtri(ENTRY * DETAIL_SHARE / search.candidates.count / 2)
    for threshold in (
        critical / 2,
        critical,
        critical,
    ):  # dropping the plainly idle ones first sharpens the rest
        kept = np.flatnonzero(np.abs(found.t_values) > threshold)
        if len(kept) < _MIN_MEMBERS:
            return None
        if len(kept) < len(free):
            free = kept
            found = fit_single_index(null, points, found.loadings, free)
    return found


def _is_worth_a_fit(search: Search, variables: list[int], points: Floats, found: SingleIndex) -> bool:
    """Whether the quick fit of the index explains nearly as much as its variables' terms, and more than chance."""
    fit = search.fit
    free = np.flatnonzero(found.loadings)
    own = tuple(variables[j] for j in free)
    null = fit.without(_terms_within(fit, own))
    by_chance = 2 * math.log(Index(own, 0).multiplicity(search.candidates)) * fit.scale
    gain = fit_single_index(null, points, found.loadings, free).gain
    return gain > max(_WORTH_A_FIT * (null.deviance - fit.deviance), by_chance)


def _compete(search: Search, loadings: Floats) -> Search | None:
    """The search with this index in place of its members' terms, if it is significant and the model is better."""
    fit = search.fit
    replaced = set(_terms_within(fit, np.flatnonzero(loadings).tolist()))
    replaced -= {Curve((v,)) for v in search.candidates.known | members(fit.terms.keys() - replaced)}
    trial, index = _with_index(fit.without(replaced), loadings)

    block = trial.terms[index]
    scores = Remainder.of(trial.without([index]), [block]).alone(block)
    (robust,) = weigh_evidence(trial, [scores])
    # No sandwich can vouch for p-values as small as the search over directions asks, so it scales the classical test.
    multiplicity = index.multiplicity(search.candidates)
    scaled = scores.classical(trial.scale * robust.design_effect, trial.df).min()
    p_value = max(scaled, robust.p_value * _ROBUST_MULTIPLICITY / multiplicity)
    if p_value * multiplicity > ENTRY:
        return None

    challenger = replace(search, fit=trial, p_values={**search.p_values, index: p_value}, rejected=frozenset())
    challenger = extend(update_loadings(challenger))
    scale = math.sqrt(challenger.fit.scale * search.fit.scale)
    return challenger if _criterion(challenger, scale) < _criterion(search, scale) else None


def _index_variables(search: Search) -> list[int]:
    """The numeric candidates. Of too many, those that are known to be nonlinear or have the steepest lines."""
    fit, candidates = search.fit, search.candidates
    basis = fit.sample.basis
    variables = [v for v in candidates.variables if not basis.is_factor[v] and v != candidates.treatment]
    most = max(min(MAX_HESSIAN_COLUMNS, int(fit.df) // 8), _MIN_MEMBERS)
    if len(variables) <= most:
        return variables
    slopes = dict(zip(fit.fixed, np.abs(fit_model(fit.sample, fit.fixed).coefficients)))
    nonlinear = members(fit.terms)
    return sorted(variables, key=lambda v: (v in nonlinear, slopes[basis.lines(v)[0]]), reverse=True)[:most]


def add_indices(search: Search, seed: int) -> Search:
    """Add indices while they win. The three to five variables whose slopes vary most are then tried as products."""
    sample = search.fit.sample
    basis = sample.basis
    variables = _index_variables(search)
    if sum(map(basis.can_curve, variables)) < _MIN_MEMBERS or search.fit.is_exact:
        return search
    points = basis.evaluate(sample.design.values, [basis.lines(v)[0] for v in variables])
    rows = shuffled(sample.design)[: np.clip(_ROWS_PER_VARIABLE * len(variables), *_ROWS)]
    null = _without_webs(search.fit)
    response = null.residual[rows] / sample.roots[rows]
    directions = learn_directions(points[:, rows], response, sample.roots[rows] ** 2, np.random.default_rng(seed))
    if directions is None:
        return search

    found = _sharpened(search, null, points, directions)
    if found and _is_worth_a_fit(search, variables, points, found):
        loadings = np.zeros(len(sample.design.variables))
        loadings[variables] = found.loadings / [basis.margins[v].scale for v in variables]
        winner = _compete(search, loadings)
        if winner:
            return add_indices(winner, seed)

    leading = [variables[j] for j in np.argsort(-directions.relevance, kind="stable")[:MAX_ORDER]]
    products = [product(leading[:order]).block(basis, 1) for order in range(_MIN_MEMBERS, len(leading) + 1)]
    larger = try_blocks(search, [block for block in products if block.columns and search.is_untried(block)])
    return extend(larger) if larger else search
