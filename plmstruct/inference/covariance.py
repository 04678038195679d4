"""The covariance of any estimates, from their influence values, under statsmodels' names and keywords.

statsmodels forms each sandwich. The residuals are corrected here, since only the whole model knows their leverages.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.stats import sandwich_covariance as sandwich

from plmstruct.arrays import Floats, Ints, Mask, cluster_sums
from plmstruct.errors import check_choice, check_count
from plmstruct.fitting.dependence import cluster_count, informative_rows, is_serial, serial_lags, whole_units
from plmstruct.fitting.reml import Fit
from plmstruct.fitting.sample import Sample, by_rows, sum_over_rows
from plmstruct.inference.model import Model
from plmstruct.inference.targets import Estimates
from plmstruct.kernels.groups import jackknife_residuals

_KEYWORDS = {
    "nonrobust": (),
    "HC0": (),
    "HC1": (),
    "HC2": (),
    "HC3": (),
    "cluster": ("groups", "use_correction", "df_correction", "jackknife"),
    "HAC": ("maxlags", "kernel", "weights_func", "use_correction"),
}
_FITTED_EXACTLY = 1e-7
_LONE_CLUSTERS = 0.45  # sum of the squared shares of the clusters in an estimate


def _default_kind(model: Model, keywords: Mapping[str, Any]) -> str:
    if is_serial(model.design) and "groups" not in keywords:
        return "HAC"
    if model.design.clusters or "groups" in keywords:
        return "cluster"
    # With nothing to select it is a plain GLM, and statsmodels corrects none of those for leverage.
    return "HC0" if not model.family.is_linear and not model.verdict.p_values and not model.fit.terms else "HC3"


def _is_cheaper_by_columns(part: Estimates) -> bool:
    """With nearly as many estimates as columns, the sandwich's filling is a Gram matrix of the columns."""
    is_plain = part.direct is None and part.sampling is None and part.misfit is None and not part.sample.absorber
    return is_plain and len(part.labels) > max(len(part.columns) / 3, 30)


