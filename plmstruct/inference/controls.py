"""Double selection: the terms that a slope's weights still follow become controls.

A term too faint to show in y biases an estimate only as far as the weights follow it. So the weights are searched as
a response of their own, until nothing passes (Belloni, Chernozhukov and Hansen 2014). A control that one variable asks
for serves all the others too.
"""

import itertools
import math
from collections import ChainMap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.basis.functions import Column
from plmstruct.basis.terms import Key, Term
from plmstruct.data.sampling import subsample
from plmstruct.discovery.detail import detail_term, details
from plmstruct.discovery.evidence import Remainder
from plmstruct.discovery.scan import Catalogue, squared_scores_of_many
from plmstruct.discovery.search import TIED, promising, run_prices
from plmstruct.discovery.shares import Prices
from plmstruct.fitting.dependence import repeats
from plmstruct.fitting.reml import Fit
from plmstruct.inference.adjustment import Adjustment, Controls
from plmstruct.inference.model import Model, Slope
from plmstruct.inference.standing import standing_controls
from plmstruct.kernels.gram import forward_select

_LEVEL = 0.5  # the adjusted p-value at which a control is taken, shared among the slopes
_LEAST_SHARE = 0.003  # of the weights' sum of squares, that a control must explain
_SHARE_FOR_A_COLUMN = 0.0005  # and this much more for each of its columns
_SEARCHED_ROWS = 10_000  # they show a control with the least share at six standard errors, so more would add little
_VARIANCE = 0.1  # the prior variance of a selected control's columns, over that of the error
_BATCH = 5  # terms that are tested for a slope in one round
_HIGHER_ORDERS = 200  # products of three or more are all scanned if they are this few, and else as extensions
_SCANNED_COLUMNS = 20_000  # of one order; with more, its products are scanned in their plainer forms


@dataclass(frozen=True, eq=False)
class _Weights:
    """One slope's weights are ``half @ root`` on the columns, and ``half`` has length one."""

    slope: Slope
    half: Floats
    axes: Floats  # of the columns that the slope leaves out


def _weights_of(adjustment: Adjustment, slopes: Iterable[Slope]) -> Iterator[_Weights]:
    places = {column: j for j, column in enumerate(adjustment.fit.fixed)}
    for v, own in itertools.groupby(slopes, key=lambda slope: slope.variable):
        axes = adjustment.axes(v, straight=True)
        for slope in own:
            half = adjustment.fit.root[:, places[slope.column]]
            half = half - axes @ (half @ axes)
            if half.any():  # a subsample may lack a rare level
                yield _Weights(slope, half / np.linalg.norm(half), axes)


