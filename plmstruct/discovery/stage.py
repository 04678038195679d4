"""Stage 1, from a design to a verdict and its fitted model."""

from dataclasses import dataclass, field, replace

from plmstruct.basis.functions import Basis
from plmstruct.data.design import Design
from plmstruct.data.relations import Relations, find_relations
from plmstruct.data.sampling import SUBSAMPLE_ROWS, subsample
from plmstruct.discovery.confirm import Finding, confirm
from plmstruct.discovery.direct import fit_support, select_entries
from plmstruct.discovery.far_values import lie_on_the_line, with_whole_lines
from plmstruct.discovery.index import add_indices, update_loadings
from plmstruct.discovery.options import Options, derived_variables, present_variables
from plmstruct.discovery.resolution import refine, with_curves
from plmstruct.discovery.search import Search, extend, relocate_terms
from plmstruct.discovery.shared_values import allowing_for_groups, strongest_effect
from plmstruct.discovery.small_effects import drop_small_effects
from plmstruct.discovery.stand_ins import StandIn
from plmstruct.discovery.start import linear_fit
from plmstruct.fitting.reml import CLOSELY, REML_STEPS, Fit
from plmstruct.hessian.selection import Selection
from plmstruct.likelihoods.base import Likelihood
from plmstruct.terms.base import connected_groups, members
from plmstruct.terms.index import indices_among
from plmstruct.terms.multiplicity import Candidates

_SHARE_IN_A_SUBSAMPLE = 0.01  # a further term of nonlinear variables that explains less would not have shown in one
METHODS = ("adaptive", "direct")


@dataclass(frozen=True, kw_only=True)
class Verdict:
    fit: Fit  # on every row; it holds the lines of the variables in ``order``
    order: list[int]  # of collinear columns, the last goes
    options: Options
    relations: Relations
    derived: dict[int, int]  # each variable that is a function of another, and that other
    nonlinear: frozenset[int]
    whole: frozenset[int]  # variables whose line runs through their far values, which are not set aside
    reasons: dict[int, str]
    p_values: dict[int, float]
    groups: list[list[int]]  # variables among which some curvature has no sure owner
    dropped_shares: dict[int, float]  # of the variables that min_effect left linear
    marker: int | None  # the variable whose shared values were taken for clusters
    wild_rows: int  # whose responses lie far beyond all the others, and that were left out of the search
    converged: bool
    selection: Selection | None  # of the direct method


@dataclass(frozen=True)
class _Answer:
    """One method's, with the terms of the nonlinear variables alone."""

    fit: Fit
    nonlinear: set[int]
    p_values: dict[int, float] = field(default_factory=dict)
    stand_ins: list[StandIn] = field(default_factory=list)
    selection: Selection | None = None


def _begin(design: Design, basis: Basis, regressors: list[int], relations: Relations, options: Options) -> Search:
    """The search at its start, with the lines of the ``regressors``."""
    variables = tuple(v for v in regressors if v not in options.held and basis.varies(v))
    held = () if options.held_are_terms else sorted(options.held - options.omitted)
    return Search(
        fit=linear_fit(design, basis, regressors, options),
        candidates=Candidates(basis, variables, options.forced & set(variables), options.treatment),
        nuisance=tuple(v for v in held if basis.can_curve(v) and not relations.relatives(v)),
    )


def _search(design: Design, basis: Basis, regressors: list[int], relations: Relations, options: Options) -> Search:
    """Whatever is plain in a subsample needs no search of all the rows, so large data start on one."""
    size = SUBSAMPLE_ROWS + 3 * sum(len(design.variables[v].labels) for v in regressors)
    start = design.take(subsample(design, size)) if design.n > 2 * size else design
    try:
        search = _begin(start, basis, regressors, relations, options)
    except ValueError:  # a subsample may hold too little, as of a rare event
        search = _begin(design, basis, regressors, relations, options)
    fit = refine(search.fit, with_curves(search.fit, [], search.candidates.known), calibrate=True)
    search = add_indices(extend(replace(search, fit=fit)), options.seed)
    search = allowing_for_groups(search, options.likelihood)
    return search if search.fit.sample.n == design.n else _on_all_rows(search, design, options.likelihood)


def _on_all_rows(search: Search, design: Design, likelihood: Likelihood) -> Search:
    """The rest of a search that began on a subsample. It looks for the variables that are faintly nonlinear."""
    fit = likelihood.moved(search.fit, design)
    effect = strongest_effect(fit, search.possible_markers)  # afresh, since a subsample splits small groups
    if effect:
        fit = likelihood.moved(fit, design.with_random_effect(effect))
    search = replace(search, fit=fit, rejected=frozenset(), least_share=_SHARE_IN_A_SUBSAMPLE)
    search = relocate_terms(update_loadings(search))
    return extend(replace(search, fit=refine(search.fit, search.fit.blocks)))


