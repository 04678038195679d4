"""Step 1: add, generously, the terms that the residual points to."""

import math
from collections.abc import Collection

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.discovery.evidence import probe
from plmstruct.discovery.multiplicity import Shares
from plmstruct.discovery.search import Search
from plmstruct.sieve.dictionary import MAX_ORDER, Model, Term, edges
from plmstruct.sieve.growth import add_best, level_prices, refine
from plmstruct.sieve.regression import Regression
from plmstruct.sieve.scan import Shelf, leaders, scan

_SHORTLIST = {1: 12, 2: 8, 3: 3, 4: 2, 5: 2}
_COLUMNS, _COLUMNS_FOR_INTERACTIONS = 1_500, 450
_SCAN_SLACK = 2.0  # in log p: how far the scan may understate a term


def _extensions(search: Search, model: Model) -> list[Shelf]:
    """Known terms times one more variable, for the orders that are too many to scan in full."""
    catalogue = search.catalogue
    shelves, atoms = [], np.arange(len(catalogue.owner))
    for order in set(range(3, MAX_ORDER + 1)) - {shelf.terms.shape[1] for shelf in catalogue.shelves}:
        if stems := [np.searchsorted(catalogue.owner, term) for term in model if len(term) == order - 1]:
            subsets = np.column_stack([np.repeat(stems, len(atoms), axis=0), np.tile(atoms, len(stems))])
            shelves.append(catalogue.shelf(np.sort(subsets)))
    return [shelf for shelf in shelves if len(shelf.terms)]


def _shortlist(
    search: Search, fit: Regression, model: Model, shares: Shares, refuted: Collection[Term]
) -> dict[Term, int]:
    shelves = search.catalogue.shelves + _extensions(search, model)
    chosen: dict[Term, int] = {}
    for shelf, scores in zip(shelves, scan(search.sample, shelves, fit.residual[None])):
        evidence, levels = shelf.rank(scores)
        evidence += np.log(shares.of_terms(shelf.terms) + 1e-300)
        found = [(tuple(shelf.terms[j].tolist()), int(levels[j])) for j in leaders(evidence, 200, -_SCAN_SLACK)]
        found = [(term, level) for term, level in found if not shares.covers(term) and term not in refuted]
        for term, level in found[: _SHORTLIST[shelf.terms.shape[1]]]:
            chosen.setdefault(term, level + 1)
    return chosen


def _closer_look(search: Search, shares: Shares) -> dict[Term, int]:
    """Every curve, and the pairs of known variables: the scan understates terms that the fit nearly contains."""
    curves: dict[Term, int] = {(v,): 2 if search.sample.is_large else 4 for v in search.candidates}
    return curves | dict.fromkeys(sorted(edges([tuple(sorted(shares.known))])) if len(shares.known) <= 6 else (), 2)


def _admit(
    search: Search, fit: Regression, shares: Shares, requests: dict[Term, int], p_values: dict[Term, float]
) -> list[tuple[Term, Floats]]:
    """Test the terms, record their adjusted p-values, and price those that pass."""
    level, offers = search.entry_level, []
    for test in probe(fit, list(requests.items())):
        share = shares.of(test.term)
        p_values[test.term] = test.p_value(share) / share
        if p_values[test.term] <= level:
            ladder = search.sample.dictionary.ladder(test.term)
            # Below the critical value, so that the best is always taken; a rival must add something of its own.
            entry = max(-2 * math.log(level * share) - 6, 0)
            offers.append((test.term, level_prices(ladder, 0, len(test.sizes), 1.5, 0.5, entry)))
    return offers


def screen(search: Search, model: Model, refuted: Collection[Term]) -> tuple[Regression, Model, dict[Term, float]]:
    """Grow the model until no term passes. Also returns the adjusted p-values of the terms tested last."""
    fit = search.fit(model)
    while True:
        fit, model = refine(fit, model)
        p_values: dict[Term, float] = {}
        if fit.is_exact:
            return fit, model, p_values
        shares = Shares(len(search.candidates), search.nonlinear(model), edges(model))

        def open_terms(requests: dict[Term, int], shares: Shares = shares) -> dict[Term, int]:
            return {term: level for term, level in requests.items() if not shares.covers(term) and term not in refuted}

        shortlist = _shortlist(search, fit, model, shares, refuted)
        offers = _admit(search, fit, shares, shortlist, p_values)
        if not offers:
            further = {
                t: level for t, level in open_terms(_closer_look(search, shares)).items() if level > shortlist.get(t, 0)
            }
            offers = _admit(search, fit, shares, further, p_values)
        before, spent = fit, fit.rank - search.linear_fit.rank
        if spent > _COLUMNS_FOR_INTERACTIONS:  # what room is left goes to variables not yet flagged
            offers = [(term, prices) for term, prices in offers if not shares.known >= set(term)]
        fit, model = add_best(fit, model, offers, min(fit.df // 2, _COLUMNS - spent))
        if fit is before:
            return fit, model, p_values
