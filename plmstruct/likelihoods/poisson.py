"""Counts, and other responses that are not negative, under a log link."""

import math
from typing import Any

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.fitting.reml import Fit
from plmstruct.likelihoods.glm import GLM


class Poisson(GLM):
    name = "poisson"
    link_name = "log"
    ratio_name = "rate ratio"
    bounds = (0.0, math.inf)
    allowed_values = "that are not negative"
    stuck_groups = "only zeros"

    def _family_in(self, families: Any) -> Any:
        return families.Poisson()

    def starting_mean(self, y: Floats) -> Floats:
        return (y + y.mean()) / 2

    def common_level(self, fit: Fit, effects: Floats) -> float:
        """The one that leaves the mean response as it is."""
        weights = fit.sample.design.row_weights
        return float(np.log(weights @ np.exp(fit.predictor) / (weights @ np.exp(fit.predictor - effects))))
