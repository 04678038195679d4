"""Stage 1, from a design to a verdict and its fitted model."""

from dataclasses import dataclass, field, replace

import numpy as np

from plmstruct.basis.functions import Basis
from plmstruct.basis.terms import connected_groups, members, product, term_of
from plmstruct.data.design import Design
from plmstruct.data.relations import Relations, find_relations
from plmstruct.data.sampling import subsample
from plmstruct.discovery.confirm import Finding, Rival, confirm
from plmstruct.discovery.direct import fit_support, select_entries
from plmstruct.discovery.far_values import lie_on_the_line, with_whole_lines
from plmstruct.discovery.index import add_indices, retest_loadings, turn_indices
from plmstruct.discovery.roles import Options, derived_variables, present_variables
from plmstruct.discovery.search import Search, extend, with_steps_placed
from plmstruct.discovery.small_effects import drop_small_effects
from plmstruct.discovery.start import linear_fit, tame_rows
from plmstruct.fitting.families import EXACTLY
from plmstruct.fitting.reml import Fit
from plmstruct.fitting.resolution import PILOT_ROWS, refine, with_curves, with_headroom
from plmstruct.fitting.variance import LogVariance
from plmstruct.hessian.selection import Selection

METHODS = ("adaptive", "direct")
_FINAL_STEPS = 10  # of REML


@dataclass(frozen=True)
class Verdict:
    fit: Fit  # on every row; it holds the lines of the variables in ``order``
    order: list[int]  # of collinear columns, the last goes
    options: Options
    relations: Relations
    derived: dict[int, int]
    nonlinear: frozenset[int]
    whole: frozenset[int]  # variables whose line runs through their far values, which are not set aside
    reasons: dict[int, str]
    p_values: dict[int, float]
    groups: list[list[int]]  # variables among which some curvature has no sure owner
    dropped_shares: dict[int, float]  # of the variables that min_effect left linear
    wild_rows: int
    converged: bool
    selection: Selection | None  # of the direct method


@dataclass(frozen=True)
class _Answer:
    """One method's, with the terms of the nonlinear variables alone."""

    fit: Fit
    nonlinear: set[int]
    p_values: dict[int, float] = field(default_factory=dict)
    rivals: list[Rival] = field(default_factory=list)
    selection: Selection | None = None


def _search_terms(search: Search, design: Design, basis: Basis, regressors: list[int], options: Options) -> Fit:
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
    fit = extend(search, refine(search.family, fit, list(fit.terms.values())))
    retest_loadings(search, fit)
    return fit


def _decide(search: Search, finding: Finding, alpha: float) -> _Answer:
    fit, p_values, rivals = finding.fit, dict(finding.p_values), []
    for rival in finding.rivals:
        shared = max(finding.p_values[rival.owner], rival.p_value)
        p_values[rival.variable] = min(p_values[rival.variable], shared)
        if shared <= alpha:
            rivals.append(rival)
    nonlinear = {v for v, p_value in p_values.items() if p_value <= alpha} | search.forced
    if not nonlinear.issuperset(members(key for key in fit.terms if key.kind == "index")):
        fit = turn_indices(search, fit, nonlinear)
    # A further term of nonlinear variables must pass at alpha too, unless a variable's verdict rests on it.
    grounds = {key for v, key in finding.grounds.items() if v in nonlinear} | {rival.contested for rival in rivals}
    prices = replace(search, forced=frozenset(nonlinear)).prices(fit, ())
    further = [key for key in fit.terms.keys() & search.evidence.keys() - grounds if key.kind not in ("curve", "index")]
    doubtful = {key for key in further if search.evidence[key] * np.exp(prices.of(key)) > alpha}
    terms = {key: term for key, term in fit.terms.items() if key not in doubtful}
    terms |= {key: term_of(fit.sample.basis, key, 1) for rival in rivals for key in rival.terms if key not in terms}
    kept = [term for term in terms.values() if nonlinear.issuperset(term.variables) and term.columns]
    outside_indices = nonlinear - members(term.key for term in kept if term.key.kind == "index")
    return _Answer(fit.refit(with_curves(fit, kept, outside_indices)), nonlinear, p_values, rivals)


def _answer(design: Design, basis: Basis, regressors: list[int], relations: Relations, options: Options) -> _Answer:
    candidates = tuple(v for v in regressors if v not in options.held and basis.margins[v].distinct > 1)
    held = () if options.held_are_terms else sorted(options.held - options.omitted)
    nuisance = tuple(v for v in held if basis.can_curve(v) and not relations.relatives(v))
    search = Search(
        options.family, candidates, options.forced & set(candidates), options.treatment, options.seed, nuisance
    )
    if options.method == "adaptive":
        return _decide(
            search, confirm(search, _search_terms(search, design, basis, regressors, options)), options.alpha
        )
    fit = linear_fit(design, basis, regressors, options)
    if not candidates:
        return _Answer(fit, set())
    selection = options.selection or select_entries(fit, sorted(candidates), options.seed)
    fit = fit_support(search, fit, selection)
    return _Answer(fit, members(fit.terms) | search.forced, selection=selection)


def discover(
    design: Design, options: Options, basis: Basis | None = None, relations: Relations | None = None
) -> Verdict:
    basis, family = basis or Basis(design), options.family
    relations = relations or find_relations(design, basis.order)
    derived, placed = derived_variables(basis, relations, options), options.held | options.forced
    present = present_variables(design, basis, options)
    regressors = [
        v for v in present if v in placed or v == options.treatment or derived.get(v, -1) in options.held | {-1}
    ]
    tame = tame_rows(design) if family.is_linear else design
    answer = _answer(tame, basis, regressors, relations, options)

    fit = answer.fit
    if family.is_linear and not np.array_equal(fit.sample.roots, (plain := family.sample(design, basis)).roots):
        fit = fit.on(plain)  # the search had its own weights, or fewer rows
    fit, dropped = drop_small_effects(fit, options.min_effect, answer.nonlinear, options.forced)
    nonlinear = frozenset(answer.nonlinear - dropped.keys())
    far = [v for v in regressors if basis.margins[v].far_rows and v not in options.held]
    whole = options.held | {v for v in far if lie_on_the_line(fit, v)}
    fit = with_whole_lines(fit, regressors, whole, nonlinear)
    fit, converged = family.settle(refine(family, fit, with_headroom(fit), _FINAL_STEPS, calibrate=True), EXACTLY)

    reasons = dict.fromkeys(regressors, "test" if options.method == "adaptive" else "path")
    reasons |= dict.fromkeys(set(present) - set(regressors), "derived") | dict.fromkeys(options.omitted, "no effect")
    reasons |= {rival.owner: "group" for rival in answer.rivals if rival.p_value == 0}
    reasons |= {rival.variable: "group" for rival in answer.rivals} | dict.fromkeys(dropped, "min_effect")
    reasons |= dict.fromkeys(placed | (options.omitted & {options.treatment}), "user")
    groups = [sorted(group) for group in connected_groups(product(r.owner, r.variable) for r in answer.rivals)]
    return Verdict(
        fit=fit,
        order=regressors,
        options=options,
        relations=relations,
        derived=derived,
        nonlinear=nonlinear,
        whole=whole,
        reasons=reasons,
        p_values=answer.p_values,
        groups=groups,
        dropped_shares=dropped,
        wild_rows=design.n - tame.n,
        converged=converged,
        selection=answer.selection,
    )
