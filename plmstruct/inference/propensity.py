"""Each row's chance of a two-valued treatment."""

from dataclasses import replace

from plmstruct.arrays import Floats, Mask
from plmstruct.basis.functions import CONSTANT
from plmstruct.fitting.families import ROUGHLY, Family, predictor_of
from plmstruct.fitting.reml import Fit, fit_model
from plmstruct.inference.equations import equation_for
from plmstruct.inference.model import Model

_LOGIT = Family("logit")
_LEAST = 1e-9


def propensity_of(model: Model, treated: Mask) -> tuple[Floats, Fit | None]:
    """The chances, and their logit in the covariates: None if the covariates separate the arms."""
    design, response = model.design, 1.0 * treated
    # Short absorbed groups would inflate a logit's slopes, so their effects are fitted afterwards.
    try:
        fit = equation_for(model, replace(design, absorb=(), groups=design.clusters), response, _LOGIT).fit
    except ValueError:
        return response.clip(_LEAST, 1 - _LEAST), None
    odds = predictor_of(fit)
    if design.absorb:
        sample = _LOGIT.sample(replace(design, y=response, offset=odds), model.basis, odds)
        odds = predictor_of(_LOGIT.settle(fit_model(sample, [CONSTANT]), ROUGHLY)[0])
    return _LOGIT.mean(odds).clip(_LEAST, 1 - _LEAST), fit
