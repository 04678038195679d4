"""The equations of a fit with instruments: those of the outcome, of the treatment and of each instrument."""

from collections import ChainMap
from dataclasses import replace

import numpy as np

from plmstruct.arrays import TINY, Floats
from plmstruct.data.design import Design
from plmstruct.discovery.options import Options
from plmstruct.discovery.stage import discover
from plmstruct.discovery.start import linear_fit
from plmstruct.fitting.reml import Fit
from plmstruct.inference.adjustment import with_controls
from plmstruct.inference.model import Model
from plmstruct.inference.standing import standing_controls
from plmstruct.likelihoods.least_squares import LeastSquares
from plmstruct.terms.base import Block, Term

_ALPHA = 0.3  # a term that is missed costs bias, and one too many only a little variance


def _is_assigned_by_cluster(model: Model) -> bool:
    """Whether an instrument is the same for all the rows of each cluster."""
    assert model.design.instruments is not None
    return any(model.fit.dependence.rows_per_value(z) > 1 for z in model.design.instruments)


def _for_clusters(model: Model, design: Design, options: Options) -> Options:
    """With each row counted as evidence, curves of the clusters' own covariates would pass through every cluster.

    So the errors get the variance that the clusters' sums imply. Few clusters then give a test little power, so each
    such covariate gets a curve, which REML shrinks.
    """
    dependence = model.fit.dependence
    present = [v for v in range(len(design.variables)) if v not in options.omitted]
    plain = linear_fit(design, model.basis, present, options)
    residual = plain.residual
    design_effect = dependence.variances(lambda rows: residual[None, rows], 1)[0] / (residual @ residual + TINY)
    free = set(present) - options.held - model.verdict.derived.keys()
    curved = {v for v in free if model.basis.can_curve(v) and dependence.rows_per_value(design.values[v]) > 1}
    likelihood = LeastSquares(known_scale=plain.scale * max(design_effect, 1))
    return replace(options, likelihood=likelihood, forced=options.forced | curved)


def _equation_for(model: Model, response: Floats) -> Fit:
    """The structure of another response in the covariates, which are not the treatment or built from it."""
    options = model.verdict.options
    assert model.treatment is not None
    omitted = options.omitted | {model.treatment} | model.built_from(model.treatment)
    options = Options(
        held=options.held - omitted, forced=options.forced - omitted, omitted=omitted, alpha=_ALPHA, seed=options.seed
    )
    design = replace(model.design, y=response, offset=None)
    if _is_assigned_by_cluster(model):
        options = _for_clusters(model, design, options)
    return discover(design, options, model.basis, model.verdict.relations).fit


def common_fit(model: Model, responses: list[Floats]) -> Fit:
    """The outcome's fit with the terms of every equation, each as free as any of them has it, and undersmoothed.

    The standing controls of the variables that are not held come on top.
    """
    design = model.design
    outcome = _equation_for(model, design.y - design.offsets) if _is_assigned_by_cluster(model) else model.fit
    blocks: dict[Term, Block] = {}
    components: dict[Term, Floats] = {}
    for fit in (outcome, *(_equation_for(model, response) for response in responses)):
        for term, block in fit.terms.items():
            blocks[term] = max(block, blocks.get(term, block), key=lambda own: own.resolution)
            components[term] = np.maximum(fit.components[term], components.get(term, 0))
    common = outcome.refit(list(blocks.values()), 0, components).undersmoothed()
    free = [v for v in model.control_sources if v not in model.verdict.options.held]
    return with_controls(common, dict(ChainMap(*standing_controls(model.fit, free, model.omitted_controls).values())))
