"""Covariance types, under statsmodels' names and keywords."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.stats import sandwich_covariance

from plmstruct.arrays import Floats, Ints, cluster_sums
from plmstruct.data.design import Design, Source
from plmstruct.errors import check_choice, check_count

_KEYWORDS = {
    "nonrobust": (),
    "HC0": (),
    "HC1": (),
    "HC2": (),
    "HC3": (),
    "cluster": ("groups", "use_correction", "df_correction", "jackknife"),
    "HAC": ("maxlags", "kernel", "weights_func", "use_correction"),
}
_LEVERAGE_POWER = {"HC2": 0.5, "HC3": 1.0}


@dataclass(frozen=True)
class Covariance:
    kind: str
    keywords: dict[str, Any] = field(default_factory=dict)
    clusters: tuple[Ints, ...] = ()
    is_default: bool = False  # our cluster default, which need not equal statsmodels

    @classmethod
    def of(
        cls, cov_type: str | None, cov_kwds: Mapping[str, Any] | None, design: Design, source: Source
    ) -> "Covariance":
        keywords = dict(cov_kwds or {})
        kind = cov_type or ("cluster" if design.clusters or "groups" in keywords else "HC3")
        kind = {name.lower(): name for name in _KEYWORDS}.get(str(kind).lower(), kind)
        check_choice(kind, list(_KEYWORDS), "cov_type")
        if unknown := sorted(keywords.keys() - set(_KEYWORDS[kind])):
            raise ValueError(
                f"cov_kwds: {unknown[0]!r} does not apply to cov_type={kind!r}, which takes {_KEYWORDS[kind]}."
            )
        if kind == "HAC":
            if "maxlags" not in keywords:
                raise ValueError("cov_type='HAC' needs cov_kwds={'maxlags': ...}.")
            check_count(keywords["maxlags"], "cov_kwds['maxlags']", 0)
            window = keywords.pop("weights_func", None) or keywords.get("kernel", "bartlett")
            if not callable(window):
                check_choice(window, list(sandwich_covariance.kernel_dict), "cov_kwds['kernel']")
            return cls(kind, keywords | {"kernel": window})
        if kind != "cluster":
            return cls(kind)
        given = keywords.pop("groups", None)
        clusters = design.clusters if given is None else source.labels(given, "cov_kwds['groups']")
        if not clusters:
            raise ValueError("cov_type='cluster' needs groups: pass groups= to fit, or cov_kwds={'groups': ...}.")
        if keywords.setdefault("jackknife", cov_type is None and len(clusters) == 1) and len(clusters) > 1:
            raise ValueError("cov_kwds: the jackknife needs one-way groups.")
        return cls(kind, keywords, clusters, is_default=cov_type is None)

    @property
    def jackknife(self) -> bool:
        return bool(self.keywords.get("jackknife"))

    @property
    def leverage_power(self) -> float:
        return _LEVERAGE_POWER.get(self.kind, 0.0)

    @property
    def counts(self) -> list[int]:
        return [int(codes.max()) + 1 for codes in self.clusters]

    @property
    def couples_blocks(self) -> bool:
        """Whether it needs every row's influence at once."""
        return self.kind == "HAC" or len(self.clusters) > 1

    @property
    def description(self) -> str:
        if self.kind == "cluster":
            return f"cluster{' jackknife' * self.jackknife} ({', '.join(f'{count:,}' for count in self.counts)})"
        return f"HAC ({self.keywords['maxlags']} lags)" if self.kind == "HAC" else self.kind

    def df(self, df_resid: int) -> int:
        return min(self.counts) - 1 if self.clusters and self.keywords.get("df_correction", True) else df_resid

    def row_factor(self, n: int, df: int) -> float:
        """The small-sample correction that depends on how many columns were fitted."""
        if self.kind == "cluster":
            return (n - 1) / df if self.keywords.get("use_correction", True) else 1.0
        return n / df if self.kind == "HC1" or self.keywords.get("use_correction") else 1.0

    def cluster_factor(self, count: int) -> float:
        if self.jackknife:
            return (count - 1) / count
        return count / (count - 1) if self.keywords.get("use_correction", True) else 1.0

    def from_influence(self, influence: Floats) -> Floats:
        """For the types that couple blocks; ``influence`` is estimates by rows."""
        if self.kind == "HAC":
            window, lags = self.keywords["kernel"], min(self.keywords["maxlags"], 10 * influence.shape[1])
            return sandwich_covariance.S_hac_simple(
                influence.T, lags, sandwich_covariance.kernel_dict.get(window, window)
            )
        first, second = self.clusters
        cells = pd.factorize(first * self.counts[1] + second)[0]
        sums = [cluster_sums(influence, codes) for codes in (first, second, cells)]
        parts = [self.cluster_factor(part.shape[1]) * part @ part.T for part in sums]
        covariance = parts[0] + parts[1] - parts[2]
        # The difference can fail to be a variance, as for dummies of one clustering; the sum is always one.
        failed = np.flatnonzero(covariance.diagonal() <= 0)
        covariance[failed, failed] += parts[2][failed, failed]
        return covariance
