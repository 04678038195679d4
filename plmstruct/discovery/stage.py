"""Stage 1, from a design to a verdict and its fitted model."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from plmstruct.basis.functions import Basis, as_array
from plmstruct.basis.margin import bulk_of
from plmstruct.basis.terms import connected_groups, edges, members, product, term_of
from plmstruct.data.design import Design
from plmstruct.data.relations import Relations, find_relations
from plmstruct.data.sampling import subsample
from plmstruct.discovery.confirm import Finding, Rival, confirm
from plmstruct.discovery.direct import fit_support, select_entries
from plmstruct.discovery.index import add_indices, turn_indices
from plmstruct.discovery.roles import Options, derived_variables, fixed_columns
from plmstruct.discovery.search import Search, extend, with_steps_placed
from plmstruct.errors import TooLittleInformation
from plmstruct.fitting.families import EXACTLY, ROUGHLY, predictor_of
from plmstruct.fitting.reml import Fit, fit_model
from plmstruct.fitting.resolution import PILOT_ROWS, refine, with_curves, with_headroom
from plmstruct.fitting.variance import LogVariance
from plmstruct.hessian.selection import Selection

METHODS = ("adaptive", "direct")
_WILD_ROWS = 4
_FINAL_STEPS = 15


@dataclass(frozen=True)
class Verdict:
    fit: Fit  # on every row; it holds the lines of the variables in ``order``
    order: list[int]  # nonlinear variables first, so that of collinear columns a linear one goes
    options: Options
    relations: Relations
    derived: dict[int, int]
    nonlinear: frozenset[int]
    reasons: dict[int, str]
    p_values: dict[int, float]
    groups: list[list[int]]  # variables among which some curvature has no sure owner
    dropped_shares: dict[int, float]  # of the variables that min_effect left linear
    wild_rows: int
    converged: bool
    selection: Selection | None  # of the direct method


def tame_rows(design: Design) -> Design:
    """Without a few responses far beyond all the others, which would hide every curve."""
    values, counts = np.unique(design.y, return_counts=True)
    first, stop = bulk_of(values)
    if design.n < 30 or stop - first < 10 or not 0 < design.n - counts[first:stop].sum() <= _WILD_ROWS:
        return design
    return design.take(np.flatnonzero((design.y >= values[first]) & (design.y <= values[stop - 1])))


def variance_share(fit: Fit, variables: Collection[int]) -> float:
    """Of the variance of y, what is lost with the terms that hold all these variables, less what noise would lose."""
    keys = [key for key in fit.terms if set(variables) <= set(key.variables)]
    if not keys:
        return 0.0
    sample, rest = fit.sample, fit.without(keys)
    weights = sample.roots**2
    total = weights @ (sample.response - np.average(sample.response, weights=weights)) ** 2
    return float(np.clip((rest.deviance - fit.deviance - (rest.df - fit.df) * fit.scale) / total, 0, 1))


def _drop_small_effects(fit: Fit, least: float, nonlinear: set[int], forced: frozenset[int]) -> tuple[Fit, dict]:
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


def linear_fit(design: Design, basis: Basis, regressors: list[int], options: Options) -> Fit:
    family = options.family
    sample, fixed = family.sample(design, basis), fixed_columns(basis, regressors, options)
    fit = fit_model(sample, fixed, known_scale=family.known_scale(design))
    if fit.df - len(options.forced) < 3:
        raise TooLittleInformation(
            f"Too few rows: {design.n:,} rows leave {fit.df:.0f} degrees of freedom after {fit.edf.sum():.0f} columns "
            f"and {sample.absorbed:,} absorbed effects."
        )
    if fit.total <= 1e-20 * design.n:
        raise ValueError("y is constant within the groups of absorb: there is nothing left to explain.")
    fit = family.settle(fit, ROUGHLY)[0]
    if family.is_binomial and np.array_equal(design.y, predictor_of(fit) > 0):
        sizes = np.abs(fit.coefficients) * np.ptp(basis.evaluate(design.values, as_array(fixed)), axis=1)
        leading = np.unique(basis.variables_of(as_array(fixed))[sizes > sizes.max() / 3, 0])
        names = ", ".join(design.names[v] for v in leading)
        raise TooLittleInformation(
            f"Complete separation: {names} predict(s) the response perfectly, so no slope is finite. Drop it."
        )
    return fit


def search_terms(search: Search, design: Design, basis: Basis, regressors: list[int], options: Options) -> Fit:
    """Whatever is plain in a subsample needs no search of all the rows, so large data start on one."""
    size = PILOT_ROWS + 3 * sum(len(design.variables[v].labels) for v in regressors)
    pilot = design.take(subsample(design, size)) if design.n > 2 * size else design
    try:
        fit = linear_fit(pilot, basis, regressors, options)
    except ValueError:  # a subsample may hold too little, as of a rare event
        fit = linear_fit(pilot := design, basis, regressors, options)
    fit = refine(search.family, fit, with_curves(fit, [], search.forced)) if search.forced else fit
    fit, before = extend(search, fit, rounds=1), fit
    if spread := search.family.is_linear and not fit.is_exact and LogVariance.of(fit, search.candidates):
        search.refuted.clear()
        fit = refine(search.family, spread.applied_to(fit), list(fit.terms.values()), calibrate=True)
    fit = add_indices(search, fit if fit is before and not search.refuted else extend(search, fit))
    if pilot is design:
        return fit
    search.refuted.clear()
    fit = search.family.moved(fit, design)
    fit = with_steps_placed(search, turn_indices(search, spread.applied_to(fit) if spread else fit))
    return extend(search, refine(search.family, fit, list(fit.terms.values())))


def _decide(search: Search, finding: Finding, alpha: float) -> tuple[Fit, set[int], dict[int, float], list[Rival]]:
    """The terms and the nonlinear variables at this alpha, every p-value, and the rivals that are let in."""
    fit, p_values, rivals = finding.fit, dict(finding.p_values), []
    for rival in finding.rivals:
        shared = max(finding.p_values[rival.owner], rival.p_value)
        p_values[rival.variable] = min(p_values[rival.variable], shared)
        if shared <= alpha:
            rivals.append(rival)
    nonlinear = {v for v, p_value in p_values.items() if p_value <= alpha} | search.forced
    if not nonlinear.issuperset(members(key for key in fit.terms if key.kind == "index")):
        fit = turn_indices(search, fit, nonlinear)
    stand_ins = dict.fromkeys(key for rival in rivals for key in rival.terms if key not in fit.terms)
    terms = [*fit.terms.values(), *(term_of(fit.sample.basis, key, 1) for key in stand_ins)]
    terms = [term for term in terms if nonlinear.issuperset(term.variables) and term.columns]
    outside_indices = nonlinear - members(term.key for term in terms if term.key.kind == "index")
    return fit.refit(with_curves(fit, terms, outside_indices)), nonlinear, p_values, rivals


def discover(
    design: Design, options: Options, basis: Basis | None = None, relations: Relations | None = None
) -> Verdict:
    basis, relations = basis or Basis(design), relations or find_relations(design)
    derived, placed = derived_variables(basis, relations, options), options.held | options.forced
    present = [v for v in range(len(design.variables)) if v not in options.omitted]
    regressors = [
        v for v in present if v in placed or v == options.treatment or derived.get(v, -1) in options.held | {-1}
    ]
    candidates = tuple(v for v in regressors if v not in options.held and basis.margins[v].distinct > 1)
    nuisance = tuple(
        v for v in sorted(options.held - options.omitted) if basis.can_curve(v) and not relations.relatives(v)
    )
    nuisance = () if options.held_are_terms else nuisance
    search = Search(
        options.family, candidates, options.forced & set(candidates), options.treatment, options.seed, nuisance
    )
    tame, selection = tame_rows(design) if options.family.is_linear else design, None
    if options.method == "direct":
        fit = linear_fit(tame, basis, regressors, options)
        if candidates:
            selection = select_entries(fit, list(candidates), options.tuning, options.lambda1, options.seed)
            fit = fit_support(search, fit, selection)
        nonlinear, p_values, rivals, grounds = members(fit.terms) | search.forced, {}, [], set(fit.terms)
    else:
        finding = confirm(search, search_terms(search, tame, basis, regressors, options))
        fit, nonlinear, p_values, rivals = _decide(search, finding, options.alpha)
        grounds = {key for v, key in finding.grounds.items() if v in nonlinear}
        grounds |= {key for rival in rivals for key in (rival.contested, *rival.terms)}

    if options.family.is_linear and (
        tame is not design or not np.array_equal(fit.sample.roots, options.family.sample(design, basis).roots)
    ):
        fit = options.family.moved(fit, design)
    fit, dropped = _drop_small_effects(fit, options.min_effect, nonlinear, search.forced)
    nonlinear -= dropped.keys()
    prices = replace(search, forced=frozenset(nonlinear)).prices(fit, ())
    reported = [
        key
        for key in fit.terms
        if key.kind != "product"
        or key in grounds
        or search.evidence.get(key, 1) * np.exp(prices.of(key)) <= options.alpha
    ]
    fit = fit.refit([fit.terms[key] for key in reported])
    order = sorted(nonlinear) + [v for v in present if v not in nonlinear and derived.get(v) not in nonlinear]
    fit = replace(fit, fixed=fixed_columns(basis, order, options))
    fit, converged = options.family.settle(
        refine(options.family, fit, with_headroom(fit), _FINAL_STEPS, calibrate=True), EXACTLY
    )

    reasons = dict.fromkeys(regressors, "test" if options.method == "adaptive" else "path")
    reasons |= dict.fromkeys(set(present) - set(regressors), "derived") | dict.fromkeys(options.omitted, "no effect")
    reasons |= {rival.owner: "group" for rival in rivals if rival.p_value == 0}
    groups = [sorted(group) for group in connected_groups(product(rival.owner, rival.variable) for rival in rivals)]
    reasons |= {rival.variable: "group" for rival in rivals} | dict.fromkeys(dropped, "min_effect")
    reasons |= dict.fromkeys(placed | (options.omitted & {options.treatment}), "user")
    return Verdict(
        fit,
        order,
        options,
        relations,
        derived,
        frozenset(nonlinear),
        reasons,
        p_values,
        groups,
        dropped,
        design.n - tame.n,
        converged,
        selection,
    )
