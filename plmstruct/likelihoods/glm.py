"""Generalised linear models, by Newton's method: each step is a penalised fit to a working response.

With each row's score u and information w, the first and minus the second derivative of its log-likelihood in the
linear predictor, the working response is the predictor plus u / w, and its weight is w.
"""

from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from plmstruct.arrays import Floats, Mask
from plmstruct.basis.functions import Basis
from plmstruct.data.design import Design
from plmstruct.fitting.reml import Fit
from plmstruct.fitting.sample import Sample
from plmstruct.likelihoods.base import Likelihood

_LEAST_MEAN = 1e-8  # a mean keeps this share of the typical distance from a bound, so coefficients stay finite
_LONGEST_STEP = 3.0  # of a row's linear predictor
_LARGEST_PREDICTOR = 300  # beyond it, the links overflow


class GLM(Likelihood):
    plain_cov_type = "HC0"  # statsmodels corrects no GLM for leverage

    @abstractmethod
    def starting_mean(self, y: Floats) -> Floats: ...

    def mean(self, predictor: Floats) -> Floats:
        return self.statsmodels.link.inverse(predictor.clip(-_LARGEST_PREDICTOR, _LARGEST_PREDICTOR))

    def slope(self, predictor: Floats) -> Floats:
        return self.statsmodels.link.inverse_deriv(predictor.clip(-_LARGEST_PREDICTOR, _LARGEST_PREDICTOR))

    def derivatives(self, y: Floats, predictor: Floats) -> tuple[Floats, Floats]:
        """Each row's score and information. These are those of a canonical link."""
        return y - self.mean(predictor), self.slope(predictor)

    def known_scale(self, design: Design) -> float | None:
        """None, so that tests allow for overdispersion."""
        return None

    def sample(self, design: Design, basis: Basis, predictor: Floats | None = None) -> Sample:
        link = self.statsmodels.link
        if predictor is None:
            predictor = link(self.starting_mean(design.y))
        typical = design.y.mean()
        highest = min(self.bounds[1] * (1 - _LEAST_MEAN * abs(1 - typical)), design.y.max() / _LEAST_MEAN)
        return _Working(self, design, basis, predictor.clip(*link(np.array([_LEAST_MEAN * typical, highest]))))

    def moved(self, fit: Fit, design: Design) -> Fit:
        """Newton's method starts from the fit's predictions, unless they lack absorbed effects."""
        if design.absorb:
            return super().moved(fit, design)
        basis = fit.sample.basis
        predictor = basis.combine(design.values, fit.columns, fit.coefficients) + design.offsets
        return fit.on(self.sample(design, basis, predictor.clip(fit.predictor.min(), fit.predictor.max())))

    def log_likelihood(self, y: Floats, mean: Floats, weights: Floats) -> float:
        return float(self.statsmodels.loglike(y, mean, freq_weights=weights))

    def dispersion(self, squares: float, df: float) -> float:
        return 1.0

    def fit_statistics(self, explained: float, adjusted: float) -> list[tuple[str, str]]:
        return [("Family:", self.name), ("Deviance explained:", f"{explained:.3f}")]

    def scale_note(self, fit: Fit, response: str) -> str:
        return f"The verdict and the slopes are on the scale of the {self.link_name} link."

    @cached_property
    def statsmodels(self) -> Any:
        from statsmodels.genmod import families

        return self._family_in(families)

    @abstractmethod
    def _family_in(self, families: Any) -> Any: ...


class _Working(Sample):
    """The sample of one Newton step."""

    def __init__(self, likelihood: GLM, design: Design, basis: Basis, predictor: Floats) -> None:
        score, self._information = likelihood.derivatives(design.y, predictor)
        response = predictor - design.offsets + score / self._information
        weights = self._information * design.row_weights
        super().__init__(design, basis, response, weights, known_scale=likelihood.known_scale(design))
        self._likelihood = likelihood
        self._predictor = predictor

    @property
    def separated(self) -> Mask:
        return self._information <= 100 * _LEAST_MEAN * self._information.mean()

    @property
    def response_units(self) -> Floats:
        """y less its mean is the score times V(mean) / slope, and the residual is about score * roots / information."""
        likelihood = self._likelihood
        variance = likelihood.statsmodels.variance(likelihood.mean(self._predictor))
        return variance / likelihood.slope(self._predictor) * self._information / self.roots

    def next_step(self, fit: Fit, tolerance: float) -> Sample | None:
        step = fit.predictor - self._predictor
        size = np.sqrt(np.average(step**2, weights=self.roots**2 * ~self.separated))
        # What a step leaves is about its square, and must be lost in the noise or it would pass for curvature.
        if size < tolerance and size**4 * self.n * self.mean_weight < fit.scale:
            return None
        predictor = self._predictor + step.clip(-_LONGEST_STEP, _LONGEST_STEP)
        return self._likelihood.sample(self.design, self.basis, predictor)
