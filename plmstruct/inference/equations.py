"""The equations beside the outcome's: those of the treatment and of each instrument."""

from dataclasses import replace

from plmstruct.arrays import Floats
from plmstruct.data.design import Design
from plmstruct.discovery.stage import Verdict, discover
from plmstruct.fitting.families import Family
from plmstruct.inference.model import Model

_ALPHA = 0.3  # a term that is missed costs bias, and one too many only a little variance


def built_from(model: Model, v: int) -> set[int]:
    """The variables that are computed from this one, in the formula or before it."""
    relations = model.verdict.relations
    children = {child for child, parent in (relations.parent | relations.cut_from).items() if parent == v}
    return children | {c for a, b, c in relations.products if v in (a, b)} | set(model.mover.followers(v))


def equation_for(model: Model, design: Design, response: Floats, family: Family) -> Verdict:
    """The structure of another response in the covariates, which are not the treatment or built from it."""
    options = model.verdict.options
    assert options.treatment is not None
    omitted = options.omitted | {options.treatment} | built_from(model, options.treatment)
    options = replace(options, family=family, treatment=None, omitted=omitted, held=options.held - omitted)
    options = replace(options, forced=frozenset(), min_effect=0.0, method="adaptive", alpha=_ALPHA)
    return discover(replace(design, y=response, offset=None), options, model.basis, model.verdict.relations)
