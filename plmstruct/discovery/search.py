"""The forward search: scan the residual, test the most promising terms, add those that pass, and refit.

It lets in more than any usual alpha would, and does not depend on alpha. ``confirm`` then decides.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.basis.terms import Key, Term, members, term_of
from plmstruct.discovery.detail import best_place, detail_term, details
from plmstruct.discovery.evidence import Errors, Remainder
from plmstruct.discovery.scan import Catalogue, squared_scores
from plmstruct.discovery.shares import RESOLUTION_PRICES, Prices
from plmstruct.fitting.families import Family
from plmstruct.fitting.reml import Fit
from plmstruct.fitting.resolution import (
    COLUMN_COST,
    LEAST_CURVE,
    SEARCH_STEPS,
    refine,
    room_in,
    with_curves,
)
from plmstruct.kernels.gram import forward_select

ENTRY = 0.5  # the adjusted p-value at which a term enters
_ROUNDS = 8
_SCANNED_CELLS = 10_000_000  # for each order above pairs
_TESTED_COLUMNS = 160  # in one round
_SHORTFALL = 5.0  # of a rough score from its price, within which a term is still tested
_MATTERS = 0.002  # share of the residual variance worth another product or detail of known variables
_LAST_GAIN = 0.02  # share of it; after a round that gains less and flags nothing, only detail is sought
_REDUNDANT, _REDUNDANT_STEP = 4.0, 14.0  # falls in the deviance; a step has had its pick of places
_FEW_CYCLES = 9
TIED = 4  # decimals to which scores are compared: of terms that say the same, the first in Basis.order is taken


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
    catalogues: dict[int, Catalogue] = field(default_factory=dict)  # by the number of rows

    def catalogue(self, fit: Fit) -> Catalogue:
        if (found := self.catalogues.get(n := fit.sample.n)) is None or not found.is_complete:
            cores = [key.variables for key in fit.terms if key.variables[0] not in self.nuisance]
            variables, paired = self.candidates + self.nuisance, len(self.candidates)
            budget = _SCANNED_CELLS / n
            found = self.catalogues[n] = Catalogue.of(fit.sample.basis, variables, budget, 8 * budget, cores, paired)
        return found

    def branch(self) -> "Search":
        return replace(self, evidence=self.evidence.copy(), refuted=self.refuted.copy())

    def prices(self, fit: Fit, keys: Iterable[Key], unknown: Collection[int] = ()) -> Prices:
        known = members(key for key in keys if key in self.evidence) | self.forced
        return Prices(fit.sample.basis, self.candidates, known - {*unknown, *self.nuisance}, self.treatment)


def with_steps_placed(search: Search, fit: Fit) -> Fit:
    """A step is first placed against a fit that smooths it over. Knowing its height, it can be placed exactly."""
    for key in [key for key in fit.terms if key.kind == "step"]:
        moved = key._replace(at=best_place(fit.sample, key, fit.coefficients[fit.spans[key].start], fit.residual))
        if moved not in fit.terms:
            search.evidence[moved] = search.evidence.pop(key)
            terms = [term_of(fit.sample.basis, moved, 0) if old == key else term for old, term in fit.terms.items()]
            fit = fit.refit(terms, SEARCH_STEPS, fit.variances | {moved: fit.variances[key]})
    return fit


def redundant_terms(search: Search, fit: Fit) -> list[Key]:
    """Those that later terms explain, which are not tried again. Curves stay while their variable is in use."""
    claims = [key for key in fit.terms if key in search.evidence and key.kind not in ("curve", "index")]
    redundant = [key for key in claims if fit.wald(key) < (_REDUNDANT_STEP if key.kind == "step" else _REDUNDANT)]
    search.refuted.update(redundant)
    for key in redundant:
        del search.evidence[key]
    return redundant


def promising(
    fit: Fit, catalogue: Catalogue, surprises: Floats, resolutions: Ints, skipped: Collection[Key]
) -> Iterator[Term]:
    """The catalogue's terms in the order of their net surprise, at the resolution to test them."""
    passing = np.flatnonzero(surprises > -np.inf)
    for t in passing[np.argsort(-surprises[passing].round(TIED), kind="stable")].tolist():
        if (key := catalogue.key(t)) not in skipped:
            least = {1: LEAST_CURVE, 2: 1}.get(len(key.variables), 0)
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


def _collinearity(search: Search, fit: Fit) -> Floats:
    """For each variable, and 0 for padding, the share of its line that the other lines explain."""
    basis, width = fit.sample.basis, len(fit.fixed)
    gram, places = fit.sample.gram(fit.fixed)[1:, 1:], {column: j for j, column in enumerate(fit.fixed)}
    spread = gram.diagonal() - gram[0] ** 2 / (gram[0, 0] + 1e-9)
    explained, shares = (
        1 - 1 / (spread * np.square(fit.root[:width, :width]).sum(axis=0) + 1e-9),
        np.zeros(len(basis.margins) + 1),
    )
    for v in search.candidates:
        shares[v] = 1 if (j := places.get(basis.lines(v)[0])) is None or explained[j] < -1 else explained[j]
    return shares


