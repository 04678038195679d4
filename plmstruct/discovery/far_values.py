"""Whether a variable's far values are data like any other, or are set aside."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from plmstruct.discovery.options import fixed_columns
from plmstruct.discovery.scores import Remainder, Scores
from plmstruct.fitting.reml import Fit
from plmstruct.terms.levels import FarLevels

MIN_FAR_ROWS = 3  # no verdict rests on fewer


def far_scores(fit: Fit, v: int) -> Scores:
    """Of the far values' own levels, against a line that runs through them."""
    basis = fit.sample.basis
    levels = FarLevels((v,)).block(basis)
    (line,) = basis.lines(v)
    (whole_line,) = basis.lines(v, whole=True)
    fixed = [whole_line if column == line else column for column in fit.fixed]
    null = replace(fit, fixed=fixed).without(fit.holding([v]), levels.columns)
    return Remainder.of(null, [levels]).alone(levels)


def lie_on_the_line(fit: Fit, v: int) -> bool:
    """Whether the far values' own levels are likelier on the line of the other rows than as codes.

    On the line, a level misses it by its sampling error, and by as much as the variable's curve misses it elsewhere.
    As a code, a level l could be anything of its own size or the error's: it is normal with the variance l^2 + 2 s^2.
    A test would not do: far enough out, a line with a doubtful slope passes through every level.
    """
    sample = fit.sample
    margin = sample.basis.margins[v]
    straight = fit.without(fit.holding([v]))
    levels = [fit.fixed.index(column) for column in sample.basis.far_levels(v)]
    line = fit.fixed.index(sample.basis.lines(v)[0])
    standardised = (margin.far - margin.centre) / margin.scale
    gaps = straight.coefficients[levels] - standardised * straight.coefficients[line]

    # The gaps' covariance is spread' spread. Its factor comes from QR, as a code can lie 1e7 deviations out.
    sampling = np.sqrt(fit.scale) * (straight.root[:, levels] - np.outer(straight.root[:, line], standardised))
    curvature = max(straight.deviance - fit.deviance, 1e-12 * fit.deviance) / (sample.n * sample.mean_weight)
    spread = np.vstack([sampling, np.sqrt(curvature) * np.eye(len(levels))])
    factor = np.linalg.qr(spread).R
    scores = linalg.solve_triangular(factor, gaps, trans="T")
    deviance_on_line = np.sum(scores**2 + np.log(factor.diagonal() ** 2))

    squares = straight.coefficients[levels] ** 2
    variances = squares + 2 * straight.scale / sample.mean_weight
    deviance_as_codes = np.sum(squares / variances + np.log(variances))
    return bool(deviance_on_line < deviance_as_codes)


def with_whole_lines(fit: Fit, variables: list[int], whole: frozenset[int], nonlinear: frozenset[int]) -> Fit:
    """The fit whose ``whole`` lines run through their far values. A curve still gives those levels, now penalised."""
    basis = fit.sample.basis
    levels = [FarLevels((v,)).block(basis) for v in sorted(whole & nonlinear)]
    return replace(fit, fixed=fixed_columns(basis, variables, whole)).refit(fit.blocks + levels)
