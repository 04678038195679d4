"""Estimates as a statsmodels regression.

With the estimates' weights as the columns of W, least squares of V b + e on V = W (W'W)^-1 returns b. For slopes, V is
the partialled-out columns, and V b + e the partialled-out response.
"""

import copy
import re
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.regression.linear_model import OLS, WLS, OLSResults

from plmstruct.arrays import Floats
from plmstruct.inference.analysis import Analysis, Joint
from plmstruct.inference.covariance import Covariance
from plmstruct.results.estimating import Estimating
from plmstruct.results.goodness import Goodness
from plmstruct.runtime import serial_blas


def _regression(analysis: Analysis, joint: Joint) -> WLS:
    model, source = analysis.model, analysis.model.source
    sample = model.fit.sample
    roots = sample.roots * np.sqrt(source.mean_weight)
    weights = np.vstack([np.empty((0, sample.n)), *(part.all_weights() for part in joint.parts)])[joint.order]
    weights /= sample.unit * np.sqrt(source.mean_weight)
    gram = weights @ weights.T
    lengths = np.sqrt(gram.diagonal()) + 1e-300
    columns = (np.linalg.pinv(gram / np.outer(lengths, lengths), hermitian=True) / np.outer(lengths, lengths)) @ weights
    residual = model.fit.residual * sample.unit * np.sqrt(source.mean_weight)
    response = (joint.values - weights @ residual) @ columns + residual
    index = source.index[source.kept]
    endog, exog = (
        pd.Series(response / roots, index, name=source.response),
        pd.DataFrame((columns / roots).T, index, joint.labels),
    )
    found = OLS(endog, exog, hasconst=False) if (roots == 1).all() else WLS(endog, exog, roots**2, hasconst=False)
    # The weights are the pseudoinverse, so statsmodels need not compute it.
    found.pinv_wexog, found.normalized_cov_params, found.rank = weights, gram, len(weights)
    return found


class _Residuals(pd.Series):
    """statsmodels' sandwich functions take ``residuals[:, None]``, which a plain Series refuses."""

    @property
    def _constructor(self) -> type:
        return _Residuals

    def __getitem__(self, key: Any) -> Any:
        is_column = isinstance(key, tuple) and key[-1:] == (None,)
        return self.to_numpy()[key] if is_column else super().__getitem__(key)


def _of_whole_model(name: str) -> Any:
    return property(lambda results: getattr(results._goodness, name))


def _under(cov_type: str, attribute: str) -> Any:
    return property(lambda results: getattr(results.get_robustcov_results(cov_type), attribute))


