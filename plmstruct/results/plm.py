"""Estimates as a statsmodels regression result."""

import copy
import re
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.regression.linear_model import OLS, WLS, OLSResults

from plmstruct.arrays import TINY, Floats
from plmstruct.inference.analysis import Analysis, Joint
from plmstruct.inference.cov_types import covariance_of
from plmstruct.results.estimating import Estimating
from plmstruct.results.goodness import Goodness
from plmstruct.runtime import serial_blas


def _partialled_out(analysis: Analysis, joint: Joint) -> WLS:
    """A regression whose least-squares coefficients are the estimates.

    Each estimate is a weighted sum of the responses. With those weights as the rows of W (estimates by rows), the
    columns V = W'(W W')^-1 have the pseudoinverse W, so least squares of V b + (I - V W) e on V returns b for any
    residuals e. For slopes, V is the partialled-out columns and V b + e the partialled-out response.
    """
    model = analysis.model
    sample = model.fit.sample
    # The fit works with a standardised response and weights of mean one; statsmodels gets the user's units.
    weight_scale = np.sqrt(model.source.mean_weight)
    roots = sample.roots * weight_scale
    residual = model.fit.residual * sample.unit * weight_scale
    weights = np.vstack([np.empty((0, sample.n)), *(part.all_weights() for part in joint.parts)])[joint.order]
    weights /= sample.unit * weight_scale

    gram = weights @ weights.T
    lengths = np.sqrt(gram.diagonal()) + TINY
    scales = np.outer(lengths, lengths)  # so that the pseudoinverse does not depend on the estimates' units
    columns = (np.linalg.pinv(gram / scales, hermitian=True) / scales) @ weights
    response = (joint.values - weights @ residual) @ columns + residual

    index = model.source.index[model.source.kept]
    endog = pd.Series(response / roots, index, name=model.source.response)
    exog = pd.DataFrame((columns / roots).T, index, joint.labels)
    regression = OLS(endog, exog, hasconst=False) if (roots == 1).all() else WLS(endog, exog, roots**2, hasconst=False)
    # statsmodels sets these when it fits, and its other functions read them.
    regression.pinv_wexog = weights
    regression.normalized_cov_params = gram
    regression.rank = len(weights)
    return regression


class _Residuals(pd.Series):
    """statsmodels' sandwich functions take ``(resid**2)[:, None]``, which a plain Series refuses.

    They also ignore weights. So ``factors`` then turns the squared residuals into those of the weighted regression.
    """

    _metadata = ["_name", "factors"]  # noqa: RUF012
    factors: Any = 1.0

    @property
    def _constructor(self) -> type:
        return _Residuals

    def __getitem__(self, key: Any) -> Any:
        is_column = isinstance(key, tuple) and key[-1:] == (None,)
        return (self.to_numpy() * self.factors)[key] if is_column else super().__getitem__(key)


def _of_whole_model(name: str) -> Any:
    """A property that gives this statistic of the whole model, and not of the partialled-out regression."""
    return property(lambda results: getattr(results._goodness, name))


def _under(cov_type: str, attribute: str) -> Any:
    """A property that gives this attribute of the same estimates under another type of covariance."""
    return property(lambda results: getattr(results.get_robustcov_results(cov_type), attribute))


