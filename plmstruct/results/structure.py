"""The result of a fit."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import pandas as pd

from plmstruct.discovery.direct import select_entries
from plmstruct.discovery.stability import stability
from plmstruct.hessian.path import Path
from plmstruct.inference.analysis import Analysis
from plmstruct.inference.cov_types import covariance_of
from plmstruct.inference.model import Model
from plmstruct.inference.study import Study
from plmstruct.results.derivatives import ModelDerivatives
from plmstruct.results.estimating import Estimating
from plmstruct.results.export import Exporting
from plmstruct.results.hessian import HessianResults
from plmstruct.results.names import linear_variables, model_line, structure_table
from plmstruct.results.plm import PLMResults
from plmstruct.results.plotting import Plotting
from plmstruct.runtime import serial_blas
from plmstruct.terms.base import edges


def path_of(model: Model) -> Path | None:
    """That of the pairwise loss: the one behind a direct verdict, or else one for the nonlinear variables."""
    verdict = model.verdict
    if verdict.selection:
        return verdict.selection.path
    if not model.fit.terms:
        return None
    return select_entries(model.fit.without(model.fit.terms), sorted(verdict.nonlinear), verdict.options.seed).path


class StructureResults(Estimating, Exporting, Plotting):
    """Which variables are linear, and the estimates of the model so identified.

    Attributes
    ----------
    linear, nonlinear : names in column order. A variable with no estimate is in neither.
    interactions : pairs of names.
    structure : DataFrame with each variable's role, reason, partners, p_value, variance_share, edf and straight.
    nobs : rows used.
    """

    def __init__(self, study: Study, progress: bool | None) -> None:
        self._study = study
        self._progress = progress
        model = study.model
        names = model.design.names
        self.nonlinear = [names[v] for v in sorted(model.verdict.nonlinear)]
        self.linear = [names[v] for v in linear_variables(model)]
        self.interactions = [(names[a], names[b]) for a, b in sorted(edges(model.fit.terms))]
        self.nobs = model.design.n

    @cached_property
    @serial_blas()
    def _analysis(self) -> Analysis:  # type: ignore[override]
        return Analysis(self._study, covariance_of(self._study.model, None, None))

    @cached_property
    @serial_blas()
    def structure(self) -> pd.DataFrame:
        return structure_table(self._study.model)

    @cached_property
    @serial_blas()
    def hessian(self) -> HessianResults:
        """The derivatives of the fitted model, on the scale of the link. Its zeros are those of the verdict."""
        model = self._study.model
        return HessianResults(model.source, model.design, ModelDerivatives.of(model), partial(path_of, model))

    @serial_blas()
    def fit_plm(
        self,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        double_selection: bool = True,
        *,
        use_t: bool = True,
    ) -> PLMResults:
        """The slopes as a statsmodels result.

        Parameters
        ----------
        cov_type : ``"nonrobust"``, ``"HC0"`` to ``"HC3"``, ``"cluster"`` or ``"HAC"``, as in statsmodels. Default:
            HC3; with ``groups`` or ``absorb``, the cluster jackknife; with ``time``, HAC.
        cov_kwds : statsmodels' keywords for that type.
        double_selection : give each estimate the controls that keep its interval valid after the selection.
        use_t : refer tests and intervals to the t distribution, not the normal.
        """
        study = self._study if double_selection else replace(self._study, double_selection=False)
        return PLMResults(Analysis(study, covariance_of(study.model, cov_type, cov_kwds), use_t))

    @cached_property
    def plm(self) -> PLMResults:
        return PLMResults(self._analysis)

    @cached_property
    def effects(self) -> PLMResults:
        """For every variable, the slope of the model in which it is linear and the others are free.

        They are on the scale of the link, and leave out far values that were set aside.
        """
        return PLMResults(self._analysis, with_effects=True)

    @serial_blas()
    def _slopes(self, alpha: float = 0.05) -> pd.DataFrame:
        return self._analysis.with_tests(self._analysis.slopes, alpha)

    @property
    @serial_blas()
    def params(self) -> pd.Series:
        return pd.Series(self._analysis.slopes.values, pd.Index(self._analysis.slopes.labels, dtype=str), copy=True)

    @property
    @serial_blas()
    def bse(self) -> pd.Series:
        return pd.Series(self._analysis.slopes.errors, pd.Index(self._analysis.slopes.labels, dtype=str))

    @property
    def tvalues(self) -> pd.Series:
        return self.params / self.bse

    @property
    def pvalues(self) -> pd.Series:
        return self._slopes()["p_value"].rename(None)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        return self._slopes(alpha)[["ci_lower", "ci_upper"]].set_axis([0, 1], axis=1)

    def stability(self, n_resamples: int = 100, n_jobs: int | None = None) -> pd.DataFrame:
        """How often each variable is nonlinear in random halves of the rows, or of the clusters. Runs on joblib."""
        model = self._study.model
        units = model.fit.dependence.units
        return stability(model.design, units, model.verdict.options, n_resamples, n_jobs, self._progress)

    def __repr__(self) -> str:
        return f"<StructureResults: {model_line(self._study.model)}>"

    def _repr_html_(self) -> str:
        return self.summary().as_html()
