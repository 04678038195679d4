"""Generalised linear models, by Newton's method: each step is a penalised fit to a working response.

With each row's score u and information w, the first and minus the second derivative of its log-likelihood in the
linear predictor, the working response is the predictor plus u / w, and its weight is w.
"""

from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from plmstruct.arrays import TINY, Floats
from plmstruct.basis.functions import Basis
from plmstruct.data.design import Design
from plmstruct.fitting.reml import Fit
from plmstruct.fitting.sample import Sample
from plmstruct.likelihoods.base import Likelihood

DIVERGING = 0.01  # a move of the linear predictor, by a step that no longer raises the likelihood
_LEAST_INFORMATION = 1e-9  # of a row that is predicted perfectly, over the typical one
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

    def deviation_per_score(self, predictor: Floats) -> Floats:
        """y less its mean, over the score."""
        return np.ones_like(predictor)

    @abstractmethod
    def bend(self, predictor: Floats) -> Floats:
        """The mean's second derivative over its first."""

    def known_scale(self, design: Design) -> float | None:
        """None, so that tests allow for overdispersion."""
        return None

    def sample(self, design: Design, basis: Basis, predictor: Floats | None = None) -> Sample:
        """A floor under the information keeps a separating column from passing for a collinear one.

        It only shortens the steps, and leaves the scores, and so the solution, as they are.
        """
        link = self.statsmodels.link
        if predictor is None:
            predictor = link(self.starting_mean(design.y))
        score, information = self.derivatives(design.y, predictor)
        typical = self.slope(link(design.y.mean(keepdims=True)))
        floor = _LEAST_INFORMATION * np.where(design.y > 0, np.minimum(design.y, typical), typical)
        weights = design.row_weights
        return Working(self, design, basis, predictor, weights * score, weights * information, weights * floor)

    def moved(self, fit: Fit, design: Design) -> Fit:
        """Newton's method starts from the fit's predictions, unless they lack absorbed effects."""
        if design.absorb:
            return super().moved(fit, design)
        basis = fit.sample.basis
        predictor = basis.combine(design.values, fit.columns, fit.coefficients) + design.offsets
        return fit.on(self.sample(design, basis, predictor.clip(fit.predictor.min(), fit.predictor.max())))

    def log_likelihood(self, fit: Fit, weights: Floats) -> float:
        return float(self.statsmodels.loglike(fit.sample.design.y, self.fitted(fit), freq_weights=weights))

    def dispersion(self, squares: float, df: float) -> float:
        return 1.0

    def fit_statistics(self, fit: Fit, explained: float, adjusted: float) -> list[tuple[str, str]]:
        return [("Family:", self.name), ("Deviance explained:", f"{explained:.3f}")]

    def scale_note(self, fit: Fit, response: str) -> str:
        return f"The verdict and the slopes are on the scale of the {self.link_name} link."

    @cached_property
    def statsmodels(self) -> Any:
        from statsmodels.genmod import families

        return self._family_in(families)

    @abstractmethod
    def _family_in(self, families: Any) -> Any: ...


class Working(Sample):
    """The sample of one Newton step. The score and the information include the rows' weights."""

    def __init__(
        self,
        likelihood: GLM,
        design: Design,
        basis: Basis,
        predictor: Floats,
        score: Floats,
        information: Floats,
        floor: Floats | float,
    ) -> None:
        self._likelihood = likelihood
        self._predictor = predictor
        self._score = score
        self._information = information
        weights = np.maximum(information, floor)
        response = predictor - design.offsets + score / weights
        super().__init__(design, basis, response, weights, known_scale=likelihood.known_scale(design))
        # Pearson's dispersion is the mean of u^2 / w. A few rows with tiny means can make that huge, and a few with
        # large ones can hold all the overdispersion that matters. A score's variance follows sum u^2 / sum w.
        self.scale_factor = float(score @ score / weights.sum() / (np.mean(score**2 / weights) + TINY))

    @property
    def response_units(self) -> Floats:
        """The residual is about the score over ``roots``."""
        return self._likelihood.deviation_per_score(self._predictor) * self.roots / self.design.row_weights

    def loss(self, fit: Fit) -> float:
        return -2 * self._likelihood.log_likelihood(fit, self.design.row_weights)

    def bias_residual(self, fit: Fit, scale: float, edf: float) -> Floats:
        """Each score gains half the leverage times the mean's bend (Cordeiro and McCullagh 1991; Firth 1993)."""
        return scale * fit.leverage * self._likelihood.bend(self._predictor) / (2 * self.roots)

    def _information_in(self, step: Floats) -> float:
        return float(self._information @ step**2)

    def is_diverging(self, fit: Fit) -> bool:
        return bool(np.abs(fit.predictor - self._predictor).max() > DIVERGING)

    def next_step(self, fit: Fit, tolerance: float) -> Sample | None:
        step = fit.predictor - self._predictor
        total_weight = self.n * self.mean_weight
        mean_square = abs(self._information_in(step)) / total_weight
        # What a step leaves is about its square, and must be lost in the noise or it would pass for curvature.
        if mean_square < tolerance**2 and mean_square**2 * total_weight < fit.scale:
            return None
        predictor = self._predictor + step.clip(-_LONGEST_STEP, _LONGEST_STEP)
        return self._about(predictor, is_final=tolerance == 0 and not fit.terms)

    def _about(self, predictor: Floats, is_final: bool) -> Sample:
        """``is_final`` marks the last step of a model with no penalty, which should match other programs."""
        return self._likelihood.sample(self.design, self.basis, predictor)
