"""Several ways in which errors may be correlated at once, such as within firms and within years."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from plmstruct.arrays import TINY, Floats, Ints
from plmstruct.data.design import compact
from plmstruct.dependence.base import ByRows, Dependence
from plmstruct.dependence.clusters import Clusters

if TYPE_CHECKING:
    from plmstruct.fitting.reml import Fit


@dataclass(frozen=True, eq=False)
class SeveralWays(Dependence):
    """The first way gives the units and the degrees of freedom.

    The multi-way covariance is the sum of the K one-way ones, less K - 1 times that of their common cells (Cameron,
    Gelbach and Miller 2011). It is often indefinite. So a variance is the largest of that and the one-way variances
    (MacKinnon, Nielsen and Webb 2024), and the correlations are those of the sum.
    """

    parts: tuple[Clusters, ...]
    as_in_statsmodels: bool = False  # then the multi-way covariance is kept wherever it is one

    @property
    def ways(self) -> tuple[Clusters, ...]:
        return self.parts

    @property
    def cov_type(self) -> str:  # type: ignore[override]
        return self.ways[0].cov_type

    @property
    def units(self) -> Ints:
        return self.ways[0].units

    @property
    def df(self) -> float:
        return self.ways[0].df

    @property
    def description(self) -> str:
        return "; ".join(way.description for way in self.ways)

    @property
    def caveats(self) -> list[str]:
        return self.ways[0].caveats

    @property
    def statsmodels_options(self) -> dict[str, Any]:
        if not self.as_in_statsmodels:
            return self.ways[0].statsmodels_options
        return {"cov_type": "cluster", "cov_kwds": {"groups": np.column_stack([way.codes for way in self.ways])}}

    @cached_property
    def _cells(self) -> Clusters:
        codes = functools.reduce(lambda a, b: compact(a * len(a) + b), (way.codes for way in self.ways))
        return Clusters(codes, max(codes.max() + 1, 2), self.ways[-1].power)

    def sum_over_units(self, values: ByRows, width: int, work: Callable[[Floats], Any]) -> Any:
        return self.ways[0].sum_over_units(values, width, work)

    def leave_out(self, fit: "Fit", residual: Floats) -> Floats:
        return self.ways[0].leave_out(fit, residual)

    def _largest(self, one_way: Floats, of_cells: Floats) -> Floats:
        return np.maximum(one_way.max(axis=0), one_way.sum(axis=0) - (len(one_way) - 1) * of_cells)

    def variances(self, influence: ByRows, width: int) -> Floats:
        one_way = np.array([way.variances(influence, width) for way in self.ways])
        return self._largest(one_way, self._cells.variances(influence, width))

    def raised(self, covariance: Floats, influence: ByRows, width: int) -> Floats:
        factors = np.sqrt(self.variances(influence, width) / (covariance.diagonal() + TINY))
        return covariance * np.outer(factors, factors)

    def covariance(self, influence: ByRows, width: int) -> Floats:
        one_way = np.array([way.covariance(influence, width) for way in self.ways])
        of_cells = self._cells.covariance(influence, width)
        total = one_way.sum(axis=0)
        errors = np.sqrt(total.diagonal()) + TINY
        multi_way = total - (len(one_way) - 1) * of_cells
        if self.as_in_statsmodels and np.linalg.eigvalsh(multi_way / np.outer(errors, errors))[0] > -1e-9:
            return multi_way
        factors = np.sqrt(self._largest(one_way.diagonal(axis1=1, axis2=2), of_cells.diagonal())) / errors
        return total * np.outer(factors, factors)

    def rows_per_value(self, x: Floats) -> float:
        return max(way.rows_per_value(x) for way in self.ways)
