"""Whether a variable's far values are data like any other, or are set aside."""

import numpy as np
from scipy import special

from plmstruct.fitting.reml import Fit

_LEVEL = 0.01


def lie_on_the_line(fit: Fit, v: int) -> bool:
    """The F test that each far value's own level is the line of the other rows, carried on to that value."""
    basis = fit.sample.basis
    margin = basis.margins[v]
    levels = [fit.fixed.index(column) for column in basis.far_levels(v)]
    line = fit.fixed.index(basis.lines(v)[0])
    standardised = (margin.far - margin.centre) / margin.scale
    # With coefficients b = R'effects, the Wald statistic of C b = 0 is the length of the effects along R C'.
    contrasts = fit.root[:, levels] - np.outer(fit.root[:, line], standardised)
    along = fit.effects @ np.linalg.qr(contrasts)[0]
    return bool(special.fdtrc(len(levels), max(fit.df, 1), np.mean(along**2) / fit.scale) > _LEVEL)
