"""The second selection of double selection: terms on which an estimate leans.

An estimate is a weighted sum of the responses. A term left out of the model biases it by the term's coefficient times
its correlation with those weights. So any term that correlates with the weights is added, however faint it is in y.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from plmstruct.arrays import Floats, Ints, Mask
from plmstruct.sieve.dictionary import Model, Term
from plmstruct.sieve.growth import add_best, level_prices, room_for
from plmstruct.sieve.regression import Regression
from plmstruct.sieve.scan import Shelf, leaders, scan

_CHANCE_OF_NEEDLESS_CONTROL = 0.01  # for each order of term
_LEAST_SHARE = 0.002  # of the weights' variance; a term with less shifts the estimate by a twentieth of its z-score
_CURVE_LEVEL = 3
_ROUNDS = 4
_OFFERS = 6


def holds(terms: Ints, claim: Term) -> Mask:
    return np.logical_and.reduce([(terms == v).any(axis=1) for v in claim])


def find_controls(
    fit: Regression, model: Model, functionals: Floats, shelves: Sequence[Shelf], barred: Callable[[Ints], Mask]
) -> tuple[Regression, Model]:
    """Extend the fit by controls for the estimates ``functionals @ fit.coefficients``."""
    sample = fit.sample
    allowed = [~barred(shelf.terms) for shelf in shelves]
    bars = [math.log(len(shelf.terms) * len(functionals) / _CHANCE_OF_NEEDLESS_CONTROL) for shelf in shelves]
    for _ in range(_ROUNDS):
        directions = functionals @ fit.whitener[:, : functionals.shape[1]].T
        weights = sample.combine(fit.columns, directions @ fit.whitener)
        offers: dict[Term, Floats] = {}
        for shelf, scores, usable, bar in zip(shelves, scan(sample, shelves, weights), allowed, bars):
            evidence, levels = shelf.rank(scores)
            for j in leaders(np.where(usable, evidence, -np.inf), _OFFERS, bar - 2):
                term = tuple(shelf.terms[j].tolist())
                ladder, low = sample.dictionary.ladder(term), model.get(term, 0)
                if (high := min(max(levels[j] + 1, _CURVE_LEVEL * (len(term) == 1)), ladder.top)) > low:
                    entry = max(2 * bar - 5, _LEAST_SHARE * sample.n) / (2 if low else 1)
                    offers[term] = prices = level_prices(ladder, low, high, 2.0, 1.0, entry)
                    if len(term) == 1:  # what a coarse curve misses of the weights, it misses of y too
                        prices[: max(ladder.ends[min(_CURVE_LEVEL, high)] - ladder.ends[low] - 1, 0)] = np.inf
        before = fit
        for functional in functionals:
            direction = fit.whitener[:, : len(functional)] @ functional
            room = room_for(fit) + min(fit.df // 6, 100)
            fit, grown = add_best(fit, model, list(offers.items()), room, direction)
            offers = {term: prices for term, prices in offers.items() if grown.get(term) == model.get(term)}
            model = grown
        if fit is before:
            break
    return fit, model


def variance_ratio(base: Regression, controlled: Regression, functionals: Floats) -> float:
    """How far controls inflate an estimate's variance; infinite if one of them repeats the model's own columns."""
    if controlled is base:
        return 1.0
    if (base.is_estimable(functionals) & ~controlled.is_estimable(functionals)).any():
        return np.inf
    before = np.square(functionals @ base.whitener.T).sum(axis=1)
    after = np.square(functionals @ controlled.whitener[:, : len(base.columns)].T).sum(axis=1)
    return float((after / (before + 1e-300)).max(initial=1.0))
