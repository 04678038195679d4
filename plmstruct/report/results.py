"""The result of a fit."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from plmstruct.data.design import Source
from plmstruct.discovery.curvature import entries_of, groups_of
from plmstruct.discovery.stability import stability
from plmstruct.hessian.results import HessianResults
from plmstruct.inference.effects import Dependence
from plmstruct.inference.model import IdentifiedModel
from plmstruct.inference.results import PLMResults
from plmstruct.report.layout import Summary
from plmstruct.report.summary import model_line, structure_table
from plmstruct.runtime import progress_bar, serial_blas
from plmstruct.sieve.dictionary import edges, members

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class StructureResults:
    """Which variables are linear, and the estimates of the model so identified.

    Attributes
    ----------
    linear, nonlinear : names in column order. A variable with no estimate is in neither.
    interactions : pairs of names.
    structure : DataFrame with each variable's role, reason, partners, p_value and variance_share.
    nobs : rows used.
    """

    def __init__(self, identified: IdentifiedModel, source: Source) -> None:
        self._identified, self._source = identified, source
        names, verdict = identified.sample.design.names, identified.verdict
        self.nonlinear = [names[v] for v in sorted(verdict.nonlinear)]
        self.linear = list(dict.fromkeys(names[slope.variable] for slope in identified.slopes))
        self.interactions = [(names[a], names[b]) for a, b in sorted(edges(verdict.model))]
        self.nobs = identified.sample.n

    @cached_property
    def structure(self) -> pd.DataFrame:
        return structure_table(self._identified)

    @cached_property
    def hessian(self) -> HessianResults:
        """The Hessian behind the verdict; the gradient of a linear variable is its slope."""
        model, fit = self._identified, self._identified.fit
        labels = [label for variable in self._source.variables for label in variable.labels]
        slopes = np.zeros(len(labels))
        slopes[[labels.index(slope.label) for slope in model.slopes]] = model.slope_functionals @ fit.coefficients
        with model.sample.lock, serial_blas(), progress_bar(model.progress, "plmstruct: learning the Hessian"):
            for v in model.verdict.nonlinear - members(model.verdict.model):  # a dummy or factor that the user placed
                own = [labels.index(label) for label in self._source.variables[v].labels]
                effects = Dependence(model, v, {}).average_effects(np.empty((len(own), self.nobs)))
                slopes[own] = effects @ fit.coefficients
            entries = entries_of(model.verdict.model, model.sample.dictionary)
            groups = list(groups_of(fit, entries, model.options.seed))
            paths = [model.verdict.path] if model.verdict.path else [group.whole_path() for group in groups]
            surfaces = [group.refit(entries) for group in groups]
        return HessianResults(self._source, model.sample.design, paths, surfaces, slopes)

    def fit_plm(
        self, cov_type: str | None = None, cov_kwds: Mapping[str, Any] | None = None, double_selection: bool = True
    ) -> PLMResults:
        """Estimate the slopes.

        Parameters
        ----------
        cov_type : ``"nonrobust"``, ``"HC0"`` to ``"HC3"``, ``"cluster"`` or ``"HAC"``, as in statsmodels. Default:
            HC3; with ``groups`` or ``absorb``, the cluster jackknife on the groups or the first absorbed factor.
        cov_kwds : statsmodels' keywords for that type.
        double_selection : give each slope the controls that keep its interval valid after the selection.
        """
        return PLMResults(self._identified, self._source, cov_type, cov_kwds, double_selection)

    @cached_property
    def plm(self) -> PLMResults:
        return self.fit_plm()

    @property
    def params(self) -> pd.Series:
        return self.plm.params

    @property
    def bse(self) -> pd.Series:
        return self.plm.bse

    @property
    def tvalues(self) -> pd.Series:
        return self.plm.tvalues

    @property
    def pvalues(self) -> pd.Series:
        return self.plm.pvalues

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        return self.plm.conf_int(alpha)

    def predict(self, X: Any = None) -> Any:
        return self.plm.predict(X)

    def average_effects(self, alpha: float = 0.05) -> pd.DataFrame:
        return self.plm.average_effects(alpha)

    def partial_effect(self, name: str, grid: Any = None, alpha: float = 0.05) -> pd.DataFrame:
        return self.plm.partial_effect(name, grid, alpha)

    def summary(self, alpha: float = 0.05) -> Summary:
        """The structure, then the estimates with intervals at level ``1 - alpha``."""
        return self.plm.summary(alpha)

    def stability(self, n_resamples: int = 100, n_jobs: int | None = None) -> pd.DataFrame:
        """How often each variable is nonlinear in random halves of the rows, or of the clusters. Runs on joblib."""
        model = self._identified
        return stability(model.sample.design, model.options, n_resamples, n_jobs, model.progress)

    def plot(self, variables: Any = None) -> "Figure":
        """Curves with bands, pairs as surfaces and larger blocks as slices; or the curves of the named variables."""
        from plmstruct.report.effect_plots import plot_effects

        return plot_effects(self.plm, variables)

    def plot_structure(self) -> "Figure":
        """The size of each entry of the Hessian."""
        from plmstruct.report.hessian_plots import plot_structure

        return plot_structure(self.hessian)

    def plot_path(self) -> "Figure":
        """The Hessian's entries as the penalty falls."""
        from plmstruct.report.hessian_plots import plot_path

        return plot_path(self.hessian)

    def __repr__(self) -> str:
        return f"<StructureResults: {model_line(self._identified, self._source)}>"

    def _repr_html_(self) -> str:
        return self.summary().as_html()
