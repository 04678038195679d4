"""Stage 2 as a statsmodels regression result."""

import copy
import re
from collections.abc import Mapping
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.regression.linear_model import RegressionResults

from plmstruct.arrays import Floats, Ints
from plmstruct.data.design import Source
from plmstruct.errors import ExtrapolationWarning, check_number, position_of, warn
from plmstruct.inference.covariance import Covariance
from plmstruct.inference.effects import Dependence
from plmstruct.inference.estimate import Estimates, estimate
from plmstruct.inference.model import IdentifiedModel
from plmstruct.runtime import progress_bar, serial_blas
from plmstruct.sieve.basis import Basis, NumericBasis

if TYPE_CHECKING:
    from plmstruct.report.layout import Summary

_GRID_POINTS = 100
_FEW_CLUSTERS = 10


class Unavailable(NotImplementedError, AttributeError):
    """An inherited attribute that would describe a plain linear regression, not this model."""


class PLMResults(RegressionResults):
    """The slopes of ``y = x_L'b + h(x_N) + e``. Residuals, fit statistics and predictions describe the whole model.

    ``unidentified`` maps each column without an estimate to the reason.
    """

    def __init__(
        self, identified: IdentifiedModel, source: Source, covariance: Covariance, double_selection: bool
    ) -> None:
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

    def get_robustcov_results(self, cov_type: str = "HC1", use_t: bool | None = None, **kwargs: Any) -> "PLMResults":
        """The same estimates with another covariance; ``kwargs`` are its ``cov_kwds``."""
        if use_t is False:
            raise ValueError("use_t=False is not available: tests and intervals always use the t distribution.")
        return fit_plm(self._identified, self._source, cov_type, kwargs, self.double_selection)

    def predict(self, exog: Any = None) -> Any:
        """Without absorbed effects. A Series for pandas input, else an array; NaN where a value is missing."""
        identified, dictionary = self._identified, self._identified.sample.dictionary
        with serial_blas():
            if exog is None:
                return self._on_rows(identified.predict(identified.sample.design.values))
            values, index = self._source.encode(exog)
            complete = ~np.isnan(values).any(axis=0)
            values = values if complete.all() else values.compress(complete, axis=1)
            for v in sorted(identified.verdict.nonlinear):
                self._check_range(dictionary.bases[v], values[v], self._source.variables[v].name)
            out = np.full(len(index), np.nan)
            out[complete] = identified.predict(values)
        return pd.Series(out, index) if isinstance(exog, pd.DataFrame) else out

    @staticmethod
    def _check_range(basis: Basis, x: Floats, name: str) -> None:
        if count := np.count_nonzero((x < basis.span[0]) | (x > basis.span[1])):
            low, high = basis.span
            warn(
                f"Extrapolation: {count:,} value(s) of {name!r} lie outside the fitted range [{low:g}, {high:g}]; "
                "its curve is held at the nearest end.",
                ExtrapolationWarning,
            )

    @cached_property
    def _average_effects(self) -> tuple[Floats, Floats, pd.Index]:
        identified, variables = self._identified, self._source.variables
        nonlinear = sorted(identified.verdict.nonlinear)
        labels = pd.Index([label for v in nonlinear for label in variables[v].labels], dtype=str)
        if not nonlinear:
            return np.empty(0), np.empty(0), labels
        owners = np.repeat(nonlinear, [len(variables[v].labels) for v in nonlinear])
        sampling = np.empty((len(labels), identified.sample.n))
        with identified.sample.lock, serial_blas():
            starts = np.searchsorted(owners, nonlinear)
            functionals = np.vstack(
                [
                    Dependence(identified, v, self._source.products).average_effects(sampling[at:])
                    for v, at in zip(nonlinear, starts)
                ]
            )
            estimable = identified.fit.is_estimable(functionals)
        found = self._estimate(functionals, owners, sampling)
        for label in labels[~estimable]:
            warn(f"{label} has no average effect: it is collinear or absorbed, or has an empty cell with a partner.")
        return (
            np.where(estimable, found.values, np.nan),
            np.where(estimable, np.sqrt(found.covariance.diagonal()), np.nan),
            labels,
        )

    def average_effects(self, alpha: float = 0.05) -> pd.DataFrame:
        """For each nonlinear variable, the average derivative; for a dummy or factor level, the average contrast."""
        return self._table(*self._average_effects, alpha)

    def partial_effect(self, name: str, grid: Any = None, alpha: float = 0.05) -> pd.DataFrame:
        """The response as one variable moves, averaged over the others, with a pointwise band; indexed by its values.

        The curve averages zero over the data. A factor's levels are measured from the reference.
        """
        identified = self._identified
        v = position_of(name, identified.sample.design.names, "name")
        variable, basis = self._source.variables[v], identified.sample.dictionary.bases[v]
        dependence = Dependence(identified, v, self._source.products)
        if not len(dependence.columns):
            raise ValueError(f"{name!r} has no estimate; see the attribute unidentified.")
        if isinstance(basis, NumericBasis):
            default = np.linspace(*basis.span, _GRID_POINTS) if basis.support is None else basis.support
            points = default if grid is None else np.asarray(grid, dtype=float).ravel()
            if not np.isfinite(points).all():
                raise ValueError("grid must hold finite numbers.")
            if v in identified.verdict.nonlinear:
                self._check_range(basis, points, variable.name)
        elif grid is not None:
            raise ValueError(f"grid does not apply to the factor {name!r}.")
        else:
            points = np.arange(basis.width + 1.0)
        with identified.sample.lock, serial_blas():
            loadings, functionals = dependence.profile(points)
            if v in identified.verdict.nonlinear and not identified.fit.is_estimable(loadings @ functionals).all():
                warn(f"The linear part of {name!r} is not identified: the curve is known only up to a straight line.")
        found = self._estimate(functionals, np.full(len(functionals), v))
        errors = np.sqrt(np.maximum(((loadings @ found.covariance) * loadings).sum(axis=1), 0))
        return self._table(
            loadings @ found.values, errors, pd.Index(variable.levels or points, name=variable.name), alpha
        )

    def summary(self, alpha: float = 0.05) -> "Summary":
        from plmstruct.report.summary import summarise

        return summarise(self, alpha)


