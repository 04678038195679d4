"""The forward search for the outcome's terms: scan the residual, select, refit, test, and repeat.

It lets in more than any usual alpha would, and does not depend on alpha. ``confirm`` then decides.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from plmstruct.discovery.catalogue import Catalogue
from plmstruct.discovery.resolution import calibrated, crowding, finer_blocks, refine, with_curves
from plmstruct.discovery.scan import scan_detail, scan_surfaces, scan_waves
from plmstruct.discovery.scores import Remainder
from plmstruct.discovery.selector import ENTRY, Selector, shortlist
from plmstruct.discovery.testing import weigh_evidence
from plmstruct.fitting.reml import REML_STEPS, Fit
from plmstruct.terms.base import Block, Term, members
from plmstruct.terms.curve import Curve
from plmstruct.terms.multiplicity import Candidates
from plmstruct.terms.product import Product

_SCANNED_CELLS = 10_000_000  # rows times products, for each order above pairs
_TESTED_COLUMNS = 160  # in one round
_ALLOWANCE = 3.0  # by which a rough log p-value may miss its threshold and still get an exact test
_LEAST_SHARE = 0.002  # of the residual variance, that a further term of nonlinear variables must explain


@dataclass(frozen=True, kw_only=True)
class Search:
    """The state of a search. Each step returns a new one."""

    fit: Fit
    candidates: Candidates  # its ``known`` variables are those that the user calls nonlinear
    nuisance: tuple[int, ...] = ()  # held linear, but a curve of theirs must not pass for a candidate's
    least_share: float = _LEAST_SHARE
    p_values: Mapping[Term, float] = field(default_factory=dict)  # with which the terms entered, not yet adjusted
    rejected: frozenset[Term] = frozenset()  # these are not tried again

    def given(self, terms: Iterable[Term]) -> Candidates:
        """The candidates, where the variables of those of these terms that passed a test are known to be nonlinear."""
        entered = members(term for term in terms if term in self.p_values)
        return self.candidates.knowing(self.candidates.known | entered - set(self.nuisance))

    def selector(self, added: int = 0) -> Selector:
        """For terms that may add about so many columns."""
        fit = self.fit
        candidates = self.given(fit.terms)
        return Selector(
            candidates=candidates,
            df=fit.reml_df,
            settled=candidates.known - {candidates.treatment},
            least_share=self.least_share,
            column_share=Product.column_cost * crowding(len(fit.columns) - fit.unpenalised + added),
            allowance=_ALLOWANCE,
        )

    @property
    def possible_markers(self) -> list[int]:
        """The variables whose values may mark groups, if the user has named none."""
        design = self.fit.sample.design
        if design.groups or design.absorb or design.time is not None:
            return []
        return list(filter(self.fit.sample.basis.can_mark_groups, self.candidates.variables))

    def is_untried(self, block: Block) -> bool:
        return not any(block.term.is_among(terms, self.fit.sample.basis) for terms in (self.fit.terms, self.rejected))

    def replacing(self, moves: Mapping[Term, Term], fit: Fit) -> "Search":
        """With this fit, in which some terms have been replaced by others, which keep their p-values."""
        return replace(self, fit=fit, p_values={moves.get(term, term): p for term, p in self.p_values.items()})

    def rejecting(self, terms: Collection[Term]) -> "Search":
        p_values = {term: p_value for term, p_value in self.p_values.items() if term not in terms}
        return replace(self, rejected=self.rejected.union(terms), p_values=p_values)


def relocate_terms(search: Search) -> Search:
    """Move each step to where the fit puts it."""
    fit = search.fit
    origins = {term.relocated(fit): term for term in fit.terms}
    moves = {old: new for new, old in origins.items() if new not in fit.terms}
    if not moves:
        return search
    blocks = [moves[term].block(fit.sample.basis) if term in moves else block for term, block in fit.terms.items()]
    fit = fit.refit(blocks, REML_STEPS, {new: fit.components[old] for old, new in moves.items()})
    return search.replacing(moves, fit).rejecting(moves)


def redundant_terms(search: Search, fit: Fit) -> list[Term]:
    """Of those that entered by a test."""
    return [term for term in fit.terms if term in search.p_values and term.is_redundant(fit, search.candidates)]


def try_blocks(search: Search, blocks: list[Block]) -> Search | None:
    """The search with those of these blocks that pass, and with those that fail only the robust test rejected.

    None if the classical test selects none of them.
    """
    if not blocks:
        return None
    fit = search.fit
    selector = search.selector(max(len(block.columns) for block in blocks))
    rest = Remainder.of(fit, blocks)
    # A round may spend half of the residual degrees of freedom; in a tiny table four, if that leaves three.
    spare = max(fit.df / 2, min(4, fit.df - 3))
    selected = selector.select(rest, blocks, fit.scale * fit.reml_df, spare)
    if not selected:
        return None

    # The robust test takes its errors from a fit that holds the selected terms.
    trial = fit.refit(with_curves(fit, fit.blocks + selected), REML_STEPS)
    if not fit.terms:
        trial = calibrated(trial)
    evidence = weigh_evidence(trial, rest.in_turn(selected))
    p_values = {block.term: own.p_value for block, own in zip(selected, evidence)}
    failed = [term for term, p_value in p_values.items() if p_value * term.multiplicity(selector.candidates) > ENTRY]
    search = replace(search, p_values={**search.p_values, **p_values}).rejecting(failed)
    passed = [block for block in selected if block.term not in failed]
    if not passed:
        return search

    # While steps are still being found, nothing gets finer: it would only mimic the next ones.
    larger = with_curves(fit, fit.blocks + passed)
    has_step = any(block.term.breaks() for block in passed)
    fit = trial.refit(larger, REML_STEPS).converged() if has_step else refine(trial, larger)
    search = relocate_terms(replace(search, fit=fit))
    redundant = redundant_terms(search, search.fit)
    return replace(search.rejecting(redundant), fit=search.fit.without(redundant)) if redundant else search


def _smooth_blocks(search: Search) -> list[Block]:
    fit = search.fit
    found = [term for term in fit.terms if term.variables[0] not in search.nuisance]
    budget = _SCANNED_CELLS / fit.sample.n
    catalogue = Catalogue.of(fit.sample.basis, search.candidates.variables, search.nuisance, found, budget)
    (ranked,) = search.selector().rank_products(fit.sample, catalogue, fit.residual[None], [set()])
    return shortlist(filter(search.is_untried, ranked), _TESTED_COLUMNS)


def _detail_blocks(search: Search) -> list[Block]:
    fit = search.fit
    edf: dict[int, float] = defaultdict(float)
    for term in fit.terms:
        if len(term.variables) == 1:
            edf[term.variables[0]] += fit.term_edf(term)
    # A product with a confounded variable can hide a step or a season, so they are sought in the fit without products.
    interactions = [term for term in fit.terms if len(term.curved_variables) > 1]
    scanned = fit.without(interactions) if interactions else fit
    variables = search.candidates.variables + search.nuisance
    proposals = scan_detail(fit.sample, variables, scanned.residual[None] / np.sqrt(scanned.scale), [set()], edf)
    return list(filter(search.is_untried, search.selector().rank(proposals)))


def _flexible_blocks(search: Search, detail: list[Block]) -> list[Block]:
    fit = search.fit
    variables = search.candidates.variables
    none_barred: list[set[int]] = [set()]
    proposals = scan_waves(fit.sample, variables, fit.residual[None], none_barred)
    proposals += scan_surfaces(fit.sample, variables, fit.residual[None], none_barred, fit.terms)
    waves = list(filter(search.is_untried, search.selector(_TESTED_COLUMNS).rank(proposals)))
    # A level for each of a variable's groups is a random effect, and no term.
    markers = set(search.possible_markers)
    levels = (block for block in detail if block.term.is_flexible and markers.isdisjoint(block.term.variables))
    return shortlist(levels, _TESTED_COLUMNS) + waves[:1]


def _try_flexible(search: Search, blocks: list[Block]) -> Search | None:
    """With many rows, a surface could take what one variable's curve misses, as at a kink, and so flag the other.

    So it is tested against a fit in which that curve has two more resolutions.
    """
    fit = search.fit
    known = search.given(fit.terms).known
    flagging = [block.term for block in blocks if not known.issuperset(block.term.variables)]
    curves = fit.terms.keys() & {Curve((v,)) for v in members(flagging) & known}
    if not curves:
        return try_blocks(search, blocks)
    finer = {term: term.block(fit.sample.basis, fit.terms[term].resolution + 2) for term in curves}
    null = fit.refit(list((fit.terms | finer).values()), REML_STEPS)
    found = try_blocks(replace(search, fit=null), blocks)
    return replace(found, fit=fit) if found and found.fit is null else found


def _refined(search: Search) -> Search | None:
    """With the resolution that its steps have held back; None if there is no more."""
    fit = search.fit
    finer = finer_blocks(fit)
    return replace(search, fit=refine(fit, finer)) if finer != fit.blocks else None


def _simple_blocks(search: Search, detail: list[Block]) -> list[Block]:
    simple = [block for block in detail if not block.term.is_flexible]
    patterns = shortlist((block for block in simple if block.term.is_pattern), _TESTED_COLUMNS)
    jumps = shortlist((block for block in simple if not block.term.is_pattern), _TESTED_COLUMNS // 4)
    return jumps + patterns + _smooth_blocks(search)


def extend(search: Search) -> Search:
    """Add terms until none is selected. Each round takes the first of four stages in which anything changes."""
    while search.candidates.variables and not search.fit.is_exact:
        detail = _detail_blocks(search)
        larger = (
            try_blocks(search, [block for block in detail if block.term.goes_first])
            or try_blocks(search, _simple_blocks(search, detail))
            or _refined(search)
            or _try_flexible(search, _flexible_blocks(search, detail))
        )
        if larger is None:
            break
        search = larger
    return search
