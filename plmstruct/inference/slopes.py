"""The slopes as a statsmodels regression result."""

import copy
import re
from collections.abc import Mapping
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.regression.linear_model import RegressionResults

from plmstruct.arrays import Floats, Ints
from plmstruct.data.design import Source
from plmstruct.errors import check_number, warn
from plmstruct.inference.covariance import Covariance
from plmstruct.inference.estimate import Estimates, estimate
from plmstruct.inference.model import IdentifiedModel
from plmstruct.runtime import progress_bar, serial_blas

_FEW_CLUSTERS = 10


class Unavailable(NotImplementedError, AttributeError):
    """An inherited attribute that would describe a plain linear regression, not this model."""


class SlopeResults(RegressionResults):
    """Residuals and fit statistics describe the whole model."""

    def __init__(
        self,
        identified: IdentifiedModel,
        source: Source,
        cov_type: str | None,
        cov_kwds: Mapping[str, Any] | None,
        double_selection: bool,
    ) -> None:
        covariance = Covariance.of(cov_type, cov_kwds, identified.sample.design, source)
        # The parent's constructor would derive the covariance from a design matrix that is never built.
        self._identified, self._source, self._covariance = identified, source, covariance
        self.double_selection, self.unidentified = double_selection, dict(identified.unidentified)
        sample, labels = identified.sample, [slope.label for slope in identified.slopes]
        owners = np.array([slope.variable for slope in identified.slopes], dtype=int)
        self._slopes = self._estimate(identified.slope_functionals, owners)
        self.params: Any = pd.Series(self._slopes.values, labels, dtype=float)
        self.cov_params_default, self.normalized_cov_params = self._slopes.covariance, self._slopes.unscaled
        self.cov_type, self.cov_kwds, self.use_t, self.k_constant = covariance.kind, dict(covariance.keywords), True, 1
        self.df_resid, self.df_model = float(identified.fit.df), float(sample.n - identified.fit.df - 1)
        self.df_resid_inference = covariance.df(identified.fit.df)
        self._cache: dict[str, Any] = {}
        names = SimpleNamespace(param_names=labels, cov_names=labels, xnames=labels, ynames=source.response)
        self.model = SimpleNamespace(
            data=names,
            exog_names=labels,
            endog_names=source.response,
            endog=sample.design.y,
            k_constant=1,
            nobs=self.nobs,
        )
        self.notes = self._cluster_notes()
        for note in self.notes:
            warn(note)

    def _cluster_notes(self) -> list[str]:
        notes = []
        if (count := min(self._covariance.counts, default=_FEW_CLUSTERS)) < _FEW_CLUSTERS:
            notes.append(
                f"Standard errors rest on only {count} clusters. If rows are independent, use fit_plm(cov_type='HC3')."
            )
        elif lone := [str(label) for label in self.params.index[self._slopes.lone]]:
            notes.append(
                f"One or two clusters carry the evidence on {', '.join(lone)}: the standard error is unreliable."
            )
        return notes

    def _estimate(self, functionals: Floats, owners: Ints, sampling: Floats | None = None) -> Estimates:
        with (
            self._identified.sample.lock,
            serial_blas(),
            progress_bar(self._identified.progress, "plmstruct: estimating"),
        ):
            found = estimate(self._identified, functionals, owners, self._covariance, self.double_selection, sampling)
            self._identified.sample.release()  # so that a list of results holds little more than its data
        return found

    def _labelled(self, values: Any) -> pd.Series:
        return pd.Series(np.asarray(values), self.params.index, dtype=float)

    def _on_rows(self, values: Floats) -> pd.Series:
        return pd.Series(values, self._source.index[self._source.kept])

    def _table(self, values: Floats, errors: Floats, index: pd.Index, alpha: float) -> pd.DataFrame:
        check_number(alpha, "alpha", 0, 1)
        margin = special.stdtrit(self.df_resid_inference, 1 - alpha / 2) * errors
        return pd.DataFrame(
            {"estimate": values, "std_err": errors, "ci_lower": values - margin, "ci_upper": values + margin}, index
        )

    def _p_values(self, t_values: Any) -> Any:
        return 2 * special.stdtr(self.df_resid_inference, -np.abs(t_values))

    @property
    def bse(self) -> pd.Series:
        return self._labelled(np.sqrt(self.cov_params_default.diagonal()))

    @property
    def tvalues(self) -> pd.Series:
        return self.params / self.bse

    @property
    def pvalues(self) -> pd.Series:
        return self._p_values(self.tvalues)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        table = self._table(self._slopes.values, self.bse.to_numpy(), self.params.index, alpha)
        return table[["ci_lower", "ci_upper"]].set_axis([0, 1], axis=1)

    def cov_params(
        self, r_matrix: Any = None, column: Any = None, scale: Any = None, cov_p: Any = None, other: Any = None
    ) -> Any:
        covariance = super().cov_params(r_matrix, column, scale, cov_p, other)
        return (
            pd.DataFrame(covariance, self.model.exog_names, self.model.exog_names)
            if r_matrix is None and column is None
            else covariance
        )

    def _inherited_test(self, test: Any, r_matrix: Any, *arguments: Any, **keywords: Any) -> Any:
        named = set(re.findall(r"\w+", r_matrix)) if isinstance(r_matrix, str) else set()
        in_slopes = set(re.findall(r"\w+", " ".join(self.params.index)))
        if lacking := [name for name in self._identified.sample.design.names if name in named - in_slopes]:
            raise ValueError(f"{lacking[0]!r} has no slope to test; see average_effects() and the summary's notes.")
        plain = copy.copy(self)
        plain.params = self._slopes.values  # statsmodels' tests expect an array
        return test(plain, r_matrix, *arguments, **keywords)

    def t_test(self, r_matrix: Any, *arguments: Any, **keywords: Any) -> Any:
        return self._inherited_test(RegressionResults.t_test, r_matrix, *arguments, **keywords)

    def wald_test(self, r_matrix: Any, *arguments: Any, **keywords: Any) -> Any:
        return self._inherited_test(RegressionResults.wald_test, r_matrix, *arguments, **keywords)

    @property
    def nobs(self) -> float:
        return float(self._identified.sample.n)

    @property
    def wresid(self) -> pd.Series:
        with self._identified.sample.lock, serial_blas():
            return self._on_rows(self._identified.fit.residual * self._identified.sample.y_scale)

    @property
    def resid(self) -> pd.Series:
        root_weights = self._identified.sample.root_weights
        return self.wresid if root_weights is None else self.wresid / root_weights

    @property
    def resid_pearson(self) -> pd.Series:
        return self.wresid / np.sqrt(self.scale)

    @property
    def fittedvalues(self) -> pd.Series:
        """Absorbed effects included."""
        return self._identified.sample.design.y - self.resid

    @property
    def ssr(self) -> float:
        return self._identified.fit.rss * self._identified.sample.y_scale**2

    @property
    def scale(self) -> float:
        return self.ssr / self.df_resid

    def _sum_of_squares(self, centred: bool) -> float:
        design = self._identified.sample.design
        centre = np.average(design.y, weights=design.weights) if centred else 0.0
        return float(design.n * np.average((design.y - centre) ** 2, weights=design.weights))

    @cached_property
    def centered_tss(self) -> float:
        return self._sum_of_squares(centred=True)

    @property
    def uncentered_tss(self) -> float:
        return self._sum_of_squares(centred=False)

    @property
    def llf(self) -> float:
        weights = self._identified.sample.design.weights
        spread = np.log(2 * np.pi * self.ssr / self.nobs) if self.ssr else -np.inf
        return float(-self.nobs / 2 * (spread + 1) + (0 if weights is None else np.log(weights).sum() / 2))

    def get_robustcov_results(self, cov_type: str = "HC1", use_t: bool | None = None, **kwargs: Any) -> Any:
        """The same estimates with another covariance; ``kwargs`` are its ``cov_kwds``."""
        if use_t is False:
            raise ValueError("use_t=False is not available: tests and intervals always use the t distribution.")
        return type(self)(self._identified, self._source, cov_type, kwargs, self.double_selection)


