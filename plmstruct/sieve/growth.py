"""Choosing how rough each term of a known structure may be."""

import math
from collections.abc import Sequence

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.sieve.dictionary import Ladder, Model, Term, cliques
from plmstruct.sieve.regression import Regression
from plmstruct.sieve.scan import score_moments

_MAX_FLEXIBLE_COLUMNS = 400
_MOST_NOISINESS = 8.0
_TRIAL_COLUMNS = 160
_CHEAP_CELLS = 100_000  # below this many rows times columns, trying everything beats picking what to try


def room_for(fit: Regression) -> int:
    """How many more columns a fit can take while most of the degrees of freedom stay with the residual."""
    linear = int(fit.sample.dictionary.widths.sum())
    flexible = max(fit.rank - linear - 1, 0)
    return min((fit.df + flexible) // 3, _MAX_FLEXIBLE_COLUMNS) - flexible


def level_prices(ladder: Ladder, low: int, high: int, per_column: float, per_level: float, entry: float = 0) -> Floats:
    """The likelihood-ratio gain that each level above ``low`` must bring, in the form ``Remainder.select`` takes."""
    prices = np.full(ladder.ends[high] - ladder.ends[low], np.inf)
    for level in range(low + 1, high + 1):
        size = ladder.ends[level] - ladder.ends[low]
        prices[size - 1] = entry + per_column * size + per_level * (level - low)
    return prices


def add_best(
    fit: Regression, model: Model, offers: Sequence[tuple[Term, Floats]], room: int, direction: Floats | None = None
) -> tuple[Regression, Model]:
    """Extend a fit by the offered levels that pay their price in explaining the response.

    Given ``direction``, coordinates in the fit's orthonormal basis, they must explain that combination instead.
    """
    if not offers:
        return fit, model
    ladders = [fit.sample.dictionary.ladder(term) for term, _ in offers]
    starts = [ladder.ends[model.get(term, 0)] for ladder, (term, _) in zip(ladders, offers)]
    runs = [ladder.columns[start : start + len(prices)] for ladder, start, (_, prices) in zip(ladders, starts, offers)]
    rest, total = fit.remainder(np.concatenate(runs)), fit.rss
    if direction is not None:
        rest, total = rest.towards(direction), 1.0
    taken = rest.select(total, fit.df, [prices for _, prices in offers], room)
    grown = {
        term: ladder.ends.index(start + count)
        for (term, _), ladder, start, count in zip(offers, ladders, starts, taken)
        if count
    }
    return fit.extend(np.concatenate([run[:count] for run, count in zip(runs, taken)])), {**model, **grown}


def _next_levels(ladder: Ladder, level: int, room: int) -> int:
    """Look a few levels ahead, as a symmetric shape gains nothing from every other one."""
    high = level
    while high < min(level + 3, ladder.top):
        if ladder.ends[high + 1] - ladder.ends[level] > min(room, 75 if high == level else 24):
            break
        high += 1
    return high


def _promising(fit: Regression, model: Model, offers: list[tuple[Term, Floats]]) -> list[tuple[Term, Floats]]:
    """The offers worth an exact look, dearer where their columns are large in just the noisiest rows."""
    if not offers:
        return offers
    sample, sizes = fit.sample, [len(prices) for _, prices in offers]
    runs = [
        sample.dictionary.ladder(term).between(model.get(term, 0), 99)[:size] for (term, _), size in zip(offers, sizes)
    ]
    factors = sample.dictionary.factors[np.concatenate(runs)]
    scores, variances = score_moments(sample, factors, np.stack([fit.residual, np.ones(sample.n)]))
    starts = np.cumsum([0, *sizes[:-1]])
    noisiness = np.add.reduceat(np.nan_to_num(variances[0] / (variances[1] + 1e-30)), starts) / sizes
    offers = [
        (term, prices * ratio) for (term, prices), ratio in zip(offers, (noisiness - 0.5).clip(1, _MOST_NOISINESS))
    ]
    if sum(sizes) * sample.n <= _CHEAP_CELLS:
        return offers
    gains = np.split(scores[0] * np.repeat(noisiness.clip(1, _MOST_NOISINESS), sizes), starts[1:])
    worth = [(np.cumsum(gain) / prices).max() for gain, (_, prices) in zip(gains, offers)]
    order = np.argsort(worth)[::-1]
    affordable = np.cumsum(np.array(sizes)[order]) <= _TRIAL_COLUMNS
    return [offers[j] for j in order[affordable] if worth[j] > 0.4]


def refine(fit: Regression, model: Model) -> tuple[Regression, Model]:
    """Raise levels, and add terms that leave the Hessian's support as it is, while the fit gains enough."""
    dictionary, terms = fit.sample.dictionary, cliques(model)
    per_column = max(2.2, math.log(fit.sample.n) - 4)
    while not fit.is_exact:
        room, offers = room_for(fit), []
        for term in terms:
            ladder, level = dictionary.ladder(term), model.get(term, 0)
            if (high := _next_levels(ladder, level, room)) > level:
                offers.append((term, level_prices(ladder, level, high, per_column, 1.0 if len(term) == 1 else 3.0)))
        before = fit
        fit, model = add_best(fit, model, _promising(fit, model, offers), room)
        # Further levels matter only if the last ones did.
        if fit.df * (before.rss - fit.rss) <= fit.rss * (3 * per_column * (fit.rank - before.rank) + 10):
            break
    return fit, model
