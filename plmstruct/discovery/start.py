"""The fit that a search starts from."""

import numpy as np

from plmstruct.basis.functions import Basis, as_array
from plmstruct.basis.margin import bulk_of
from plmstruct.data.design import Design
from plmstruct.discovery.roles import Options, fixed_columns
from plmstruct.errors import TooLittleInformation
from plmstruct.fitting.families import ROUGHLY, predictor_of
from plmstruct.fitting.reml import Fit, fit_model

_WILD_ROWS = 4


def tame_rows(design: Design) -> Design:
    """Without a few responses far beyond all the others, which would hide every curve."""
    values, counts = np.unique(design.y, return_counts=True)
    first, stop = bulk_of(values, counts)
    if design.n < 30 or stop - first < 10 or not 0 < design.n - counts[first:stop].sum() <= _WILD_ROWS:
        return design
    return design.take(np.flatnonzero((design.y >= values[first]) & (design.y <= values[stop - 1])))


def linear_fit(design: Design, basis: Basis, regressors: list[int], options: Options) -> Fit:
    family = options.family
    sample, fixed = family.sample(design, basis), fixed_columns(basis, regressors, options.held)
    fit = fit_model(sample, fixed, known_scale=family.known_scale(design))
    if fit.df - len(options.forced) < 3:
        raise TooLittleInformation(
            f"Too few rows: {design.n:,} rows leave {fit.df:.0f} degrees of freedom after {fit.edf.sum():.0f} columns "
            f"and {sample.absorbed:,} absorbed effects."
        )
    if fit.total <= 1e-20 * design.n:
        raise ValueError("y is constant within the groups of absorb: there is nothing left to explain.")
    fit = family.settle(fit, ROUGHLY)[0]
    if family.is_binomial and np.array_equal(design.y, predictor_of(fit) > 0):
        sizes = np.abs(fit.coefficients) * np.ptp(basis.evaluate(design.values, as_array(fixed)), axis=1)
        leading = np.unique(basis.variables_of(as_array(fixed))[sizes > sizes.max() / 3, 0])
        names = ", ".join(design.names[v] for v in leading)
        raise TooLittleInformation(
            f"Complete separation: {names} predict(s) the response perfectly, so no slope is finite. Drop it."
        )
    return fit
