"""The identified model, handed over to statsmodels."""

import copy
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import statsmodels.formula
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import OLS, WLS

from plmstruct import limits
from plmstruct.arrays import Ints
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
    if design.trials is not None:  # the formula's two columns hold them
        weights = weights / design.trials if weights is not None and "weights" in model.source.given else None
    if not model.likelihood.has_identity_link:
        family = copy.deepcopy(model.likelihood.statsmodels)  # a fit writes its trials into it
        keywords = {"family": family, "offset": design.offset, "var_weights": weights}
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


def _for_hazards(analysis: Analysis, regression: PHReg, options: dict[str, Any]) -> dict[str, Any]:
    """Keywords of its ``fit``. PHReg's own robust errors leave out a part of the scores, so they are not used."""
    if analysis.covariance.dependence.statsmodels_options and "groups" not in options:
        warn("PHReg's standard errors take the rows as independent. For the fit's own, see res.effects.")
    model = analysis.model
    columns = np.column_stack([regression.exog, np.ones(model.design.n)])
    start = np.linalg.lstsq(columns, model.fit.predictor - model.design.offsets)[0][:-1]
    return {"start_params": start}


def _for_regression(cov_type: str, analysis: Analysis, regression: Any, options: dict[str, Any]) -> dict[str, Any]:
    keywords = {"use_t": True} | ({} if "cov_type" in options else _covariance(analysis, regression, cov_type))
    if isinstance(regression, GLM):  # its own start can overshoot, and it never halves a step
        model = analysis.model
        roots = model.fit.sample.roots
        predictor = (model.fit.predictor - model.design.offsets) * roots
        keywords["start_params"] = np.linalg.lstsq(regression.exog * roots[:, None], predictor)[0]
    return keywords


def _fitted(regression: Any, keywords: dict[str, Any]) -> Any:
    """Where a fit runs off to infinity, statsmodels says nothing, or only that something overflowed."""
    cause = "With no penalty, the formula may predict some rows perfectly (separation). Use res.effects."
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        # The warning is needless: the scores do hold the weights.
        warnings.filterwarnings("ignore", "cov_type not fully supported with var_weights")
        try:
            fitted = regression.fit(**keywords)
        except ValueError as error:  # a singular matrix is one too
            raise ValueError(f"statsmodels could not fit the formula: {error}. {cause}") from None
    if not (np.isfinite(fitted.cov_params()).all(axis=None) and getattr(fitted, "converged", True)):
        warn(f"statsmodels did not converge, or gave errors that are not finite. {cause}", ConvergenceWarning)
    return fitted


def _check_dummies(model: Model, factors: Sequence[Ints]) -> None:
    """Refuse a dense design with the dummies of these absorbed factors, before it is built."""
    width = len(model.fit.fixed) + sum(int(codes.max()) for codes in factors)
    if width > limits.MAX_EXPORT_COLUMNS or width * model.design.n > limits.MAX_EXPORT_CELLS:
        raise ValueError(
            f"An ordinary regression would have {width:,} columns, with the absorbed effects' dummies, and "
            f"{model.design.n:,} rows. The limits are {limits.MAX_EXPORT_COLUMNS:,} columns and "
            f"{limits.MAX_EXPORT_CELLS:,} cells. Use res.effects or res.plm, which are statsmodels results too."
        )


def _in_order_of_time(time: Ints, keywords: dict[str, Any]) -> dict[str, Any]:
    """statsmodels' HAC follows the order of the rows, unless it is that of the sums by period."""
    correction = "hac" if keywords.get("use_correction") else False
    by_period = {"cov_type": "hac-groupsum", "cov_kwds": keywords | {"time": time, "use_correction": correction}}
    return {} if (np.diff(time) == 1).all() else by_period


@contextmanager
def _patsy_as_engine() -> Iterator[None]:
    """The formula is in patsy's language. statsmodels has a choice of engine from version 0.15."""
    options = getattr(statsmodels.formula, "options", SimpleNamespace(formula_engine=None))
    users = options.formula_engine
    options.formula_engine = "patsy"
    try:
        yield
    finally:
        options.formula_engine = users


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
        _check_dummies(model, sorted(model.design.absorb, key=np.max)[:-1])  # the largest needs none to be written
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
        model = self._analysis.model
        if not model.design.follow_up:
            _check_dummies(model, model.design.absorb)
        formula, table = self._formula_and_table
        if options.get("cov_type") == "HAC" and model.design.time is not None:
            options |= _in_order_of_time(model.design.time, options.get("cov_kwds", {}))
        estimator = _estimator(model)
        # statsmodels evaluates the formula among this module's names, which supply np and pd.
        with _patsy_as_engine():
            regression = estimator.model_class.from_formula(formula, table.copy(), **estimator.keywords)
        keywords = _for_hazards if isinstance(regression, PHReg) else partial(_for_regression, estimator.cov_type)
        return _fitted(regression, keywords(self._analysis, regression, options) | options)
