"""Double selection: the terms that a slope's weights still follow become controls.

A term too faint to show in y biases an estimate only as far as the weights follow it. So the weights are searched as a
response of their own, until nothing passes (Belloni, Chernozhukov and Hansen 2014). A control that one variable asks for
serves all the others too.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.basis.functions import Column
from plmstruct.basis.terms import Key, Term
from plmstruct.data.sampling import subsample
from plmstruct.discovery.detail import detail_term, details
from plmstruct.discovery.evidence import Remainder
from plmstruct.discovery.scan import Catalogue, squared_scores_of_many
from plmstruct.discovery.search import promising, run_prices
from plmstruct.discovery.shares import Prices
from plmstruct.fitting.dependence import repeats
from plmstruct.inference.adjustment import Adjustment
from plmstruct.inference.model import Model, Slope
from plmstruct.inference.standing import standing_controls
from plmstruct.kernels.gram import forward_select

LEVEL = 0.5  # the adjusted p-value at which a control is taken, shared among the slopes
LEAST_SHARE = 0.003  # of the weights' sum of squares, that a control must explain
VARIANCE = 0.2  # the prior variance of a selected control's columns, over that of the error
_SCREENED_ROWS = 10_000  # enough to show a term with LEAST_SHARE at more than five standard errors
BATCH = 4  # terms that are tested for a slope in one round
_HIGHER_ORDERS = 200  # products of three or more are all scanned if they are this few, and else as extensions


@dataclass(frozen=True)
class Controls:
    """The columns outside the model that estimates are adjusted for."""

    variances: dict[Column, float] = field(default_factory=dict)  # of their priors
    standing: list[str] = field(default_factory=list)  # the kinds of standing control that the rows allow
    selected: dict[Key, int] = field(default_factory=dict)  # how many columns of each


@dataclass(frozen=True)
class _Weights:
    """One slope's weights are ``half @ root`` on the columns, and ``half`` has length one."""

    slope: Slope
    half: Floats
    axes: Floats


def _weights_of(adjustment: Adjustment, slopes: list[Slope]) -> list[_Weights]:
    places = {column: j for j, column in enumerate(adjustment.fit.fixed)}
    axes = {v: adjustment.axes(v, straight=True) for v in {slope.variable for slope in slopes}}
    found = []
    for slope in slopes:
        q = axes[slope.variable]
        half = adjustment.fit.root[:, places[slope.column]]
        half = half - q @ (half @ q)
        found.append(_Weights(slope, half / np.linalg.norm(half), q))
    return found


class _Screen:
    """Rough scores of every candidate control, to pick those worth an exact test."""

    def __init__(self, model: Model, sources: list[int], slope_count: int) -> None:
        self.model = model
        self.sources = sources
        self.prices = Prices(model.basis, sources)
        self.multiplicity = math.log(slope_count / LEVEL)
        self.rows = subsample(model.design, _SCREENED_ROWS, whole_clusters=False)
        self.sample = model.fit.sample.plain(self.rows)

    def price(self, key: Key) -> float:
        return self.prices.of(key) + self.multiplicity

    def _smooth(self, responses: Floats, barred: list[set[int]], cores: list[Key]) -> Iterator[Iterator[Term]]:
        basis = self.model.basis
        extended = [key.variables for key in cores if key.kind == "product"]
        catalogue = Catalogue.of(basis, self.sources, _HIGHER_ORDERS, extended, most_columns=math.inf)
        prices = self.prices.of_products(catalogue.variables) + self.multiplicity
        for squares, own in zip(squared_scores_of_many(self.sample, catalogue.columns, responses), barred):
            surprises, resolutions = catalogue.surprises(squares)
            passing = np.flatnonzero(surprises > prices)
            passing = passing[~np.isin(catalogue.variables[passing], list(own)).any(axis=1)]
            net = np.full(len(prices), -np.inf)
            net[passing] = (surprises - prices)[passing]
            yield promising(self.model.fit, catalogue, net, resolutions, ())

    def _sharp(self, responses: Floats, barred: list[set[int]]) -> list[list[Term]]:
        ranked: list[list[tuple[float, Key]]] = [[] for _ in barred]
        for j, key, surprise in details(self.sample, self.sources, responses, {}, barred):
            if surprise > self.price(key):
                ranked[j].append((self.price(key) - surprise, key))
        return [[detail_term(self.model.basis, key) for _, key in sorted(found, key=lambda item: round(item[0], 4))] for found in ranked]

    def proposals(self, adjustment: Adjustment, weights: list[_Weights], cores: list[Key]) -> Iterator[tuple]:
        """For each slope, the smooth terms and the sharp ones that its weights seem to follow, the plainest first."""
        fit = adjustment.fit
        responses = fit.sample.combine(fit.columns, np.array([own.half for own in weights]) @ fit.root, self.rows)
        responses /= np.sqrt(np.mean(responses**2, axis=1, keepdims=True)) + 1e-300
        barred = [self.model.barred(own.slope.variable) for own in weights]
        return zip(self._smooth(responses, barred, cores), self._sharp(responses, barred))