class _Selection:
    """The state of the search: the terms taken so far, and those that failed for each slope."""

    def __init__(self, model: Model, slopes: list[Slope]) -> None:
        self.model = model
        self.prices = Prices(model.basis, model.control_sources)
        self.multiplicity = math.log(len(slopes) / _LEVEL)
        self.taken: dict[Key, list[Column]] = {}
        self.failed: dict[Slope, set[tuple[Key, int]]] = {slope: set() for slope in slopes}

    def _price(self, key: Key) -> float:
        return self.prices.of(key) + self.multiplicity

    def _is_new(self, key: Key, count: int) -> bool:
        return count > len(self.taken.get(key, ()))

    def _batch(self, slope: Slope, terms: Iterable[Term]) -> list[Term]:
        untried = (term for term in terms if (term.key, term.resolution) not in self.failed[slope])
        return list(itertools.islice((term for term in untried if self._is_new(term.key, len(term.columns))), _BATCH))

    def _smooth_terms(self, fit: Fit, slopes: list[Slope], responses: Floats) -> Iterator[list[Term]]:
        """For each slope, the curves and products with the best rough scores."""
        cores = [key.variables for key in self.taken if key.kind == "product"]
        sources = self.model.control_sources
        catalogue = Catalogue.of(fit.sample.basis, sources, _HIGHER_ORDERS, _SCANNED_COLUMNS, cores)
        prices = self.prices.of_products(catalogue.variables) + self.multiplicity
        for slope, squares in zip(slopes, squared_scores_of_many(fit.sample, catalogue.columns, responses)):
            surprises, resolutions = catalogue.surprises(squares, least=prices.min(initial=np.inf))
            net = np.where(surprises > prices, surprises - prices, -np.inf)
            barred = self.model.barred(slope.variable)
            terms = promising(fit, catalogue, net, resolutions, ())
            yield self._batch(slope, (term for term in terms if barred.isdisjoint(term.variables)))

    def _sharp_terms(self, fit: Fit, slopes: list[Slope], responses: Floats) -> Iterator[list[Term]]:
        """Likewise the steps, heaps, seasons and waves."""
        barred = [self.model.barred(slope.variable) for slope in slopes]
        shortfalls: list[dict[Key, float]] = [{} for _ in slopes]
        for j, key, surprise in details(fit.sample, self.model.control_sources, responses, {}, barred):
            if surprise > self._price(key):
                shortfalls[j][key] = round(self._price(key) - surprise, TIED)
        for slope, own in zip(slopes, shortfalls):
            yield self._batch(slope, (detail_term(fit.sample.basis, key) for key in sorted(own, key=own.__getitem__)))

    def proposals(self, fit: Fit, weights: list[_Weights]) -> dict[_Weights, list[Term]]:
        """The terms that deserve an exact test. Sharp ones can mimic smooth ones, so they wait until none is left."""
        slopes = [own.slope for own in weights]
        responses = fit.sample.combine(fit.columns, np.array([own.half for own in weights]) @ fit.root)
        responses /= np.sqrt(np.mean(responses**2, axis=1, keepdims=True)) + 1e-300
        found = list(self._smooth_terms(fit, slopes, responses))
        if waiting := [j for j, terms in enumerate(found) if not terms]:
            for j, terms in zip(waiting, self._sharp_terms(fit, [slopes[j] for j in waiting], responses[waiting])):
                found[j] = terms
        return {own: terms for own, terms in zip(weights, found) if terms}

    def test(self, rest: Remainder, own: _Weights, terms: list[Term]) -> bool:
        """Take the terms that pass in a forward selection, with the slope's variable as the response.

        Returns whether its search goes on: it ends once the last of the sharp terms have failed.
        """
        sample = rest.fit.sample
        places = {column: j for j, column in enumerate(rest.columns)}
        at = np.array([places[column] for term in terms for column in term.columns])
        scores = own.half @ rest.overlap[:, at]
        # The variable's line and its left-out columns are no regressors here, so what they took is put back.
        returned = np.vstack([scores, own.axes.T @ rest.overlap[:, at]])
        gram = rest.gram[np.ix_(at, at)] + returned.T @ returned + np.eye(len(at)) * sample.mean_weight / _VARIANCE

        df = rest.fit.df / repeats(sample.design, sample.design.values[own.slope.variable])
        starts, prices = run_prices(terms, (self._price(term.key) for term in terms))
        sizes = np.concatenate([np.arange(1, len(term.columns) + 1) for term in terms])
        prices = np.maximum(prices, (_LEAST_SHARE + _SHARE_FOR_A_COLUMN * sizes) * df / 2)
        counts = np.zeros(len(terms), dtype=np.int64)
        forward_select(gram, scores, 1.0, df, rest.floor[at], starts, prices, int(df / 4), counts)

        passed = {
            term.key: term.columns[:count]
            for term, count in zip(terms, counts.tolist())
            if self._is_new(term.key, count)
        }
        self.taken |= passed
        if not passed:
            self.failed[own.slope].update((term.key, term.resolution) for term in terms)
        return bool(passed) or len(terms) == _BATCH or terms[0].key.kind in ("curve", "product")

    def added_to(self, controls: Controls) -> Controls:
        selected = dict.fromkeys(itertools.chain(*self.taken.values()), _VARIANCE)
        return replace(controls, selected=selected, terms=list(self.taken))


def _on_searched_rows(fit: Fit) -> Fit:
    rows = subsample(fit.sample.design, _SEARCHED_ROWS + 3 * fit.unpenalised)
    return fit if len(rows) == fit.sample.n else replace(fit, known_scale=None).on(fit.sample.take(rows))


def find_controls(model: Model) -> Controls:
    sources = model.control_sources
    slopes = [slope for slope in model.slopes if not model.barred(slope.variable).issuperset(sources)]
    slopes.sort(key=lambda slope: model.verdict.order.index(slope.variable))
    by_kind = standing_controls(model.design, model.basis, sources if slopes else [], model.omitted_controls)
    kinds = [kind for kind, columns in by_kind.items() if columns]
    controls = Controls(dict(ChainMap(*by_kind.values())), kinds)
    if not slopes:
        return controls

    base = _on_searched_rows(model.loose)
    selection = _Selection(model, slopes)
    while slopes:
        adjustment = Adjustment.of(model, base, selection.added_to(controls))
        weights = list(_weights_of(adjustment, slopes))
        proposals = selection.proposals(adjustment.fit, weights) if weights else {}
        columns = dict.fromkeys(column for terms in proposals.values() for term in terms for column in term.columns)
        rest = Remainder.of(adjustment.fit, list(columns))
        slopes = []
        for own, terms in proposals.items():
            if selection.test(rest, own, terms):
                slopes.append(own.slope)
    return selection.added_to(controls)
