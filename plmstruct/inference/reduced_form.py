"""The instruments' strength, and the test of a slope that holds however weak they are."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from plmstruct.arrays import TINY, Floats

_WEAK = 23.1  # the effective F below which Montiel Olea and Pflueger (2013) cannot rule out a bias of 10%
_PER_INSTRUMENT = 3.0  # added for each further one: the bias over the standard error is about sqrt(count / F)
_ANGLES = np.linspace(-np.pi / 2, np.pi / 2, 401)


@dataclass(frozen=True, kw_only=True)
class ReducedForm:
    coefficients: Floats  # of the instruments: a row for the outcome, and one for the treatment
    covariance: Floats  # of those, with four axes
    sandwiches: Floats  # of the instruments' coefficients on the outcome, the treatment and the structural error
    df: float
    effective_f: float

    @property
    def count(self) -> int:
        return self.coefficients.shape[1]

    @property
    def is_weak(self) -> bool:
        return self.effective_f < _WEAK + _PER_INSTRUMENT * (self.count - 1)

    def p_values(self, mixes: Floats) -> Floats:
        """Anderson and Rubin's test that the instruments do not move a y + b d, for each row (a, b) of ``mixes``."""
        effects = mixes @ self.coefficients
        covariances = np.einsum("ma,aibj,mb->mij", mixes, self.covariance, mixes, optimize=True)
        # With more instruments than clusters they are singular, but the effects lie in their span.
        ridges = (1e-13 * covariances.trace(axis1=1, axis2=2) + TINY)[:, None, None] * np.eye(self.count)
        wald = np.sum(effects * np.linalg.solve(covariances + ridges, effects[:, :, None])[:, :, 0], axis=1)
        return special.fdtrc(self.count, self.df, wald.clip(0) / self.count)

    def interval(self, alpha: float) -> tuple[float, float]:
        """The ends of the set of slopes that the test accepts: infinite if it is unbounded, NaN if it is empty."""
        outcome, treatment = self.coefficients
        slope = outcome @ treatment / (treatment @ treatment)
        variance = np.einsum("a,aibi,b", [1, -slope], self.covariance, [1, -slope]) / (treatment @ treatment)
        step = np.sqrt(max(variance, 1e-12 * slope**2))

        def excess(angles: Floats) -> Floats:
            """At the slopes ``slope + step * tan(angles)``, which reach infinity."""
            mixes = np.column_stack([np.cos(angles), -slope * np.cos(angles) - step * np.sin(angles)])
            return self.p_values(mixes) - alpha

        def crossing(before: int) -> float:
            angle = optimize.brentq(lambda a: excess(np.array([a]))[0], _ANGLES[before], _ANGLES[before + 1])
            return slope + step * np.tan(angle)

        accepted = np.flatnonzero(excess(_ANGLES) > 0)
        if not len(accepted):
            return np.nan, np.nan
        if accepted[0] == 0 or accepted[-1] == len(_ANGLES) - 1:
            return -np.inf, np.inf
        return crossing(accepted[0] - 1), crossing(accepted[-1])

    def hansen(self) -> tuple[float, float]:
        """J, the least of g'S^-1 g over the slope b, where g = outcome - b treatment; and its p-value."""
        if self.count == 1:
            return np.nan, np.nan
        products = self.coefficients @ np.linalg.pinv(self.sandwiches[2], hermitian=True) @ self.coefficients.T
        j = max(products[0, 0] - products[0, 1] ** 2 / (products[1, 1] + TINY), 0)
        return j, special.chdtrc(self.count - 1, j)

    def notes(self, label: str) -> Iterator[str]:
        if self.is_weak:
            yield (
                f"The instruments may be weak (effective F = {self.effective_f:.1f}), so the interval and "
                f"p-value of {label} are Anderson and Rubin's; its standard error is unreliable."
            )
        if self.count > 1 and np.isnan(self.interval(0.05)[0]):
            yield (
                f"The instruments disagree: no one slope of {label} fits them all at the 5% level. One of them may be "
                "invalid, or the effect may differ between the rows that they move."
            )
