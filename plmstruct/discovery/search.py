"""The forward search: scan the residual, test the most promising terms, add those that pass, and refit.

It lets in more than any usual alpha would, and does not depend on alpha. ``confirm`` then decides.
"""

import itertools
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.basis.terms import Key, Term, curve, members, term_of
from plmstruct.discovery.detail import best_place, details
from plmstruct.discovery.evidence import Errors, Remainder
from plmstruct.discovery.scan import Catalogue, squared_scores
from plmstruct.discovery.shares import RESOLUTION_PRICES, Prices
from plmstruct.fitting.families import ROUGHLY, Family
from plmstruct.fitting.reml import Fit
from plmstruct.kernels.gram import forward_select

ENTRY = 0.5  # the adjusted p-value at which a term enters
PILOT_ROWS = 4_000  # larger data are searched on this many rows first
SEARCH_STEPS = 6  # of REML, between rounds
_ROUNDS = 8
_SCANNED_CELLS = 20_000_000  # for each order above pairs
_TESTED_COLUMNS = 200  # in one round
_MOST_COLUMNS = 300  # penalised; past it, a product enters only if it has a new variable, and none is refined
_MATTERS = 0.002  # share of the residual variance worth another product, or a finer one, of known variables
_IDLE = 0.2  # degrees of freedom for each of a term's finest columns, below which it needs no finer ones
_LEAST_GAIN = 1.0  # in error variances, from a finer resolution
_COLUMN_COST = 2e-5, 2e-4  # and for each of its columns, as a share of the residual variance: in a curve, in a product
_REDUNDANT = 4.0  # a fall in the deviance
_HEADROOM = 3  # columns for each degree of freedom
_BROAD = ("heaps", "band")
_LEAST_CURVE = 2  # resolution


@dataclass(frozen=True)
class Search:
    """What is searched, and what the search has learned of each term that it tested."""

    family: Family
    candidates: tuple[int, ...]
    forced: frozenset[int] = frozenset()
    treatment: int | None = None
    seed: int = 0
    nuisance: tuple[int, ...] = ()  # held linear, but a curve of theirs must not pass for a candidate's
    evidence: dict[Key, float] = field(default_factory=dict)  # the p-value with which each term entered
    refuted: set[Key] = field(default_factory=set)
    loadings: dict[tuple[Key, int], float] = field(default_factory=dict)  # the p-value of each member of an index

    def branch(self) -> "Search":
        return replace(self, evidence=self.evidence.copy(), refuted=self.refuted.copy())

    def prices(self, fit: Fit, keys: Iterable[Key], unknown: Collection[int] = ()) -> Prices:
        known = members(key for key in keys if key in self.evidence) | self.forced
        return Prices(fit.sample.basis, self.candidates, known - {*unknown, *self.nuisance}, self.treatment)


def with_curves(fit: Fit, terms: Iterable[Term], variables: Iterable[int] = ()) -> list[Term]:
    """These terms, and a curve and the mass points of each of ``variables`` and of theirs outside an index."""
    basis, found = fit.sample.basis, {term.key: term for term in terms}
    for v in sorted(members(key for key in found if key.kind != "index").union(variables)):
        if basis.can_curve(v) and (curve(v) not in found or found[curve(v)].resolution < _LEAST_CURVE):
            found[curve(v)] = term_of(basis, curve(v), _LEAST_CURVE)
        for key in (Key("point", (v,), x) for x in basis.margins[v].mass_points):  # or the curve would mimic a jump
            found.setdefault(key, term_of(basis, key, 0))
    return list(found.values())


def with_headroom(fit: Fit) -> list[Term]:
    """The fit's terms, with columns to spare in every curve that bends: a band can allow only for what they can show."""
    basis, terms = fit.sample.basis, dict(fit.terms)
    for key, term in fit.terms.items():
        if key.kind in ("curve", "index") and (edf := fit.edf[fit.spans[key]].sum()) > 1:
            while (
                len(term.columns) < _HEADROOM * edf + 4
                and (finer := term_of(basis, key, term.resolution + 1)).ends != term.ends
            ):
                terms[key] = term = finer
    return list(terms.values())


def _room(fit: Fit) -> int:
    return _MOST_COLUMNS - len(fit.columns) + fit.unpenalised


def _finer(fit: Fit, term: Term, room: int) -> Term:
    """The term at its next resolution, if its prior, carried on to those columns, promises enough from them.

    A column whose signal is x times its noise has x / (1 + x) degrees of freedom, and saves x times that many errors.
    """
    finest = slice(([0, *term.ends])[-2], None)
    used = min(float(fit.edf[fit.spans[term.key]][finest].mean()), 0.99)
    if used < _IDLE or (finer := term_of(fit.sample.basis, term.key, term.resolution + 1)).ends == term.ends:
        return term
    prior = fit.variances[term.key] @ finer.priors
    signal = used / (1 - used) * prior[len(term.columns) :] / prior[: len(term.columns)][finest].mean()
    cost = _COLUMN_COST[len(term.variables) > 1 and term.key.kind != "index"] * len(signal) * fit.sample.n
    fits = len(term.variables) == 1 or len(signal) <= room
    return finer if fits and signal @ (signal / (1 + signal)) > _LEAST_GAIN + cost else term


