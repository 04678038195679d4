"""How well the whole model fits, with statsmodels' definitions and on the scale of the user's weights."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.inference.analysis import Analysis


@dataclass(frozen=True)
class Goodness:
    analysis: Analysis

    @cached_property
    def weights(self) -> Floats:
        model = self.analysis.model
        return (
            np.ones(model.design.n) if model.design.weights is None else model.design.weights * model.source.mean_weight
        )

    @property
    def y(self) -> Floats:
        return self.analysis.model.design.y

    @cached_property
    def fitted(self) -> Floats:
        return self.analysis.model.family.mean(self.analysis.model.predictor)

    @property
    def df_resid(self) -> float:
        return self.analysis.model.fit.df - self.analysis.covariance.spent

    @cached_property
    def ssr(self) -> float:
        return float(self.weights @ (self.y - self.fitted) ** 2)

    @property
    def scale(self) -> float:
        """One under a link, as in statsmodels' GLM."""
        return self.ssr / self.df_resid if self.analysis.model.family.is_linear else 1.0

    @property
    def pearson(self) -> Floats:
        variance = self.analysis.model.family.statsmodels.variance(self.fitted)
        return (self.y - self.fitted) * np.sqrt(self.weights / (variance * self.scale))

    @cached_property
    def centered_tss(self) -> float:
        return float(self.weights @ (self.y - np.average(self.y, weights=self.weights)) ** 2)

    @property
    def rsquared(self) -> float:
        return 1 - self.ssr / self.centered_tss

    @property
    def rsquared_adj(self) -> float:
        return 1 - (len(self.y) - 1) / self.df_resid * (1 - self.rsquared)

    def deviance(self, mean: Floats) -> float:
        return float(self.analysis.model.family.statsmodels.deviance(self.y, mean, self.weights))

    @property
    def explained(self) -> float:
        return 1 - self.deviance(self.fitted) / self.deviance(
            np.full(len(self.y), np.average(self.y, weights=self.weights))
        )

    @property
    def llf(self) -> float:
        if not (family := self.analysis.model.family).is_linear:
            return float(family.statsmodels.loglike(self.y, self.fitted, freq_weights=self.weights))
        spread = np.log(2 * np.pi * self.ssr / len(self.y)) if self.ssr else -np.inf
        return float(-len(self.y) / 2 * (spread + 1) + np.log(self.weights).sum() / 2)
