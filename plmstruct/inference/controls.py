"""Double selection: the terms that a slope's weights still follow become controls.

A term too faint to show in y biases an estimate only as far as the weights follow it. So the weights are searched as
a response of their own, until nothing passes (Belloni, Chernozhukov and Hansen 2014). A control that one variable asks
for serves all the others too.
"""

import itertools
from collections import ChainMap, Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from plmstruct.arrays import TINY, Floats, sums_of_squares
from plmstruct.basis.functions import Column
from plmstruct.data.sampling import subsample
from plmstruct.discovery.catalogue import Catalogue
from plmstruct.discovery.resolution import crowding
from plmstruct.discovery.scan import scan_detail, scan_surfaces, scan_waves
from plmstruct.discovery.scores import Remainder
from plmstruct.discovery.selector import ENTRY, TIED, Selector, shortlist
from plmstruct.fitting.reml import Fit
from plmstruct.inference.adjustment import Adjustment, Controls, LeftOut
from plmstruct.inference.model import Model, Slope
from plmstruct.inference.standing import standing_controls
from plmstruct.terms.base import Block, Proposal, Term
from plmstruct.terms.multiplicity import Candidates
from plmstruct.terms.waves import Waves

_LEAST_SHARE = 0.003  # of the weights' sum of squares, that a control must explain
_COLUMN_SHARE = 0.0005  # and this much more for each of its columns
_BUMP_SHARE = 0.0002  # or for each of those of a surface
_FOLLOWED_SHARE = 0.01
_SEARCHED_ROWS = 10_000  # they show a control with the least share at six standard errors, so more would add little
_VARIANCE = 0.1  # the prior variance of a selected control's columns, over that of the error
_TESTED_COLUMNS = 100  # for a slope in one round
_BATCH_COLUMNS = 1_000
_SCANNED_PRODUCTS = 1_000  # of each order above pairs


@dataclass(frozen=True, eq=False)
class _Weights:
    """One slope's weights. They are ``half @ root @ columns``, where ``root`` is that of the fit with controls."""

    slope: Slope
    half: Floats  # of length one
    left_out: LeftOut
    barred: set[int]  # the variables that may supply no control for it


def _weights_of(adjustment: Adjustment, slopes: Iterable[Slope]) -> Iterator[_Weights]:
    places = {column: j for j, column in enumerate(adjustment.fit.fixed)}
    for v, own in itertools.groupby(slopes, key=lambda slope: slope.variable):
        left_out = adjustment.left_out(v, straight=True)
        barred = adjustment.model.barred(v)
        for slope in own:
            half = left_out.rest_of(adjustment.fit.root[:, places[slope.column]].copy())
            if half.any():  # a subsample may lack a rare level
                yield _Weights(slope, half / np.sqrt(half @ half), left_out, barred)


def _batches(shortlists: dict[_Weights, list[Block]]) -> Iterator[dict[_Weights, list[Block]]]:
    """Shortlists share one Gram matrix, since they overlap. But none needs its products with another's columns."""
    batch: dict[_Weights, list[Block]] = {}
    columns: set[Column] = set()
    for weights, blocks in shortlists.items():
        if blocks:
            batch[weights] = blocks
            columns.update(*(block.columns for block in blocks))
        if len(columns) > _BATCH_COLUMNS:
            yield batch
            batch, columns = {}, set()
    if batch:
        yield batch