def _passing(rest: Remainder, own: _Weights, terms: list[Term], screen: _Screen) -> Iterator[tuple[Term, int]]:
    """Forward selection with the slope's variable as the response. Yields each term taken, and how many columns."""
    fit, design = rest.fit, rest.fit.sample.design
    places = {column: j for j, column in enumerate(rest.columns)}
    at = np.array([places[column] for term in terms for column in term.columns])
    scores = own.half @ rest.overlap[:, at]
    # The variable's line and its left-out columns are no regressors here, so what they took is put back.
    returned = np.vstack([scores, own.axes.T @ rest.overlap[:, at]])
    gram = rest.gram[np.ix_(at, at)] + returned.T @ returned + np.eye(len(at)) * fit.sample.mean_weight / VARIANCE

    df = fit.df / repeats(design, design.values[own.slope.variable])
    least = LEAST_SHARE * df / 2
    starts, prices = run_prices(terms, (max(screen.price(term.key), least) for term in terms))
    taken = np.zeros(len(terms), dtype=np.int64)
    forward_select(gram, scores, 1.0, df, rest.floor[at], starts, prices, int(df / 4), taken)
    return ((term, count) for term, count in zip(terms, taken.tolist()) if count)


def find_controls(model: Model) -> tuple[Controls, Adjustment]:
    """The standing and the selected controls, and the undersmoothed fit with them."""
    sources = model.control_sources
    searched = [slope for slope in model.slopes if not model.barred(slope.variable).issuperset(sources)]
    searched.sort(key=lambda slope: model.verdict.order.index(slope.variable))
    omitted = model.omitted_controls
    if not searched and not omitted:
        return Controls(), Adjustment.of(model, model.loose, {})
    standing = standing_controls(model.design, model.basis, sources, omitted)
    variances = {column: variance for kind in standing.values() for column, variance in kind.items()}
    variances |= {column: 1.0 for v in model.verdict.whole for column in model.basis.far_levels(v)}
    adjustment = Adjustment.of(model, model.loose, variances)
    screen = _Screen(model, sources, max(len(searched), 1))
    selected: dict[Key, int] = {}
    tried: dict[Slope, set[tuple[Key, int]]] = {slope: set() for slope in searched}

    def untried(slope: Slope, terms: Iterator[Term]) -> list[Term]:
        fresh = (
            t for t in terms if len(t.columns) > selected.get(t.key, 0) and (t.key, t.resolution) not in tried[slope]
        )
        return [term for _, term in zip(range(BATCH), fresh)]

    while searched:
        weights = _weights_of(adjustment, searched)
        batches = [
            (own, terms)
            for own, (smooth, sharp) in zip(weights, screen.proposals(adjustment, weights, list(selected)))
            if (terms := untried(own.slope, smooth) + untried(own.slope, iter(sharp)))
        ]
        if not batches:
            break
        columns = dict.fromkeys(column for _, terms in batches for term in terms for column in term.columns)
        rest = Remainder.of(adjustment.fit, list(columns))
        for own, terms in batches:
            gained = [(t, count) for t, count in _passing(rest, own, terms, screen) if count > selected.get(t.key, 0)]
            for term, count in gained:
                selected[term.key] = count
                variances |= dict.fromkeys(term.columns[:count], VARIANCE)
            if not gained:
                tried[own.slope].update((term.key, term.resolution) for term in terms)
        searched = [own.slope for own, _ in batches]
        adjustment = Adjustment.of(model, model.loose, variances)
    return Controls(variances, [kind for kind, columns in standing.items() if columns], selected), adjustment
