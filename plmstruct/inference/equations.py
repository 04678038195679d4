"""The equations of a fit with instruments: those of the outcome, of the treatment and of the instruments."""

import itertools
from collections import ChainMap
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from plmstruct.arrays import TINY, Floats
from plmstruct.data.columns import Variable
from plmstruct.data.design import Design
from plmstruct.data.relations import find_relations
from plmstruct.discovery.options import Options
from plmstruct.discovery.stage import discover
from plmstruct.discovery.start import linear_fit
from plmstruct.fitting.reml import Fit
from plmstruct.inference.adjustment import with_controls
from plmstruct.inference.model import Model
from plmstruct.inference.standing import standing_controls
from plmstruct.kernels.gram import whitener_of
from plmstruct.likelihoods.least_squares import LeastSquares
from plmstruct.terms.base import Block, Term

_ALPHA = 0.3  # a term that is missed costs bias, and one too many only a little variance


@dataclass(frozen=True)
class Equations:
    """``fit`` is the outcome's, with the columns that every equation is adjusted for."""

    fit: Fit
    labels: list[str] = field(default_factory=list)  # of the terms that some equation showed
    kinds: list[str] = field(default_factory=list)  # of standing control
    held_out: list[set[int]] = field(default_factory=list)  # the covariates of which an instrument is a function


def residuals_on(fit: Fit, columns: Floats) -> Floats:
    """The weighted residuals of further responses, which are the rows of ``columns``."""
    sample = fit.sample
    targets = np.array([sample.within(x - x.mean()) for x in columns])
    coefficients = sample.products_with(fit.columns, targets) @ fit.root.T @ fit.root
    return targets - sample.combine(fit.columns, coefficients)


def orthonormalising(vectors: Floats) -> Floats:
    """W such that the rows of ``W @ vectors`` are an orthonormal basis of their span."""
    gram = vectors @ vectors.T
    whitener = whitener_of(gram, 1e-9 * gram.diagonal())
    return whitener[whitener.diagonal() > 0]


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


def equation_for(model: Model, response: Floats) -> Fit:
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


def _sources_of_instruments(model: Model) -> list[set[int]]:
    """For each instrument that is a cut of a covariate or the product of two, those covariates."""
    design = model.design
    assert design.instruments is not None
    covariates = model.verdict.order
    variables = [*(design.variables[v] for v in covariates), *map(Variable, model.source.instrument_names)]
    values = np.vstack([design.values[covariates], design.instruments])
    relations = find_relations(replace(design, variables=tuple(variables), values=values))
    found = []
    for *sources, instrument in map(sorted, [*relations.cut_from.items(), *relations.products]):
        if sources[-1] < len(covariates) <= instrument and relations.cut_from.get(sources[0]) != instrument:
            found.append(frozenset(covariates[j] for j in sources))
    return list(map(set, dict.fromkeys(found)))


def _joined(model: Model, fits: list[Fit], held_out: list[set[int]]) -> Equations:
    """The first fit with the terms of all, each as free as any of them has it, undersmoothed; and standing controls."""

    def is_allowed(variables: Iterable[int]) -> bool:
        return not any(own.issubset(variables) for own in held_out)

    blocks: dict[Term, Block] = {}
    components: dict[Term, Floats] = {}
    labels = {}
    for fit in fits:
        for term in filter(lambda term: is_allowed(term.variables), fit.terms):
            blocks[term] = max(fit.terms[term], blocks.get(term, fit.terms[term]), key=lambda own: own.resolution)
            components[term] = np.maximum(fit.components[term], components.get(term, 0))
            labels[term] = term.label(fit)
    common = fits[0].refit(list(blocks.values()), 0, components).undersmoothed()

    free = [v for v in model.control_sources if v not in model.verdict.options.held]
    by_kind = standing_controls(model.fit, free, model.omitted_controls)
    standing = dict(ChainMap(*by_kind.values()))
    allowed = map(is_allowed, model.basis.variables_of(list(standing)).tolist())
    fit = with_controls(common, dict(itertools.compress(standing.items(), allowed)))
    return Equations(fit, list(labels.values()), [kind for kind in by_kind if by_kind[kind]], held_out)


def equations_of(model: Model, columns: Floats) -> Equations:
    """Those of the outcome, the treatment and the instruments, which are the rows of ``columns``.

    The estimate takes from the instruments only their first stage's combination, so that alone is searched. With
    several, it changes once its terms are taken out, and is searched once more.
    """
    design = model.design
    treatment, instruments = columns[0], columns[1:]
    outcome = equation_for(model, design.y - design.offsets) if _is_assigned_by_cluster(model) else model.fit
    fits = [outcome, equation_for(model, treatment)]
    held_out = _sources_of_instruments(model)
    for _ in range(min(len(instruments), 2)):
        residuals = residuals_on(_joined(model, fits, held_out).fit, columns)
        whitener = orthonormalising(residuals[1:])
        coefficients = whitener.T @ (whitener @ (residuals[1:] @ residuals[0]))
        fits.append(equation_for(model, coefficients @ instruments if len(instruments) > 1 else instruments[0]))
    return _joined(model, fits, held_out)
