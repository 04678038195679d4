"""statsmodels' influence measures, with the leverages of the whole model."""

from typing import Any

import numpy as np
from statsmodels.stats.outliers_influence import OLSInfluence

from plmstruct.arrays import Floats
from plmstruct.dependence.base import FITTED_EXACTLY
from plmstruct.fitting.reml import Fit


class Influence(OLSInfluence):
    """A row's removal is computed in closed form, with the structure and the smoothing held fixed."""

    def __init__(self, results: Any, fit: Fit) -> None:
        super().__init__(results)
        self.resid = results.wresid
        self.scale = results.scale
        self.k_vars = results.df_model + 1
        self._leverage = fit.whole_leverage.clip(max=1 - FITTED_EXACTLY)
        self._likelihood = results._analysis.model.likelihood

    @property
    def hat_matrix_diag(self) -> Floats:
        return self._leverage

    @property
    def sigma2_not_obsi(self) -> Floats:
        squares = np.asarray(self.results.ssr - self.resid * self.resid_press)
        return np.broadcast_to(self._likelihood.dispersion(squares, self.results.df_resid - 1), self.nobs)

    @property
    def params_not_obsi(self) -> Floats:
        return self.results.params - (self.results.model.pinv_wexog * np.asarray(self.resid_press)).T

    @property
    def cov_ratio(self) -> Floats:
        return (self.sigma2_not_obsi / self.scale) ** self.k_vars / (1 - self._leverage)
