"""Clusters of rows whose errors may be correlated in any way."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from plmstruct.arrays import Floats, Ints, sums_of_squares
from plmstruct.chunks import chunks_of, lower_times, sum_in_threads
from plmstruct.data.design import compact
from plmstruct.dependence.base import ByRows, Dependence
from plmstruct.kernels.groups import jackknife_residuals

if TYPE_CHECKING:
    from plmstruct.fitting.reml import Fit

FEW_CLUSTERS = 10


@dataclass(frozen=True, eq=False)
class Clusters(Dependence):
    """The covariance is multiplied by (G / (G - 1))^power: 1 is the usual correction, and -1 the jackknife's."""

    codes: Ints
    count: int  # G, the clusters that carry information
    power: int = 0
    cov_type = "cluster"

    @property
    def units(self) -> Ints:
        return self.codes

    @property
    def df(self) -> float:
        return self.count - 1

    @property
    def description(self) -> str:
        return f"{self.count:,}"

    @property
    def caveats(self) -> list[str]:
        if self.count >= FEW_CLUSTERS:
            return []
        return [
            f"Standard errors rest on only {self.count} clusters. If rows are independent, use fit_plm(cov_type='HC3')."
        ]

    @property
    def statsmodels_options(self) -> dict[str, Any]:
        return {"cov_type": "cluster", "cov_kwds": {"groups": self.codes}}

    def is_same_as(self, codes: Ints) -> bool:
        return np.array_equal(compact(self.codes), compact(codes))

    @cached_property
    def _order(self) -> Ints:
        return np.argsort(self.codes, kind="stable")

    def _chunks(self, width: int) -> list[tuple[Ints, Ints]]:
        """Chunks that split no cluster: each one's rows, cluster by cluster, and the clusters' bounds among them."""
        bounds = np.append(0, np.bincount(self.codes).cumsum())
        even_cuts = [0, *(rows.stop for rows in chunks_of(len(self.codes), width))]
        cuts = np.unique(np.searchsorted(bounds, even_cuts))
        return [
            (self._order[bounds[first] : bounds[last]], bounds[first : last + 1] - bounds[first])
            for first, last in itertools.pairwise(cuts)
        ]

    def sum_over_units(self, values: ByRows, width: int, work: Callable[[Floats], Any]) -> Any:
        def on_chunk(chunk: tuple[Ints, Ints]) -> Any:
            rows, bounds = chunk
            return work(np.add.reduceat(values(rows), bounds[:-1], axis=1))

        return sum_in_threads(on_chunk, self._chunks(width))

    def leave_out(self, fit: "Fit", residual: Floats) -> Floats:
        """Absorbed effects that are not nested in the clusters are allowed for by their mean leverage."""
        known = fit.found.left_out
        if known and known[0] is self.codes and residual is fit.residual:
            return known[1]
        read = fit.sample.reader(fit.columns)
        errors = np.empty(len(residual))
        leverage = np.empty(len(residual))

        def fill(chunk: tuple[Ints, Ints]) -> int:
            rows, bounds = chunk
            orthonormal = lower_times(fit.root, read(rows), in_threads=False).T.copy()
            leverage[rows] = sums_of_squares(orthonormal)
            own = residual[rows]
            jackknife_residuals(orthonormal, bounds, own)
            errors[rows] = own
            return 0

        sum_in_threads(fill, self._chunks(len(fit.columns)))
        rows = int(fit.sample.design.informative.sum())
        errors *= np.sqrt(rows / max(rows - fit.sample.absorbed_across(self.codes), 1))
        if residual is fit.residual:
            fit.found.left_out = self.codes, errors
        fit.found.leverage = leverage
        return errors

    def covariance(self, influence: ByRows, width: int) -> Floats:
        return super().covariance(influence, width) * (self.count / (self.count - 1)) ** self.power

    def rows_per_value(self, x: Floats) -> float:
        by_cluster = np.empty(self.codes.max() + 1)
        by_cluster[self.codes] = x
        return len(x) / len(by_cluster) if np.array_equal(by_cluster[self.codes], x) else 1.0
