"""Step 3: keep a variable nonlinear, or a pair interacting, only if a robust test supports it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from plmstruct.discovery.evidence import Probe, probe
from plmstruct.discovery.multiplicity import Shares
from plmstruct.discovery.search import Search
from plmstruct.sieve.controls import find_controls, holds, variance_ratio
from plmstruct.sieve.dictionary import MAX_ORDER, Model, Term, cliques, connected_groups, edges, members, neighbours

_RESPELLED = 50.0  # inflation of a pattern's variance by its controls
_DECISIVE = 1e-2  # of alpha
_SETTLED = 1e-4  # of alpha: evidence that later changes to the model will not overturn


@dataclass(frozen=True)
class Support:
    """The evidence for a claim: that a variable is nonlinear, or that a pair interacts."""

    p_value: float
    term: Term = ()
    curves: bool = False  # whether the variable's own curve would do as evidence
    rivals: frozenset[int] = frozenset()  # the variables of a term that would explain the same pattern as well
    pattern_p_value: float = 1.0  # that there is a pattern, whoever's it is


def _blocks_around(model: Model, claim: Term) -> list[Term]:
    linked = neighbours(edges(model))
    near = tuple(sorted(set(claim) | set.intersection(*(linked.get(v, set()) for v in claim))))
    group = next(group for group in connected_groups(model) if claim[0] in group)
    return [block for block in dict.fromkeys([near, group]) if 3 <= len(block) <= MAX_ORDER]


class _Trial:
    """Tests of a claim's terms against the model without the claim."""

    def __init__(self, search: Search, model: Model, claim: Term) -> None:
        self.search, self.claim = search, claim
        self.null = search.without(model, claim)
        requests = {term: max(level, 2) for term, level in model.items() if set(claim) <= set(term)}
        fit = search.fit(self.null)
        self.probes = probe(fit, list(({claim: 2} | requests).items()))
        self.probes += probe(fit, [(block, MAX_ORDER) for block in _blocks_around(model, claim)], claim)
        self._p_value, self._attributed = cache(Probe.p_value), cache(self._attribute)

    def _share(self, test: Probe, shares: Shares) -> float:
        if test.block_holding is None:
            return shares.of(test.term)
        return shares.of(self.claim if len(self.claim) == 2 else test.term) / 2

    def _attribute(self, test: Probe) -> tuple[float, frozenset[int]]:
        """The test given the terms that correlate with its pattern, and the variables of the closest such term.

        Curvature that the model misses leaks into such terms. The search is paid for by the first test, which shows
        that there is a pattern; this one, that it is the claim's, needs no further adjustment.
        """
        p_value, rivals, inflation = self._given_controls(test, min(max(len(test.term), 2), 3))
        # Where a column is a sum or ratio of others, their products only spell its curve a longer way.
        if len(test.term) == 1 and p_value > self.search.alpha and inflation > _RESPELLED:
            p_value, rivals, _ = self._given_controls(test, 1)
        return p_value, rivals

    def _given_controls(self, test: Probe, orders: int) -> tuple[float, frozenset[int], float]:
        size, full = test.sizes[test.level - 1], test.fit.extend(test.columns)
        pattern = test.effects[:size] @ test.basis[:size]
        functional = self.search.sample.gram(full.columns[:0], full.columns) @ pattern
        shelves = self.search.catalogue.shelves[:orders]
        controlled, _ = find_controls(
            full, self.null, functional[None], shelves, lambda terms: holds(terms, self.claim)
        )
        if controlled is full:
            return 0.0, frozenset(), 1.0
        given = test.fit.extend(controlled.columns[len(full.columns) :])
        retests = probe(given, [(test.term, len(test.sizes))], test.block_holding)
        dictionary, first = self.search.sample.dictionary, len(full.columns)
        closest = controlled.columns[first + np.abs(controlled.whitener[first:, :first] @ functional).argmax()]
        rivals = frozenset(dictionary.variables_in(closest))
        p_value = min([1.0, *(retest.p_value(1.0) for retest in retests)])
        return p_value, rivals, variance_ratio(full, controlled, functional[None])

    def bound(self, shares: Shares) -> float:
        return min((test.bound / self._share(test, shares) for test in self.probes), default=np.inf)

    def support(self, shares: Shares) -> Support:
        best = Support(np.inf)
        for test in sorted(self.probes, key=lambda test: test.bound / self._share(test, shares))[:4]:
            share = self._share(test, shares)
            if (
                test.bound / share >= min(best.p_value, 1.0)
                or best.p_value < _SETTLED * self.search.alpha
                or best.rivals
            ):
                break
            found = Support(self._p_value(test, 1.0) / share, test.term)
            if found.p_value <= self.search.alpha:
                attributed, rivals = self._attributed(test)
                unclear = rivals if attributed > self.search.alpha else frozenset()
                found = Support(
                    max(found.p_value, attributed), test.term, rivals=unclear, pattern_p_value=found.p_value
                )
            best = min(best, found, key=lambda support: support.p_value)
        alone = [test.bound / shares.of(self.claim) for test in self.probes if test.term == self.claim]
        return replace(best, curves=min(alone, default=np.inf) <= self.search.alpha)


