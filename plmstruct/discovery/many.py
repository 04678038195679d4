"""Too many controls to hold them all: keep those that predict the outcome, the treatment or an instrument."""

import math

import numpy as np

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
from plmstruct.limits import MAX_VARIABLES

_ROWS_FOR_A_CONTROL = 5  # with fewer, the controls are selected
_TESTED = 300  # columns in each round
_ROUNDS = 5


def _select(sample: Sample, kept: list[int], controls: list[int], options: Options) -> set[int]:
    """Forward selection on each control's lines and, at a higher price, its first bend."""
    basis, chosen = sample.basis, []
    lines = [(v, column) for v in controls for column in basis.lines(v)]
    pairs = lines + [(v, column_of(f)) for v in controls for f in basis.of_degree(v, 2)]
    prices = math.log(len(lines) / ENTRY) + 2.0 * (np.arange(len(pairs)) >= len(lines))
    numbers, fixed = as_array([column for _, column in pairs]), fixed_columns(basis, kept, options)
    for _ in range(_ROUNDS):
        fit = fit_model(sample, fixed + [pairs[j][1] for j in chosen])
        best = np.argsort(prices - squared_scores(sample, numbers, fit.residual) / 2, kind="stable")[:_TESTED]
        rest, taken = Remainder.of(fit, [pairs[j][1] for j in best]), np.zeros(len(best), dtype=np.int64)
        room, starts = max(min(sample.n // 8, MAX_VARIABLES // 4) - len(chosen), 0), np.arange(len(best) + 1)
        order = forward_select(
            rest.gram, rest.scores, fit.deviance, fit.df, rest.floor, starts, prices[best], room, 0.0, taken
        )
        if not len(order):
            break
        chosen += best[order].tolist()
    return {pairs[j][0] for j in chosen}


def idle_controls(design: Design, basis: Basis, options: Options) -> frozenset[int]:
    """The controls with no detected effect, if there are too many to keep (Belloni, Chernozhukov and Hansen 2014)."""
    treatment, width = options.treatment, sum(len(variable.labels) for variable in design.variables)
    if treatment is None or (width * _ROWS_FOR_A_CONTROL <= design.n and len(design.variables) <= MAX_VARIABLES):
        return frozenset()
    placed = sorted((options.held | options.forced) - {treatment})
    if not (
        controls := [
            v for v in range(len(design.variables)) if v not in (*placed, treatment) and basis.margins[v].distinct > 1
        ]
    ):
        return frozenset()
    outcome = Family().sample(design, basis)
    chosen = _select(outcome, placed, controls, options)
    if design.instruments is None:
        chosen |= _select(outcome, [*placed, treatment], controls, options)
    others = design.variables[treatment].linear_columns(design.values[treatment])
    for x in (*others, *(() if design.instruments is None else design.instruments)):
        chosen |= _select(outcome.with_response((x - x.mean()) / x.std()), placed, controls, options)
    return frozenset(range(len(design.variables))) - chosen - {*placed, treatment}
