"""A rough model of the error's variance, to weight the search by.

Any weights that depend on the covariates alone leave a test valid, and these make it far sharper where a few noisy rows
would drown the rest. Estimates never use them.
"""

from dataclasses import dataclass

import numpy as np

from plmstruct.arrays import Floats, Ints
from plmstruct.basis.functions import CONSTANT, as_array, column_of
from plmstruct.fitting.reml import Fit
from plmstruct.fitting.sample import Sample, predict

_ROWS_FOR_A_COLUMN = 20
_MOST_COLUMNS = 60
_LEAST_SPREAD = 0.6  # of the log variance; with less, weights gain too little to pay for their noise
_MOST_RATIO = 3.0  # of the log variance, either side of its mean


@dataclass(frozen=True)
class LogVariance:
    columns: Ints
    coefficients: Floats

    @classmethod
    def of(cls, fit: Fit, variables: tuple[int, ...]) -> "LogVariance | None":
        """None if the variance is nearly constant."""
        sample, basis = fit.sample, fit.sample.basis
        functions = [
            f for degree in (1, 2) for v in variables if not basis.has_levels(v) for f in basis.of_degree(v, degree)
        ]
        columns = as_array([CONSTANT, *map(column_of, functions[: min(sample.n // _ROWS_FOR_A_COLUMN, _MOST_COLUMNS)])])
        matrix, sizes = basis.evaluate(sample.design.values, columns), np.log(fit.residual**2 / fit.scale + 0.01)
        sizes -= sizes.mean()
        coefficients = np.linalg.solve(matrix @ matrix.T + 1e-3 * np.eye(len(matrix)), matrix @ sizes)
        spread, noise = np.mean((coefficients @ matrix) ** 2), sizes.var() * len(matrix) / sample.n
        return cls(columns, coefficients * (1 - noise / spread)) if spread - 2 * noise > _LEAST_SPREAD**2 else None

    def applied_to(self, fit: Fit) -> Fit:
        sample = fit.sample
        logs = predict(sample.basis, sample.design.values, self.columns, self.coefficients)
        weights = sample.roots**2 * np.exp(-logs.clip(-_MOST_RATIO, _MOST_RATIO))
        return fit.on(
            Sample(sample.design, sample.basis, sample.response, weights / weights.mean(), sample.centre, sample.unit)
        )