@dataclass(frozen=True)
class _Round:
    """One round of the search for these slopes, given the controls that are ``taken``, which the adjustment holds."""

    adjustment: Adjustment
    slopes: list[Slope]
    selector: Selector
    taken: dict[Term, Block]

    @property
    def fit(self) -> Fit:
        return self.adjustment.fit

    @cached_property
    def weights(self) -> list[_Weights]:
        return list(_weights_of(self.adjustment, self.slopes))

    def _is_new(self, block: Block) -> bool:
        return block.term not in self.taken or block.resolution > self.taken[block.term].resolution

    def _select(self, weights: _Weights, blocks: list[Block], rest: Remainder) -> list[Block]:
        """Forward selection, with the slope's variable as the response."""
        sample = self.fit.sample
        rest = rest.part(blocks)
        scores = weights.half @ rest.overlap
        # The variable's line and its left-out columns are no regressors here, so what they took is put back.
        put_back = np.vstack([scores, weights.left_out.coordinates(rest.overlap.T).T])
        ridge = np.full(len(scores), sample.mean_weight / _VARIANCE)
        rest = replace(rest, scores=scores, gram=rest.gram + put_back.T @ put_back + np.diag(ridge), floor=ridge)
        # Uneven weights leave fewer effective rows, and a variable that is constant within clusters has one for each.
        x = sample.design.values[weights.slope.variable]
        df = self.fit.df * sample.evenness / self.fit.dependence.rows_per_value(x)
        selected = replace(self.selector, df=df).select(rest, blocks, total=1.0, spare=df / 2)
        return list(filter(self._is_new, selected))

    def _select_among(self, ranked: Mapping[_Weights, Iterable[Block]]) -> dict[Slope, list[Block]]:
        shortlists = {
            weights: shortlist(filter(self._is_new, blocks), _TESTED_COLUMNS) for weights, blocks in ranked.items()
        }
        selected: dict[Slope, list[Block]] = {}
        for batch in _batches(shortlists):
            rest = Remainder.of(self.fit, itertools.chain(*batch.values()))
            selected |= {weights.slope: self._select(weights, blocks, rest) for weights, blocks in batch.items()}
        return selected

    @cached_property
    def _responses(self) -> Floats:
        """The slopes' weights, with the variance one."""
        halves = np.array([own.half for own in self.weights])
        responses = self.fit.sample.combine(self.fit.columns, halves @ self.fit.root)
        responses /= np.sqrt(sums_of_squares(responses)[:, None] / self.fit.sample.n) + TINY
        return responses

    def terms_and_detail(self) -> dict[Slope, list[Block]]:
        """Each slope's new controls. Detail can mimic smooth terms, so it is tried only if none of those passes."""
        sample = self.fit.sample
        sources = self.selector.candidates.variables
        catalogue = Catalogue.of(sample.basis, sources, (), self.taken, _SCANNED_PRODUCTS)
        smooth = self.selector.rank_products(sample, catalogue, self._responses, [own.barred for own in self.weights])
        selected = self._select_among(dict(zip(self.weights, smooth)))

        idle = [j for j, own in enumerate(self.weights) if not selected.get(own.slope)]
        if not idle:
            return selected
        responses = self._responses[idle]
        barred = [self.weights[j].barred for j in idle]
        proposals = scan_detail(sample, sources, responses, barred, {}) + scan_waves(sample, sources, responses, barred)
        by_weights: dict[_Weights, list[Proposal]] = {self.weights[j]: [] for j in idle}
        for proposal in proposals:
            by_weights[self.weights[idle[proposal.residual]]].append(proposal)
        ranked = {weights: self.selector.rank(own) for weights, own in by_weights.items()}
        return selected | self._select_among(ranked)

    def surface(self) -> dict[Slope, list[Block]]:
        """The best one for any slope. It has many columns, so each makes the next cost more."""
        columns = sum(len(block.columns) for block in self.taken.values() if block.term.is_flexible)
        selector = replace(self.selector, column_share=_BUMP_SHARE * crowding(2 * columns))
        sources = selector.candidates.variables
        barred = [own.barred for own in self.weights]
        proposals = scan_surfaces(self.fit.sample, sources, self._responses, barred, self.taken)
        proposals.sort(key=lambda proposal: round(proposal.log_p, TIED))
        for term in dict.fromkeys(proposal.term for proposal in proposals):
            ranked = {self.weights[own.residual]: selector.rank([own]) for own in proposals if own.term == term}
            selected = replace(self, selector=selector)._select_among(ranked)
            if any(selected.values()):
                return selected
        return {}


def _on_searched_rows(fit: Fit) -> Fit:
    sample = fit.sample.take(subsample(fit.sample.design, _SEARCHED_ROWS + 3 * fit.unpenalised))
    return fit if sample is fit.sample else fit.on(sample)


def _with_selected(controls: Controls, taken: dict[Term, Block]) -> Controls:
    columns = (column for block in taken.values() for column in block.columns)
    return replace(controls, selected=dict.fromkeys(columns, _VARIANCE), terms=list(taken))


