"""How well the whole model fits, with statsmodels' definitions and on the scale of the user's weights."""

from functools import cached_property

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.inference.analysis import Analysis


class Goodness:
    def __init__(self, analysis: Analysis) -> None:
        self._model = analysis.model
        self._likelihood = analysis.model.likelihood
        self.y = analysis.model.design.y
        self.df_resid = analysis.model.fit.df - analysis.covariance.outside_df

    @cached_property
    def weights(self) -> Floats:
        return self._model.design.row_weights * self._model.source.mean_weight

    @cached_property
    def fitted(self) -> Floats:
        return self._likelihood.mean(self._model.fit.predictor)

    @cached_property
    def ssr(self) -> float:
        return float(self.weights @ (self.y - self.fitted) ** 2)

    @property
    def scale(self) -> float:
        return self._likelihood.dispersion(self.ssr, self.df_resid)

    @property
    def pearson(self) -> Floats:
        variance = self._likelihood.statsmodels.variance(self.fitted)
        return (self.y - self.fitted) * np.sqrt(self.weights / (variance * self.scale))

    @cached_property
    def centered_tss(self) -> float:
        return float(self.weights @ (self.y - np.average(self.y, weights=self.weights)) ** 2)

    def deviance(self, mean: Floats) -> float:
        return float(self._likelihood.statsmodels.deviance(self.y, mean, self.weights))

    @cached_property
    def explained(self) -> float:
        """The share of the deviance about a constant. For least squares it is R-squared."""
        constant = np.full(len(self.y), np.average(self.y, weights=self.weights))
        return 1 - self.deviance(self.fitted) / self.deviance(constant)

    @property
    def adjusted(self) -> float:
        return 1 - (len(self.y) - 1) / self.df_resid * (1 - self.explained)

    @property
    def llf(self) -> float:
        return self._likelihood.log_likelihood(self.y, self.fitted, self.weights)
