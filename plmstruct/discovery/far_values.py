"""Whether a variable's far values are data like any other, or are set aside."""

from dataclasses import replace

import numpy as np
from scipy import linalg, special

from plmstruct.basis.terms import Key, term_of
from plmstruct.discovery.roles import fixed_columns
from plmstruct.fitting.reml import Fit

_LEVEL = 0.01


def lie_on_the_line(fit: Fit, v: int) -> bool:
    """The F test that each far value's own level is the line of the other rows, carried on to that value.

    A level may miss the line by its sampling error, and by as much as the variable's curve misses it elsewhere.
    """
    sample, margin = fit.sample, fit.sample.basis.margins[v]
    straight = fit.without([key for key in fit.terms if v in key.variables])
    levels = [fit.fixed.index(column) for column in sample.basis.far_levels(v)]
    line = fit.fixed.index(sample.basis.lines(v)[0])
    standardised = (margin.far - margin.centre) / margin.scale
    gaps = straight.coefficients[levels] - standardised * straight.coefficients[line]

    # The gaps' covariance is spread' spread. Its factor comes from QR, as a code can lie 1e7 deviations out.
    sampling = np.sqrt(fit.scale) * (straight.root[:, levels] - np.outer(straight.root[:, line], standardised))
    curvature = max(straight.deviance - fit.deviance, 1e-12 * fit.deviance) / (sample.n * sample.mean_weight)
    spread = np.vstack([sampling, np.sqrt(curvature) * np.eye(len(levels))])
    scores = linalg.solve_triangular(np.linalg.qr(spread, mode="r"), gaps, trans="T")
    return bool(special.fdtrc(len(levels), max(fit.df, 1), np.mean(scores**2)) > _LEVEL)


def with_whole_lines(fit: Fit, variables: list[int], whole: frozenset[int], nonlinear: frozenset[int]) -> Fit:
    """The fit whose ``whole`` lines run through their far values. A curve still gives those levels, now penalised."""
    basis = fit.sample.basis
    levels = [term_of(basis, Key("far", (v,)), 0) for v in sorted(whole & nonlinear)]
    return replace(fit, fixed=fixed_columns(basis, variables, whole)).refit([*fit.terms.values(), *levels])