def _search(adjustment: Adjustment, slopes: list[Slope]) -> tuple[Adjustment, dict[Term, Block]]:
    """With the selected controls, and their blocks.

    Rounds of the first stage go on, for the slopes for which something passed, until nothing does. Surfaces follow.
    """
    model = adjustment.model
    selector = Selector(
        candidates=Candidates(model.basis, tuple(model.control_sources)),
        df=adjustment.base.df,
        level=ENTRY / len(slopes),
        settled=frozenset(model.control_sources),
        least_share=_LEAST_SHARE,
        column_share=_COLUMN_SHARE,
    )
    taken: dict[Term, Block] = {}
    for stage in (_Round.terms_and_detail, _Round.surface):
        active = slopes
        while active:
            current = _Round(adjustment, active, selector, taken)
            selected = stage(current) if current.weights else {}
            new = sorted(itertools.chain(*selected.values()), key=lambda block: block.resolution)
            if not new:
                break
            taken = taken | {block.term: block for block in new}
            adjustment = adjustment.extended_to(_with_selected(adjustment.controls, taken))
            if stage is _Round.terms_and_detail:
                active = [slope for slope in active if selected.get(slope)]
    return adjustment, taken


def _waves_beside_steps(model: Model, taken: dict[Term, Block]) -> Iterator[Block]:
    """Where a variable has shown several steps, fainter ones lie between, and its curve can only blur them."""
    steps = Counter(term.variables for term in (model.fit.terms | taken) if term.breaks())
    for variables, count in steps.items():
        if count > 1 and model.basis.is_continuous(variables[0]):
            model.basis.add_cells(variables, model.design)
            yield Waves(variables).block(model.basis, 1)


def _is_followed(model: Model, slopes: list[Slope], term: Term) -> bool:
    """Whether one of the model's terms explains plainly more than chance would of some other variable's line.

    A slope's variance is the sum of squares of its column of ``root``. The share in the term's rows is a partial R^2.
    """
    fit = model.undersmoothed
    others = [slope for slope in slopes if model.barred(slope.variable).isdisjoint(term.variables)]
    squares = fit.root[:, [fit.fixed.index(slope.column) for slope in others]] ** 2
    share = np.max(squares[fit.spans[term]].sum(axis=0) / squares.sum(axis=0), initial=0)
    return bool(share > _FOLLOWED_SHARE + 2 * fit.term_edf(term) / (fit.df * fit.sample.evenness))


def _with_hidden_detail(model: Model, slopes: list[Slope], controls: Controls, taken: dict[Term, Block]) -> Controls:
    """Hidden detail is a bias only if y and a variable both follow it.

    If both show the term, it gets two more resolutions. If only the variable does, it gets just its second.
    """
    basis = model.basis
    shown = [term for term in model.fit.terms if term.hides_detail(basis) and _is_followed(model, slopes, term)]
    blocks = [term.block(basis, model.fit.terms[term].resolution + 2) for term in shown]
    blocks += [term.block(basis, 1) for term in taken if term.hides_detail(basis)]
    blocks += _waves_beside_steps(model, taken)
    columns = (column for block in blocks for column in block.columns)
    return replace(controls, selected=controls.selected | dict.fromkeys(columns, _VARIANCE))


def adjusted(model: Model) -> Adjustment:
    """The undersmoothed model with its standing and selected controls."""
    sources = model.control_sources
    slopes = [slope for slope in model.slopes if not model.barred(slope.variable).issuperset(sources)]
    slopes.sort(key=lambda slope: model.verdict.order.index(slope.variable))
    by_kind = standing_controls(model.fit, sources if slopes else [], model.omitted_controls)
    standing = Controls(dict(ChainMap(*by_kind.values())), [kind for kind, columns in by_kind.items() if columns])
    adjusting = partial(Adjustment.of, model, corrects_bias=not model.is_plain)
    base = model.undersmoothed
    if not slopes:
        return adjusting(base, standing)

    searched, taken = _search(adjusting(_on_searched_rows(base), standing), slopes)
    controls = _with_hidden_detail(model, slopes, searched.controls, taken)
    return searched.extended_to(controls) if searched.base is base else adjusting(base, controls)
