"""Adjusted p-values for the variables that the search let in, by backward elimination.

A variable is tested against the model without any of its terms, and its p-value is that of its best term. The weakest
variable is removed and the rest are tested again. So a variable's p-value is the least alpha at which the elimination
would have kept it, and none depends on alpha. Values above one half are given as 1.

Two fits are in use. ``search.fit`` gives the errors. ``tested`` is undersmoothed, and its terms are taken out in turn.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from plmstruct.discovery.far_values import MIN_FAR_ROWS, far_scores
from plmstruct.discovery.index import loading_p_values
from plmstruct.discovery.scores import Remainder, Scores
from plmstruct.discovery.search import Search, redundant_terms
from plmstruct.discovery.selector import ENTRY
from plmstruct.discovery.stand_ins import CLOSE, StandIn, closeness, find_stand_ins
from plmstruct.discovery.testing import weigh_evidence
from plmstruct.fitting.reml import REML_STEPS, Fit
from plmstruct.terms.base import Term, members
from plmstruct.terms.curve import Curve, curve_block
from plmstruct.terms.multiplicity import Candidates

_SURE = 1e-3  # the elimination stops when every adjusted p-value is below this
_NEAREST = 5  # variables that are tried as stand-ins


@dataclass(frozen=True)
class Finding:
    search: Search
    p_values: dict[int, float]  # of every variable that the user has not placed
    best_terms: dict[int, Term]  # on which those p-values rest
    stand_ins: list[StandIn]


@dataclass(frozen=True)
class _Test:
    """Of one variable."""

    p_value: float  # adjusted for the search
    term: Term
    design_effect: float = 1.0
    scores: list[Scores] = field(default_factory=list)  # of each of its terms, against the model without them all


def _apart_from(search: Search, tested: Fit, v: int) -> Candidates:
    """The candidates, where only terms without v show that a variable is nonlinear."""
    return search.given(term for term in tested.terms if v not in term.variables)


def _scores_of(tested: Fit, v: int) -> list[Scores]:
    """Of the variable's terms outside an index. One that has none left is tested by its curve."""
    basis = tested.sample.basis
    terms = [term for term in tested.terms if v in term.curved_variables]
    blocks = [tested.terms[term] for term in terms]
    if not tested.holding([v]) and basis.can_curve(v):
        blocks = [curve_block(basis, v)]
    rest = Remainder.of(tested.without(terms) if terms else tested, blocks)
    return list(map(rest.alone, blocks))


def _test_variables(search: Search, tested: Fit, variables: set[int]) -> Iterator[tuple[int, _Test]]:
    """For each variable, the test of the term that the classical test likes best, and that of any far values."""
    fit = search.fit
    waiting = []
    for v in sorted(variables):
        candidates = _apart_from(search, tested, v)
        scores = _scores_of(tested, v)
        adjusted = [own.classical(fit.scale, fit.df).min() * own.block.term.multiplicity(candidates) for own in scores]
        if scores:
            waiting.append((v, candidates, scores[np.argmin(adjusted)], scores))
        if tested.sample.basis.margins[v].far_rows >= MIN_FAR_ROWS:
            waiting.append((v, candidates, far_scores(tested, v), []))
    evidence = weigh_evidence(fit, [own for _, _, own, _ in waiting])
    for (v, candidates, own, scores), (p_value, design_effect) in zip(waiting, evidence):
        term = own.block.term
        yield v, _Test(p_value * term.multiplicity(candidates), term, design_effect, scores)


def _best_tests(search: Search, tested: Fit, variables: set[int], of_loadings: dict[int, _Test]) -> dict[int, _Test]:
    tests = {v: of_loadings.get(v, _Test(math.inf, Curve((v,)))) for v in variables}
    for v, test in _test_variables(search, tested, {v for v in variables if tests[v].p_value > _SURE}):
        tests[v] = min(tests[v], test, key=lambda test: test.p_value)
    return tests


def _without_redundant_terms(search: Search) -> Search:
    """A term can take the place of a curve or a season that REML has shrunk, so they are undersmoothed for this."""
    tested = search.fit.undersmoothed()
    redundant = redundant_terms(search, tested)
    if not redundant:
        return search
    kept = [block for block in tested.blocks if block.term not in redundant]
    return replace(search.rejecting(redundant), fit=search.fit.refit(kept, REML_STEPS))


def confirm(search: Search) -> Finding:
    search = _without_redundant_terms(search)
    fit, candidates = search.fit, search.candidates
    basis = fit.sample.basis
    unplaced = set(candidates.variables) - candidates.known
    left = {v for v in unplaced if basis.margins[v].far_rows >= MIN_FAR_ROWS} | (members(fit.terms) & unplaced)
    finding = Finding(search, dict.fromkeys(unplaced, 1.0), {}, [])
    if not left:
        return finding

    finer = [term.block(basis, block.resolution + term.hides_detail(basis)) for term, block in fit.terms.items()]
    tested = (fit if finer == fit.blocks else fit.refit(finer)).undersmoothed()
    close = closeness(fit, candidates.variables)
    of_loadings = {v: _Test(*found) for v, found in loading_p_values(search).items()}
    tests = _best_tests(search, tested, left, of_loadings)
    bound = math.inf  # the least p-value of a variable that has been removed

    def record(v: int) -> None:
        test = tests[v]
        if min(bound, test.p_value) <= ENTRY:
            finding.p_values[v] = min(bound, test.p_value)
            finding.best_terms[v] = test.term
        if test.p_value <= ENTRY:
            others = [w for w in candidates.variables if close[v, w] > CLOSE and w in unplaced - left]
            nearest = sorted(others, key=lambda w: -close[v, w])[:_NEAREST]
            scale = fit.scale * test.design_effect
            finding.stand_ins.extend(
                find_stand_ins(v, test.term, test.scores, nearest, _apart_from(search, tested, v), scale)
            )

    while left:
        weakest = max(sorted(left, key=basis.order.index), key=lambda v: tests[v].p_value)
        if tests[weakest].p_value <= _SURE:
            break
        record(weakest)
        bound = min(bound, tests[weakest].p_value)
        left.remove(weakest)
        removed = [term for term in tested.terms if weakest in term.curved_variables]
        tested = tested.without(removed)
        # A variable that was sure stays so, unless it has just lost its best term or a close variable.
        again = {v for v in left if tests[v].p_value > _SURE or tests[v].term in removed or close[v, weakest] > CLOSE}
        for v, test in _best_tests(search, tested, again, of_loadings).items():
            # If it now does worse than the removed one, it gets that one's p-value, which its old term had beaten.
            tests[v] = replace(test, term=tests[v].term) if test.p_value > bound else test
    for v in sorted(left):
        record(v)
    return finding