class PLMResults(Estimating, OLSResults):
    """Estimates of ``y = x_L'b + h(x_N) + e``. Residuals, fit statistics and predictions describe the whole model.

    ``model`` is the regression of the partialled-out response on the partialled-out columns. ``unidentified`` maps each
    column without an estimate to the reason.
    """

    @serial_blas()
    def __init__(self, analysis: Analysis, with_effects: bool = False) -> None:
        self._analysis = analysis
        self._with_effects = with_effects
        self._goodness = Goodness(analysis)

        # The regression takes every row's weights, so it is built on first use. Until then its sizes stand in for it.
        df_resid = self._goodness.df_resid
        sizes = SimpleNamespace(df_resid=df_resid, df_model=analysis.model.design.n - df_resid - 1, k_constant=1)
        dtype = float if self._joint.labels else object  # summary_col cannot format an empty column of floats
        super().__init__(sizes, pd.Series(self._joint.values, self._labels, dtype=dtype), use_t=analysis.use_t)
        del self.model, self.normalized_cov_params

        covariance = analysis.covariance
        self.scale = self._goodness.scale
        self.cov_type = covariance.cov_type
        self.cov_kwds = covariance.keywords | {"description": f"Standard errors: {covariance.description}."}
        self.cov_params_default = self._joint.covariance
        self.df_resid_inference = covariance.df
        self.double_selection = analysis.study.double_selection
        self.unidentified = {label: why.explanation for label, why in analysis.model.unidentified.items()}

    @property
    def _joint(self) -> Joint:
        return self._analysis.all_slopes if self._with_effects else self._analysis.slopes

    @cached_property
    @serial_blas()
    def model(self) -> WLS:
        model = _partialled_out(self._analysis, self._joint)
        model.df_resid = self.df_resid
        model.df_model = self.df_model
        model.k_constant = self.k_constant
        return model

    @cached_property
    def normalized_cov_params(self) -> Floats:
        return self.model.normalized_cov_params

    ssr = _of_whole_model("ssr")
    centered_tss = _of_whole_model("centered_tss")
    llf = _of_whole_model("llf")
    resid_pearson = _of_whole_model("pearson")
    HC0_se = _under("HC0", "bse")
    HC1_se = _under("HC1", "bse")
    HC2_se = _under("HC2", "bse")
    HC3_se = _under("HC3", "bse")
    cov_HC0 = _under("HC0", "cov_params_default")
    cov_HC1 = _under("HC1", "cov_params_default")
    cov_HC2 = _under("HC2", "cov_params_default")
    cov_HC3 = _under("HC3", "cov_params_default")

    @property
    def uncentered_tss(self) -> float:
        return float(self._goodness.weights @ self._goodness.y**2)

    @property
    def fittedvalues(self) -> pd.Series:
        """Absorbed effects included."""
        return pd.Series(self._goodness.fitted, self.model.data.row_labels)

    @property
    def resid(self) -> pd.Series:
        residuals = _Residuals(self._goodness.y - self.fittedvalues)
        residuals.factors = (self.wresid.to_numpy() ** 2 + TINY) / (residuals.to_numpy() ** 2 + TINY)
        return residuals

    @property
    def wresid(self) -> pd.Series:
        """Under a link, those of the last reweighted regression."""
        model = self._analysis.model
        residual = model.fit.residual * model.fit.sample.unit * np.sqrt(model.source.mean_weight)
        return _Residuals(residual, self.model.data.row_labels)

    @cached_property
    def _labels(self) -> pd.Index:
        return pd.Index(self._joint.labels, dtype=str)

    @property
    def _results(self) -> "PLMResults":
        """With ``params`` as an array, as statsmodels' own functions expect to find under this name."""
        plain = copy.copy(self)
        plain.params = self._joint.values
        plain.model = self.model
        return plain

    @property
    def eigenvals(self) -> Floats:
        return super().eigenvals if self._joint.labels else np.array([np.nan])

    @property
    def condition_number(self) -> float:
        """In a form that does not overflow where the columns' units differ greatly."""
        return float(np.sqrt(self.eigenvals[0]) / np.sqrt(abs(self.eigenvals[-1]) + TINY**2))

    @property
    def fvalue(self) -> float:
        """Of the test that all of ``params`` are zero."""
        return float(self.f_test(np.eye(len(self.params))).fvalue) if self._joint.labels else np.nan

    @property
    def f_pvalue(self) -> float:
        return float(self.f_test(np.eye(len(self.params))).pvalue) if self._joint.labels else np.nan

    @property
    def bse(self) -> pd.Series:
        return pd.Series(self._joint.errors, self._labels)

    @property
    def tvalues(self) -> pd.Series:
        return self.params / self.bse

    @property
    def pvalues(self) -> pd.Series:
        return self._analysis.with_tests(self._joint, 0.05)["p_value"].rename(None)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        return self._analysis.with_tests(self._joint, alpha)[["ci_lower", "ci_upper"]].set_axis([0, 1], axis=1)

    def cov_params(
        self, r_matrix: Any = None, column: Any = None, scale: Any = None, cov_p: Any = None, other: Any = None
    ) -> Any:
        covariance = super().cov_params(r_matrix, column, scale, cov_p, other)
        if r_matrix is None and column is None:
            return pd.DataFrame(covariance, self._joint.labels, self._joint.labels)
        return covariance

    def _check_hypothesis(self, r_matrix: Any) -> None:
        """Refuse a hypothesis, written as text, that names a variable with no slope."""
        named = set(re.findall(r"\w+", r_matrix)) if isinstance(r_matrix, str) else set()
        estimated = set(re.findall(r"\w+", " ".join(self._joint.labels)))
        for name in self._analysis.model.design.names:
            if name in named - estimated:
                raise ValueError(f"{name!r} has no slope to test; see the attribute effects, and the summary's notes.")

    def t_test(self, r_matrix: Any, *arguments: Any, **keywords: Any) -> Any:
        self._check_hypothesis(r_matrix)
        return OLSResults.t_test(self._results, r_matrix, *arguments, **keywords)

    def wald_test(self, r_matrix: Any, *arguments: Any, **keywords: Any) -> Any:
        self._check_hypothesis(r_matrix)
        return OLSResults.wald_test(self._results, r_matrix, *arguments, **keywords)

    def get_influence(self) -> Any:
        """Influence measures for the whole model, weights included; ``dfbetas`` are those of ``params``."""
        from plmstruct.results.influence import Influence

        return Influence(self, self._analysis.model.fit)

    def el_test(self, *arguments: Any, **keywords: Any) -> Any:
        raise NotImplementedError("Empirical likelihood needs the whole design; use res.to_statsmodels().")

    conf_int_el = el_test

    @property
    def effects(self) -> "PLMResults":
        """The slopes of all the variables, linear or not, with their joint covariance."""
        return PLMResults(self._analysis, with_effects=True)

    def get_robustcov_results(self, cov_type: str = "HC1", use_t: bool | None = None, **kwargs: Any) -> "PLMResults":
        """The same estimates with another covariance; ``kwargs`` are its ``cov_kwds``."""
        covariance = covariance_of(self._analysis.model, cov_type, kwargs)
        analysis = Analysis(self._analysis.study, covariance, self._analysis.use_t if use_t is None else use_t)
        return PLMResults(analysis, self._with_effects)
