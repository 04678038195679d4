"""Too many controls to hold them all: keep those that predict the outcome, the treatment or an instrument."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from plmstruct.arrays import standardised
from plmstruct.basis.functions import Basis, as_array
from plmstruct.data.design import Design
from plmstruct.discovery.options import Options, fixed_columns
from plmstruct.discovery.scan import squared_z
from plmstruct.discovery.scores import Remainder
from plmstruct.discovery.selector import Selector, shortlist
from plmstruct.fitting.reml import fit_model
from plmstruct.fitting.sample import Sample
from plmstruct.likelihoods.least_squares import LEAST_SQUARES
from plmstruct.limits import MAX_LINEAR_COLUMNS, MAX_VARIABLES, MIN_SPARE_ROWS
from plmstruct.terms.base import Block, members
from plmstruct.terms.line import LineAndBend
from plmstruct.terms.multiplicity import Candidates

_ROWS_PER_CONTROL = 3  # with fewer, the controls are selected: keeping all assumes less, and costs more
_ROWS_PER_SELECTED = 8
_MAX_KEPT = MAX_VARIABLES // 4  # for each of the reasons to keep a control
_TESTED_COLUMNS = 600  # in each round


def _predictors(sample: Sample, kept: list[int], controls: list[int], options: Options) -> set[int]:
    """The controls that forward selection takes for this response, beside the lines of ``kept``."""
    basis = sample.basis
    blocks = [LineAndBend((v,), j).block(basis, 1) for v in controls for j in range(len(basis.lines(v)))]
    candidates = Candidates(basis, tuple(block.term.variables[0] for block in blocks))
    columns = as_array([column for block in blocks for column in block.columns])
    starts = np.cumsum([0, *(len(block.columns) for block in blocks[:-1])])
    fixed = fixed_columns(basis, kept, options.held)
    chosen: list[Block] = []
    while True:
        fit = fit_model(sample, fixed + [column for block in chosen for column in block.columns])
        if fit.is_exact or fit.df < MIN_SPARE_ROWS:
            break
        best_squares = np.maximum.reduceat(squared_z(sample, columns, fit.residual[None])[0], starts)
        best = shortlist((blocks[j] for j in np.argsort(-best_squares, kind="stable")), _TESTED_COLUMNS)
        spare = min(sample.n // _ROWS_PER_SELECTED, _MAX_KEPT) - len(fit.fixed) + len(fixed)
        selector = Selector(candidates=candidates, df=fit.df, level=1.0)
        selected = selector.select(Remainder.of(fit, best), best, fit.deviance, spare)
        if not selected:
            break
        chosen += selected
    return members(block.term for block in chosen)


def _width(design: Design, variables: Iterable[int]) -> int:
    return sum(len(design.variables[v].labels) for v in variables)


def _kept_factors(design: Design, basis: Basis) -> list[int]:
    """Factors with many levels, while they fit: each level may matter a little, and selection would miss them all."""
    factors = list(filter(basis.has_levels, range(len(design.variables))))
    max_width = min(design.free_rows * 2 / 3, MAX_LINEAR_COLUMNS)
    return factors if len(factors) <= _MAX_KEPT and _width(design, factors) <= max_width else []


def idle_controls(design: Design, basis: Basis, options: Options) -> frozenset[int]:
    """The controls with no detected effect, if there are too many to keep (Belloni, Chernozhukov and Hansen 2014)."""
    treatment = options.treatment
    if treatment is None:
        return frozenset()
    everything = range(len(design.variables))
    placed = sorted({*options.held, *options.forced, *_kept_factors(design, basis)} - {treatment})
    free = sorted(set(everything) - {*placed, treatment})
    controls = list(filter(basis.varies, free))
    is_within_limits = len(everything) <= MAX_VARIABLES and _width(design, everything) <= MAX_LINEAR_COLUMNS
    has_rows_for_all = _ROWS_PER_CONTROL * _width(design, free) + _width(design, placed) <= design.free_rows
    if not controls or (is_within_limits and has_rows_for_all):
        return frozenset()

    outcome = options.likelihood.sample(design, basis)
    chosen = _predictors(outcome, placed, controls, options)
    responses = list(design.variables[treatment].linear_columns(design.values[treatment]))
    if design.instruments is None:
        chosen |= _predictors(outcome, [*placed, treatment], controls, options)
    else:
        responses += list(design.instruments)
    plain = LEAST_SQUARES.sample(design, basis)
    for x in responses:
        chosen |= _predictors(plain.with_response(standardised(x)), placed, controls, options)
    return frozenset(free) - chosen


def without_omitted(design: Design, options: Options) -> tuple[Design, Options, list[int]]:
    """The same problem without the controls that were left out, and the positions of the other variables."""
    idle = options.omitted - {options.treatment}
    kept = [v for v in range(len(design.variables)) if v not in idle]
    if not idle:
        return design, options, kept

    def renumbered(variables: frozenset[int]) -> frozenset[int]:
        return frozenset(map(kept.index, variables - idle))

    options = replace(
        options,
        held=renumbered(options.held),
        forced=renumbered(options.forced),
        omitted=renumbered(options.omitted),
        treatment=None if options.treatment is None else kept.index(options.treatment),
    )
    return (
        replace(design, variables=tuple(design.variables[v] for v in kept), values=design.values[kept]),
        options,
        kept,
    )
