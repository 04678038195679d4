"""The rows on which a dummy's or a factor's levels can be compared."""

import numpy as np
from scipy.special import expit, logit

from plmstruct.arrays import Floats, Mask
from plmstruct.basis.functions import CONSTANT, Column, as_array, column_of
from plmstruct.fitting.sample import predict
from plmstruct.inference.model import Model

THIN = 0.05  # a level's propensity, over its median in that level's own rows, below which the level is absent
_NEARLY_ALL = 0.99  # share of the rows; leaving out fewer would only blur what the effect means
_ROWS = 500  # in the level, and as many outside it
_MOST_COLUMNS = 60
_RIDGE = 1.0
_STEPS = 8


def _columns(model: Model, v: int) -> list[Column]:
    """A rough basis for a propensity, with the nonlinear variables first."""
    basis, skipped = model.basis, {v, *model.verdict.relations.relatives(v), *model.mover.followers(v)}
    columns = [CONSTANT]
    for w in (w for w in model.verdict.order if w not in skipped):
        columns += [column_of(f) for degree in (1, 2) for f in basis.of_degree(w, degree)]
        columns += [column_of(basis.indicator(w, x, x)) for x in basis.margins[w].mass_points]
    return columns[:_MOST_COLUMNS]


def _logit(matrix: Floats, events: int) -> Floats:
    """Ridge coefficients, where the first ``events`` rows of ``matrix``, columns by rows, are the events."""
    outcome, coefficients = np.arange(matrix.shape[1]) < events, np.zeros(len(matrix))
    ridge = np.diag(np.append(1e-9, np.full(len(matrix) - 1, _RIDGE)))
    for _ in range(_STEPS):
        chance = expit(coefficients @ matrix)
        score = matrix @ (outcome - chance) - ridge @ coefficients
        coefficients += (step := np.linalg.solve((matrix * (chance * (1 - chance))) @ matrix.T + ridge, score))
        if step @ score < 0.01 * matrix.shape[1]:
            break
    return coefficients


def present_levels(model: Model, v: int, levels: Floats) -> Mask:
    """Levels by rows: whether rows like this one are seen at that level."""
    design, basis = model.design, model.basis
    x, columns, order = design.values[v], _columns(model, v), model.shuffled_rows
    ordered, numbers, fitted = x[order], as_array(columns), []
    for level in levels[1:] if len(levels) == 2 else levels:
        inside, outside = order[ordered == level][:_ROWS], order[ordered != level][:_ROWS]
        matrix, count = (
            basis.evaluate(design.values.take(np.append(inside, outside), axis=1), numbers),
            np.count_nonzero(x == level),
        )
        coefficients = _logit(matrix, len(inside))
        coefficients[0] += np.log(count / (design.n - count) * len(outside) / len(inside))
        fitted.append(coefficients)
    odds = predict(basis, design.values, numbers, np.array([-fitted[0], fitted[0]] if len(levels) == 2 else fitted))
    typical = expit([np.median(row[x == level]) for row, level in zip(odds, levels)])
    present = odds >= logit(THIN * typical)[:, None]
    present[present.mean(axis=1) > _NEARLY_ALL] = True
    return present
