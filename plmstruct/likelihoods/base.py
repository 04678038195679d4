"""The Likelihood interface.

A likelihood turns a design into a ``Sample``: the least-squares problem whose inner products are its scores and its
information. Everything downstream works on that sample.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from plmstruct.arrays import Floats
from plmstruct.basis.functions import Basis
from plmstruct.data.design import Design
from plmstruct.errors import check_choice
from plmstruct.fitting.reml import Fit
from plmstruct.fitting.sample import Sample


class Likelihood(ABC):
    name: ClassVar[str]
    link_name: ClassVar[str]
    scales: ClassVar[tuple[str, ...]] = ("link", "response")  # on which effects can be given
    has_identity_link: ClassVar[bool] = False  # then no weight depends on the fit, and both scales are the same
    plain_cov_type: ClassVar[str]  # the default for a model with nothing to select

    # What the reader of the data checks.
    row_options: ClassVar[tuple[str, ...]] = ()  # of those that only some families take
    bounds: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    allowed_values: ClassVar[str] = ""  # in words
    min_group_rows: ClassVar[int] = 1  # the least mean size of absorbed groups
    stuck_groups: ClassVar[str] = ""  # in words: absorbed groups whose responses all lie at one bound

    @property
    @abstractmethod
    def statsmodels(self) -> Any:
        """statsmodels' family."""

    @abstractmethod
    def mean(self, predictor: Floats) -> Floats: ...

    @abstractmethod
    def slope(self, predictor: Floats) -> Floats:
        """The derivative of the mean."""

    @abstractmethod
    def sample(self, design: Design, basis: Basis, predictor: Floats | None = None) -> Sample:
        """The quadratic approximation to the loss about this linear predictor, which includes the offset."""

    @abstractmethod
    def log_likelihood(self, fit: Fit, weights: Floats) -> float:
        """With the weights on the user's scale."""

    @abstractmethod
    def dispersion(self, squares: float, df: float) -> float:
        """statsmodels' ``scale``, given the residual sum of squares."""

    @abstractmethod
    def fit_statistics(self, fit: Fit, explained: float, adjusted: float) -> list[tuple[str, str]]:
        """The summary's two labelled figures, given the share of the deviance explained and its adjusted value."""

    @abstractmethod
    def scale_note(self, fit: Fit, response: str) -> str:
        """What the user should know about the scale on which the verdict holds, if anything."""

    def observed(self, design: Design) -> Floats:
        """What the residuals compare with ``fitted``."""
        return design.y

    def fitted(self, fit: Fit) -> Floats:
        return self.mean(fit.predictor)

    def ratio_name(self, design: Design) -> str:
        """What exp(slope) is called, if a paper would print it."""
        return ""

    def scale_named(self, scale: str) -> str:
        """The user's ``scale=``, checked. With an identity link the response's is the link's."""
        check_choice(scale, self.scales, f"With family={self.name!r}, scale")
        return "link" if self.has_identity_link else scale

    def predictor_label(self, response: str) -> str:
        """The left side of the model line."""
        return f"{self.link_name}(E {response})"

    def axis_label(self, response: str) -> str:
        """The scale of the link, in words."""
        return f"{self.link_name} mean {response}"

    def rows_to_search(self, design: Design) -> Design:
        """Without any rows that would mislead the search for structure."""
        return design

    def separates(self, fit: Fit) -> bool:
        """Whether the fit predicts every row perfectly, so that no coefficient is finite."""
        return False

    def common_level(self, fit: Fit, effects: Floats) -> float:
        """The constant that stands for the rows' absorbed effects in a prediction."""
        return float(np.average(effects, weights=fit.sample.design.weights))

    def moved(self, fit: Fit, design: Design) -> Fit:
        """The same model on other rows."""
        return fit.on(self.sample(design, fit.sample.basis))