class PLMResults(Estimating, OLSResults):
    """Estimates of ``y = x_L'b + h(x_N) + e``. Residuals, fit statistics and predictions describe the whole model.

    ``model`` is the regression of the partialled-out response on the partialled-out columns. ``unidentified`` maps each
    column without an estimate to the reason.
    """

    @serial_blas()
    def __init__(self, analysis: Analysis, with_effects: bool = False) -> None:
        self._analysis, self._with_effects, self._goodness = analysis, with_effects, Goodness(analysis)
        self._joint = joint = analysis.all_slopes if with_effects else analysis.slopes
        covariance, df_resid = analysis.covariance, self._goodness.df_resid
        sizes = SimpleNamespace(df_resid=df_resid, df_model=analysis.model.design.n - df_resid - 1, k_constant=1)
        # summary_col cannot format an empty column of floats.
        params = pd.Series(joint.values, self._labels, dtype=float if joint.labels else object)
        super().__init__(sizes, params, use_t=analysis.use_t)
        del self.model, self.normalized_cov_params  # they take all the rows' weights, so are built on first use
        self.scale = self._goodness.scale
        self.cov_type, self.df_resid_inference = covariance.kind, covariance.df
        self.cov_kwds = covariance.keywords | {"description": f"Standard errors: {covariance.description}."}
        self.cov_params_default, self.double_selection = joint.covariance, analysis.study.double_selection
        self.unidentified = {label: gap.explanation for label, gap in analysis.model.unidentified.items()}

    @cached_property
    @serial_blas()
    def model(self) -> WLS:
        model = _regression(self._analysis, self._joint)
        model.df_resid, model.df_model, model.k_constant = self.df_resid, self.df_model, self.k_constant
        return model

    @cached_property
    def normalized_cov_params(self) -> Floats:
        return self.model.normalized_cov_params

    ssr, centered_tss, llf = map(_of_whole_model, ("ssr", "centered_tss", "llf"))
    HC0_se, HC1_se, HC2_se, HC3_se = (_under(f"HC{j}", "bse") for j in range(4))
    cov_HC0, cov_HC1, cov_HC2, cov_HC3 = (_under(f"HC{j}", "cov_params_default") for j in range(4))

    @property
    def uncentered_tss(self) -> float:
        return float(self._goodness.weights @ self._goodness.y**2)

    @property
    def fittedvalues(self) -> pd.Series:
        """Absorbed effects included."""
        return pd.Series(self._goodness.fitted, self.model.data.row_labels)

    @property
    def resid(self) -> pd.Series:
        # The sandwich functions that read these ignore weights, so a weighted fit leaves them to fail.
        kind = _Residuals if isinstance(self.model, OLS) else pd.Series
        return kind(self._goodness.y - self.fittedvalues)

    @property
    def wresid(self) -> pd.Series:
        """Under a link, those of the last reweighted regression."""
        fit, scale = self._analysis.model.fit, np.sqrt(self._analysis.model.source.mean_weight)
        return _Residuals(fit.residual * fit.sample.unit * scale, self.model.data.row_labels)

    @property
    def resid_pearson(self) -> Floats:
        return self._goodness.pearson

    @property
    def _labels(self) -> pd.Index:
        return pd.Index(self._joint.labels, dtype=str)

    @property
    def _results(self) -> "PLMResults":
        """With ``params`` as an array, as statsmodels' own functions expect to find under this name."""
        plain = copy.copy(self)
        plain.params, plain.model = self._joint.values, self.model
        return plain

    @property
    def eigenvals(self) -> Floats:
        return super().eigenvals if self._joint.labels else np.array([np.nan])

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
        return (
            pd.DataFrame(covariance, self._joint.labels, self._joint.labels)
            if r_matrix is None and column is None
            else covariance
        )

    def _inherited_test(self, test: Any, r_matrix: Any, *arguments: Any, **keywords: Any) -> Any:
        named = set(re.findall(r"\w+", r_matrix)) if isinstance(r_matrix, str) else set()
        estimated = set(re.findall(r"\w+", " ".join(self._joint.labels)))
        if lacking := [name for name in self._analysis.model.design.names if name in named - estimated]:
            raise ValueError(
                f"{lacking[0]!r} has no slope to test; see the attribute effects, and the summary's notes."
            )
        return test(self._results, r_matrix, *arguments, **keywords)

    def t_test(self, r_matrix: Any, *arguments: Any, **keywords: Any) -> Any:
        return self._inherited_test(OLSResults.t_test, r_matrix, *arguments, **keywords)

    def wald_test(self, r_matrix: Any, *arguments: Any, **keywords: Any) -> Any:
        return self._inherited_test(OLSResults.wald_test, r_matrix, *arguments, **keywords)

    def get_influence(self) -> Any:
        """Influence measures for the whole model, weights included; ``dfbetas`` are those of ``params``."""
        from plmstruct.results.influence import Influence

        return Influence(self, self._analysis.model.fit)

    def get_prediction(self, *arguments: Any, **keywords: Any) -> Any:
        raise NotImplementedError(
            "get_prediction would describe the partialled-out regression. Use predict or partial_effect, or "
            "res.to_statsmodels().get_prediction."
        )

    @property
    def effects(self) -> "PLMResults":
        """The slopes of all the variables, linear or not, with their joint covariance."""
        return PLMResults(self._analysis, with_effects=True)

    def get_robustcov_results(self, cov_type: str = "HC1", use_t: bool | None = None, **kwargs: Any) -> "PLMResults":
        """The same estimates with another covariance; ``kwargs`` are its ``cov_kwds``."""
        old = self._analysis
        analysis = Analysis(
            old.study, Covariance.of(cov_type, kwargs, old.model), old.use_t if use_t is None else use_t
        )
        return PLMResults(analysis, self._with_effects)