def _step_down(
    search: Search,
    model: Model,
    claims: list[Term],
    settled: dict[Term, Support],
    shares_given: Callable[[list[Term]], Shares],
) -> dict[Term, Support]:
    """Confirm claims from the strongest down; each one confirmed changes the shares for the rest."""
    found = {claim: settled[claim] for claim in claims if claim in settled}
    accepted = list(found)
    trials = {claim: _Trial(search, model, claim) for claim in claims if claim not in found}
    while trials:
        shares = shares_given(accepted)
        for claim in sorted(trials, key=lambda claim: trials[claim].bound(shares)):
            found[claim] = trials[claim].support(shares)
            if found[claim].p_value <= search.alpha:
                accepted.append(claim)
                del trials[claim]
                break
        else:
            break
    return found


def _best_partners(search: Search, found: dict[Term, Support]) -> dict[Term, Support]:
    """Where a confirmed variable surely interacts with one of several close variables, the best of them stays."""
    confirmed = {claim: support for claim, support in found.items() if support.p_value <= search.alpha}
    needed = members(support.term for support in confirmed.values() if not support.curves)
    known = members(confirmed) | search.forced
    kept: dict[Term, Support] = {}
    for (v,), support in found.items():
        partners = set(support.term) - {v}
        decisive = support.pattern_p_value < _DECISIVE * search.alpha and support.rivals > partners
        if support.rivals and (v in needed or (decisive and partners and partners <= known)):
            kept[v,] = replace(support, p_value=support.pattern_p_value)
    return kept


def confirm(search: Search, model: Model, earlier: dict[Term, Support]) -> dict[Term, Support]:
    """The support for each nonlinear variable and, if all of them hold, for each interaction."""
    allowed = set(cliques(model))
    settled = {
        claim: old for claim, old in earlier.items() if old.p_value < _SETTLED * search.alpha and old.term in allowed
    }
    count, variables = len(search.candidates), sorted(members(model) - search.forced)
    found = _step_down(
        search, model, [(v,) for v in variables], settled, lambda known: Shares(count, members(known) | search.forced)
    )
    found |= _best_partners(search, found)
    if any(support.p_value > search.alpha for support in found.values()):
        return found
    known = search.nonlinear(model)
    pairs = _step_down(search, model, sorted(edges(model)), settled, lambda accepted: Shares(count, known, accepted))
    # Evidence that a variable interacts may be spread too thinly for any one pair to pass; it keeps its best.
    for (v,), support in found.items():
        if own := [pair for pair in pairs if v in pair and not support.curves]:
            best = min(own, key=lambda pair: pairs[pair].p_value)
            if pairs[best].p_value > search.alpha:
                pairs[best] = Support(search.alpha, best)
    return found | pairs
