"""Each row's chance of a two-valued treatment."""

from dataclasses import replace

from plmstruct.arrays import Floats, Mask
from plmstruct.basis.functions import CONSTANT
from plmstruct.dependence.choice import default_clusters
from plmstruct.discovery.options import Options
from plmstruct.discovery.start import linear_fit
from plmstruct.errors import TooLittleInformation
from plmstruct.fitting.reml import REML_STEPS, fit_model
from plmstruct.inference.adjustment import Controls, with_controls
from plmstruct.inference.model import Model
from plmstruct.likelihoods.binomial import Logit

_LOGIT = Logit()
_LEAST = 1e-9


def propensity_of(model: Model, treated: Mask, controls: Controls) -> Floats:
    """A logit on the covariates' lines and the controls. REML scales the priors of each of those groups."""
    design = model.design
    verdict = model.verdict
    held = verdict.options.held
    response = treated.astype(float)
    assert model.treatment is not None
    not_covariates = {model.treatment, *model.built_from(model.treatment)}
    covariates = [v for v in verdict.order if v not in not_covariates]
    controls = controls.without(model.basis, not_covariates | held)

    # Short absorbed groups would inflate a logit's slopes, so their effects are fitted afterwards.
    pooled = replace(design, y=response, offset=None, absorb=(), groups=tuple(default_clusters(design)))
    try:
        fit = linear_fit(pooled, model.basis, covariates, Options(held=verdict.whole, likelihood=_LOGIT))
    except TooLittleInformation:  # the covariates separate the arms
        return response.clip(_LEAST, 1 - _LEAST)
    # Unpenalised, many idle lines would push the chances towards 0 and 1.
    lines = {column: 1.0 for v in covariates if v not in held for column in model.basis.lines(v, v in verdict.whole)}
    fit = with_controls(fit.without(fixed=lines), controls.standing, controls.selected, lines)
    log_odds = fit.on(fit.sample, REML_STEPS).converged(steps=REML_STEPS).predictor
    if design.absorb:
        sample = _LOGIT.sample(replace(design, y=response, offset=log_odds), model.basis, log_odds)
        log_odds = fit_model(sample, [CONSTANT]).converged().predictor
    return _LOGIT.mean(log_odds).clip(_LEAST, 1 - _LEAST)
