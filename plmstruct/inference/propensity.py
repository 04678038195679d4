"""Each row's chance of a two-valued treatment."""

import itertools
from dataclasses import replace

from plmstruct.arrays import Floats, Mask
from plmstruct.basis.functions import CONSTANT, as_array
from plmstruct.discovery.roles import Options
from plmstruct.discovery.start import linear_fit
from plmstruct.errors import TooLittleInformation
from plmstruct.fitting.families import ROUGHLY, Family, predictor_of
from plmstruct.fitting.reml import fit_model
from plmstruct.fitting.resolution import SEARCH_STEPS
from plmstruct.inference.adjustment import Controls, with_controls
from plmstruct.inference.equations import built_from
from plmstruct.inference.model import Model
from plmstruct.inference.standing import Variances

_LOGIT = Family("logit")
_LEAST = 1e-9


def propensity_of(model: Model, treated: Mask, controls: Controls) -> Floats:
    """A logit on the covariates' lines and the controls. REML scales the priors of each of those groups."""
    design, basis, verdict = model.design, model.basis, model.verdict
    treatment, response = verdict.options.treatment, 1.0 * treated
    assert treatment is not None
    outcomes = {treatment, *built_from(model, treatment)}
    covariates = [v for v in verdict.order if v not in outcomes]

    def allowed(variances: Variances) -> Variances:
        is_barred = basis.holds(as_array(list(variances)), sorted(outcomes | verdict.options.held))
        return dict(itertools.compress(variances.items(), ~is_barred))

    # Short absorbed groups would inflate a logit's slopes, so their effects are fitted afterwards.
    pooled = replace(design, y=response, offset=None, absorb=(), groups=design.clusters)
    try:
        fit = linear_fit(pooled, basis, covariates, Options(verdict.whole, family=_LOGIT))
    except TooLittleInformation:  # the covariates separate the arms
        return response.clip(_LEAST, 1 - _LEAST)
    # Unpenalised, many idle lines would push the chances towards 0 and 1.
    free = [v for v in covariates if v not in verdict.options.held]
    lines = {column: 1.0 for v in free for column in basis.lines(v, v in verdict.whole)}
    fit = replace(fit, fixed=[column for column in fit.fixed if column not in lines])
    fit = with_controls(fit, allowed(controls.standing), allowed(controls.selected), lines)
    fit = _LOGIT.settle(fit.on(fit.sample, SEARCH_STEPS), ROUGHLY, SEARCH_STEPS)[0]
    odds = predictor_of(fit)
    if design.absorb:
        sample = _LOGIT.sample(replace(design, y=response, offset=odds), basis, odds)
        odds = predictor_of(_LOGIT.settle(fit_model(sample, [CONSTANT]), ROUGHLY)[0])
    return _LOGIT.mean(odds).clip(_LEAST, 1 - _LEAST)
