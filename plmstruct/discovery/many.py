"""Too many controls to hold them all: keep those that predict the outcome, the treatment or an instrument."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from plmstruct.arrays import standardised
from plmstruct.basis.functions import Basis, as_array, column_of
from plmstruct.data.design import Design
from plmstruct.discovery.evidence import Remainder
from plmstruct.discovery.roles import Options, fixed_columns
from plmstruct.discovery.scan import squared_scores
from plmstruct.discovery.search import ENTRY
from plmstruct.fitting.families import Family
from plmstruct.fitting.reml import fit_model
from plmstruct.fitting.sample import Sample
from plmstruct.kernels.gram import forward_select
from plmstruct.limits import MAX_LINEAR_COLUMNS, MAX_VARIABLES, MIN_SPARE_ROWS

_ROWS_FOR_A_CONTROL = 3  # with fewer, the controls are selected: keeping all assumes less, and costs more
_TESTED = 300  # columns in each round


def _select(sample: Sample, kept: list[int], controls: list[int], options: Options) -> set[int]:
    """Forward selection on each control's lines and, at a higher price, its first bend."""
    basis, chosen = sample.basis, list[int]()
    lines = [(v, column) for v in controls for column in basis.lines(v)]
    pairs = lines + [(v, column_of(f)) for v in controls for f in basis.of_degree(v, 2)]
    prices = math.log(len(lines) / ENTRY) + 2.0 * (np.arange(len(pairs)) >= len(lines))
    numbers, fixed = as_array([column for _, column in pairs]), fixed_columns(basis, kept, options.held)
    while True:
        fit = fit_model(sample, fixed + [pairs[j][1] for j in chosen])
        if fit.is_exact or fit.df < MIN_SPARE_ROWS:
            break
        best = np.argsort(prices - squared_scores(sample, numbers, fit.residual) / 2, kind="stable")[:_TESTED]
        rest, taken = Remainder.of(fit, [pairs[j][1] for j in best]), np.zeros(len(best), dtype=np.int64)
        room, starts = max(min(sample.n // 8, MAX_VARIABLES // 4) - len(chosen), 0), np.arange(len(best) + 1)
        order = forward_select(
            rest.gram, rest.scores, fit.deviance, fit.df, rest.floor, starts, prices[best], room, taken
        )
        if not len(order):
            break
        chosen += best[order].tolist()
    return {pairs[j][0] for j in chosen}


def _kept_factors(design: Design, basis: Basis, rows: int) -> list[int]:
    """Factors with many levels, while they fit: each level may matter a little, and selection would miss them all."""
    factors = [v for v in range(len(design.variables)) if basis.has_levels(v)]
    fits = len(factors) <= MAX_VARIABLES // 4 and _width(design, factors) <= min(rows * 2 / 3, MAX_LINEAR_COLUMNS)
    return factors if fits else []


def _width(design: Design, variables: Iterable[int]) -> int:
    return sum(len(design.variables[v].labels) for v in variables)


def idle_controls(design: Design, basis: Basis, options: Options) -> frozenset[int]:
    """The controls with no detected effect, if there are too many to keep (Belloni, Chernozhukov and Hansen 2014)."""
    if (treatment := options.treatment) is None:
        return frozenset()
    everything, rows = set(range(len(design.variables))), design.n - sum(int(codes.max()) for codes in design.absorb)
    placed = sorted({*options.held, *options.forced, *_kept_factors(design, basis, rows)} - {treatment})
    free = sorted(everything - {*placed, treatment})
    is_small = len(everything) <= MAX_VARIABLES and _width(design, everything) <= MAX_LINEAR_COLUMNS
    controls = [v for v in free if basis.margins[v].distinct > 1]
    if not controls or (is_small and _width(design, free) * _ROWS_FOR_A_CONTROL <= rows - _width(design, placed)):
        return frozenset()
    outcome, plain = options.family.sample(design, basis), Family().sample(design, basis)
    chosen = _select(outcome, placed, controls, options)
    if design.instruments is None:
        chosen |= _select(outcome, [*placed, treatment], controls, options)
    others = design.variables[treatment].linear_columns(design.values[treatment])
    for x in (*others, *(() if design.instruments is None else design.instruments)):
        chosen |= _select(plain.with_response(standardised(x)), placed, controls, options)
    return frozenset(free) - chosen


def without_omitted(design: Design, options: Options) -> tuple[Design, Options, list[int]]:
    """The same problem without the controls that were left out, and the positions of the other variables."""
    if not (idle := options.omitted - {options.treatment}):
        return design, options, list(range(len(design.variables)))
    kept = [v for v in range(len(design.variables)) if v not in idle]
    held, forced, omitted = (
        frozenset(map(kept.index, own - idle)) for own in (options.held, options.forced, options.omitted)
    )
    treatment = None if options.treatment is None else kept.index(options.treatment)
    return (
        replace(design, variables=tuple(design.variables[v] for v in kept), values=design.values[kept]),
        replace(options, held=held, forced=forced, treatment=treatment, omitted=omitted),
        kept,
    )
