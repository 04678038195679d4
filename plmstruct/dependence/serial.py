"""Errors whose correlation fades with the distance in time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from statsmodels.stats import sandwich_covariance

from plmstruct.arrays import TINY, Floats, Ints, cluster_sums, sums_of_squares
from plmstruct.chunks import by_rows
from plmstruct.dependence.base import ByRows
from plmstruct.dependence.clusters import Clusters

_MIN_RUNS = 12


def andrews_lags(time: Ints, scores: Floats) -> int:
    """Andrews' (1991) Bartlett bandwidth, from an AR(1) fit to each row of ``scores``, summed by period.

    It is at least Newey and West's (1994), and leaves twelve runs of periods.
    """
    series = cluster_sums(scores, time)
    periods = series.shape[1]
    rho = (np.sum(series[:, 1:] * series[:, :-1], axis=1) / (sums_of_squares(series) + TINY)).clip(-0.97, 0.97)
    long_run = (1 + rho) / (1 - rho)  # variance, of a series with the variance one
    alpha = np.sum((long_run * 2 * rho / (1 - rho**2)) ** 2) / (np.sum(long_run**2) + TINY)
    andrews = 1.1447 * (alpha * periods) ** (1 / 3)
    newey_west = 4 * (periods / 100) ** (2 / 9)
    return int(min(max(andrews, newey_west), periods / _MIN_RUNS))


@dataclass(frozen=True, eq=False, kw_only=True)
class Serial(Clusters):
    """The covariance is HAC, on the sums by period. As units, runs of ``lags + 1`` periods count as independent."""

    time: Ints  # each row's period
    lags: int
    kernel: Callable[[int], Floats]
    cov_type = "HAC"

    @classmethod
    def of(cls, time: Ints, lags: int, kernel: Any = sandwich_covariance.weights_bartlett) -> "Serial":
        runs = time // (lags + 1)
        return cls(runs, runs.max() + 1, time=time, lags=lags, kernel=kernel)

    @property
    def df(self) -> float:
        """The Bartlett kernel's equivalent degrees of freedom."""
        return 1.5 * self.time.max() / (self.lags + 1)

    @property
    def description(self) -> str:
        return f"{self.lags} lags"

    @property
    def caveats(self) -> list[str]:
        return []

    @property
    def statsmodels_options(self) -> dict[str, Any]:
        if (np.diff(self.time) == 1).all():
            return {"cov_type": "HAC", "cov_kwds": {"maxlags": self.lags, "use_correction": True}}
        keywords = {"maxlags": self.lags, "time": self.time, "use_correction": "hac"}
        return {"cov_type": "hac-groupsum", "cov_kwds": keywords}

    def covariance(self, influence: ByRows, width: int) -> Floats:
        count = len(influence(slice(0, 1)))
        by_period = cluster_sums(by_rows((count,), len(self.time), width, influence), self.time)
        lags = min(self.lags, 10 * len(self.time))  # statsmodels loops over the lags, though few have any pairs
        return sandwich_covariance.S_hac_simple(by_period.T, lags, self.kernel)
