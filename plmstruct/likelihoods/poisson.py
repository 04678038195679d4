"""Counts, and other responses that are not negative, under a log link."""

import math
import re
from typing import Any, ClassVar

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.data.design import Design
from plmstruct.fitting.reml import Fit
from plmstruct.likelihoods.glm import GLM


class Poisson(GLM):
    name = "poisson"
    link_name = "log"
    scales: ClassVar[tuple[str, ...]] = ("link", "response", "ratio")
    row_options: ClassVar[tuple[str, ...]] = ("exposure",)
    bounds = (0.0, math.inf)
    allowed_values = "that are not negative"
    stuck_groups = "only zeros"

    def _family_in(self, families: Any) -> Any:
        return families.Poisson()

    def starting_mean(self, y: Floats) -> Floats:
        return (y + y.mean()) / 2

    def bend(self, predictor: Floats) -> Floats:
        return np.ones_like(predictor)

    def ratio_name(self, design: Design) -> str:
        """None for an amount, such as a flow of trade, or where a slope is an elasticity."""
        is_count = not (design.y % 1).any() and not any(re.match(r"(np\.)?log\w*\(", name) for name in design.names)
        return "rate ratio" if is_count or design.offset is not None else ""

    def common_level(self, fit: Fit, effects: Floats) -> float:
        """The one that leaves the mean response as it is."""
        weights = fit.sample.design.row_weights
        return float(np.log(weights @ np.exp(fit.predictor) / (weights @ np.exp(fit.predictor - effects))))