def _under(cov_type: str, attribute: str) -> property:
    def read(results: SlopeResults) -> Any:
        return (
            results.get_robustcov_results(cov_type).bse
            if attribute == "bse"
            else results.get_robustcov_results(cov_type).cov_params()
        )

    return property(read)


def _unavailable(name: str) -> property:
    def refuse(_: SlopeResults) -> None:
        raise Unavailable(
            f"{name} is not available for a partially linear model: statsmodels would compute it for a plain linear "
            "regression. See t_test, f_test, predict, average_effects and partial_effect."
        )

    return property(refuse)


for _type in ("HC0", "HC1", "HC2", "HC3"):
    setattr(SlopeResults, f"{_type}_se", _under(_type, "bse"))
    setattr(SlopeResults, f"cov_{_type}", _under(_type, "cov_params"))

# Inherited attributes that need only what is defined above. Any other refuses, a new one in statsmodels included.
_INHERITED = {
    *("aic", "bic", "ess", "info_criteria", "mse_model", "mse_resid", "mse_total", "rsquared", "rsquared_adj"),
    *("f_test", "save", "load", "use_t", "normalized_cov_params"),
}
for _name in set(dir(RegressionResults)) - _INHERITED - vars(SlopeResults).keys():
    if not _name.startswith("_"):
        setattr(SlopeResults, _name, _unavailable(_name))
