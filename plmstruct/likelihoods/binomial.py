"""Events and shares: the logit and the probit."""

from typing import Any

import numpy as np
from scipy import special

from plmstruct.arrays import Floats
from plmstruct.data.design import Design
from plmstruct.fitting.reml import Fit
from plmstruct.likelihoods.glm import GLM


class Binomial(GLM):
    bounds = (0.0, 1.0)
    row_options = ("trials",)
    allowed_values = "between 0 and 1, booleans or two labels. For counts of successes, pass trials=, not weights="
    min_group_rows = 30  # the bias of a slope with a parameter for each group is of order 1 / rows
    stuck_groups = "one outcome"

    def starting_mean(self, y: Floats) -> Floats:
        return (y + 3 * y.mean()) / 4

    def known_scale(self, design: Design) -> float | None:
        """Pearson's estimate is unstable for a rare event, and a two-valued response needs none."""
        return 1.0 if design.weights is None and np.isin(design.y, (0, 1)).all() else None

    def log_likelihood(self, fit: Fit, weights: Floats) -> float:
        design = fit.sample.design
        if design.trials is None:
            return super().log_likelihood(fit, weights)
        successes = design.y * design.trials
        failures = design.trials - successes
        mean = self.fitted(fit)
        log_ways = -special.betaln(successes + 1, failures + 1) - np.log1p(design.trials)
        by_row = log_ways + special.xlogy(successes, mean) + special.xlog1py(failures, -mean)
        return float(by_row @ (weights / design.trials))

    def separates(self, fit: Fit) -> bool:
        return np.array_equal(fit.sample.design.y, fit.predictor > 0)


class Logit(Binomial):
    name = link_name = "logit"
    scales = ("link", "response", "ratio")

    def _family_in(self, families: Any) -> Any:
        return families.Binomial()

    def bend(self, predictor: Floats) -> Floats:
        return 1 - 2 * self.mean(predictor)

    def ratio_name(self, design: Design) -> str:
        return "odds ratio"

    def axis_label(self, response: str) -> str:
        return f"the log odds of {response}"


def _inverse_mills(z: Floats) -> Floats:
    """The normal density over the distribution function, in a form that holds far into the tails."""
    return np.sqrt(2 / np.pi) / special.erfcx(-z / np.sqrt(2))


class Probit(Binomial):
    name = link_name = "probit"

    def _family_in(self, families: Any) -> Any:
        return families.Binomial(families.links.Probit())

    def axis_label(self, response: str) -> str:
        return f"the probit of {response}"

    def bend(self, predictor: Floats) -> Floats:
        return -predictor

    def deviation_per_score(self, predictor: Floats) -> Floats:
        return 1 / (_inverse_mills(predictor) + _inverse_mills(-predictor))

    def derivatives(self, y: Floats, predictor: Floats) -> tuple[Floats, Floats]:
        """The information is the observed one, which a sandwich needs. m are the inverse Mills ratios."""
        m_event = _inverse_mills(predictor)
        m_none = _inverse_mills(-predictor)
        score = y * m_event - (1 - y) * m_none
        return score, y * m_event * (m_event + predictor) + (1 - y) * m_none * (m_none - predictor)
