"""The Dependence interface, and its case of independent rows.

The rows fall into *units* whose errors are independent of one another. Every sandwich variance in the package, in
tests, smoothing and intervals alike, is a sum over those units that is formed here.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from plmstruct.arrays import TINY, Floats, Ints, Rows, sums_of_squares
from plmstruct.chunks import sum_over_rows

if TYPE_CHECKING:
    from plmstruct.fitting.reml import Fit

FITTED_EXACTLY = 1e-7  # one less the leverage, below which a row has no residual

ByRows = Callable[[Rows], Floats]  # from some rows to a matrix of estimates by those rows


class Dependence(ABC):
    """In each method, ``width`` is the number of columns that a ``ByRows`` reads; it sets the size of a chunk."""

    cov_type: ClassVar[str]  # statsmodels' name for the default covariance
    has_own_correction: ClassVar[bool] = False  # for small samples; then a plain model's residuals need no other

    @property
    @abstractmethod
    def units(self) -> Ints:
        """Each row's unit, numbered from 0. A resample takes whole units."""

    @abstractmethod
    def sum_over_units(self, values: ByRows, width: int, work: Callable[[Floats], Any]) -> Any:
        """The sum of ``work(S)`` over chunks of units, where S holds the sums of ``values``, as estimates by units."""

    @abstractmethod
    def leave_out(self, fit: "Fit", residual: Floats) -> Floats:
        """Each unit's residuals from the fit without that unit: (I - H)^-1 e, with H its block of the hat matrix."""

    def unshrunk(self, fit: "Fit") -> Floats:
        """Residuals with about the errors' variance, which would be (I - H)^-1/2 e (Bell and McCaffrey 2002).

        The mean of e and (I - H)^-1 e equals that to first order in H, and is never smaller.
        """
        return (fit.residual + self.leave_out(fit, fit.residual)) / 2

    def penalised_variance(self, fit: "Fit") -> float:
        """The sum of the sandwich variances of the penalised columns' orthogonal effects."""
        return float(fit.sandwich_variances(fit.root[fit.unpenalised :]).sum())

    @property
    def ways(self) -> tuple[Any, ...]:
        """The one-way dependences that it is made of."""
        return (self,)

    @property
    def df(self) -> float:
        """The most degrees of freedom that a variance can have."""
        return math.inf

    @property
    def description(self) -> str:
        """What follows the covariance's name in a summary, in brackets."""
        return ""

    @property
    def caveats(self) -> list[str]:
        """What the user must know about any standard error."""
        return []

    @property
    def statsmodels_options(self) -> dict[str, Any]:
        """The arguments of statsmodels' ``fit`` for its nearest covariance. Independent rows need none."""
        return {}

    def covariance(self, influence: ByRows, width: int) -> Floats:
        """The sandwich: the sum over units of s s', where s is a unit's sum of the influence values."""
        return self.sum_over_units(influence, width, lambda sums: sums @ sums.T)

    def variances(self, influence: ByRows, width: int) -> Floats:
        """The diagonal of that sum."""
        return self.sum_over_units(influence, width, sums_of_squares)

    def raised(self, covariance: Floats, influence: ByRows, width: int) -> Floats:
        """The sum over units of s s', raised to allow for any correlation between the units."""
        return covariance

    def effective_units(self, deviations: ByRows, width: int) -> Floats:
        """For each estimate, (sum m)^2 / sum m^2, where m is a unit's part of its variance (Carter et al. 2017).

        ``deviations`` are the standard deviations that are expected of its influence values.
        """

        def moments(parts: Floats) -> Floats:
            return np.array([parts.sum(axis=1), sums_of_squares(parts)])

        total, squares = self.sum_over_units(lambda rows: deviations(rows) ** 2, width, moments)
        return total**2 / (squares + TINY**2)

    def rows_per_value(self, x: Floats) -> float:
        """The rows for each independent value of ``x``: a unit's mean size if ``x`` is constant in each, or else 1."""
        return 1.0


@dataclass(frozen=True)
class Independent(Dependence):
    """Each of ``n`` rows is a unit."""

    n: int
    cov_type = "HC3"

    @property
    def units(self) -> Ints:
        return np.arange(self.n)

    def sum_over_units(self, values: ByRows, width: int, work: Callable[[Floats], Any]) -> Any:
        return sum_over_rows(self.n, width, lambda rows: work(values(rows)))

    def leave_out(self, fit: "Fit", residual: Floats) -> Floats:
        return residual / (1 - fit.whole_leverage).clip(FITTED_EXACTLY)

    def unshrunk(self, fit: "Fit") -> Floats:
        return fit.residual / np.sqrt((1 - fit.whole_leverage).clip(FITTED_EXACTLY))

    def penalised_variance(self, fit: "Fit") -> float:
        """That is sum e^2 (h - h0), with the leverages h, and h0 on the unpenalised columns alone."""
        if fit.sample.has_further_scores:
            return super().penalised_variance(fit)
        width = fit.unpenalised
        on_unpenalised = fit.sample.squared_lengths(fit.columns[:width], fit.root[:width, :width])
        return float(fit.errors**2 @ (fit.leverage - on_unpenalised))