def _decide(finding: Finding, alpha: float) -> _Answer:
    """The variables whose p-values pass at alpha are nonlinear, and so is a stand-in for a term that passes."""
    search = finding.search
    p_values = dict(finding.p_values)
    stand_ins = []
    for stand_in in finding.stand_ins:
        shared = max(finding.p_values[stand_in.owner], stand_in.p_value)
        p_values[stand_in.variable] = min(p_values[stand_in.variable], shared)
        if shared <= alpha:
            stand_ins.append(stand_in)
    nonlinear = {v for v, p_value in p_values.items() if p_value <= alpha} | search.candidates.known
    if not nonlinear.issuperset(members(indices_among(search.fit.terms))):
        search = update_loadings(search, nonlinear)

    # A further term of nonlinear variables must pass at alpha too, unless a variable's verdict rests on it.
    candidates = search.candidates.knowing(nonlinear)
    doubtful = {term for term, p_value in search.p_values.items() if p_value * term.multiplicity(candidates) > alpha}
    doubtful -= {term for v, term in finding.best_terms.items() if v in nonlinear}
    doubtful -= {stand_in.contested for stand_in in stand_ins}
    blocks = {block.term: block for stand_in in stand_ins for block in stand_in.blocks}
    blocks |= {term: block for term, block in search.fit.terms.items() if term not in doubtful}
    kept = {term: block for term, block in blocks.items() if nonlinear.issuperset(term.variables)}
    fit = search.fit.refit(with_curves(search.fit, kept.values(), nonlinear - members(kept)))
    return _Answer(fit, nonlinear, p_values, stand_ins)


def _decide_directly(search: Search, options: Options) -> _Answer:
    if not search.candidates.variables:
        return _Answer(search.fit, set())
    selection = options.selection or select_entries(search.fit, sorted(search.candidates.variables), options.seed)
    fit = fit_support(search, selection)
    return _Answer(fit, members(fit.terms) | search.candidates.known, selection=selection)


def _reasons(answer: _Answer, options: Options, present: list[int], regressors: list[int]) -> dict[int, str]:
    """For each variable's role. Later ones override earlier ones."""
    reasons = dict.fromkeys(present, "derived")
    reasons |= dict.fromkeys(regressors, "test" if options.method == "adaptive" else "path")
    reasons |= dict.fromkeys(options.omitted, "no effect")
    # An owner has this reason only if its verdict rests on the contested term, which the p-value 0 marks.
    reasons |= {stand_in.owner: "group" for stand_in in answer.stand_ins if stand_in.p_value == 0}
    reasons |= {stand_in.variable: "group" for stand_in in answer.stand_ins}
    return reasons | dict.fromkeys(options.held | options.forced | (options.omitted & {options.treatment}), "user")


def discover(
    design: Design, options: Options, basis: Basis | None = None, relations: Relations | None = None
) -> Verdict:
    basis = basis or Basis(design)
    relations = relations or find_relations(design, basis.order)
    derived = derived_variables(basis, relations, options)
    present = present_variables(design, basis, options)
    # A function of another variable has no line of its own, unless the user has placed it or holds that other.
    placed = options.held | options.forced | {options.treatment}
    regressors = [v for v in present if v in placed or v not in derived or derived[v] in options.held]

    searched = options.likelihood.rows_to_search(design)
    if options.method == "adaptive":
        answer = _decide(confirm(_search(searched, basis, regressors, relations, options)), options.alpha)
    else:
        answer = _decide_directly(_begin(searched, basis, regressors, relations, options), options)
    effect = answer.fit.sample.design.random_effect
    fit = answer.fit
    if searched is not design:
        fit = options.likelihood.moved(fit, design.with_random_effect(effect))

    fit, dropped = drop_small_effects(fit, options.min_effect, answer.nonlinear, options.forced)
    nonlinear = frozenset(answer.nonlinear - dropped.keys())
    with_far_values = [v for v in regressors if basis.margins[v].far_rows and v not in options.held]
    whole = options.held | {v for v in with_far_values if lie_on_the_line(fit, v)}
    fit = with_whole_lines(fit, regressors, whole, nonlinear)
    blocks = [term.with_spare_columns(fit) for term in fit.terms]
    fit = refine(fit, blocks, 2 * REML_STEPS, calibrate=True)
    if effect:  # it has set the smoothing; an estimate weighs the rows alike, whatever their groups
        fit = options.likelihood.moved(fit, design.grouped_by(effect.variable))
    fit = fit.exactly_converged()
    return Verdict(
        fit=fit,
        order=regressors,
        options=options,
        relations=relations,
        derived=derived,
        nonlinear=nonlinear,
        whole=whole,
        reasons=_reasons(answer, options, present, regressors) | dict.fromkeys(dropped, "min_effect"),
        p_values=answer.p_values,
        groups=list(map(sorted, connected_groups((own.owner, own.variable) for own in answer.stand_ins))),
        dropped_shares=dropped,
        marker=effect.variable if effect else None,
        wild_rows=design.n - searched.n,
        converged=fit.sample.next_step(fit, CLOSELY) is None,
        selection=answer.selection,
    )
