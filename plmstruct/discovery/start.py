"""The fit that a search starts from."""

import numpy as np

from plmstruct.basis.functions import Basis
from plmstruct.data.design import Design
from plmstruct.discovery.options import Options, fixed_columns
from plmstruct.errors import TooLittleInformation
from plmstruct.fitting.reml import Fit, fit_model
from plmstruct.limits import MIN_DF


def linear_fit(design: Design, basis: Basis, regressors: list[int], options: Options) -> Fit:
    """The lines of these variables. It is an error if they leave nothing to search."""
    sample = options.likelihood.sample(design, basis)
    fit = fit_model(sample, fixed_columns(basis, regressors, options.held))
    if fit.df - len(options.forced) < MIN_DF:
        raise TooLittleInformation(
            f"Too few rows: {design.n:,} rows leave {fit.df:.0f} degrees of freedom after {fit.edf.sum():.0f} columns "
            f"and {sample.absorbed:,} absorbed effects."
        )
    if fit.total <= 1e-20 * design.n:
        raise ValueError("y is constant within the groups of absorb: there is nothing left to explain.")
    fit = fit.converged()
    if options.likelihood.separates(fit):
        sizes = np.abs(fit.coefficients) * np.ptp(basis.evaluate(design.values, fit.fixed), axis=1)
        leading = np.unique(basis.variables_of(fit.fixed)[sizes > sizes.max() / 3, 0])
        names = ", ".join(design.names[v] for v in leading)
        raise TooLittleInformation(
            f"Complete separation: {names} predict(s) the response perfectly, so no slope is finite. Drop it."
        )
    return fit
