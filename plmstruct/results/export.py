"""The identified model, handed over to statsmodels."""

import warnings
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import OLS, WLS

from plmstruct.dependence.choice import clustered
from plmstruct.errors import ConvergenceWarning, warn
from plmstruct.inference.analysis import Analysis
from plmstruct.inference.model import Model
from plmstruct.likelihoods.cox import baseline_of
from plmstruct.runtime import serial_blas

_FITTED_EXACTLY = 1 - 1e-7  # leverage


class _Estimator(NamedTuple):
    """A statsmodels model class, its keywords, and its type of covariance for independent rows."""

    model_class: Any
    keywords: dict[str, Any]
    cov_type: str


def _estimator(model: Model) -> _Estimator:
    """All that the export takes from the family."""
    design = model.design
    weights = None if design.weights is None else design.weights * model.source.mean_weight
    if design.follow_up:
        if weights is not None:
            raise ValueError("statsmodels' PHReg takes no weights, so a weighted Cox fit cannot be handed over.")
        event, entry = design.follow_up
        keywords = {
            "status": event.astype(float),
            "entry": np.nextafter(entry.clip(0), np.inf) if np.isfinite(entry).all() else None,  # it is at risk there
            "strata": baseline_of(model.fit).sets.stratum if design.absorb else None,
            "offset": design.offset,
            "ties": "efron",
        }
        return _Estimator(PHReg, keywords, "nonrobust")
    if not model.likelihood.has_identity_link:
        keywords = {"family": model.likelihood.statsmodels, "offset": design.offset, "var_weights": weights}
        return _Estimator(GLM, keywords, "HC0")
    if weights is None:
        return _Estimator(OLS, {}, "HC3")
    return _Estimator(WLS, {"weights": weights}, "HC3")


def _covariance(analysis: Analysis, regression: Any, independent: str) -> dict[str, Any]:
    """Keywords of statsmodels' ``fit`` for the covariance nearest to ours. ``independent`` is that for such rows."""
    design = analysis.model.design
    dependence = clustered(design, design.groups, 1) if len(design.groups) == 2 else analysis.covariance.dependence
    if dependence.statsmodels_options:
        return dependence.statsmodels_options
    if independent == "HC3":
        leverage = np.square(np.linalg.qr(regression.wexog).Q).sum(axis=1)
        if leverage.max() > _FITTED_EXACTLY:  # as at a level that is seen once; HC3 would divide by zero
            return {"cov_type": "HC1"}
    return {"cov_type": independent}


def _fitted_hazards(analysis: Analysis, regression: PHReg, options: dict[str, Any]) -> Any:
    """PHReg's own robust errors leave out a part of the scores, so they are not used."""
    if analysis.covariance.dependence.statsmodels_options and "groups" not in options:
        warn("PHReg's standard errors take the rows as independent. For the fit's own, see res.effects.")
    model = analysis.model
    columns = np.column_stack([regression.exog, np.ones(model.design.n)])
    start = np.linalg.lstsq(columns, model.fit.predictor - model.design.offsets)[0][:-1]
    return regression.fit(**{"start_params": start} | options)


class Exporting:
    _analysis: Analysis

    @cached_property
    @serial_blas()
    def _formula_and_table(self) -> tuple[str, pd.DataFrame]:
        from plmstruct.results.ordinary import right_side
        from plmstruct.results.spelling import Spelling

        if self._analysis.study.instrumented:
            raise ValueError(
                "A fit with instruments has no ordinary formula: least squares would treat the treatment as exogenous, "
                "and give a biased slope. Use res.effects for tables."
            )
        model = self._analysis.model
        spelling = Spelling(model.design, model.source)
        left = spelling.response()  # first, since its name may hide one of patsy's functions
        right = right_side(model, spelling)
        if model.design.offset is not None:
            offset = spelling.offset()
            if model.likelihood.has_identity_link:
                left = f"({left} - {offset})"
        if spelling.precomputed:
            warn(
                f"statsmodels cannot compute {', '.join(dict.fromkeys(spelling.precomputed))}, so the formula takes it "
                "as a column of to_statsmodels().model.data.frame. It will not follow changes in the variables "
                "behind it."
            )
        return f"{spelling.number(left)} ~ {right}", spelling.table

    @property
    def formula(self) -> str:
        """The identified model as a statsmodels formula, with regression splines for the curves."""
        return self._formula_and_table[0]

    def to_statsmodels(self, **options: Any) -> Any:
        """``formula`` fitted by statsmodels on the rows used: OLS, WLS, GLM or PHReg results.

        It has the fit's weights, offset and type of covariance, and dummies for the absorbed effects. ``options`` go
        to statsmodels' ``fit``, as in ``cov_type="nonrobust"``.
        """
        formula, table = self._formula_and_table
        model = self._analysis.model
        estimator = _estimator(model)
        # statsmodels evaluates the formula among this module's names, which supply np and pd.
        regression = estimator.model_class.from_formula(formula, table.copy(), **estimator.keywords)
        if isinstance(regression, PHReg):
            return _fitted_hazards(self._analysis, regression, options)
        defaults = {} if "cov_type" in options else _covariance(self._analysis, regression, estimator.cov_type)
        if isinstance(regression, GLM):  # its own start can overshoot, and it never halves a step
            sample = model.fit.sample
            predictor = (model.fit.predictor - model.design.offsets) * sample.roots
            defaults["start_params"] = np.linalg.lstsq(regression.exog * sample.roots[:, None], predictor)[0]
        with warnings.catch_warnings():
            # The warning is needless: the scores do hold the weights.
            warnings.filterwarnings("ignore", "cov_type not fully supported with var_weights")
            fitted = regression.fit(**{"use_t": True} | defaults | options)
        has_errors = np.isfinite(fitted.cov_params()).all(axis=None)
        if not (has_errors and getattr(fitted, "converged", True)):  # statsmodels says nothing
            warn(
                "statsmodels did not converge, or gave errors that are not finite. With no penalty, the formula may "
                "predict some rows perfectly (separation). Take estimates from res.effects.",
                ConvergenceWarning,
            )
        return fitted
