"""How well the whole model fits, with statsmodels' definitions and on the scale of the user's weights."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from plmstruct.arrays import TINY, Floats
from plmstruct.basis.functions import CONSTANT
from plmstruct.fitting.reml import CLOSELY, fit_model
from plmstruct.inference.analysis import Analysis


class Goodness:
    def __init__(self, analysis: Analysis) -> None:
        self._model = analysis.model
        self._likelihood = analysis.model.likelihood
        self.y = self._likelihood.observed(analysis.model.design)
        self.df_resid = analysis.model.fit.df - analysis.covariance.outside_df

    @cached_property
    def weights(self) -> Floats:
        return self._model.design.row_weights * self._model.source.mean_weight

    @cached_property
    def fitted(self) -> Floats:
        return self._likelihood.fitted(self._model.fit)

    @cached_property
    def ssr(self) -> float:
        return float(self.weights @ (self.y - self.fitted) ** 2)

    @property
    def scale(self) -> float:
        return self._likelihood.dispersion(self.ssr, self.df_resid)

    @property
    def pearson(self) -> Floats:
        variance = self._likelihood.statsmodels.variance(self.fitted)
        return (self.y - self.fitted) * np.sqrt(self.weights / (variance * self.scale + TINY))

    @cached_property
    def centered_tss(self) -> float:
        return float(self.weights @ (self.y - np.average(self.y, weights=self.weights)) ** 2)

    def _deviance(self, mean: Floats) -> float:
        return float(self._likelihood.statsmodels.deviance(self.y, mean, self.weights))

    def _null_mean(self) -> Floats:
        """That of a constant and the offset. R-squared is about the mean of y, as in statsmodels."""
        design = self._model.design
        if design.offset is None or self._likelihood.has_identity_link:
            return np.full(design.n, np.average(self.y, weights=self.weights))
        sample = self._likelihood.sample(replace(design, absorb=()), self._model.basis)
        return self._likelihood.fitted(fit_model(sample, [CONSTANT]).converged(CLOSELY))

    @cached_property
    def explained(self) -> float:
        """The share of the null model's deviance. For least squares it is R-squared."""
        return 1 - self._deviance(self.fitted) / (self._deviance(self._null_mean()) + TINY)

    @property
    def adjusted(self) -> float:
        return 1 - (len(self.y) - 1) / self.df_resid * (1 - self.explained)

    @property
    def llf(self) -> float:
        return self._likelihood.log_likelihood(self._model.fit, self.weights)
