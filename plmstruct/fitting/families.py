"""Links, by iteratively reweighted least squares: each step is the same penalised fit on a working response."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from plmstruct.arrays import Floats, centre_and_scale
from plmstruct.basis.functions import Basis
from plmstruct.data.design import Design
from plmstruct.fitting.reml import Fit
from plmstruct.fitting.sample import Sample, predict

NAMES = ("gaussian", "logit", "probit", "poisson")
ROUGHLY, EXACTLY = 0.03, 1e-7  # root mean square change of the linear predictor at which to stop
_LEAST_MEAN = 1e-8  # of the mean response; it keeps the coefficients finite under separation
_LONGEST_STEP = 3.0
_MOST_STEPS = 60


@functools.cache
def _families() -> dict[str, Any]:
    from statsmodels.genmod import families

    probit = families.Binomial(families.links.Probit())
    return dict(zip(NAMES, (families.Gaussian(), families.Binomial(), probit, families.Poisson())))


@dataclass(frozen=True)
class Family:
    name: str = "gaussian"

    @classmethod
    def of(cls, family: Any) -> "Family":
        """From a name, or from the statsmodels family or its class."""
        if isinstance(family, str) and family in NAMES:
            return cls(family)
        given = family() if isinstance(family, type) else family
        for name, known in _families().items():
            if (
                isinstance(given, type(known))
                and type(given.link).__name__.lower() == type(known.link).__name__.lower()
            ):
                return cls(name)
        raise ValueError(
            f"family must be one of {', '.join(map(repr, NAMES))}, or its statsmodels family; got {family!r}."
        )

    @property
    def is_linear(self) -> bool:
        return self.name == "gaussian"

    @property
    def is_binomial(self) -> bool:
        return self.name in ("logit", "probit")

    @property
    def link_name(self) -> str:
        return {"gaussian": "identity", "poisson": "log"}.get(self.name, self.name)

    @property
    def statsmodels(self) -> Any:
        return _families()[self.name]

    def mean(self, predictor: Floats) -> Floats:
        return predictor if self.is_linear else self.statsmodels.link.inverse(predictor.clip(-700, 700))

    def slope(self, predictor: Floats) -> Floats:
        """The derivative of the mean."""
        return (
            np.ones_like(predictor)
            if self.is_linear
            else self.statsmodels.link.inverse_deriv(predictor.clip(-300, 300))
        )

    def known_scale(self, design: Design) -> float | None:
        """Pearson's estimate is unstable for a rare event, and a two-valued response needs none."""
        return 1.0 if self.is_binomial and design.weights is None and np.isin(design.y, (0, 1)).all() else None

    def sample(self, design: Design, basis: Basis, predictor: Floats | None = None, observed: bool = False) -> Sample:
        """The least-squares problem around this linear predictor, which includes the offset.

        Its weights are the expected information, or the ``observed`` one; they differ only under the probit.
        """
        offset = 0.0 if design.offset is None else design.offset
        if self.is_linear:
            centre, unit = centre_and_scale(response := design.y - offset)
            return Sample(design, basis, (response - centre) / unit, design.weights, centre, unit)
        family, typical = self.statsmodels, design.y.mean()
        if predictor is None:
            predictor = family.link((design.y + 3 * typical) / 4 if self.is_binomial else (design.y + typical) / 2)
        highest = 1 - _LEAST_MEAN * (1 - typical) if self.is_binomial else design.y.max() / _LEAST_MEAN
        predictor = predictor.clip(*family.link(np.array([_LEAST_MEAN * typical, highest])))
        mean, slope = self.mean(predictor), self.slope(predictor)
        ratio = slope / family.variance(mean)
        score, information = ratio * (design.y - mean), ratio * slope
        if observed and self.name == "probit":
            information = information + score * (predictor + ratio * (1 - 2 * mean))
        weights = information * (1.0 if design.weights is None else design.weights)
        return Working(design, basis, predictor - offset + score / information, weights, predictor)

    def moved(self, fit: Fit, design: Design) -> Fit:
        """The same model on other rows."""
        predictor = None
        if not self.is_linear and not design.absorb:
            predictor = predict(fit.sample.basis, design.values, fit.columns, fit.coefficients)
            predictor = (predictor + (0.0 if design.offset is None else design.offset)).clip(*_span(predictor_of(fit)))
        return fit.on(self.sample(design, fit.sample.basis, predictor))

    def settle(self, fit: Fit, tolerance: float, reml_steps: int = 0) -> tuple[Fit, bool]:
        """Reweight until the linear predictor stands still. Returns whether it did."""
        for _ in range(_MOST_STEPS):
            if not isinstance(sample := fit.sample, Working):
                return fit, True
            step = predictor_of(fit) - sample.predictor
            size = np.sqrt(np.average(step**2, weights=sample.roots**2 * sample.informative))
            # What a step leaves is about its square, and must be lost in the noise or it would pass for curvature.
            if size < tolerance and size**4 * (sample.roots @ sample.roots) < fit.scale:
                return fit, True
            predictor = sample.predictor + step.clip(-_LONGEST_STEP, _LONGEST_STEP)
            fit = fit.on(self.sample(sample.design, sample.basis, predictor), reml_steps if size > ROUGHLY else 0)
        return fit, False


class Working(Sample):
    """The sample of one reweighting step."""

    def __init__(self, design: Design, basis: Basis, response: Floats, weights: Floats, predictor: Floats) -> None:
        super().__init__(design, basis, response, weights)
        self.predictor = predictor
        relative = weights if design.weights is None else weights / design.weights
        self.informative = relative > 100 * _LEAST_MEAN * relative.mean()  # the others are predicted perfectly


def _span(values: Floats) -> tuple[float, float]:
    return values.min(), values.max()


def predictor_of(fit: Fit) -> Floats:
    """The fitted linear predictor, with absorbed effects and the offset."""
    sample, offset = fit.sample, fit.sample.design.offset
    fitted = sample.centre + sample.unit * (sample.response - fit.residual / sample.roots)
    return fitted if offset is None else fitted + offset