def refine(family: Family, fit: Fit, terms: Sequence[Term], steps: int = SEARCH_STEPS) -> Fit:
    """Fit these terms, raising each one's resolution as far as the data ask."""
    while True:
        fit = family.settle(fit.refit(terms, steps), ROUGHLY, SEARCH_STEPS // 2)[0]
        if terms and fit.sample.n <= 3 * PILOT_ROWS and abs(math.log(fit.design_effect / fit.inflation)) > 0.2:
            fit = family.settle(replace(fit, inflation=fit.design_effect).refit(terms, steps), ROUGHLY)[0]
        finer, room = [], _room(fit)
        for term in terms:
            finer.append(_finer(fit, term, room))
            room -= len(finer[-1].columns) - len(term.columns)
        if all(new is old for new, old in zip(finer, terms)):
            return fit
        terms = finer


def with_steps_placed(search: Search, fit: Fit) -> Fit:
    """A step is first placed against a fit that smooths it over. Knowing its height, it can be placed exactly."""
    for key in [key for key in fit.terms if key.kind == "step"]:
        moved = key._replace(at=best_place(fit.sample, key, fit.coefficients[fit.spans[key].start], fit.residual))
        if moved not in fit.terms:
            search.evidence[moved] = search.evidence.pop(key)
            terms = [term_of(fit.sample.basis, moved, 0) if old == key else term for old, term in fit.terms.items()]
            fit = fit.refit(terms, SEARCH_STEPS, fit.variances | {moved: fit.variances[key]})
    return fit


def _without_redundant(search: Search, fit: Fit) -> Fit:
    """Later terms may explain what an earlier one stood in for. Curves stay while their variable is in use."""
    redundant = []
    for key, span in fit.spans.items():
        if key in search.evidence and key.kind not in ("curve", "index"):
            root, b = fit.root[span.start :, span], fit.coefficients[span]
            if b @ np.linalg.solve(root.T @ root, b) < _REDUNDANT * fit.scale:
                redundant.append(key)
    if not redundant:
        return fit
    for key in redundant:
        del search.evidence[key]
    search.refuted.update(redundant)
    return fit.without(redundant)


def promising(
    fit: Fit, catalogue: Catalogue, surprises: Floats, resolutions: Ints, skipped: Collection[Key], most: int
) -> Iterable[Term]:
    """The catalogue's terms in the order of their net surprise, at the resolution to test them."""
    best = np.argpartition(-surprises, most)[:most] if len(surprises) > most else np.arange(len(surprises))
    for t in best[np.argsort(-surprises[best], kind="stable")].tolist():
        if surprises[t] > -np.inf and (key := catalogue.key(t)) not in skipped:
            least = {1: _LEAST_CURVE, 2: 1}.get(len(key.variables), 0)
            term = term_of(fit.sample.basis, key, max(int(resolutions[t]), least))
            if len(term.columns) > _TESTED_COLUMNS / 8:
                term = term_of(fit.sample.basis, key, int(resolutions[t]))
            if term.columns:
                yield term


def run_prices(terms: Sequence[Term], prices: Iterable[float]) -> tuple[Ints, Floats]:
    """``starts`` and ``prices`` for ``forward_select``: a run may end with any tested resolution."""
    starts = np.cumsum([0, *(len(term.columns) for term in terms)])
    by_column = np.full(starts[-1], np.inf)
    for term, start, price in zip(terms, starts.tolist(), prices):
        for end, extra in zip(term.ends, RESOLUTION_PRICES.tolist()):
            by_column[start + end - 1] = price + extra
    return starts, by_column


def _smooth_terms(search: Search, fit: Fit, catalogue: Catalogue) -> list[Term]:
    sample, skipped, prices = fit.sample, search.refuted | fit.terms.keys(), search.prices(fit, fit.terms)
    surprises, resolutions = catalogue.surprises(squared_scores(sample, catalogue.columns, fit.residual))
    surprises -= prices.of_products(catalogue.variables)
    # A rough score understates a term that the model nearly holds, so some far short of their price are tested too.
    surprises[catalogue.variables[:, 1] < 0] += 3
    surprises[surprises < (-3 if sample.n > 2 * PILOT_ROWS else -5)] = -np.inf
    terms = list(promising(fit, catalogue, surprises, resolutions, skipped, 40 + len(skipped)))
    sizes = itertools.accumulate(min(len(term.columns), _TESTED_COLUMNS // 4) for term in terms)
    return [term for term, size in zip(terms, sizes) if size <= _TESTED_COLUMNS]


def _detail_terms(search: Search, fit: Fit, barred: Collection[str] = ()) -> list[Term]:
    skipped, prices = search.refuted | fit.terms.keys(), search.prices(fit, fit.terms)
    found = details(fit.sample, search.candidates + search.nuisance, fit.residual[None] / np.sqrt(fit.scale))
    ranked = sorted(
        (prices.of(key) - surprise, key) for _, key, surprise in found if key not in skipped and key.kind not in barred
    )
    return [
        term_of(fit.sample.basis, key, 2 if key.kind == "band" else 1)
        for shortfall, key in ranked[:10]
        if shortfall < 5
    ]


def _entrants(search: Search, fit: Fit, terms: list[Term], prices: Prices) -> tuple[list[Term], bool]:
    """The terms that pass, each given the better ones, and whether any was refuted only by the robust test."""
    rest = Remainder.of(fit, [column for term in terms for column in term.columns])
    costs = [prices.of(term.key) - math.log(ENTRY) for term in terms]
    sizes = [(_MATTERS + _COLUMN_COST[1] * term.ends[0]) * prices.flags_nothing(term.key) for term in terms]
    least = [size * fit.sample.n / 2 for size in sizes]
    starts, by_column = run_prices(terms, map(max, costs, least))
    total, room = fit.scale * fit.reml_df, int(max(fit.df / 2, min(fit.df - 3, 4), 0))
    taken = np.zeros(len(terms), dtype=np.int64)
    order = forward_select(rest.gram, rest.scores, total, fit.reml_df, rest.floor, starts, by_column, room, 0.0, taken)
    if not len(order):
        return [], False
    scores = rest.in_turn([(starts[t], [end for end in terms[t].ends if end <= taken[t]]) for t in order])
    effects = np.concatenate([score.effects for score in scores])
    columns, fitted = scores[-1].directions[0], np.zeros(len(fit.columns) + len(scores[-1].at))
    for score in scores:
        fitted[: len(fit.columns) + len(score.at)] += score.effects @ score.directions[1]
    scale = max(fit.deviance - effects @ effects, 1e-14 * fit.deviance) / (fit.reml_df - len(effects))
    residual = fit.residual - fit.sample.combine(columns, fitted)
    errors = Errors(fit, residual, fit.known_scale or scale, fit.df - len(effects))
    passed, room = [], _room(fit)
    for t, score, (p_value, _) in zip(order.tolist(), scores, errors.test(scores, in_turn=True)):
        key, resolution = terms[t].key, len(score.sizes) - 1
        if p_value > math.exp(-costs[t]):
            search.refuted.add(key)
            continue
        search.evidence[key], finer = p_value, term_of(fit.sample.basis, key, resolution + 1)
        term = finer if len(finer.columns) <= 12 else term_of(fit.sample.basis, key, resolution)
        if (room := room - len(term.columns)) >= 0 or not prices.flags_nothing(key):
            passed.append(term)
            prices.known.update(key.variables)
    return passed, any(terms[t].key in search.refuted for t in order)


def try_terms(search: Search, fit: Fit, terms: list[Term]) -> Fit | None:
    """The fit with those of these terms that pass; None if there is nothing more to learn from them."""
    prices = search.prices(fit, fit.terms)
    if not (terms := [term for term in terms if term.ends[0] <= _room(fit) or not prices.flags_nothing(term.key)]):
        return None
    passed, refuted = _entrants(search, fit, terms, prices)
    if not passed:
        return fit if refuted else None
    fit = refine(search.family, fit, with_curves(fit, [*fit.terms.values(), *passed]))
    return _without_redundant(search, with_steps_placed(search, fit))


def extend(search: Search, fit: Fit, rounds: int = _ROUNDS) -> Fit:
    """Add terms until none passes."""
    budget, catalogue = _SCANNED_CELLS / fit.sample.n, None
    for _ in range(rounds):
        if fit.is_exact or not search.candidates:
            break
        if catalogue is None or not catalogue.is_complete:
            cores = [key.variables for key in fit.terms if key.variables[0] not in search.nuisance]
            variables = search.candidates + search.nuisance
            catalogue = Catalogue.of(fit.sample.basis, variables, budget, cores, len(search.candidates))
        # Smooth terms and detail can mimic each other. Sharp detail competes at the start; the rest waits until the end.
        smooth, is_start = _smooth_terms(search, fit, catalogue), not fit.terms
        larger = try_terms(search, fit, smooth + (_detail_terms(search, fit, _BROAD) if is_start else []))
        if not (larger := larger or try_terms(search, fit, _detail_terms(search, fit))):
            break
        fit = larger
    return fit
