"""The covariance of any estimates: the sandwich of their influence values.

An estimate's influence value in a row is its weight there times the row's error, plus the part that comes from the
covariates being a sample too. Residuals are smaller than errors, so they are corrected first.
"""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from plmstruct.arrays import TINY, Floats, Mask, Rows
from plmstruct.chunks import sum_over_rows
from plmstruct.dependence.base import FITTED_EXACTLY, ByRows, Dependence, Independent
from plmstruct.fitting.reml import Fit
from plmstruct.inference.targets import Estimates
from plmstruct.likelihoods.base import Likelihood

_MANY_ESTIMATES = 30
_TWO_CLUSTERS = 2.2  # effective ones


class Correction(enum.Enum):
    """What stands in for the error of a row with the residual e and the leverage h."""

    CLASSICAL = "the same s for every row"
    QUASI = "the same s for every row, from Pearson's statistic"
    NONE = "e"
    DEGREES_OF_FREEDOM = "e sqrt(n / df)"
    CLUSTER_DEGREES_OF_FREEDOM = "e sqrt((n - 1) / df)"
    LEVERAGE = "e / sqrt(1 - h)"
    LEAVE_OUT = "the residual from the fit without the row's unit"


@dataclass(frozen=True, eq=False, kw_only=True)
class Covariance:
    cov_type: str
    keywords: dict[str, Any]
    dependence: Dependence
    correction: Correction
    is_default: bool  # whether the user named no type; a named one has statsmodels' formula
    df: float  # of t tests
    has_own_df: bool  # whether an estimate that rests on fewer effective units than that has only as many
    outside_df: int  # degrees of freedom spent outside the fit, on an instrumented slope
    likelihood: Likelihood
    least_scale: float | None  # the likelihood's own variance, if no estimate may get less than that implies
    _errors: dict[int, tuple[Floats, Floats]] = field(default_factory=dict, repr=False)  # by the residual's id

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_errors": {}}

    @property
    def description(self) -> str:
        name = self.cov_type + (" jackknife" if self.keywords.get("jackknife") else "")
        return f"{name} ({self.dependence.description})" if self.dependence.description else name

    @property
    def is_classical(self) -> bool:
        return self.correction in (Correction.CLASSICAL, Correction.QUASI)

    def _corrected(self, fit: Fit, residual: Floats) -> Floats:
        n = len(residual)
        df = max(fit.df - self.outside_df, 1)
        trials = fit.sample.design.trials  # the weights hold them, but have the mean one
        dispersion = self.likelihood.dispersion(float(residual @ residual), df)
        typical = np.sqrt(dispersion if trials is None else dispersion / np.mean(trials))
        match self.correction:
            case Correction.CLASSICAL:
                return np.full(n, typical)
            case Correction.QUASI:
                return np.full(n, np.sqrt(residual @ residual / df))
            case Correction.NONE:
                errors = residual
            case Correction.DEGREES_OF_FREEDOM:
                errors = residual * np.sqrt(n / df)
            case Correction.CLUSTER_DEGREES_OF_FREEDOM:
                errors = residual * np.sqrt((n - 1) / df)
            case Correction.LEVERAGE:
                errors = residual / np.sqrt((1 - fit.whole_leverage).clip(FITTED_EXACTLY))
            case Correction.LEAVE_OUT:
                errors = self.dependence.leave_out(fit, residual)
        # A row that is fitted exactly, such as a level seen once, has an error all the same.
        leverage = fit.whole_leverage if self.cov_type in ("HC2", "HC3") else fit.leverage
        return np.where(1 - leverage > FITTED_EXACTLY, errors, typical)

    def errors_of(self, part: Estimates) -> Floats:
        key = id(part.residual)
        if key not in self._errors:  # holding the residual keeps its id from being reused
            self._errors[key] = part.residual, self._corrected(part.fit, part.residual)
        return self._errors[key][1]

    def _influence(self, parts: Sequence[Estimates]) -> list[ByRows]:
        """The influence values, in pieces that are uncorrelated. Classical errors have no sign, so they stand apart."""
        weighers = [part.weigher() for part in parts]
        furthers = [part.fit.sample.further_scores(part.columns, part.loadings) for part in parts]
        errors = list(map(self.errors_of, parts))
        design = parts[0].fit.sample.design
        leave_out_factor = np.ones(design.n)
        if self.keywords.get("jackknife"):
            # Leaving out a unit with the share s of the weights moves a mean by its influence over 1 - s.
            units = self.dependence.units
            leave_out_factor /= 1 - np.bincount(units, design.row_weights)[units] / design.n

        def piece(of_errors: float, of_covariates: float) -> ByRows:
            def influence(rows: Rows) -> Floats:
                found = []
                for weigh, further, own_errors in zip(weighers, furthers, errors):
                    weights, sampling = weigh(rows)
                    found.append(weights * (of_errors * own_errors[rows]) + of_covariates * further(rows))
                    if sampling is not None:
                        found[-1] += sampling * (of_covariates * leave_out_factor[rows])
                return np.concatenate(found)

            return influence

        return [piece(1, 0), piece(0, 1)] if self.is_classical else [piece(1, 1)]

    def _by_columns(self, part: Estimates) -> Floats | None:
        """L X' diag(e^2) X L', if X'X is all that it takes or there are nearly as many estimates as columns."""
        sample = part.fit.sample
        if part.has_plain_weights and self.is_classical:
            return self.errors_of(part)[0] ** 2 * part.loadings @ sample.gram(part.columns)[1:, 1:] @ part.loadings.T
        is_many = len(part.labels) > max(len(part.columns) / 3, _MANY_ESTIMATES)
        if not (is_many and part.has_plain_weights and self.cov_type.startswith("HC") and not sample.absorber):
            return None
        filling = sample.with_weights((sample.roots * self.errors_of(part)) ** 2).gram(part.columns)[1:, 1:]
        return part.loadings @ filling @ part.loadings.T

    def matrix(self, parts: Sequence[Estimates]) -> Floats:
        """The joint covariance of these estimates."""
        first, *others = parts
        own = None if others and self.is_classical else self._by_columns(first)
        if own is None:
            width = max(len(part.columns) for part in parts)
            return np.sum([self.dependence.covariance(piece, width) for piece in self._influence(parts)], axis=0)
        if not others:
            return own
        sample = first.fit.sample
        influence = self._influence(others)[0]
        read = sample.reader(first.columns)
        errors = self.errors_of(first)
        cross = sum_over_rows(sample.n, len(first.columns), lambda rows: influence(rows) * errors[rows] @ read(rows).T)
        cross = cross @ first.loadings.T
        return np.block([[own, cross.T], [cross, self.matrix(others)]])

    def with_few_units(self, parts: Sequence[Estimates]) -> tuple[Floats, Floats]:
        """The joint covariance, floored where the sandwich is unreliable, and each one's effective units."""
        matrix = self.matrix(parts)
        sample = parts[0].fit.sample
        width = max(len(part.columns) for part in parts)
        weighers = [part.weigher(weights_only=True) for part in parts]

        def weights(rows: Rows) -> Floats:
            return np.concatenate([weigh(rows)[0] for weigh in weighers])

        noise = np.sqrt(parts[0].fit.noise_profile)
        per_error = 1 / np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))[:, None]  # against overflow
        units = self.dependence.effective_units(lambda rows: weights(rows) * per_error * noise[rows], width)
        # Two clusters fit an estimate exactly, and their errors cancel. And where the likelihood knows the variance, a
        # smaller sandwich is chance, as in a cell with few events. Such estimates get at least the classical error.
        is_fragile = (self.rests_on_two_clusters(units) & self.is_default) | (self.least_scale is not None)
        if is_fragile.any():
            residual = parts[0].residual
            scale = self.least_scale or residual @ residual / parts[0].fit.df
            classical = scale * Independent(sample.n).covariance(weights, width)
            shortfalls = (1 - matrix.diagonal() / (classical.diagonal() + TINY**2)).clip(0) * is_fragile
            matrix += classical * np.sqrt(np.outer(shortfalls, shortfalls))
        return matrix, units

    def rests_on_two_clusters(self, effective_units: Floats) -> Mask:
        return (effective_units < _TWO_CLUSTERS) & (self.cov_type == "cluster")