def _smooth_terms(search: Search, fit: Fit) -> list[Term]:
    sample, skipped, prices = fit.sample, search.refuted | fit.terms.keys(), search.prices(fit, fit.terms)
    catalogue = search.catalogue(fit)
    surprises, resolutions = catalogue.surprises(squared_scores(sample, catalogue.columns, fit.residual))
    known = np.isin(catalogue.variables, [-1, *prices.known - {search.treatment}]).all(axis=1)
    net = surprises - np.maximum(prices.of_products(catalogue.variables), known * _MATTERS * sample.n / 4)
    # A rough score understates a term that the model nearly holds: a curve, or one of collinear variables.
    slack = (1 + _collinearity(search, fit)[catalogue.variables].max(axis=1)) * _SHORTFALL / 2
    net += slack * np.where(catalogue.variables[:, 1] < 0, 1.6, np.where(known, 0.5, 1.0))
    terms, size = [], 0
    for term in promising(fit, catalogue, np.where(net > 0, net, -np.inf), resolutions, skipped):
        if (size := size + min(len(term.columns), _TESTED_COLUMNS // 4)) > _TESTED_COLUMNS:
            break
        terms.append(term)
    return terms


def _detail_terms(search: Search, fit: Fit) -> list[Term]:
    skipped, prices = search.refuted | fit.terms.keys(), search.prices(fit, fit.terms)
    resolved: dict[int, float] = defaultdict(float)
    for key in (key for key in fit.terms if len(key.variables) == 1):
        resolved[key.variables[0]] += fit.term_edf(key)
    # A product with a confounded variable can hide a step or a season, so the residual keeps the products.
    products = [key for key in fit.terms if key.kind == "product"]
    scanned = fit.without(products) if products else fit
    residuals = scanned.residual[None] / np.sqrt(scanned.scale)
    found = details(fit.sample, search.candidates + search.nuisance, residuals, resolved)
    shortfalls = {key: prices.of(key) - surprise for _, key, surprise in found if key not in skipped}
    ranked = sorted(
        (key for key in shortfalls if shortfalls[key] < _SHORTFALL), key=lambda key: round(shortfalls[key], TIED)
    )
    return [term for key in ranked[:12] if (term := detail_term(fit.sample.basis, key)).columns]


def _first_of(fit: Fit, detail: list[Term]) -> list[Term]:
    """Without the detail that can mimic simpler terms, which is tried only when none of those is left."""
    steps = Counter(term.variables for term in detail if term.key.kind == "step")

    def waits(key: Key) -> bool:
        margin = fit.sample.basis.margins[key.variables[0]]
        mimics_steps = steps[key.variables] > 1 and margin.high - margin.low < _FEW_CYCLES * key.at
        return key.kind in ("band", "heaps") or (key.kind == "season" and mimics_steps)

    return [term for term in detail if not waits(term.key)]


def _entrants(search: Search, fit: Fit, terms: list[Term], prices: Prices) -> tuple[list[Term], bool]:
    """The terms that pass, each given the better ones, and whether any was refuted only by the robust test."""
    rest = Remainder.of(fit, [column for term in terms for column in term.columns])
    costs = [prices.of(term.key) - math.log(ENTRY) for term in terms]
    sizes = [(_MATTERS + COLUMN_COST * term.ends[0]) * prices.flags_nothing(term.key) for term in terms]
    least = [size * fit.sample.n / 2 for size in sizes]
    starts, by_column = run_prices(terms, map(max, costs, least))
    total, room = fit.scale * fit.reml_df, int(max(fit.df / 2, min(fit.df - 3, 4), 0))
    taken = np.zeros(len(terms), dtype=np.int64)
    gram = rest.gram + np.diag(rest.floor / 100)  # or rounding would decide the rank of nearly collinear columns
    order = forward_select(gram, rest.scores, total, fit.reml_df, rest.floor, starts, by_column, room, taken)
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
    passed, room = [], room_in(fit)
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
    if not (terms := [term for term in terms if term.ends[0] <= room_in(fit) or not prices.flags_nothing(term.key)]):
        return None
    passed, refuted = _entrants(search, fit, terms, prices)
    if not passed:
        return fit if refuted else None
    fit = refine(search.family, fit, with_curves(fit, [*fit.terms.values(), *passed]), calibrate=not fit.terms)
    fit = with_steps_placed(search, fit)
    return fit.without(redundant) if (redundant := redundant_terms(search, fit)) else fit


def extend(search: Search, fit: Fit, rounds: int = _ROUNDS) -> Fit:
    """Add terms until none passes."""
    sharp, smooth, blocked = not fit.terms, True, False
    for _ in range(rounds if search.candidates else 0):
        if fit.is_exact or (
            room_in(fit) < _TESTED_COLUMNS / 4 and search.prices(fit, fit.terms).known.issuperset(search.candidates)
        ):
            break
        detail = _detail_terms(search, fit) if sharp else None
        terms = _first_of(fit, detail or [])
        larger = try_terms(search, fit, terms + (_smooth_terms(search, fit) if smooth else []))
        if larger is None:
            if detail is None:  # steps go first: one band of waves would gain more than any one of them
                detail = _detail_terms(search, fit)
                larger = try_terms(search, fit, terms := [term for term in detail if term.key.kind == "step"])
            if larger is None or larger is fit:
                larger = try_terms(search, fit, [term for term in detail if term not in terms])
            if larger is None or larger is fit:
                break
        # A term that was refuted may have stood in the way of others, so the scan gets one more turn.
        gained = larger.deviance < (1 - _LAST_GAIN) * fit.deviance or members(larger.terms) > members(fit.terms)
        smooth = gained or (larger is fit and smooth and not blocked)
        sharp, blocked = (
            any(key.kind in ("step", "season") for key in larger.terms.keys() - fit.terms.keys()),
            larger is fit,
        )
        fit = larger
    return fit
