"""Events and shares: the logit and the probit."""

from typing import Any

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.data.design import Design
from plmstruct.fitting.reml import Fit
from plmstruct.likelihoods.glm import GLM


class Binomial(GLM):
    bounds = (0.0, 1.0)
    allowed_values = "between 0 and 1, booleans or two labels"
    min_group_rows = 30  # the bias of a slope with a parameter for each group is of order 1 / rows
    stuck_groups = "one outcome"

    def starting_mean(self, y: Floats) -> Floats:
        return (y + 3 * y.mean()) / 4

    def known_scale(self, design: Design) -> float | None:
        """Pearson's estimate is unstable for a rare event, and a two-valued response needs none."""
        return 1.0 if design.weights is None and np.isin(design.y, (0, 1)).all() else None

    def separates(self, fit: Fit) -> bool:
        return np.array_equal(fit.sample.design.y, fit.predictor > 0)


class Logit(Binomial):
    name = link_name = "logit"
    ratio_name = "odds ratio"

    def _family_in(self, families: Any) -> Any:
        return families.Binomial()

    def axis_label(self, response: str) -> str:
        return f"the log odds of {response}"


class Probit(Binomial):
    name = link_name = "probit"

    def _family_in(self, families: Any) -> Any:
        return families.Binomial(families.links.Probit())

    def axis_label(self, response: str) -> str:
        return f"the probit of {response}"

    def derivatives(self, y: Floats, predictor: Floats) -> tuple[Floats, Floats]:
        """The information is the observed one, which a sandwich needs. m are the inverse Mills ratios."""
        density = self.slope(predictor)
        m_event = density / self.mean(predictor)
        m_none = density / self.mean(-predictor)
        score = y * m_event - (1 - y) * m_none
        return score, y * m_event * (m_event + predictor) + (1 - y) * m_none * (m_none - predictor)