@dataclass(frozen=True, eq=False)
class Covariance:
    kind: str
    keywords: dict[str, Any]
    clusters: tuple[Ints, ...]
    counts: list[int]  # of the clusters that carry information
    is_default: bool  # ours, which need not equal statsmodels'
    df: float  # of t tests
    unit_scale: bool  # whether the classical variance of a residual is one, as under a link
    spent: int  # degrees of freedom used outside the fit, on an instrumented slope
    _corrected: dict[int, tuple[Floats, Floats]] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, cov_type: str | None, cov_kwds: Mapping[str, Any] | None, model: Model) -> "Covariance":
        design, keywords = model.design, dict(cov_kwds or {})
        kind = cov_type or _default_kind(model, keywords)
        kind = {name.lower(): name for name in _KEYWORDS}.get(str(kind).lower(), kind)
        check_choice(kind, list(_KEYWORDS), "cov_type")
        if unknown := sorted(keywords.keys() - set(_KEYWORDS[kind])):
            raise ValueError(
                f"cov_kwds: {unknown[0]!r} does not apply to cov_type={kind!r}, which takes {_KEYWORDS[kind]}."
            )
        clusters: tuple[Ints, ...] = ()
        counts, spent = [], int(design.instruments is not None)
        df = model.fit.df - spent
        if kind == "HAC":
            if design.time is not None:
                keywords.setdefault("maxlags", serial_lags(design.time, model.fit.residual))
            if "maxlags" not in keywords:
                raise ValueError("cov_type='HAC' needs cov_kwds={'maxlags': ...}, or time= in the fit.")
            check_count(keywords["maxlags"], "cov_kwds['maxlags']", 0)
            keywords["kernel"] = keywords.pop("weights_func", None) or keywords.get("kernel", "bartlett")
            if not callable(keywords["kernel"]):
                check_choice(keywords["kernel"], list(sandwich.kernel_dict), "cov_kwds['kernel']")
            if cov_type is None and design.time is not None:  # the Bartlett kernel's equivalent degrees of freedom
                df = min(df, 1.5 * design.time.max() / (keywords["maxlags"] + 1))
        if kind == "cluster":
            given = keywords.pop("groups", None)
            clusters = design.clusters if given is None else model.source.labels(given, "cov_kwds['groups']")
            if not clusters:
                raise ValueError("cov_type='cluster' needs groups: pass groups= to fit, or cov_kwds={'groups': ...}.")
            if keywords.setdefault("jackknife", cov_type is None and len(clusters) == 1) and len(clusters) > 1:
                raise ValueError("cov_kwds: the jackknife needs one-way groups.")
            counts = [max(cluster_count(design, codes), 2) for codes in clusters]
            df = df if keywords.get("df_correction") is False else min(counts) - 1
        return cls(kind, keywords, clusters, counts, cov_type is None, df, not model.family.is_linear, spent)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_corrected": {}}

    @property
    def jackknife(self) -> bool:
        return bool(self.keywords.get("jackknife"))

    @property
    def description(self) -> str:
        if self.kind == "cluster":
            return f"cluster{' jackknife' * self.jackknife} ({', '.join(f'{count:,}' for count in self.counts)})"
        return f"HAC ({self.keywords['maxlags']} lags)" if self.kind == "HAC" else self.kind

    def _jackknifed(self, fit: Fit, residual: Floats) -> Floats:
        """Each cluster's residuals from a fit without it."""
        read, out = fit.sample.reader(fit.columns), residual.copy()
        for rows, bounds in whole_units(self.clusters[0]):
            part = residual[rows]
            jackknife_residuals(read(rows).T @ fit.root.T, bounds, part)
            out[rows] = part
        return out

    def _correct(self, fit: Fit, residual: Floats) -> Floats:
        sample, df = fit.sample, max(fit.df - self.spent, 1)
        typical = 1.0 if self.unit_scale else np.sqrt(residual @ residual / df)
        if self.kind == "nonrobust":
            return np.full(sample.n, typical)
        power = {"HC2": 0.5, "HC3": 1.0, "HAC": 1.0 * self.is_default}.get(self.kind, 0.0)
        spare, n = 1 - fit.leverage, sample.n
        if power and sample.absorber:
            spare = spare - sample.absorber.leverage
        if self.clusters and sample.absorber and (self.jackknife or self.is_default):
            # Effects nested in clusters use up none of the variation between them, and singletons have none.
            n, outside = informative_rows(sample.design).sum(), min(map(sample.absorber.rank_outside, self.clusters))
            df = max(n - outside - (0 if self.jackknife else fit.edf.sum()), 1)
        if self.jackknife:
            corrected = self._jackknifed(fit, residual) * np.sqrt(n / df if sample.absorber else 1)
        elif self.kind == "HC1" or self.keywords.get("use_correction", self.kind == "cluster"):
            corrected = residual * np.sqrt((n - (self.kind == "cluster")) / df)
        else:
            corrected = residual / spare.clip(_FITTED_EXACTLY) ** power
        # A row that is fitted exactly, such as a level seen once, has an error all the same.
        return np.where(spare > _FITTED_EXACTLY, corrected, typical)

    def _errors(self, part: Estimates) -> Floats:
        if id(part.residual) not in self._corrected:  # holding the residual keeps its id from being reused
            self._corrected[id(part.residual)] = part.residual, self._correct(part.fit, part.residual)
        return self._corrected[id(part.residual)][1]

    def _clustered(self, influence: Floats, codes: Ints, count: int) -> Floats:
        factor = count / (count - 1) if self.keywords.get("use_correction", True) else 1.0
        return sandwich.S_crosssection(influence.T, codes) * (1 - 1 / count if self.jackknife else factor)

    def _of_dependent_rows(self, influence: Floats, time: Ints | None) -> Floats:
        if self.kind == "HAC":
            window, lags = self.keywords["kernel"], min(self.keywords["maxlags"], 10 * influence.shape[1])
            series = influence if time is None else cluster_sums(influence, time)
            return sandwich.S_hac_simple(series.T, lags, sandwich.kernel_dict.get(window, window))
        total = sum(self._clustered(influence, codes, count) for codes, count in zip(self.clusters, self.counts))
        if len(self.clusters) == 1:
            return np.asarray(total)
        cells = pd.factorize(self.clusters[0] * (self.clusters[1].max() + 1) + self.clusters[1])[0]
        shared = self._clustered(influence, cells, cells.max() + 1)
        # The difference can fail to be a variance, as for dummies of one clustering; the sum is always one.
        return total - shared + np.diag(shared.diagonal() * ((total - shared).diagonal() <= 0))

    def matrix(self, parts: Sequence[Estimates]) -> tuple[Floats, Mask]:
        """The joint covariance of these estimates, and whether one or two clusters carry each."""
        parts = [part for part in parts if part.labels]
        lone = np.zeros(sum(len(part.labels) for part in parts), dtype=bool)
        if not parts:
            return np.empty((0, 0)), lone
        design, errors = parts[0].sample.design, [self._errors(part) for part in parts]
        inflation = np.ones(design.n)
        if self.jackknife:
            inflation /= 1 - np.bincount(self.clusters[0], design.weights)[self.clusters[0]] / design.n

        weighers = [part.weigher() for part in parts]
        width = max(len(part.columns) for part in parts)

        def contributions(rows: slice) -> Floats:
            """Three arrays of estimates by rows: the weights, the errors' influence, and the covariates'."""
            found = []
            for weigh, error in zip(weighers, errors):
                weights, sampling = weigh(rows)
                sampling = np.zeros_like(weights) if sampling is None else sampling * inflation[rows]
                found.append([weights, weights * error[rows], sampling])
            return np.concatenate(found, axis=1)

        def meat(rows: slice) -> Floats:
            _, noise, sampling = contributions(rows)
            if self.kind == "nonrobust":  # every row has the same stand-in for its error, which has no sign
                return noise @ noise.T + sampling @ sampling.T
            return sandwich.S_white_simple((noise + sampling).T)

        def weights_and_influence(rows: slice) -> Floats:
            weights, noise, sampling = contributions(rows)
            return np.array([weights, noise + sampling])

        if self.kind not in ("cluster", "HAC"):
            if (only := parts[0]).loadings is not None and len(parts) == 1 and _is_cheaper_by_columns(only):
                weighted = Sample(design, only.sample.basis, only.residual, (only.sample.roots * errors[0]) ** 2)
                return only.loadings @ weighted.gram(only.columns)[1:, 1:] @ only.loadings.T, lone
            return sum_over_rows(design.n, width, meat), lone
        weights, influence = by_rows((2, len(lone)), design.n, width, weights_and_influence)
        total = self._of_dependent_rows(influence, design.time)
        if self.clusters:
            masses = cluster_sums(np.square(weights, out=weights), self.clusters[0])
            lone = np.square(masses).sum(axis=1) > _LONE_CLUSTERS * masses.sum(axis=1) ** 2
            if self.is_default:  # one or two clusters fit such an estimate exactly, and their errors cancel
                independent = masses.sum(axis=1) * (parts[0].residual @ parts[0].residual) / parts[0].fit.df
                total[lone, lone] = np.maximum(total.diagonal(), independent)[lone]
        return total, lone
