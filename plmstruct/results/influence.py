"""statsmodels' influence measures, with the leverages of the whole model."""

from typing import Any

import numpy as np
from statsmodels.stats.outliers_influence import OLSInfluence

from plmstruct.arrays import Floats
from plmstruct.fitting.reml import Fit


class Influence(OLSInfluence):
    """A row's removal is computed in closed form, with the structure and the smoothing held fixed."""

    def __init__(self, results: Any, fit: Fit) -> None:
        super().__init__(results)
        self.resid, self.scale, self.k_vars = results.wresid, results.scale, results.df_model + 1
        self._leverage = fit.leverage + (fit.sample.absorber.leverage if fit.sample.absorber else 0)
        self._scale_is_known = not results._analysis.model.family.is_linear

    @property
    def hat_matrix_diag(self) -> Floats:
        return self._leverage

    @property
    def sigma2_not_obsi(self) -> Floats:
        if self._scale_is_known:
            return np.ones(self.nobs)
        return np.asarray(self.results.ssr - self.resid * self.resid_press) / (self.results.df_resid - 1)

    @property
    def params_not_obsi(self) -> Floats:
        return self.results.params - (self.results.model.pinv_wexog * np.asarray(self.resid_press)).T

    @property
    def cov_ratio(self) -> Floats:
        return (self.sigma2_not_obsi / self.scale) ** self.k_vars / (1 - self._leverage)
