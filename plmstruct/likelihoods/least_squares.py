"""Least squares."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from plmstruct.arrays import TINY, Floats, centre_and_scale
from plmstruct.basis.functions import Basis
from plmstruct.basis.outliers import bulk_of
from plmstruct.data.design import Design
from plmstruct.data.sampling import SUBSAMPLE_ROWS, subsample
from plmstruct.fitting.reml import Fit
from plmstruct.fitting.sample import Sample
from plmstruct.likelihoods.base import Likelihood
from plmstruct.terms.base import edges

_MAX_WILD_ROWS = 4
_ALONG_THE_FIT = 0.75  # share of the curvature


@dataclass(frozen=True)
class LeastSquares(Likelihood):
    known_scale: float | None = None  # the variance of the error, over that of the response
    name = "gaussian"
    link_name = "identity"
    has_identity_link = True
    plain_cov_type = "HC3"

    @property
    def statsmodels(self) -> Any:
        from statsmodels.genmod.families import Gaussian

        return Gaussian()

    def mean(self, predictor: Floats) -> Floats:
        return predictor

    def slope(self, predictor: Floats) -> Floats:
        return np.ones_like(predictor)

    def sample(self, design: Design, basis: Basis, predictor: Floats | None = None) -> Sample:
        """The response is standardised."""
        response = design.y - design.offsets
        centre, unit = centre_and_scale(response)
        standard = (response - centre) / unit
        return Sample(
            design, basis, standard, design.row_weights, centre=centre, unit=unit, known_scale=self.known_scale
        )

    def log_likelihood(self, fit: Fit, weights: Floats) -> float:
        y = fit.sample.design.y
        variance = weights @ (y - fit.predictor) ** 2 / len(y)
        log_variance = np.log(2 * np.pi * variance) if variance else -np.inf
        return float(np.log(weights).sum() - len(y) * (log_variance + 1)) / 2

    def dispersion(self, squares: float, df: float) -> float:
        return squares / df

    def fit_statistics(self, fit: Fit, explained: float, adjusted: float) -> list[tuple[str, str]]:
        return [("R-squared:", f"{explained:.3f}"), ("Adj. R-squared:", f"{adjusted:.3f}")]

    def predictor_label(self, response: str) -> str:
        return response

    def axis_label(self, response: str) -> str:
        return response

    def scale_note(self, fit: Fit, response: str) -> str:
        if len(np.unique(fit.sample.design.y)) == 2:
            return (
                "The response has two values, so the verdict is about probabilities, which bend near 0 and 1. "
                'For log odds, use family="logit".'
            )
        if edges(fit.terms) and _share_along_the_plane(fit) > _ALONG_THE_FIT:
            return (
                f"The interactions are mostly one curve along the linear fit, so the scale of {response} may be their "
                'cause. Try its logarithm, or a family such as "poisson".'
            )
        return ""

    def rows_to_search(self, design: Design) -> Design:
        """Without up to four responses far beyond all the others, which would hide every curve."""
        values, counts = np.unique(design.y, return_counts=True)
        bulk = bulk_of(values, counts)
        wild_rows = design.n - counts[bulk].sum()
        if design.n < 30 or len(values[bulk]) < 10 or not 0 < wild_rows <= _MAX_WILD_ROWS:
            return design
        return design.take(np.flatnonzero(np.isin(design.y, values[bulk])))


LEAST_SQUARES = LeastSquares()


def _share_along_the_plane(fit: Fit) -> float:
    """Of the curvature in the variables that interact, the share that is one quartic in the best linear fit."""
    sample = fit.sample.take(subsample(fit.sample.design, SUBSAMPLE_ROWS))
    matrix = sample.reader(fit.columns)(slice(None))
    plane = np.linalg.qr(matrix[: len(fit.fixed)].T)[0]
    linear_fit = plane @ (plane.T @ (fit.coefficients @ matrix)) / sample.roots
    bounded = np.tanh((linear_fit - linear_fit.mean()) / (4 * linear_fit.std() + TINY))
    powers = np.column_stack([sample.within(bounded**power) for power in (2, 3, 4)])

    interacts = fit.columns_holding(set().union(*edges(fit.terms)))
    interacts[: len(fit.fixed)] = False
    curvature = fit.coefficients[interacts] @ matrix[interacts]
    curvature -= plane @ (plane.T @ curvature)
    explained = curvature @ np.linalg.qr(powers - plane @ (plane.T @ powers))[0]
    return float(explained @ explained / (curvature @ curvature + TINY))