def fit_plm(
    identified: IdentifiedModel,
    source: Source,
    cov_type: str | None,
    cov_kwds: Mapping[str, Any] | None,
    double_selection: bool,
) -> PLMResults:
    results = PLMResults(
        identified, source, Covariance.of(cov_type, cov_kwds, identified.sample.design, source), double_selection
    )
    for note in results.notes:
        warn(note)
    return results


def _under(cov_type: str, attribute: str) -> property:
    def read(results: PLMResults) -> Any:
        return (
            results.get_robustcov_results(cov_type).bse
            if attribute == "bse"
            else results.get_robustcov_results(cov_type).cov_params()
        )

    return property(read)


def _unavailable(name: str) -> property:
    def refuse(_: PLMResults) -> None:
        raise Unavailable(
            f"{name} is not available for a partially linear model: statsmodels would compute it for a plain linear "
            "regression. See t_test, f_test, predict, average_effects and partial_effect."
        )

    return property(refuse)


for _type in ("HC0", "HC1", "HC2", "HC3"):
    setattr(PLMResults, f"{_type}_se", _under(_type, "bse"))
    setattr(PLMResults, f"cov_{_type}", _under(_type, "cov_params"))

# Inherited attributes that need only what is defined above. Any other refuses, a new one in statsmodels included.
_INHERITED = {
    *("aic", "bic", "ess", "info_criteria", "mse_model", "mse_resid", "mse_total", "rsquared", "rsquared_adj"),
    *("f_test", "save", "load", "use_t", "normalized_cov_params"),
}
for _name in set(dir(RegressionResults)) - _INHERITED - vars(PLMResults).keys():
    if not _name.startswith("_"):
        setattr(PLMResults, _name, _unavailable(_name))
