"""How fine each term is: resolution follows the data."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from plmstruct.basis.terms import Term, curve, members, term_of
from plmstruct.fitting.families import ROUGHLY, Family
from plmstruct.fitting.reml import Fit

PILOT_ROWS = 4_000  # larger data are searched on this many rows first
SEARCH_STEPS = 5  # of REML, between rounds
LEAST_CURVE = 2  # resolution
COLUMN_COST = 2e-4  # share of the residual variance that a column of a product must save; a curve's, a quarter of that
_MOST_COLUMNS = 250  # penalised; past it, a product enters only if it has a new variable, and none is refined
_BEYOND_THE_LIMIT = 0.1  # unless that saves this share of the residual variance
_HEADROOM = 3  # columns for each degree of freedom


def with_curves(fit: Fit, terms: Iterable[Term], variables: Iterable[int] = ()) -> list[Term]:
    """These terms, and a curve of each of ``variables`` and of theirs outside an index."""
    basis, found = fit.sample.basis, {term.key: term for term in terms}
    for v in sorted(members(key for key in found if key.kind != "index").union(variables)):
        if basis.can_curve(v) and (curve(v) not in found or found[curve(v)].resolution < LEAST_CURVE):
            found[curve(v)] = term_of(basis, curve(v), LEAST_CURVE)
    return list(found.values())


def with_headroom(fit: Fit) -> list[Term]:
    """The fit's terms, with columns to spare in every curve that bends: a band allows only for what they can show."""
    terms = dict(fit.terms)
    for key, term in fit.terms.items():
        if key.kind in ("curve", "index") and (edf := fit.edf[fit.spans[key]].sum()) > 1:
            wanted = (term_of(fit.sample.basis, key, LEAST_CURVE + step) for step in (1, 2))
            spacious = next((finer for finer in wanted if len(finer.columns) >= _HEADROOM * edf + 4), None)
            terms[key] = max(
                term, spacious or term_of(fit.sample.basis, key, LEAST_CURVE + 2), key=lambda t: t.resolution
            )
    return list(terms.values())


def room_in(fit: Fit) -> int:
    return _MOST_COLUMNS - len(fit.columns) + fit.unpenalised


def _finer(fit: Fit, term: Term, room: int) -> Term:
    """The term at its next resolution, if its prior, carried on to those columns, promises enough from them.

    A column whose signal is x times its noise has x / (1 + x) degrees of freedom, and saves x times that many errors.
    """
    finest = slice(([0, *term.ends])[-2], None)
    used = min(sum(edf := fit.edf[fit.spans[term.key]][finest].tolist()) / len(edf), 0.99)
    if used < 0.2 or (finer := term_of(fit.sample.basis, term.key, term.resolution + 1)).ends == term.ends:
        return term
    prior, is_product = fit.variances[term.key] @ finer.priors, term.key.kind == "product"
    signal = used / (1 - used) * prior[len(term.columns) :] / prior[: len(term.columns)][finest].mean()
    cost = 1 + COLUMN_COST / (1 if is_product else 4) * len(signal) * fit.sample.n
    cost += _BEYOND_THE_LIMIT * fit.sample.n * (is_product and len(signal) > room)
    return finer if signal @ (signal / (1 + signal)) > cost else term


def refine(family: Family, fit: Fit, terms: Sequence[Term], steps: int = SEARCH_STEPS, calibrate: bool = False) -> Fit:
    """Fit these terms, raising each one's resolution as far as the data ask.

    With ``calibrate``, REML's error variance is first inflated by the design effect, which later fits keep.
    """
    while True:
        fit = family.settle(fit.refit(terms, steps), ROUGHLY, SEARCH_STEPS // 2)[0]
        if calibrate and terms and abs(math.log(fit.design_effect / fit.inflation)) > 0.2:
            fit = family.settle(replace(fit, inflation=fit.design_effect).refit(terms, steps), ROUGHLY)[0]
        finer, room, calibrate = [], room_in(fit), False
        for term in terms:
            finer.append(_finer(fit, term, room))
            room -= len(finer[-1].columns) - len(term.columns)
        if all(new is old for new, old in zip(finer, terms)):
            return fit
        terms = finer
