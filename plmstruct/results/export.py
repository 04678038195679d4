"""The identified model, handed over to statsmodels."""

import re
import warnings
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd  # noqa: F401  (statsmodels evaluates the formula among this module's names)

from plmstruct.errors import warn
from plmstruct.inference.analysis import Analysis
from plmstruct.runtime import serial_blas

if TYPE_CHECKING:
    from plmstruct.results.ordinary import Ordinary


def _covariance(analysis: Analysis, regression: Any) -> dict[str, Any]:
    """The nearest to ours that statsmodels has."""
    covariance, time = analysis.covariance, analysis.model.design.time
    if covariance.kind == "cluster":
        return {"cov_type": "cluster", "cov_kwds": {"groups": np.column_stack(covariance.clusters).squeeze()}}
    if covariance.kind == "HAC":
        lags = {"maxlags": covariance.keywords["maxlags"]}
        if time is None or (np.diff(time) == 1).all():
            return {"cov_type": "HAC", "cov_kwds": lags | {"use_correction": True}}
        return {"cov_type": "hac-groupsum", "cov_kwds": lags | {"time": time, "use_correction": "hac"}}
    if not analysis.model.family.is_linear:
        return {"cov_type": "HC0"}
    # HC3 divides by zero at a row that is fitted exactly, such as a level seen once.
    leverage = np.square(np.linalg.qr(regression.wexog)[0]).sum(axis=1)
    return {"cov_type": "HC3" if leverage.max() < 1 - 1e-7 else "HC1"}


def _with_visible_variables(formula: str) -> str:
    """The same formula. marginaleffects finds a model's variables with formulaic, which overlooks those in ``bs()``."""
    return re.sub(r"""((['"])(\\.|(?!\2)[^\\])*\2)|\bbs\(""", lambda found: found[1] or "bs.__call__(", formula)


class Exporting:
    _analysis: Analysis

    @cached_property
    @serial_blas()
    def _ordinary(self) -> "Ordinary":
        from plmstruct.results.ordinary import ordinary_model

        found = ordinary_model(self._analysis)
        if names := ", ".join(dict.fromkeys(found.precomputed)):
            warn(
                f"statsmodels cannot compute {names}, so the formula takes it as a column of "
                "to_statsmodels().model.data.frame. It will not follow changes in the variables behind it."
            )
        return found

    @property
    def formula(self) -> str:
        """The identified model as a statsmodels formula, with regression splines for the curves."""
        return self._ordinary.formula

    def to_statsmodels(self, **options: Any) -> Any:
        """``formula`` fitted by statsmodels on the rows used: OLS, WLS or GLM results.

        It has the fit's weights, offset and type of covariance, and dummies for the absorbed effects. ``options`` go
        to statsmodels' ``fit``, as in ``cov_type="nonrobust"``.
        """
        from statsmodels.genmod.generalized_linear_model import GLM
        from statsmodels.regression.linear_model import OLS, WLS

        model = self._analysis.model
        arguments, design = (self.formula, self._ordinary.table.copy()), model.design
        weights = None if design.weights is None else design.weights * model.source.mean_weight
        if not model.family.is_linear:
            given = {"offset": design.offset, "var_weights": weights}
            regression = GLM.from_formula(*arguments, family=model.family.statsmodels, **given)
        else:
            regression = (
                OLS.from_formula(*arguments) if weights is None else WLS.from_formula(*arguments, weights=weights)
            )
        regression.formula = _with_visible_variables(self.formula)
        covariance = {} if "cov_type" in options else _covariance(self._analysis, regression)
        with warnings.catch_warnings():
            warnings.filterwarnings(
                "ignore", "cov_type not fully supported with var_weights"
            )  # its scores do hold them
            return regression.fit(**{"use_t": True} | covariance | options)
